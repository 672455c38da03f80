"""What a checkpoint says about itself, and its JSON form."""

import json
from dataclasses import dataclass, fields
from typing import Any, Self

from dgw_interp._version import __version__
from dgw_interp.config.base import Config
from dgw_interp.config.data import MAX_IMAGE_SIZE, DataSpec
from dgw_interp.errors import DGWError
from dgw_interp.files import plain
from dgw_interp.methods.base import Task
from dgw_interp.methods.registry import method_type

FORMAT_VERSION = 1
MAX_CLASSES = 100_000


@dataclass(frozen=True, kw_only=True)
class Record:
    """Everything in a checkpoint but the tensors."""

    config: Config
    data: DataSpec
    fingerprint: str
    """Of the training data; empty for imported weights, whose data we never saw."""
    class_names: tuple[str, ...]
    bias_names: tuple[str, ...]
    aligned_bias: tuple[int, ...] = ()
    """The bias value that went with each class in training; empty if it was not recorded."""
    image_size: tuple[int, int]
    step: int
    """The step whose weights were kept."""
    trained_steps: int
    selection: str
    """The rule that chose `step`: validation, last or oracle."""
    history: tuple[dict[str, Any], ...] = ()
    """One entry an evaluation: `step`, `losses`, and accuracies under `validation` and `test`."""
    package_version: str = __version__

    @property
    def task(self) -> Task:
        """What to size the networks by, before loading the weights."""
        return Task(classes=len(self.class_names), image_size=self.image_size, fresh=False)

    @property
    def finished(self) -> bool:
        """Whether training ran its full length."""
        return self.trained_steps >= self.config.steps

    def selected(self, metric: str = "accuracy") -> float | None:
        """A test metric at the kept step."""
        kept = (entry["test"].get(metric) for entry in self.history if entry["step"] == self.step)
        return next(kept, None)

    def oracle(self, metric: str = "accuracy") -> float | None:
        """The best value of a test metric over all evaluations, which is what the papers report."""
        values = [entry["test"].get(metric) for entry in self.history]
        return max((value for value in values if value is not None), default=None)

    def to_dict(self) -> dict[str, Any]:
        """Plain values, as stored."""
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        values |= {"config": self.config.to_dict(), "data": self.data.to_dict()}
        return plain({"format_version": FORMAT_VERSION, **values})

    @classmethod
    def from_json(cls, text: str) -> Self:
        """Read stored metadata, which may have been written by anything."""
        try:
            values = json.loads(text)
        except (ValueError, RecursionError) as error:
            raise DGWError(_damaged("it is not JSON")) from error
        version = values.pop("format_version", None) if isinstance(values, dict) else None
        if type(version) is not int or version < 1:
            raise DGWError(_damaged("it has no format version"))
        if version > FORMAT_VERSION:
            raise DGWError(
                f"It has the newer format {version}, and dgw-interp {__version__} reads up to "
                f"format {FORMAT_VERSION}. Upgrade dgw-interp."
            )
        values.setdefault("aligned_bias", [])
        for key, valid in _VALID.items():
            if key not in values or not valid(values[key]):
                raise DGWError(_damaged(f"`{key}` is missing, malformed or past its limit"))
        if (aligned := values["aligned_bias"]) and (
            len(aligned) != len(values["class_names"]) or max(aligned) >= len(values["bias_names"])
        ):
            raise DGWError(_damaged("`aligned_bias` does not fit its classes and bias values"))
        values = {key: values[key] for key in _VALID}
        values |= {key: tuple(value) for key, value in values.items() if isinstance(value, list)}
        config = values["config"]
        values["config"] = method_type(config["method"], config).config_type.from_dict(config)
        values["data"] = DataSpec.from_dict(values["data"])
        return cls(**values)


def _damaged(cause: str) -> str:
    return f"Its metadata is damaged: {cause}. Restore it from a copy, or train again."


def _is_count(value: Any) -> bool:
    return type(value) is int and 0 <= value < 2**63


def _is_text(value: Any) -> bool:
    return isinstance(value, str)


def _is_list(value: Any, valid: Any, shortest: int, longest: int) -> bool:
    return isinstance(value, list) and shortest <= len(value) <= longest and all(map(valid, value))


def _is_entry(entry: Any) -> bool:
    return (
        isinstance(entry, dict)
        and _is_count(entry.get("step"))
        and all(
            isinstance(part, dict) and all(v is None or type(v) is float for v in part.values())
            for part in map(entry.get, ("losses", "validation", "test"))
        )
    )


_VALID: dict[str, Any] = {
    "config": lambda value: isinstance(value, dict) and _is_text(value.get("method")),
    "data": lambda value: isinstance(value, dict),
    "fingerprint": _is_text,
    "class_names": lambda value: _is_list(value, _is_text, 2, MAX_CLASSES),
    "bias_names": lambda value: _is_list(value, _is_text, 0, MAX_CLASSES),
    "aligned_bias": lambda value: _is_list(value, _is_count, 0, MAX_CLASSES),
    "image_size": lambda value: _is_list(
        value, lambda n: _is_count(n) and 0 < n <= MAX_IMAGE_SIZE, 2, 2
    ),
    "step": _is_count,
    "trained_steps": _is_count,
    "selection": lambda value: value in ("validation", "last", "oracle"),
    "history": lambda value: _is_list(value, _is_entry, 0, 10**6),
    "package_version": _is_text,
}
