"""Keeping warnings for the page, whose reader never saw the terminal."""

import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

from dgw_interp.errors import DGWWarning


@contextmanager
def recorded_warnings() -> Iterator[list[str]]:
    """Yield a list that holds our warnings once the block ends. Each is then raised again, once."""
    said: list[str] = []
    caught: list[warnings.WarningMessage] = []
    try:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", DGWWarning)
            yield said
    finally:
        for message, found in {str(found.message): found for found in caught}.items():
            if issubclass(found.category, DGWWarning):
                said.append(message)
            warnings.warn_explicit(found.message, found.category, found.filename, found.lineno)


def without_paths(message: str) -> str:
    """The message, or a stand-in if it may name a file. A path with spaces has no clear ends."""
    if re.search(r"[/\\]|\w\.[A-Za-z]\w{1,4}\b", message):
        return "A message that may name a file is left out. The terminal showed it."
    return message
