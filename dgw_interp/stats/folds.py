"""Dealing images into folds, for fitting on some and scoring on the others."""

import numpy as np
from jaxtyping import Int

from dgw_interp.stats.accuracy import Codes


def stratified_folds(labels: Codes, count: int, seed: int, groups: Codes | None = None) -> Codes:
    """A fold for each image, with every class dealt evenly among `count` folds.

    Images that share a number in `groups` share a fold. Large groups are dealt first, so that the
    folds come out about equal.
    """
    member, classes = group_classes(labels, np.arange(len(labels)) if groups is None else groups)
    shuffled = np.random.default_rng(seed).permutation(len(classes))
    order = shuffled[np.lexsort((-np.bincount(member)[shuffled], classes[shuffled]))]
    return (order.argsort() % count)[member]


def group_classes(labels: Codes, groups: Codes) -> tuple[Codes, Int[np.ndarray, " group"]]:
    """Each image's group, numbered from 0, and the rarest class in each group."""
    rarest_first = np.argsort(np.bincount(labels)[labels], kind="stable")
    names, first = np.unique(groups[rarest_first], return_index=True)
    return np.searchsorted(names, groups), labels[rarest_first[first]]


def one_per_group(groups: Codes, rng: np.random.Generator) -> Int[np.ndarray, " group"]:
    """The position of a random image of each group, in the images' order."""
    order = rng.permutation(len(groups))
    return np.sort(order[np.unique(groups[order], return_index=True)[1]])


def first_of_each(labels: Codes, count: int, first: np.ndarray | None = None) -> np.ndarray:
    """The positions of at most so many images of each class, preferring those marked `first`."""
    order = np.random.default_rng(0).permutation(len(labels))
    order = order if first is None else order[np.argsort(~first[order], kind="stable")]
    return np.sort(np.concatenate([order[labels[order] == k][:count] for k in np.unique(labels)]))
