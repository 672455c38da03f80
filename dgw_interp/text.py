"""The text of a file, in whichever encoding an editor or a spreadsheet saved it."""

import logging
import re
from pathlib import Path

from dgw_interp.errors import DGWError

ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "cp1252", "cp1251"]


def _is_utf8(raw: bytes) -> bool:
    return b"\0" not in raw and raw.decode(errors="ignore").encode() == raw


def read_text(path: Path, limit: int = 2**20) -> str:
    """The text of a file of at most `limit` bytes, with plain line ends."""
    from charset_normalizer import from_bytes

    try:
        with path.open("rb") as file:
            raw = file.read(limit + 1)
    except OSError as error:
        raise DGWError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    if len(raw) > limit:
        raise DGWError(f"{path} is past the limit of {limit / 2**20:g} MiB. Check the path.")
    # Left to choose, it takes valid UTF-8 with short Chinese or Polish labels for Windows-1251.
    found = from_bytes(raw, cp_isolation=ENCODINGS[: 1 if _is_utf8(raw) else None]).best()
    legacy = found is not None and found.encoding.startswith("cp")
    mixed = legacy and any(_is_utf8(line) for line in raw.splitlines() if not line.isascii())
    if found is None or mixed or "\0" in str(found):
        raise DGWError(
            f"{path} is not text in one encoding: it is damaged, holds NUL characters, mixes two "
            "encodings, or is a workbook, an archive or an image. Save it as text or CSV in UTF-8."
        )
    if legacy:
        told = "%s is read as %s. If its names look wrong, save it in UTF-8."
        logging.getLogger("dgw_interp").info(told, path, found.encoding)
    return re.sub(r"\r*\n|\r", "\n", str(found).lstrip("\ufeff"))
