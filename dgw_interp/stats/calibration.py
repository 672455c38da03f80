"""Calibration errors, proper scores, their bootstrap intervals and temperature scaling."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import islice

import numpy as np
from scipy import sparse
from scipy.optimize import brentq
from scipy.special import gammaln, softmax, stdtrit, xlogy

from dgw_interp.errors import DGWError, whole_number
from dgw_interp.stats.accuracy import Codes
from dgw_interp.stats.arrays import Array
from dgw_interp.stats.folds import stratified_folds
from dgw_interp.stats.intervals import TAIL, Z, design_effect, rate, resampled_counts
from dgw_interp.stats.probabilities import Predictions, checked

MAX_BINS = 10_000
MAX_RESAMPLES = 100_000
POOLED_BINS = 10
TEMPERATURES = (1e-3, 1e7)
_MAX_RESAMPLED_TERMS = 5_000_000


@dataclass(frozen=True)
class _Terms:
    """What each image adds to each bin of a metric, and to its denominator.

    Every metric here is the sum of its bins' absolute totals over that denominator, so one matrix
    product scores a whole set of bootstrap resamples.
    """

    bins: sparse.csc_array
    counts: np.ndarray

    def score(self, weights: np.ndarray | None = None) -> np.ndarray:
        weights = np.ones(len(self.counts)) if weights is None else weights
        return np.abs(self.bins @ weights).sum(axis=0) / (self.counts @ weights)


def _terms(values: np.ndarray, bins: Array = 0, counts: Array = 1) -> _Terms:
    """Terms from one or several values an image, each with the number of its bin."""
    images = len(values)
    place = np.broadcast_to(bins, values.shape).ravel()
    owner = np.repeat(np.arange(images), values.size // images)
    table = sparse.coo_array((values.astype(np.float64).ravel(), (place, owner))).tocsc()
    return _Terms(table, np.broadcast_to(counts, images).astype(np.float64))


def _bin(values: np.ndarray, bins: int, *, closed_right: bool = True) -> np.ndarray:
    # Edges take the values' precision, so that a float32 0.8 lies on the edge and not above it.
    edges = (np.arange(1, bins) / bins).astype(values.dtype)
    return np.searchsorted(edges, values, side="left" if closed_right else "right")


def checked_settings(bins: int, resamples: int = 0) -> dict[str, int]:
    """The numbers of bins and of bootstrap resamples, by name, refused outside their limits."""
    if resamples and not 20 <= resamples <= MAX_RESAMPLES:
        raise DGWError(f"resamples must be 0, or within the limits of 20 and {MAX_RESAMPLES}.")
    return {"bins": whole_number("bins", bins, 1, MAX_BINS), "resamples": resamples}


def _top_label(p: Predictions, bins: int) -> _Terms:
    return _terms(p.confidence.astype(np.float64) - p.right, _bin(p.confidence, bins))


def _equal_mass_bin(values: np.ndarray, bins: int) -> np.ndarray:
    edges = np.sort(values)[(np.arange(1, bins) * len(values) - 1) // bins]
    return np.searchsorted(edges, values)


def _equal_mass(p: Predictions, bins: int) -> _Terms:
    return _terms(p.confidence.astype(np.float64) - p.right, _equal_mass_bin(p.confidence, bins))


def _classwise(p: Predictions, bins: int) -> _Terms:
    classes = p.probabilities.shape[1]
    place = _bin(p.probabilities, bins) + bins * np.arange(classes)
    return _terms(p.errors(p.probabilities), place, classes)


def _pooled(p: Predictions, _bins: int = POOLED_BINS) -> _Terms:
    kept = p.single < 1
    place = _bin(p.single, POOLED_BINS, closed_right=False)
    return _terms(p.errors(p.single) * kept, place, kept.sum(axis=1))


_METRICS: dict[str, Callable[[Predictions, int], _Terms]] = {
    "accuracy": lambda p, _: _terms(p.right),
    "ece": _top_label,
    "ece_pooled": _pooled,
    "ece_equal_mass": _equal_mass,
    "ece_classwise": _classwise,
    "nll": lambda p, _: _terms(p.losses),
    "brier": lambda p, _: _terms(np.square(p.errors(p.probabilities)).sum(axis=1)),
    "saturated": lambda p, _: _terms(p.single.max(axis=1) >= 1),
}


def weighted_scores(p: Predictions, bins: int) -> Callable[[np.ndarray], dict[str, float]]:
    """A function from a weight for each image to every metric, such as a resample needs."""
    terms = {name: metric(p, bins) for name, metric in _METRICS.items()}
    return lambda weights: {name: float(term.score(weights)) for name, term in terms.items()}


def _score(name: str, labels: Array, logits: Array, probabilities: Array, bins: int = 1) -> float:
    checked_settings(bins)
    return float(_METRICS[name](Predictions.of(labels, logits, probabilities), bins).score())


def expected_calibration_error(
    *, labels: Array, logits: Array = None, probabilities: Array = None, bins: int = 15
) -> float:
    """Top-label ECE in equal-width bins that are closed on the right, with 0 in the first."""
    return _score("ece", labels, logits, probabilities, bins)


def equal_mass_calibration_error(
    *, labels: Array, logits: Array = None, probabilities: Array = None, bins: int = 15
) -> float:
    """Top-label ECE in bins of equally many images. Equal confidences share a bin."""
    return _score("ece_equal_mass", labels, logits, probabilities, bins)


def classwise_calibration_error(
    *, labels: Array, logits: Array = None, probabilities: Array = None, bins: int = 15
) -> float:
    """The mean over classes of the ECE of that class's probability, in equal-width bins."""
    return _score("ece_classwise", labels, logits, probabilities, bins)


