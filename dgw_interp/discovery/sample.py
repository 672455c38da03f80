"""Images together with where their object lies and what each of their cells shows."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, fields
from typing import Self

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from dgw_interp.data import edits
from dgw_interp.data.edits import Masks, Pixels
from dgw_interp.data.split import Images, Labels, Split

_PIECE_PIXELS = 2**21
_LEAST_OUTSIDE = 0.15


@dataclass(frozen=True, kw_only=True, eq=False)
class Sample:
    """What a locator made of some images."""

    images: Images
    labels: Labels
    object: Masks
    """Where the main object lies, on the locator's own grid."""
    ground: Float[Tensor, "image width"]
    """Describes what lies outside the object."""
    cells: Float[Tensor, "image rows columns width"]
    """Describes each cell, so that cells which look alike lie close together."""

    def __len__(self) -> int:
        return len(self.labels)

    def take(self, index: np.ndarray | slice) -> Self:
        """The images at these positions."""
        return type(self)(**{item.name: getattr(self, item.name)[index] for item in fields(self)})

    def each(self, function: Callable[[Self], Tensor]) -> Tensor:
        """`function` of a few images at a time, joined, so that their pixels fit in memory."""
        step = max(1, _PIECE_PIXELS // (self.size[0] * self.size[1]))
        return torch.cat(
            [function(self.take(slice(at, at + step))) for at in range(0, len(self), step)]
        )

    @property
    def size(self) -> tuple[int, int]:
        """The height and width of the images."""
        return self.images.shape[2], self.images.shape[3]

    def pixels(self) -> Pixels:
        """The images in [0, 1]."""
        return edits.to_pixels(self.images)

    def inside(self) -> Masks:
        """The object, pixel by pixel."""
        return edits.resized(self.object, self.size)

    def outside(self) -> Masks:
        """The pixels a cell or more from the object; in a close-up, those least like it."""
        near = edits.widened(self.object > 0.3) + edits.blur(self.object, 1.0)
        least = near.flatten(1).quantile(_LEAST_OUTSIDE, dim=1)[:, None, None]
        return edits.resized((near < 1) | (near <= least), self.size)


class Locator(ABC):
    """Finds the objects of one data set. It is fitted to the proposing images alone."""

    name: str
    """How it finds them, for the result."""
    blank = False
    """Whether the objects lie on a blank ground, as digits do."""
    no_object: str | None = None
    """Why objects could not be told from their background, if so."""
    not_loaded: tuple[str, ...] = ()
    """The network that it would have used, had that loaded."""

    @abstractmethod
    def look(self, images: Images, labels: Labels) -> Sample:
        """These images, with their objects located."""

    def without_cells(self) -> "Locator":
        """The quickest locator that finds the same objects, for cues that compare no cells."""
        return self

    def pieces(self, split: Split) -> Iterator[Sample]:
        """A whole split, in order, a part at a time."""
        step = max(256, _PIECE_PIXELS // (split.size[0] * split.size[1]))
        for at in range(0, len(split), step):
            yield self.look(np.asarray(split.source[at : at + step]), split.labels[at : at + step])


def edge_of(values: Tensor) -> Tensor:
    """The outermost pixels, along the last axis."""
    sides = values[..., 0, :], values[..., -1, :], values[..., :, 0], values[..., :, -1]
    return torch.cat(sides, -1)
