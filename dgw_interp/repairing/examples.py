"""What fine-tuning trains on: whole images, real crops of them, and images from the field."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor
from torch.nn.functional import one_hot

from dgw_interp.data import Split
from dgw_interp.data.lazy import Source
from dgw_interp.data.split import Images
from dgw_interp.repairing.shortcuts import Offsets, Shortcut
from dgw_interp.stats.logistic import balanced

Read = Callable[[np.ndarray, np.random.Generator], Images]


@dataclass(frozen=True, kw_only=True, eq=False)
class Examples:
    """Images, each with the probabilities that it should get and its weight in the loss."""

    images: Read
    targets: Float[Tensor, "image classes"]
    offsets: Offsets
    """Added to the logits in training, for what the shortcut alone would say."""
    weights: Float[Tensor, " image"]

    def __len__(self) -> int:
        return len(self.weights)

    def __add__(self, other: "Examples") -> "Examples":
        def read(rows: np.ndarray, rng: np.random.Generator) -> Images:
            own = rows < len(self)
            parts = ((self, rows[own]), (other, rows[~own] - len(self)))
            images = np.concatenate([one.images(at, rng) for one, at in parts if len(at)])
            return images[np.argsort(np.argsort(~own, kind="stable"))]

        names = "targets", "offsets", "weights"
        joined = {name: torch.cat([getattr(self, name), getattr(other, name)]) for name in names}
        return Examples(images=read, **joined)


def _plain(source: Source) -> Read:
    return lambda rows, _: source[rows]


def against(shortcut: Shortcut | None, train: Split, strength: float = 1) -> Examples:
    """The training images, with the shortcut drawn at random where an edit can do that.

    A crop of the object keeps its class, and one of the background alone should favour none.
    The first still shows some background, so it keeps half of the offset.
    """
    labels, classes = torch.tensor(train.labels), len(train.class_names)
    targets, weights = one_hot(labels, classes).float(), balanced(labels) / classes
    if shortcut is None:
        return Examples(
            images=_plain(train.source), targets=targets, offsets=0 * targets, weights=weights
        )
    offsets = strength * shortcut.offsets(scrambled=True)
    found = Examples(images=shortcut.scramble, targets=targets, offsets=offsets, weights=weights)
    if shortcut.crops:
        near, apart = shortcut.crops
        found += Examples(
            images=_plain(near.source),
            targets=targets[near.rows],
            offsets=offsets[near.rows] / 2,
            weights=weights[near.rows],
        )
        found += Examples(
            images=_plain(apart.source),
            targets=torch.full((len(apart.rows), classes), 1 / classes),
            offsets=torch.zeros(len(apart.rows), classes),
            weights=weights[apart.rows],
        )
    return found


def from_field(field: Split) -> Examples:
    """The field's images, which count for half as much as all the training images.

    A class that they lack is ruled out by the offset, so that nothing teaches the model to rule it
    out wherever an image looks like the field's.
    """
    labels, classes = torch.tensor(field.labels), len(field.class_names)
    present = torch.bincount(labels, minlength=classes) > 0
    return Examples(
        images=_plain(field.source),
        targets=one_hot(labels, classes).float(),
        offsets=torch.where(present, 0.0, -30.0).expand(len(field), -1),
        weights=balanced(labels) / present.sum() / 2,
    )
