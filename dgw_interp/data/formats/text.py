"""The cells of a delimited text file, however a spreadsheet or a person saved it."""

import codecs
import csv
import io
import itertools
import unicodedata
from collections.abc import Iterator
from pathlib import Path

from dgw_interp.data.io import limits
from dgw_interp.errors import DGWError

DELIMITERS = (",", ";", "\t", "|", " ")
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_BINARY = {
    b"PK\x03\x04": "a zip archive or an Excel workbook",
    b"\xd0\xcf\x11\xe0": "an Excel workbook",
    b"\x1f\x8b": "a gzip archive",
    b"\xfd7zXZ": "an xz archive",
    b"PAR1": "a Parquet file",
    b"\x89PNG": "an image",
    b"\xff\xd8\xff": "an image",
}
_INVISIBLE = dict.fromkeys(map(ord, "\ufeff\u200b\u200e\u200f\x1a")) | {0xA0: " "}
_END = "\0"


def read_text(path: Path) -> str:
    """A file's text, from UTF-8, UTF-16, UTF-32 or Windows-1252, with plain line ends."""
    remedy = "Keep only the rows and columns that you need."
    limits.check(path.stat().st_size, limits.TABLE_BYTES, f"{path} has {{}} bytes", remedy)
    raw = path.read_bytes()
    kind = next((name for start, name in _BINARY.items() if raw.startswith(start)), None)
    try:
        text = _END if kind else _decoded(raw)
    except UnicodeError as error:
        raise DGWError(f"{path} is damaged: {error}. Save it again as CSV in UTF-8.") from error
    if _END in text:
        line = text.count("\n", 0, text.index(_END)) + 1
        kind = kind or f"binary (line {line} has a NUL character)"
        raise DGWError(
            f"{path} is {kind}, not a label table. Name a folder of images, "
            "or a table saved as CSV or TSV."
        )
    text = text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")
    limits.check(text.count("\n") - 1, limits.IMAGES, f"{path} has {{}} rows", remedy)
    return text


def _decoded(raw: bytes) -> str:
    for mark, encoding in _MARKS:
        if raw.startswith(mark):
            return raw.decode(encoding)
    even, odd = raw[:400:2].count(0), raw[1:400:2].count(0)
    if max(even, odd) > len(raw[:400]) / 4:
        return raw.decode("utf-16-le" if odd > even else "utf-16-be")
    try:
        return raw.decode("utf-8")
    except UnicodeDecodeError:
        pass
    # Rows added with another editor leave some lines in UTF-8 and some not.
    lines = []
    for line in raw.splitlines(keepends=True):
        try:
            lines.append(line.decode("utf-8"))
        except UnicodeDecodeError:
            lines.append(line.decode("cp1252"))
    return "".join(lines)


def clean(cell: str) -> str:
    """A cell without stray spaces and invisible marks, and with its accents composed."""
    if cell.isascii():
        return cell.strip(" \t\n\x1a")
    return unicodedata.normalize("NFC", cell.translate(_INVISIBLE)).strip()


def records(
    text: str, delimiter: str, path: Path, skip: int = 0
) -> Iterator[tuple[int, list[str]]]:
    """The line number and cells of each row that is not blank, after the first `skip` lines."""
    lines: Iterator[str] = itertools.islice(io.StringIO(text.lstrip("\ufeff")), skip, None)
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
