"""Intervals for rates and their differences that hold in tiny groups too."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from jaxtyping import Bool
from scipy.special import betaincinv, gammainccinv, gammaincinv, ndtri, stdtrit

from dgw_interp.stats.accuracy import Codes

Flags = Bool[np.ndarray, " image"]
TAIL = 0.025
"""The chance of a miss on each side. A family of intervals divides it among its members."""
Z = 1.959964


@dataclass(frozen=True)
class Estimate:
    """A rate, or a difference of rates, with its 95% interval."""

    value: float
    low: float
    high: float
    images: int

    @classmethod
    def of_difference(cls, value: Any, below: Any, above: Any, images: Any) -> "Estimate":
        """From the distances to the interval's ends, which stay between -1 and 1 if it does."""
        value, reach = float(value), max(1, abs(float(value)))
        low, high = max(value - below, -reach), min(value + above, reach)
        return cls(value, float(low), float(high), round(float(images)))

    @property
    def interval(self) -> tuple[float, float]:
        """Its two ends."""
        return self.low, self.high

    def within(self, limit: float) -> bool:
        """Whether the whole interval is nearer to 0 than `limit`."""
        return -limit < self.low and self.high < limit

    def beyond(self, limit: float) -> bool:
        """Whether the whole interval is at least `limit` from 0."""
        return self.low >= limit or self.high <= -limit

    def to_dict(self) -> dict[str, object]:
        """The estimate as JSON types."""
        return {"value": self.value, "interval": [self.low, self.high], "images": self.images}


def rate(
    flags: Flags,
    *,
    minus: Flags | None = None,
    groups: Codes | None = None,
    where: Flags | Codes | slice = slice(None),
    z: float = Z,
) -> Estimate:
    """The share of true flags, with Wilson's interval; or its rise over `minus` on the same images.

    Images that share a number in `groups` are not independent, and count for fewer. `where` picks
    the images. A rise has the interval of Agresti and Min, which adds half an image to each of the
    four outcomes and so never has width 0.
    """
    values = flags[where].astype(float) - (0 if minus is None else minus[where])
    value = float(values.mean())
    size = len(values) / design_effect(None if groups is None else groups[where], values)
    if minus is None:
        low, high = wilson_interval(value, size, z)
        return Estimate(value, float(low), float(high), len(values))
    centre = value * size / (size + 2)
    changed = (np.abs(values).mean() * size + 1) / (size + 2)
    half = z * np.sqrt((changed - centre**2) / (size + 2))
    below, above = max(value - centre + half, 0), max(centre + half - value, 0)
    return Estimate.of_difference(value, below, above, len(values))


def design_effect(groups: Codes | None, values: np.ndarray | None = None) -> float:
    """How many of these images say as much as one independent image does (Kish's design effect).

    At most, a group's images are copies and count as one, and that is assumed without `values`.
    Given a rate's or a rise's value on each image, it is the variance of the groups' totals over
    that of independent images. One group of copies, which all differ from the mean by 1, is added
    to both, since few groups or rare errors cannot show that there is no such group.
    """
    if groups is None or not len(groups):
        return 1.0
    _, member, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    most = float(sizes @ sizes / len(groups))
    if values is None or len(sizes) == 1:
        return most
    residuals = values - np.mean(values)
    # Totals are measured from their own mean, which takes the variance of one group from them.
    grouped = np.square(np.bincount(member, residuals)).sum() / (1 - most / len(groups))
    return float(np.clip((grouped + most**2) / (residuals @ residuals + most), 1, most))


def mean_interval(
    terms: np.ndarray, groups: Codes | None = None, tail: float = TAIL
) -> tuple[float, float]:
    """Student's interval for the mean of terms, which are independent between `groups`.

    With a single group it is infinite.
    """
    member = np.arange(len(terms)) if groups is None else np.unique(groups, return_inverse=True)[1]
    mean, shares = float(np.mean(terms)), np.bincount(member) / len(terms)
    if len(shares) < 2:
        return -np.inf, np.inf
    # A large group draws the mean towards itself, and so hides that share of its own variance.
    variance = (np.bincount(member, terms - mean) ** 2 / (1 - shares)).sum() / len(terms) ** 2
    half = float(stdtrit(max(1 / (shares @ shares) - 1, 1), 1 - tail) * np.sqrt(variance))
    return mean - half, mean + half


