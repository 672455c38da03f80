"""Typed values out of one TOML table, with errors that say where they are."""

import math
import re
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from dgw_interp.errors import DGWError, unknown

MAX_ITEMS = 1000
MAX_TEXT = 2000

Check = Callable[[Any], Any]
"""Returns a value in its proper type, or raises `DGWError`."""


@contextmanager
def located(where: str) -> Iterator[None]:
    """Put `where` before the message of any error."""
    try:
        yield
    except DGWError as error:
        raise DGWError(f"{where}: {error}") from error


def wrong(value: Any, wanted: str) -> DGWError:
    """The error for a value of the wrong kind."""
    try:
        shown = repr(value)[:60]
    except (ValueError, RecursionError):
        shown = "This value"
    return DGWError(f"{shown} is impossible here. Give {wanted}.")


def text(value: Any) -> str:
    """A string within the limit."""
    if not isinstance(value, str) or len(value) > MAX_TEXT or "\0" in value:
        raise wrong(value, f"text in quotes, within the limit of {MAX_TEXT:,} characters")
    return value


def name(value: Any) -> str:
    """A string that can be part of a file name everywhere."""
    if not isinstance(value, str) or not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.+-]{0,63}", value):
        raise wrong(value, "a name of up to 64 letters, digits and _ . + -, as files will carry it")
    return value


def flag(value: Any) -> bool:
    """True or false."""
    if not isinstance(value, bool):
        raise wrong(value, "true or false")
    return value


def mapping(value: Any) -> dict[str, Any]:
    """A TOML table."""
    if not isinstance(value, dict) or len(value) > MAX_ITEMS:
        raise wrong(value, f"a table of key = value, within the limit of {MAX_ITEMS:,} keys")
    return value


def number(low: float, high: float, *, whole: bool = True) -> Check:
    """A number from `low` to `high`."""

    def check(value: Any) -> float:
        within = type(value) in (int, float) and low <= value <= high
        if not within or (whole and value != math.floor(value)):
            kind = "a whole number" if whole else "a number"
            raise wrong(value, f"{kind} within the limits of {low:,} and {high:,}")
        return int(value) if whole else float(value)

    return check


def choice(kind: str, options: Collection[str]) -> Check:
    """One of some names."""

    def check(value: Any) -> str:
        if text(value) not in options:
            raise unknown(kind, value, options)
        return value

    return check


def several(each: Check, *, distinct: bool = True) -> Check:
    """A list, where one value stands for a list of it."""

    def check(value: Any) -> tuple[Any, ...]:
        items = value if isinstance(value, list) else [value]
        if not 1 <= len(items) <= MAX_ITEMS:
            raise wrong(value, f"a list within the limits of 1 and {MAX_ITEMS:,} values")
        found = tuple(map(each, items))
        for position, item in enumerate(found if distinct else ()):
            if item in found[:position]:
                raise DGWError(f"{item!r:.60} is listed twice. Take one out.")
        return found

    return check


class Section:
    """A TOML table that may hold only the given keys."""

    def __init__(self, values: Any, keys: Iterable[str]) -> None:
        self.values, known = mapping(values), list(keys)
        for key in self.values:
            if key not in known:
                raise unknown("key", key, known)

    def get(self, key: str, check: Check, default: Any = None) -> Any:
        """The checked value of `key`, or `default` if it is absent."""
        if key not in self.values:
            return default
        with located(key):
            return check(self.values[key])

    def need(self, key: str, check: Check) -> Any:
        """The checked value of a key that must be there."""
        if key not in self.values:
            raise DGWError(f"`{key}` is missing. Add a line {key} = ...")
        return self.get(key, check)

    def given(self, checks: dict[str, Check]) -> dict[str, Any]:
        """The checked values of those keys of `checks` that are there."""
        return {key: self.get(key, check) for key, check in checks.items() if key in self.values}
