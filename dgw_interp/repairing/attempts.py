"""Making repairs in order of their cost, and choosing one on validation images."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np
from torch import nn

from dgw_interp.data import Dataset, Split
from dgw_interp.discovery.finding import predictor
from dgw_interp.errors import DGWError
from dgw_interp.messages import note
from dgw_interp.models.base import Subject
from dgw_interp.models.seen import why_seen
from dgw_interp.repairing import examples
from dgw_interp.repairing.finetune import finetuned, has_stages, is_small
from dgw_interp.repairing.head import Fit, LastLayer, fits
from dgw_interp.repairing.judging import Comparison
from dgw_interp.repairing.shortcuts import Shortcut
from dgw_interp.stats.folds import stratified_folds
from dgw_interp.stats.logistic import FOLDS

Layers = Literal["auto", "last", "stages", "all"]
_WIDEST = 8192
"""Refitting holds several square matrices of this side, and decomposes one."""
_LACKING = {True: 0.05, False: 0.1}
"""For a small model and a large one, the accuracy that a new last layer may still lose against the
cue before more is trained."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Attempt:
    """One repaired copy, and how it compares with the original on validation images."""

    layers: str
    subject: Subject
    validation: Comparison | None
    fit: Fit

    @property
    def harms(self) -> bool:
        """Whether validation shows that."""
        return bool(self.validation and self.validation.rules_out)

    def beats(self, earlier: "Attempt") -> bool:
        """Where validation cannot rank the two, the one that was tried for want of the other."""
        own, other = self.validation, earlier.validation
        if self.harms != earlier.harms:
            return earlier.harms
        if own and other and own.can_tell:
            return own.merit > other.merit
        return not (own and other and replace(own, old=other.new).rules_out)

    def to_dict(self) -> dict[str, Any]:
        """As JSON types."""
        judged = self.validation and self.validation.to_dict()
        return {"layers": self.layers, **self.fit._asdict(), "validation": judged}


def old_head(subject: Subject, train: Split) -> nn.Linear | str:
    """The last layer, or why it cannot be refitted."""
    try:
        head = subject.head(subject.pixels(train.source[:3]))
    except DGWError as error:
        return str(error)
    if head.in_features > _WIDEST:
        return (
            f"The last layer of {subject.name} reads {head.in_features:,} features, and "
            f"one of at most {_WIDEST:,} can be refitted."
        )
    return head


