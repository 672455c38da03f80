"""What is known of a data set before any cue is proposed."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from dgw_interp.data.split import Labels
from dgw_interp.discovery.sample import Locator, Sample
from dgw_interp.discovery.settings import Settings
from dgw_interp.discovery.words.describer import Describer


class FileDifference(NamedTuple):
    """A way in which the files of some classes differ, as those of different sources do."""

    view: str
    classes: list[int]
    description: str
    strength: float
    """1 if it tells those classes from the others without a mistake."""


@dataclass(frozen=True, kw_only=True)
class Survey:
    """What cues are proposed from."""

    sample: Sample
    class_names: tuple[str, ...]
    locator: Locator
    settings: Settings = field(default_factory=Settings)
    groups: Labels | None = None
    """Images that share a number are not independent."""
    describer: Describer | None = None
    words: str | None = None
    """The name of the model that was to describe the images."""
    files: tuple[FileDifference, ...] = ()
    of_mistakes: bool = False
    """Whether the sample holds a model's mistakes, labelled with its predictions."""
    least_auc: float = 0.65
    least_z: float = 3.0
    """A cue goes with a class if it ranks the class's images first this well, and this surely."""

    @property
    def seed(self) -> int:
        """Of every random choice."""
        return self.settings.seed

    @property
    def classes(self) -> np.ndarray:
        """The classes that have images."""
        return np.unique(self.sample.labels)

    @property
    def not_loaded(self) -> tuple[str, ...]:
        """The networks that the search should have had, and went without."""
        return self.locator.not_loaded + (
            (self.words,) if self.words and not self.describer else ()
        )

    @property
    def fills_frame(self) -> bool | None:
        """Whether the subjects reach the edges, as scenes and textures do, if that is known."""
        return None if self.describer is None else self.describer.are("scene", "surface")

    def other_source(self, classes: list[int]) -> bool:
        """Whether the files of any of these classes differ from those of the others."""
        return any(set(classes) & set(one.classes) for one in self.files)