def resampled_counts(
    groups: Codes, resamples: int, seed: int | Sequence[int]
) -> Iterator[np.ndarray]:
    """For each bootstrap resample of whole groups, how many times it holds each image."""
    names, member = np.unique(groups, return_inverse=True)
    rng, count = np.random.default_rng(seed), len(names)
    for start in range(0, resamples, 20):
        for picks in rng.integers(count, size=(min(20, resamples - start), count)):
            yield np.bincount(picks, minlength=count)[member]


def wilson_interval(rate: Any, count: Any, z: float = Z) -> tuple[Any, Any]:
    """Wilson's interval of a rate among `count` independent images. Both may be arrays."""
    pull = z**2 / count
    centre = (rate + pull / 2) / (1 + pull)
    half = np.sqrt(pull * rate * (1 - rate) + pull**2 / 4) / (1 + pull)
    return np.clip(centre - half, 0, rate), np.clip(centre + half, rate, 1)


def exact_bounds(hits: np.ndarray, sizes: np.ndarray, tail: float) -> tuple[np.ndarray, np.ndarray]:
    """Clopper and Pearson's bounds on each rate. An empty group has 0 and 1."""
    misses = np.maximum(sizes - hits, 0)

    def lower(yes: np.ndarray, no: np.ndarray) -> np.ndarray:
        return np.where(yes > 1e-9, betaincinv(np.maximum(yes, 1e-9), no + 1, tail), 0)

    return lower(hits, misses), 1 - lower(misses, hits)


def weighted_sum(
    weights: np.ndarray, hits: np.ndarray, sizes: np.ndarray, tail: float = TAIL
) -> Estimate:
    """A weighted sum of the rates of groups that are not empty.

    Each side is the wider of two. One joins the groups' Wilson intervals (Zou's MOVER), and follows
    the skew of a few groups. The other is Wald's with the variance of Agresti and Coull's padded
    rate, and holds for many groups of an image or two, whose own rates show no variance.
    """
    z, rates = -ndtri(tail), hits / sizes
    low, high = wilson_interval(rates, sizes, z)
    down, up = weights * (rates - low), weights * (high - rates)
    padded = (hits + 2) / (sizes + 4)
    wald = z * np.sqrt((weights**2 * padded * (1 - padded) / sizes).sum())
    below = np.linalg.norm(np.where(weights > 0, down, up))
    above = np.linalg.norm(np.where(weights > 0, up, down))
    value = (weights * rates).sum()
    return Estimate.of_difference(value, max(below, wald), max(above, wald), sizes.sum())


def net_shift(
    gained: np.ndarray, lost: np.ndarray, sizes: np.ndarray, tail: float = TAIL, effect: float = 1
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The share of images gained less that lost, with equal weight for each row of the counts.

    Returns it for each column, with the distances to the ends of its interval. Gains and losses
    each get Fay and Feuer's bounds on a weighted sum of counts, which hold for rare events.
    So many images as the design `effect` count as one.
    """
    weights = effect / (sizes * len(sizes))
    most, found = weights.max(), []
    for counts in (gained / effect, lost / effect):
        total, variance = weights @ counts, weights**2 @ counts
        scale = np.divide(variance, total, out=np.ones_like(total), where=total > 0)
        low = np.where(total > 0, gammaincinv(np.maximum(total / scale, 1e-9), tail) * scale, 0)
        scale = (variance + most**2) / (total + most)
        high = gammainccinv((total + most) / scale, tail) * scale
        found.append((total, total - low, high - total))
    (gain, gain_below, gain_above), (loss, loss_below, loss_above) = found
    return gain - loss, np.hypot(gain_below, loss_above), np.hypot(gain_above, loss_below)
