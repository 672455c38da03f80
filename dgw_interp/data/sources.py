"""Telling what a source is, and reading it with the right reader."""

import os
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from importlib import import_module
from pathlib import Path

import numpy as np

from dgw_interp.config.data import IN_MEMORY, TABLE_OPTIONS, DataSpec, flag
from dgw_interp.config.sources import FORMATS, SOURCES
from dgw_interp.data.read import folders, listing
from dgw_interp.data.read.found import Found
from dgw_interp.data.read.published import named_files, release
from dgw_interp.data.read.rows import Listing
from dgw_interp.data.read.tables import reader as tables
from dgw_interp.data.split import Split
from dgw_interp.errors import DGWError, unknown
from dgw_interp.messages import unsaid
from dgw_interp.migrations import readings


def read_source(recipe: DataSpec) -> Found:
    """Read a named set, a folder or a table."""
    if recipe.source == IN_MEMORY:
        raise DGWError(
            "The data was handed over in Python, so it cannot be loaded again. Name its images "
            "with --data, or pass a split in Python."
        )
    try:
        found = _read(recipe)
        if isinstance(found, Listing):
            found = listing.decode(found, recipe, _earlier_splits(recipe.splits_of))
        named = SOURCES.get(recipe.source)
        return replace(found, family=named.family) if named else found
    except OSError as error:
        raise DGWError(
            f"Cannot read {error.filename or recipe.source}: {error.strerror or error}. "
            "Check the path and its permissions."
        ) from error


def trained_on(split: Split, recipe: DataSpec) -> np.ndarray:
    """Which of a split's files are training images of `recipe`, if that can still be read."""
    earlier = {}
    if split.paths and recipe.is_path:
        with suppress(DGWError, OSError):
            earlier = _splits_at(recipe, Path(recipe.source).stat().st_mtime_ns)
    if not earlier:
        return np.zeros(len(split), bool)
    return np.array([earlier.get(os.path.realpath(path)) == "train" for path in split.paths])


@lru_cache(maxsize=2)
def _splits_at(recipe: DataSpec, changed: int) -> dict[str, str]:
    return _earlier_splits(recipe)


def _earlier_splits(recipe: DataSpec | None) -> dict[str, str]:
    """The split of each image file when `recipe` was read."""
    if recipe is None:
        return {}
    try:
        with unsaid():
            found = _read(recipe)
            if not isinstance(found, Listing):
                return {}
            return listing.split_of_each(found, recipe, _earlier_splits(recipe.splits_of))
    except DGWError as error:
        raise DGWError(
            f"The model's training data is read to keep its splits, but: {error}"
        ) from error


def _read(recipe: DataSpec) -> Found | Listing:
    if recipe.is_path:
        return read_path(Path(recipe.source), recipe)
    hints = dict.fromkeys(filter(None, (recipe.root, os.environ.get("DGW_INTERP_DATA"))))
    roots = [Path(hint).expanduser().absolute() for hint in hints]
    return import_module(SOURCES[recipe.source].reader).read_named(recipe, roots)


def read_path(path: Path, recipe: DataSpec) -> Found | Listing:
    """What a folder or table holds, by the reader of its format."""
    if not path.exists():
        names = f" {unknown('data set', path.name, SOURCES)}" if path.parent == Path.cwd() else ""
        raise DGWError(f"{path} does not exist.{names} Pass --data with a set, folder or table.")
    readers = [tables]
    if not tables.known_table(path):
        loose = not readings.as_written(recipe)
        path, guessing = _unwrapped(path, loose), () if loose else (tables, named_files)
        readers = [one for one in map(import_module, FORMATS.values()) if one not in guessing]
    reader = next((one for one in readers if one.matches(path)), None)
    if reader is None and path.is_file():
        reader = tables
    if reader is None:
        raise DGWError(f"{path} is not a regular file. Save the table to a file first.")
    for name in () if reader is tables else TABLE_OPTIONS:
        if getattr(recipe, name):
            kind = "a folder" if path.is_dir() else "not one"
            raise DGWError(f"{flag(name)} applies to label tables, but {path} is {kind}.")
    return reader.read(path, recipe)


def _unwrapped(path: Path, loose: bool) -> Path:
    """Unpacking an archive often leaves the set inside one more folder."""

    def is_set(folder: Path) -> bool:
        return bool(release.ratios(folder) or folders.split_folders(folder, loose))

    inside = folders.subfolders(path) if path.is_dir() else []
    if len(inside) != 1 or is_set(path) or not is_set(inside[0]):
        return path
    labelled = release.ratios(inside[0]) or folders.has_class_folders(inside[0])
    return inside[0] if labelled or not tables.matches(path) else path
