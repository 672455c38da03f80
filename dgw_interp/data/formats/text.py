"""The cells of a delimited text file, however a spreadsheet or a person saved it."""

import csv
import io
import itertools
import unicodedata
from collections.abc import Iterator
from pathlib import Path

from dgw_interp.errors import DGWError

DELIMITERS = (",", ";", "\t", "|", " ")
_INVISIBLE = dict.fromkeys(map(ord, "\ufeff\u200b\u200e\u200f\x1a")) | {0xA0: " "}
_END = "\0"


def clean(cell: str) -> str:
    """A cell without stray spaces and invisible marks, and with its accents composed."""
    if cell.isascii():
        return cell.strip(" \t\n\x1a")
    return unicodedata.normalize("NFC", cell.translate(_INVISIBLE)).strip()


def records(
    text: str, delimiter: str, path: Path, skip: int = 0
) -> Iterator[tuple[int, list[str]]]:
    """The line number and cells of each row that is not blank, after the first `skip` lines."""
    lines: Iterator[str] = itertools.islice(io.StringIO(text), skip, None)
    if delimiter == " ":
        lines = (line.replace("\t", " ").strip() + "\n" for line in lines)
    # A quotation mark that never closes swallows the rest of the file, and the end mark with it.
    reader = csv.reader(
        itertools.chain(lines, ["\n", _END]), delimiter=delimiter, skipinitialspace=True
    )
    line = skip + 1
    try:
        for cells in reader:
            if cells == [_END]:
                return
            if cells and cells[-1].endswith(_END):
                raise csv.Error("a quotation mark is never closed")
            if any(cell.strip(" \t\n\x1a\xa0") for cell in cells):
                yield line, cells
            line = skip + reader.line_num + 1
    except csv.Error as error:
        raise DGWError(f"Cannot read line {line} of {path}: {error}. Mend that line.") from error
