"""Images from where a model will be used, read as its other images are. Labels are optional."""

import os
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from dgw_interp.config.data import IN_MEMORY, DataSpec, absolute
from dgw_interp.data import labelling
from dgw_interp.data.lazy import unviewed
from dgw_interp.data.read import image_files, listing
from dgw_interp.data.read.arrays import to_split
from dgw_interp.data.read.rows import Listing
from dgw_interp.data.read.tables import columns
from dgw_interp.data.read.tables import reader as tables
from dgw_interp.data.read.tables.text import key, read_table
from dgw_interp.data.sets import Dataset
from dgw_interp.data.sources import read_path
from dgw_interp.data.split import UNLABELLED, Attribute, Split
from dgw_interp.errors import DGWError, warn
from dgw_interp.messages import some, unsaid

_CARRIED = ("pixel_range", "target", "skip_bad")


def read_field(field: Any, like: DataSpec | None, size: tuple[int, int] | None) -> Split:
    """All the images of a folder, a table, a data set, or anything that `as_split` takes.

    Files are read with the options of `like` that apply to them, and stretched to `size`.
    A named set, whose training images are not from the field, stands for its test split.
    """
    if isinstance(field, str | os.PathLike):
        split = _from_path(Path(absolute(field)), like, size)
    elif isinstance(field, Dataset):
        own = field.recipe.is_path or field.recipe.source == IN_MEMORY
        split = field.split("all" if own and not field.recipe.planted else "test")
        split = replace(split, name=_named(field.name))
    else:
        split = to_split(field)
        split = replace(split, name="field" if split.name == "data" else split.name)
    if not len(split):
        raise DGWError(f"{split.name} holds no images. Give --field at least one.")
    plain = unviewed(split.source)
    if size and split.paths and plain.shape[2:] != size:
        files = [image_files.find_file(path) for path in split.paths]
        recipe = field.recipe if isinstance(field, Dataset) else like or DataSpec(source=IN_MEMORY)
        if all(files):
            source = image_files.pixels([*filter(None, files)], size, recipe)
            split = replace(split, source=source, regions={})
    return replace(split, part=None, drawn=False)


def _named(name: str) -> str:
    return name if "field" in name.lower() else f"{name} (field)"


def _from_path(path: Path, like: DataSpec | None, size: tuple[int, int] | None) -> Split:
    if not path.exists():
        raise DGWError(f"{path} does not exist. Give --field a folder of images, or a table.")
    try:
        recipe = _recipe(path, like)
        try:
            found = read_path(path, recipe)
        except tables.NoLabels as error:
            warn(f"The images of {path} count as unlabelled. {error}")
            found = read_path(path, replace(recipe, label_column=columns.NONE))
        if not isinstance(found, Listing):
            raise DGWError(f"{path} holds no image files. Give --field a folder or table of them.")
        if not any(row.label for row in found.rows):
            rows = [row._replace(label=UNLABELLED[0]) for row in found.rows]
            found = replace(found, rows=rows, class_names=UNLABELLED)
        if like and like.image_root and not any(found.find(row.path) for row in found.rows[:40]):
            found = replace(found, folder=Path(like.image_root))
        rows = [row._replace(split="test", mask="") for row in found.rows]
        recipe = replace(recipe, image_size=size and min(max(8, size[0]), 1024))
        split = listing.decode(replace(found, rows=rows, splits=()), recipe).splits["test"]
    except OSError as error:
        raise DGWError(
            f"Cannot read {error.filename or path}: {error.strerror or error}. Check the path and "
            "its permissions."
        ) from error
    return replace(split, name=_named(recipe.name), read_from=(path,))


def _recipe(path: Path, like: DataSpec | None) -> DataSpec:
    """The options of `like`, less the columns that the field's table lacks or leaves empty."""
    recipe = DataSpec(source=str(path))
    if like and like.is_path:
        recipe = replace(recipe, **{name: getattr(like, name) for name in _CARRIED})
    table = path if path.is_file() else next(iter(tables.tables_in(path).values()), None)
    if table is None:
        return recipe
    recipe = replace(recipe, split_column=columns.NONE)
    if like is None:
        return recipe
    asked, headings = columns.asked_for(like), {columns.NONE}
    with unsaid(), suppress(DGWError):  # The reader says what is wrong with it.
        read = read_table(table, lambda names: columns.known(names, asked), like.encoding)
        headings |= {key(name) for at, name in enumerate(read.names) if any(read.column(at))}
    named: dict[str, Any] = {
        f"{role}_column": asked[role]
        for role in ("path", "label", "group")
        if role in asked and key(asked[role]) in headings
    }
    named["bias_column"] = tuple(n for n in like.bias_columns if key(n) in headings) or None
    return replace(recipe, encoding=like.encoding, bias_bins=like.bias_bins, **named)


def without_training_files(field: Split, train: Split) -> Split:
    """The field without the files that are training files, or identical to one."""
    files = [image_files.find_file(path) for path in (*field.paths, *train.paths)]
    if not (field.paths and train.paths and all(files)):
        return field
    ids = image_files.copies([*filter(None, files)])
    return without(field, np.isin(ids[: len(field)], ids[len(field) :]), "training images")


def without(field: Split, seen: np.ndarray, what: str) -> Split:
    """The field without the images that a model has learnt from, which `what` describes."""
    if not seen.any():
        return field
    if seen.all():
        raise DGWError(
            f"All the images of {field.name} are {what}, so they cannot judge the model. Give "
            "--field other images from where it will be used."
        )
    names = f": {some([field.files[at] for at in np.flatnonzero(seen)], 3)}" if field.files else ""
    warn(
        f"{seen.sum():,} of the {len(field):,} images of {field.name} are {what}, and are left "
        f"out{names}."
    )
    return field.take(np.flatnonzero(~seen))


def with_biases_of(field: Split, reference: Split | None) -> Split:
    """The field with those bias attributes that `reference` has, numbered and paired as there.

    The field's own majorities say nothing of what the model learnt. A value that is new in the
    field goes with no class. Other attributes stay as `columns`.
    """
    known = reference.attributes if reference and reference.class_names == field.class_names else {}
    biases, kept = {}, dict(field.columns)
    for name, own in field.attributes.items():
        texts = np.array(own.names, object)[own.values]
        kept.setdefault(name, texts)
        if reference and name in known and known[name].aligned:
            old = known[name].names
            names = (*old, *(value for value in own.names if value not in old))
            table = np.pad(reference.by(name).goes_with, ((0, 0), (0, len(names) - len(old))))
            values = labelling.numbered([*texts], names)
            biases[name] = Attribute(
                values=values, names=names, aligned=known[name].aligned, goes_with=table
            )
    return replace(field, biases=biases or {"bias": Attribute()}, columns=kept)
