"""What a study file asks for."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, NonNegativeFloat

from dgw_interp.config.data import DataSpec
from dgw_interp.study.metrics.registry import METRICS
from dgw_interp.study.spec.section import Distinct, Many, Name, Section, Seeds, Text, choice

Metrics = Distinct[Annotated[str, choice("metric", METRICS)]]
TestPath = Literal["direct", "workspace"]


@dataclass(frozen=True)
class Data:
    """A data set at one ratio."""

    name: str
    """What tables and figures call it by: `cmnist-0.5`."""
    label: str
    recipe: DataSpec
    renamed: bool = False
    """Whether the study file chose the name, which checkpoints then take too."""


class Variant(Section, extra="allow"):
    """A method with its settings: one column of a table."""

    method: Text = ""
    """Empty if the run's name is that of its method."""
    label: Text = ""

    @property
    def settings(self) -> dict[str, Any]:
        """All its other keys."""
        return self.model_extra or {}


@dataclass(frozen=True)
class Point:
    """One point of a grid, which is one checkpoint."""

    data: str
    run: str
    seed: int


@dataclass(frozen=True)
class Grid:
    """Points that share some settings."""

    points: tuple[Point, ...]
    settings: Mapping[str, Any]


def _undotted(value: Any) -> Any:
    if isinstance(value, dict):
        raise ValueError('Put quotes around a name with a dot in it, as in "cmnist-0.5".')
    return value


_Pair = Annotated[Many[NonNegativeFloat], Field(max_length=2), BeforeValidator(_undotted)]


class Quoted(Section, extra="allow"):
    """Someone else's numbers, as they printed them."""

    source: Text
    note: Text = ""
    __pydantic_extra__: dict[str, dict[str, dict[str, _Pair]]]

    @cached_property
    def values(self) -> dict[tuple[str, str, str], tuple[Any, ...]]:
        """The value and its spread, by metric, data and run."""
        return {
            (metric, data, run): (*numbers, None)[:2]
            for metric, rows in self.__pydantic_extra__.items()
            for data, row in rows.items()
            for run, numbers in row.items()
        }


class Output(Section):
    """A table or a figure. The reader fills in the `data` and `runs` that it stands for."""

    name: Name
    caption: Text = ""
    data: Many[Text] = ()
    runs: Distinct[Name] = ()
    seeds: Seeds = ()
    """Empty means whichever the grids have."""

    def uses(self, point: Point) -> bool:
        """Whether it may show this point."""
        seeded = not self.seeds or point.seed in self.seeds
        return seeded and point.data in self.data and point.run in self.runs


class Table(Output):
    """Data sets down the side and runs along the top."""

    metrics: Metrics = ("accuracy",)
    metrics_for: Mapping[Text, Metrics] = {}
    """By data set. The reader fills in every one."""
    paths: Distinct[TestPath] = ()
    oracle: bool = True
    spread: Literal["sd", "ci95"] = "sd"
    quoted: Any = None
    """A file's name or a table of values, which the reader turns into `Quoted`."""


class Figure(Output):
    """An analysis of some checkpoints. Each kind is a subclass that adds its options."""

    kind: str
    formats: Distinct[Literal["png", "pdf", "svg"]] = ("png",)

    @property
    def options(self) -> dict[str, Any]:
        """Those of its kind's options that the file gives."""
        return self.model_dump(exclude_unset=True, exclude=set(Figure.model_fields))


@dataclass(frozen=True, kw_only=True)
class Study:
    """A study file, checked as far as is possible without loading its methods and data."""

    name: str
    data: Mapping[str, Data]
    variants: Mapping[str, Variant]
    settings: Mapping[str, Any]
    grids: tuple[Grid, ...]
    tables: tuple[Table, ...]
    figures: tuple[Figure, ...]
    slurm: Mapping[str, Any]

    @property
    def points(self) -> list[Point]:
        """Every point of every grid, once."""
        return list(dict.fromkeys(point for grid in self.grids for point in grid.points))
