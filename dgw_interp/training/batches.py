"""Batches that depend only on the seed and the step, so a run can resume anywhere."""

import warnings
from functools import partial

import numpy as np
import torch
from torch import Tensor

from dgw_interp.config.base import Config
from dgw_interp.data.split import Split
from dgw_interp.devices import send
from dgw_interp.errors import DGWError
from dgw_interp.methods.base import Batch

_MAX_DEVICE_BYTES = 2 << 30


def as_tensor(images: np.ndarray) -> Tensor:
    """A view of an array that may be a read-only memory map. Nothing writes to it."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The given NumPy array is not writable")
        return torch.from_numpy(np.ascontiguousarray(images))


def to_pixels(images: Tensor, device: torch.device) -> Tensor:
    """uint8 images as floats in [0, 1]."""
    if device.type == "cpu":  # NumPy converts and divides in one vectorised pass.
        return torch.from_numpy(np.divide(images.numpy(), 255, dtype=np.float32))
    return send(images, device).float().div_(255)


def augment(images: Tensor, crop: int, flip: bool, rng: np.random.Generator) -> Tensor:
    """For each image, a random crop after zero padding and a random mirroring."""
    count, _, height, width = images.shape
    if crop:
        padded = torch.nn.functional.pad(images, (crop,) * 4)
        windows = padded.unfold(2, height, 1).unfold(3, width, 1)
        top, left = torch.from_numpy(rng.integers(2 * crop + 1, size=(2, count))).to(images.device)
        images = windows[torch.arange(count, device=images.device), :, top, left]
    if flip:
        mirrored = torch.from_numpy(rng.random((count, 1, 1, 1)) < 0.5).to(images.device)
        images = torch.where(mirrored, images.flip(3), images)
    return images


class Batches:
    """Shuffled epochs of a split. An epoch's last, incomplete batch is dropped."""

    def __init__(self, split: Split, config: Config, device: torch.device) -> None:
        if config.batch_size > len(split):
            raise DGWError(
                f"batch_size={config.batch_size} is more than the {len(split)} training images. "
                f"Use --set batch_size={len(split)} or less."
            )
        self.config, self.device = config, device
        self.images = as_tensor(split.images)
        if split.images.nbytes <= _MAX_DEVICE_BYTES:
            self.images = self.images.to(device)
        self.labels = torch.tensor(split.labels, device=device)
        self.bias = None if split.bias is None else torch.tensor(split.bias, device=device)
        self._epoch, self._order = -1, torch.empty(0)

    def at(self, step: int) -> Batch:
        """The batch of `step`, counted from 1. Also seeds torch's generator for that step."""
        config = self.config
        epoch, position = divmod(step - 1, len(self.labels) // config.batch_size)
        if epoch != self._epoch:
            order = np.random.default_rng([config.seed, 0, epoch]).permutation(len(self.labels))
            self._epoch, self._order = epoch, torch.from_numpy(order).to(self.images.device)
        index = self._order[position * config.batch_size : (position + 1) * config.batch_size]
        rng = np.random.default_rng([config.seed, 1, step])
        seed_torch(int(rng.integers(2**32)), self.device)
        return self._gather(step, rng, index, config.crop)

    def _gather(self, step: int, rng: np.random.Generator, index: Tensor, crop: int) -> Batch:
        images = self.images.index_select(0, index.to(self.images.device))
        index = index.to(self.device)
        return Batch(
            images=to_pixels(augment(images, crop, self.config.flip, rng), self.device),
            labels=self.labels[index],
            bias=None if self.bias is None else self.bias[index],
            index=index,
            step=step,
            rng=rng,
            draw=partial(self._gather, step, rng),
        )


def seed_torch(seed: int, device: torch.device) -> None:
    """Seed the generators that a run on `device` draws from."""
    if device.type == "cpu":
        torch.default_generator.manual_seed(seed)
    else:
        torch.manual_seed(seed)
