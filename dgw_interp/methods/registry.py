"""Methods by name."""

from collections.abc import Mapping
from typing import Any

from dgw_interp.config.base import Config
from dgw_interp.errors import DGWError, unknown
from dgw_interp.methods.base import Method, Task
from dgw_interp.methods.dgw import DGW
from dgw_interp.methods.end import EnD
from dgw_interp.methods.hex import HEX
from dgw_interp.methods.lfa import LFA
from dgw_interp.methods.lff import LfF
from dgw_interp.methods.rebias import ReBias
from dgw_interp.methods.spatial import SpatialDGW
from dgw_interp.methods.vanilla import Vanilla
from dgw_interp.methods.vcct import VCCT
from dgw_interp.plugins import load_plugins

_BUILT_IN: dict[str, type[Method]] = {
    "vanilla": Vanilla,
    "lfa": LFA,
    "dgw": DGW,
    "lff": LfF,
    "rebias": ReBias,
    "end": EnD,
    "hex": HEX,
    "vcct": VCCT,
}
_registered: dict[str, type[Method]] = {}


def register_method(name: str, method: type[Method]) -> None:
    """Make `--method name` train `method`, and let its checkpoints open."""
    if name in _BUILT_IN:
        raise DGWError(f"The method name {name!r} is built in. Register yours under another.")
    if not (isinstance(method, type) and issubclass(method, Method)):
        raise DGWError(f"Cannot register {name!r}: pass a subclass of dgw_interp.Method.")
    _registered[name] = method


def method_names() -> list[str]:
    """Every built-in and registered name."""
    load_plugins()
    return [*_BUILT_IN, *_registered]


def method_type(name: str, settings: Mapping[str, Any]) -> type[Method]:
    """The class that implements `name` with these settings."""
    if name == "dgw" and settings.get("tokens") == "spatial":
        return SpatialDGW
    if name in _BUILT_IN:
        return _BUILT_IN[name]
    if name not in method_names():
        raise DGWError(
            f"{unknown('method', name, method_names())} Your own method needs --plugin FILE.py."
        )
    return _registered[name]


def build_method(config: Config, task: Task) -> Method:
    """The networks of a run, freshly initialised."""
    return method_type(config.method, config.to_dict())(config, task)
