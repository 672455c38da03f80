"""Whether some data suits a subject."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from dgw_interp.config.data import NAMED
from dgw_interp.data import Dataset, Split
from dgw_interp.data.formats.arrays import UNLABELLED
from dgw_interp.errors import DGWError, warn
from dgw_interp.subject.base import Subject
from dgw_interp.subject.pairing import paired_as_in_training

_EMBEDDED = ("cmnist-mini", "decoy-mini", "mnist-mini")


def fit(
    subject: Subject, split: Split, dataset: Dataset | None = None, *, needs_pairs: bool = True
) -> Split:
    """`split` with its labels numbered as the subject's logits are.

    Refuses another image size or other classes, and warns when a checkpoint meets other data than
    it was trained for. `dataset` is the set that `split` belongs to, if that is known. Without
    `needs_pairs`, it does not matter which images count as aligned.
    """
    if not len(split):
        raise DGWError(f"{split.name} holds no images. Choose another --split or other --data.")
    check_size(subject, split.images.shape[-2:], split.name)
    split = _with_classes_of(subject, split)
    _warn_of_other_data(subject, split, dataset)
    if subject.record is None or not needs_pairs:
        return split
    return paired_as_in_training(subject.name, subject.record, split, dataset)


def check_size(subject: Subject, size: Sequence[int], data: str) -> None:
    """Refuse images whose height and width are not those that the subject was trained on."""
    wanted = subject.image_size
    if wanted is not None and tuple(size) != tuple(wanted):
        resize = f", or resize with --image-size {wanted[0]}" if wanted[0] == wanted[1] else ""
        raise DGWError(
            f"{subject.name} was trained on images of {wanted[0]} x {wanted[1]} pixels, but those "
            f"of {data} are {' x '.join(map(str, size))}. Use data of its size{resize}."
        )


def checked_logits(subject: Subject, split: Split) -> np.ndarray:
    """The subject's logits, refused unless there is one for each class and none is NaN."""
    if split.class_names == UNLABELLED:
        raise DGWError("This analysis needs labels. Pass (images, labels), or a split.")
    logits = subject.collect(subject.logits, split.images)
    if logits.shape[1] != len(split.class_names):
        raise DGWError(
            f"{subject.name} gives {logits.shape[1]} logits, but {split.name} has "
            f"{_listed(split.class_names)}. Use data with the model's classes, or return only "
            "the logits of these classes, in this order."
        )
    if broken := int((~np.isfinite(logits.max(axis=1))).sum()):
        raise DGWError(
            f"{subject.name} gives NaN or infinite logits for {broken} of {len(split)} images. "
            "Check its weights and its preprocessing."
        )
    return logits


def _with_classes_of(subject: Subject, split: Split) -> Split:
    if subject.class_names is None or split.class_names in (subject.class_names, UNLABELLED):
        return split
    known, given = tuple(subject.class_names), split.class_names
    if sorted(known) == sorted(given):
        position = {name: index for index, name in enumerate(known)}
        new = np.array([position[name] for name in given], dtype=np.int64)
        aligned = split.aligned_bias and tuple(split.aligned_bias[old] for old in np.argsort(new))
        return replace(split, labels=new[split.labels], class_names=known, aligned_bias=aligned)
    if given == tuple(map(str, range(len(known)))) and not set(given) & set(known):
        warn(
            f"The classes of {split.name} are only numbered. They are taken to be those of "
            f"{subject.name}, in order: {_listed(known)}."
        )
        return replace(split, class_names=known)
    odd = sorted(set(given) ^ set(known))
    raise DGWError(
        f"{subject.name} knows {_listed(known)}, but {split.name} has {_listed(given)}; "
        f"{odd[0]!r} is in only one of them. Use data with the same class names."
    )


def _warn_of_other_data(subject: Subject, split: Split, dataset: Dataset | None) -> None:
    if subject.record is None:
        return
    trained = subject.record.data
    name = dataset.name if dataset else split.name.rpartition(" ")[0]
    if dataset and subject.record.fingerprint:
        other = dataset.fingerprint != subject.record.fingerprint
    else:
        # A lone split or an imported checkpoint has no fingerprint, but named sets have names.
        other = trained.source in NAMED and name.startswith(NAMED) and name != trained.name
    if other:
        warn(
            f"{subject.name} was trained on {trained.name}; the data given ({name}) has another "
            "fingerprint, so its results need not match those in the checkpoint."
        )
    if trained.base == "mnist" and name.startswith(_EMBEDDED):
        if not trained.without_embedded_test:
            warn(
                f"The embedded digits belong to MNIST's training set, on which {subject.name} was "
                "trained, so its scores on them are too high. Leave out --data to test it fairly."
            )
        elif not split.name.endswith(" test"):
            warn(
                f"The digits of {split.name} belong to MNIST's training set, on which "
                f"{subject.name} was trained, so a score or a temperature from them is optimistic. "
                "It has not seen the embedded test digits."
            )


def _listed(names: Sequence[str]) -> str:
    shown = ", ".join(names[:12]) + (", ..." if len(names) > 12 else "")
    return f"{len(names)} classes ({shown})"
