"""Why a cue that a model follows may be the class itself. Such a cue is `used`, and no suspect."""

from dgw_interp.discovery.detectors import Detector
from dgw_interp.discovery.locators import SMALL as SMALL_SIDE
from dgw_interp.discovery.survey import Survey

CLEAR = 0.6
"""A weaker association may come from parts of the object, where a cue cannot leave those out."""
LEAST_INDIRECT = 0.2
"""A rough edit moves a little of the object, and real images differ in more than the cue. Either
shows some effect on any model, so a suspect needs more than the least that counts as followed."""
ON_OBJECT = "it lies on the object"
FILLS_FRAME = "the subjects of these images fill the frame"
WEAK = "the classes differ little in it, so the edit may have moved parts of the object"
ONLY_DIFFERENCE = "nothing else in the images tells the classes apart"
SMALL = "the effect is small enough to have another cause"
UNLOCATED = "no object was located, so the edges may show it too"


def without_object(detector: Detector, survey: Survey) -> str | None:
    """The doubt about a cue that was read from the edges of images with no located object.

    Nature does not change a file's format or shape. Where those differ, so do the sources, and a
    difference in how the pictures look is put down to that.
    """
    if survey.fills_frame:
        return FILLS_FRAME
    if survey.other_source(detector.classes):
        return None
    if survey.fills_frame is None and max(survey.sample.size) > SMALL_SIDE:
        return UNLOCATED
    return WEAK if detector.association < CLEAR else None
