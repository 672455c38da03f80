"""Rates that say how far predictions rest on a bias, with 95% intervals."""

import warnings
from dataclasses import dataclass

import numpy as np
from jaxtyping import Bool, Float
from scipy.stats import beta, norm

from dgw_interp.metrics.accuracy import Codes, group_table, wilson_interval

Flags = Bool[np.ndarray, " image"]
_Z = 1.959964


@dataclass(frozen=True)
class Estimate:
    """A rate, or a difference of rates, with its 95% interval."""

    value: float
    low: float
    high: float
    images: int

    def to_dict(self) -> dict[str, object]:
        """The estimate as JSON types."""
        return {"value": self.value, "interval": [self.low, self.high], "images": self.images}


def rate(flags: Flags) -> Estimate:
    """The share of true flags, with Wilson's interval."""
    value = float(np.mean(flags))
    low, high = wilson_interval(value, len(flags))
    return Estimate(value, float(low), float(high), len(flags))


def _difference(value: float, centre: float, half: float, images: int) -> Estimate:
    low, high = np.clip(centre - half, -1, value), np.clip(centre + half, value, 1)
    return Estimate(float(value), float(low), float(high), images)


def paired_difference(after: Flags, before: Flags, z: float = _Z) -> Estimate:
    """The rise in a rate on the same images, with an interval of `z` standard errors each way.

    Half an image is added to each of the four outcomes, so that the interval never has width 0.
    """
    count = len(after) + 2
    gained, lost = (after & ~before).sum() + 0.5, (before & ~after).sum() + 0.5
    half = z * np.sqrt(gained + lost - (gained - lost) ** 2 / count) / count
    return _difference(after.mean() - before.mean(), (gained - lost) / count, half, len(after))


def gap_within_classes(right: Flags, labels: Codes, conflicting: Flags) -> Estimate | None:
    """Aligned less conflicting accuracy within each class, averaged with equal weights.

    A plain difference would blame the bias for a hard class that happens to conflict more often,
    and would overlook a small class. None if no class has both kinds of image.
    """
    _, hits, sizes = _by_class(right, labels, conflicting)
    return _mean_gap(hits, sizes, _Z) if len(sizes) else None


def clearest_class_gap(
    right: Flags, labels: Codes, conflicting: Flags
) -> tuple[Estimate, int] | None:
    """The one class's gap whose interval starts highest, corrected for trying every class."""
    classes, hits, sizes = _by_class(right, labels, conflicting)
    if not len(classes):
        return None
    z = norm.isf(0.025 / len(classes))
    gaps = [(_mean_gap(hits[[i]], sizes[[i]], z), int(label)) for i, label in enumerate(classes)]
    return max(gaps, key=lambda gap: gap[0].low)


def _by_class(right: Flags, labels: Codes, conflicting: Flags) -> tuple[np.ndarray, ...]:
    """The classes with both kinds of image, and their right and total counts of each kind."""
    cell, length = 2 * labels + conflicting, 2 * (labels.max() + 1)
    sizes = np.bincount(cell, minlength=length).reshape(-1, 2)
    both = np.flatnonzero(sizes.all(axis=1))
    return both, np.bincount(cell, right, length).reshape(-1, 2)[both], sizes[both]


def _mean_gap(hits: np.ndarray, sizes: np.ndarray, z: float) -> Estimate:
    """Wald's interval, after two right and two wrong images are spread over all the rates."""
    weights, padded = np.array([1, -1]) / len(sizes), sizes + 4 / sizes.size
    rates = (hits + 2 / sizes.size) / padded
    half = z * np.sqrt((weights**2 * rates * (1 - rates) / padded).sum())
    value = (weights * hits / sizes).sum()
    return _difference(value, (weights * rates).sum(), half, int(sizes.sum()))


def worst_group(predictions: Codes, labels: Codes, bias: Codes) -> tuple[Estimate, int, int]:
    """The lowest accuracy of any group, with that group's class and bias value.

    The lowest of many small groups is low by luck alone, so the interval holds for all groups at
    once: exact binomial intervals with Bonferroni's correction.
    """
    groups, sizes, accuracies = group_table(predictions, labels, bias)
    hits, tail = np.rint(accuracies * sizes), 0.025 / len(sizes)
    low = np.where(hits > 0, beta.ppf(tail, np.maximum(hits, 1), sizes - hits + 1), 0)
    high = np.where(hits < sizes, beta.isf(tail, hits + 1, np.maximum(sizes - hits, 1)), 1)
    worst = np.lexsort((-sizes, accuracies))[0]
    bounds = float(low.min()), float(high.min())
    label, value = map(int, groups[worst])
    return Estimate(float(accuracies[worst]), *bounds, int(sizes[worst])), label, value


def probe(
    features: Float[np.ndarray, "image width"], targets: Codes, seed: int = 0
) -> Estimate | None:
    """The accuracy on half the images of a logistic regression fitted on the other half.

    None if the features are not finite or the first half holds only one target.
    """
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    fitted, scored = np.array_split(np.random.default_rng(seed).permutation(len(targets)), 2)
    if len(np.unique(targets[fitted])) < 2 or not np.isfinite(features).all():
        return None
    model = make_pipeline(StandardScaler(), LogisticRegression(max_iter=200))
    with warnings.catch_warnings():
        # A fit that stops early is still scored fairly, on images that it never saw.
        warnings.simplefilter("ignore", ConvergenceWarning)
        model.fit(features[fitted].astype(np.float64), targets[fitted])
    return rate(model.predict(features[scored]) == targets[scored])


def guess_from_class(labels: Codes, targets: Codes) -> Estimate:
    """The baseline of `probe`: the best that any rule which sees only the class does here."""
    counts = np.zeros((labels.max() + 1, targets.max() + 1))
    np.add.at(counts, (labels, targets), 1)
    return rate(counts.argmax(axis=1)[labels] == targets)
