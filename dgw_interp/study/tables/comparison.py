"""A table of existing models as a result: its rows, its notes and its files."""

import html
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from dgw_interp.analysis.result import Origin
from dgw_interp.config.look import WIDTHS
from dgw_interp.files import plain
from dgw_interp.outputs import check_folder
from dgw_interp.study.metrics.registry import METRICS
from dgw_interp.study.run.plan import network
from dgw_interp.study.stored import Kept
from dgw_interp.study.tables import formats, rules
from dgw_interp.study.tables.cells import Cell
from dgw_interp.study.tables.layout import CellText, Row, Sheet, cell_text, listed
from dgw_interp.study.tables.naming import grouped

if TYPE_CHECKING:
    from pandas import DataFrame

_NARROW = 4
"""The most columns that fit in one column of a page."""
_BEST = (
    "Bold marks a value that is better than all others on its data beyond noise (95%, from the "
    "seeds and a paired bootstrap of the images)."
)


@dataclass(frozen=True, kw_only=True, eq=False)
class Method:
    """One row: the seeds of one method on one data set."""

    data: str
    label: str
    origins: Sequence[Origin]
    """One for each model."""
    runs: Sequence[Kept]
    """One for each model that is a checkpoint."""
    cells: dict[str, Cell]
    """By metric. The `rank` is 1 for the best beyond noise."""

    @property
    def oracle(self) -> bool:
        """Whether test data chose its weights, so that it cannot compete with the others."""
        return any(run.usage.selection_split == "test" for run in self.runs)

    @property
    def bias_labels(self) -> str:
        """Where its training read bias labels."""
        unknown = ["unknown"] * (len(self.runs) < len(self.origins))
        return " or ".join(dict.fromkeys([*(run.usage.words for run in self.runs), *unknown]))

    @property
    def encoder(self) -> str:
        """Its checkpoints' network."""
        return " or ".join(dict.fromkeys(network(run.config) for run in self.runs))

    @property
    def images(self) -> str:
        """How many images its models were scored on."""
        counts = sorted(origin.images for origin in self.origins)
        return " to ".join(dict.fromkeys([f"{counts[0]:,}", f"{counts[-1]:,}"]))

    def to_dict(self) -> dict[str, Any]:
        """Each metric's mean under its own name, as `eval` gives one model's."""
        about = {"subject": self.label, "data": self.data, "path": self.origins[0].path}
        rest = {
            "sd": {metric: cell.sd for metric, cell in self.cells.items()},
            "values": {metric: cell.values for metric, cell in self.cells.items()},
            "best": [metric for metric, cell in self.cells.items() if cell.rank],
            "models": [origin.to_dict() for origin in self.origins],
            "bias_labels": self.bias_labels,
            "oracle": self.oracle,
        }
        return plain(about | {metric: cell.mean for metric, cell in self.cells.items()} | rest)


