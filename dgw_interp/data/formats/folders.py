"""Images sorted into folders: `[<split>/]<class>/[<bias>/]<image>`."""

import os
import unicodedata
from collections.abc import Iterator
from pathlib import Path

from dgw_interp.config.data import DataSpec
from dgw_interp.data.formats.rows import Listing, Row
from dgw_interp.data.io import limits
from dgw_interp.data.io.images import SUFFIXES
from dgw_interp.data.io.progress import note, some
from dgw_interp.data.sets import SPLIT_NAMES
from dgw_interp.data.split import UNLABELLED
from dgw_interp.errors import DGWError

_LITTER = {"__macosx", "thumbs.db", "desktop.ini", "__pycache__", "@eadir"}


def matches(path: Path) -> bool:
    """Any folder may be read this way, so this format comes last."""
    return path.is_dir()


def read(folder: Path, recipe: DataSpec) -> Listing:
    """The images of class folders."""
    return list_folder(folder)


def entries(folder: Path | str) -> list[os.DirEntry[str]]:
    """What a folder holds, by name, without hidden files and what file managers leave behind."""
    with os.scandir(folder) as found:
        kept = [e for e in found if not e.name.startswith(".") and e.name.lower() not in _LITTER]
    return sorted(kept, key=lambda entry: entry.name)


def subfolders(folder: Path) -> list[Path]:
    """The folders in a folder, by name."""
    return [Path(entry.path) for entry in entries(folder) if entry.is_dir()]


def image_files(folder: Path) -> list[tuple[str, ...]]:
    """The path of each image under a folder, as its parts, in order of name."""
    images: list[tuple[str, ...]] = []
    others: list[tuple[str, ...]] = []
    for parts in _walk(str(folder), (), frozenset()):
        is_image = parts[-1][parts[-1].rfind(".") :].lower() in SUFFIXES
        (images if is_image else others).append(parts)
        if (count := len(images) + len(others)) > limits.IMAGES:
            limits.check(count, limits.IMAGES, f"{folder} holds at least {{}} files", "Use fewer.")
    if others:
        note(f"Not images, and passed over in {folder}: {some(['/'.join(p) for p in others], 3)}.")
    return images


def _walk(folder: str, parts: tuple[str, ...], above: frozenset[str]) -> Iterator[tuple[str, ...]]:
    real = os.path.realpath(folder)
    if real in above:
        raise DGWError(f"{folder} is a link to a folder that contains it. Remove the link.")
    for entry in entries(folder):
        if entry.is_dir():
            yield from _walk(entry.path, (*parts, entry.name), above | {real})
        else:
            yield (*parts, entry.name)


def split_folders(folder: Path) -> dict[str, Path]:
    """The folders that are splits. Beside `car/` and `bus/`, a `train/` of images is a class."""
    folders = subfolders(folder)
    named = [path for path in folders if path.name.lower() in SPLIT_NAMES]
    if len(named) < len(folders) and len(named) < 2:
        # A class can have subfolders too: it then shares their names with the other classes.
        inside = [{sub.name for sub in subfolders(path)} for path in folders if path not in named]
        own = {sub.name for path in named for sub in subfolders(path)}
        if not own or all(own & names for names in inside):
            return {}
    found: dict[str, Path] = {}
    for path in named:
        if found.setdefault(part := SPLIT_NAMES[path.name.lower()], path) != path:
            raise DGWError(
                f"{folder} has two {part} splits, {found[part].name} and {path.name}. Keep one."
            )
    return found


def printable(name: str) -> str:
    """A folder's name with composed accents, and printable even if it is not valid UTF-8."""
    return unicodedata.normalize("NFC", name.encode(errors="backslashreplace").decode())


def list_folder(folder: Path) -> Listing:
    """The images of class folders. Classes are numbered as torchvision's `ImageFolder` does."""
    splits = split_folders(folder)
    if splits and (others := [p.name for p in subfolders(folder) if p not in splits.values()]):
        note(f"Not splits, and passed over in {folder}: {some(others)}.")
    rows = []
    for part, path in (splits or {"": folder}).items():
        for parts in image_files(path):
            label, bias, *_ = map(printable, (*parts[:-1], "", ""))
            name = "/".join((path.name, *parts) if splits else parts)
            rows.append(Row(name, label, bias, part, fault="" if label else "in no class folder"))
    if rows and "train" not in splits and {row.label.lower() for row in rows} <= {"", "images"}:
        note(f"{folder} has no class folders, so its images have no labels.")
        rows = [Row(row.path, UNLABELLED[0], split="test") for row in rows]
        return Listing(source=str(folder), folder=folder, rows=rows)
    if not any(row.label for row in rows):
        raise DGWError(
            f"{folder} holds no images in class folders. Sort them into <class>/ or "
            "<split>/<class>/, or name a label table with --data."
        )
    groups = {(row.label, row.bias) for row in rows if row.bias}
    values = {bias for _, bias in groups}
    if groups and len(values) in (1, len(groups)):
        note(f"The folders inside the classes of {folder} do not vary as a bias would: not used.")
        rows = [row._replace(bias="") for row in rows]
    elif groups:
        note(f"The folders inside the classes of {folder} are bias labels: {some(sorted(values))}.")
    return Listing(
        source=str(folder),
        folder=folder,
        rows=rows,
        splits=tuple(splits),
        class_names=tuple(sorted({row.label for row in rows if row.label})),
    )
