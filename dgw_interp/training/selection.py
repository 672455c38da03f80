"""Scoring a method during training, and choosing the step to keep."""

import logging
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from dgw_interp.data.split import Split
from dgw_interp.errors import RUN_NOTES
from dgw_interp.methods.base import Method
from dgw_interp.metrics.accuracy import group_accuracies
from dgw_interp.training.batches import as_tensor, to_pixels


def predict(method: Method, split: Split, device: torch.device) -> np.ndarray:
    """The predicted class of every image."""
    method.eval()
    with torch.no_grad():
        parts = [
            method.logits(to_pixels(images, device)).argmax(dim=1)
            for images in as_tensor(split.images).split(max(32, method.config.batch_size))
        ]
    method.train()
    return torch.cat(parts).cpu().numpy()


def accuracies(predictions: np.ndarray, split: Split) -> dict[str, float | None]:
    """Overall and group accuracies, to the six places that the history keeps."""
    found = group_accuracies(predictions, split.labels, split.bias, split.conflicting)
    return {name: None if value is None else round(value, 6) for name, value in found.items()}


def usable_rule(asked: str, validation: Split) -> str:
    """`asked`, or `last` where validation data cannot tell a debiased step from a biased one."""
    conflicting = validation.conflicting
    if asked != "validation" or (conflicting is not None and conflicting.any()):
        return asked
    lack = "bias labels" if conflicting is None else "conflicting images"
    logging.getLogger(RUN_NOTES).info(
        "The validation data has no %s, so the last step's weights will be kept.", lack
    )
    return "last"


def merit(entry: Mapping[str, Any], rule: str) -> tuple[float, int]:
    """The rank of one evaluation under a rule. Of two that tie, the later wins."""
    if rule == "validation":
        parts = [entry["validation"][f"{kind}_accuracy"] for kind in ("aligned", "conflicting")]
        return float(np.mean([part for part in parts if part is not None])), entry["step"]
    return entry["test"]["accuracy"] if rule == "oracle" else 0.0, entry["step"]
