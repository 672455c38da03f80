"""Reading an earlier audit, and finding where a model has fallen behind it."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
from scipy.special import ndtri

from dgw_interp.auditing.answers import Answers, Paired
from dgw_interp.auditing.groupings import Group, Grouping
from dgw_interp.errors import DGWError
from dgw_interp.messages import some
from dgw_interp.stats.intervals import TAIL, Flags, Z
from dgw_interp.text import read_text
from dgw_interp.validation import checked

OVERALL_LOSS, GROUP_LOSS = 0.02, 0.08
"""Smaller losses pass however sure they are, since retraining alone causes such."""
FEWEST = 20
"""Fewer independent images than this can show hardly any loss."""
_SHARED = 0.9
"""The share of the baseline's images that must be audited again. Each group must keep half."""
_MOST_BYTES = 2**28
_MAKE_ONE = (
    "Audit the model that you trust, and give the audit.json in its --out, or its --json output."
)


@dataclass(frozen=True)
class _StoredGrouping:
    kind: Literal["classes", "labels", "cue"]
    name: str
    about: str
    groups: list[tuple[str, str, bool | None]]
    member: list[int] | None


@dataclass(frozen=True)
class _StoredAnswers:
    format: Literal[1]
    images: str
    right: list[bool]
    groupings: list[_StoredGrouping]


@dataclass(frozen=True)
class _StoredModel:
    subject: str
    answers: _StoredAnswers


@dataclass(frozen=True)
class _StoredAudit:
    results: list[_StoredModel]


@dataclass(frozen=True)
class Baseline:
    """One model's part of an earlier audit."""

    answers: Answers
    unstored: dict[str, str]
    """By id, the cues whose groups must be read again, since they are guesses about people."""


@dataclass(frozen=True)
class Losses:
    """A sentence for each loss."""

    counted: list[str]
    excused: list[str]
    """Those that a repair paid for the worst group's gain."""


def read(file: Path, models: Sequence[str]) -> list[Baseline]:
    """The baseline of each of these models: the file's only one, or else that of its name."""
    unusable = f"--baseline {file} is not the JSON of an audit with each image's answer"
    try:
        content = json.loads(read_text(file, _MOST_BYTES))
    except (json.JSONDecodeError, RecursionError) as error:
        raise DGWError(f"{unusable}. {_MAKE_ONE}") from error
    stored = checked(
        _StoredAudit, content, lambda problem: f"{unusable}: {problem} {_MAKE_ONE}"
    ).results
    named = {each.subject: each for each in stored}
    if len(stored) != 1 and (lacking := [name for name in models if name not in named]):
        raise DGWError(
            f"--baseline {file} holds {len(stored)} models ({some(list(named))}), and none is "
            f"called {lacking[0]}. Make it again from an audit of one model."
        )
    found = [_restored(named.get(name, stored[0]).answers) for name in models]
    if None in found:
        raise DGWError(f"{unusable}: its lists do not match. {_MAKE_ONE}")
    return [each for each in found if each]


def _restored(stored: _StoredAnswers) -> Baseline | None:
    keys, groupings = tuple(stored.images.split()), []
    if not keys or len(keys) != len(stored.right):
        return None
    for each in stored.groupings:
        if (member := each.member) is None:
            continue
        if len(member) != len(keys) or min(member) < -1 or max(member) >= len(each.groups):
            return None
        groups = tuple(Group(*group) for group in each.groups)
        parts: dict[str, Any] = {**vars(each), "groups": groups, "member": np.array(member)}
        groupings.append(Grouping(**parts))
    answers = Answers(keys=keys, right=np.array(stored.right), groupings=tuple(groupings))
    return Baseline(answers, {g.name: g.about for g in stored.groupings if g.member is None})


def obstacle(now: Answers, baseline: Baseline) -> str | None:
    """Why the two cannot be compared."""
    then, remedy = baseline.answers, "Audit the same images, or make a new baseline."
    kept = np.isin(then.keys, now.keys)
    if kept.mean() < _SHARED:
        return (
            f"only {kept.sum():,} of the baseline's {len(kept):,} images were audited, with the "
            f"same class. {remedy}"
        )
    for grouping in then.groupings:
        for group, rows in grouping.filled():
            if rows.sum() >= FEWEST and kept[rows].mean() < 0.5:
                return f"most of the baseline's {group.name} were not audited. {remedy}"
    if (count := now.independent(np.isin(now.keys, then.keys))) < FEWEST:
        return f"it takes {FEWEST} independent images, and there are {count:.0f}. Add images."
    for name, about in baseline.unstored.items():
        if not any((each.kind, each.name) == ("cue", name) for each in now.groupings):
            return (
                f"the baseline's groups are guesses of {about}, which are not stored, and "
                "discover did not make them again. Include discover in --analyses, with the same "
                "training images; or label that attribute, and make a new baseline."
            )
    return None


def too_few_against(paired: Paired) -> str | None:
    """Why a new shortcut on a labelled bias would go unseen."""
    for grouping in (each for each in paired.groupings if each.kind == "labels"):
        if (count := paired.independent(~grouping.side(against=False))) < FEWEST:
            return (
                f"it takes {FEWEST} independent images whose class disagrees with "
                f"{grouping.about}, and there are {count:.0f}. Add such images."
            )
    return None


def small_groups(paired: Paired) -> list[str]:
    """The names of the groups in which only a very large loss would show."""
    groups = (pair for grouping in paired.groupings for pair in grouping.filled())
    return [group.name for group, rows in groups if paired.independent(rows) < FEWEST]


def losses(paired: Paired) -> Losses:
    """The first model's sure and large losses against the second, which is its baseline.

    The baseline's worst group is held to its own 95% interval. Overall accuracy and the other
    groups share another 5%, so that a model with many groups does not fail by luck.
    """
    groups = [pair for grouping in paired.groupings for pair in grouping.filled()]

    def accuracy(model: int, rows: Flags) -> float:
        return float(paired.right[model, rows].mean())

    def lost(name: str, rows: Flags, least: float, z: float) -> list[str]:
        gain = paired.gain(0, 1, rows, z)
        if gain.high >= 0 or gain.value > -least + 1e-9:
            return []
        return [
            f"{name} fell from the baseline's {accuracy(1, rows):.1%} to {accuracy(0, rows):.1%}, "
            f"a loss of {-100 * gain.value:.1f} points (95% interval {-100 * gain.high:.1f} to "
            f"{-100 * gain.low:.1f}) on {gain.images:,} images."
        ]

    groups.sort(key=lambda pair: (paired.independent(pair[1]) < FEWEST, accuracy(1, pair[1])))
    (worst, its_rows), *others = groups
    joint = float(-ndtri(TAIL / len(groups)))
    found = lost("accuracy", paired.everything, OVERALL_LOSS, joint)
    found += lost(f"accuracy on the worst group, {worst.name},", its_rows, GROUP_LOSS, Z)
    # A repair buys the worst group's gain from groups that the shortcut used to help.
    traded = worst.against is not False and paired.gain(0, 1, its_rows).low > 0
    excused: list[str] = []
    floor = max(accuracy(1, its_rows), accuracy(0, its_rows) - GROUP_LOSS)
    for group, rows in others:
        fair = traded and not group.against and accuracy(0, rows) > floor
        (excused if fair else found).extend(
            lost(f"accuracy on {group.name}", rows, GROUP_LOSS, joint)
        )
    return Losses(found, excused)
