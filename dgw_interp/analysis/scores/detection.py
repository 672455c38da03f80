"""Each class against the rest, in all images and in those with each bias value."""

from typing import Any, NamedTuple

import numpy as np
from scipy.special import logsumexp

from dgw_interp.data import Split
from dgw_interp.data.labelling import two_classes
from dgw_interp.stats.detection import detected
from dgw_interp.stats.intervals import Estimate

MOST_CLASSES, MOST_ROWS = 100, 1000


class Detection(NamedTuple):
    """How well one class is told from the rest. A score is None without the images it needs."""

    label: str
    attribute: str | None
    group: str | None
    """The value of `attribute` that these images have, or None for all images."""
    positives: int
    negatives: int
    sensitivity: Estimate | None
    specificity: Estimate | None
    roc_auc: Estimate | None
    average_precision: Estimate | None

    def to_dict(self) -> dict[str, Any]:
        """The row as JSON types."""
        return {
            "class" if key == "label" else key: x.to_dict() if isinstance(x, Estimate) else x
            for key, x in self._asdict().items()
        }


def detections(split: Split, logits: np.ndarray) -> tuple[Detection, ...]:
    """A row for each class that has images, or only for a target, and for each of its groups."""
    names, predictions = split.class_names, logits.argmax(axis=1)
    classes = [1] if names == two_classes(names[-1]) else np.unique(split.labels).tolist()
    if len(classes) > MOST_CLASSES:
        return ()
    subsets: list[tuple[Any, Any, Any]] = [(None, None, np.arange(len(split)))]
    for name, one in split.attributes.items():
        values = np.unique(np.asarray(one.values))
        if len(values) * len(classes) <= MOST_ROWS:
            subsets += [(name, one.names[at], np.flatnonzero(one.values == at)) for at in values]
    odds, rows = log_odds(logits, classes), []
    for column, label in enumerate(classes):
        for attribute, group, at in subsets:
            positive = split.labels[at] == label
            patients = None if split.group_ids is None else split.group_ids[at]
            scores = detected(odds[at, column], predictions[at] == label, positive, patients)
            yes, no = int(positive.sum()), int((~positive).sum())
            rows.append(Detection(names[label], attribute, group, yes, no, **scores))
    return tuple(rows)


def log_odds(logits: np.ndarray, classes: list[int]) -> np.ndarray:
    """Of each of `classes` against all others. They differ where probabilities round to 1."""
    found = []
    for piece in np.array_split(logits, 1 + logits.size // 2**20):
        ordered = np.sort(piece).astype(np.float64)
        own, top = piece[:, classes].astype(np.float64), ordered[:, -1:]
        lower = logsumexp(ordered[:, :-1], axis=1, keepdims=True)
        total = np.logaddexp(lower, top)
        rest = total + np.log1p(-np.exp(own - total).clip(max=0.5))
        found.append(own - np.where(own == top, lower, rest))
    return np.concatenate(found)
