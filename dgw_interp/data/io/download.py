"""Fetching a file into the cache, checked against a known checksum."""

import hashlib
import os
import queue
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from dgw_interp.data.io import cache
from dgw_interp.data.io.progress import note
from dgw_interp.errors import DGWError, MissingDataError
from dgw_interp.files import write

CONNECT_SECONDS = 6.0
STALL_SECONDS = 30.0
MAX_BYTES = 200 * 2**20


class Unavailable(DGWError):
    """No mirror gave the file."""


def fetch(mirrors: Sequence[str], md5: str, path: Path) -> Path:
    """Download `path.name` from the first mirror whose copy has the checksum."""
    if path.is_file():
        return path
    if os.environ.get("DGW_INTERP_OFFLINE", "0") not in ("", "0"):
        raise Unavailable("DGW_INTERP_OFFLINE forbids downloads")
    from http.client import HTTPException

    failures = []
    for url in (mirror + path.name for mirror in mirrors):
        try:
            with _connect(url) as response:
                note(f"Downloading {url} to {path.parent}")
                content = response.read(MAX_BYTES)
        except (OSError, HTTPException) as error:
            failures.append(f"{url}: {error}")
            continue
        if hashlib.md5(content, usedforsecurity=False).hexdigest() != md5:
            failures.append(f"{url}: wrong checksum")
            continue
        try:
            return write(path, content)
        except DGWError as error:
            raise cache.unwritable(error.__cause__ or error) from error
    raise Unavailable("; ".join(failures))


def _connect(url: str) -> Any:
    """Open a URL under one deadline.

    A socket's timeout does not cover name resolution, and starts afresh for each address.
    """
    from urllib.request import urlopen

    outcome: queue.Queue[Any] = queue.Queue()

    def attempt() -> None:
        try:
            outcome.put(urlopen(url, timeout=STALL_SECONDS))
        except Exception as error:
            outcome.put(error)

    threading.Thread(target=attempt, daemon=True).start()
    try:
        response = outcome.get(timeout=CONNECT_SECONDS)
    except queue.Empty:
        raise TimeoutError(f"no answer in {CONNECT_SECONDS:g} seconds") from None
    if isinstance(response, Exception):
        raise response
    return response


def not_found(name: str, places: Sequence[Path], reason: Exception, what: str) -> MissingDataError:
    """The error for a set that is neither on disk nor to be had. `what` says what goes where."""
    where = " or ".join(map(str, places)) or "the cache"
    return MissingDataError(
        f"{name} was not found in {where}, and could not be downloaded ({reason}). Pass "
        "--data-root DIR, or set DGW_INTERP_DATA, to say where its files are; or use "
        "--data cmnist-mini, which needs no download.",
        f"{name} was not found, and could not be fetched ({reason}). Download {what}, and pass "
        "--data-root DIR or set DGW_INTERP_DATA=DIR.",
    )
