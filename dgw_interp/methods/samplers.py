"""Which samples make up each batch. A draw depends only on the seed, the step and saved state."""

from collections.abc import Callable
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from dgw_interp.devices import precise, send
from dgw_interp.errors import DGWError

Stream = Callable[[int], np.random.Generator]
"""`stream(n)` starts the same generator whenever a stage of a run asks for the same `n`."""


class Sampler(Protocol):
    """The positions in a split of the batch of `step`, counted from 1 within its stage."""

    def __call__(self, step: int, size: int, stream: Stream) -> Tensor: ...


class Shuffled:
    """Epochs over `rows`, each in a new order. An epoch's last, incomplete batch is dropped."""

    def __init__(self, rows: np.ndarray) -> None:
        if not len(rows):
            raise DGWError("A stage of this method has no images to train on. Give it more data.")
        self.rows = np.asarray(rows, dtype=np.int64)
        self._epoch, self._order = -1, torch.empty(0)

    def __call__(self, step: int, size: int, stream: Stream) -> Tensor:
        epoch, position = divmod(step - 1, max(1, len(self.rows) // size))
        if epoch != self._epoch:
            order = self.rows[stream(epoch).permutation(len(self.rows))]
            self._epoch, self._order = epoch, torch.from_numpy(order)
        return self._order[position * size : (position + 1) * size]


class Weighted:
    """Draws with replacement, in proportion to `weights()`, which has one value for each image.

    It is read at every step. Return a buffer, so that weights which change are resumed too.
    """

    def __init__(self, weights: Callable[[], Tensor]) -> None:
        self.weights = weights

    def __call__(self, step: int, size: int, stream: Stream) -> Tensor:
        weights = self.weights().detach()
        totals = precise(weights).cumsum(dim=0)
        # Looking at a GPU's values would make every step wait for it.
        if (step == 1 or weights.is_cpu) and not (weights.min() >= 0 < totals[-1] < torch.inf):
            raise DGWError(
                "The method's sampling weights must be finite, at least 0 and not all 0. "
                "If training diverged, lower the learning rate."
            )
        points = send(torch.from_numpy(stream(step).random(size)).to(totals.dtype), totals.device)
        return torch.searchsorted(totals, points * totals[-1], right=True).clamp(0, len(totals) - 1)


class GroupBalanced(Weighted):
    """Draws each non-empty group equally often. `groups` are arrays of codes, such as the class
    and bias labels, whose combinations are the groups.
    """

    def __init__(self, *groups: np.ndarray) -> None:
        table = np.column_stack(groups)
        _, member, sizes = np.unique(table, axis=0, return_inverse=True, return_counts=True)
        chances = torch.from_numpy(1 / (len(sizes) * sizes[member.ravel()]))
        super().__init__(lambda: chances)
