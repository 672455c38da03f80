"""A table laid out as rows of plain text, before any format's markup."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from dgw_interp.study.metrics.registry import METRICS
from dgw_interp.study.run.plan import Plan
from dgw_interp.study.spec.model import Table
from dgw_interp.study.tables import rules
from dgw_interp.study.tables.cells import Cell, printed, row_of

_ABOUT = {
    "Encoder": "encoder",
    "Bias labels in training": "training_bias_labels",
    "Bias labels in selection": "selection_bias_labels",
}
_MEASURED = ("done", "undefined", "not stored")
_SPREADS = {
    "sd": "the sample standard deviation",
    "ci95": "half the width of its 95% interval (Student's t)",
}


@dataclass(frozen=True)
class CellText:
    """The text of one cell."""

    text: str = ""
    spread: str = ""
    rank: int | None = None

    def __str__(self) -> str:
        return f"{self.text} ± {self.spread}" if self.spread else self.text


Row = list[CellText]


@dataclass(frozen=True)
class Sheet:
    """A header, a block of rows for each data set, and what a reader needs to know of them."""

    name: str
    caption: str
    header: list[str]
    blocks: list[list[Row]]
    notes: list[str]
    label: str = ""
    wide: bool = False
    """Whether it spans both columns of a page."""
    names: int = 2
    """How many columns name the rows."""
    ranked: bool = True
    """Whether its marks are plain ranks within a row. Otherwise its notes say what they mean."""

    @property
    def rows(self) -> list[Row]:
        """The rows of all blocks."""
        return [row for block in self.blocks for row in block]


def _as_quoted(value: float, metric: str) -> str:
    """With every digit that its source printed."""
    exact = Decimal(f"{value * METRICS[metric].scale:.10g}")
    return f"{exact:.{max(METRICS[metric].decimals, -int(exact.as_tuple().exponent))}f}"


def cell_text(cell: Cell | None, spread: str = "sd") -> CellText:
    """A mean with its `sd` or `ci95`."""
    if cell is None or cell.mean is None:
        return CellText()
    quoted = cell.selection == "quoted"
    show = _as_quoted if quoted else printed
    value = cell.quoted_spread if quoted else getattr(cell, spread)
    shown = "" if value is None else show(value, cell.metric)
    return CellText(show(cell.mean, cell.metric), shown, cell.rank)


def _effort(cell: Cell | None) -> CellText:
    if cell is None:
        return CellText("not run")
    if cell.state not in _MEASURED:
        return CellText(cell.state)
    return CellText(f"{len(cell.seeds)} \N{MULTIPLICATION SIGN} {cell.steps:,}")


def _rule_labels(cells: Sequence[Cell]) -> dict[str, str]:
    choices = (
        (cell.selection.removesuffix("-selected"), rule) for cell in cells for rule in cell.rules
    )
    return rules.labels(dict.fromkeys(choices))


def _measures(table: Table, data: str, cells: Sequence[Cell]) -> Iterator[tuple[str, Row]]:
    labels = _rule_labels(cells)
    rows: dict[tuple[Any, ...], dict[str, Cell]] = defaultdict(dict)
    for cell in cells:
        rows[row_of(cell, table)][cell.run] = cell
    known = [*dict.fromkeys(cell.rules for cell in cells if cell.rules)]
    order = [*sorted(known, key=lambda each: each == ("last",)), "oracle", "quoted"]
    for metric in table.metrics_for[data]:
        keys = [
            (data, metric, path, rule)
            for path in (*table.paths, "")
            for rule in order
            if (data, metric, path, rule) in rows
        ]
        if all(key[3] == "quoted" for key in keys):
            keys.insert(0, (data, metric, "", ""))
        for key in keys:
            rule = key[3] if isinstance(key[3], str) else " or ".join(labels[x] for x in key[3])
            words = (METRICS[metric].heading, key[2] and f"{key[2]} path", rule)
            row = [cell_text(rows[key].get(run), table.spread) for run in table.runs]
            yield ", ".join(filter(None, words)), row


def _notes(table: Table, cells: Sequence[Cell], plan: Plan) -> Iterator[str]:
    ours = [cell for cell in cells if cell.selection != "quoted"]
    yield f"Mean over seeds ± {_SPREADS[table.spread]}; one seed has no spread."
    yield from (rules.note(*pair) for pair in _rule_labels(cells).items())
    if any(cell.selection == "oracle" for cell in ours):
        yield rules.ORACLE
    yield "The rows on bias labels name the split whose labels a run read."
    if any("balanced" in f"{c.training_bias_labels} {c.selection_bias_labels}" for c in ours):
        yield "In the balanced validation split, the bias does not go with the class."
    if not table.paths:
        for label in dict.fromkeys(cell.label for cell in ours if cell.path == "workspace"):
            yield f"{label} predicts through its workspace."
    else:
        yield "Both paths use the same kept weights; a model without a path has no entry there."
    configs = map(plan.config, filter(table.uses, plan.points))
    limits = {config.eval_limit for config in configs if config} - {0}
    if limits and any(METRICS[cell.metric].recorded for cell in ours):
        yield f"Accuracies rest on as few as {min(limits):,} test images (eval_limit)."
    yield from filter(None, dict.fromkeys(METRICS[cell.metric].note for cell in ours))
    if table.quoted:
        yield "Seeds, steps, encoders and bias labels are those of the measured rows."
        yield f"Quoted from {table.quoted.source}, not measured here. {table.quoted.note}".strip()
    if any(cell.state == "undefined" for cell in ours):
        yield "A value that the data leaves undefined, or that is not finite, is left empty."
    if any(cell.state == "not stored" for cell in ours):
        yield "A value that was never stored, and whose checkpoint is gone, is left empty."
    if any(cell.state not in _MEASURED for cell in ours):
        yield "A cell stays empty until all its seeds are done."


def listed(words: Iterable[str]) -> str:
    """Each of the words once, as in `a, b and c`."""
    *first, last = dict.fromkeys(words)
    return f"{', '.join(first)} and {last}" if first else last


def _caption(table: Table, plan: Plan) -> str:
    metrics = (METRICS[metric].title for data in table.data for metric in table.metrics_for[data])
    families = (plan.study.data[data].family for data in table.data)
    return table.caption or f"{listed(metrics)} on the test images of {listed(families)}."


def sheet_of(table: Table, cells: Sequence[Cell], plan: Plan) -> Sheet:
    """Lay out the cells. What each run was gets one row on top, unless it differs by data set."""
    ours = {(cell.data, cell.run): cell for cell in cells if cell.selection != "quoted"}

    def said(field: str, data: Sequence[str]) -> list[set[str]]:
        columns = ([ours.get((name, run)) for name in data] for run in table.runs)
        return [{getattr(cell, field) for cell in column if cell} - {None} for column in columns]

    def about(titles: Iterable[str], data: Sequence[str]) -> list[tuple[str, Row]]:
        return [
            (title, [CellText("".join(x)) for x in said(_ABOUT[title], data)]) for title in titles
        ]

    varying = [t for t, field in _ABOUT.items() if any(len(x) > 1 for x in said(field, table.data))]
    titled = [("", about((title for title in _ABOUT if title not in varying), table.data))]
    for data in table.data:
        efforts = [_effort(ours.get((data, run))) for run in table.runs]
        lines = [*_measures(table, data, cells), ("Seeds \N{MULTIPLICATION SIGN} steps", efforts)]
        titled.append((plan.study.data[data].label, lines + about(varying, [data])))
    blocks = [
        [
            [CellText("" if at else label), CellText(title), *row]
            for at, (title, row) in enumerate(lines)
        ]
        for label, lines in titled
        if lines
    ]
    header = ["Data", "Measure", *(plan.labels[run] for run in table.runs)]
    notes, wide = list(_notes(table, cells, plan)), table.width == "page"
    return Sheet(table.name, _caption(table, plan), header, blocks, notes, table.label, wide)