def pooled_calibration_error(
    *, labels: Array, logits: Array = None, probabilities: Array = None
) -> float:
    """The ECE that matches the DGW paper's tables: our inference, not its authors' statement.

    All float32 probabilities are pooled against one-hot labels in 10 bins, open on the right.
    Those equal to 1 are left out of both the sum and the count.
    """
    return _score("ece_pooled", labels, logits, probabilities)


def negative_log_likelihood(
    *, labels: Array, logits: Array = None, probabilities: Array = None
) -> float:
    """The mean cross-entropy in nats, from a float64 log-softmax and never clipped."""
    return _score("nll", labels, logits, probabilities)


def brier_score(*, labels: Array, logits: Array = None, probabilities: Array = None) -> float:
    """The mean squared distance from the probabilities to the one-hot label, from 0 to 2."""
    return _score("brier", labels, logits, probabilities)


def fit_temperature(*, logits: Array, labels: Array) -> float | None:
    """The T that minimises the NLL of `logits / T`, or None if no T from 0.001 to 10^7 does.

    There is none when every prediction is right, or when the logits are no better than chance.
    """
    scores, labels = checked(logits, labels, "logits")
    scores = np.maximum(scores.astype(np.float64) - scores.max(axis=1, keepdims=True), -1e30)
    of_label = scores[np.arange(len(labels)), labels].mean()

    def slope(log_temperature: float) -> float:
        # The NLL is convex in 1 / T, and this is its derivative there.
        chances = softmax(scores / np.exp(log_temperature), axis=1)
        return float((chances * scores).sum(axis=1).mean() - of_label)

    cold, hot = np.log(TEMPERATURES)
    return float(np.exp(brentq(slope, cold, hot))) if slope(cold) > 0 > slope(hot) else None


def cross_fitted_temperatures(
    logits: np.ndarray, labels: Codes, groups: Codes | None, seed: int
) -> np.ndarray:
    """A column with each image's temperature, fitted without its fold; 1 where none fits."""
    folds, found = stratified_folds(labels, 5, seed, groups), np.ones((len(labels), 1))
    for fold in np.unique(folds):
        if (kept := folds != fold).any():
            found[~kept] = fit_temperature(logits=logits[kept], labels=labels[kept]) or 1
    return found


