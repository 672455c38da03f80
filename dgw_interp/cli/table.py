"""The `table` command."""

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter
from rich.console import RenderableType

from dgw_interp.cli.analysis_options import AnalysisOptions, Case, Format, open_cases
from dgw_interp.cli.data_options import DataOptions
from dgw_interp.cli.figure_options import FigureOptions
from dgw_interp.cli.reply import SEVERAL, Reply, table
from dgw_interp.config.look import Look
from dgw_interp.study.metrics.registry import BUILT_IN, USUAL, checked_metrics

if TYPE_CHECKING:
    from dgw_interp.study.tables.comparison import Comparison

_Several = Annotated[tuple[str, ...], SEVERAL]
_METRICS = Parameter(
    help=f"The columns, from {', '.join(BUILT_IN)} and a plug-in's. By default, {', '.join(USUAL)}."
)


@Parameter(name="*", group="Data")
@dataclass(frozen=True, kw_only=True)
class _DataSets(DataOptions):
    data: _Several = ()  # type: ignore[assignment]
    """One or more named sets, folders or label tables. Every model is scored on each."""


@Parameter(name="*", group="Table")
@dataclass(frozen=True, kw_only=True)
class _Look:
    width: str | None = None
    """column, or page for a LaTeX table that spans both. By default, as its columns need."""
    names: _Several = ()
    """OLD=NEW, for each model, row or data set to rename. Models with one new name are folded."""
    order: _Several = ()
    """The rows and data sets to put first."""

    def look(self) -> Look:
        return FigureOptions(**vars(self)).look()


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class _Options(AnalysisOptions):
    data: _DataSets = field(default_factory=_DataSets)
    figure: _Look = field(default_factory=_Look)  # type: ignore[assignment]
    format: Annotated[tuple[Format, ...], Parameter(parse=False)] = ("png",)


_DEFAULTS = _Options()


def command(
    *,
    options: _Options = _DEFAULTS,
    metrics: Annotated[tuple[str, ...], SEVERAL, _METRICS] = USUAL,
    caption: str = "",
) -> Reply:
    """One results table from models that exist already, as CSV, Markdown and LaTeX.

    Checkpoints that differ only in their seed share a row, with a mean and a standard deviation.
    The best value of a column is bold only if its lead is beyond noise.

    Args:
        caption: Replaces the usual caption.
    """
    metrics = checked_metrics(metrics)
    cases: list[Case] = []
    for source in dict.fromkeys(options.data.data) or [None]:
        cases += open_cases(replace(options, data=replace(options.data, data=source)))  # type: ignore[arg-type]
    from dgw_interp.study.tables.existing import Entry, compared
    from dgw_interp.study.tables.naming import data_names

    names = data_names([case.dataset.recipe for case in cases])
    entries = [Entry(c.subject, c.split, name) for c, name in zip(cases, names, strict=True)]
    look = options.figure.look()
    result = compared(entries, metrics, seed=options.seed, look=look, caption=caption)
    return Reply(result.to_dict()["results"], result.save(options.out), _printed(result))


def _printed(result: "Comparison") -> list[RenderableType]:
    """A pipe has no bold, so a star stands for it."""
    sheet = result.sheet()
    shown: list[RenderableType] = [sheet.caption]
    first = sheet.names - 1  # A terminal is narrow, so each data set's name goes above its rows.
    for block in sheet.blocks:
        rows = [[f"{'*' * bool(cell.rank)}{cell}" for cell in row[first:]] for row in block]
        made = table(sheet.header[first:], rows, block[0][0].text * first)
        made.collapse_padding, made.pad_edge = True, False
        shown.append(made)
    return [*shown, *(line.replace("Bold marks", "A star marks") for line in sheet.notes)]
