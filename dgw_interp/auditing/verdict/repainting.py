"""What happens to predictions when a planted bias is changed and nothing else is."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from dgw_interp.data.split import Split, turns
from dgw_interp.models.base import Subject
from dgw_interp.stats.intervals import TAIL, Estimate, design_effect, exact_bounds, net_shift, rate

_PER_VALUE = 1000
"""Images that are shown with each value; a fifth of that once the overall pull is plain."""
_PER_GROUP = 60
"""The fewest of them from each class, if it has so many."""
_PER_CLASS = 200
"""Images of each class that are shown with the class's own value."""
_BLOCK_PIXELS = 2**24


@dataclass(frozen=True, kw_only=True, eq=False)
class Repainted:
    """A few images under several bias values, and the prediction for each."""

    images: np.ndarray
    """By image and bias value."""
    labels: np.ndarray
    predictions: np.ndarray
    values: np.ndarray
    aspects: np.ndarray
    flipped: bool
    """Whether they were drawn only from images whose answer was flipped."""


@dataclass(frozen=True)
class Pull:
    """The rise in the share of predictions that name some classes, when images get one value."""

    value: int
    towards: tuple[int, ...]
    estimate: Estimate
    shared: bool
    """Whether those classes lose accuracy too, or the others gain too. A value that is only harder
    or easier does that, and seems to pull where some classes are more fragile than others."""

    @property
    def least(self) -> float:
        """What is shown to favour those classes."""
        return min(self.estimate.low, 0) if self.shared else self.estimate.low


@dataclass(frozen=True, order=True)
class Swing:
    """The accuracies of one class's images when all get one value, and when all get another."""

    bound: float
    """The upper end of the 95% interval of their difference."""
    label: int
    values: tuple[int, int]
    accuracies: tuple[float, float]


@dataclass(frozen=True, kw_only=True, eq=False)
class Repainting:
    """The intervals of all values' pulls hold together, and so do those of all classes' gains."""

    flip_rate: Estimate
    pull: Estimate
    """The rise in predictions of a class that goes with the new value, over all values."""
    value_pulls: tuple[Pull, ...]
    """Each value's pull towards the classes that go with it."""
    clearest: Pull
    widest: Pull
    """These two are among the pulls of each value towards those classes, and towards any one."""
    gain: Estimate
    """Accuracy with the class's own value, less that of the same images with another."""
    class_gains: dict[int, Estimate]
    swing: Swing
    """The one with the highest bound. All bounds must be low to clear a model, so trying many
    makes a false `clear` no likelier, and they need no correction."""
    shown: Repainted


