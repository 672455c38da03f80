"""Testing a cue on real images alone: within a class, those that show it against those that do not.

No edit is made, so anything else that differs between the two groups may explain a gap.
"""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Float
from scipy.stats import rankdata

from dgw_interp.data.split import Labels
from dgw_interp.stats.folds import first_of_each
from dgw_interp.stats.intervals import Estimate, Flags, design_effect, weighted_sum

_FEWEST = 5
"""Of a class's images, on each side of the cue."""
_ENOUGH_UNSEEN = 10
"""The comparisons' total weight, which 20 images against 20 others have."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Answers:
    """A model's logits for the testing images, unedited."""

    logits: Float[np.ndarray, "image class"]
    labels: Labels
    unseen: Flags
    """Which the model was not trained on."""
    groups: Labels | None

    @property
    def predictions(self) -> Labels:
        """The class of each image's largest logit."""
        return self.logits.argmax(1)

    def margins(self, label: int) -> np.ndarray:
        """How far a class's logit lies above the largest other one."""
        return self.logits[:, label] - np.delete(self.logits, label, 1).max(1)

    def contested(self, label: int, most: int | None = None) -> Flags:
        """Up to so many images each, unseen ones first, of a class and of its nearest rival."""
        margins, others = self.margins(label), np.setdiff1d(self.labels, label)
        rival = others[np.argmax([margins[self.labels == other].mean() for other in others])]
        kept = np.zeros(len(self.labels), bool)
        kept[first_of_each(self.labels, most or len(kept), self.unseen)] = True
        return kept & np.isin(self.labels, (label, rival))


@dataclass(frozen=True, kw_only=True, eq=False)
class Gap:
    """How much more often a model names a class for images that show its cue."""

    label: int
    rise: Estimate
    """Within that class and within its nearest rival, so that a harder condition cancels out."""
    z: float
    """Of a rank test on the class's margins, which has power even on images known by heart."""
    rows: Flags
    """The images behind `rise`: the unseen ones, if there are enough."""
    shows: Flags


def gap(answers: Answers, label: int, shows: Flags, among: Flags | None = None) -> Gap | None:
    """The gap for one class's cue, or None if too few images are on one side of it."""
    among = answers.contested(label) if among is None else among
    classes = [among & (answers.labels == one) for one in np.unique(answers.labels[among])]

    def strata(*kinds: Flags) -> list[Flags]:
        found = (rows & kind for rows in classes for kind in kinds)
        return [r for r in found if min((r & shows).sum(), (r & ~shows).sum()) >= _FEWEST]

    def weight(rows: Flags) -> float:
        return (rows & shows).sum() * (rows & ~shows).sum() / rows.sum()

    compared = strata(answers.unseen)
    if sum(map(weight, compared)) < _ENOUGH_UNSEEN:
        compared = strata(np.ones_like(shows))
    if not compared:
        return None
    rows, named = np.any(compared, 0), answers.predictions == label
    effect = design_effect(
        None if answers.groups is None else answers.groups[rows], named[rows] * 1.0
    )
    # Mantel and Haenszel's weights.
    shares = np.array([weight(one) for one in compared]) / sum(map(weight, compared))
    cells = [one & side for side in (shows, ~shows) for one in compared]
    hits, sizes = (np.array([(c & kept).sum() for c in cells]) / effect for kept in (named, True))
    ranked = strata(answers.unseen, ~answers.unseen) or compared
    return Gap(
        label=label,
        rise=weighted_sum(np.concatenate([shares, -shares]), hits, sizes),
        z=stratified_rank_z(answers.margins(label), shows, ranked) / effect**0.5,
        rows=rows,
        shows=shows,
    )


def stratified_rank_z(values: np.ndarray, shows: Flags, strata: list[Flags]) -> float:
    """Van Elteren's test that, within strata, the images that show the cue have higher values."""
    total = variance = 0.0
    for rows in strata:
        count, chosen = rows.sum(), shows[rows].sum()
        ranks = rankdata(values[rows]) / (count + 1) - 0.5
        total += ranks[shows[rows]].sum()
        variance += chosen * (count - chosen) / (count - 1) * ranks.var()
    return float(total / variance**0.5) if variance else 0.0
