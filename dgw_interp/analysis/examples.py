"""Which images a figure shows. Unless named, they are random, whatever the model says."""

from collections.abc import Sequence
from pathlib import PurePath

import numpy as np

from dgw_interp.config.look import DEFAULT, Look
from dgw_interp.data.split import Split
from dgw_interp.errors import DGWError, unknown

MAX_GROUPS = 10
MAX_NAMED = 100


def one_of_each(split: Split, count: int, seed: int, look: Look = DEFAULT) -> np.ndarray:
    """The positions of `count` images, spread evenly over the classes and sorted by class.

    The classes that `look` puts first are among them, and come first.
    """
    order = np.random.default_rng(seed).permutation(len(split))
    ranks = np.array([look.rank(name) for name in split.class_names])[split.labels]
    chosen = _in_turns(order[np.argsort(ranks[order], kind="stable")], split.labels)[:count]
    return chosen[np.lexsort((split.labels[chosen], ranks[chosen]))]


def named(split: Split, examples: Sequence[int | str]) -> np.ndarray:
    """The positions of images given by position, or by the end of their file's path."""
    if len(examples) > MAX_NAMED:
        raise DGWError(f"The limit is {MAX_NAMED} examples, but {len(examples)} were named.")
    return np.array([_position(split, example) for example in examples], int)


def _position(split: Split, example: int | str) -> int:
    if not isinstance(example, str):
        if not 0 <= example < len(split):
            raise DGWError(
                f"There is no example {example}: the {len(split):,} images analysed of "
                f"{split.name} are numbered from 0 to {len(split) - 1}."
            )
        return example
    if not split.files:
        raise DGWError(f"{split.name} has no file names. Give examples by position, from 0.")
    parts = PurePath(example).parts
    found = [
        at
        for at, file in enumerate(split.files)
        if (own := PurePath(file).parts)[-len(parts) :] == parts or parts[-len(own) :] == own
    ]
    if not found:
        raise unknown(f"example, among the images analysed of {split.name}:", example, split.files)
    if len(found) > 1:
        raise DGWError(f"Several files are called {example}. Name one as {split.files[found[0]]}.")
    return found[0]


def grouped(split: Split, by: str, count: int, seed: int, look: Look = DEFAULT) -> np.ndarray:
    """`count` images for each of the first classes or bias values, differing in the other label."""
    labels, names = labels_of(split, by)
    other = split.bias if by == "class" else split.labels
    order = np.random.default_rng(seed).permutation(len(split))
    present = set(np.unique(labels).tolist())
    groups = []
    for value in [value for value in look.sorted(names) if value in present][:MAX_GROUPS]:
        members = order[labels[order] == value]
        groups.append((members if other is None else _in_turns(members, other))[:count])
    return np.concatenate(groups)


def by_priority(labels: np.ndarray, *, chosen: bool) -> np.ndarray:
    """The order in which a narrow figure keeps its examples: as chosen, or each label in turn."""
    places = np.arange(len(labels))
    return places if chosen else _in_turns(places, labels)


def coverage(shown: Sequence[object] | np.ndarray, count: int, kind: str = "classes") -> list[str]:
    """A caption's sentence, if the labels `shown` are fewer than the `count` that there are."""
    some = len(set(shown))
    return [f"The examples cover {some} of {count} {kind}."] * (some < count)


def labels_of(split: Split, by: str) -> tuple[np.ndarray, tuple[str, ...]]:
    """The `bias` labels and their names, or else the classes."""
    if by == "bias" and split.bias is not None:
        return split.bias, split.bias_names
    return split.labels, split.class_names


def _in_turns(positions: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """`positions` reordered so that every label appears once before any appears twice."""
    values = labels[positions]
    order = np.argsort(values, kind="stable")
    turn = np.empty(len(values), int)
    turn[order] = np.arange(len(values)) - np.searchsorted(values[order], values[order])
    return positions[np.argsort(turn, kind="stable")]
