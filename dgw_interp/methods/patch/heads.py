"""The fits of patch DGW's heads."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from dgw_interp.config.patch import PatchConfig
from dgw_interp.stats.logistic import Features, Labels, Logits, balanced, cross_fitted, fit_linear

_SWAPPED, _MOST_COPIES = 16_384, 3
"""A large set gets fewer swapped copies of each image, down to one."""


def background_guess(
    outside: Features,
    labels: Labels,
    classes: int,
    config: PatchConfig,
    groups: np.ndarray | None = None,
) -> Logits:
    """Each image's log-probabilities from its background, by bias heads that never saw it.

    They are flattened as far as makes them best calibrated. Where backgrounds say little, raw ones
    are mostly noise, which would cost the intrinsic head accuracy. A class's only image, or only
    group, gets a flat guess: its head never saw the class, and that sure miss would flatten every
    other guess too.
    """
    logs = cross_fitted(
        outside, labels, classes, seed=config.seed, penalty=config.bias_penalty, groups=groups
    )
    shares = balanced(labels)
    present = np.unique([labels.numpy(), range(len(labels)) if groups is None else groups], axis=1)
    logs[torch.tensor(np.bincount(present[0]))[labels] == 1] = 0
    scale = min(
        np.linspace(0, 1, 21).tolist(),
        key=lambda scale: cross_entropy(scale * logs, labels, reduction="none") @ shares,
    )
    return (scale * logs).log_softmax(dim=1)


def counted_guess(values: Labels, labels: Labels, classes: int) -> Logits:
    """Each image's log-probabilities from a cue with a few values, among equally common classes."""
    counts = torch.ones(int(values.max()) + 1, classes)
    counts.index_put_((values, labels), torch.ones(len(labels)), accumulate=True)
    counts[:, labels.bincount(minlength=classes) == 0] = 1e-6
    sizes = labels.bincount(minlength=classes).clamp(min=1) + len(counts)
    return (counts / sizes).log().log_softmax(dim=1)[values]


def head_through(features: Features, values: Labels, labels: Labels, classes: int) -> nn.Linear:
    """A head that knows of each image only what its features say of a cue's values."""
    reader = fit_linear(features, values, int(values.max()) + 1, weights=balanced(values))
    outer = fit_linear(reader(features), labels, classes, weights=balanced(labels))
    head = nn.utils.skip_init(nn.Linear, features.shape[1], classes)
    head.load_state_dict({"weight": outer.weight @ reader.weight, "bias": outer(reader.bias)})
    return head


class Lesson(NamedTuple):
    """What the intrinsic head learns from."""

    features: Features
    labels: Labels
    guess: Logits
    """The bias head's log-probabilities."""
    penalty: float
    outside: Features | None = None
    """The last tokens of the background, which attention has mixed into the first features."""

    def take(self, rows: Tensor) -> "Lesson":
        """That of some images."""
        outside = None if self.outside is None else self.outside[rows]
        some = self.features[rows], self.labels[rows], self.guess[rows]
        return Lesson(*some, self.penalty, outside)


def intrinsic_head(lesson: Lesson, config: PatchConfig) -> nn.Linear:
    """The head that predicts, fitted with the offset and with swapped copies.

    A swap moves the background's part of the features towards another image's. The copies have no
    offset, so the head still learns where the background gives every label away.
    """
    features, labels, guess, penalty, outside = lesson
    rng, count = np.random.default_rng([config.seed, 16]), len(labels)
    shares, swapped = balanced(labels), []
    if outside is not None and config.swap:
        outside = nn.functional.pad(outside, (0, features.shape[1] - outside.shape[1]))
        swapped = [
            features + config.swap * (outside[rng.permutation(count)] - outside)
            for _ in range(int(np.clip(_SWAPPED // count, 1, _MOST_COPIES)))
        ]
    return fit_linear(
        torch.cat([features, *swapped]),
        labels.repeat(1 + len(swapped)),
        guess.shape[1],
        weights=torch.cat([shares, *(config.lambda_swap * shares / len(swapped) for _ in swapped)]),
        offset=torch.cat([config.offset * guess, *(torch.zeros_like(guess) for _ in swapped)]),
        penalty=penalty,
    )
