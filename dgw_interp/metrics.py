"""Arrays go in; numbers come out. Each function takes NumPy arrays or torch tensors."""

from dgw_interp.stats.accuracy import group_accuracies
from dgw_interp.stats.calibration import (
    brier_score,
    classwise_calibration_error,
    equal_mass_calibration_error,
    expected_calibration_error,
    fit_temperature,
    negative_log_likelihood,
    pooled_calibration_error,
)
from dgw_interp.stats.detection import detection_scores
from dgw_interp.stats.features.clustering import kmeans_v_score
from dgw_interp.stats.features.similarity import linear_cka

__all__ = [
    "brier_score",
    "classwise_calibration_error",
    "detection_scores",
    "equal_mass_calibration_error",
    "expected_calibration_error",
    "fit_temperature",
    "group_accuracies",
    "kmeans_v_score",
    "linear_cka",
    "negative_log_likelihood",
    "pooled_calibration_error",
]
