"""Choosing the images that the page shows."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from dgw_interp.auditing.discovery import from_mistakes
from dgw_interp.auditing.verdict.evidence import Evidence
from dgw_interp.data import Split
from dgw_interp.discovery.cue import Cue
from dgw_interp.discovery.result import Discovery

_SHOWN = 6
"""The most classes, and values, in a table of groups."""
_IN_A_STRIP, _FLIPS = 3, 2


class Tile(NamedTuple):
    """One image, with its true width over its height and the model's answer if that is shown."""

    image: np.ndarray
    aspect: float
    answer: str = ""
    wrong: bool = False


class Strip(NamedTuple):
    """A few images under one title."""

    title: str
    tiles: list[Tile]


def tile(split: Split, row: int | np.integer) -> Tile:
    """One image of a split."""
    one = split.take(np.array([row]))
    return Tile(one.source[0], float(one.aspects[0]))


def class_examples(found: Discovery, cue: Cue) -> list[Strip]:
    """Images of the class that the cue goes with most, and of another.

    They show the cue as their class has it. Where it is a guess about people they are drawn from
    the whole class instead, so that no picture says what was guessed of one person.
    """
    if cue.kind == "edit" or from_mistakes(found, cue.id):
        return []
    candidate, names, rng = found.candidates[cue.id], found.class_names, np.random.default_rng(0)
    source, pools = candidate.detector.source, candidate.detector.donors
    if candidate.personal:
        pools = {label: np.flatnonzero(source.labels == label) for label in set(source.labels)}
    pulls, aspect = cue.pull_by_class, float(np.median(found.division.proposing.aspects))
    labels = sorted(pools, key=lambda k: (k not in candidate.classes, -pulls.get(names[k], 0), k))
    count = _IN_A_STRIP * (1 if cue.evidence == "edit" else 2)
    drawn = {label: rng.permutation(pools[label])[:count] for label in labels[:2]}
    return [
        Strip(names[label], [Tile(source.images[row], aspect) for row in rows])
        for label, rows in drawn.items()
    ]


def flipped(found: Discovery, cue: Cue) -> list[Strip]:
    """The first images that the model got right, and got wrong once they were given the cue."""
    trial, strips = found.outcome.trials.get(cue.id), []
    split, names = found.division.testing, found.class_names
    for flip in trial.flips if trial else ():
        label = split.labels[flip.row]
        before = tile(split, flip.row)._replace(answer=names[label])
        if found.predictions[flip.row] != label:
            before = before._replace(image=flip.control)
        after = Tile(flip.edited, before.aspect, names[flip.target], wrong=True)
        strips.append(Strip(names[label], [before, after]))
    return strips[:_FLIPS]


@dataclass(frozen=True)
class GroupCell:
    """One group in the table of groups."""

    accuracy: float
    images: int
    example: Tile | None


def group_grid(
    found: Evidence, split: Split
) -> tuple[list[str], dict[str, list[GroupCell | None]]]:
    """The values, and by class the cells, of the groups that differ most.

    A table of a few groups shows the first image of each.
    """
    assert found.groups is not None
    rates, sizes, bias = found.groups.rates, found.groups.sizes, split.by(found.attribute).bias
    means = found.groups.hits.sum(axis=1) / np.maximum(sizes.sum(axis=1), 1e-9)
    # Squared standard scores, so that a group of one image does not lead.
    surprise = sizes * (rates - means[:, None]) ** 2
    if contrast := found.differences and found.differences.contrast:
        for each in (contrast.loss, contrast.other) if contrast.excess > 0 else ():
            surprise[each.label, [each.first, each.second]] = np.inf

    def leading(scores: np.ndarray, present: np.ndarray) -> np.ndarray:
        return np.sort([at for at in np.argsort(-scores, kind="stable") if present[at]][:_SHOWN])

    rows = leading(surprise.max(axis=1), sizes.sum(axis=1) > 0)
    columns = leading(surprise[rows].max(axis=0), sizes.sum(axis=0) > 0)

    def cell(label: int, value: int) -> GroupCell | None:
        if not sizes[label, value]:
            return None
        first = ((split.labels == label) & (bias == value)).argmax()
        shown = tile(split, first) if len(rows) <= 3 else None
        return GroupCell(rates[label, value], round(sizes[label, value]), shown)

    cells = {found.class_names[label]: [cell(label, value) for value in columns] for label in rows}
    return [found.bias_names[value] for value in columns], cells
