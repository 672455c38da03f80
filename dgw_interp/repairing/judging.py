"""Judging a repair on real images that it was not fitted to, and never on edits."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np
from jaxtyping import Bool

from dgw_interp.data import Split
from dgw_interp.data.split import Labels
from dgw_interp.stats.accuracy import group_accuracies
from dgw_interp.stats.intervals import Estimate, Flags, rate

FEWEST_DISAGREEING = 10
"""With fewer images on which cue and class disagree, a repair cannot be judged."""
_COLLAPSE = 0.25
"""A loss of class-balanced accuracy that no gain on other images makes up for."""
_UNPROVEN = 0.1
"""The same for a gain that is not clear. Removing a cue costs a little where it was right."""
_TOLERATED = 0.03
"""The same where the images show no gain at all."""
_FEWEST_IN_GROUP = 5

Judgement = Literal["helped", "did not help", "harmed", "not judged"]


@dataclass(frozen=True, kw_only=True)
class Scores:
    """One model's accuracy on one split."""

    accuracy: float
    agreeing: float | None
    disagreeing: float | None
    """On the images whose cue points to their own class, and on those where it points elsewhere."""
    worst_group: float | None
    """By class and bias label, if the images have those. They play no part in repairing cues."""
    images: int
    disagreeing_images: int
    worst_class: float
    mean_class: float
    mean_over_cue: float
    worst_over_cue: float
    """The mean and the lowest accuracy of the groups by class and side of the cue."""

    def to_dict(self) -> dict[str, Any]:
        """The scores as JSON types."""
        return dict(vars(self))


