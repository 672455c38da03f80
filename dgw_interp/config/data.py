"""The recipe of a data set: every choice that changes its images or labels."""

import os
import re
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any, Self, get_type_hints

from dgw_interp.config.sources import SOURCES
from dgw_interp.errors import DGWError, unknown

NAMED = tuple(SOURCES)
IN_MEMORY = "in-memory"
"""The source of data handed over in Python, which no recipe can load again."""

PLANTS = ("colour", "square", "corruption")
CORRUPTION_SETS = ("printed", "type0", "type1")
COLUMNS = ("path_column", "label_column", "bias_column", "split_column")
TABLE_OPTIONS = (*COLUMNS, "image_root")
MAX_IMAGE_SIZE = 1024
MAX_TEXT = 4096


def parse_conflict(value: str | float) -> float:
    """The percentage in `0.5`, `"0.5"`, `"0.5%"` or `"0.5pct"`."""
    try:
        percent = float(re.sub(r"(%|pct)$", "", str(value).strip().lower()))
    except ValueError:
        percent = -1.0
    if not 0 <= percent <= 100:
        raise DGWError(
            f"--conflict is a percentage from 0 to 100, such as 0.5, 0.5% or 0.5pct, "
            f"not {str(value)[:40]!r}."
        )
    return percent + 0.0


def absolute(path: str | os.PathLike[str]) -> str:
    """A path that means the same from any working directory. Links are not followed."""
    return os.path.abspath(os.path.expanduser(path))  # noqa: PTH100, PTH111


def flag(name: str) -> str:
    """The command-line flag of a recipe's field."""
    special = {"source": "data", "seed": "data-seed", "root": "data-root"}
    return "--" + special.get(name, name.replace("_", "-"))


@dataclass(frozen=True, kw_only=True)
class DataSpec:
    """How to find or make a data set. A checkpoint stores it."""

    source: str
    """A set's name, or the absolute path of a folder or label table."""
    conflict: float | None = None
    """The percentage of training images that contradict a planted bias."""
    seed: int = 0
    """Seeds planting and splitting. It is independent of the training seed."""
    plant: str | None = None
    """The bias to plant: colour, square or corruption."""
    clutter: bool = False
    """Scatter grey stroke fragments around the object, beside a planted square."""
    without_embedded_test: bool = False
    """Leave the test digits of the embedded sets out of MNIST's training images."""
    corruptions: str = "printed"
    """Which corruption goes with which class: printed, type0 or type1."""
    level: int = 5
    """The strength of the corruptions, from 1 to 5."""
    image_size: int | None = None
    """Resize every image to this many pixels a side."""
    path_column: str | None = None
    label_column: str | None = None
    bias_column: str | None = None
    split_column: str | None = None
    image_root: str | None = None
    """The folder that a table's relative paths start from. By default, the table's own."""
    skip_bad: bool = False
    """Leave out unreadable images and incomplete rows, which are otherwise refused."""
    root: str | None = field(default=None, compare=False)
    """Where a named set's files were found. Only a hint: it does not change the data."""

    def __post_init__(self) -> None:
        if self.conflict is not None:
            object.__setattr__(self, "conflict", parse_conflict(self.conflict))
        if self.plant == "color":
            object.__setattr__(self, "plant", "colour")
        for name in ("source", "image_root", "root"):
            value = getattr(self, name)
            named = name == "source" and value in (*SOURCES, IN_MEMORY)
            if value and not named and isinstance(value, str | os.PathLike):
                object.__setattr__(self, name, absolute(value))
        self._check_values()
        self._check_effects()

    def _check_values(self) -> None:
        for name, kind in get_type_hints(type(self)).items():
            value = getattr(self, name)
            wrong = not isinstance(value, kind) or (isinstance(value, bool) and kind is not bool)
            if wrong or (isinstance(value, str) and (not value or "\0" in value)):
                raise DGWError(f"{flag(name)} cannot be {value!r:.60}. See --help for its values.")
            if isinstance(value, str) and len(value) > MAX_TEXT:
                raise DGWError(f"{flag(name)} is longer than the limit of {MAX_TEXT} characters.")
        if self.plant is not None and self.plant not in PLANTS:
            raise unknown("bias to plant", self.plant, PLANTS)
        if self.corruptions not in CORRUPTION_SETS:
            raise unknown("set of corruptions", self.corruptions, CORRUPTION_SETS)
        limits = {"seed": (0, 2**63 - 1), "level": (1, 5), "image_size": (8, MAX_IMAGE_SIZE)}
        for name, (low, high) in limits.items():
            value = getattr(self, name)
            if value is not None and not low <= value <= high:
                raise DGWError(f"{flag(name)} must lie within the limits of {low} and {high}.")

    def _check_effects(self) -> None:
        """Refuse an option that the source would ignore."""
        plain = self.base == self.source
        applies = {
            "plant": (plain, "sets without a planted bias, such as mnist"),
            "clutter": (self.planted == "square", "decoy-mnist, decoy-mini and --plant square"),
            "without_embedded_test": (self.base == "mnist", "cmnist, decoy-mnist and mnist"),
            "corruptions": (self.planted == "corruption", "cifar10c and --plant corruption"),
            "level": (self.planted == "corruption", "cifar10c and --plant corruption"),
            **dict.fromkeys(TABLE_OPTIONS, (self.is_path, "label tables")),
        }
        for name in self.to_dict():
            if name in applies and not applies[name][0]:
                raise DGWError(
                    f"{flag(name)} applies to {applies[name][1]}, not to {self.source}. "
                    "Leave it out."
                )

    @property
    def is_path(self) -> bool:
        """Whether the source is a folder or a table."""
        return self.source not in (*SOURCES, IN_MEMORY)

    @property
    def base(self) -> str:
        """The source of the images before any bias is planted."""
        return (self.source in SOURCES and SOURCES[self.source].base) or self.source

    @property
    def planted(self) -> str | None:
        """The planted bias, whether the source or `plant` asks for it."""
        return (self.source in SOURCES and SOURCES[self.source].plant) or self.plant

    def resolved(self) -> Self:
        """The recipe with the default ratio filled in: 0.5%, or 5% for the embedded digits."""
        if self.conflict is None and (self.planted or self.source == "bffhq"):
            named = SOURCES.get(self.source)
            return replace(self, conflict=named.conflict if named else 0.5)
        return self

    @property
    def name(self) -> str:
        """A short name for tables and files, such as `cmnist-0.5`."""
        path, conflict = Path(self.source), self.resolved().conflict
        if re.fullmatch(r"[\d.]+pct", path.name):
            path = path.parent
        parts = [
            re.sub(r"(?i)\.(csv|tsv|txt)$", "", path.name),
            self.plant,
            "clutter" if self.clutter else None,
            None if self.corruptions == "printed" else self.corruptions,
            None if self.level == 5 else f"level{self.level}",
            None if conflict is None else f"{conflict:g}",
        ]
        return "-".join(filter(None, parts)) or "data"

    def to_dict(self) -> dict[str, Any]:
        """The values that differ from their defaults, so that new fields leave old recipes be."""
        values = ((item, getattr(self, item.name)) for item in fields(self))
        return {item.name: value for item, value in values if value != item.default}

    @classmethod
    def from_dict(cls, values: Any) -> Self:
        """The recipe that `to_dict` wrote. Anything else is refused with a `DGWError`."""
        if not isinstance(values, dict) or "source" not in values:
            raise DGWError("A data recipe must be a table of options that names a `source`.")
        known = [item.name for item in fields(cls)]
        for name in values:
            if name not in known:
                raise unknown("data option", str(name), known)
        return cls(**values)
