"""From the splits that a source has to a whole data set."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from dgw_interp.config.data import DataSpec
from dgw_interp.data import labelling
from dgw_interp.data.io import cache
from dgw_interp.data.io.images import resize
from dgw_interp.data.io.progress import note
from dgw_interp.data.planting.plant import plant
from dgw_interp.data.sets import SPLITS, Dataset, fingerprint
from dgw_interp.data.split import Split
from dgw_interp.errors import DGWError


def assemble(given: Mapping[str, Split], recipe: DataSpec, family: str) -> Dataset:
    """Check the splits, draw those that are missing, plant the bias and resize."""
    source = recipe.source
    splits = _with_shared_names(given)
    first = next(iter(splits.values()))
    labelling.check_classes({p: s.labels for p, s in splits.items()}, first.class_names, source)
    sizes = {part: split.images.shape[2:] for part, split in splits.items()}
    if len(set(sizes.values())) > 1 and not recipe.image_size:
        raise DGWError(f"The splits of {source} differ in image size: {sizes}. Pass --image-size.")
    if len(splits) < len(SPLITS):
        splits = _three_splits(splits, recipe)
    if recipe.planted:
        if any(split.bias is not None for split in splits.values()):
            note(f"The planted {recipe.planted} replaces the bias labels of {source}.")
        splits = {part: plant(split, part, recipe) for part, split in splits.items()}
    splits = {
        part: replace(_finished(split, recipe.image_size), name=f"{recipe.name} {part}")
        for part, split in labelling.with_aligned_bias(splits, source).items()
    }
    return Dataset(**splits, recipe=recipe, fingerprint=fingerprint(splits), family=family)


def _with_shared_names(splits: Mapping[str, Split]) -> dict[str, Split]:
    """The splits with one numbering of classes and one of bias values."""
    out = dict(splits)
    for field, values in (("class_names", "labels"), ("bias_names", "bias")):
        lists = {getattr(split, field) for split in splits.values()}
        if len(lists) == 1:
            continue
        union = {name for names in lists for name in names}
        whole = (getattr(s, field) for s in splits.values() if len(getattr(s, field)) == len(union))
        shared = next(whole, None) or labelling.ordered(list(union))
        for part, split in out.items():
            old, own = getattr(split, values), getattr(split, field)
            if own != shared:
                new = None if old is None else labelling.numbered(own, shared)[old]
                changes = {field: shared, values: new, "aligned_bias": (), "repaint": None}
                out[part] = replace(split, **changes)  # type: ignore[arg-type]
    return out


def _three_splits(splits: dict[str, Split], recipe: DataSpec) -> dict[str, Split]:
    """Only training images are ever divided, so the other splits are marked, not indexed."""
    train = splits["train"]
    marks = {part: np.array([-1]) for part in splits} | {"train": np.arange(len(train))}
    rows = labelling.three_splits(marks, train.labels, train.bias, recipe.seed, recipe.source)
    whole = splits.get("test", splits.get("validation", train))
    return {part: whole if at[0] < 0 else _subset(train, at) for part, at in rows.items()}


def _subset(split: Split, rows: np.ndarray) -> Split:
    """`split.take`, except that many images go to the cache and not into memory."""
    shape = (len(rows), *split.images.shape[1:])
    images = cache.derived(shape, lambda at: split.images[rows[at]], of=(split.images, rows))
    return replace(replace(split, images=split.images[:, :0]).take(rows), images=images)


def _finished(split: Split, side: int | None) -> Split:
    """The split at its final size, with its pixels in one block."""
    images = split.images
    if side is None or images.shape[2:] == (side, side):
        if images.flags.c_contiguous:
            return split
        return replace(split, images=cache.derived(images.shape, images.__getitem__, of=(images,)))
    size = (side, side)

    def resized(array: np.ndarray) -> np.ndarray:
        shape = (*array.shape[:-2], *size)
        return cache.derived(shape, lambda at: resize(array[at], size), of=(array,))

    repaint = split.repaint
    return replace(
        split,
        images=resized(images),
        regions={name: resized(region) for name, region in split.regions.items()},
        repaint=repaint and (lambda index, bias: resize(repaint(index, bias), size)),
    )
