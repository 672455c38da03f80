"""Arrays go in; numbers come out. Each function takes NumPy arrays or torch tensors."""

from dgw_interp.metrics.accuracy import group_accuracies
from dgw_interp.metrics.calibration import (
    brier_score,
    classwise_calibration_error,
    equal_mass_calibration_error,
    expected_calibration_error,
    fit_temperature,
    negative_log_likelihood,
    pooled_calibration_error,
)
from dgw_interp.metrics.clustering import kmeans_v_score
from dgw_interp.metrics.similarity import linear_cka

__all__ = [
    "brier_score",
    "classwise_calibration_error",
    "equal_mass_calibration_error",
    "expected_calibration_error",
    "fit_temperature",
    "group_accuracies",
    "kmeans_v_score",
    "linear_cka",
    "negative_log_likelihood",
    "pooled_calibration_error",
]
