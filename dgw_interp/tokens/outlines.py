"""From a gate over cells to masks at an image's own resolution."""

import math
from collections.abc import Collection
from functools import lru_cache

import numpy as np
import torch
from jaxtyping import Float, UInt8
from PIL import Image
from torch import Tensor
from torch.nn.functional import adaptive_max_pool2d, interpolate, max_pool2d, pad

from dgw_interp.data.read import images as image_files
from dgw_interp.errors import DGWError
from dgw_interp.messages import note, unsaid
from dgw_interp.nn.backbones import Backbone, Pixels
from dgw_interp.nn.pretrained.colours import Colours

Planes = Float[Tensor, "plane row column"]

FINE_CELLS = 24
"""The most cells a side of the finer grid. Its pass costs about five times one of 12 x 12."""
_SIDES = (256, 512, 1024)
"""Edges are placed at these sizes in turn. A larger image's mask is interpolated from the last."""
_STEPS, _ROUNDS = (1, 2, 4, 8), 15
_ALIKE = 0.03
"""A neighbour's weight falls by a factor of e with each such difference in colour."""
_SURE, _STEEP = 2.0, 3.0


class _LastTokens(Backbone):
    """Gives the engine only what a gate reads, which halves the space in the cache."""

    main_outputs = ("last",)

    def read(self, images: Pixels, names: Collection[str]) -> dict[str, Tensor]:
        return {"last": self.tokens(images).last.half()}


def finer(backbone: Backbone) -> Backbone:
    """The same network at a size that gives up to twice as many cells a side."""
    cells = backbone.cells()[0]
    side = backbone.patch * min(2 * cells, FINE_CELLS)
    if side <= backbone.side:
        return backbone
    found = _resized(backbone.name, backbone.sha256, side, backbone.colours)
    return backbone if found is None else found.to(backbone.device)


@lru_cache(maxsize=1)
def _resized(name: str, sha256: str, side: int, colours: Colours) -> Backbone | None:
    try:
        with unsaid():
            backbone = _LastTokens(name, side)
        if backbone.sha256 == sha256 and backbone.grid:
            backbone.use(colours)
            return backbone
    except DGWError:
        pass
    note(f"{name} cannot be run at {side} pixels, so outlines start from its usual cells.")
    return None


def stretched(image: UInt8[np.ndarray, "3 height width"], size: tuple[int, ...]) -> np.ndarray:
    """An image at `size`, resized as image files are."""
    picture = Image.fromarray(np.ascontiguousarray(image.transpose(1, 2, 0)))
    return np.array(image_files.stretched(picture, (size[0], size[1])))


def outlined(odds: Planes, read: Planes, image: UInt8[np.ndarray, "3 height width"]) -> Planes:
    """Masks of the image's size, which pass 1/2 where the log-odds pass 0, with edges on its own.

    `read` holds the cells that each head reads. A mask is 0 in any that is not next to one of them,
    and one of them that is not next to the outline is shown as it is. As in the gate itself, the
    best three cells are always open.
    """
    size = image.shape[1:]
    third = odds.flatten(1).topk(min(3, odds[0].numel())).values[:, -1, None, None]
    odds = odds + (_SURE - third).clamp(min=0)
    scales = dict.fromkeys(min(1, side / math.sqrt(math.prod(size))) for side in _SIDES)
    first, *later = ((max(1, round(size[0] * s)), max(1, round(size[1] * s))) for s in scales)
    cell = math.sqrt(math.prod(first) / odds[0].numel())
    steps = tuple(step for step in _STEPS if step <= max(1, cell))
    masks = _spread(_enlarged(odds, first).sigmoid(), stretched(image, first), steps, _ROUNDS)
    for shape in later:
        masks = _spread(_enlarged(masks, shape), stretched(image, shape), _STEPS[:2], 2)
    masks = _enlarged(masks, size).sub_(0.5).mul_(_STEEP).add_(0.5).clamp_(0, 1)
    # Outside those cells, bilinear weights of them add up to at most 3/4.
    masks.mul_(_enlarged(_near(read > 0), size).mul_(4).sub_(3).clamp_(0, 1))
    missed = read * (1 - _near(adaptive_max_pool2d(masks, read.shape[1:]) > 0.5))
    return masks.maximum(interpolate(missed[None], size, mode="nearest-exact")[0])


def _near(cells: Tensor) -> Planes:
    """1 in these cells and their neighbours."""
    return max_pool2d(cells.float(), 3, stride=1, padding=1)


def _enlarged(planes: Planes, size: tuple[int, ...]) -> Planes:
    return interpolate(planes[None], size, mode="bilinear")[0]


def _spread(masks: Planes, image: np.ndarray, steps: tuple[int, ...], rounds: int) -> Planes:
    """Average each pixel with neighbours of a like colour, so that edges settle on the image's.

    It follows the pixel-adaptive mask refinement of Araslanov and Roth (2020).
    """
    reach, (height, width) = max(steps), masks.shape[1:]
    ways = [(down, right) for down in (-1, 0, 1) for right in (-1, 0, 1) if down or right]
    corners = [
        (reach + step * down, reach + step * right) for step in steps for down, right in ways
    ]

    def neighbours(planes: Planes) -> list[Planes]:
        wide = pad(planes, (reach,) * 4, mode="replicate")
        return [wide[:, top : top + height, left : left + width] for top, left in corners]

    colours = torch.from_numpy(image).contiguous() / 255
    gaps = torch.stack([(other - colours).abs_().mean(dim=0) for other in neighbours(colours)])
    weights = gaps.div_(-_ALIKE).softmax(dim=0)
    for _ in range(rounds):
        others, masks = neighbours(masks), torch.zeros_like(masks)
        for other, weight in zip(others, weights, strict=True):
            masks.addcmul_(other, weight)
    return masks