@dataclass(frozen=True, kw_only=True, eq=False)
class Comparison:
    """Two models' predictions on one split."""

    split: Split
    against: Bool[np.ndarray, " image"]
    """Where the cue and the class disagree."""
    old: Labels
    new: Labels
    seen: bool = False
    """Whether the original may know these images by heart, so that any change looks harmful."""
    control: Labels | None = None
    """For such images, the predictions of a last layer that was refitted without them, and with
    the cue left in. It knows them no better than the repaired model does."""

    @property
    def before(self) -> Scores:
        """Of the original."""
        return self._scores(self.old)

    @property
    def after(self) -> Scores:
        """Of the repaired model."""
        return self._scores(self.new)

    def _scores(self, predictions: Labels) -> Scores:
        split, against = self.split, self.against
        right = predictions == split.labels
        classes, groups = (
            [float(right[rows].mean()) for rows in cells] for cells in (self.classes, self.groups)
        )
        worst = None
        if split.bias is not None:
            worst = group_accuracies(predictions, split.labels, split.bias)["worst_group_accuracy"]
        return Scores(
            accuracy=float(right.mean()),
            agreeing=None if against.all() else float(right[~against].mean()),
            disagreeing=float(right[against].mean()) if against.any() else None,
            worst_group=worst,
            worst_class=min(classes),
            mean_class=float(np.mean(classes)),
            mean_over_cue=float(np.mean(groups)),
            worst_over_cue=min(groups),
            images=len(split),
            disagreeing_images=int(against.sum()),
        )

    def rates(self, rows: Bool[np.ndarray, " image"]) -> tuple[Estimate, Estimate]:
        """Accuracy on these images, before and after."""
        old, new = (
            rate(each == self.split.labels, groups=self.split.group_ids, where=rows)
            for each in (self.old, self.new)
        )
        return old, new

    def gain(self, cells: Sequence[Flags]) -> Estimate:
        """The rise in the mean of these cells' accuracies, from each one's paired interval."""
        new, old = (each == self.split.labels for each in (self.new, self.old))
        gains = [rate(new, minus=old, groups=self.split.group_ids, where=rows) for rows in cells]
        value, low, high = np.array([(one.value, *one.interval) for one in gains]).T
        below, above = (np.linalg.norm(side) / len(cells) for side in (value - low, high - value))
        return Estimate.of_difference(value.mean(), below, above, np.sum(cells))

    @property
    def worst_gain(self) -> Estimate:
        """The rise in the lowest accuracy of any group, which may be another group afterwards.

        It is at least what every group now has over the one that was worst, and at most what the
        one that is now worst has over any.
        """
        groups = self.groups
        old, new = zip(*map(self.rates, groups), strict=True)
        was, now = (int(np.argmin([one.value for one in side])) for side in (old, new))

        def rise(to: int, of: int) -> tuple[float, float]:
            if to == of:
                return self.gain([groups[to]]).interval
            a, b = new[to], old[of]
            below = np.hypot(a.value - a.low, b.high - b.value)
            above = np.hypot(a.high - a.value, b.value - b.low)
            return a.value - b.value - below, a.value - b.value + above

        low = min(rise(at, was)[0] for at in range(len(groups)))
        high = max(rise(now, at)[1] for at in range(len(groups)))
        return Estimate(new[now].value - old[was].value, float(low), float(high), len(self.split))

    @cached_property
    def gains(self) -> dict[str, Estimate]:
        """What the judgement rests on: the rise in each of three accuracies."""
        return {
            "mean_class": self.gain(self.classes),
            "mean_over_cue": self.gain(self.groups),
            "worst_over_cue": self.worst_gain,
        }

    @property
    def merit(self) -> float:
        """By which repairs are ranked: the mean of the rises in mean and worst-group accuracy."""
        return (self.gains["mean_over_cue"].value + self.gains["worst_over_cue"].value) / 2

    @property
    def can_tell(self) -> bool:
        """Whether enough images disagree with the cue."""
        return bool(self.against.sum() >= FEWEST_DISAGREEING)

    @property
    def classes(self) -> list[Flags]:
        """The images of each class."""
        return [self.split.labels == label for label in np.unique(self.split.labels)]

    @cached_property
    def groups(self) -> list[Flags]:
        """Each class's images on each side of the cue. A side's smallest groups are joined."""
        cells = []
        for side in (self.against, ~self.against):
            own = [rows & side for rows in self.classes]
            large = [rows for rows in own if rows.sum() >= _FEWEST_IN_GROUP]
            rest = side & ~np.any(large, 0) if large else side
            cells += large + [rest] * bool(rest.sum() >= (_FEWEST_IN_GROUP if large else 1))
        return cells

    @property
    def loses_a_class(self) -> bool:
        """Whether a class that the original knew is now hardly ever named rightly, or is mostly
        missed and far worse than any class was."""
        chance, worst = 1 / len(self.split.class_names), self.before.worst_class
        return any(
            after.high < before.low
            and (after.value < chance / 2 or after.high < min(0.5, worst, before.low - _COLLAPSE))
            for before, after in map(self.rates, self.classes)
        )

    @property
    def left_out(self) -> Flags:
        """The images of groups that are too small to count."""
        return ~np.any(self.groups, axis=0)

    @property
    def against_control(self) -> "Comparison | None":
        """The comparison with the control, where it is that which shows harm."""
        if self.control is None or not self.seen or self._collapses:
            return None
        fair = replace(self, old=self.control, seen=False)
        return fair if fair.judgement == "harmed" else None

    @property
    def _beats_guessing(self) -> bool:
        """In every group. Guessing, too, raises a group that the original always got wrong."""
        chance = 1 / len(self.split.class_names)
        return all(self.rates(rows)[1].low > chance for rows in self.groups)

    @property
    def _collapses(self) -> bool:
        return self.gains["mean_class"].high < -_COLLAPSE or self.loses_a_class

    @property
    def rules_out(self) -> bool:
        """Whether the harm is such that no other images could make up for it.

        Where almost every image agrees with the cue, a good repair loses accuracy too.
        """
        return self.judgement == "harmed" and (self.can_tell or self._collapses)

    @cached_property
    def judgement(self) -> Judgement:
        """Every class counts the same, and so does each side of the cue.

        A model that only guesses gains on one side just what it loses on the other, even where the
        images that disagree with the cue are simply the original's mistakes.
        """
        over_classes, over_groups, worst = self.gains.values()
        if self._collapses:
            return "harmed"
        worse = over_groups.high < 0 or worst.high < 0
        better = over_groups.low > 0 or (
            worst.low > 0 and over_groups.value >= 0 and self._beats_guessing
        )
        if self.can_tell and better and not worse:
            return "helped"
        if self.seen:
            return "harmed" if self.against_control else "not judged"
        if over_classes.high < -(_UNPROVEN if over_groups.value > 0 else _TOLERATED):
            return "harmed"
        if not self.can_tell:
            return "harmed" if over_groups.high < -_TOLERATED else "not judged"
        if (self.left_out & self.against).any():  # The gain may lie in the group that is left out.
            worse = min(over_groups.high, worst.high) < -_TOLERATED
        return "harmed" if worse else "did not help"

    def to_dict(self) -> dict[str, Any]:
        """The judgement, the scores and the gains, as JSON types."""
        return {
            "judgement": self.judgement,
            "before": self.before.to_dict(),
            "after": self.after.to_dict(),
            "gains": {name: gain.to_dict() for name, gain in self.gains.items()},
        }

    @property
    def why_not_judged(self) -> str:
        """The reason, for the judgement `not judged`."""
        if self.seen:
            return "the original may know them by heart"
        if self.against.all():
            return (
                f"there are {len(self.split)} images to judge it, and it takes {FEWEST_DISAGREEING}"
            )
        return (
            f"cue and class are known to disagree in {self.against.sum()} of those images, and it "
            f"takes {FEWEST_DISAGREEING}"
        )