@dataclass(frozen=True, kw_only=True, eq=False)
class Repairer:
    """Repairs one model against a shortcut, with images from the field, or both."""

    subject: Subject
    head: nn.Linear | None
    shortcut: Shortcut | None
    named: bool
    """Whether the user chose the shortcut, so that only harm is a reason to leave it in."""
    data: Dataset
    train: Split
    validation: Split
    field: Split | None
    steps: int | None
    lr: float | None
    seed: int

    def attempts(self, layers: Layers) -> tuple[list[Attempt], Attempt]:
        """All that were made, and the best. Test images play no part."""
        depth, made = self._depth if layers == "auto" else layers, list[Attempt]()
        first, *others = fits(self.shortcut, len(self.train.class_names))
        if self.head is None or layers == "all":
            return [only := self._tuned(depth, self.subject, first)], only
        note("Refitting the last layer")
        made.append(best := self._refitted(first))
        if self.field and self.shortcut:
            # The field's images teach by themselves, and removing a shortcut has its price.
            helped = best.validation and best.validation.judgement == "helped"
            if best.harms or not (helped or self.named):
                made.append(best := self._refitted(first._replace(strength=0)))
        else:
            can_rank = best.validation and best.validation.can_tell
            for settings in others if can_rank else others[-1:] * best.harms:
                made.append(other := self._refitted(settings))
                best = other if other.beats(best) else best
        if layers == "stages":
            return [only := self._tuned(depth, best.subject, best.fit)], only
        if layers == "auto" and self._lacks(best):
            note("A last layer does not seem to be enough.")
            start = best.subject if depth == "stages" else self.subject
            made.append(other := self._tuned(depth, start, best.fit))
            best = other if other.beats(best) else best
        return made, best

    @cached_property
    def _depth(self) -> str:
        return "stages" if not is_small(self.subject) and has_stages(self.subject) else "all"

    @cached_property
    def _last_layer(self) -> LastLayer:
        assert self.head is not None
        rng = np.random.default_rng(self.seed)
        return LastLayer(self.subject, self.head, self.shortcut, self.train, rng)

    def _with_head(self, head: nn.Linear) -> Subject:
        return self.subject.with_head(head, self.subject.pixels(self.train.source[:3]))

    def _refitted(self, settings: Fit) -> Attempt:
        fixed = self._with_head(self._last_layer.fit(settings, self.field))
        judged = self.compared(self.validation, fixed)
        return Attempt(layers="last", subject=fixed, validation=judged, fit=settings)

    def _lacks(self, best: Attempt) -> bool:
        """Whether a new last layer does far worse against the cue than the model did with it.

        The other labels of a model with a target would be moved by anything deeper.
        """
        label = getattr(self.subject, "label", None)
        if (
            self.field
            or not (self.shortcut and self.shortcut.trainable)
            or (label and label.target)
        ):
            return False
        judged, lost = best.validation, self._last_layer.lost(best.subject.head())
        real, small = judged and judged.can_tell and not judged.seen, is_small(self.subject)
        if judged and real and (lost is None or not small):
            # Once it has helped, more is trained only if it still leans on the cue.
            aim = judged.after if judged.judgement == "helped" and not small else judged.before
            lost = (aim.agreeing or 0) - (judged.after.disagreeing or 0)
        return lost is not None and lost > _LACKING[small]

    def _tuned(self, layers: str, start: Subject, settings: Fit) -> Attempt:
        taught = examples.against(self.shortcut, self.train, min(settings.strength, 1))
        if self.field:
            half = self.field.take(np.flatnonzero(self._folds(2) == 0))
            taught += examples.from_field(half)
            if start is not self.subject:  # Its last layer has seen the half that is to judge.
                start = self._with_head(self._last_layer.fit(settings, half))
        fixed = finetuned(start, taught, layers, self.steps, self.lr, self.seed)
        judged = self.compared(self.validation, fixed)
        return Attempt(layers=layers, subject=fixed, validation=judged, fit=settings)

    def _folds(self, count: int) -> np.ndarray:
        assert self.field is not None
        return stratified_folds(self.field.labels, count, self.seed, self.field.group_ids)

    def in_field(self, attempt: Attempt) -> Comparison | None:
        """On each field image that can be judged by a repair which it did not join.

        A last layer is cheap, so it is fitted again without each fifth of the images in turn.
        """
        if not (field := self.field):
            return None
        if attempt.layers == "last":
            folds, new = self._folds(FOLDS), np.empty(len(field), int)
            for held in (folds == fold for fold in np.unique(folds)):
                head = self._last_layer.fit(attempt.fit, field.take(np.flatnonzero(~held)))
                new[held] = self._last_layer.predictions(head, field.source[held])
        else:
            field = field.take(np.flatnonzero(self._folds(2) == 1))
            new = predictor(attempt.subject)(field.images)
        old = predictor(self.subject)(field.images)
        return Comparison(split=field, against=np.ones(len(field), bool), old=old, new=new)

    def compared(self, split: Split, fixed: Subject) -> Comparison | None:
        """A repaired copy against the original, or None if there are no images."""
        if not len(split):
            return None
        against = self.shortcut.disagrees(split) if self.shortcut else None
        seen, control = why_seen(self.subject, split, self.data) is not None, None
        if self.head:  # With these in the cache, a new last layer needs no pass of its own.
            self.subject.output("head_input", split.source)
        if seen and self.head and fixed is not self.subject:
            control = self._last_layer.predictions(self._last_layer.control, split.source)
        return Comparison(
            split=split,
            against=np.zeros(len(split), bool) if against is None else against,
            old=predictor(self.subject)(split.images),
            new=predictor(fixed)(split.images),
            seen=seen,
            control=control,
        )
