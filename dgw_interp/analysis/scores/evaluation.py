"""Accuracy, overall and where the shortcut fails."""

import dataclasses
import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.special import expit

from dgw_interp.analysis.field.compare import compare
from dgw_interp.analysis.field.result import FieldComparison
from dgw_interp.analysis.inputs import field_for, split_for
from dgw_interp.analysis.result import Origin, Result, with_origin
from dgw_interp.analysis.scores.detection import Detection, detections
from dgw_interp.data import Dataset, Split
from dgw_interp.data.split import UNLABELLED
from dgw_interp.errors import warn
from dgw_interp.files import plain
from dgw_interp.models.adapt.compatibility import check_logits, checked_logits
from dgw_interp.models.base import Subject
from dgw_interp.models.wrapped import Model, as_subject
from dgw_interp.stats.accuracy import group_accuracies, group_table
from dgw_interp.stats.groups import Groups
from dgw_interp.stats.intervals import Estimate, rate

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from dgw_interp.plots.parts.style import Target


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Evaluation(Result):
    """Accuracies as fractions. Those that need bias labels are None without them."""

    origin: Origin
    accuracy: float
    aligned_accuracy: float | None
    conflicting_accuracy: float | None
    group_mean_accuracy: float | None
    worst_group_accuracy: float | None
    train_weighted_accuracy: float | None = None
    """The mean over groups, each weighted by its share of the data set's training images."""
    counts: dict[str, int]
    """The images behind the overall, aligned and conflicting accuracy, under the same keys."""
    intervals: dict[str, tuple[float, float]]
    """95% Wilson intervals of the overall, aligned and conflicting accuracy; and one of the
    train-weighted accuracy."""
    class_names: tuple[str, ...]
    bias_names: tuple[str, ...]
    groups: np.ndarray
    """The class and bias value of each group that has images. Without bias labels, the classes."""
    group_sizes: np.ndarray
    group_accuracies: np.ndarray
    group_intervals: np.ndarray
    """The two ends of each group's own 95% interval."""
    predictions: np.ndarray
    attribute: str = "bias"
    """What the bias labels describe."""
    attributes: Mapping[str, "Evaluation"] = dataclasses.field(default_factory=dict)
    """Where the data has several bias attributes, the evaluation by each. This is the first's."""
    detection: tuple[Detection, ...] = ()
    """Each class against the rest: in all images, and in those with each bias value."""
    threshold: float | None = None
    """With two classes, the probability from which the second is predicted."""
    field: FieldComparison | None = None

    @property
    def inputs(self) -> tuple[Path, ...]:
        return self.origin.inputs + (self.field.inputs if self.field else ())

    @property
    def stem(self) -> str:
        return f"eval-{self.origin.subject}"

    @property
    def scores(self) -> dict[str, float | None]:
        """The five accuracies by name."""
        kinds = ("", "aligned_", "conflicting_", "group_mean_", "worst_group_")
        return {f"{kind}accuracy": getattr(self, f"{kind}accuracy") for kind in kinds}

    def _group(self, index: int) -> dict[str, Any]:
        label, bias = self.groups[index]
        return {
            "class": self.class_names[label],
            "bias": self.bias_names[bias] if self.bias_names else None,
            "images": self.group_sizes[index],
            "accuracy": self.group_accuracies[index],
        }

    @property
    def worst_group(self) -> dict[str, Any] | None:
        """The class, bias value, size and accuracy of the worst group; the largest among equals."""
        if self.worst_group_accuracy is None:
            return None
        return plain(self._group(np.lexsort((-self.group_sizes, self.group_accuracies))[0]))

    def to_dict(self) -> dict[str, Any]:
        details: dict[str, Any] = {
            "train_weighted_accuracy": self.train_weighted_accuracy,
            "counts": self.counts,
            "intervals": self.intervals,
            "worst_group": self.worst_group,
            "groups": [self._group(index) for index in range(len(self.groups))],
            "group_intervals": self.group_intervals,
        }
        if self.detection:
            rows = [row.to_dict() for row in self.detection]
            details |= {"threshold": self.threshold, "detection": rows}
        if self.field:
            details["field"] = self.field.to_dict()
        if self.attributes:
            details["attributes"] = {name: by.to_dict() for name, by in self.attributes.items()}
        return plain(self.origin.to_dict() | self.scores | details)

    def plot(self, ax: "Target" = None, **options: Any) -> Any:
        """The accuracies as bars and, unless given a single axes, each group's beside them."""
        from dgw_interp.plots import accuracy

        look = self.styled(**options).look
        origin, sizes = self.origin.renamed(look), self.group_sizes
        classes, rows = np.unique(self.groups[:, 0], return_inverse=True)
        table = np.full((len(classes), len(self.bias_names) or 1), np.nan)
        table[rows, self.groups[:, 1]] = self.group_accuracies
        attribute = "bias label" if self.attribute == "bias" else look.name(self.attribute)
        kind = f"A group is one class with one {attribute}, and" if self.bias_names else "A class"
        span = " to ".join(dict.fromkeys([f"{sizes.min():,}", f"{sizes.max():,}"]))
        caption = (
            f"Accuracy of {origin.label} on {origin.sample}. Whiskers are 95% Wilson intervals. "
            f"{kind} holds {span} images."
        )
        if self.bias_names and np.isnan(table).any():
            caption += " A hatched cell has none."
        return accuracy.draw(
            ax,
            look,
            scores=self.scores,
            intervals=self.intervals,
            table=table,
            class_names=[self.class_names[label] for label in classes],
            bias_names=self.bias_names,
            attribute="Bias label" if self.attribute == "bias" else attribute,
            title=origin.label,
            caption=caption,
        )

    def drawings(self) -> dict[str, Callable[["Figure"], object]]:
        others = list(self.attributes.items())[1:]
        more = {f"{self.stem}-by-{name}": by.styled(self.look).plot for name, by in others}
        field = self.field.styled(self.look).drawings() if self.field else {}
        return {self.stem: self.plot, **more, **field}

    def _rows(self) -> list[dict[str, Any]]:
        rows = [
            ({"attribute": name} if self.attributes else {}) | by._group(index)
            for name, by in (self.attributes or {"": self}).items()
            for index in range(len(by.groups))
        ]
        return with_origin(self.origin, plain(rows))

    def _names(self) -> set[str]:
        own = self.origin.names | {self.attribute, *self.class_names, *self.bias_names}
        return own.union(*(by._names() for by in self.attributes.values()))