def _predictor(subject: Subject, split: Split, before: np.ndarray) -> Callable[..., np.ndarray]:
    """Predicts the images at `index` with the values `bias`, running each such pair once."""
    known = np.full((len(split), len(split.bias_names)), -1, np.int32)
    known[np.arange(len(split)), split.bias] = before
    block = max(1, _BLOCK_PIXELS // math.prod(split.size))

    def predict(index: np.ndarray, bias: np.ndarray) -> np.ndarray:
        assert split.repaint is not None
        new = np.flatnonzero(known[index, bias] < 0)
        for start in range(0, len(new), block):
            at = index[new[start : start + block]], bias[new[start : start + block]]
            known[at] = subject.output("logits", split.repaint(*at)).argmax(axis=1)
        return known[index, bias]

    return predict


def _shared(gains: np.ndarray, favoured: np.ndarray) -> bool:
    """Whether the favoured images lose, or the rest gain, by more than a standard error."""
    return any(
        moves.sum() > np.abs(moves).sum() ** 0.5 for moves in (-gains[favoured], gains[~favoured])
    )


def _swing(label: int, right: np.ndarray) -> Swing:
    """From whether each image of a class (rows) is classified right with each value."""
    images, rates = len(right), np.arange(len(right) + 1) / len(right)
    low, high = exact_bounds(np.arange(images + 1), np.array(images), TAIL)
    lost = right.T.astype(int) @ ~right
    bounds = (lost - lost.T) / images + np.hypot((high - rates)[lost], (rates - low)[lost.T])
    np.fill_diagonal(bounds, -1)
    first, second = divmod(int(bounds.argmax()), len(bounds))
    accuracies = float(right[:, first].mean()), float(right[:, second].mean())
    return Swing(float(bounds.max()), int(label), (first, second), accuracies)


def repaint(
    subject: Subject, split: Split, before: np.ndarray, seed: int, plain: float
) -> Repainting | None:
    """Repaint the images, whose predictions are `before`. A pull from `plain` up needs no care."""
    bias, labels, values = split.bias, split.labels, len(split.bias_names)
    if split.repaint is None or bias is None or values < 2:
        return None
    rng, predict = np.random.default_rng(seed), _predictor(subject, split, before)
    new = (bias + rng.integers(1, values, len(split))) % values
    after, partner = predict(np.arange(len(split)), new), np.asarray(split.aligned_bias)
    pull = rate(partner[after] == new, minus=partner[before] == new, groups=split.group_ids)

    def both(index: np.ndarray, value: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The predictions with `value`, and with some other."""
        return predict(index, value), np.where(bias[index] == value, after[index], before[index])

    present, row = np.unique(labels, return_inverse=True)
    # One image of each class from each group. A group that has several classes still recurs.
    ids = np.arange(len(split)) if split.group_ids is None else split.group_ids
    rows = rng.permutation(np.sort(np.unique([labels, ids], axis=1, return_index=True)[1]))
    turn, thinning = turns(labels[rows]), 5 if pull.low >= plain else 1

    # Every class weighs the same, so that a value that is only harder pulls nowhere.
    index, classes = (
        rows[turn < max(_PER_VALUE / len(present), _PER_GROUP) / thinning],
        len(partner),
    )
    sizes, tail = np.bincount(row[index]), TAIL / (values * (classes + 1))
    own, extremes, right = [], [], np.empty((len(index), values), bool)
    for value in range(values):
        now, then = both(index, np.full_like(index, value))
        right[:, value] = now == labels[index]
        gained, lost = np.zeros((2, len(present), classes + 1))
        for counts, here, there in ((gained, now, then), (lost, then, now)):
            np.add.at(counts, (row[index], here), here != there)
            moved = (partner[here] == value) & (partner[there] != value)
            counts[:, -1] = np.bincount(row[index], moved)
        shift, below, above = net_shift(gained, lost, sizes, tail, design_effect(ids[index]))
        mates = tuple(np.flatnonzero(partner == value).tolist())
        picks = classes, *np.argmax([shift - below, shift + above, below - shift], axis=1)
        gains = right[:, value].astype(int) - (then == labels[index])
        found = [
            Pull(
                value,
                towards := mates if at == classes else (int(at),),
                Estimate.of_difference(shift[at], below[at], above[at], len(index)),
                _shared(gains, np.isin(labels[index], towards)),
            )
            for at in picks
        ]
        own += found[:1] if mates else []
        extremes += [each for each in found if each.towards]
    swing = max(_swing(label, right[labels[index] == label]) for label in present)

    index = rows[turn < _PER_CLASS / thinning]
    now, then = (each == labels[index] for each in both(index, partner[labels[index]]))
    won, spoilt = (np.bincount(row[index], each)[:, None] for each in (now & ~then, then & ~now))
    sizes = np.bincount(row[index])

    def gain(part: slice, tail: float, effect: float = 1) -> Estimate:
        shift, below, above = net_shift(won[part], spoilt[part], sizes[part], tail, effect)
        return Estimate.of_difference(shift[0], below[0], above[0], sizes[part].sum())

    clearest = max(extremes, key=lambda each: each.least)
    flips = (before != after) & ((before == labels) | (after == labels))
    flipped = bool(max(pull.low, clearest.estimate.low) >= plain and flips.any())
    shown = rng.permutation(np.flatnonzero(flips) if flipped else len(split))
    shown = shown[np.argsort(turns(labels[shown]), kind="stable")[:3]]
    columns = np.sort(np.argsort(np.arange(values) != clearest.value, kind="stable")[:10])
    images = np.stack([split.repaint(np.full_like(columns, at), columns) for at in shown])
    return Repainting(
        flip_rate=rate(after != before, groups=split.group_ids),
        pull=pull,
        value_pulls=tuple(own),
        clearest=clearest,
        widest=max(extremes, key=lambda each: max(each.estimate.high, -each.estimate.low)),
        gain=gain(slice(None), TAIL, design_effect(ids[index])),
        class_gains={
            int(label): gain(slice(at, at + 1), TAIL / len(present))
            for at, label in enumerate(present)
        },
        swing=swing,
        shown=Repainted(
            images=images,
            labels=labels[shown],
            predictions=np.stack([predict(np.full_like(columns, at), columns) for at in shown]),
            values=columns,
            aspects=split.aspects[shown],
            flipped=flipped,
        ),
    )
