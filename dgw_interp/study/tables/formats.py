"""A table as Markdown, LaTeX and CSV. Whatever users wrote stays text in each."""

import csv
import io
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import fields

from dgw_interp.study.tables.cells import Cell
from dgw_interp.study.tables.layout import Entry, Sheet


def _one_line(text: str) -> str:
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in " ".join(text.split()))


def _notes(sheet: Sheet, second: str) -> str:
    ranks = {entry.rank for row in sheet.rows for entry in row}
    marks = f", and the second best {second}" * (2 in ranks)
    return " ".join([*sheet.notes, *[f"The best mean of a row is bold{marks}."] * (1 in ranks)])


def _md(text: str) -> str:
    escaped = re.sub(r"[\\`*_\[\]|$~#]", r"\\\g<0>", _one_line(text))
    return escaped.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")


def markdown(sheet: Sheet) -> str:
    """A GitHub-flavoured table, with its caption above and its notes below."""

    def entry(cell: Entry) -> str:
        mark = {1: "**", 2: "*"}.get(cell.rank or 0, "")
        return f"{mark}{_md(str(cell))}{mark}"

    rule = ["---", "---", *["---:"] * (len(sheet.header) - 2)]
    rows = [map(_md, sheet.header), rule, *(map(entry, row) for row in sheet.rows)]
    table = "\n".join(f"| {' | '.join(row)} |" for row in rows)
    title = f"**{_md(sheet.caption) or _md(sheet.name)}**"
    return f"{title}\n\n{table}\n\n{_md(_notes(sheet, 'italic'))}\n"


_TEX = {
    **{c: f"\\{c}" for c in "#$%&_{}"},
    # Braces keep these from being read as an argument of \\ or \midrule.
    **{c: f"{{{c}}}" for c in "[]*"},
    **{c: rf"\text{name}{{}}" for c, name in zip("<>|", ("less", "greater", "bar"), strict=True)},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "`": r"{`}",
    '"': r"\texttt{\char34}",
    "±": r"$\pm$",
    "\N{MULTIPLICATION SIGN}": r"$\times$",
    "\N{DEGREE SIGN}": r"$^\circ$",
    "\N{DAGGER}": r"\dag{}",
    "\N{DOUBLE DAGGER}": r"\ddag{}",
    "\N{EN DASH}": "--",
    "\N{EM DASH}": "---",
    "\N{LEFT SINGLE QUOTATION MARK}": "{`}",
    "\N{RIGHT SINGLE QUOTATION MARK}": "'",
    "\N{LEFT DOUBLE QUOTATION MARK}": "{``}",
    "\N{RIGHT DOUBLE QUOTATION MARK}": "''",
    **{
        c: rf"\{m}{{}}"
        for c, m in zip("ßøØæÆłŁ", ["ss", "o", "O", "ae", "AE", "l", "L"], strict=True)
    },
}
_ACCENTS = dict(zip("\u0300\u0301\u0302\u0303\u0308\u030a\u030c\u0327", "`'^~\"rvc", strict=True))
_GREEK = re.compile(r"GREEK SMALL LETTER (?!OMICRON)([A-Z]{2,7})")


def _tex_character(character: str) -> str:
    """ASCII that every engine and font encoding can set; failing that, the code point."""
    if character in _TEX or character.isascii():
        return _TEX.get(character, character)
    base, *marks = list(unicodedata.normalize("NFD", character))
    if base.isascii() and base.isalpha() and len(marks) == 1 and marks[0] in _ACCENTS:
        return rf"\{_ACCENTS[marks[0]]}{{{base}}}"
    greek = _GREEK.fullmatch(unicodedata.name(character, ""))
    if greek and "\u03b1" <= character <= "\u03c9":
        return rf"$\{greek[1].lower().replace('lamda', 'lambda')}$"
    return f"{{[U+{ord(character):04X}]}}"


def _tex(text: str) -> str:
    characters = unicodedata.normalize("NFC", _one_line(text))
    following = characters[1:] + " "
    # Two hyphens or two apostrophes in a row would be set as one other sign.
    return "".join(
        _tex_character(c) + "{}" * (c == after and c in "-'")
        for c, after in zip(characters, following, strict=False)
    )


def latex(sheet: Sheet) -> str:
    """A `table` float for booktabs. With graphicx loaded, a wide one shrinks to the line."""

    def entry(cell: Entry) -> str:
        mark = {1: r"\textbf{%s}", 2: r"\underline{%s}"}.get(cell.rank or 0, "%s")
        spread = rf"{{\scriptsize$\,\pm\,${cell.spread}}}" if cell.spread else ""
        return mark % _tex(cell.text) + spread

    def line(parts: Sequence[str]) -> str:
        return " & ".join(parts) + r" \\"

    blocks = ("\n".join(line([*map(entry, row)]) for row in block) for block in sheet.blocks)
    lines = [
        r"% Needs \usepackage{booktabs}, and \usepackage{graphicx} to shrink to the line.",
        r"\begin{table}[htbp]",
        r"\centering",
        rf"\caption{{{_tex(sheet.caption or sheet.name)}}}\label{{tab:{sheet.name}}}",
        r"\smallskip\providecommand{\resizebox}[3]{#3}",
        r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
        rf"\begin{{tabular}}{{ll{'r' * (len(sheet.header) - 2)}}}",
        r"\toprule",
        line([*map(_tex, sheet.header)]),
        *(f"\\midrule\n{block}" for block in blocks),
        r"\bottomrule",
        r"\end{tabular}}",
        r"\par\smallskip\parbox{\linewidth}{\footnotesize",
        _tex(_notes(sheet, "underlined")) + "}",
        r"\end{table}",
    ]
    return "\n".join(lines) + "\n"


def comma_separated(cells: Sequence[Cell]) -> str:
    """One row a cell. Text that a spreadsheet would run as a formula gets an apostrophe."""

    def value(item: object) -> object:
        if isinstance(item, tuple):
            return " ".join(str(value(part)) for part in item)
        if isinstance(item, str):
            return re.sub(r"^(?=[=+\-@])", "'", _one_line(item))
        return round(item, 8) if isinstance(item, float) else item

    buffer = io.StringIO()
    writer = csv.writer(buffer, lineterminator="\n")
    writer.writerow(item.name for item in fields(Cell))
    writer.writerows(map(value, vars(cell).values()) for cell in cells)
    return buffer.getvalue()
