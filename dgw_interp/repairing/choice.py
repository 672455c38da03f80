"""Which of a search's cues a repair removes."""

from collections.abc import Sequence

from dgw_interp.data import Dataset, Split
from dgw_interp.discovery import finding
from dgw_interp.discovery.candidate import Candidate
from dgw_interp.discovery.result import Discovery
from dgw_interp.discovery.search import Search
from dgw_interp.discovery.settings import Settings
from dgw_interp.errors import DGWError, unknown
from dgw_interp.messages import note
from dgw_interp.models.adapt.compatibility import prepare
from dgw_interp.models.base import Subject


def discovered(
    subject: Subject,
    data: Dataset,
    found: Discovery | None,
    named: Sequence[str],
    settings: Settings,
) -> tuple[Discovery, list[Candidate]]:
    """The search, and the cues of it that are to be removed."""
    predict = finding.predictor(subject)
    if found is None:
        found = finding.discovered(subject, data, settings)
    elif not isinstance(found, Discovery):
        raise DGWError("repair takes the result of discover, or the names of cues as cues=[...].")
    elif (found.class_names, found.search.hosts.size) != _shape(prepare(subject, data.train, data)):
        raise DGWError(
            f"Those cues were found in {found.origin.data}, whose classes or image size are not "
            f"those of {data.name}. Discover and repair with the same data."
        )
    elif (predict(found.division.testing.images) != found.predictions).mean() > 0.01:
        note(f"Those cues were tested on another model, so they are tested on {subject.name}")
        found = finding.tested(found.search, found.division, data, subject)
    if named:
        return found, _chosen(found.search, named)
    chosen = [found.candidates[cue.id] for cue in found.suspects]
    if any(cue.kind == "mark" for cue in chosen):  # A new head would turn to the other stamps.
        for cue in found.search.stamps:
            if cue not in chosen and not cue.detector.within(chosen):
                chosen.append(cue)
    return found, chosen


def _shape(split: Split) -> tuple[tuple[str, ...], tuple[int, ...]]:
    return split.class_names, split.size


def _chosen(search: Search, named: Sequence[str]) -> list[Candidate]:
    candidates = search.candidates
    chosen: dict[str, Candidate] = {}
    for name in named:
        matches = [cue for cue in candidates if name in (cue.id, cue.kind)]
        if not matches and name == "background":
            raise DGWError(f"The background cannot be removed here: {search.locator.no_object}.")
        if not matches:
            raise unknown("cue", name, [cue.id for cue in candidates])
        for cue in [cue for cue in matches if cue.classes] or matches:
            if not cue.classes:
                raise DGWError(
                    f"The classes of the training images do not differ in {cue.id}, so nothing "
                    "says which way it would mislead. Name a cue that `discover` lists as tested."
                )
            chosen[cue.id] = cue
    return list(chosen.values())
