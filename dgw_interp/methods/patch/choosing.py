"""Choosing what each head reads, and fitting both. It sees training images and class labels only.

No choice rests on validation scores, which would favour a shortcut wherever the validation images
share the training images' bias. A strong cue is given up even at a price. Anything else is done
only where it is free, by cross-validation against the plain probe.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor, nn

from dgw_interp.config.patch import PatchConfig
from dgw_interp.data.split import Split, sampled
from dgw_interp.errors import DGWError, warn
from dgw_interp.methods.patch import cues
from dgw_interp.methods.patch.choice import Choice, Kind, Reads
from dgw_interp.methods.patch.heads import (
    Lesson,
    background_guess,
    counted_guess,
    head_through,
    intrinsic_head,
)
from dgw_interp.stats.folds import stratified_folds
from dgw_interp.stats.logistic import (
    FOLDS,
    PENALTY,
    Features,
    Logits,
    balanced,
    best_penalty,
    fit_linear,
)
from dgw_interp.tokens.cache import CachedTokens
from dgw_interp.tokens.objects import ObjectGate, fixed_mask, masked_mean, pooled_regions
from dgw_interp.views.scoring import CONTENT_LIMIT

PROBE = Choice("image", "none")
_FREE = 0.01
"""The loss of class-balanced accuracy that counts as none."""
_KEPT = 1 / 3
"""The share of the probe's lead over guessing that must outlast a cue, or the cue is the class.
It is low, since a shortcut is itself much of that lead."""
_TRIED = 2000
"""The most images in a cross-validation."""


@dataclass
class Chooser:
    """A training split, with everything that could be read from it. Each part is made on demand."""

    config: PatchConfig
    split: Split
    cached: CachedTokens
    gate: ObjectGate
    second_look: Callable[[], Features]
    device: torch.device

    def __post_init__(self) -> None:
        self.labels, self.classes = torch.tensor(self.split.labels), len(self.split.class_names)
        self.pooled = self.cached.read("pooled")
        self.regions = pooled_regions(self.gate, self.cached)
        self._values: dict[Kind, Tensor] = {}

    def choose(self) -> Choice:
        """The first choice that costs no more than it is worth, or else the last."""
        config = self.config
        has_object = self.gate.finds_objects if config.reads == "auto" else config.reads == "object"
        reads: Reads = "object" if has_object else "image"
        if config.cue not in ("auto", "none"):
            return self._found(reads, config.cue) or self._refuse()
        strong = next(self._strong(reads), None) if config.cue == "auto" else None
        if strong:
            chance = 1 / len(self.labels.unique())
            # Half a swap would leave some of the background in every copy, to be learnt from.
            left = self._accuracy(strong, replace(config, swap=1.0, lambda_swap=1.0))
            if left - chance >= _KEPT * (self._probed(PENALTY) - chance):
                return strong
            warn(
                f"The classes go with {strong.named}, but little else tells them apart, so that "
                f"may be what they mean. To train against it anyway, --set cue={strong.cue}."
            )
        if not has_object:
            return PROBE
        weak = [Choice(precaution=True)] * (config.cue == "auto" and not strong)
        for choice in [*weak, Choice("object", "none")]:
            if (choice.cue, config.reads) == ("none", "object"):
                return choice
            if self._accuracy(choice, config) >= self._tuned_accuracy - _FREE:
                return choice
        return PROBE

    def _strong(self, reads: Reads) -> Iterator[Choice]:
        """The cues that clearly go with the classes, from the cheapest to find."""
        if self.gate.finds_objects or reads == "object":
            chance = 1 / len(self.labels.unique())
            lead = _balanced_accuracy(self._background, self.labels) - chance
            if lead >= CONTENT_LIMIT * (1 - chance):
                yield Choice(reads, "background")
        kinds: tuple[Kind, ...] = ("source", "concept")
        yield from filter(None, (self._found(reads, kind) for kind in kinds))

    def _found(self, reads: Reads, kind: Kind) -> Choice | None:
        if kind == "background":
            return Choice(reads, kind)
        if kind == "source":
            found = cues.find_source(self.split)
        else:
            features = torch.cat([self.pooled, self.regions.whole], dim=1)
            found = cues.find_concept(self.split, features, self.config, self.device)
        if found is None:
            return None
        self._values[kind] = found.values
        return Choice(reads, kind, found.about)

    def _refuse(self) -> Choice:
        own = ", or name your own as in --set 'concept=a ruler,no ruler'"
        raise DGWError(
            f"No {self.config.cue} that training could remove goes with the classes. Leave out "
            f"cue={self.config.cue}{own * (self.config.cue == 'concept')}, and add --force."
        )

    @cached_property
    def _background(self) -> Logits:
        outside, groups = self.regions.early_outside, self.split.group_ids
        return background_guess(outside, self.labels, self.classes, self.config, groups)

    @cached_property
    def _second(self) -> Features:
        return self.second_look()

    @cached_property
    def _tuned(self) -> float:
        """The penalty of the plain probe."""
        seed, groups = self.config.seed, self.split.group_ids
        return best_penalty(self.pooled, self.labels, self.classes, seed=seed, groups=groups)

    @cached_property
    def _tuned_accuracy(self) -> float:
        return self._probed(self._tuned)

    def lesson(self, choice: Choice) -> Lesson:
        """What the intrinsic head of a choice learns from."""
        config, labels = self.config, self.labels
        parts = [self.pooled, self.regions.whole]
        if choice.reads == "object":
            parts = [self.regions.inside, *([self._second] if config.looks == 2 else [])]
        features = torch.cat(parts[: config.looks], dim=1)
        if choice.cue == "background":
            outside = self.regions.last_outside
            return Lesson(features, labels, self._background, config.penalty, outside)
        if choice.cue == "none":
            return Lesson(features, labels, torch.zeros(len(labels), self.classes), config.penalty)
        guess = counted_guess(self._values[choice.cue], labels, self.classes)
        return Lesson(features, labels, guess, config.group_penalty)

    def _cross_validated(self, features: Features, fit: Callable[[Tensor], nn.Linear]) -> float:
        """The class-balanced accuracy of heads that `fit` makes from the images of other folds."""
        rows, groups = sampled(len(self.labels), _TRIED, self.config.seed), self.split.group_ids
        groups = None if groups is None else groups[rows]
        folds = stratified_folds(self.split.labels[rows], FOLDS, self.config.seed, groups)
        logits = torch.zeros(len(rows), self.classes)
        for fold in np.unique(folds):
            if (kept := folds != fold).any():
                logits[~kept] = fit(torch.from_numpy(rows[kept]))(features[rows[~kept]])
        return _balanced_accuracy(logits, self.labels[rows])

    def _accuracy(self, choice: Choice, config: PatchConfig) -> float:
        lesson = self.lesson(choice)
        return self._cross_validated(
            lesson.features, lambda rows: intrinsic_head(lesson.take(rows), config)
        )

    def _probed(self, penalty: float) -> float:
        def fit(rows: Tensor) -> nn.Linear:
            features, labels = self.pooled[rows], self.labels[rows]
            return fit_linear(
                features, labels, self.classes, weights=balanced(labels), penalty=penalty
            )

        return self._cross_validated(self.pooled, fit)

    def intrinsic_head(self, choice: Choice) -> nn.Linear:
        """The head that predicts. The probe's is Vanilla's, on the class token alone."""
        if choice != PROBE:
            return intrinsic_head(self.lesson(choice), self.config)
        head = fit_linear(self.pooled, self.labels, self.classes, penalty=self._tuned)
        unread = (self.config.looks - 1) * self.cached.width
        head.weight.data = nn.functional.pad(head.weight.data, (0, unread))
        return head

    def bias_head(self, choice: Choice) -> nn.Linear:
        """The head that guesses the class from the cue. With no cue and no object, it is blank."""
        labels, classes, features = self.labels, self.classes, self.regions.whole
        if choice.place == "background":
            outside, penalty = self.regions.early_outside, self.config.bias_penalty
            return fit_linear(outside, labels, classes, weights=balanced(labels), penalty=penalty)
        if choice.cue == "none":
            return fit_linear(0 * features, labels, classes, weights=balanced(labels))
        if choice.cue == "source":
            assert self.cached.grid is not None
            mask = fixed_mask(choice.place, self.cached.grid)
            features = torch.cat([masked_mean(x.read("early"), mask) for x in self.cached.pieces()])
        return head_through(features, self._values[choice.cue], labels, classes)


def _balanced_accuracy(logits: Logits, labels: Tensor) -> float:
    shares = balanced(labels)
    return float((logits.argmax(dim=1) == labels).float() @ shares / shares.sum())
