"""Whether a model leans on the labelled bias: the evidence, and a verdict from it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from dgw_interp.analysis import examples
from dgw_interp.data.split import Split
from dgw_interp.errors import DGWError, warn
from dgw_interp.metrics import reliance
from dgw_interp.metrics.reliance import Estimate
from dgw_interp.subject.base import Subject
from dgw_interp.subject.compatibility import checked_logits

THRESHOLD = 0.05
"""The gap or pull that counts as using the shortcut."""
HEAVY = 0.5
MAX_FLIPS = 0.25
"""A model whose predictions flip more often than this is not cleared, wherever they go."""
MIN_SKILL = 0.05
"""How far mean class accuracy must exceed chance for a clean result to mean anything."""
_PROBED = 4000
_MIN_PROBED = 20

Outcome = Literal["shortcut", "clear", "inconclusive"]


@dataclass(frozen=True, kw_only=True, eq=False)
class Repainted:
    """A few images under several bias values, and the prediction for each."""

    images: np.ndarray
    """By image and bias value."""
    labels: np.ndarray
    predictions: np.ndarray


@dataclass(frozen=True, kw_only=True, eq=False)
class Evidence:
    """What was measured. Whatever the data cannot give is None."""

    accuracy: Estimate
    skill: float
    """Mean class accuracy, less that of guessing."""
    bias_labels: bool = False
    aligned: Estimate | None = None
    conflicting: Estimate | None = None
    gap: Estimate | None = None
    """Aligned less conflicting accuracy, within classes."""
    class_gap: Estimate | None = None
    """The gap of the one class, `gap_class`, in which it is clearest."""
    gap_class: str | None = None
    worst_group: Estimate | None = None
    worst_names: tuple[str, str] | None = None
    """That group's class and bias value."""
    flip_rate: Estimate | None = None
    """How often the prediction changes when the image is given another bias value."""
    pull: Estimate | None = None
    """How much more often it then predicts a class that goes with the new value."""
    probes: Mapping[str, Estimate] = field(default_factory=dict)
    """By branch, how well a linear probe reads the bias from the features."""
    probe_baseline: Estimate | None = None
    """How well the class alone gives the bias away."""
    repainted: Repainted | None = None

    def to_dict(self) -> dict[str, Any]:
        """Every estimate as JSON types, or None."""
        names = ("gap", "class_gap", "worst_group", "flip_rate", "pull", "probe_baseline")
        found = {name: (value := getattr(self, name)) and value.to_dict() for name in names}
        probes = {branch: probe.to_dict() for branch, probe in self.probes.items()}
        return found | {
            "probes": probes,
            "gap_class": self.gap_class,
            "worst_names": self.worst_names,
        }


@dataclass(frozen=True)
class Verdict:
    """The conclusion, in plain words."""

    outcome: Outcome
    headline: str
    reason: str


def gather(subject: Subject, split: Split, seed: int = 0) -> Evidence:
    """Measure a subject on a split that has been fitted to it."""
    predictions = checked_logits(subject, split).argmax(axis=1)
    right, sizes = predictions == split.labels, np.bincount(split.labels)
    recalls = np.bincount(split.labels, right)[sizes > 0] / sizes[sizes > 0]
    found: dict[str, Any] = {
        "accuracy": reliance.rate(right),
        "skill": float(recalls.mean() - 1 / len(recalls)),
    }
    if split.bias is None or (conflicting := split.conflicting) is None:
        return Evidence(**found)
    for name, rows in (("aligned", ~conflicting), ("conflicting", conflicting)):
        found[name] = reliance.rate(right[rows]) if rows.any() else None
    if clearest := reliance.clearest_class_gap(right, split.labels, conflicting):
        found |= {"class_gap": clearest[0], "gap_class": split.class_names[clearest[1]]}
    found["worst_group"], label, value = reliance.worst_group(predictions, split.labels, split.bias)
    return Evidence(
        bias_labels=True,
        gap=reliance.gap_within_classes(right, split.labels, conflicting),
        worst_names=(split.class_names[label], split.bias_names[value]),
        probes=_probes(subject, split.sample(_PROBED, seed), seed),
        probe_baseline=reliance.guess_from_class(split.labels, split.bias),
        **found,
        **_repaint(subject, split, predictions, seed),
    )


def _probes(subject: Subject, split: Split, seed: int) -> dict[str, Estimate]:
    assert split.bias is not None
    if len(split) < _MIN_PROBED:
        return {}
    try:
        features = subject.collect(subject.features, split.images)
    except DGWError as error:
        warn(f"The bias is not probed: {error}")
        return {}
    probes = {name: reliance.probe(values, split.bias, seed) for name, values in features.items()}
    return {name: found for name, found in probes.items() if found}


