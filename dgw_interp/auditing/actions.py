"""What to relabel, remove or collect."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from dgw_interp.auditing.brief import FEWEST
from dgw_interp.auditing.groupings import Grouping
from dgw_interp.checking.result import DataCheck
from dgw_interp.data import Split

if TYPE_CHECKING:
    from dgw_interp.auditing.model import ModelAudit

COLUMNS = ("action", "path", "split", "label", "detail")
_BEHIND = 0.1
_GROUPS = 12
"""The most groups of one grouping that are listed."""
_EXAMPLES = 3


@dataclass(frozen=True, kw_only=True, eq=False)
class Action:
    """One row of the list. A group to collect has no path."""

    action: Literal["collect", "remove", "check label", "keep"]
    label: str
    detail: str
    path: str = ""
    split: str = ""
    group: str = ""
    """What to collect, in words."""
    shown: tuple[tuple[Split, int], ...] = ()
    """The images that illustrate it."""

    def to_dict(self) -> dict[str, Any]:
        """Its row of the table."""
        return {name: getattr(self, name) for name in COLUMNS}


def actions(model: "ModelAudit") -> list[Action]:
    """Groups to collect, the least accurate first; then copies; then labels, likeliest first."""
    cleared = {name for name, each in model.attributes.items() if each.verdict.outcome == "clear"}
    found = [
        action
        for grouping in model.brief.groupings
        if grouping.kind == "cue" or grouping.name not in cleared
        for action in _to_collect(model, grouping)
    ]
    if model.data_check:
        found += [*_to_remove(model.data_check), *_doubted(model.data_check)]
    return found


def _to_collect(model: "ModelAudit", grouping: Grouping) -> Iterator[Action]:
    """The groups that go against the shortcut and have under half of an even share in training.

    Where that is not known, they are those on which the model does far worse than in their class.
    """
    right, groups = model.answers.right, grouping.groups
    rare = 0.5 * len({group.label for group in groups}) / len(groups)
    read, sizes = grouping.member >= 0, grouping.sizes
    hits = np.bincount(grouping.member[read], right[read], len(groups))
    scores = np.where(sizes >= FEWEST, hits / np.maximum(sizes, 1), 1)
    present = {group.label for group, size in zip(groups, sizes, strict=True) if size}
    wanted = [
        at
        for at, group in enumerate(groups)
        if group.against and group.label in present and (group.in_training or 0) < rare
    ]
    if not grouping.has_sides:
        labels = np.array([group.label for group in groups])
        best = np.array(
            [scores[(labels == label) & (sizes > 0)].max(initial=0) for label in labels]
        )
        wanted = np.flatnonzero(scores <= best - _BEHIND).tolist()
    for at in sorted(wanted, key=lambda at: (scores[at], -sizes[at]))[:_GROUPS]:
        group, rows = groups[at], np.flatnonzero(grouping.member == at)
        said = [f"Collect {group.name}."]
        if group.in_training is not None:
            about = "about " * (grouping.kind == "cue")
            said.append(f"They are {about}{group.in_training:.0%} of that class in training.")
        said.append(
            f"The model is right on {scores[at]:.0%} of {len(rows):,} here."
            if len(rows) >= FEWEST
            else f"The audit has {len(rows) or 'none'} to test it on."
        )
        examples = rows[: 0 if grouping.personal else _EXAMPLES]
        yield Action(
            action="collect",
            label=group.label,
            group=group.name,
            detail=" ".join(said),
            shown=tuple((model.source.split, int(row)) for row in examples),
        )


def _to_remove(checked: DataCheck) -> Iterator[Action]:
    """Each image that repeats one of another split. The training image of a set is kept."""
    for _, (first, *others) in groupby(checked.copies, lambda copy: copy.set):
        for copy in (copy for copy in others if copy.split != first.split):
            other = f", labelled “{first.label}”" * (first.label != copy.label)
            yield Action(
                action="remove",
                path=copy.path,
                split=copy.split,
                label=copy.label,
                detail=f"A {copy.kind} of {first.path} in {first.split}{other}.",
                shown=((checked.whole, copy.row), (checked.whole, first.row)),
            )


def _doubted(checked: DataCheck) -> Iterator[Action]:
    """The likely wrong labels, and then the rare images that could be mistaken for such."""
    for at, doubt in enumerate((*checked.labels.suspects, *checked.labels.rare)):
        wrong = at < len(checked.labels.suspects)
        caution = "" if wrong else ", perhaps only through a shortcut"
        yield Action(
            action="check label" if wrong else "keep",
            path=doubt.path,
            split=doubt.split,
            label=doubt.label,
            detail=f"Labelled “{doubt.label}”, but looks like “{doubt.suggested}”{caution}.",
            shown=((checked.whole, doubt.row),),
        )
