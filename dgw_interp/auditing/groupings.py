"""Ways to divide the audited images into groups: by class, by bias label, or by a cue."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple, Self

import numpy as np

from dgw_interp.data.split import Labels, Split
from dgw_interp.stats.intervals import Flags


class Group(NamedTuple):
    """The images of one class on one side of a cue or with one bias value."""

    label: str
    side: str = ""
    """Completes "images ...", such as "without a watermark"."""
    against: bool | None = False
    """Whether the cue or the bias value speaks against the class. Balanced images cannot say."""
    in_training: float | None = None
    """Its share of the class's training images, if that is known."""

    @property
    def name(self) -> str:
        """The group in words."""
        return f"“{self.label}” images {self.side}".strip()


@dataclass(frozen=True, kw_only=True, eq=False)
class Grouping:
    """The group of each image. No model's answers play a part in it."""

    kind: Literal["classes", "labels", "cue"]
    name: str
    """The bias attribute's name, or the cue's id."""
    about: str
    """The same in words."""
    groups: tuple[Group, ...]
    """Some may be empty."""
    member: Labels
    """Each image's position in `groups`, or -1 if it was not read."""
    personal: bool = False
    """Whether it holds guesses about people, which are never given for one image."""

    def side(self, *, against: bool) -> Flags:
        """The images on which the cue disagrees with the class, or those on which it agrees."""
        return np.array([*(group.against == against for group in self.groups), False])[self.member]

    @property
    def has_sides(self) -> bool:
        """Whether it is known which groups speak against their class."""
        return all(group.against is not None for group in self.groups)

    def side_name(self, *, against: bool, about: str | None = None) -> str:
        """That side in words."""
        return f"Where {about or self.about} points to the {'wrong' if against else 'right'} class"

    @property
    def sizes(self) -> np.ndarray:
        """How many images each group has."""
        return np.bincount(self.member[self.member >= 0], minlength=len(self.groups))

    def filled(self) -> Iterator[tuple[Group, Flags]]:
        """Each group that has images, with those."""
        return ((self.groups[at], self.member == at) for at in np.flatnonzero(self.sizes))

    def take(self, rows: np.ndarray) -> Self:
        """The grouping of the images at these positions."""
        return replace(self, member=self.member[rows])


def by_class(split: Split) -> Grouping:
    """One group for each class."""
    groups = tuple(map(Group, split.class_names))
    return Grouping(kind="classes", name="class", about="class", groups=groups, member=split.labels)


def by_labels(split: Split, train: Split | None) -> Iterator[Grouping]:
    """One for each bias attribute. `train` has its classes in the same order."""
    for name in split.attributes:
        view = split.by(name)
        values, pairs = view.bias_names, view.goes_with
        assert view.bias is not None
        counts = np.zeros(pairs.shape)
        known = train.attributes.get(name) if train else None
        if train and known and known.names == values and train.class_names == split.class_names:
            np.add.at(counts, (train.labels, np.asarray(known.values)), 1)
        totals, of = counts.sum(axis=1), "" if name == "bias" else f"{name} "
        paired = pairs.any()
        groups = tuple(
            Group(
                view.class_names[label],
                f"with {of}“{values[value]}”",
                (not pairs[label, value] and value != view.aligned_bias[label]) if paired else None,
                float(counts[label, value] / totals[label]) if totals[label] else None,
            )
            for label, value in np.ndindex(pairs.shape)
        )
        about = "the bias label" if name == "bias" else f"“{name}”"
        member = view.labels * len(values) + view.bias
        yield Grouping(kind="labels", name=name, about=about, groups=groups, member=member)
