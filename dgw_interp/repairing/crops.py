"""Real crops of an image: tight round its object, and of its background alone."""

from typing import NamedTuple, Self

import numpy as np
import torch
from jaxtyping import Float
from scipy import ndimage
from torch import Tensor
from torchvision.ops import roi_align

from dgw_interp.data import cache, edits, lazy
from dgw_interp.data.edits import Masks
from dgw_interp.data.split import Images

Boxes = Float[Tensor, "image 4"]
"""Left, top, right and bottom, as fractions of the image. NaN where there is no such box."""

_NARROWEST = 0.25
"""Of the image's side. A narrower crop is too blurred, at full size, to look real."""


class Crops(NamedTuple):
    """A crop of each of some images, made when it is read."""

    rows: np.ndarray
    source: lazy.Source

    @classmethod
    def of(cls, images: lazy.Source, boxes: Boxes) -> Self:
        """Of those images that have a box."""
        rows = np.flatnonzero(~boxes.isnan().any(1))
        source = lazy.LazyImages(
            (len(rows), *images.shape[1:]),
            lambda at: cropped(images[rows[at]], boxes[rows[at]]),
            lambda: cache.hashed(lazy.digest(images), cache.digest(boxes.numpy())),
        )
        return cls(rows, source)


def cropped(images: Images, boxes: Boxes) -> Images:
    """Each image's box, at the image's size."""
    height, width = images.shape[2:]
    scaled = boxes * torch.tensor([width, height, width, height])
    numbered = torch.column_stack([torch.arange(len(boxes)), scaled])
    pixels = roi_align(edits.to_pixels(images), numbered, (height, width), 1, 1, aligned=True)
    return edits.to_images(pixels)


def around(objects: Masks) -> Boxes:
    """The box of each image's largest object, widened towards a square."""
    boxes = torch.full((len(objects), 4), torch.nan)
    for box, mask in zip(boxes, objects.numpy() > 0.5, strict=True):
        pieces, count = ndimage.label(mask)
        if count:
            rows, columns = ndimage.find_objects(pieces)[np.bincount(pieces[mask]).argmax() - 1]
            ends = torch.tensor([[columns.start, rows.start], [columns.stop, rows.stop]])
            ends = ends / torch.tensor(mask.shape[::-1])
            sides = ends[1] - ends[0]
            sides = sides.clamp(min=max(_NARROWEST, 0.75 * float(sides.max())))
            start = (ends.mean(0) - sides / 2).clamp(min=0).minimum(1 - sides)
            box[:] = torch.cat([start, start + sides])
    return boxes


def beside(objects: Masks) -> Boxes:
    """The largest box of each image that holds no object, and is at most twice as long as wide."""
    rows, columns = objects.shape[1:]
    boxes = torch.full((len(objects), 4), torch.nan)
    shapes = [
        (height, width)
        for height in range(1, rows + 1)
        for width in range(1, columns + 1)
        if (short := min(height / rows, width / columns)) >= _NARROWEST
        and max(height / rows, width / columns) <= 2 * short
    ]
    for height, width in sorted(shapes, key=np.prod):
        most = torch.nn.functional.max_pool2d(objects[:, None], (height, width), stride=1)
        least, at = most.flatten(1).min(1)
        top, left = at // most.shape[-1] / rows, at % most.shape[-1] / columns
        found = torch.stack([left, top, left + width / columns, top + height / rows], 1)
        boxes[least < 0.3] = found[least < 0.3]
    return boxes
