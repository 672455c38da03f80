"""Methods by name."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from dgw_interp._version import __version__
from dgw_interp.config.base import Config
from dgw_interp.data.split import Split
from dgw_interp.errors import DGWError, unknown
from dgw_interp.methods.adjust import Adjust
from dgw_interp.methods.afr import AFR
from dgw_interp.methods.base import Method, Task
from dgw_interp.methods.dfr import DFR
from dgw_interp.methods.dgw import DGW
from dgw_interp.methods.end import EnD
from dgw_interp.methods.groupdro import GroupDRO
from dgw_interp.methods.hex import HEX
from dgw_interp.methods.jtt import JTT
from dgw_interp.methods.lfa import LFA
from dgw_interp.methods.lff import LfF
from dgw_interp.methods.patch.method import PatchDGW
from dgw_interp.methods.rebias import ReBias
from dgw_interp.methods.resample import Resample
from dgw_interp.methods.spatial import SpatialDGW
from dgw_interp.methods.vanilla import Vanilla
from dgw_interp.methods.vcct import VCCT
from dgw_interp.methods.xrm import XRM
from dgw_interp.migrations.checkpoints import upgraded_settings
from dgw_interp.migrations.plugins import with_renamed_parts, with_renamed_settings
from dgw_interp.nn.encoders import encoder_names
from dgw_interp.plugins import load_plugins


@dataclass(frozen=True)
class Variants:
    """Several classes under one name, of which a setting picks one. The first is the default."""

    setting: str
    classes: Mapping[str, type[Method]]

    def pick(self, settings: Mapping[str, Any]) -> type[Method]:
        """The class for these settings."""
        value = str(settings.get(self.setting, next(iter(self.classes))))
        if value not in self.classes:
            raise unknown(f"value of {self.setting}", value, self.classes)
        return self.classes[value]


_BUILT_IN: dict[str, type[Method] | Variants] = {
    "vanilla": Vanilla,
    "lfa": LFA,
    "dgw": Variants("tokens", {"latent": DGW, "spatial": SpatialDGW, "patch": PatchDGW}),
    "lff": LfF,
    "rebias": ReBias,
    "end": EnD,
    "hex": HEX,
    "vcct": VCCT,
    "resample": Resample,
    "groupdro": GroupDRO,
    "jtt": JTT,
    "dfr": DFR,
    "afr": AFR,
    "xrm": XRM,
    "adjust": Adjust,
}
_registered: dict[str, type[Method] | Variants] = {}


def register_method(name: str, method: type[Method] | Variants) -> None:
    """Make `--method name` train `method`, and let its checkpoints open."""
    if name in _BUILT_IN:
        raise DGWError(f"The method name {name!r} is built in. Register yours under another.")
    classes = method.classes.values() if isinstance(method, Variants) else [method]
    if not all(isinstance(each, type) and issubclass(each, Method) for each in classes):
        raise DGWError(f"Cannot register {name!r}: pass a subclass of dgw_interp.Method.")
    _registered[name] = method


def method_names() -> list[str]:
    """Every built-in and registered name."""
    load_plugins()
    return list(_BUILT_IN | _registered)


def method_variants() -> dict[str, tuple[str, dict[str, str]]]:
    """Every class that a name can stand for, as that name and the settings that pick it."""
    load_plugins()
    found: dict[str, tuple[str, dict[str, str]]] = {}
    for name, entry in (_BUILT_IN | _registered).items():
        found[name] = name, {}
        if isinstance(entry, Variants):
            for value in list(entry.classes)[1:]:
                found[f"{name}-{value}"] = name, {entry.setting: value}
    return found


def method_type(name: str, settings: Mapping[str, Any]) -> type[Method]:
    """The class that implements `name` with these settings."""
    if name not in _BUILT_IN and name not in method_names():
        raise DGWError(
            f"{unknown('method', name, method_names())} Your own method needs --plugin FILE.py."
        )
    entry = _BUILT_IN.get(name) or _registered[name]
    return entry.pick(settings) if isinstance(entry, Variants) else entry


def type_of(config: Config) -> type[Method]:
    """The class that a config is for."""
    return method_type(config.method, config.to_dict())


def stored_config(values: dict[str, Any], version: str = __version__) -> Config:
    """The config that this version of the package stored as plain values."""
    values = upgraded_settings(values)
    if not version.startswith("0.1."):
        return method_type(values["method"], values).config_type.from_dict(values)
    values = with_renamed_parts(values, method_names(), encoder_names())
    kind = method_type(values["method"], values).config_type
    return kind.from_dict(with_renamed_settings(values, kind.__dataclass_fields__))


def build_method(config: Config, task: Task) -> Method:
    """The networks of a run, freshly initialised."""
    return type_of(config)(config, task)


def require_bias_labels(kind: type[Method], config: Config, splits: Mapping[str, Split]) -> None:
    """Refuse data that lacks the bias labels which a method trains with."""
    for name in kind.bias_label_splits:
        if name in splits and splits[name].bias is None:
            raise DGWError(
                f"{config.label} needs a bias label for each "
                f"{'training' if name == 'train' else name} image, and this data has none. "
                "Give a label table with a bias column, or use a method that needs no bias "
                "labels, such as --method lff, lfa or dgw."
            )
