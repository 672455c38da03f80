"""Views of a split: sets of measures that should say nothing about an image's class."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

_MOST_VALUES = 100


@dataclass(frozen=True, eq=False)
class Measure:
    """One number for each image, and words for the images on either side of a threshold."""

    values: np.ndarray
    low: str
    """Completes "40% of the images ...". In a measure that is a number, {} is the threshold."""
    high: str
    plainness: float = 0
    """How much weaker than another measure it may be, and still be the one that is described."""
    quality: str = ""
    """For pixels: `lightness`, `hue` or `contrast`."""

    def words(self, threshold: float, above: bool) -> str:
        """What is true of the images above `threshold`, or of those at or below it."""
        words = self.high if above else self.low
        if self.values.dtype == bool:
            return words
        return words.format(f"{threshold:,.0f}" if abs(threshold) >= 100 else f"{threshold:.3g}")


@dataclass(frozen=True, eq=False)
class View:
    """The measures of one thing, such as the corners."""

    name: str
    measures: Sequence[Measure]
    content: bool = False
    """Whether it depends on what the picture shows, and so always tells a little of the class."""
    shown: Sequence[str] = ()
    """Each image's value in a word or two, for a figure."""
    middle: Sequence[Measure] = ()
    """The same measures, taken in the middle of each image."""
    scenery: bool = False
    """Whether the images have no subject in the middle, as landscapes and textures have none."""
    caution: str = ""
    """Why a finding here may be the class itself."""


def categories(values: Sequence[str], has: str, lacks: str) -> list[Measure]:
    """A yes-or-no measure for each of the commonest values, which stands for {} in the words."""
    array, counts = np.array(values), Counter(values)
    commonest = sorted(counts, key=lambda value: (-counts[value], value))[:_MOST_VALUES]
    return [
        Measure(array == value, lacks.replace("{}", value), has.replace("{}", value), 0.05)
        for value in commonest
    ]
