"""Telling what a source is, and reading it with the right reader."""

import os
from dataclasses import dataclass, replace
from pathlib import Path

from dgw_interp.config.data import COLUMNS, IN_MEMORY, NAMED, DataSpec, flag
from dgw_interp.data.formats import cifar, folders, idx, lff, listing, mnist, release, tables
from dgw_interp.data.io.progress import note
from dgw_interp.data.split import Split
from dgw_interp.errors import DGWError, unknown


@dataclass(frozen=True)
class Found:
    """The splits that a source has, before any bias is planted."""

    splits: dict[str, Split]
    recipe: DataSpec
    """With whatever reading decided: the ratio of a released folder, the size of its images."""
    family: str = "other"
    has_ratio: bool = False


def read_source(recipe: DataSpec) -> Found:
    """Read a named set, a folder or a table."""
    if recipe.source == IN_MEMORY:
        raise DGWError(
            "The data was handed over in Python, so it cannot be loaded again. Name its images "
            "with --data, or pass a split in Python."
        )
    try:
        return _read_path(Path(recipe.source), recipe) if recipe.is_path else _read_named(recipe)
    except OSError as error:
        raise DGWError(
            f"Cannot read {error.filename or recipe.source}: {error.strerror or error}. "
            "Check the path and its permissions."
        ) from error


def _read_named(recipe: DataSpec) -> Found:
    if recipe.base == "mnist-mini":
        return Found(mnist.read_embedded(), recipe, "cmnist")
    hints = dict.fromkeys(filter(None, (recipe.root, os.environ.get("DGW_INTERP_DATA"))))
    roots = [Path(hint).expanduser().absolute() for hint in hints]
    if recipe.base == "bffhq":
        renamed = (root for root in roots if release.ratios(root) and (root / "valid").is_dir())
        if folder := _released("bffhq", roots) or next(renamed, None):
            return _read_release(folder, recipe, "bffhq")
        raise DGWError(
            f"BFFHQ was not found{''.join(f' in {root}' for root in roots[:1])}, and has no "
            "automatic download. Get it by the link in the README of github.com/kakaoenterprise/"
            "Learning-Debiased-Disentangled, and pass --data-root DIR so that DIR/bffhq/0.5pct "
            "exists; or use --data cmnist-mini, which needs no download."
        )
    place = cifar.find(roots) if recipe.base == "cifar10" else mnist.find(recipe.base, roots)
    plain = set(recipe.to_dict()) <= {"source", "conflict", "root", "image_size", "skip_bad"}
    if not place and plain and (folder := _released(recipe.source, roots)):
        note(f"There are no source images to make {recipe.source} from, so {folder} is read.")
        return _read_release(folder, replace(recipe, source=str(folder), root=None))
    if recipe.base == "cifar10":
        return Found(cifar.read(place or cifar.fetch(roots), recipe), recipe, "cifar10c")
    place = place or mnist.fetch(recipe.base, roots)
    splits = mnist.read(place, recipe.base, hold_out=recipe.without_embedded_test)
    return Found(splits, recipe, "cmnist")


def _released(name: str, roots: list[Path]) -> Path | None:
    """The released folder of a set, in or as one of `roots`."""
    candidates = (path for root in roots for path in (root / name, root) if path.name == name)
    return next(filter(release.ratios, candidates), None)


def _read_release(folder: Path, recipe: DataSpec, family: str | None = None) -> Found:
    listed = release.list_release(folder, recipe.conflict)
    family = family or listed.family
    size = recipe.image_size or (release.BFFHQ_SIZE if family == "bffhq" else None)
    found = _decode(listed.listing, replace(recipe, conflict=listed.conflict, image_size=size))
    return replace(found, family=family, has_ratio=True)


def _decode(listed: listing.Listing, recipe: DataSpec) -> Found:
    decoded = listing.decode(listed, recipe)
    return Found(decoded.splits, replace(recipe, image_size=decoded.image_size))


def _read_path(path: Path, recipe: DataSpec) -> Found:
    if not path.exists():
        names = f" {unknown('data set', path.name, NAMED)}" if path.parent == Path.cwd() else ""
        raise DGWError(f"{path} does not exist.{names} Pass --data with a set, folder or table.")
    if table := tables.table_in(path) if path.is_dir() else path:
        if not table.is_file():
            raise DGWError(f"{table} is not a regular file. Save the table to a file first.")
        if table != path:
            note(f"Reading the labels of {path} from {table.name}.")
        return _decode(tables.list_table(table, recipe), recipe)
    for name in (*COLUMNS, "image_root"):
        if getattr(recipe, name):
            raise DGWError(f"{flag(name)} applies to label tables, but {path} is a folder.")

    # Unpacking an archive often leaves the set inside one more folder.
    inside = folders.subfolders(path)
    wrapped = len(inside) == 1 and not (release.ratios(path) or folders.split_folders(path))
    if wrapped and (release.ratios(inside[0]) or folders.split_folders(inside[0])):
        path = inside[0]
    if release.ratios(path):
        return _read_release(path, recipe)
    if idx.locate(path, idx.FILES[0]):
        return Found(mnist.read(path), recipe, "cmnist")
    if batches := cifar.batches_in(path):
        return Found(cifar.read(batches, recipe), recipe, "cifar10c")
    if lff.is_lff(path):
        return Found(lff.read_lff(path), recipe)
    return _decode(folders.list_folder(path), recipe)
