"""How a contrast goes with the classes, and whether it may be the class itself."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float

from dgw_interp.data.lazy import Source
from dgw_interp.data.split import Labels
from dgw_interp.words.contrasts import Contrast
from dgw_interp.words.siglip import SigLIP

ALWAYS_AGREES = "it nearly always agrees with the class"
UNNAMED = "it mostly agrees with the class, whose name does not say what it is"
NAMED = "it means what the name of the class means"
LEAST_DIFFERENCE = 0.3
"""In the share of images, which is a ROC area of 0.65, as for other cues."""
_MOSTLY, NEARLY_ALWAYS = 0.7, 0.95
_SAME_MEANING = 0.9
"""The correlation, over the images, from which a class's name and a phrase say the same."""


class Association:
    """The phrase of a contrast whose share differs most between one class and the others.

    `known` lists the classes that have images, and `least_z` says how sure a difference must be.
    """

    def __init__(
        self,
        contrast: Contrast,
        model: SigLIP,
        images: Source,
        labels: Labels,
        known: Labels,
        least_z: float,
    ) -> None:
        self.contrast, self._model, self._images = contrast, model, images
        self.words, self._scores = list(contrast.values), self.logits(images)
        shown = self._scores.argmax(1)[:, None] == np.arange(len(self.words))
        member = labels[:, None] == known
        self.shares = np.stack([shown[side].mean(0) for side in member.T])
        """By class, among the `known`, and phrase."""
        rest = np.stack([shown[~side].mean(0) for side in member.T])
        common, sizes = shown.mean(0), member.sum(0)[:, None]
        error = np.sqrt(common * (1 - common) * len(labels) / sizes / (len(labels) - sizes))
        # One more standard error than other cues need, since many phrases and classes are tried.
        self._sure = self.shares - rest >= np.maximum(LEAST_DIFFERENCE, (least_z + 1) * error)
        ranking = (self.shares - rest).round(6) + self._sure + 1e-7 * self.shares
        at, self.value = np.unravel_index(ranking.argmax(), ranking.shape)
        self.label, self._known = int(known[at]), known
        self.share, self.share_of_others = self.shares[at, self.value], rest[at, self.value]
        self.association = float(self.share - self.share_of_others)
        self.is_associated = bool(self._sure.any())

    def logits(self, images: Source) -> Float[np.ndarray, "image phrase"]:
        """The log-odds that each of its phrases is each image's caption."""
        return self._model.logits(images, list(self.contrast.values.values()))

    def is_named(self, class_names: Sequence[str]) -> bool:
        """Whether the class's name tells the images apart just as its phrase does."""
        others = [k for k in self._known.tolist() if k != self.label][:20]
        names = [class_names[k].replace("_", " ").replace("-", " ") for k in (self.label, *others)]
        named = self._model.logits(self._images, [f"a photo of {name}" for name in names])
        phrase = self._scores[:, self.value] - np.delete(self._scores, self.value, 1).mean(1)
        return bool(np.corrcoef(named[:, 0] - named[:, 1:].mean(1), phrase)[0, 1] >= _SAME_MEANING)

    def doubt(self, class_names: Sequence[str]) -> str | None:
        """Why the phrase may be the class itself, if it may."""
        if self.is_named(class_names):
            return NAMED
        if self.association >= NEARLY_ALWAYS:
            return ALWAYS_AGREES
        unnamed = sum(map(str.isalpha, class_names[self.label])) < 2
        return UNNAMED if unnamed and self.association >= _MOSTLY else None
