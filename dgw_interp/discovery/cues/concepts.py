"""Cues in words, such as "a photo of a man". No edit moves them, so real images are compared."""

from collections.abc import Sequence

import numpy as np
import torch
from jaxtyping import Bool

from dgw_interp.data.split import Labels
from dgw_interp.discovery.candidate import Candidate
from dgw_interp.discovery.detectors import Detector, Evidence
from dgw_interp.discovery.sample import Sample
from dgw_interp.discovery.survey import Survey
from dgw_interp.words.association import Association
from dgw_interp.words.contrasts import Contrast, own_contrast


class Concept(Association, Detector):
    """Reads a contrast, as the phrase that goes most with one class."""

    def __init__(self, contrast: Contrast, survey: Survey) -> None:
        assert survey.describer is not None
        self.source, model = survey.describer.sample, survey.describer.model
        labels, known = self.source.labels, survey.classes
        super().__init__(contrast, model, self.source.images, labels, known, survey.least_z)
        self.classes = [self.label] if self.is_associated or not contrast.kinds else []
        usual = self.shows(self.source) == (labels == self.label)
        self.donors = {
            k: np.flatnonzero(usual & (labels == k)) for k in set(labels[usual].tolist())
        }

    @property
    def traits(self) -> dict[int, str]:
        """The classes whose images mostly show a phrase that those of the others show less."""
        best = (self.shares * self._sure).argmax(1)
        return {
            int(label): f"mostly {self.words[best[at]]}"
            for at, label in enumerate(self._known)
            if self._sure[at, best[at]] and self.shares[at, best[at]] > 0.5
        }

    def nearest(self, sample: Sample) -> Labels:
        """The number of each image's phrase."""
        return (self._scores if sample is self.source else self.logits(sample.images)).argmax(1)

    def shows(self, sample: Sample) -> Bool[np.ndarray, " image"]:
        """Which images take the class's phrase."""
        return self.nearest(sample) == self.value

    def evidence(self, sample: Sample) -> Evidence:
        return torch.eye(len(self.words))[self.nearest(sample)]

    def guess(self, sample: Sample) -> Labels:
        return np.where(self.shows(sample), self.label, -1)

    def values(self, sample: Sample, class_names: Sequence[str]) -> list[str]:
        return [self.words[at].strip("“”") for at in self.nearest(sample)]


def kinds(survey: Survey) -> tuple[str, ...]:
    """Where there are words that apply."""
    return ("concept",) * bool(survey.describer and not survey.of_mistakes and _contrasts(survey))


def _contrasts(survey: Survey) -> list[Contrast]:
    assert survey.describer is not None
    asked = [own_contrast(survey.settings.concept)] if survey.settings.concept else []
    return asked + survey.describer.contrasts


def propose(survey: Survey) -> list[Candidate]:
    """A candidate for each contrast."""
    return [_candidate(Concept(contrast, survey), survey) for contrast in _contrasts(survey)]


def _candidate(concept: Concept, survey: Survey) -> Candidate:
    assert survey.describer is not None
    contrast = concept.contrast
    doubt = concept.doubt(survey.class_names) if concept.classes else None
    return Candidate(
        kind="concept",
        name=f"concept-{contrast.name}",
        phrase=contrast.about,
        order=60,
        most=3,
        detector=concept,
        traits=concept.traits,
        guessed=True,
        personal=list(contrast.kinds) == ["person"]
        or (not contrast.kinds and survey.describer.are("person")),
        describes=tuple(contrast.describes),
        asked=not contrast.kinds,
        doubt=doubt,
    )
