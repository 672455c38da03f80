"""How the built-in table metrics are computed, on the test images and on resamples of them."""

from collections.abc import Callable, Mapping
from functools import cache, partial

import numpy as np

from dgw_interp.analysis.features.embedding import can_be_embedded
from dgw_interp.analysis.scores.calibration import calibration, own_logits
from dgw_interp.analysis.scores.evaluation import evaluate
from dgw_interp.data import Split
from dgw_interp.models.base import Subject
from dgw_interp.stats.accuracy import group_accuracies
from dgw_interp.stats.calibration import weighted_scores
from dgw_interp.stats.features.activity import live_features
from dgw_interp.stats.features.clustering import kmeans_clusters, v_score
from dgw_interp.stats.groups import Groups
from dgw_interp.stats.probabilities import Predictions

Values = Mapping[str, float | None]
_CLUSTERINGS = 3


class Scores(dict[str, float | None]):
    """Values by metric, which can be worked out again for a resample of the images."""

    def __init__(
        self,
        values: Values,
        resampled: Callable[[np.ndarray], Values],
        steps: Mapping[str, float] | None = None,
    ) -> None:
        super().__init__(values)
        self.resampled = resampled
        """Takes the number of times that each image was drawn."""
        self.steps = steps or {}
        """For a rate, how far one image can move it."""


def _rows(counts: np.ndarray) -> np.ndarray:
    return np.repeat(np.arange(len(counts)), counts)


def accuracies(subject: Subject, test: Split) -> Values:
    """Accuracy overall and by group."""
    found = evaluate(subject, test)
    columns = found.predictions, test.labels, test.bias, test.conflicting

    def resampled(counts: np.ndarray) -> Values:
        rows = _rows(counts)
        return group_accuracies(*(None if x is None else x[rows] for x in columns))  # type: ignore[arg-type]

    sizes = found.counts | {
        "worst_group_accuracy": found.group_sizes[found.group_accuracies.argmin()],
        "group_mean_accuracy": found.group_sizes.min() * len(found.group_sizes),
    }
    return Scores(found.scores, resampled, {key: 1 / n for key, n in sizes.items() if n})


def train_weighted_accuracy(subject: Subject, test: Split) -> Values:
    """The mean over groups, weighted as in training."""
    found, key = evaluate(subject, test), "train_weighted_accuracy"
    right, trained = found.predictions == test.labels, test.biases[test.attribute].in_training
    shape = len(test.class_names), len(test.bias_names)

    def resampled(counts: np.ndarray) -> Values:
        rows = _rows(counts)
        assert test.bias is not None and trained is not None
        groups = Groups.of(right[rows], test.labels[rows], test.bias[rows], shape)
        estimate = groups.weighted(trained)
        return {key: estimate.value if estimate else None}

    step = 1 / (found.group_sizes.min() * len(found.group_sizes))
    return Scores({key: found.train_weighted_accuracy}, resampled, {key: step})


def calibration_scores(subject: Subject, test: Split) -> Values:
    """ECE, NLL and the Brier score, without temperature scaling."""
    found = calibration(subject, test, resamples=0)

    @cache
    def scorer() -> Callable[[np.ndarray], Values]:
        return weighted_scores(Predictions.of(test.labels, own_logits(subject, test)), found.bins)

    return Scores(found.raw["all"].scores, lambda counts: scorer()(counts))


def v_scores(subject: Subject, test: Split, seed: int = 0) -> Values:
    """The V-score of k-means on the intrinsic features, against the classes."""
    features = subject.output("features", test.source, exact=True)
    classes = len(np.unique(test.labels))
    if classes < 2 or not can_be_embedded(features, f"The features of {subject.name}"):
        return {"v_score": None}
    clusters, rng = cache(partial(kmeans_clusters, features, classes)), np.random.default_rng(seed)

    def resampled(counts: np.ndarray) -> Values:
        # Where k-means starts is part of the noise.
        rows, start = _rows(counts), (seed + int(rng.integers(_CLUSTERINGS))) % 2**32
        return {"v_score": v_score(test.labels[rows], clusters(start)[rows])}

    return Scores({"v_score": v_score(test.labels, clusters(seed))}, resampled)


def live_intrinsic_features(subject: Subject, test: Split) -> int | None:
    """How many intrinsic features are in use."""
    return live_features(subject.output("features", test.source, exact=True))
