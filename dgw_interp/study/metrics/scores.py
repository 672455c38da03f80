"""How the built-in table metrics are computed."""

from collections.abc import Mapping

from dgw_interp.analysis.scores.calibration import calibration
from dgw_interp.analysis.scores.evaluation import evaluate
from dgw_interp.data import Split
from dgw_interp.models.base import Subject
from dgw_interp.stats.features.activity import live_features


def accuracies(subject: Subject, test: Split) -> Mapping[str, float | None]:
    """Accuracy overall and by group."""
    return evaluate(subject, test).scores


def train_weighted_accuracy(subject: Subject, test: Split) -> float | None:
    """The mean over groups, weighted as in training."""
    return evaluate(subject, test).train_weighted_accuracy


def calibration_scores(subject: Subject, test: Split) -> Mapping[str, float | None]:
    """ECE, NLL and the Brier score, without temperature scaling."""
    return calibration(subject, test, resamples=0).raw["all"].scores


def live_intrinsic_features(subject: Subject, test: Split) -> int | None:
    """How many intrinsic features are in use."""
    return live_features(subject.output("features", test.source, exact=True))
