"""What a study file asks for."""

import inspect
from collections.abc import Mapping
from dataclasses import dataclass, fields
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, NonNegativeFloat

from dgw_interp.config.data import DataSpec
from dgw_interp.config.look import Look
from dgw_interp.study.metrics.registry import METRICS
from dgw_interp.study.spec.section import Distinct, Many, Name, Section, Seeds, Text, choice, rule

Metrics = Distinct[Annotated[str, choice("metric", METRICS)]]
DATA_OPTIONS = tuple(each.name for each in fields(DataSpec))
_EXAMPLE = "{!r:.60} is impossible here. Give an image's position or its file name."
TestPath = Literal["direct", "workspace"]


@dataclass(frozen=True)
class Data:
    """A data set at one ratio."""

    name: str
    """What tables and figures call it by: `cmnist-0.5`."""
    label: str
    family: str
    """Its label without the ratio."""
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


def in_words(value: Any) -> str:
    """A setting's value, for a label or a file name."""
    if isinstance(value, list | tuple):
        return " ".join(map(in_words, value))
    return str(value).lower() if isinstance(value, bool) else str(value)


@dataclass(frozen=True)
class Swept:
    """A run of the file, at one point of a grid's sweep."""

    run: str
    values: Mapping[str, Any]

    def apart_from(self, setting: str = "") -> str:
        """The swept values in words, without that of `setting`."""
        return ", ".join(f"{k} = {in_words(v)}" for k, v in self.values.items() if k != setting)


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
    runs: Distinct[Text] = ()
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
    label: Annotated[str, Field(pattern=r"^[A-Za-z0-9:_.+-]{1,100}$")] = ""
    """For LaTeX. By default, `tab:` and the name."""
    width: Literal["column", "page"] = "column"
    quoted: Any = None
    """A file's name or a table of values, which the reader turns into `Quoted`."""


class Style(Section):
    """How figures are presented: all of a study's, or one."""

    formats: Distinct[Literal["png", "pdf", "svg"]] = ("png",)
    width: Any = None
    names: Mapping[Text, Text] = {}
    order: Distinct[Text] = ()
    examples: Distinct[Annotated[Any, rule(lambda x: type(x) in (int, str), _EXAMPLE.format)]] = ()
    layers: Distinct[Text] = ()
    palette: Many[Text] = ()

    @property
    def look(self) -> Look:
        """Its figure options."""
        keys = {each.name for each in fields(Look)}
        return Look(**self.model_dump(include=keys, exclude_none=True))


class Figure(Style, Output):
    """An analysis of some checkpoints. Each kind is a subclass that adds its options."""

    kind: str

    @property
    def options(self) -> dict[str, Any]:
        """Those of its kind's options that the file gives."""
        return self.model_dump(exclude_unset=True, include=set(inspect.get_annotations(type(self))))


@dataclass(frozen=True, kw_only=True)
class Study:
    """A study file, checked as far as is possible without loading its methods and data."""

    name: str
    folder: Path
    """Where its relative paths start."""
    data: Mapping[str, Data]
    variants: Mapping[str, Variant]
    swept: Mapping[str, Swept]
    """Those of the variants that sweeps have made."""
    settings: Mapping[str, Any]
    grids: tuple[Grid, ...]
    tables: tuple[Table, ...]
    figures: tuple[Figure, ...]
    slurm: Mapping[str, Any]

    @property
    def points(self) -> list[Point]:
        """Every point of every grid, once."""
        return list(dict.fromkeys(point for grid in self.grids for point in grid.points))

    def place_of(self, run: str) -> int:
        """A run's place among those of the file, which gives it one colour in all charts."""
        runs = (self.swept[p.run].run if p.run in self.swept else p.run for p in self.points)
        return list(dict.fromkeys(runs)).index(run)
