"""`check_data`: from a data set to its confounds, copies and likely wrong labels."""

import os
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from dgw_interp.analysis.inputs import checked_seed
from dgw_interp.checking.copies import Likeness, components, likeness
from dgw_interp.checking.labels import Doubt, LabelCheck, obstacle, unchecked, wrong_labels
from dgw_interp.checking.result import Copy, DataCheck
from dgw_interp.data import Dataset, Split, dataset
from dgw_interp.data.read.arrays import to_split
from dgw_interp.data.sets import SPLITS
from dgw_interp.data.split import evenly
from dgw_interp.errors import DGWError
from dgw_interp.messages import note
from dgw_interp.views.scoring import score_views

_IMAGES, _IN_A_CLASS, _SMALL = 4000, 50, 64
Features = str | Callable[[Split], np.ndarray]


def check_data(
    data: Any,
    *,
    split: str = "train",
    limit: int | None = None,
    seed: int = 0,
    backbone: Features | None = None,
    device: str = "auto",
) -> DataCheck:
    """Find what gives the class away that should not, the copies, and likely wrong labels.

    Args:
        data: A data set, the name or path of one, or images with their classes in any form that
            `as_split` takes.
        split: The part of a data set to search for confounds. `train` includes the splits that
            were drawn from it. Copies and wrong labels are sought in all parts.
        limit: The most images to search for confounds, and for wrong labels, shared evenly among
            the classes. By default 4,000, or 50 of each class if that is more.
        seed: Chooses the figure's examples. No finding depends on it.
        backbone: The pretrained network whose features find wrong labels, or `none`. By default,
            DINOv2-small for images of over 64 pixels. Or a function from a split to its features.
        device: Where it runs.
    """
    if limit is not None and limit < 1:
        raise DGWError(f"--limit must be at least 1, not {limit}.")
    seed = checked_seed(seed)
    data = dataset(data) if isinstance(data, str | os.PathLike) else data
    if isinstance(data, Dataset):
        parts = [part for name in SPLITS if len(part := data.split(name))]
        parts += [part for part in data.copies.values() if len(part)]
        searched, name, whole = _searched(data, split), data.name, data.split("all")
    else:
        whole = data if isinstance(data, Split) else to_split(data)
        parts, searched, name = [whole], {whole.part}, whole.name
    sizes = [len(part) for part in parts]
    alike = likeness(parts)
    rows = np.flatnonzero(np.repeat([part.part in searched for part in parts], sizes))
    rows = _chosen(rows, whole.labels, alike.digests, limit)
    sample = replace(whole.take(rows), group_ids=_together(whole, alike, rows))
    part_names = np.repeat([part.part or "" for part in parts], sizes)
    rows = _chosen(np.arange(len(whole)), whole.labels, alike.digests, limit)
    labelled = replace(whole.take(rows), group_ids=_together(whole, alike, rows))
    return DataCheck(
        data=name,
        images=len(whole),
        scores=score_views(sample),
        copies=_copies(whole, part_names, alike),
        labels=_placed(_labels(labelled, backbone, device), whole, part_names, rows),
        whole=whole,
        sample=sample,
        seed=seed,
    )


def _labels(split: Split, backbone: Features | None, device: str) -> LabelCheck:
    if backbone == "none":
        return unchecked(split, "no backbone was asked for")
    if why := obstacle(split):
        return unchecked(split, why)
    if callable(backbone):
        return wrong_labels(split, backbone(split))
    if not backbone and max(split.size) <= _SMALL:
        return unchecked(split, f"images of at most {_SMALL} pixels need a --backbone to be named")
    from dgw_interp.devices import pick_device
    from dgw_interp.nn.backbones import DEFAULT_BACKBONE, Backbone
    from dgw_interp.tokens.cache import cached_tokens

    place = pick_device(device)
    try:
        network = Backbone(backbone or DEFAULT_BACKBONE).to(place)
    except DGWError as error:
        if backbone:
            raise
        note(f"{error} The check goes on without seeking wrong labels.")
        return unchecked(split, f"{DEFAULT_BACKBONE} could not be loaded")
    note(f"Seeking wrong labels with {network.name}. --backbone none skips this.")
    return wrong_labels(split, cached_tokens(network, split.source, patches=False).read("pooled"))


def _placed(found: LabelCheck, whole: Split, parts: np.ndarray, rows: np.ndarray) -> LabelCheck:
    """A check of those `rows`, with each image named by its place in the whole set."""

    def placed(doubts: tuple[Doubt, ...]) -> tuple[Doubt, ...]:
        return tuple(
            one._replace(row=row, path=_name(whole, parts, row), split=str(parts[row]))
            for one in doubts
            for row in [int(rows[one.row])]
        )

    suspects, rare = placed(found.suspects), placed(found.rare)
    return replace(found, split=whole, suspects=suspects, rare=rare, ranking=rows[found.ranking])


def _name(whole: Split, parts: np.ndarray, row: int) -> str:
    names = whole.paths or whole.files
    return names[row] if names else f"image {row - np.argmax(parts == parts[row])}"


def _searched(data: Dataset, split: str) -> set[str | None]:
    if split.lower() == "all":
        return set(SPLITS)
    if split.lower() != "train":
        return {data.split(split).part}
    if not len(data.train):
        return set(SPLITS)
    # A planted bias is drawn anew, and often undone, for held-out images.
    drawn = [name for name in SPLITS if data.split(name).drawn and not data.recipe.planted]
    return {"train", *drawn}


def _chosen(
    rows: np.ndarray, labels: np.ndarray, digests: np.ndarray, limit: int | None
) -> np.ndarray:
    """Some of `rows`, chosen and ordered by their pixels, so that no seed or order plays a part."""
    rows = rows[np.lexsort((digests[rows], labels[rows]))]
    classes = len(np.unique(labels[rows]))
    return evenly(rows, labels, limit or max(_IMAGES, _IN_A_CLASS * classes))


def _together(whole: Split, alike: Likeness, rows: np.ndarray) -> np.ndarray:
    """For `rows`, numbers that a group's images and their copies share, in order of appearance."""
    numbers = alike.sets
    if whole.group_ids is not None:
        known = whole.group_ids >= 0
        groups = np.unique(whole.group_ids[known], return_inverse=True)[1]
        links = np.stack([numbers[known], len(whole) + groups], axis=1)
        numbers = components(2 * len(whole), links)[numbers]
    _, first, same = np.unique(numbers[rows], return_index=True, return_inverse=True)
    return first[same]


def _copies(whole: Split, parts: np.ndarray, alike: Likeness) -> tuple[Copy, ...]:
    """The members of each set together. Its first is a training image, if any is."""
    _, firsts, sets, counts = np.unique(alike.sets, True, True, True)
    rows = np.flatnonzero(counts[sets] > 1)
    rows = rows[np.argsort(firsts[sets[rows]], kind="stable")]
    found, number, seen = [], 0, set()
    for row in rows.tolist():
        first, digest = row == firsts[sets[row]], alike.digests[row]
        number += int(first)
        found.append(
            Copy(
                set=number,
                kind="first" if first else "copy" if digest in seen else "near copy",
                path=_name(whole, parts, row),
                split=str(parts[row]),
                label=whole.class_names[whole.labels[row]],
                row=row,
            )
        )
        seen.add(digest)
    return tuple(found)
