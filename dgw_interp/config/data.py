"""The recipe of a data set: every choice that changes its images or labels."""

import os
import re
from dataclasses import dataclass, field, fields, replace
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal, Self, get_type_hints

from annotated_types import Interval, MinLen, Predicate

from dgw_interp.config.sources import SOURCES
from dgw_interp.errors import DGWError, unknown
from dgw_interp.outputs import existing
from dgw_interp.validation import Problem, checked

NAMED = tuple(SOURCES)
IN_MEMORY = "in-memory"
"""The source of data handed over in Python, which no recipe can load again."""

PHOTOGRAPH_PLANTS = ("background", "watermark")
SCENE_SIDE = 168
COLUMNS = ("path_column", "label_column", "bias_column", "split_column", "group_column")
TABLE_OPTIONS = (*COLUMNS, "mask_column", "bias_bins", "image_root", "encoding")
MAX_IMAGE_SIZE = 1024
_RANGES = {
    "seed": Interval(ge=0, le=2**63 - 1),
    "level": Interval(ge=1, le=5),
    "image_size": Interval(ge=8, le=MAX_IMAGE_SIZE),
    "bias_bins": Interval(ge=0, le=100),
}
Text = Annotated[str, Predicate(lambda text: 0 < len(text) <= 4096 and "\0" not in text)]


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


def name_or_path(source: str | os.PathLike[str], folder: Path = Path()) -> str | os.PathLike[str]:
    """What a user in `folder` means by `source`. Their own `bar` wins over the set of that name."""
    yields = isinstance(source, str) and source in SOURCES and SOURCES[source].yields
    return absolute(folder / source) if yields and (folder / source).exists() else source


def flag(name: str) -> str:
    """The command-line flag of a recipe's field."""
    special = {"source": "data", "seed": "data-seed", "root": "data-root"}
    return "--" + special.get(name, name.replace("_", "-"))


def _say(name: str, problem: Problem) -> str:
    if problem.kind == "literal_error":
        return str(unknown(flag(name), str(problem.value), re.findall(r"'(\w+)'", problem.cause)))
    if problem.kind.endswith("than_equal"):
        return (
            f"{flag(name)} must lie within the limits of {_RANGES[name].ge} and {_RANGES[name].le}."
        )
    cause = "it should be 1 to 4,096 characters" if "predicate" in problem.kind else problem.cause
    return f"{flag(name)} cannot be {problem.value!r:.60}: {cause}."


