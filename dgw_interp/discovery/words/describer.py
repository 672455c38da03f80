"""The images of a search that are put into words."""

from dgw_interp.discovery.sample import Sample
from dgw_interp.stats.folds import first_of_each
from dgw_interp.words import describer
from dgw_interp.words.siglip import SigLIP


class Describer(describer.Describer):
    """A SigLIP model, with what it makes of some of the images that propose cues."""

    def __init__(self, model: SigLIP, sample: Sample) -> None:
        each = max(describer.IN_CLASS, describer.DESCRIBED // len(set(sample.labels)))
        self.sample = sample.take(first_of_each(sample.labels, each))
        """The images that propose concepts. They cost more here than in any other model."""
        super().__init__(model, self.sample.images)
