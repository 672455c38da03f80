"""Batches that depend only on the seed and the step, so a run can resume anywhere."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from dgw_interp.config.base import Config
from dgw_interp.data.split import Split
from dgw_interp.devices import send
from dgw_interp.methods.base import Batch, Method
from dgw_interp.methods.preprocess import Frozen
from dgw_interp.methods.samplers import Sampler, Shuffled

_MAX_DEVICE_BYTES = 2 << 30


def stored_inputs(method: Method, split: Split, device: torch.device) -> np.ndarray:
    """What `method` takes for each image of `split`. Training reads images nowhere else."""
    if isinstance(method.preprocess, Frozen):
        return method.stored_tokens(split)
    return split.images


def as_tensor(images: np.ndarray) -> Tensor:
    """A view of an array that may be a read-only memory map. Nothing writes to it."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The given NumPy array is not writable")
        return torch.from_numpy(np.ascontiguousarray(images))


def to_pixels(images: Tensor, device: torch.device) -> Tensor:
    """uint8 images as floats in [0, 1]. Inputs of any other type keep their values."""
    if images.dtype != torch.uint8:
        return send(images, device).float()
    if device.type == "cpu":  # NumPy converts and divides in one vectorised pass.
        return torch.from_numpy(np.divide(images.numpy(), 255, dtype=np.float32))
    return send(images, device).float().div_(255)


def in_order(
    inputs: np.ndarray, config: Config, device: torch.device, rows: np.ndarray | None = None
) -> Iterator[Tensor]:
    """Stored inputs, or some `rows` of them, in batches on the device."""
    size = max(32, config.batch_size)
    for start in range(0, len(inputs if rows is None else rows), size):
        part = slice(start, start + size)
        yield to_pixels(as_tensor(inputs[part if rows is None else rows[part]]), device)


@contextmanager
def evaluating(module: nn.Module) -> Iterator[None]:
    """Evaluation mode, after which each part is back in the mode that it had."""
    modes = {part: part.training for part in module.modules()}
    module.eval()
    try:
        yield
    finally:
        module.train(modes[module])
        for part, mode in modes.items():
            part.training = mode


def augment(images: Tensor, crop: int, flip: bool, rng: np.random.Generator) -> Tensor:
    """For each image, a random crop after zero padding and a random mirroring."""
    count = len(images)
    if crop:
        height, width = images.shape[2:]
        padded = torch.nn.functional.pad(images, (crop,) * 4)
        windows = padded.unfold(2, height, 1).unfold(3, width, 1)
        corners = torch.from_numpy(rng.integers(2 * crop + 1, size=(2, count)))
        top, left = send(corners, images.device)
        images = windows[torch.arange(count, device=images.device), :, top, left]
    if flip:
        mirrored = send(torch.from_numpy(rng.random((count, 1, 1, 1)) < 0.5), images.device)
        images = torch.where(mirrored, images.flip(3), images)
    return images


class Batches:
    """The batches of one stage: number `stage` of its run, with `before` steps ahead of it."""

    def __init__(
        self,
        split: Split,
        config: Config,
        device: torch.device,
        *,
        inputs: np.ndarray | None = None,
        sampler: Sampler | None = None,
        stage: int = 0,
        before: int = 0,
    ) -> None:
        self.config, self.device, self.stage, self.before = config, device, stage, before
        self.sampler = sampler or Shuffled(np.arange(len(split)))
        self.images = as_tensor(split.images if inputs is None else inputs)
        if self.images.nbytes <= _MAX_DEVICE_BYTES:
            self.images = self.images.to(device)
        self.labels = torch.tensor(split.labels, device=device)
        self.bias = None if split.bias is None else torch.tensor(split.bias, device=device)

    def _stream(self, number: int) -> np.random.Generator:
        stage = [self.stage] if self.stage else []
        return np.random.default_rng([self.config.seed, 0, number, *stage])

    def at(self, step: int) -> Batch:
        """The batch of `step`, counted from 1. Also seeds torch's generator for that step."""
        config = self.config
        index = self.sampler(step - self.before, config.batch_size, self._stream)
        return self._gather(
            step, seed_step([config.seed, 1, step], self.device), index, config.crop
        )

    def _gather(self, step: int, rng: np.random.Generator, index: Tensor, crop: int) -> Batch:
        given, index = index, send(index, self.device)
        images = self.images.index_select(0, given.cpu() if self.images.is_cpu else index)
        return Batch(
            images=to_pixels(augment(images, crop, self.config.flip, rng), self.device),
            labels=self.labels[index],
            bias=None if self.bias is None else self.bias[index],
            index=index,
            step=step,
            rng=rng,
            draw=partial(self._gather, step, rng),
        )


def seed_step(seed: Sequence[int], device: torch.device) -> np.random.Generator:
    """A generator for one piece of work, from which torch's is seeded too."""
    rng = np.random.default_rng(seed)
    seed_torch(int(rng.integers(2**32)), device)
    return rng


def seed_torch(seed: int, device: torch.device) -> None:
    """Seed the generators that a run on `device` draws from."""
    if device.type == "cpu":
        torch.default_generator.manual_seed(seed)
    else:
        torch.manual_seed(seed)
