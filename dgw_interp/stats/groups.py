"""What the table of accuracy by class and bias value says. Everything here works on counts."""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Self

import numpy as np
from jaxtyping import Bool, Float
from scipy.special import ndtri

from dgw_interp.stats.accuracy import Codes
from dgw_interp.stats.intervals import (
    TAIL,
    Estimate,
    Flags,
    design_effect,
    exact_bounds,
    mean_interval,
    weighted_sum,
)

Counts = Float[np.ndarray, "label value"]
Pairs = Bool[np.ndarray, "label value"]
"""Which values go with which classes in training."""


@dataclass(frozen=True)
class Difference:
    """One class's accuracy with the value `first`, less that with `second`."""

    label: int
    first: int
    second: int
    estimate: Estimate


@dataclass(frozen=True)
class Contrast:
    """A loss of accuracy in one class that another class does not share."""

    loss: Difference
    other: Difference
    excess: float
    """The least by which the loss exceeds what a harder condition would explain."""


@dataclass(frozen=True, eq=False)
class Interaction:
    """The gain in accuracy where a class has its value in `pairs`."""

    pairs: Pairs
    estimate: Estimate
    excess: float
    """The least by which its size exceeds what hard classes and hard values would explain."""


@dataclass(frozen=True)
class Differences:
    """The extremes among all differences within a class, whose intervals hold together."""

    count: int
    widest: Difference
    """The one whose interval reaches furthest from 0."""
    clearest: Difference
    """The one whose interval starts highest."""
    contrast: Contrast | None


