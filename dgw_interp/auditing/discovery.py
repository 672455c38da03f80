"""The part that `discover` plays in an audit."""

from collections.abc import Collection, Iterator
from dataclasses import replace

import numpy as np

from dgw_interp.auditing.groupings import Group, Grouping
from dgw_interp.auditing.verdict.rules import Verdict, shortcut
from dgw_interp.data import Split
from dgw_interp.data.split import evenly
from dgw_interp.discovery.candidate import Candidate
from dgw_interp.discovery.cues.concepts import Concept
from dgw_interp.discovery.cues.patches import Patch
from dgw_interp.discovery.locators import ByPosition, ByTokens
from dgw_interp.discovery.result import Discovery
from dgw_interp.discovery.sample import Locator
from dgw_interp.stats.intervals import rate

_READ, _READ_BY_NETWORK = 5000, 300
"""The most images in which a cue is read, and the most if that takes a pretrained network."""


def unasked(split: Split) -> str | None:
    """Why an audit leaves it out unless it is named."""
    return split.repaint and "The bias of these images was planted, so it is known."


def verdict(found: Discovery) -> Verdict:
    """`shortcut` if there is a suspect. Finding none clears nothing."""
    reason = " ".join([found.summary, *found.remarks, *filter(None, [found.obstacle])])
    if not found.suspects:
        headline = "No shortcut found among the cues tried"
        remedy = "To test another attribute, label it and name it with --bias-column."
        if found.borderline:
            headline = f"May lean on {found.borderline[0].description}"
            remedy = "To settle it, label that attribute and name it with --bias-column."
        return Verdict("inconclusive", headline, f"{reason} {remedy}", remedy=remedy)
    cue = found.suspects[0]
    change, only = f"{100 * cue.effect:.0f} in 100 answers", f"“{cue.classes[0]}”"
    if cue.evidence == "groups":
        cost = f"Among images of one class, this cue turns about {change} into {only}."
    elif cue.classes[1:]:
        cost = f"Taking this cue alone from another class turns {change} into that class."
    else:
        cost = f"Adding this cue alone to an image that lacks it turns {change} into {only}."
    verdict = shortcut(cue.interval[0], reason, cost, cue.description)
    if cue.evidence == "groups":
        verdict = replace(verdict, headline=f"Seems to lean on {cue.description}")
    return replace(verdict, cue=cue.description, figure=found.stem)


def from_mistakes(found: Discovery, name: str) -> bool:
    """Whether the cue's reader was fitted to the model's own mistakes.

    Such a reader may single out the images that the model gets wrong, so it makes no groups.
    """
    detector = found.candidates[name].detector
    return not isinstance(detector, Concept) and detector.source is not found.search.survey.sample


def _is_readable(found: Discovery, name: str) -> bool:
    """Nothing reads a user's own edit in an image."""
    cue = found.candidates.get(name)
    return bool(cue and cue.classes and cue.kind != "edit" and not from_mistakes(found, name))


def locator_of(found: Discovery, cue: Candidate) -> Locator:
    """The quickest that the cue can be read with."""
    return ByPosition() if isinstance(cue.detector, Concept) else found.search.locator_for([cue])


def is_slow(found: Discovery, cue: Candidate) -> bool:
    """Whether reading the cue takes a pretrained network."""
    return isinstance(cue.detector, Concept) or isinstance(locator_of(found, cue), ByTokens)


def groupings(
    found: Discovery, split: Split, limit: int | None, also: Collection[str] = ()
) -> Iterator[Grouping]:
    """The groups of each suspect, and of the cues in `also`. They come from the pixels alone."""
    searched = np.flatnonzero(np.isin(split.labels, found.search.survey.classes))
    for name in dict.fromkeys([*(cue.id for cue in found.suspects), *also]):
        if not (len(searched) and _is_readable(found, name)):
            continue
        cue = found.candidates[name]
        most = limit or (_READ_BY_NETWORK if is_slow(found, cue) else _READ)
        rows = np.sort(evenly(np.random.default_rng(0).permutation(searched), split.labels, most))
        pieces = locator_of(found, cue).pieces(split.take(rows))
        member = np.full(len(split), -1)
        member[rows] = 2 * split.labels[rows] + np.concatenate(
            [cue.detector.disagrees(piece) for piece in pieces]
        )
        yield Grouping(
            kind="cue",
            name=name,
            about=cue.phrase,
            groups=tuple(_groups(cue, split.class_names)),
            member=member,
            personal=cue.personal,
        )


def cue_shift(found: Discovery, test: Split, field: Split) -> str | None:
    """A sentence on the first suspect in the field, if it is clearly more or less common there."""
    if not (found.suspects and _is_readable(found, found.suspects[0].id)):
        return None
    cue, shares = found.candidates[found.suspects[0].id], []
    for split in (test, field):
        split = split.sample(_READ_BY_NETWORK if is_slow(found, cue) else _READ)
        pieces = locator_of(found, cue).pieces(split)
        guesses = np.concatenate([cue.detector.guess(piece) for piece in pieces])
        shares.append([rate(guesses == label, groups=split.group_ids) for label in cue.classes])
    label, before, after = max(
        zip(cue.classes, *shares, strict=True), key=lambda row: abs(row[1].value - row[2].value)
    )
    if max(before.low, after.low) <= min(before.high, after.high):
        return None
    return (
        f"The cue that it follows, {cue.phrase}, points to “{found.class_names[label]}” in "
        f"{after.value:.0%} of the field images, against {before.value:.0%} of the test images."
    )


def _groups(cue: Candidate, names: tuple[str, ...]) -> Iterator[Group]:
    """For each class, its images that agree with the cue and those that do not."""
    detector = cue.detector
    against, labels = detector.disagrees(detector.source), detector.source.labels
    for label, name in enumerate(names):
        if isinstance(detector, Concept):
            words = list(detector.words)
            own = words.pop(detector.value)
            other = f"that do not show {own}" if words[1:] else f"that show {words[0]}"
            sides = [f"that show {own}", other][:: 1 if label in cue.classes else -1]
        elif isinstance(detector, Patch):
            sides = [f"with {cue.phrase}", f"without {cue.phrase}"]
            sides = sides[:: 1 if label in cue.classes else -1]
        else:
            other = f"“{names[1 - label]}”" if len(names) == 2 else "another class"
            sides = [f"that are typical in {cue.phrase}", f"that resemble {other} in {cue.phrase}"]
        share = float(against[labels == label].mean()) if label in labels else None
        yield Group(name, sides[0], False, None if share is None else 1 - share)
        yield Group(name, sides[1], True, share)
