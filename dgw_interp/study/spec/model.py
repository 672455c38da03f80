"""What a study file asks for."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from dgw_interp.config.data import DataSpec


@dataclass(frozen=True)
class Metric:
    """A number that a table can hold."""

    title: str
    decimals: int = 1
    rate: bool = True
    """A fraction, which tables print as a percentage."""
    recorded: bool = True
    """An accuracy, which training records at every evaluation. Lower is better for the others."""
    ranked: bool = True
    """Whether a row's best is marked."""

    @property
    def scale(self) -> int:
        """What a value is multiplied by for print."""
        return 100 if self.rate else 1

    @property
    def heading(self) -> str:
        """The title with its unit."""
        return f"{self.title} (%)" if self.rate else self.title


METRICS = {
    "accuracy": Metric("Accuracy"),
    "aligned_accuracy": Metric("Aligned accuracy"),
    "conflicting_accuracy": Metric("Conflicting accuracy"),
    "group_mean_accuracy": Metric("Group-mean accuracy"),
    "worst_group_accuracy": Metric("Worst-group accuracy"),
    "ece": Metric("Top-label ECE", 2, recorded=False),
    "ece_pooled": Metric("Pooled ECE", 2, recorded=False),
    "nll": Metric("NLL", 2, rate=False, recorded=False),
    "brier": Metric("Brier score", 3, rate=False, recorded=False),
    "live_features": Metric("Live features", rate=False, recorded=False, ranked=False),
}
ACCURACIES = tuple(name for name, metric in METRICS.items() if metric.recorded)
PATHS = ("direct", "workspace")


@dataclass(frozen=True)
class Data:
    """A data set at one ratio."""

    name: str
    """What tables and figures call it by: `cmnist-0.5`."""
    label: str
    recipe: DataSpec
    renamed: bool = False
    """Whether the study file chose the name, which checkpoints then take too."""


@dataclass(frozen=True)
class Variant:
    """A named method with its settings: one column of a table."""

    name: str
    method: str
    label: str = ""
    settings: Mapping[str, Any] = field(default_factory=dict)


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


@dataclass(frozen=True)
class Quoted:
    """Someone else's numbers, as they printed them."""

    source: str
    note: str
    values: Mapping[tuple[str, str, str], tuple[float, float | None]]
    """The value and its spread, by metric, data and run."""


@dataclass(frozen=True, kw_only=True)
class Output:
    """A table or a figure."""

    name: str
    caption: str
    data: tuple[str, ...]
    runs: tuple[str, ...]
    seeds: tuple[int, ...]
    """Empty means whichever the grids have."""

    def uses(self, point: Point) -> bool:
        """Whether it may show this point."""
        seeded = not self.seeds or point.seed in self.seeds
        return seeded and point.data in self.data and point.run in self.runs


@dataclass(frozen=True, kw_only=True)
class Table(Output):
    """Data sets down the side and runs along the top."""

    metrics: Mapping[str, tuple[str, ...]]
    """By data set."""
    paths: tuple[str, ...]
    oracle: bool
    spread: str
    """`sd` or `ci95`."""
    quoted: Quoted | None


@dataclass(frozen=True, kw_only=True)
class Figure(Output):
    """An analysis of some checkpoints."""

    kind: str
    formats: tuple[str, ...]
    split: str
    limit: int | None
    path: str | None
    options: Mapping[str, Any]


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
