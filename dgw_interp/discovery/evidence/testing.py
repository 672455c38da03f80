"""Testing a search's shortlist on one model, and weighing the evidence for each cue."""

from dataclasses import dataclass, field, replace
from zlib import crc32

import numpy as np

from dgw_interp.discovery.candidate import Candidate, Found, scrambled
from dgw_interp.discovery.cues.concepts import Concept
from dgw_interp.discovery.evidence import doubts
from dgw_interp.discovery.evidence.gaps import Answers, Gap, gap
from dgw_interp.discovery.evidence.trial import (
    THRESHOLD,
    Predict,
    Trial,
    best_class,
    counts,
    critical_z,
    plan,
    try_cue,
)
from dgw_interp.discovery.search import Search
from dgw_interp.messages import note
from dgw_interp.stats.intervals import Estimate
from dgw_interp.words.association import NAMED

_DESCRIBED = 100
"""The most images of a class that test a concept."""
NO_DIFFERENCE = "the classes do not differ in it"
_CROWDED_OUT = "stronger candidates were tested first"
_TOO_FEW = "too few images can be given it"
_ONE_SIDED = "too few images of a class are on one side of it"


@dataclass(kw_only=True, eq=False)
class Outcome:
    """What became of each candidate, by its id."""

    trials: dict[str, Trial] = field(default_factory=dict)
    gaps: dict[str, Gap] = field(default_factory=dict)
    """Of the cues that have no edit."""
    phrases: dict[str, int] = field(default_factory=dict)
    """For each of those, the phrase whose images were compared with the rest."""
    centres: dict[str, Estimate] = field(default_factory=dict)
    used: set[str] = field(default_factory=set)
    slight: set[str] = field(default_factory=set)
    """Those whose effect is surely there, and not shown to be large enough."""
    doubts: dict[str, str | None] = field(default_factory=dict)
    """Why each may be the class itself, now that the evidence is in."""
    describing: dict[str, str] = field(default_factory=dict)
    """For a concept that puts a suspect into words, that suspect."""
    untested: dict[str, str] = field(default_factory=dict)
    """Why not."""
    without: dict[str, Found] = field(default_factory=dict)
    """The suspects and stamps that each was tested without."""
    hiding: dict[str, Found] = field(default_factory=dict)
    """For those that were tested again, the suspects that were drawn at random meanwhile."""

    @property
    def open(self) -> list[str]:
        """The candidates that go with a class, and of which nothing is known."""
        reasons = _CROWDED_OUT, _TOO_FEW, _ONE_SIDED
        return [name for name, why in self.untested.items() if why in reasons]


