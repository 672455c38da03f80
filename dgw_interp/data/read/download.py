"""Fetching a file into the cache, from the first address that has a good copy."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

from dgw_interp.data import cache
from dgw_interp.errors import DGWError, MissingDataError

TIMEOUT_SECONDS = (3.0, 30.0)
"""To connect, and then between two pieces of the file."""
Downloader = Callable[[str, str, None], object]
"""Saves an address under a file name."""


class Unavailable(DGWError):
    """No mirror gave the file."""


_forbidden_by: ContextVar[str] = ContextVar("forbidden_by", default="")


@contextmanager
def forbidden_by(option: str) -> Iterator[None]:
    """Meanwhile, data that is absent is not fetched. An empty `option` forbids nothing."""
    token = _forbidden_by.set(option)
    try:
        yield
    finally:
        _forbidden_by.reset(token)


def first_of(urls: Sequence[str], take: Callable[[str, Downloader], Path]) -> Path:
    """What `take` makes of the first address that serves. It refuses a copy with `Unavailable`."""
    if os.environ.get("DGW_INTERP_OFFLINE", "0") not in ("", "0"):
        raise Unavailable("DGW_INTERP_OFFLINE forbids downloads")
    if option := _forbidden_by.get():
        raise Unavailable(f"{option} downloads nothing")
    import pooch
    from requests import RequestException

    failures, downloader = [], pooch.HTTPDownloader(timeout=TIMEOUT_SECONDS)
    for url in urls:
        try:
            return take(url, downloader)
        except RequestException as error:
            failures.append(f"{url}: {type(error).__name__}")
        except Unavailable as error:
            failures.append(f"{url}: {error}")
        except OSError as error:
            raise cache.unwritable(error) from error
    raise Unavailable("; ".join(failures))


def fetch(mirrors: Sequence[str], md5: str, path: Path) -> Path:
    """Download `path.name` from the first mirror whose copy has the checksum."""

    def take(url: str, downloader: Downloader) -> Path:
        import pooch

        try:
            return Path(pooch.retrieve(url, f"md5:{md5}", path.name, path.parent, None, downloader))
        except ValueError as error:
            raise Unavailable("wrong checksum") from error

    return path if path.is_file() else first_of([each + path.name for each in mirrors], take)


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
