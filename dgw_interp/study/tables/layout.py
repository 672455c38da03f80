"""A table laid out as rows of plain text, before any format's markup."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from decimal import Decimal

from dgw_interp.study.metrics.registry import METRICS
from dgw_interp.study.run.plan import Plan
from dgw_interp.study.spec.model import Table
from dgw_interp.study.tables.cells import Cell, printed, row_of

RULES = {
    "validation": "validation-selected",
    "last": "last step",
    "oracle-selected": "oracle-selected",
    "oracle": "oracle",
    "quoted": "quoted",
    "": "",
}
_MEANINGS = {
    "validation": "Validation-selected: on test data, at the step best on validation data.",
    "oracle-selected": "Oracle-selected: at the step with the best test accuracy.",
    "oracle": "Oracle: the best test value of any evaluation, so it is chosen on test data.",
}
_SPREADS = {
    "sd": "the sample standard deviation",
    "ci95": "half the width of its 95% interval (Student's t)",
}


@dataclass(frozen=True)
class Entry:
    """The text of one cell."""

    text: str = ""
    spread: str = ""
    rank: int | None = None

    def __str__(self) -> str:
        return f"{self.text} ± {self.spread}" if self.spread else self.text


Row = list[Entry]


@dataclass(frozen=True)
class Sheet:
    """A header, a block of rows for each data set, and what a reader needs to know of them."""

    name: str
    caption: str
    header: list[str]
    blocks: list[list[Row]]
    notes: list[str]

    @property
    def rows(self) -> list[Row]:
        """The rows of all blocks."""
        return [row for block in self.blocks for row in block]


def _as_quoted(value: float, metric: str) -> str:
    """With every digit that its source printed."""
    exact = Decimal(f"{value * METRICS[metric].scale:.10g}")
    return f"{exact:.{max(METRICS[metric].decimals, -int(exact.as_tuple().exponent))}f}"


def _entry(cell: Cell | None, table: Table) -> Entry:
    if cell is None or cell.mean is None:
        return Entry()
    quoted = cell.selection == "quoted"
    show = _as_quoted if quoted else printed
    spread = cell.quoted_spread if quoted else getattr(cell, table.spread)
    shown = "" if spread is None else show(spread, cell.metric)
    return Entry(show(cell.mean, cell.metric), shown, cell.rank)


def _effort(cell: Cell | None) -> Entry:
    if cell is None:
        return Entry("not run")
    if cell.state not in ("done", "undefined"):
        return Entry(cell.state)
    return Entry(f"{len(cell.seeds)} \N{MULTIPLICATION SIGN} {cell.steps:,}")


def _measures(table: Table, data: str, cells: Sequence[Cell]) -> Iterator[tuple[str, Row]]:
    rows: dict[tuple[str, ...], dict[str, Cell]] = defaultdict(dict)
    for cell in cells:
        rows[row_of(cell, table)][cell.run] = cell
    for metric in table.metrics_for[data]:
        keys = [
            (data, metric, path, rule)
            for path in (*table.paths, "")
            for rule in RULES
            if rule and (data, metric, path, rule) in rows
        ]
        if all(key[3] == "quoted" for key in keys):
            keys.insert(0, (data, metric, "", ""))
        for key in keys:
            words = (METRICS[metric].heading, key[2] and f"{key[2]} path", RULES[key[3]])
            row = [_entry(rows[key].get(run), table) for run in table.runs]
            yield ", ".join(filter(None, words)), row


def _notes(table: Table, cells: Sequence[Cell], plan: Plan) -> Iterator[str]:
    ours = [cell for cell in cells if cell.selection != "quoted"]
    yield f"Mean over seeds ± {_SPREADS[table.spread]}; one seed has no spread."
    yield from (text for rule, text in _MEANINGS.items() if any(c.selection == rule for c in ours))
    if not table.paths:
        for label in dict.fromkeys(cell.label for cell in ours if cell.path == "workspace"):
            yield f"{label} predicts through its workspace."
    else:
        yield "Both paths use the same kept weights; a model without a path has no entry there."
    limits = {run.config.eval_limit for point, run in plan.runs.items() if table.uses(point)} - {0}
    if limits and any(METRICS[cell.metric].recorded for cell in ours):
        yield f"Accuracies rest on as few as {min(limits):,} test images (eval_limit)."
    yield from filter(None, dict.fromkeys(METRICS[cell.metric].note for cell in ours))
    if table.quoted:
        yield "Seeds, steps and encoders are those of the measured rows."
        yield f"Quoted from {table.quoted.source}, not measured here. {table.quoted.note}".strip()
    if any(cell.state == "undefined" for cell in ours):
        yield "A value that the data leaves undefined, or that is not finite, is left empty."
    if any(cell.state not in ("done", "undefined") for cell in ours):
        yield "A cell stays empty until all its seeds are done."


def sheet_of(table: Table, cells: Sequence[Cell], plan: Plan) -> Sheet:
    """Lay out the cells. Encoders get one row on top, unless they differ between data sets."""
    ours = {(cell.data, cell.run): cell for cell in cells if cell.selection != "quoted"}

    def encoders(data: Sequence[str]) -> list[set[str]]:
        columns = ([ours.get((name, run)) for name in data] for run in table.runs)
        return [{cell.encoder for cell in column if cell and cell.encoder} for column in columns]

    def encoder_row(data: Sequence[str]) -> Row:
        return [Entry("".join(names)) for names in encoders(data)]

    constant = all(len(names) <= 1 for names in encoders(table.data))
    blocks = [[[Entry(), Entry("Encoder"), *encoder_row(table.data)]]] if constant else []
    for data in table.data:
        lines = list(_measures(table, data, [cell for cell in cells if cell.data == data]))
        efforts = [_effort(ours.get((data, run))) for run in table.runs]
        lines.append(("Seeds \N{MULTIPLICATION SIGN} steps", efforts))
        if not constant:
            lines.append(("Encoder", encoder_row([data])))
        blocks.append([[Entry(), Entry(title), *row] for title, row in lines])
        blocks[-1][0][0] = Entry(plan.study.data[data].label)
    header = ["Data", "Measure", *(plan.labels[run] for run in table.runs)]
    return Sheet(table.name, table.caption, header, blocks, list(_notes(table, cells, plan)))