@dataclass(frozen=True, eq=False, repr=False)
class Comparison:
    """A row for each method on each data set, and a column for each metric."""

    methods: Sequence[Method]
    metrics: tuple[str, ...]
    caption: str = ""
    inches: float | None = None
    """The width that was asked for."""

    def _blocks(self) -> dict[str, list[Method]]:
        return grouped(self.methods, lambda method: method.data)

    def _shown(self) -> list[str]:
        """The metrics that have a value in some row."""
        return [m for m in self.metrics if any(x.cells[m].mean is not None for x in self.methods)]

    def _caption(self) -> str:
        sets = (
            f"{data} ({_images(methods)} {_part(methods)}images)"
            for data, methods in self._blocks().items()
        )
        return self.caption or f"Results on {listed(sets)}."

    def _notes(self) -> Iterator[str]:
        counts, shown = {len(method.origins) for method in self.methods}, self._shown()
        if max(counts) > 1:
            yield "Mean over seeds ± the sample standard deviation."
        if len(self.methods) > len(self._blocks()):
            yield _BEST
            if max(counts) == 1:
                yield "Each row is one model, so training again may change the order."
        if any(method.oracle for method in self.methods):
            yield "An oracle's weights were chosen on test data, so it is left out of that contest."
        runs = [run for method in self.methods for run in method.runs]
        if runs:
            yield "The last column says whether training, or the choice of step, used bias labels."
        if len({run.rule for run in runs}) > 1:
            kinds = grouped((m for m in self.methods if m.runs), lambda m: rules.described(m.runs))
            each = (f"{rule} for {listed(m.label for m in same)}" for rule, same in kinds.items())
            yield f"Weights were kept by different rules: {'; '.join(each)}."
        through = (m.label for m in self.methods if m.origins[0].path == "workspace")
        yield from (f"{label} predicts through its workspace." for label in dict.fromkeys(through))
        yield from filter(None, dict.fromkeys(METRICS[metric].note for metric in shown))
        if any(method.cells[metric].mean is None for method in self.methods for metric in shown):
            yield "A value that the data or the model leaves undefined is left empty."

    def undefined(self) -> list[str]:
        """The metrics that no row has a value of, which the table leaves out."""
        return [metric for metric in self.metrics if metric not in self._shown()]

    def sheet(self) -> Sheet:
        """The table as rows of text. A column that would say nothing is left out."""
        blocks, shown = self._blocks(), self._shown()
        wanted = {
            "Images": any(len({m.images for m in same}) > 1 for same in blocks.values()),
            "Encoder": any(len({m.encoder for m in same} - {""}) > 1 for same in blocks.values()),
            "Seeds": any(len(method.origins) > 1 for method in self.methods),
            "Bias labels": any(method.runs for method in self.methods),
        }
        extra, several = [title for title in wanted if wanted[title]], len(blocks) > 1

        def row(method: Method, first: bool) -> Row:
            names = [method.data * first] * several + [method.label + " (oracle)" * method.oracle]
            said = method.images, method.encoder, str(len(method.origins)), method.bias_labels
            about = dict(zip(wanted, said, strict=True))
            numbers = [cell_text(method.cells[metric]) for metric in shown]
            return [*map(CellText, names), *numbers, *(CellText(about[title]) for title in extra)]

        header = [*["Data"] * several, "Model", *(METRICS[m].column for m in shown), *extra]
        return Sheet(
            name="table",
            caption=self._caption(),
            header=header,
            blocks=[[row(m, m is same[0]) for m in same] for same in blocks.values()],
            notes=list(self._notes()),
            wide=self.inches > 1.1 * WIDTHS["column"] if self.inches else len(header) > _NARROW,
            names=1 + several,
            ranked=False,
        )

    def _cells(self) -> list[Cell]:
        return [cell for method in self.methods for cell in method.cells.values()]

    def to_dict(self) -> dict[str, Any]:
        """Its caption and notes, and its rows under `results`."""
        about = {"caption": self._caption(), "notes": list(self._notes())}
        return about | {"results": [method.to_dict() for method in self.methods]}

    def to_frame(self) -> "DataFrame":
        """Its numbers as a pandas table, with a row for each cell, as in the CSV file."""
        import pandas

        return pandas.DataFrame(map(vars, self._cells()))

    def save(self, folder: str | Path) -> list[Path]:
        """Write table.md, table.tex, table.csv and table.json, and return them."""
        inputs = [path for m in self.methods for origin in m.origins for path in origin.inputs]
        out = check_folder(folder, inputs)
        return formats.save(self.sheet(), self._cells(), self.to_dict(), out, inputs)

    def __str__(self) -> str:
        return formats.markdown(self.sheet())

    def __repr__(self) -> str:
        return f"Comparison({len(self.methods)} rows, {len(self.metrics)} metrics)"

    def _repr_html_(self) -> str:
        def entry(cell: CellText) -> str:
            return ("<td><b>%s</b></td>" if cell.rank else "<td>%s</td>") % html.escape(str(cell))

        sheet = self.sheet()
        header = "".join(f"<th>{html.escape(title)}</th>" for title in sheet.header)
        rows = "".join(f"<tr>{''.join(map(entry, row))}</tr>" for row in sheet.rows)
        return (
            f'<div class="tex2jax_ignore mathjax_ignore"><p>{html.escape(sheet.caption)}</p><table>'
            f"<tr>{header}</tr>{rows}</table><p>{html.escape(' '.join(sheet.notes))}</p></div>"
        )


def _images(methods: Sequence[Method]) -> str:
    counts = {origin.images for method in methods for origin in method.origins}
    return "up to " * (len(counts) > 1) + f"{max(counts):,}"


def _part(methods: Sequence[Method]) -> str:
    """The split, with a space after it, unless the data set's name says it or it has none."""
    part = methods[0].origins[0].data.rpartition(" ")[2]
    named = part in ("train", "validation", "test") and not methods[0].data.endswith(part)
    return f"{part.replace('train', 'training')} " * named
