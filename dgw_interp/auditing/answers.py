"""Which images a model got right, kept so that another model can be compared image by image."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from jaxtyping import Bool

from dgw_interp.auditing.groupings import Grouping
from dgw_interp.data import Split
from dgw_interp.data.split import Labels
from dgw_interp.models.seen import image_keys
from dgw_interp.stats.intervals import Estimate, Flags, Z, design_effect, rate

FORMAT = 1
"""Of `Answers.to_dict`, which `--baseline` reads."""


def _independent(patients: Labels | None, rows: Flags) -> float:
    if not rows.any():
        return 0
    return rows.sum() / design_effect(None if patients is None else patients[rows])


@dataclass(frozen=True, kw_only=True, eq=False)
class Answers:
    """One model's answers on the audited images."""

    keys: tuple[str, ...]
    right: Flags
    groupings: tuple[Grouping, ...]
    patients: Labels | None = None
    """Images that share a number are not independent."""

    @classmethod
    def of(cls, split: Split, predictions: Labels, groupings: Sequence[Grouping]) -> "Answers":
        """From a model's predictions for a split."""
        return cls(
            keys=image_keys(split),
            right=predictions == split.labels,
            groupings=tuple(groupings),
            patients=split.group_ids,
        )

    def accuracy(self, rows: Flags) -> Estimate:
        """On these images."""
        return rate(self.right, groups=self.patients, where=rows)

    def independent(self, rows: Flags) -> float:
        """How many images these are worth, if those of one patient count as one."""
        return _independent(self.patients, rows)

    def to_dict(self) -> dict[str, Any]:
        """As JSON types. It holds no path, and no guess about a person."""
        return {
            "format": FORMAT,
            "images": " ".join(self.keys),
            "right": self.right.astype(int),
            "groupings": [
                {
                    "kind": each.kind,
                    "name": each.name,
                    "about": each.about,
                    "groups": [group[:3] for group in each.groups],
                    "member": None if each.personal else each.member,
                }
                for each in self.groupings
            ],
        }


@dataclass(frozen=True, kw_only=True, eq=False)
class Paired:
    """Several models' answers on the images that all of them were given."""

    right: Bool[np.ndarray, "model image"]
    groupings: tuple[Grouping, ...]
    patients: Labels | None

    @classmethod
    def of(cls, answers: Sequence[Answers]) -> "Paired":
        """The first one's patients hold, and so do its groups wherever two have the same name."""
        first = answers[0]
        places = [dict(zip(each.keys, range(len(each.keys)), strict=True)) for each in answers]
        rows = np.array([[own.get(key, -1) for key in first.keys] for own in places])
        rows[0] = np.arange(len(first.keys))
        rows = rows[:, (rows >= 0).all(axis=0)]
        groupings: dict[tuple[str, str], Grouping] = {}
        for each, own in zip(answers, rows, strict=True):
            for grouping in each.groupings:
                groupings.setdefault((grouping.kind, grouping.name), grouping.take(own))
        # Bias labels divide each class further, and all images have them.
        labelled = any(kind == "labels" for kind, _ in groupings)
        return cls(
            right=np.array([each.right[own] for each, own in zip(answers, rows, strict=True)]),
            groupings=tuple(g for g in groupings.values() if g.kind != "classes" or not labelled),
            patients=None if first.patients is None else first.patients[rows[0]],
        )

    @property
    def everything(self) -> Flags:
        """All the images."""
        return np.ones(self.right.shape[1], bool)

    def independent(self, rows: Flags) -> float:
        """How many images these are worth, if those of one patient count as one."""
        return _independent(self.patients, rows)

    def accuracy(self, model: int, rows: Flags) -> Estimate:
        """One model's, on these images."""
        return rate(self.right[model], groups=self.patients, where=rows)

    def gain(self, model: int, over: int, rows: Flags, z: float = Z) -> Estimate:
        """One model's accuracy less another's, with an interval that pairs their answers."""
        new, old = self.right[model], self.right[over]
        return rate(new, minus=old, groups=self.patients, where=rows, z=z)
