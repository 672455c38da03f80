"""Images that are already arrays: NumPy, torch tensors and torch data sets."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from dgw_interp.config.data import MAX_IMAGE_SIZE
from dgw_interp.data import cache, labelling
from dgw_interp.data.lazy import LazyImages
from dgw_interp.data.read import limits, samples
from dgw_interp.data.read.samples import array_of
from dgw_interp.data.read.tables import cells
from dgw_interp.data.split import UNLABELLED, Images, Labels, Split
from dgw_interp.data.splitting.dividing import hashes
from dgw_interp.errors import DGWError, warn


def to_images(values: Any, *, any_size: bool = False) -> Images:
    """A batch as uint8 RGB, channels first. uint8 data is not copied.

    Channels come first if the second axis has 1 or 3 entries, and else last. Floats lie in [0, 1].
    """
    images = array_of(values)
    shape = images.shape
    if images.ndim == 3:
        images = images[:, None]
    elif images.ndim == 4 and shape[1] not in (1, 3):
        images = images.transpose(0, 3, 1, 2)
    if images.ndim != 4 or images.shape[1] not in (1, 3) or not images.size:
        raise DGWError(
            f"Images of shape {shape} cannot be used. Pass a batch of one or more, shaped "
            "(images, channels, height, width) or with channels last, with 1 or 3 channels."
        )
    size, most = max(images.shape[2:]), MAX_IMAGE_SIZE
    if any_size:
        size, most = images.shape[2] * images.shape[3], limits.PIXELS
    limits.check(size, most, "The images are {} pixels", "Resize them.")
    if images.dtype != np.uint8:
        images = _quantised(images)
    return (
        images
        if images.shape[1] == 3
        else np.broadcast_to(images, (len(images), 3, *images.shape[2:]))
    )


def _quantised(images: np.ndarray) -> np.ndarray:
    if images.dtype.kind not in "biuf":
        raise DGWError(f"Images of type {images.dtype} cannot be used. Pass uint8 or floats.")
    low, high = float(images.min()), float(images.max())
    scale = 1 if images.dtype.kind in "iu" else 255
    if not (low * scale > -0.5 and high * scale < 255.5):
        raise DGWError(
            f"The images range from {low:.3g} to {high:.3g}. Pass integers from 0 to 255 or "
            "floats in [0, 1], before any normalisation: that belongs to the model, through `wrap`."
        )
    out = np.empty(images.shape, np.uint8)
    for rows in cache.pieces(images.shape):
        out[rows] = np.rint(images[rows].astype(np.float32) * scale)
    return out


def _labels(
    values: Any, names: Sequence[str] | None, count: int, what: str
) -> tuple[Labels, tuple[str, ...]]:
    """Labels as positions in their names. Whole numbers keep their values."""
    array = array_of(values)
    rows = array.ndim == 2 and array.shape[1] > 1 and array.dtype.kind in "biuf"
    if rows and np.isin(array, (0, 1)).all() and (array.sum(axis=1) == 1).all():
        names = tuple(map(str, range(array.shape[1]))) if names is None else names
        array = array.argmax(axis=1)
    if array.shape not in ((count,), (count, 1)):
        raise DGWError(
            f"There are {count} images, but {what} of shape {array.shape}. Pass one each: "
            "a number, a word or a one-hot row."
        )
    array = array.reshape(count)
    known = None if names is None else tuple(map(str, names))
    if array.dtype.kind in "biuf":
        if not ((array >= 0) & (array < limits.CLASSES) & (array == array.round())).all():
            raise DGWError(
                f"The {what} must be words, or whole numbers from 0 to the limit of "
                f"{limits.CLASSES - 1:,}. These range from {array.min()} to {array.max()}."
            )
        numbers = array.astype(np.int64)
        known = known or tuple(map(str, range(numbers.max() + 1)))
    else:
        words = [str(value) for value in array]
        known = known or labelling.ordered(words)
        numbers = labelling.numbered(words, known)
    if len(stray := array[(numbers < 0) | (numbers >= len(known))]):
        raise DGWError(
            f"The {what} include {stray[0]}, which is not among their {len(known)} names."
        )
    if len(set(known)) < len(known):
        raise DGWError(f"Two names of the {what} are the same. Give each value its own.")
    return numbers, known


def to_split(
    data: Any,
    labels: Any = None,
    bias: Any = None,
    class_names: Sequence[str] | None = None,
    bias_names: Sequence[str] | None = None,
) -> Split:
    """A checked split whose aligned bias may still be unknown."""
    found: list[Any]
    if isinstance(data, Split):
        base, found = data, [data.source, data.labels, data.bias]
        class_names = data.class_names if class_names is None and labels is None else class_names
        bias_names = data.bias_names if bias_names is None and bias is None else bias_names
        if labels is not None or bias is not None:
            base = base.with_bias(aligned=(), repaint=None)
    else:
        found = samples.samples_of(data, to_images).read(slice(None))
        base = Split(source=found[0], labels=found[1], class_names=())
        if class_names is None and labels is None:
            class_names = samples.class_names_of(data)
        if bias is None and found[2] is not None:
            found[2] = samples.bias_in(
                array_of(found[2]), array_of([0] if found[1] is None else found[1]), data
            )
    # A cached array is kept as it is, since it knows its own digest.
    ready = hasattr(found[0], "sha256") or isinstance(found[0], LazyImages)
    images = found[0] if ready else to_images(found[0])
    labels, bias = (found[1] if labels is None else labels), (found[2] if bias is None else bias)
    if labels is None:
        labels, class_names = np.zeros(len(images), np.int64), UNLABELLED
    labels, class_names = _labels(labels, class_names, len(images), "labels")
    if bias is not None:
        bias, bias_names = _labels(bias, bias_names, len(images), "bias labels")
    bias_names = tuple(bias_names or ())
    labelling.check_names(class_names, bias_names, base.name)
    return replace(base, source=images, labels=labels, class_names=class_names).with_bias(
        values=bias, names=bias_names
    )


def with_groups(split: Split, groups: Any) -> Split:
    """The split with a patient, say, for each image. An image with none is a group of its own."""
    if groups is None:
        return split
    values = array_of(groups)
    if values.shape != (len(split),):
        raise DGWError(
            f"There are {len(split)} images, but groups of shape {values.shape}. Pass one number "
            "or word for each."
        )
    names = cells.without_gaps([str(value).removesuffix(".0") for value in values])
    ids = hashes(name or split.source[at].tobytes() for at, name in enumerate(names))
    return replace(split, group_ids=ids)


def as_split(
    data: Any,
    labels: Any = None,
    bias: Any = None,
    *,
    class_names: Sequence[str] | None = None,
    bias_names: Sequence[str] | None = None,
    aligned_bias: Sequence[int] | None = None,
    groups: Any = None,
    name: str | None = None,
) -> Split:
    """A `Split` from images in memory.

    `data` is a split; a NumPy or torch batch of images; `(images, labels[, bias])`; or a torch
    Dataset, DataLoader or list whose items are an image, `(image, label[, bias])` or a dict.
    Images are uint8, floats in [0, 1] or Pillow's, and are not normalised. `aligned_bias` gives,
    for each class, the bias value that goes with it in training. Images that share a value in
    `groups`, such as a patient's, stay in one split and count together in intervals.
    """
    split = with_groups(to_split(data, labels, bias, class_names, bias_names), groups)
    split = replace(split, name=name or split.name)
    if isinstance(split.source, np.ndarray) and not split.source.flags.c_contiguous:
        split = replace(split, source=np.ascontiguousarray(split.images))
    if split.bias is not None:
        aligned = split.aligned_bias if aligned_bias is None else tuple(map(int, aligned_bias))
        if not aligned:
            split = labelling.over_represented(split)
            aligned = split.aligned_bias
            warn(
                "Each class's most over-represented bias value here is taken as aligned: "
                f"{labelling.pairing(split, aligned)}. If training differs, pass `aligned_bias`."
            )
        valid = all(0 <= value < limits.BIAS_VALUES for value in aligned)
        if len(aligned) != len(split.class_names) or not valid:
            raise DGWError(
                f"`aligned_bias` needs a bias value for each of {len(split.class_names)} classes."
            )
        # A split need not hold every bias value.
        more = map(str, range(len(split.bias_names), max(aligned) + 1))
        if aligned_bias is not None:
            split = split.with_bias(aligned=aligned, names=(*split.bias_names, *more))
    return split
