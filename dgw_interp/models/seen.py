"""Whether a model may have been trained on the images that it is scored on."""

from contextlib import suppress
from pathlib import Path

import numpy as np
import xxhash
from safetensors import SafetensorError, safe_open

from dgw_interp.data import Dataset, Split, lazy
from dgw_interp.data.field import without
from dgw_interp.data.sources import trained_on
from dgw_interp.errors import warn
from dgw_interp.models.base import Subject

EMBEDDED = ("cmnist-mini", "decoy-mini", "mnist-mini")
FIELD_KEYS = "dgw_interp_field"
"""Where a repaired file holds the hashes of the field images that it learnt from."""


def image_keys(split: Split) -> tuple[str, ...]:
    """A hash of each image with its class. Paths, order and preprocessing play no part."""
    contents = (
        (Path(path).read_bytes() for path in split.paths)
        if split.paths
        else (pixels.tobytes() for pixels in lazy.unviewed(split.source))
    )
    seeds = [xxhash.xxh3_64_intdigest(n.encode(errors="replace")) for n in split.class_names]
    return tuple(
        xxhash.xxh3_64_hexdigest(content, seeds[label])[:12]
        for content, label in zip(contents, split.labels, strict=True)
    )


def repaired_on(subject: Subject) -> frozenset[str]:
    """The keys of the field images that joined any repair of it."""
    keys = subject.field_keys
    for file in subject.read_from:
        with suppress(SafetensorError, OSError), safe_open(file, "numpy") as opened:
            keys |= set((opened.metadata() or {}).get(FIELD_KEYS, "").split())
    return keys


def new_in_field(subject: Subject, field: Split) -> Split:
    """The field without the images that the model learnt from in a repair."""
    if not (keys := repaired_on(subject)):
        return field
    seen = np.isin(image_keys(field), list(keys))
    return without(field, seen, f"images that {subject.name} was repaired with")


def drawn_blindly(subject: Subject, split: Split) -> str | None:
    """Why a split that we drew ourselves may hold the training images of a user's model."""
    if subject.record is not None or not split.drawn or split.part in ("train", "all"):
        return None
    if split.repaint:  # A planted bias exists only in our splits, so it was learned from them.
        return None
    return (
        f"The split {split.name} was drawn at random from images not marked as held out, so "
        f"{subject.name} may have been trained on them, and its scores would then be optimistic."
    )


def unseen(subject: Subject, split: Split, dataset: Dataset | None) -> Split:
    """A held-out split without the files that a checkpoint was trained on, if any others remain."""
    record = subject.record
    if record is None or (dataset and dataset.recipe == record.data):
        return split
    seen = trained_on(split, record.data)
    if seen.all() or not seen.any():
        return split
    warn(
        f"{subject.name} was trained on {seen.sum():,} of the {len(split):,} images of "
        f"{split.name}, so those are left out. To keep its own splits, pass "
        "splits_of=model.record.data to `dataset`."
    )
    return split.take(np.flatnonzero(~seen))


def why_seen(subject: Subject, split: Split, dataset: Dataset | None = None) -> str | None:
    """A sentence on why it may have been, or None. `dataset` is the one that holds `split`."""
    record = subject.record
    same = bool(record and dataset and dataset.trained(record.fingerprint))
    own = same or bool(record and dataset and dataset.recipe.source == record.data.source)
    # `all` of a set with no splits of its own is how a user says that the images are new.
    marked = not dataset or (
        len(dataset.train) > 0 and (dataset.recipe.planted or not dataset.test.drawn)
    )
    if split.part == "train" or (split.part == "all" and (own or marked)):
        return f"{split.name} holds training images, which a model can get right by heart."
    if record is None:
        return drawn_blindly(subject, split)
    trained = record.data
    if split.part in record.usage.training_splits and (own or not dataset):
        return f"The weights of {subject.name} were fitted to {split.name}."
    if not same and (count := trained_on(split, trained).sum()):
        return f"{subject.name} was trained on {count:,} of these {len(split):,} images."
    if dataset and own and not same and split.drawn:
        now, then = (each.splits_of or each for each in (dataset.recipe, trained))
        if now.seed != then.seed:
            return f"{split.name} was drawn with another --data-seed than in training."
        if then.reading and not now.reading and not split.paths:
            return f"{split.name} was drawn anew. Pass reading={then.reading} to draw it as before."
        if dataset.recipe == trained and trained.is_path and then.reading:
            return f"The files of {dataset.name} have changed, so its splits were drawn anew."
    embedded = trained.base == "mnist" and split.name.startswith(EMBEDDED)
    if embedded and not (trained.without_embedded_test and split.part == "test"):
        return f"The embedded digits are among those that {subject.name} was trained on."
    return None