@dataclass(frozen=True, kw_only=True)
class DataSpec:
    """How to find or make a data set. A checkpoint stores it."""

    source: Text
    """A set's name, or the absolute path of a folder or label table."""
    conflict: float | None = None
    """The percentage of training images that contradict a planted bias."""
    seed: Annotated[int, _RANGES["seed"]] = 0
    """Seeds planting and splitting. It is independent of the training seed."""
    plant: Literal["colour", "square", "corruption", "background", "watermark"] | None = None
    """The bias to plant: colour, square, corruption, background or watermark."""
    scenes: Text | None = None
    """For a planted background, a folder with a subfolder of images for each kind of scene."""
    clutter: bool = False
    """Scatter grey stroke fragments around the object, beside a planted square."""
    without_embedded_test: bool = False
    """Leave the test digits of the embedded sets out of MNIST's training images."""
    corruptions: Literal["printed", "type0", "type1"] = "printed"
    """Which corruption goes with which class: printed, type0 or type1."""
    level: Annotated[int, _RANGES["level"]] = 5
    """The strength of the corruptions, from 1 to 5."""
    image_size: Annotated[int, _RANGES["image_size"]] | None = None
    """Resize every image to this many pixels a side."""
    pixel_range: tuple[float, float] | None = None
    """The values in the image files that become black and white."""
    path_column: Text | None = None
    label_column: Text | None = None
    target: Text | None = None
    """One label, whose presence or absence is the class."""
    bias_column: Text | Annotated[tuple[Text, ...], MinLen(2)] | None = None
    """One column, or several, of which the first is the split's `bias`."""
    bias_bins: Annotated[int, _RANGES["bias_bins"]] | None = None
    """How many quantiles numeric bias columns are cut into; 0 keeps each number as a value."""
    split_column: Text | None = None
    group_column: Text | None = None
    """Rows that share a value, such as a patient, stay in one drawn split. `none` seeks none."""
    mask_column: Text | None = None
    """Paths of true object masks, which become `regions["intrinsic"]`."""
    image_root: Text | None = None
    """The folder that a table's relative paths start from. By default, the table's own."""
    skip_bad: bool = False
    """Leave out unreadable images and incomplete rows, which are otherwise refused."""
    encoding: Text | None = None
    """A table's text encoding, such as `cp932`. By default, it is detected."""
    reading: Literal[1, 2] | None = None
    """The format of an older checkpoint, whose data is read and divided as it was then."""
    splits_of: "DataSpec | None" = None
    """How a model's training data was read. Images that it shares keep the split they had there."""
    root: Text | None = field(default=None, compare=False)
    """Where a named set's files were found. Only a hint: it does not change the data."""

    def __post_init__(self) -> None:
        if self.conflict is not None:
            object.__setattr__(self, "conflict", parse_conflict(self.conflict))
        if self.plant == "color":
            object.__setattr__(self, "plant", "colour")
        for name in ("source", "scenes", "image_root", "root"):
            value = getattr(self, name)
            named = name == "source" and value in (*SOURCES, IN_MEMORY)
            if value and not named and isinstance(value, str | os.PathLike):
                object.__setattr__(self, name, absolute(value))
        if isinstance(self.bias_column, list | tuple):
            columns = tuple(self.bias_column)
            object.__setattr__(self, "bias_column", columns[0] if len(columns) == 1 else columns)
        if not isinstance(self.splits_of, DataSpec | None):
            object.__setattr__(self, "splits_of", DataSpec.from_dict(self.splits_of))
        for name, kind in get_type_hints(DataSpec, include_extras=True).items():
            value = getattr(self, name)
            if value is not getattr(DataSpec, name, ...) and name != "splits_of":
                value = tuple(value) if isinstance(value, list) else value
                object.__setattr__(
                    self, name, checked(kind, value, partial(_say, name), strict=True)
                )
        self._check_effects()

    def _check_effects(self) -> None:
        """Refuse an option that the source would ignore."""
        plain = self.base == self.source
        applies = {
            "plant": (plain, "sets without a planted bias, such as mnist"),
            "target": (plain, "sets without a planted bias"),
            "scenes": (self.plant == "background", "--plant background"),
            "pixel_range": (self.is_path, "image files"),
            "clutter": (self.planted == "square", "decoy-mnist, decoy-mini and --plant square"),
            "without_embedded_test": (self.base == "mnist", "cmnist, decoy-mnist and mnist"),
            "corruptions": (self.planted == "corruption", "cifar10c and --plant corruption"),
            "level": (self.planted == "corruption", "cifar10c and --plant corruption"),
            **dict.fromkeys(TABLE_OPTIONS, (self.is_path, "label tables")),
        }
        if self.plant == "background" and not self.scenes:
            raise DGWError(
                "--plant background needs --scenes DIR, with a folder for each kind of scene."
            )
        if self.pixel_range and self.pixel_range[0] >= self.pixel_range[1]:
            raise DGWError("--pixel-range is the value of black and then that of white: 0 4095.")
        if len(set(self.bias_columns)) < len(self.bias_columns):
            raise DGWError("--bias-column names one column twice. Name each once.")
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
    def bias_columns(self) -> tuple[str, ...]:
        """The columns that `bias_column` names."""
        return (self.bias_column,) if isinstance(self.bias_column, str) else self.bias_column or ()

    @property
    def base(self) -> str:
        """The source of the images before any bias is planted."""
        return (self.source in SOURCES and SOURCES[self.source].base) or self.source

    @property
    def planted(self) -> str | None:
        """The planted bias, whether the source or `plant` asks for it."""
        return (self.source in SOURCES and SOURCES[self.source].plant) or self.plant

    def resolved(self) -> Self:
        """The recipe with defaults filled in: 0.5% conflicting, or 5% for the small sets."""
        values: dict[str, Any] = {}
        if self.conflict is None and self.plant in PHOTOGRAPH_PLANTS:
            values["conflict"] = 5
        elif self.conflict is None and (self.planted or self.source == "bffhq"):
            values["conflict"] = SOURCES[self.source].conflict if self.source in SOURCES else 0.5
        if self.plant == "background" and not self.image_size:
            values["image_size"] = SCENE_SIDE
        return replace(self, **values) if values else self

    @property
    def name(self) -> str:
        """A short name for tables and files, such as `cmnist-0.5`, or `a` for `a/labels.csv`."""
        return self._name(by_folder=True)

    @property
    def name_in_studies(self) -> str:
        """The name by which study files choose the set, and which their checkpoints bear."""
        return self._name(by_folder=self.plant in PHOTOGRAPH_PLANTS)

    def _name(self, by_folder: bool) -> str:
        path, conflict = Path(self.source), self.resolved().conflict
        generic = by_folder and path.suffix and path.stem in ("labels", "metadata")
        if generic or re.fullmatch(r"[\d.]+pct", path.name):
            path = path.parent
        parts = [
            re.sub(r"(?i)\.(csv|tsv|txt|jsonl)$", "", path.name),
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
        stored = {item.name: value for item, value in values if value != item.default}
        return stored | ({"splits_of": self.splits_of.to_dict()} if self.splits_of else {})

    def why_changed(self, now: "DataSpec") -> str:
        """What besides its files may give this data another fingerprint now, as a remark."""
        earlier = f" (an earlier version read it, as reading={self.reading} does in Python)"
        return earlier if self.reading and self.reading != now.reading else ""

    @property
    def inputs(self) -> tuple[Path, ...]:
        """The user's files and folders that it reads."""
        return existing([self.source if self.is_path else None, self.scenes])

    def flags(self) -> dict[str, Any]:
        """The flags that name this data on the command line. A checkpoint supplies the rest."""
        own = replace(self, splits_of=None, reading=None)
        return {flag(name): each for name, each in own.to_dict().items()}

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
