"""Networks and an augmentation that divide an image into its appearance and its coarse shapes."""

from functools import cache

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor, nn
from torch.nn.functional import conv2d, pad

from dgw_interp.devices import memory_format, send

Images = Float[Tensor, "batch 3 height width"]

_FLAT = 0.002
"""Added to an image's contrast before dividing by it."""


@cache
def _gaussian(length: int, sigma: float) -> np.ndarray:
    weights = np.exp(-0.5 * (np.subtract.outer(range(length), range(length)) / sigma) ** 2)
    return (weights / weights.sum(axis=1, keepdims=True)).astype(np.float32)


@cache
def _halving(length: int) -> np.ndarray:
    """Antialiased linear interpolation, as a matrix."""
    half = (length + 1) // 2
    centres = (np.arange(half) + 0.5) * length / half - 0.5
    weights = (1 - np.abs(np.subtract.outer(centres, range(length))) * half / length).clip(0)
    return (weights / weights.sum(axis=1, keepdims=True)).astype(np.float32)


def _filtered(images: Images, rows: np.ndarray, columns: np.ndarray) -> Images:
    left, right = (
        send(torch.from_numpy(m), images.device).to(images.dtype) for m in (rows, columns)
    )
    return left @ images @ right.T


def _blurred(images: Images, sigma: float) -> Images:
    return _filtered(images, *(_gaussian(int(length), sigma) for length in images.shape[2:]))


def _contrast(grey: Tensor) -> Tensor:
    return (grey.square().mean(dim=(2, 3), keepdim=True) + _FLAT**2).sqrt()


def shifted(images: Images, reach: int, rng: np.random.Generator) -> Images:
    """The batch, moved by up to `reach` pixels. Its edges are mirrored: black ones would add more
    contrast than a faint image has of its own.
    """
    height, width = images.shape[2:]
    reach = min(reach, height - 1, width - 1)
    top, left = rng.integers(2 * reach + 1, size=2)
    return pad(images, (reach,) * 4, "reflect")[..., top : top + height, left : left + width]


def restyle(images: Images, rng: np.random.Generator) -> Images:
    """Each image with a random sharpness, saturation, contrast, brightness and level of noise."""
    lows, highs = (-1.5, -1.2, 0.15, 0.35, -0.04), (1.0, 0.8, 0.27, 0.75, 0.14)
    draws = torch.from_numpy(rng.uniform(lows, highs, (len(images), 1, 1, 1, 5))).float()
    blur, saturation, contrast, brightness, noise = send(draws, images.device).unbind(dim=4)
    images = images - images.mean(dim=(2, 3), keepdim=True)
    images = images.lerp(_blurred(images, 1.2), blur)
    grey = images.mean(dim=1, keepdim=True)
    images = grey.lerp(images, saturation.exp()) * (contrast / _contrast(grey)) + brightness
    return images.clamp(0, 1).addcmul(torch.randn_like(images), noise.clamp(min=0))


class CoarseView(nn.Module):
    """An image at half its size, less its mean colour, at unit contrast, with blurred chroma."""

    def forward(self, images: Images) -> Images:
        images = _filtered(images, *(_halving(int(length)) for length in images.shape[2:]))
        images = images - images.mean(dim=(2, 3), keepdim=True)
        grey = images.mean(dim=1, keepdim=True)
        images = (grey + _blurred(images - grey, 1.0)) / _contrast(grey)
        return images.contiguous(memory_format=memory_format(images.device))


class LocalGuesser(nn.Module):
    """Names a class from how strongly 3 x 3 filters respond on average. It cannot see shapes."""

    _COLOURS = 8
    """The filters that see colour itself. The others sum to zero, and see only local changes."""

    def __init__(self, classes: int) -> None:
        super().__init__()
        self.filters = nn.Parameter(torch.empty(32, 3, 3, 3).uniform_(-0.2, 0.2))
        self.filters.data[8:20] = self.filters.data[8:20].mean(dim=1, keepdim=True)  # Grey ones.
        self.head = nn.Sequential(
            nn.BatchNorm1d(32), nn.Linear(32, 64), nn.ReLU(), nn.Linear(64, classes)
        )

    def forward(self, images: Images) -> Float[Tensor, "batch classes"]:
        colours, changes = self.filters[: self._COLOURS], self.filters[self._COLOURS :]
        filters = torch.cat([colours, changes - changes.mean(dim=(2, 3), keepdim=True)])
        images = images.contiguous(memory_format=memory_format(images.device))
        responses = conv2d(images, filters, stride=2)
        return self.head((responses.abs().mean(dim=(2, 3)) + 1e-3).log())
