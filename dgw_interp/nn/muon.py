"""Muon (Jordan et al. 2024) for convolutions, which then learn in far fewer steps than by Adam."""

from typing import Any

import torch
from torch import Tensor

_MOMENTUM = 0.7
_RATE = 6
"""The filters' learning rate, as a multiple of the group's."""


def orthogonalised(update: Tensor) -> Tensor:
    """The update, a row for each filter, with its singular values pushed towards 1."""
    matrix = update.flatten(1)
    if tall := matrix.shape[0] > matrix.shape[1]:
        matrix = matrix.T
    matrix = matrix / (matrix.norm() + 1e-12)
    for _ in range(3):
        gram = matrix @ matrix.T
        matrix = matrix.addmm(
            gram.addmm(gram, gram, beta=-4.775, alpha=2.0315), matrix, beta=3.4445
        )
    return (matrix.T if tall else matrix).reshape(update.shape)


class Muon(torch.optim.Adam):
    """Muon for the filters of 2-D convolutions, and Adam for all else.

    A layer's filters keep their norm, so it suits convolutions that batch normalisation follows.
    torch's own Muon takes only matrices, and works in bfloat16, which most CPUs are slow at.
    """

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            for filters in group["params"]:
                if filters.ndim == 4 and filters.grad is not None:
                    self._turn(filters, _RATE * group["lr"])
                    filters.grad = None
        super().step()

    def _turn(self, filters: Any, rate: float) -> None:
        if not (state := self.state[filters]):
            state["velocity"] = torch.zeros_like(filters)
        velocity, norm = state["velocity"].mul_(_MOMENTUM).add_(filters.grad), filters.norm()
        update = orthogonalised(filters.grad.add(velocity, alpha=_MOMENTUM))
        filters.sub_(update * (norm * (rate / len(filters) ** 0.5)))
        filters.mul_(norm / (filters.norm() + 1e-12))
