"""Test images and field images, compared like with like."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from dgw_interp.data import Split
from dgw_interp.data.split import UNLABELLED
from dgw_interp.stats.groups import Groups
from dgw_interp.stats.intervals import TAIL, Estimate, Flags, rate


@dataclass(frozen=True, eq=False)
class Sides:
    """Arrays here have a value for each test image, and then one for each field image."""

    test: Split
    field: Split
    predictions: np.ndarray

    @property
    def labelled(self) -> bool:
        """Whether the field has labels."""
        return self.field.class_names != UNLABELLED

    @cached_property
    def in_field(self) -> Flags:
        """Which images are the field's."""
        return np.repeat([False, True], [len(self.test), len(self.field)])

    @cached_property
    def classes(self) -> np.ndarray:
        """The labels. If the field has none, all images count as one class."""
        return np.concatenate([self.test.labels, self.field.labels]) * self.labelled

    @cached_property
    def shared(self) -> Flags:
        """The images of the classes that both sides have."""
        sides = self.classes[self.in_field], self.classes[~self.in_field]
        return np.isin(self.classes, np.intersect1d(*sides))

    @cached_property
    def groups(self) -> np.ndarray | None:
        """Patients, who are taken to be other people on each side."""
        if self.test.group_ids is None and self.field.group_ids is None:
            return None
        test, field = (
            np.arange(len(x)) if x.group_ids is None else np.unique(x.group_ids, False, True)[1]
            for x in (self.test, self.field)
        )
        return np.concatenate([test, len(test) + field])

    @property
    def units(self) -> np.ndarray:
        """`groups`, or a number for each image if there are none."""
        return np.arange(len(self.classes)) if self.groups is None else self.groups

    @cached_property
    def weights(self) -> np.ndarray:
        """At most 1, and such that the test images have the field's mix of classes."""
        count = self.classes.max() + 1
        field, test = (np.bincount(self.classes, x, count) for x in (self.in_field, ~self.in_field))
        ratios = np.divide(field, test, out=np.zeros(count), where=test > 0)
        return np.where(self.in_field, self.shared, ratios[self.classes] / ratios.max())

    def compare(
        self, flags: Flags, where: Flags | bool = True, tail: float = TAIL
    ) -> tuple[Estimate, Estimate, Estimate]:
        """The share of true flags in the test images, that in the field, and the fall.

        `where` picks field images. Test images are weighted to the same mix of classes. Only the
        fall's interval has the given `tail`.
        """
        after = self.in_field & self.shared & where
        present, counts = np.unique(self.classes[after], return_counts=True)
        before = ~self.in_field & np.isin(self.classes, present)
        rows, mix = before | after, counts / counts.sum()
        table = Groups.of(
            flags[rows],
            np.searchsorted(present, self.classes[rows]),
            self.in_field[rows].astype(int),
            (len(present), 2),
            None if self.groups is None else self.groups[rows],
        )
        expected = rate(flags, groups=self.groups, where=before)
        if len(present) > 1:
            found = table.summed(np.outer(mix, [1, 0]))
            expected = Estimate(found.value, max(found.low, 0), found.high, expected.images)
        fall = replace(table.summed(np.outer(mix, [1, -1]), tail), images=int(rows.sum()))
        return expected, rate(flags, groups=self.groups, where=after), fall

    def sampled(self, limit: int) -> tuple["Sides", np.ndarray]:
        """At most `limit` images of each side, decoded once, and their positions."""
        rng = np.random.default_rng(0)
        pools = (np.flatnonzero(self.shared & side) for side in (~self.in_field, self.in_field))
        test, field = (np.sort(rng.permutation(pool)[:limit]) for pool in pools)
        rows = np.concatenate([test, field])
        own = self.test.take(test), self.field.take(field - len(self.test))
        first, second = (replace(split, source=split.images) for split in own)
        return Sides(first, second, self.predictions[rows]), rows
