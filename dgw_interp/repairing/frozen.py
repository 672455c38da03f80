"""Training the last stages of a network, while the stages before them run once for each image."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from dgw_interp.data.split import Images
from dgw_interp.inference.model import MemoryLayout
from dgw_interp.models.base import Subject

_MOST_BYTES = 3 * 2**30


class FrozenPart:
    """Gives a subject's logits for numbered images, and keeps what reaches its stage `cut`.

    An image that comes again is not read. One blank image then passes through the stages from
    `first` on, and the kept values take its place at `cut`. Whether that gives the same logits is
    tried once, since a network may reach round `cut`.
    """

    def __init__(self, subject: Subject, first: nn.Module, cut: nn.Module, count: int) -> None:
        self.subject, self.first, self.cut, self.count = subject, first, cut, count
        self.layout = MemoryLayout(subject.module)
        self.kept: dict[int, Tensor] = {}
        self.works: bool | None = None if cut is not first else False

    def logits(self, rows: np.ndarray, read: Callable[[], Images]) -> Tensor:
        """For the images with these numbers, which `read` gives."""
        if all(row in self.kept for row in rows.tolist()):
            return self._resumed(torch.stack([self.kept[row] for row in rows.tolist()]))
        pixels = self.subject.pixels(read())
        if self.works is None:
            self.works = self._suits(pixels[:3])
        if not self.works:
            return self.layout.run(self.subject.logits, pixels)
        logits, reached = self._whole(pixels)
        self.kept.update(zip(rows.tolist(), reached.to("cpu", torch.bfloat16), strict=True))
        return logits

    def _whole(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        reached: list[Tensor] = []

        def keep(values: Tensor) -> Tensor:
            reached.append(values.detach().clone())
            return values

        with _before(self.cut, keep):
            logits = self.layout.run(self.subject.logits, pixels)
        self._shape = pixels.shape[1:]
        return logits, reached[-1][: len(pixels)]

    def _resumed(self, reached: Tensor) -> Tensor:
        blank = torch.zeros(len(reached), *self._shape, device=self.subject.device)
        with _before(self.first, lambda values: values[:1]), _before(self.cut, reached.to):
            return self.layout.run(self.subject.logits, blank)

    def _suits(self, pixels: Tensor) -> bool:
        with suppress(Exception), self.subject.running():  # The network is the user's own code.
            logits, reached = self._whole(pixels)
            fits = 2 * reached[0].numel() * self.count <= _MOST_BYTES
            return fits and bool((self._resumed(reached) - logits).norm() <= 0.02 * logits.norm())
        return False


@contextmanager
def _before(module: nn.Module, change: Callable[[Any], Tensor]) -> Iterator[None]:
    with module.register_forward_pre_hook(lambda _, inputs: (change(inputs[0]), *inputs[1:])):
        yield
