"""The numbers of a table: one cell for each data set, run and measure."""

import math
import statistics
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from scipy.stats import t as student

from dgw_interp.study.finished import Finished
from dgw_interp.study.metrics.registry import METRICS
from dgw_interp.study.spec.model import Point, Table
from dgw_interp.study.stored import Kept, NotStoredError


@dataclass(frozen=True, kw_only=True)
class Cell:
    """One measure of one run on one data set, over its seeds. Rates are fractions."""

    data: str
    run: str
    label: str
    metric: str
    selection: str
    """The run's `selection` (with `oracle-selected` for `oracle`), `oracle`, or `quoted`."""
    path: str | None = None
    mean: float | None = None
    sd: float | None = None
    ci95: float | None = None
    """Half the width of the 95% interval of the mean."""
    quoted_spread: float | None = None
    seeds: tuple[int, ...] = ()
    values: tuple[float, ...] = ()
    steps: int | None = None
    encoder: str | None = None
    rank: int | None = None
    """1 for the best of its row, and 2 for the second best."""
    state: str = "done"
    """Otherwise, why it is empty."""
    rules: tuple[str, ...] = ()
    """The exact rule that kept its seeds' steps. Those of two releases may have had two."""
    training_bias_labels: str | None = None
    """The splits whose bias labels training read, or `none`. Likewise for selection."""
    selection_bias_labels: str | None = None


def spreads(values: Sequence[float]) -> tuple[float | None, float | None]:
    """The sample standard deviation, and half the width of Student's 95% interval of the mean."""
    if len(values) < 2:
        return None, None
    sd = statistics.stdev(values)
    return sd, float(student.ppf(0.975, len(values) - 1)) * sd / math.sqrt(len(values))


def printed(value: float, metric: str) -> str:
    """A value as tables show it."""
    return f"{value * METRICS[metric].scale:.{METRICS[metric].decimals}f}"


def _filled(cell: Cell, value: Callable[[Point], float | None]) -> Cell:
    try:
        return filled(cell, [value(Point(cell.data, cell.run, seed)) for seed in cell.seeds])
    except NotStoredError:
        return replace(cell, state="not stored")


def filled(cell: Cell, values: Sequence[float | None]) -> Cell:
    """The cell with each seed's value, and their mean and spread."""
    numbers = tuple(value for value in values if value is not None and math.isfinite(value))
    if len(numbers) < len(values):
        return replace(cell, state="undefined")
    sd, ci95 = spreads(numbers)
    return replace(cell, mean=statistics.fmean(numbers), sd=sd, ci95=ci95, values=numbers)


def _measured(table: Table, points: Sequence[Point], finished: Finished) -> Iterator[Cell]:
    """The cells of one run on one data set.

    They stay empty until every seed is done: a mean of the seeds that survived would flatter it.
    """
    first, plan = points[0], finished.plan
    config = plan.config(first)
    base = Cell(
        data=first.data,
        run=first.run,
        label=plan.labels[first.run],
        metric="",
        selection="",
        seeds=tuple(point.seed for point in points),
        steps=config.steps if config else None,
        encoder=plan.network(first),
    )
    if lacking := [finished.statuses[p].state for p in points if p not in finished.kept]:
        state = f"{len(points) - len(lacking)} of {len(points)} done"
        state = next((cause for cause in ("no data", "failed") if cause in lacking), state)
        yield from (replace(base, metric=m, state=state) for m in table.metrics_for[first.data])
        return
    runs = [finished.kept[point] for point in points]
    base, paths = replace(base, **chosen_by(runs)), runs[0].paths
    for metric in table.metrics_for[first.data]:
        for path in (path for path in table.paths or paths[:1] if path in paths):
            cell = replace(base, metric=metric, path=path)
            yield _filled(cell, partial(finished.score, metric=metric, path=path))
            if table.oracle and METRICS[metric].recorded and path == paths[0]:
                best = replace(cell, selection="oracle", rules=())
                yield _filled(best, partial(finished.number, key=f"oracle/{metric}"))


def chosen_by(runs: Sequence[Kept]) -> dict[str, Any]:
    """The rule and the bias labels behind some seeds of one run."""
    selection, fitted = runs[0].selection, runs[0].usage.training_bias_labels
    read = {run.usage.selection_split or "" for run in runs if run.usage.selection_bias_labels}
    held_out = "balanced validation" if runs[0].usage.balanced_validation else "validation"

    def named(splits: Iterable[str]) -> str:
        return ", ".join(splits).replace("validation", held_out) or "none"

    return {
        # `oracle` alone is reserved for a metric's own best value.
        "selection": "oracle-selected" if selection == "oracle" else selection,
        "rules": tuple(sorted({run.rule for run in runs})),
        "training_bias_labels": "not declared" if fitted is None else named(fitted),
        "selection_bias_labels": named(sorted(read)),
    }


def _quoted(table: Table, data: str, run: str, label: str) -> Iterator[Cell]:
    for metric in table.metrics_for[data]:
        if table.quoted and (found := table.quoted.values.get((metric, data, run))):
            mean, spread = (x and round(x / METRICS[metric].scale, 12) for x in found)
            cell = Cell(data=data, run=run, label=label, metric=metric, selection="quoted")
            yield replace(cell, mean=mean, quoted_spread=spread)


def row_of(cell: Cell, table: Table) -> tuple[str, str, str, tuple[str, ...] | str]:
    """Cells share a row, and are ranked together, only if their steps were chosen by one rule."""
    path = (cell.path or "") if table.paths else ""
    return cell.data, cell.metric, path, cell.rules or cell.selection


def _ranked(cells: Sequence[Cell], table: Table) -> list[Cell]:
    """Means that print alike tie. The last of a row is never called its best or second best."""
    rows: dict[tuple[Any, ...], dict[int, float]] = defaultdict(dict)
    for index, cell in enumerate(cells):
        higher = METRICS[cell.metric].higher_is_better
        if cell.mean is not None and cell.selection != "quoted" and higher is not None:
            sign = -1 if higher else 1
            rows[row_of(cell, table)][index] = sign * float(printed(cell.mean, cell.metric))
    ranked = list(cells)
    for row in rows.values():
        for index, cost in row.items():
            rank = 1 + sum(other < cost for other in row.values())
            if rank <= 2 and cost < max(row.values()):
                ranked[index] = replace(cells[index], rank=rank)
    return ranked


def cells_of(table: Table, finished: Finished) -> list[Cell]:
    """Every measured, empty and quoted cell."""
    groups = defaultdict(list)
    for point in filter(table.uses, finished.plan.points):
        groups[point.data, point.run].append(point)
    cells: list[Cell] = []
    for data in table.data:
        for run in table.runs:
            if points := groups[data, run]:
                cells += _measured(table, points, finished)
            cells += _quoted(table, data, run, finished.plan.labels[run])
    return _ranked(cells, table)
