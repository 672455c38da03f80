"""Which images a figure shows. The choice is random and never looks at the model."""

import numpy as np

from dgw_interp.data.split import Split

MAX_GROUPS = 10


def one_of_each(split: Split, count: int, seed: int) -> np.ndarray:
    """The positions of `count` images, spread evenly over the classes and sorted by class."""
    chosen = _in_turns(np.random.default_rng(seed).permutation(len(split)), split.labels)[:count]
    return chosen[np.argsort(split.labels[chosen], kind="stable")]


def grouped(split: Split, by: str, count: int, seed: int) -> dict[str, np.ndarray]:
    """`count` images for each of the first classes or bias values, differing in the other label."""
    labels, other, names = split.labels, split.bias, split.class_names
    if by == "bias":
        assert split.bias is not None
        labels, other, names = split.bias, split.labels, split.bias_names
    order = np.random.default_rng(seed).permutation(len(split))
    groups = {}
    for value in np.unique(labels)[:MAX_GROUPS]:
        members = order[labels[order] == value]
        groups[names[value]] = (members if other is None else _in_turns(members, other))[:count]
    return groups


def _in_turns(positions: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """`positions` reordered so that every label appears once before any appears twice."""
    values = labels[positions]
    order = np.argsort(values, kind="stable")
    turn = np.empty(len(values), int)
    turn[order] = np.arange(len(values)) - np.searchsorted(values[order], values[order])
    return positions[np.argsort(turn, kind="stable")]