class Tester:
    """One search on one model. With `like`, by the very edits that gave that outcome."""

    def __init__(
        self, search: Search, predict: Predict, answers: Answers, like: Outcome | None = None
    ) -> None:
        self.search, self.predict, self.answers, self.like = search, predict, answers, like
        left = (cue for cue in search.candidates if cue not in search.shortlist)
        self.outcome = Outcome(untested={cue.id: _why_untested(cue) for cue in left})

    def run(self) -> Outcome:
        """Edits come first, since a concept may only put one of their suspects into words."""
        edited = [cue for cue in self.search.shortlist if cue.edit]
        for number, cue in enumerate(edited, 1):
            note(f"Testing cue {number} of {len(edited)}: {cue.id}")
            self._edit(cue)
        self._look_behind_suspects()
        for cue in edited:
            if trial := self.outcome.trials.get(cue.id):
                self._conclude(
                    cue, trial.pull, trial.used, trial.pull.low > 0, self._doubt(cue, trial)
                )
        for cue in self.search.shortlist:
            if not cue.edit:
                self._compare(cue)
        return self.outcome

    def _tried(self) -> list[Candidate]:
        """The user's hypotheses stand apart, and change no other test."""
        tried = (cue for cue in self.search.shortlist if cue.id in self.outcome.trials)
        return [cue for cue in tried if cue.suspicious and not cue.asked]

    def _edit(self, cue: Candidate) -> None:
        outcome, found = self.outcome, []
        if not cue.asked:
            found = [one for one in self._tried() if one.stamped or outcome.trials[one.id].used]
            found += [one for one in self.search.stamps if one is not cue and one not in found]
        outcome.without[cue.id] = self.like.without[cue.id] if self.like else found
        if same := cue.detector.within(self._tried()):
            outcome.untested[cue.id] = f"it is the same as {same.id}"
        elif trial := self._try(cue):
            outcome.trials[cue.id] = self._of_one_class(cue, trial) or trial
        else:
            outcome.untested[cue.id] = _TOO_FEW

    def _of_one_class(self, cue: Candidate, pooled: Trial) -> Trial | None:
        """Pooling hides a cue of one class among many. So a class that stands out is tested on
        its own, with new donors, and counts if its whole interval does."""
        if pooled.used or len(cue.classes) <= 2 or not cue.suspicious:
            return None
        search, found = self.search, self.outcome.without[cue.id]
        rng = np.random.default_rng([search.seed, crc32(cue.id.encode()), 1])
        label = best_class(cue, self.predict, search.hosts, found, rng, search.rivals)
        alone = None if label is None else self._try(cue, only=label)
        return alone if alone and alone.pull.low >= THRESHOLD else None

    def _look_behind_suspects(self) -> None:
        """A stronger shortcut holds the prediction in place, and so hides a weaker one."""
        outcome = self.outcome
        suspects = [cue for cue in self._tried() if outcome.trials[cue.id].used]
        for cue in (cue for cue in self._tried() if cue.added):
            wider: Found = [s for s in suspects if s.order > cue.order and cue not in suspects]
            if wider := self.like.hiding.get(cue.id, ()) if self.like else wider:
                note(f"Testing {cue.id} again, with {wider[0].id} drawn at random")
                outcome.trials[cue.id] = self._try(cue, wider) or outcome.trials[cue.id]
                outcome.hiding[cue.id] = wider

    def _try(self, cue: Candidate, random: Found = (), only: int | None = None) -> Trial | None:
        search, without = self.search, self.outcome.without[cue.id]
        name = cue.id if only is None else f"{cue.id} {only}"
        rng, hosts = np.random.default_rng([search.seed, crc32(name.encode())]), search.hosts
        planned = plan(cue, hosts, without, rng, search.rivals, only)
        if random:
            hosts = replace(hosts, images=scrambled(hosts, random, rng, [cue, *without]))
        return try_cue(cue, self.predict, hosts, planned, without, search.z, rng, search.groups)

    def _doubt(self, cue: Candidate, trial: Trial) -> str | None:
        """A second kind of evidence can show that a followed cue is not the class itself."""
        if not trial.used:
            return cue.doubt
        if cue.centre and (centre := self._try(replace(cue, edit=cue.centre))):
            # A subject lies in the middle, so edges that count for more are no part of it.
            self.outcome.centres[cue.id] = centre.pull
            if cue.doubt != doubts.FILLS_FRAME and trial.pull.low > centre.pull.value:
                return None
        if cue.doubt in (doubts.WEAK, doubts.UNLOCATED) and cue.everywhere:
            # Real images whose labels go against the cue, and on which the model goes with it.
            label = max(trial.by_class, key=trial.by_class.__getitem__)
            found = gap(self.answers, label, cue.detector.guess(self.search.hosts) == label)
            if found and self._is_clear(found):
                return None
        return cue.doubt

    def _is_clear(self, found: Gap, tries: int = 1) -> bool:
        return counts(found.rise) and self._is_sure(found, tries)

    def _is_sure(self, found: Gap, tries: int = 1) -> bool:
        return found.z >= critical_z(tries * len(self.search.shortlist))

    def _compare(self, cue: Candidate) -> None:
        outcome, hosts, concept = self.outcome, self.search.hosts, cue.detector
        for other in self._tried():
            is_suspect = other.id in outcome.used and not outcome.doubts[other.id]
            if is_suspect and other.kind in cue.describes and {*other.classes} & {*cue.classes}:
                outcome.describing[cue.id] = other.id
                outcome.untested[cue.id] = f"it describes {other.id}"
                return
        assert isinstance(concept, Concept)
        among, nearest = self.answers.contested(concept.label, _DESCRIBED), np.full(len(hosts), -1)
        nearest[among] = concept.nearest(hosts.take(among))
        # Where these images do not say which phrase goes with the class, each is tried.
        sides = [concept.value] if concept.is_associated else range(len(concept.words))
        tried = {at: gap(self.answers, concept.label, nearest == at, among) for at in sides}
        gaps = {at: found for at, found in tried.items() if found}
        if not gaps:
            outcome.untested[cue.id] = _ONE_SIDED
            return
        outcome.phrases[cue.id], best = max(gaps.items(), key=lambda item: item[1].z)
        outcome.gaps[cue.id] = best
        clear, sure = self._is_clear(best, len(sides)), self._is_sure(best, len(sides))
        self._conclude(cue, best.rise, clear, sure, cue.doubt)

    def _conclude(
        self, cue: Candidate, effect: Estimate, used: bool, sure: bool, doubt: str | None
    ) -> None:
        small = used and not cue.faithful and effect.value < doubts.LEAST_INDIRECT
        self.outcome.doubts[cue.id] = doubt or (doubts.SMALL if small else None)
        if used or sure:
            (self.outcome.used if used else self.outcome.slight).add(cue.id)


def _why_untested(cue: Candidate) -> str:
    if cue.through:
        return f"the classes differ in it only through {', '.join(cue.through)}"
    if not cue.classes:
        return NO_DIFFERENCE
    return NAMED if cue.doubt == NAMED else _CROWDED_OUT
