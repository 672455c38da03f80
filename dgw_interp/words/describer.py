"""What kind of pictures a data set holds, and which contrasts apply to them."""

from functools import cached_property

import numpy as np

from dgw_interp.data.lazy import Source
from dgw_interp.words.contrasts import CONTRASTS, KINDS, Contrast
from dgw_interp.words.siglip import SigLIP

DESCRIBED, IN_CLASS = 180, 25
"""How many images show whether a contrast goes with a class: in all, and at least of each class."""
_LOOKED_AT = 48
_COMMON = 1 / 3
"""The share of the images from which a kind of picture counts."""
_LEAST_LOGIT = -9
"""SigLIP gives a phrase that has nothing to do with an image from -10 to -16."""


class Describer:
    """A SigLIP model, with what it makes of some images of a data set."""

    def __init__(self, model: SigLIP, images: Source) -> None:
        places = np.linspace(0, len(images) - 1, _LOOKED_AT).astype(int)
        self.model, self._images = model, images[np.unique(places)]

    @cached_property
    def _kinds(self) -> np.ndarray:
        listed = [(kind, phrase) for kind, phrases in KINDS.items() for phrase in phrases]
        kinds, phrases = zip(*listed, strict=True)
        return np.array(kinds)[self.model.logits(self._images, phrases).argmax(1)]

    def are(self, *kinds: str) -> bool:
        """Whether many of the images are of these kinds."""
        return bool(np.isin(self._kinds, kinds).mean() >= _COMMON)

    @cached_property
    def contrasts(self) -> list[Contrast]:
        """The shipped contrasts that apply. One that does not would still split the classes."""
        return [one for one in CONTRASTS if self.are(*one.kinds) and self.fits(one)]

    def fits(self, contrast: Contrast) -> bool:
        """Whether most images have a phrase that could at all be their caption."""
        logits = self.model.logits(self._images, list(contrast.values.values()))
        return bool(np.median(logits.max(1)) >= _LEAST_LOGIT)