@dataclass(frozen=True, eq=False)
class Groups:
    """How many images each group has, and how many of them are classified right."""

    hits: Counts
    sizes: Counts
    images: tuple[Flags, Codes, Codes, Codes] | None = None
    """If images are not independent: whether each is right, and its class, value and group id."""

    @classmethod
    def of(
        cls,
        right: Flags,
        labels: Codes,
        bias: Codes,
        shape: tuple[int, int],
        group_ids: Codes | None = None,
    ) -> Self:
        """Count images. Those that share a number in `group_ids` together count as one."""
        cell, length = labels * shape[1] + bias, shape[0] * shape[1]
        hits, sizes = np.bincount(cell, right, length), np.bincount(cell, minlength=length) * 1.0
        if group_ids is not None:
            shared, counts = np.unique(np.stack([cell, group_ids]), axis=1, return_counts=True)
            weight = sizes / np.maximum(np.bincount(shared[0], counts**2, length), 1)
            hits, sizes = hits * weight, sizes * weight
        images = None if group_ids is None else (right, labels, bias, group_ids)
        return cls(hits.reshape(shape), sizes.reshape(shape), images)

    @cached_property
    def rates(self) -> Counts:
        """Each group's accuracy, and 0 where it is empty."""
        return self.hits / np.where(self.sizes > 0, self.sizes, 1)

    @property
    def chance(self) -> float:
        """The accuracy of guessing among the classes that have images."""
        return 1 / self.sizes.any(axis=1).sum()

    def worst(self) -> tuple[Estimate, int, int]:
        """The lowest accuracy of any group, with its class and value; the largest among equals.

        The lowest of many small groups is low by luck alone, so the interval holds for all at once.
        """
        at = np.nonzero(self.sizes)
        low, high = exact_bounds(self.hits[at], self.sizes[at], TAIL / len(at[0]))
        worst = np.lexsort((-self.sizes[at], self.rates[at]))[0]
        cell = int(at[0][worst]), int(at[1][worst])
        rate, size = float(self.rates[cell]), round(self.sizes[cell])
        return Estimate(rate, float(low.min()), float(high.min()), size), *cell

    def merged(self, first: Pairs) -> "Groups":
        """Two values for each class: those marked in `first`, and the rest."""
        if self.images:
            right, labels, bias, ids = self.images
            return Groups.of(right, labels, 1 - first[labels, bias], (len(first), 2), ids)
        hits, sizes = (
            np.column_stack([(counts * first).sum(axis=1), (counts * ~first).sum(axis=1)])
            for counts in (self.hits, self.sizes)
        )
        return Groups(hits, sizes)

    def summed(self, weights: Counts, tail: float = TAIL) -> Estimate:
        """A weighted sum of the accuracies. One patient's images may lie in several of them."""
        at = weights != 0
        found = weighted_sum(weights[at], self.hits[at], self.sizes[at], tail)
        if not self.images:
            return found
        right, labels, bias, ids = self.images
        cell = labels * weights.shape[1] + bias
        terms = weights[labels, bias] * (right - self.rates[labels, bias]) / np.bincount(cell)[cell]
        used = at[labels, bias]
        half = mean_interval(terms[used] * used.sum(), ids[used], tail)[1]
        # As in `design_effect`, one more group may differ from the rest by 1.
        half = np.hypot(half, ndtri(tail) * design_effect(ids[used]) / used.sum())
        below, above = max(found.value - found.low, half), max(found.high - found.value, half)
        return Estimate.of_difference(found.value, below, above, found.images)

    def weighted(self, counts: np.ndarray) -> Estimate | None:
        """The accuracy on data whose groups have those sizes. None if one of them is empty here."""
        if counts.shape != self.sizes.shape or counts[self.sizes == 0].any():
            return None
        found = self.summed(counts / counts.sum(), TAIL)
        return replace(found, low=max(found.low, 0.0), high=min(found.high, 1.0))

    def gap(self, first: Pairs, tail: float = TAIL) -> Estimate | None:
        """Accuracy with the marked values less that with the rest, in the mean over classes.

        A plain difference would blame the bias for a hard class that happens to conflict more
        often, and would overlook a small class. None if no class has both kinds of image.
        """
        two = self.merged(first)
        if not (both := two.sizes.all(axis=1)).any():
            return None
        return two.summed(np.outer(both, [1, -1]) / both.sum(), tail)

    def class_gap(self, pairs: Pairs) -> tuple[Estimate, int] | None:
        """The gap of the class in which its interval starts highest, and that class."""
        two = self.merged(pairs)
        if not len(both := np.flatnonzero(two.sizes.all(axis=1))):
            return None
        bounds = exact_bounds(two.hits, two.sizes, TAIL / len(both))
        gaps = [two._difference(bounds, label, 0, 1) for label in both.tolist()]
        best = max(gaps, key=lambda gap: gap.estimate.low)
        return best.estimate, best.label

    def _difference(
        self, bounds: tuple[Counts, Counts], label: int, first: int, second: int
    ) -> Difference:
        """Its interval joins these bounds on both rates (Zou's MOVER)."""
        rates, lower, upper, sizes = (each[label] for each in (self.rates, *bounds, self.sizes))
        estimate = Estimate.of_difference(
            rates[first] - rates[second],
            np.hypot(rates[first] - lower[first], upper[second] - rates[second]),
            np.hypot(upper[first] - rates[first], rates[second] - lower[second]),
            sizes[first] + sizes[second],
        )
        return Difference(int(label), int(first), int(second), estimate)

    def hardest(self) -> tuple[Estimate, int] | None:
        """The value with the clearest loss that the classes share, and that loss."""
        rest = self.sizes.sum(axis=1, keepdims=True) - self.sizes
        both = (self.sizes > 0) & (rest > 1e-9)
        rest, classes = np.where(both, rest, 1), both.sum(axis=0)
        losses = ((self.hits.sum(axis=1, keepdims=True) - self.hits) / rest - self.rates) * both
        mean = losses.sum(axis=0) / np.maximum(classes, 1)
        # Four classes in five must each lose a quarter of the mean.
        shared = (classes > 1) & (((losses > mean / 4) & both).sum(axis=0) >= 0.8 * classes)
        found = []
        for value in sorted(np.flatnonzero(shared & (mean > 0)), key=lambda v: -mean[v])[:5]:
            others = np.broadcast_to(np.arange(len(mean)) != value, self.sizes.shape)
            if loss := self.gap(others, TAIL / len(mean)):
                found.append((loss, int(value)))
        return max(found, key=lambda each: each[0].low, default=None)

    def interaction(self, pairs: Pairs, tail: float = TAIL / 2) -> Interaction | None:
        """How much accuracy gains in the groups of `pairs`, beyond the effect of class and value.

        It is the coefficient of `pairs` in a weighted regression with a term for each class and
        each value. None if the groups cannot separate it from those terms.
        """
        weights = self.sizes * _unexplained(pairs * 1.0, self.sizes)
        if (norm := (weights * pairs).sum()) < 1e-6:
            return None
        weights = weights / norm
        found = self.summed(weights, tail)
        innocent = [0.0]
        if found.beyond(0):
            # Hard classes and hard values may also multiply errors, or divide skill.
            errors = _multiplied(self.sizes - self.hits, self.sizes)
            skill = _multiplied(self.hits - self.chance * self.sizes, self.sizes)
            innocent += [-(weights * errors).sum(), (weights * skill).sum()]
        excess = max(found.low - max(innocent), min(innocent) - found.high)
        return Interaction(pairs, found, float(excess))

    def best_interaction(self) -> Interaction | None:
        """That of pairing each class with the value that suits it best, whatever training paired.

        The interval is corrected for every such pairing. None where there are too many.
        """
        choices = np.log(np.maximum((self.sizes > 0).sum(axis=1), 1)).sum()
        if choices > 600:
            return None
        scores = _unexplained(self.rates, self.sizes) * np.sqrt(self.sizes)
        best = np.where(self.sizes > 0, scores, -np.inf).argmax(axis=1)
        pairs = (best[:, None] == np.arange(scores.shape[1])) & (self.sizes > 0)
        return self.interaction(pairs, TAIL / 2 * np.exp(-choices))

    def differences(self) -> Differences | None:
        """Every class's accuracy with each value against each other value, or None if none has two.

        The intervals join exact bounds on both rates (Zou's MOVER), with Bonferroni's correction.
        """
        present = self.sizes > 0
        count = int((present.sum(axis=1) * (present.sum(axis=1) - 1)).sum()) // 2
        if not count:
            return None
        lower, upper = exact_bounds(self.hits, self.sizes, TAIL / count)
        down, up = self.rates - lower, upper - self.rates
        # Below 1%, a ratio of errors would explain any loss at all.
        errors, skill = np.maximum(1 - upper, 0.01), np.maximum(self.rates - self.chance, 0.01)

        at = partial(self._difference, (lower, upper))
        highs: list[tuple] = []
        lows: list[tuple] = []
        contrasts: list[tuple] = []
        for first in np.flatnonzero(present.any(axis=0)):
            rows = np.flatnonzero(present[:, first])
            valid = present[rows] & (np.arange(present.shape[1]) != first)
            value = self.rates[rows, first, None] - self.rates[rows]
            low = np.where(valid, value - np.hypot(down[rows, first, None], up[rows]), -np.inf)
            high = value + np.hypot(up[rows, first, None], down[rows])
            for found, bounds in ((lows, low), (highs, np.where(valid, high, -np.inf))):
                row, second = np.unravel_index(bounds.argmax(), bounds.shape)
                found.append((bounds[row, second], rows[row], first, second))

            # For each second value: the class that loses most, against the other that loses least.
            high, losing = np.where(valid, high, np.inf), low.argmax(axis=0)
            high[losing, np.arange(len(losing))] = np.inf
            one, two = rows[losing], rows[high.argmin(axis=0)]
            # A hard condition may multiply errors, or divide skill, so the loss is scaled up.
            by_errors = (1 - lower[one, first]) / errors[two, first]
            scale = np.maximum(by_errors, skill[one, first] / skill[two, first])
            excess = low.max(axis=0) - np.maximum(scale, 1) * np.maximum(high.min(axis=0), 0)
            second = excess.argmax()
            contrasts.append((excess[second], one[second], two[second], first, second))

        excess, one, two, *values = max(contrasts)
        contrast = None
        if np.isfinite(excess):
            contrast = Contrast(at(one, *values), at(two, *values), float(excess))
        return Differences(count, at(*max(highs)[1:]), at(*max(lows)[1:]), contrast)

    def images_needed(self, limit: float) -> int:
        """The size of group at which, nine times in ten, differences of 0 are shown to be small."""
        classes, values = self.sizes.shape
        count = max(classes * values * (values - 1) // 2, 1)
        known = self.sizes.any(axis=1)
        rates = (self.hits.sum(axis=1)[known] + 0.5) / (self.sizes.sum(axis=1)[known] + 1)
        z = -ndtri(TAIL / count) - ndtri(0.05 / count)
        # The second term is for the skew of exact bounds, which rules near 100% accuracy.
        needed = 2 * (rates * (1 - rates)).max() * (z / limit) ** 2 - np.log(TAIL / count) / limit
        return int(np.ceil(needed / 100) * 100)


def _unexplained(table: Counts, weights: Counts) -> Counts:
    """`table` less its weighted least-squares fit by a term for each row and for each column."""
    shares = weights / np.maximum(weights.sum(axis=1, keepdims=True), 1e-12)
    centred = table - (shares * table).sum(axis=1, keepdims=True)
    normal = np.diag(weights.sum(axis=0)) - weights.T @ shares
    # The ridge settles the terms that the groups leave free, and leaves the fit as it is.
    normal += 1e-12 * weights.sum() * np.eye(len(normal))
    columns = np.linalg.solve(normal, (weights * centred).sum(axis=0))
    left = centred - columns + (shares @ columns)[:, None]
    return np.where(np.abs(left) < 1e-7, 0, left)


def _multiplied(counts: Counts, sizes: Counts) -> Counts:
    """The rates, each a factor for its row times one for its column, that fit these counts."""
    by_row, by_column = (np.maximum(counts.sum(axis=axis), 1e-9) for axis in (1, 0))
    columns = np.ones(sizes.shape[1])
    for _ in range(200):
        rows = by_row / np.maximum(sizes @ columns, 1e-30)
        before, columns = columns, by_column / np.maximum(rows @ sizes, 1e-30)
        total = columns @ sizes.any(axis=0)
        rows, columns = rows * total, columns * sizes.any(axis=0) / total
        if np.abs(columns - before).max() < 1e-5:
            break
    return np.clip(np.outer(rows, columns), 0, 1)
