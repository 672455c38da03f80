"""From what a caller passes to a subject and a split that suits it."""

import os
from typing import Any

import numpy as np

from dgw_interp.data import Dataset, Split, as_split
from dgw_interp.data.field import read_field, with_biases_of, without_training_files
from dgw_interp.data.lazy import unviewed
from dgw_interp.data.split import UNLABELLED
from dgw_interp.errors import DGWError, whole_number
from dgw_interp.messages import some
from dgw_interp.models.adapt.classes import positions
from dgw_interp.models.adapt.compatibility import check_size, prepare
from dgw_interp.models.adapt.matching import match_classes
from dgw_interp.models.base import Subject
from dgw_interp.models.seen import new_in_field
from dgw_interp.models.user import Wrapped


def split_for(subject: Subject, data: Any, *, needs_pairs: bool = True) -> Split:
    """`data` as a checked split. A data set stands for its test split."""
    if isinstance(data, Dataset):
        return prepare(subject, data.test, data, needs_pairs=needs_pairs)
    raw = not isinstance(data, Split)
    split = as_split(data) if raw or (data.bias is not None and not data.aligned_bias) else data
    return prepare(subject, split, needs_pairs=needs_pairs, positional=raw)


def field_for(subject: Subject, field: Any, data: Dataset | Split | None = None) -> Split:
    """Images from where a model will be used, as it sees them and among its classes.

    `field` is a folder, a table, a data set, or anything that `as_split` takes. It is read as
    `data`, the model's other images, was. It may lack some classes. Without labels, its
    `class_names` are `UNLABELLED`.
    """
    dataset = data if isinstance(data, Dataset) else None
    plain = data.test if isinstance(data, Dataset) else data
    # The model's preprocessing and order of classes are checked on its own images. It may well
    # fail in the field, which says nothing of either.
    reference = None if plain is None else prepare(subject, plain, dataset, scored=False)
    like = dataset.recipe if dataset else subject.record.data if subject.record else None
    size = subject.image_size if plain is None else unviewed(plain.source).shape[2:]
    split = read_field(field, like, (size[0], size[1]) if size else None)
    if dataset:
        split = without_training_files(split, dataset.train)
    raw = not isinstance(field, str | os.PathLike | Dataset | Split)
    lists = [plain.class_names if plain else None, subject.class_names]
    split = _among(split, [names for names in lists if names and names != UNLABELLED], raw)
    if reference is None:
        split = prepare(subject, with_biases_of(split, None), scored=False, positional=raw)
    else:
        check_size(subject, split.size, split.name)
        split = subject.viewing(split) if isinstance(subject, Wrapped) else split
        split = with_biases_of(match_classes(subject, split, positional=raw), reference)
    return new_in_field(subject, split)


def _among(field: Split, lists: list[tuple[str, ...]], numbered: bool) -> Split:
    """The field among the first list of classes that has all of its own."""
    given, used = field.class_names, np.unique(field.labels)
    if given == UNLABELLED or not lists:
        return field
    for names in lists:
        found = positions(given, names)
        if all(found[label] is not None for label in used):
            return field.with_classes(names, [-1 if at is None else at for at in found])
    if numbered and given == tuple(map(str, range(len(given)))) and len(given) <= len(names):
        return field.with_classes(names, range(len(given)))
    odd = [repr(given[label]) for label in used if found[label] is None]
    raise DGWError(
        f"{field.name} has a class that the model lacks: {some(odd)}. The model's classes are "
        f"{some(names, 12)}. Rename or remove it; images without labels go in one flat folder, or "
        "in a table with no label column."
    )


def checked_seed(seed: int) -> int:
    """A seed that every library accepts."""
    return whole_number("seed", seed, 0, 2**32 - 1)
