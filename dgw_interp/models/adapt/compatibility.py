"""Whether some data suits a subject."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial

import numpy as np

from dgw_interp.data import Dataset, Split
from dgw_interp.data.read import images
from dgw_interp.data.split import UNLABELLED
from dgw_interp.errors import DGWError, warn
from dgw_interp.inference import precision_of
from dgw_interp.messages import unsaid
from dgw_interp.models.adapt.matching import check_classes, match_classes
from dgw_interp.models.adapt.order import check_order
from dgw_interp.models.adapt.pairing import paired_as_in_training
from dgw_interp.models.base import Subject
from dgw_interp.models.preprocessing.settling import Candidates, settle
from dgw_interp.models.seen import unseen, why_seen
from dgw_interp.models.user import Wrapped

_SAMPLE, _CLASSES = 96, 40


def prepare(
    subject: Subject,
    split: Split,
    dataset: Dataset | None = None,
    *,
    needs_pairs: bool = True,
    scored: bool = True,
    positional: bool = False,
) -> Split:
    """`split` with its images as the subject sees them, and its labels numbered as its logits are.

    `dataset` is the set that `split` belongs to, if that is known. Without `needs_pairs`, it does
    not matter which images count as aligned. Unless it is `scored`, the caller says whether the
    model may have been trained on it. For `positional`, see `match_classes`.
    """
    if not len(split):
        raise DGWError(f"{split.name} holds no images. Choose another --split or other --data.")
    if (size := subject.image_size) and split.paths and tuple(split.size) != tuple(size):
        split = split.viewed(partial(images.stretched, size=size), size, f"stretched to {size}")
    check_size(subject, split.size, split.name)
    if isinstance(subject, Wrapped):
        _examine(subject, split, dataset, positional)
        split = subject.viewing(split)
    split = match_classes(subject, split, positional=positional)
    # A validation split alone only fits a temperature, and its test split has been spoken of.
    held_out = split.part == "test" or (split.part == "validation" and dataset is not None)
    split = unseen(subject, split, dataset) if scored and held_out else split
    if scored and held_out and (why := why_seen(subject, split, dataset)):
        warn(f"{why} Give it unseen images, or --split all if it has seen none of these.")
    if subject.record is None:
        return split
    if dataset and subject.record.fingerprint and not dataset.trained(subject.record.fingerprint):
        warn(
            f"{subject.name} was trained on {subject.record.data.name}; {dataset.name} has another "
            "fingerprint, so its results need not match those in the checkpoint."
        )
    if not needs_pairs:
        return split
    return paired_as_in_training(subject.name, subject.record, split, dataset)


def _examine(subject: Wrapped, split: Split, dataset: Dataset | None, positional: bool) -> None:
    """Settle its preprocessing and check its order of classes, on training images if it can."""
    parts = (dataset.train, dataset.validation) if dataset else ()
    other = next((part for part in parts if len(part)), None)
    # Where all the splits were drawn from one folder, that may hold any images.
    held_out = (dataset.validation, dataset.test) if dataset and other else ()
    marked = any(len(part) and not part.drawn for part in held_out)
    if split.part == "all" and not marked:
        other = None
    sample = _balanced(other or split)
    # A data set may answer what a lone split left open.
    if subject.assumed and (dataset or not subject.question):
        subject.question = None
        scored = Candidates(subject, _balanced(split), positional)
        settle(subject, scored, Candidates(subject, sample, positional) if other else None, marked)
    with suppress(DGWError):  # It may have no logits, and still serve for its features.
        with unsaid():
            sample = match_classes(subject, subject.viewing(sample), positional=positional)
        known = sample.class_names in subject.orders
        if not known or (dataset and subject.orders[sample.class_names]):
            check_order(subject, sample, marked)


def _balanced(split: Split) -> Split:
    """As many images of each class, always the same ones."""
    shuffled = np.random.default_rng(0).permutation(len(split))
    labels = split.labels[shuffled]
    classes = list(dict.fromkeys(labels.tolist()))[:_CLASSES]
    each = max(8, _SAMPLE // len(classes))
    return split.take(np.sort(np.concatenate([shuffled[labels == one][:each] for one in classes])))


def check_size(subject: Subject, size: Sequence[int], data: str) -> None:
    """Refuse images whose height and width are not those that the subject was trained on."""
    wanted = subject.image_size
    if wanted is not None and tuple(size) != tuple(wanted):
        resize = f", or resize with --image-size {wanted[0]}" if wanted[0] == wanted[1] else ""
        raise DGWError(
            f"{subject.name} was trained on images of {wanted[0]} x {wanted[1]} pixels, but those "
            f"of {data} are {' x '.join(map(str, size))}. Use data of its size{resize}."
        )


def checked_logits(subject: Subject, split: Split, *, exact: bool = False) -> np.ndarray:
    """The subject's logits, refused unless there is one for each class and none is NaN."""
    if split.class_names == UNLABELLED:
        raise DGWError("This analysis needs labels. Pass (images, labels), or a split.")
    logits = check_logits(subject, split, subject.output("logits", split.source, exact=exact))
    if not exact and subject.precision == "auto" and precision_of(subject) != "float32":
        _decide_close_calls(subject, split, logits)
    return logits


def _decide_close_calls(subject: Subject, split: Split, logits: np.ndarray) -> None:
    """Run images again in float32, closest first, while rounding may have changed their class."""
    margins = np.array([np.ptp(np.partition(row, -2)[-2:]) for row in logits])
    order, worst = np.argsort(margins), 0.0
    for start in range(0, len(order), 16):
        rows = np.sort(order[start : start + 16])
        if start and margins[rows].min() > 2 * worst:
            return
        logits[rows] = again = subject.output("logits", split.source[rows], exact=True)
        top = np.sort(again)[:, -2:]
        worst = max(worst, np.abs(top[:, 1] - top[:, 0] - margins[rows]).max())


def check_logits(subject: Subject, split: Split, logits: np.ndarray) -> np.ndarray:
    """The checks of `checked_logits`, on logits that are already computed."""
    check_classes(subject, split, logits.shape[1])
    if broken := int((~np.isfinite(logits.max(axis=1))).sum()):
        raise DGWError(
            f"{subject.name} gives NaN or infinite logits for {broken} of {len(split)} images. "
            "Check its weights and its preprocessing."
        )
    if isinstance(subject, Wrapped) and (
        doubt := subject.orders.get(split.class_names) or subject.question
    ):
        raise DGWError(doubt)
    return logits
