"""Users' text: read in whichever encoding it was saved, and made safe to show."""

import logging
import re
from pathlib import Path

from dgw_interp.errors import DGWError

_UNICODE = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32"]
_ACCENT = re.compile(rb"[A-Za-z][\xc0-\xff]|[\xc0-\xff][A-Za-z]")
_VOWEL = "[аеёиоуыэюяАЕЁИОУЫЭЮ]".encode("cp1251")
_SYLLABLE = re.compile(rb"%b[\xc0-\xff]|[\xc0-\xff]%b" % (_VOWEL, _VOWEL))


def _is_utf8(raw: bytes) -> bool:
    return raw.decode(errors="ignore").encode() == raw


def _candidates(raw: bytes) -> list[str]:
    """The library judges by prose, and takes a few short labels for another script's."""
    if b"\0" in raw or raw.startswith((b"\xff\xfe", b"\xfe\xff")):
        return _UNICODE
    if raw.isascii() or any(_is_utf8(line) for line in raw.splitlines() if not line.isascii()):
        return ["utf_8"]  # So a file in two encodings fits none.
    return ["cp1251" if len(_SYLLABLE.findall(raw)) > len(_ACCENT.findall(raw)) else "cp1252"]


def read_text(path: Path, limit: int = 2**20) -> str:
    """The text of a file of at most `limit` bytes, with plain line ends."""
    from charset_normalizer import from_bytes

    try:
        size = path.stat().st_size  # That of a pipe is 0.
        with path.open("rb") as file:
            raw = b"" if size > limit else file.read(size or limit + 1)
    except OSError as error:
        raise DGWError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    if max(size, len(raw)) > limit:
        raise DGWError(f"{path} is past the limit of {limit:,} bytes. Name a smaller file.")
    found = from_bytes(raw, threshold=2, cp_isolation=_candidates(raw)).best()
    if found is None or "\0" in str(found):
        raise DGWError(
            f"{path} is not text in one encoding: it is damaged, holds NUL characters, mixes two "
            "encodings, or is a workbook, an archive or an image. Save it as text or CSV in UTF-8."
        )
    if found.encoding.startswith("cp"):
        told = "%s is read as %s. If its names look wrong, save it in UTF-8."
        logging.getLogger("dgw_interp").info(told, path, found.encoding)
    return re.sub(r"\r*\n|\r", "\n", str(found).lstrip("\ufeff"))


def visible(text: str) -> str:
    """The text with its control characters written out, except tabs and line ends."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", lambda found: repr(found[0])[1:-1], text)
