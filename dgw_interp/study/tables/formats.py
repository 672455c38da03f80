"""A table as Markdown, LaTeX and CSV. Whatever users wrote stays text in each."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from dgw_interp.files import to_csv, to_json, write
from dgw_interp.latex import escaped
from dgw_interp.study.tables.cells import Cell
from dgw_interp.study.tables.layout import CellText, Sheet


def _one_line(text: str) -> str:
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in " ".join(text.split()))


def _notes(sheet: Sheet, second: str) -> str:
    ranks = {entry.rank for row in sheet.rows for entry in row if sheet.ranked}
    marks = f", and the second best {second}" * (2 in ranks)
    return " ".join([*sheet.notes, *[f"The best mean of a row is bold{marks}."] * (1 in ranks)])


def _md(text: str) -> str:
    escaped = re.sub(r"[\\`*_\[\]|$~#]", r"\\\g<0>", _one_line(text))
    return escaped.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")


def markdown(sheet: Sheet) -> str:
    """A GitHub-flavoured table, with its caption above and its notes below."""

    def entry(cell: CellText) -> str:
        mark = {1: "**", 2: "*"}.get(cell.rank or 0, "")
        return f"{mark}{_md(str(cell))}{mark}"

    rule = ["---"] * sheet.names + ["---:"] * (len(sheet.header) - sheet.names)
    rows = [map(_md, sheet.header), rule, *(map(entry, row) for row in sheet.rows)]
    table = "\n".join(f"| {' | '.join(row)} |" for row in rows)
    title = f"**{_md(sheet.caption)}**"
    return f"{title}\n\n{table}\n\n{_md(_notes(sheet, 'italic'))}\n"


def _tex(text: str) -> str:
    return escaped(_one_line(text))


def latex(sheet: Sheet) -> str:
    """A `table` float for booktabs. With graphicx loaded, a wide one shrinks to the line."""

    def entry(cell: CellText) -> str:
        mark = {1: r"\textbf{%s}", 2: r"\underline{%s}"}.get(cell.rank or 0, "%s")
        spread = rf"{{\scriptsize$\,\pm\,${cell.spread}}}" if cell.spread else ""
        return mark % _tex(cell.text) + spread

    def line(parts: Sequence[str]) -> str:
        return " & ".join(parts) + r" \\"

    label = sheet.label or f"tab:{sheet.name}"
    blocks = ("\n".join(line([*map(entry, row)]) for row in block) for block in sheet.blocks)
    lines = [
        r"% Needs \usepackage{booktabs}, and \usepackage{graphicx} to shrink to the line.",
        r"\begin{table*}[tp]" if sheet.wide else r"\begin{table}[htbp]",
        r"\centering",
        rf"\caption{{{_tex(sheet.caption)}}}\label{{{label}}}",
        r"\smallskip\providecommand{\resizebox}[3]{#3}",
        r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
        rf"\begin{{tabular}}{{{('l' * sheet.names).ljust(len(sheet.header), 'r')}}}",
        r"\toprule",
        line([*map(_tex, sheet.header)]),
        *(f"\\midrule\n{block}" for block in blocks),
        r"\bottomrule",
        r"\end{tabular}}",
        r"\par\smallskip\parbox{\linewidth}{\footnotesize",
        _tex(_notes(sheet, "underlined")) + "}",
        r"\end{table*}" if sheet.wide else r"\end{table}",
    ]
    return "\n".join(lines) + "\n"


def comma_separated(cells: Sequence[Cell]) -> str:
    """One row a cell."""

    def value(item: object) -> object:
        if isinstance(item, tuple):
            return " ".join(str(value(part)) for part in item)
        if isinstance(item, str):
            return _one_line(item)
        return round(item, 8) if isinstance(item, float) else item

    rows = [{name: value(item) for name, item in vars(cell).items()} for cell in cells]
    return to_csv(rows)


def save(
    sheet: Sheet, cells: Sequence[Cell], numbers: object, out: Path, inputs: Iterable[Path] = ()
) -> list[Path]:
    """Write the table in every format, and its `numbers` as JSON."""
    contents = {
        "md": markdown(sheet),
        "tex": latex(sheet),
        "csv": comma_separated(cells),
        "json": to_json(numbers),
    }
    return [write(out / f"{sheet.name}.{end}", text, inputs) for end, text in contents.items()]
