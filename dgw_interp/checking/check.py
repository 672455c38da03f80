"""`check_data`: from a data set to its confounds and copies."""

import os
from dataclasses import replace
from typing import Any

import numpy as np

from dgw_interp.analysis.inputs import checked_seed
from dgw_interp.checking.copies import Likeness, components, likeness
from dgw_interp.checking.result import Copy, DataCheck
from dgw_interp.data import Dataset, Split, dataset
from dgw_interp.data.read.arrays import to_split
from dgw_interp.data.sets import SPLITS
from dgw_interp.errors import DGWError
from dgw_interp.views.scoring import score_views

_IMAGES, _IN_A_CLASS = 4000, 50


def check_data(
    data: Any, *, split: str = "train", limit: int | None = None, seed: int = 0
) -> DataCheck:
    """Find what gives the class away that should not, and the copies. No model is needed.

    Args:
        data: A data set, the name or path of one, or images with their classes in any form that
            `as_split` takes.
        split: The part of a data set to search for confounds. `train` includes the splits that
            were drawn from it. Copies are sought in all parts.
        limit: The most images to search for confounds, shared evenly among the classes. By default
            4,000, or 50 of each class if that is more.
        seed: Chooses the figure's examples. No finding depends on it.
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
    return DataCheck(
        data=name,
        images=len(whole),
        scores=score_views(sample),
        copies=_copies(whole, np.repeat([part.part or "" for part in parts], sizes), alike),
        sample=sample,
        seed=seed,
    )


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
    own = labels[rows]
    turns = np.arange(len(rows)) - np.searchsorted(own, own)
    most = limit or max(_IMAGES, _IN_A_CLASS * len(np.unique(own)))
    return rows[np.sort(np.argsort(turns, kind="stable")[:most])]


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
    names, found, number, seen = whole.paths or whole.files, [], 0, set()
    for row in rows:
        first, digest = row == firsts[sets[row]], alike.digests[row]
        number += int(first)
        found.append(
            Copy(
                set=number,
                kind="first" if first else "copy" if digest in seen else "near copy",
                path=names[row] if names else f"image {row - np.argmax(parts == parts[row])}",
                split=str(parts[row]),
                label=whole.class_names[whole.labels[row]],
            )
        )
        seen.add(digest)
    return tuple(found)
