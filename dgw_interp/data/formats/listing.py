"""A list of image files with their labels, as folders and tables give it, and its decoding."""

import os
import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from dgw_interp.config.data import DataSpec
from dgw_interp.data import labelling
from dgw_interp.data.formats.found import Found
from dgw_interp.data.io import image_files
from dgw_interp.data.io.progress import note, some
from dgw_interp.data.split import Split
from dgw_interp.errors import DGWError, warn


class Row(NamedTuple):
    """One image. Empty text means that the source does not say."""

    path: str
    label: str
    bias: str = ""
    split: str = ""
    line: int = 0
    fault: str = ""


@dataclass(frozen=True, kw_only=True)
class Listing:
    """Rows, the folder that their paths start from, and whatever the layout fixes."""

    source: str
    folder: Path
    rows: list[Row]
    splits: tuple[str, ...] = ()
    """Splits that must hold images. Rows may name others."""
    class_names: tuple[str, ...] = ()
    bias_names: tuple[str, ...] = ()
    aligned_bias: tuple[int, ...] = ()


def decode(listing: Listing, recipe: DataSpec) -> Found:
    """Check every row, draw the splits that are missing, and decode the images."""
    source = listing.source
    rows, files = _usable(listing, recipe.skip_bad)
    class_names = listing.class_names or labelling.ordered([row.label for row in rows])
    bias_names = listing.bias_names or labelling.ordered([row.bias for row in rows if row.bias])
    labelling.check_names(class_names, bias_names, source)
    labels = labelling.numbered([row.label for row in rows], class_names)
    bias = labelling.numbered([row.bias for row in rows], bias_names)

    parts = np.array([row.split or "train" for row in rows])
    named = sorted({*listing.splits, *parts.tolist()})
    given = {part: np.flatnonzero(parts == part) for part in named}
    labelling.check_classes({part: labels[at] for part, at in given.items()}, class_names, source)
    chosen = labelling.three_splits(given, labels, bias, recipe.seed, source)
    _warn_of_doubles(rows, files, source, class_names, bias_names)

    side = recipe.image_size
    size, native = ((side, side), False) if side else image_files.choose_size(files)
    splits, faults, resized = {}, [], 0
    for part, at in chosen.items():
        slot = f"{source} {part} {recipe.seed}"
        pixels, failed, count = image_files.decode([files[index] for index in at], size, slot)
        faults += [_described(rows[at[position]], fault) for position, fault in failed.items()]
        resized += count
        kept = np.delete(at, list(failed))
        splits[part] = Split(
            images=pixels,
            labels=labels[kept],
            class_names=class_names,
            bias=bias[kept] if (bias[kept] >= 0).all() else None,
            bias_names=bias_names,
            aligned_bias=listing.aligned_bias,
            files=tuple(rows[index].path for index in kept),
        )
    _refuse_or_skip(faults, len(listing.rows), source, recipe.skip_bad)
    if resized and not side:
        note(
            f"{resized:,} of the images of {source} were resized to {size[0]} x {size[1]} pixels. "
            "--image-size chooses another size."
        )
    return Found(splits, replace(recipe, image_size=None if native else size[0]))


def _usable(listing: Listing, skip: bool) -> tuple[list[Row], list[image_files.File]]:
    """The rows that are complete and whose files exist."""
    with_bias = {row.split for row in listing.rows if row.bias}
    folder = str(listing.folder)
    rows, files, faults, absent = [], [], [], 0
    for row in listing.rows:
        file = None
        if row.fault or not row.path:
            fault = row.fault or "no image path"
        elif not row.label:
            fault = "no label"
        elif not row.bias and row.split in with_bias:
            fault = "no bias label, though others in its split have one"
        else:
            file, fault = image_files.find_file(os.path.join(folder, row.path)), "no such file"  # noqa: PTH118
            absent += file is None
        if file:
            rows.append(row)
            files.append(file)
        else:
            faults.append(_described(row, fault))
    if not listing.rows:
        raise DGWError(f"{listing.source} lists no images. Add some, or name other --data.")
    hint = f" Paths start from {folder}; --image-root changes that." if absent else ""
    hint = hint if listing.rows[0].line else ""
    _refuse_or_skip(faults, len(listing.rows), listing.source, skip and bool(rows), hint)
    return rows, files


def _described(row: Row, fault: str) -> str:
    return f"{f'line {row.line}: ' if row.line else ''}{row.path} ({fault})"


def _refuse_or_skip(faults: list[str], total: int, source: str, skip: bool, hint: str = "") -> None:
    if not faults:
        return
    count = f"{len(faults):,} of the {total:,} images of {source}"
    if not skip:
        raise DGWError(
            f"{count} cannot be used: {some(faults)}.{hint} "
            "Mend them, or pass --skip-bad to leave them out."
        )
    warn(f"Left out {count}: {some(faults)}.")


def _warn_of_doubles(
    rows: Sequence[Row], files: Sequence[image_files.File], source: str, *names: Sequence[str]
) -> None:
    """Warn of files listed twice, and of labels that may be slips of the keyboard."""
    uses = Counter(file.path for file in files)
    pairs = zip(rows, files, strict=True)
    if repeated := list(dict.fromkeys(row.path for row, file in pairs if uses[file.path] > 1)):
        warn(
            f"{source} lists some images more than once: {some(repeated)}. An image that is in "
            "training and in another split makes that split's scores too high."
        )
    for group in names:
        spellings = Counter(map(_folded, group))
        if alike := [repr(name) for name in group if spellings[_folded(name)] > 1]:
            warn(f"{source} has labels that look alike but are kept apart: {some(alike)}.")
    sizes = Counter(row.label for row in rows)
    if single := [repr(name) for name, size in sizes.items() if size == 1]:
        warn(f"{source} has only one image of {some(single)}. Is that label misspelt?")


def _folded(name: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split()).strip(".,;:!*_'\" ")
