"""Proposing cues on one set of images, and choosing those to test on another."""

import copy
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from typing import Self

import numpy as np

from dgw_interp.data.split import Labels, Split
from dgw_interp.discovery import cues
from dgw_interp.discovery.candidate import Candidate, Found
from dgw_interp.discovery.evidence.trial import Rivals, critical_z
from dgw_interp.discovery.sample import Locator, Sample
from dgw_interp.discovery.survey import Survey
from dgw_interp.messages import occasional_notes
from dgw_interp.words.association import NAMED

MOST_EDITED = 10
_MOST_OF_THE_CLASS = 2
"""Of the cues that plainly belong to the subject, and so cannot be shortcuts."""
_LEAST_STAMPED = 0.5
_FEWEST_MISTAKES = 10


@dataclass(frozen=True, kw_only=True, eq=False)
class Search:
    """The candidates of a data set, and the images to test them on. It holds no model."""

    survey: Survey
    proposed: Mapping[str, Sequence[Candidate]]
    """By the module that proposed them."""
    testing: Split
    rivals: Rivals | None = None

    @property
    def locator(self) -> Locator:
        """What finds the objects."""
        return self.survey.locator

    def locator_for(self, read: Found) -> Locator:
        """The quickest locator that these cues can be read with."""
        cells = any(cue.detector.reads_cells for cue in read)
        return self.locator if cells else self.locator.without_cells()

    @cached_property
    def hosts(self) -> Sample:
        """The images that the cues are tested on."""
        locator = self.locator_for([*self.shortlist, *self.stamps])
        return locator.look(self.testing.images, self.testing.labels)

    @property
    def groups(self) -> Labels | None:
        """Hosts that share a number are not independent."""
        return self.testing.group_ids

    @property
    def seed(self) -> int:
        """Of every random choice."""
        return self.survey.seed

    @property
    def proposing(self) -> int:
        """How many images proposed the candidates."""
        return len(self.survey.sample)

    @property
    def sought(self) -> set[str]:
        """The kinds that were looked for."""
        return {kind for one in cues.PROPOSERS.values() for kind in one.kinds(self.survey)}

    @cached_property
    def candidates(self) -> list[Candidate]:
        """All of them, each with its id."""
        numbers: Counter[str] = Counter()
        copies = (copy.copy(cue) for made in self.proposed.values() for cue in made)
        ranked = sorted(copies, key=lambda cue: (cue.order, -cue.detector.association))
        for cue in ranked:
            numbers[cue.kind] += 1
            numbered = cue.most > 1 or numbers[cue.kind] > 1
            cue.id = cue.name or (f"{cue.kind}-{numbers[cue.kind]}" if numbered else cue.kind)
        return ranked

    def with_mistakes(self, predictions: Labels) -> Self:
        """With the candidates that a model's mistakes on the proposing images suggest.

        Where the images are balanced, no cue goes with a class, but the mistakes still go with the
        cue that the model follows. So a kind that found nothing tries them, by a stricter standard.
        """
        if not (mistakes := _of_mistakes(self.survey, predictions)):
            return self
        proposed = dict(self.proposed)
        for name, proposer in _proposers(mistakes).items():
            own = proposed.get(name, ())
            settled = {cue.kind for cue in own if cue.classes and cue.suspicious}
            if not settled or any(cue.kind not in settled for cue in own if cue.most == 1):
                new = [cue for cue in proposer.propose(mistakes) if cue.classes and cue.suspicious]
                new = [cue for cue in new if cue.kind not in settled and not cue.asked]
                replaced = {cue.kind for cue in new if cue.most == 1}
                proposed[name] = new + [cue for cue in own if cue.kind not in replaced]
        return replace(self, proposed=proposed)

    @cached_property
    def shortlist(self) -> list[Candidate]:
        """Those that are tested, in order. The model's answers to edits play no part in this."""

        def priority(cue: Candidate) -> tuple[object, ...]:
            return not cue.suspicious, cue.doubt is not None, -cue.detector.association

        taken: Counter[str] = Counter()
        chosen = [cue for cue in self.candidates if cue.asked]
        for cue in sorted(self.candidates, key=priority):
            kind, most = (cue.kind, cue.most) if cue.suspicious else ("", _MOST_OF_THE_CLASS)
            room = taken[kind] < most and (cue.edit is None or taken["edits"] < MOST_EDITED)
            if cue.classes and room and not cue.asked and cue.doubt != NAMED:
                taken.update([kind, *["edits"] * bool(cue.edit)])
                chosen.append(cue)
        return sorted(chosen, key=lambda cue: (not cue.suspicious, cue.order))

    @property
    def stamps(self) -> list[Candidate]:
        """The marks that were plainly added to the images of a class, on the shortlist or not."""
        stamped = (cue for cue in self.candidates if cue.stamped)
        return [cue for cue in stamped if cue.detector.association >= _LEAST_STAMPED]

    @property
    def z(self) -> float:
        """The half-width of every pull's interval, in standard errors."""
        return critical_z(len(self.shortlist))


def _proposers(survey: Survey) -> dict[str, cues.Proposer]:
    return {name: one for name, one in cues.PROPOSERS.items() if one.kinds(survey)}


def propose(survey: Survey, testing: Split) -> Search:
    """Every kind's candidates, from the images and their classes alone."""
    proposers, say = _proposers(survey), occasional_notes()
    proposed: dict[str, list[Candidate]] = {}
    for name, proposer in proposers.items():
        say(f"Proposing cues: {len(proposed)} of {len(proposers)} kinds done")
        proposed[name] = proposer.propose(survey)
    search = Search(survey=survey, proposed=proposed, testing=testing)
    suspicious = [cue for cue in search.shortlist if cue.suspicious]
    for cue in chain(*proposed.values()):
        narrower = [other for other in suspicious if other.order < cue.order]
        cue.detector.apart_from(narrower, cue, survey)
    return replace(search)  # Without its copies of the candidates as they were.


def _of_mistakes(survey: Survey, predictions: Labels) -> Survey | None:
    """The misclassified images, each labelled with what the model took it for."""
    wrong = (predictions != survey.sample.labels) & np.isin(predictions, survey.classes)
    common = np.flatnonzero(np.bincount(predictions[wrong], minlength=1) >= _FEWEST_MISTAKES)
    if len(common) < 2:
        return None
    rows = np.flatnonzero(wrong & np.isin(predictions, common))
    sample = replace(survey.sample.take(rows), labels=predictions[rows])
    groups = None if survey.groups is None else survey.groups[rows]
    stricter = replace(survey, least_auc=0.85, least_z=4.0)
    return replace(stricter, sample=sample, groups=groups, files=(), of_mistakes=True)