def evaluate(model: Model, data: Any, *, field: Any = None) -> Evaluation:
    """Accuracy overall and by group; and sensitivity, specificity, ROC area and average precision.

    Args:
        model: A subject, an `nn.Module` or the path of a checkpoint.
        data: A split, a data set (for its test split), or anything that `as_split` takes.
        field: Images from where the model will be used, to compare with `data`: a folder, a table,
            a data set, or anything that `as_split` takes. They need no labels.
    """
    subject = as_subject(model)
    split = split_for(subject, data)
    if field is None:
        return _evaluated(subject, split, checked_logits(subject, split))
    field = field_for(subject, field, data if isinstance(data, Dataset) else split)
    own = checked_logits(subject, split, exact=True)  # bf16 moves confidences by points.
    new = check_logits(subject, field, subject.output("logits", field.source, exact=True))
    precision = subject.exact_precision
    scored = None if field.class_names == UNLABELLED else _evaluated(subject, field, new, precision)
    found = compare(subject, split, field, np.concatenate([own, new]), scored)
    return replace(_evaluated(subject, split, own, precision), field=found)


def _evaluated(
    subject: Subject, split: Split, logits: np.ndarray, precision: str | None = None
) -> Evaluation:
    predictions = logits.argmax(axis=1)
    if len(split) >= 20 and np.ptp(predictions) == 0 and np.ptp(split.labels) > 0:
        only = split.class_names[predictions[0]]
        warn(f"{subject.name} predicts the one class {only!r} for every image of {split.name}.")
    origin, rows = Origin.of(subject, split, precision), detections(split, logits)
    threshold = round(float(expit(subject.offset)), 12) if logits.shape[1] == 2 else None

    def by(name: str) -> Evaluation:
        own = tuple(row for row in rows if row.attribute in (None, name))
        scored = _scored(origin, split.by(name), predictions)
        return replace(scored, detection=own, threshold=threshold)

    every = {name: by(name) for name in split.attributes} if len(split.attributes) > 1 else {}
    first = _scored(origin, split, predictions)
    return replace(first, attributes=every, detection=rows, threshold=threshold)


def _weighted_as_in_training(split: Split, right: np.ndarray) -> Estimate | None:
    counts = split.biases[split.attribute].in_training
    if counts is None or split.bias is None:
        return None
    shape = len(split.class_names), len(split.bias_names)
    return Groups.of(right, split.labels, split.bias, shape, split.group_ids).weighted(counts)


def _scored(origin: Origin, split: Split, predictions: np.ndarray) -> Evaluation:
    conflicting = split.conflicting
    scores: dict[str, Any] = group_accuracies(predictions, split.labels, split.bias, conflicting)
    groups, sizes, accuracies = group_table(predictions, split.labels, split.bias)
    subsets = {"accuracy": np.ones(len(split), dtype=bool)}
    if conflicting is None:
        note = "%s has no bias labels, so its scores are by class only."
        logging.getLogger("dgw_interp").info(note, split.name)
    else:
        subsets |= {"aligned_accuracy": ~conflicting, "conflicting_accuracy": conflicting}
    right = predictions == split.labels
    weighted = _weighted_as_in_training(split, right)
    # Sorted as `group_table` sorts the groups.
    order = np.lexsort((split.labels * 0 if split.bias is None else split.bias, split.labels))
    members = np.split(order, sizes.cumsum()[:-1])
    each = [rate(right, groups=split.group_ids, where=rows).interval for rows in members]
    return Evaluation(
        origin=origin,
        **scores,
        train_weighted_accuracy=weighted.value if weighted else None,
        counts={key: int(rows.sum()) for key, rows in subsets.items()},
        intervals={
            key: rate(right, groups=split.group_ids, where=rows).interval
            for key, rows in subsets.items()
            if rows.any()
        }
        | ({"train_weighted_accuracy": weighted.interval} if weighted else {}),
        class_names=split.class_names,
        bias_names=() if split.bias is None else split.bias_names,
        groups=groups,
        group_sizes=sizes,
        group_accuracies=accuracies,
        group_intervals=np.array(each),
        predictions=predictions,
        attribute=split.attribute,
    )
