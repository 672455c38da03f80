"""Refitting a last layer so that it has no use for a cue."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from dgw_interp.data import Split
from dgw_interp.data.lazy import Source
from dgw_interp.data.split import Labels
from dgw_interp.models.base import Subject
from dgw_interp.repairing.examples import from_field
from dgw_interp.repairing.shortcuts import Shortcut
from dgw_interp.stats.logistic import PENALTY, balanced, fit_linear, recentre

PAIRING = 0.03
_FIRM = 0.4
"""The penalty on the weights, times the number of classes. Under a light one, the layer learns the
few images that contradict the cue by heart, and follows the cue on all others."""


class Fit(NamedTuple):
    """The settings of one new last layer."""

    strength: float
    """By how much the shortcut's own log-probabilities are multiplied. At 0 it is left in."""
    penalty: float
    recentred: bool = True
    """Whether the intercepts are refitted alone. A class that the shortcut always gives away is
    otherwise neglected, but this brings back some of the training images' bias."""


def fits(shortcut: Shortcut | None, classes: int) -> list[Fit]:
    """The settings to choose among, starting with those to take where nothing can choose.

    A strength of 1 is right for a reader that sees all of the shortcut and nothing else.
    """
    firm = _FIRM / classes
    if shortcut is None:
        return [Fit(0, firm)]
    first = 0.5 if shortcut.is_rough else 1
    others = [Fit(strength, firm, recentred=False) for strength in (0.5, 1, 1.5)]
    return [Fit(first, firm), *others, Fit(first, PENALTY)]


class LastLayer:
    """A model's features on the training images and on edits of some, for any number of fits."""

    def __init__(
        self,
        subject: Subject,
        old: nn.Linear,
        shortcut: Shortcut | None,
        train: Split,
        rng: np.random.Generator,
    ) -> None:
        self.subject, self.old, self.classes = subject, old, len(train.class_names)
        self.features, self.labels = self._read(train.source), torch.tensor(train.labels)
        self.offsets = shortcut.offsets() if shortcut else torch.zeros(len(train), self.classes)
        pairs = [
            (torch.from_numpy(rows), self._read(edited), self._read(control))
            for rows, edited, control in (shortcut.pairs(rng) if shortcut else ())
        ]
        nothing = self.labels[:0], self.features[:0], self.features[:0]
        self.rows, self.edited, control = map(torch.cat, zip(nothing, *pairs, strict=True))
        self.differences = self.edited - control

    def _read(self, images: Source) -> Tensor:
        return torch.from_numpy(self.subject.output("head_input", images))

    def fit(self, settings: Fit, field: Split | None = None) -> nn.Linear:
        """A new last layer.

        The cue's own log-probabilities are added to the logits while fitting, so that following the
        cue earns nothing, and whatever an edit of the cue does to the logits is penalised.
        """
        strength, weights = settings.strength, balanced(self.labels) / self.classes
        parts = [(self.features, self.labels, weights, strength * self.offsets)]
        if field:
            taught, labels = from_field(field), torch.tensor(field.labels)
            parts.append((self._read(field.source), labels, taught.weights, taught.offsets))
        features, labels, weights, offsets = map(torch.cat, zip(*parts, strict=True))
        head = fit_linear(
            features,
            labels,
            self.classes,
            weights=weights,
            offset=offsets,
            penalty=settings.penalty,
            differences=self.differences if strength else None,
            pairing=PAIRING,
            intercept=self.old.bias is not None,
        )
        if settings.recentred and head.bias is not None and not field:
            recentre(head, features, labels)
        return head

    @cached_property
    def control(self) -> nn.Linear:
        """The same fit with the cue left in."""
        return self.fit(Fit(0, PENALTY))

    @torch.no_grad()
    def predictions(self, head: nn.Linear, images: Source) -> Labels:
        """What the model would say with this head."""
        return head(self._read(images)).argmax(1).numpy()

    @torch.no_grad()
    def lost(self, head: nn.Linear) -> float | None:
        """How much less accurate it is on edited images than the old head was on them unedited."""
        if not len(self.rows):
            return None
        was, now = self.old(self.features[self.rows]).argmax(1), head(self.edited).argmax(1)
        labels = self.labels[self.rows]
        return float((was == labels).float().mean() - (now == labels).float().mean())