@dataclass(frozen=True, kw_only=True, eq=False)
class Reliability:
    """Every calibration metric of one set of predictions, and the bins of its diagram."""

    scores: dict[str, float]
    intervals: dict[str, tuple[float, float]]
    """At 95%: Wilson's for the accuracy, and from the bootstrap for the others."""
    counts: np.ndarray
    effective_counts: np.ndarray
    """How many independent images each bin's images amount to."""
    confidence: np.ndarray
    """The mean in each equal-width bin, or NaN in an empty one. Likewise `accuracy`."""
    accuracy: np.ndarray
    equal_mass: "Reliability | None" = None
    """The same with the bins of `ece_equal_mass`."""

    @property
    def ece_chance(self) -> float:
        """The ECE that sampling alone gives, on average, if these confidences are exactly right."""
        used = self.counts > 0
        n, p = self.effective_counts[used], self.confidence[used].clip(0, 1 - 1e-12)
        # De Moivre's formula for a binomial count's mean distance from its expectation.
        m = np.floor(n * p) + 1
        ways = gammaln(n + 1) - gammaln(m + 1) - gammaln(n - m + 1)
        distances = 2 * m * np.exp(ways + xlogy(m, p) + xlogy(n - m + 1, 1 - p))
        return float(np.average(distances / n, weights=self.counts[used]))


def reliability(
    predictions: Predictions,
    groups: Codes | None = None,
    *,
    bins: int = 15,
    resamples: int = 1000,
    seed: int = 0,
) -> Reliability:
    """Score predictions with every metric. Intervals resample images, or whole `groups`."""
    checked_settings(bins, resamples)
    terms = {name: metric(predictions, bins) for name, metric in _METRICS.items()}
    scores = {name: float(term.score()) for name, term in terms.items()}
    confidence, right = predictions.confidence, predictions.right
    groups = np.arange(len(right)) if groups is None else groups
    intervals = _bootstrap(terms, scores, groups, resamples, seed)
    if intervals:
        intervals["accuracy"] = rate(predictions.right, groups=groups).interval

    def binned(place: np.ndarray, equal_mass: Reliability | None = None) -> Reliability:
        counts = np.bincount(place, minlength=bins)
        sizes, effective = np.where(counts, counts, np.nan), counts.astype(float)
        for at in np.flatnonzero(counts):
            effective[at] /= design_effect(groups[place == at], right[place == at])
        return Reliability(
            scores=scores,
            intervals=intervals,
            effective_counts=effective,
            counts=counts,
            confidence=np.bincount(place, confidence, bins) / sizes,
            accuracy=np.bincount(place, right, bins) / sizes,
            equal_mass=equal_mass,
        )

    return binned(_bin(confidence, bins), binned(_equal_mass_bin(confidence, bins)))


def _bootstrap(
    terms: dict[str, _Terms], scores: dict[str, float], groups: Codes, resamples: int, seed: int
) -> dict[str, tuple[float, float]]:
    if not resamples or len(np.unique(groups)) < 2:
        return {}
    draws: dict[str, list[np.ndarray]] = {
        name: []
        for name, term in terms.items()
        if np.isfinite(scores[name])
        and (name != "ece_classwise" or term.bins.nnz <= _MAX_RESAMPLED_TERMS)
    }
    counts = resampled_counts(groups, resamples, seed)
    while batch := list(islice(counts, 20)):
        weights = np.stack(batch, 1, dtype=float)
        for name, values in draws.items():
            values.append(terms[name].score(weights))
    # Few groups, or one large one, give too narrow percentiles, which Student's t makes up for.
    freedom = max(len(groups) / design_effect(groups) - 1, 1)
    stretch, intervals = stdtrit(freedom, 1 - TAIL) / Z * np.sqrt(1 + 1 / freedom), {}
    for name, values in draws.items():
        low, middle, high = np.percentile(np.concatenate(values), (2.5, 50, 97.5))
        # Resampling inflates a small ECE, so its interval is moved to surround the estimate.
        centre = scores[name] if name.startswith("ece") else middle
        top = np.inf if name in ("nll", "brier") else 1
        low, high = np.clip(centre + stretch * (np.array([low, high]) - middle), 0, top)
        intervals[name] = float(low), float(high)
    return intervals