def _repaint(subject: Subject, split: Split, before: np.ndarray, seed: int) -> dict[str, Any]:
    repaint, values = split.repaint, len(split.bias_names)
    if repaint is None or split.bias is None or values < 2:
        return {}

    def predict(images: np.ndarray) -> np.ndarray:
        return subject.collect(subject.logits, images).argmax(axis=1)

    new = (split.bias + np.random.default_rng(seed).integers(1, values, len(split))) % values
    blocks = np.array_split(np.arange(len(split)), -(-len(split) // 1000))
    after = np.concatenate([predict(repaint(index, new[index])) for index in blocks])
    partner = np.asarray(split.aligned_bias)

    shown, columns = examples.one_of_each(split, 3, seed), np.arange(min(values, 10))
    images = np.stack([repaint(np.full_like(columns, index), columns) for index in shown])
    return {
        "flip_rate": reliance.rate(after != before),
        "pull": reliance.paired_difference(partner[after] == new, partner[before] == new),
        "repainted": Repainted(
            images=images,
            labels=split.labels[shown],
            predictions=np.stack([predict(row) for row in images]),
        ),
    }


def decide(evidence: Evidence) -> Verdict:
    """The verdict. It rests on behaviour alone: a probe shows what is stored, not what is used."""
    gap, pull, flips = evidence.gap, evidence.pull, evidence.flip_rate
    if not evidence.bias_labels:
        return Verdict(
            "inconclusive",
            "Cannot tell without bias labels",
            f"It is right on {evidence.accuracy.value:.1%} of these images, but a shortcut that "
            "also holds in them would score as well. Without bias labels there is no gap, worst "
            "group or probe, so this audit can neither flag nor clear it. Label the attribute that "
            "you suspect (--bias-column), and look for candidates in the attributions.",
        )
    measures = [measure for measure in (gap, pull) if measure]
    if not measures:
        reason = "No class has both aligned and conflicting images here. Use a split that has both."
        return Verdict("inconclusive", "Cannot tell from these images", reason)

    facts, limit = _facts(evidence), f"{100 * THRESHOLD:g} points"
    # Repainting changes the bias and nothing else, so where it is possible it has the last word.
    decisive = measures[-1]
    flagged = any(measure.low >= THRESHOLD for measure in measures)
    if flagged and decisive.high >= THRESHOLD:
        heavy = decisive.low >= HEAVY
        headline = "Relies heavily on the shortcut" if heavy else "Leans on the shortcut"
        return Verdict("shortcut", headline, facts)
    if flagged:
        doubt = "The two disagree, so the gap may have another cause."
    elif decisive.high >= THRESHOLD:
        doubt = f"An interval spans the threshold of {limit}; more images would narrow it."
    elif (one := evidence.class_gap) and one.low >= THRESHOLD:
        doubt = (
            f"But in class “{evidence.gap_class}” alone the gap is {_points(one)}, "
            "so it may use the shortcut there."
        )
    elif any(measure.high <= -THRESHOLD for measure in measures):
        doubt = "That is the reverse of the labelled shortcut: check which bias goes with a class."
    elif flips and flips.high > MAX_FLIPS:
        doubt = "The bias may sway it often, though not towards the class that goes with it."
    elif evidence.skill < MIN_SKILL:
        doubt = "But it does little better than guessing, so that shows nothing."
    else:
        return Verdict("clear", "No sign that it uses this shortcut", facts)
    return Verdict("inconclusive", "Inconclusive", f"{facts} {doubt}")


def _points(estimate: Estimate) -> str:
    value, low, high = (100 * x for x in (estimate.value, estimate.low, estimate.high))
    return f"{value:z.1f} points (95% interval {low:z.1f} to {high:z.1f})"


def _facts(evidence: Evidence) -> str:
    said = []
    if evidence.gap and evidence.aligned and evidence.conflicting:
        said.append(
            f"It is right on {evidence.aligned.value:.1%} of images whose bias matches their class "
            f"and on {evidence.conflicting.value:.1%} of the others; within classes, the gap is "
            f"{_points(evidence.gap)}."
        )
    if evidence.flip_rate and evidence.pull:
        said.append(
            f"Changing only the bias changes {evidence.flip_rate.value:.1%} of its predictions, "
            f"with a pull towards the new bias's class of {_points(evidence.pull)}."
        )
    return " ".join(said)
