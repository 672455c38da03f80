"""The cells of a delimited text file, however a spreadsheet or a person saved it."""

import io
import re
import unicodedata
from collections.abc import Iterator
from pathlib import Path

from dgw_interp.errors import DGWError

DELIMITERS = (",", ";", "\t", "|", " ")
_INVISIBLE = dict.fromkeys(map(ord, "\ufeff\u200b\u200e\u200f\x1a")) | {0xA0: " "}


def clean(cell: str) -> str:
    """A cell without stray spaces and invisible marks, and with its accents composed."""
    if cell.isascii():
        return cell.strip(" \t\n\x1a")
    return unicodedata.normalize("NFC", cell.translate(_INVISIBLE)).strip()


def records(
    text: str, delimiter: str, path: Path, skip: int = 0
) -> Iterator[tuple[int, list[str]]]:
    """The line number and cells of each row that is not blank, after the first `skip` lines."""
    import pandas as pd

    body = text.split("\n", skip)[-1] if text.count("\n") >= skip else ""
    width = 1 + max(len(re.findall(f"[{delimiter}\t]", line)) for line in body.split("\n"))
    options = {
        "dtype": str,
        "na_filter": False,
        "skip_blank_lines": False,
        "skipinitialspace": True,
    }
    separator, line = r"\s+" if delimiter == " " else delimiter, skip + 1
    try:
        table = pd.read_csv(io.StringIO(body), sep=separator, names=range(width), **options)
    except ValueError as error:
        row = re.search(r"string starting at row (\d+)", str(error))
        cause = f"a quotation mark in line {line + int(row[1])} is never closed" if row else error
        raise DGWError(f"Cannot read {path}: {cause}. Mend that line.") from error
    for cells in table.to_numpy().tolist():
        if any(map(clean, cells)):
            yield line, cells
        line += 1 + "".join(cells).count("\n")
