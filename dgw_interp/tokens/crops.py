"""A second look at each image's object: the box round its mask, cropped and encoded again.

Cropping round a small transformer's attention is the idea of Rammohan, Ha and Vondrick (2026),
arXiv:2606.03148.
"""

import secrets

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from dgw_interp import inference
from dgw_interp.data import cache
from dgw_interp.data.lazy import LazyImages, Source
from dgw_interp.nn.backbones import Backbone, Pixels
from dgw_interp.tokens.objects import Cells, Vectors

Grids = Float[Tensor, "image row column"]
Boxes = Float[Tensor, "image axis end"]
"""For rows and then columns, where a box starts and ends, as shares of the image."""

_STRAY = 0.04
"""The share of a mask that may lie beyond each side of its box."""
_MARGIN = 0.25
"""In cells. A thin beak or tail fills too little of its cell to open it."""
_SHOWN = 0.25
"""From this value of a mask, a crop shows its pixels. Towards 0 they fade to the mean colour."""
_STEPS = 128
"""Cached crops round their masks to so many steps, or a last digit would make them new images."""
_AT_ONCE = 4
"""So few crops stay in the processor's cache while they are made."""


def boxes_of(masks: Grids) -> Boxes:
    """The box of each mask. It moves by whole cells, so rounding hardly ever changes a crop."""
    spans = []
    for across, cells in ((2, masks.shape[1]), (1, masks.shape[2])):
        running = masks.detach().float().sum(dim=across).cumsum(dim=1)
        share = running / running[:, -1:]
        start = (share <= _STRAY).float().sum(dim=1) - _MARGIN
        end = (share < 1 - _STRAY).float().sum(dim=1) + 1 + _MARGIN
        spans.append(torch.stack([start, end], dim=1) / cells)
    return torch.stack(spans, dim=1).clamp(0, 1)


def cropped(
    images: Float[Tensor, "image channel height width"], boxes: Boxes, side: int
) -> Float[Tensor, "image channel side side"]:
    """Each box, stretched to a square: bilinear with antialiasing, as two matrix products.

    Unlike slicing, that serves a whole batch, has gradients on every device, and can be exported.
    """
    rows, columns = (_filter(boxes[:, axis], images.shape[2 + axis], side) for axis in (0, 1))
    return rows[:, None].to(images.dtype) @ images @ columns[:, None].mT.to(images.dtype)


def _filter(
    spans: Float[Tensor, "image end"], length: int, side: int
) -> Float[Tensor, "image side length"]:
    start, end = (spans[:, :, None, None] * length).unbind(dim=1)
    step = (end - start) / side
    centres = start + step * (torch.arange(side, device=spans.device)[:, None] + 0.5)
    apart = (torch.arange(length, device=spans.device) + 0.5 - centres).abs()
    weights = (1 - apart / step.clamp(min=1)).clamp(min=0)
    return weights / weights.sum(dim=2, keepdim=True)


def _crops(backbone: Backbone, images: Pixels, grids: Grids, boxes: Boxes, grey: Tensor) -> Pixels:
    shown = (cropped(grids[:, None], boxes, backbone.side) / _SHOWN).clamp(max=1)
    return grey + shown * (cropped(images, boxes, backbone.side) - grey)


def _grey(backbone: Backbone) -> Tensor:
    return backbone.mean.flip(0) if backbone.colours.bgr else backbone.mean


def second_look(backbone: Backbone, images: Pixels, masks: Cells) -> Vectors:
    """The class token of each image's crop, in which all that lies outside its mask is blank."""
    boxes = boxes_of(grids := masks.unflatten(1, backbone.cells()))
    with backbone.unwatched():
        return backbone.tokens(_crops(backbone, images, grids, boxes, _grey(backbone))).pooled


@torch.no_grad()
def stored_second_look(
    backbone: Backbone, images: Source, masks: Cells, precision: str, *, keep: bool = True
) -> Vectors:
    """The same for uint8 images, on the CPU. The cache keeps each crop's as an image's."""
    boxes, grey = boxes_of(grids := masks.unflatten(1, backbone.cells())), _grey(backbone).cpu()

    def read(rows: np.ndarray) -> np.ndarray:
        held, made = images[rows], np.empty((len(rows), *crops.shape[1:]), np.uint8)
        cache.release(images)
        for start in range(0, len(rows), _AT_ONCE):
            few = rows[at := slice(start, start + _AT_ONCE)]
            pixels, rounded = torch.tensor(held[at]) / 255, (grids[few] * _STEPS).round() / _STEPS
            shown = _crops(backbone, pixels, rounded, boxes[few], grey)
            made[at] = shown.mul_(255).round_().clamp_(0, 255).numpy()
        return made

    crops = LazyImages((len(images), 3, backbone.side, backbone.side), read, secrets.token_hex)
    parts = inference.batches(backbone, crops, "pooled", precision=precision, keep=keep)
    return torch.cat([torch.from_numpy(part["pooled"]).float() for part in parts])
