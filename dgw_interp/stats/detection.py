"""How well one class is detected: sensitivity, specificity, ROC area and average precision."""

import numpy as np
from jaxtyping import Float

from dgw_interp.errors import DGWError
from dgw_interp.stats.accuracy import Codes
from dgw_interp.stats.arrays import Array, as_array
from dgw_interp.stats.intervals import Estimate, Flags, design_effect, rate, wilson_interval

Scores = Float[np.ndarray, " image"]
KEYS = ("sensitivity", "specificity", "roc_auc", "average_precision")


def detection_scores(
    scores: Array, positive: Array, *, threshold: float = 0.5, groups: Array | None = None
) -> dict[str, Estimate | None]:
    """Sensitivity, specificity, ROC area and average precision, with 95% intervals.

    An image is called positive if its score is at least `threshold`. Images that share a value in
    `groups`, such as a patient's, are not independent. A score is None if the images that it
    needs are absent.
    """
    scores, positive = as_array(scores, "scores").astype(float), as_array(positive, "positive")
    groups = None if groups is None else np.unique(np.asarray(groups), return_inverse=True)[1]
    if scores.ndim != 1 or any(
        x is not None and x.shape != scores.shape for x in (positive, groups)
    ):
        raise DGWError("Give scores, positive and groups as one axis, with a value for each image.")
    if not np.isin(positive, (0, 1)).all():
        raise DGWError("positive must hold only true and false, as `labels == 1` does.")
    if np.isnan(scores).any():
        raise DGWError("The scores include NaN. Give every image a number.")
    return detected(scores, scores >= threshold, positive.astype(bool), groups)


def detected(
    scores: Scores, called: Flags, positive: Flags, groups: Codes | None
) -> dict[str, Estimate | None]:
    """`detection_scores`, where `called` says which images were called positive."""
    found: dict[str, Estimate | None] = dict.fromkeys(KEYS)
    if positive.any():
        found["sensitivity"] = rate(called, groups=groups, where=positive)
    if not positive.all():
        found["specificity"] = rate(~called, groups=groups, where=~positive)
    if positive.any() and not positive.all():
        levels = np.unique(scores, return_inverse=True)[1]
        found["roc_auc"] = _roc_area(levels, positive, groups)
        found["average_precision"] = _average_precision(levels, positive, groups)
    return found


def _counts(levels: Codes, positive: Flags) -> tuple[np.ndarray, np.ndarray]:
    """How many positives and negatives have each distinct score, from the lowest."""
    return np.bincount(levels, positive), np.bincount(levels, ~positive)


def _roc_area(levels: Codes, positive: Flags, groups: Codes | None) -> Estimate:
    """The variance is DeLong's, summed within groups as Obuchowski does.

    It vanishes as the classes separate, so Newcombe's formula sets a floor under it.
    """
    yes, no = _counts(levels, positive)
    beaten, beating = (no.cumsum() - no / 2) / no.sum(), 1 - (yes.cumsum() - yes / 2) / yes.sum()
    placements = np.where(positive, beaten[levels], beating[levels])
    area = float(placements[positive].mean())
    m, n = (_independent(placements, groups, side) for side in (positive, ~positive))
    shape = (1 - area) / (2 - area) + area / (1 + area)
    most = m * n / (1 + ((m + n) / 2 - 1) * shape)
    terms = (placements - area) / np.where(positive, yes.sum(), no.sum())
    low, high = _interval(area, terms, groups, most)
    # A kind of image that the smaller class happens to lack here may be ranked by chance.
    low = min(low, float(wilson_interval(1, 2 * min(m, n))[0]))
    return Estimate(area, low, high, len(levels))


def _average_precision(levels: Codes, positive: Flags, groups: Codes | None) -> Estimate:
    """The mean precision at each positive's score, which is never surer than a rate among them."""
    yes, no = _counts(levels, positive)
    called = (yes + no)[::-1].cumsum()[::-1]
    precision = yes[::-1].cumsum()[::-1] / called
    value = float(yes @ precision / yes.sum())
    # An image adds its own precision, and moves that of every positive that scores no higher.
    reach, pull = (yes / called).cumsum()[levels], (yes * precision / called).cumsum()[levels]
    terms = (positive * (precision[levels] - value + reach) - pull) / yes.sum()
    most = _independent(precision[levels], groups, positive)
    return Estimate(value, *_interval(value, terms, groups, most), len(levels))


def _independent(values: np.ndarray, groups: Codes | None, where: Flags) -> float:
    """How many independent images those are worth, given a value that each one contributes."""
    own = values[where]
    scaled = own / (2 * own.std()) if np.ptp(own) > 1e-9 else None
    return len(own) / design_effect(None if groups is None else groups[where], scaled)


def _interval(
    value: float, terms: np.ndarray, groups: Codes | None, most: float
) -> tuple[float, float]:
    """Wilson's interval, for as many images as give a rate the variance of these terms' sum."""
    totals = terms if groups is None else np.bincount(np.unique(groups, False, True)[1], terms)
    variance = totals @ totals * len(totals) / max(len(totals) - 1, 1)
    size = min(most, value * (1 - value) / variance) if variance > 1e-18 else most
    low, high = wilson_interval(value, size)
    return float(low), float(high)
