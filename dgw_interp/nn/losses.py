"""Losses and sample weights shared by LfF, LFA and DGW."""

import numpy as np
import torch
from jaxtyping import Float, Int64
from torch import Tensor, nn

_ROW = 256


def generalised(cross_entropy: Tensor, q: float) -> Tensor:
    """Generalised cross-entropy as LfF computes it, q * sg(p)^q * CE, from each sample's CE."""
    return (cross_entropy.detach() * -q).exp() * q * cross_entropy


def entropy(mask: Tensor) -> Tensor:
    """The mean of -A log(A + 1e-8) over every entry (DGW, appendix C.3)."""
    return -(mask * (mask + 1e-8).log()).sum() / mask.numel()


class RelativeDifficulty(nn.Module):
    """LfF's weight W: how much harder the bias head finds a sample than the intrinsic head does.

    Each head's loss on each training sample is a running average, divided by the largest in the
    sample's class. The tables are training state, so they are left out of checkpoints.
    """

    table: Tensor
    seen: Tensor
    cell: Tensor
    row_class: Tensor

    def __init__(self, labels: np.ndarray, decay: float) -> None:
        super().__init__()
        self.decay = decay
        # Each class fills whole rows of the table, so its maximum is a dense reduction.
        counts = np.bincount(labels)
        rows = -(-counts // _ROW)
        padding = np.cumsum(rows * _ROW - counts) - (rows * _ROW - counts)
        cell = np.argsort(np.argsort(labels, kind="stable")) + padding[labels]
        self.classes = len(counts)
        for name, value in {
            "table": torch.zeros(2, rows.sum() * _ROW),
            "seen": torch.zeros(len(labels), dtype=torch.bool),
            "cell": torch.from_numpy(cell),
            "row_class": torch.from_numpy(np.repeat(np.arange(self.classes), rows)),
        }.items():
            self.register_buffer(name, value, persistent=False)

    @torch.no_grad()
    def forward(
        self, index: Int64[Tensor, " batch"], intrinsic: Tensor, bias: Tensor
    ) -> Float[Tensor, " batch"]:
        """Record both heads' losses on the samples at `index`, and return their W."""
        cell, losses = self.cell[index], torch.stack([intrinsic, bias])
        averages = losses.lerp(self.table.index_select(1, cell), self.seen[index] * self.decay)
        self.table.index_copy_(1, cell, averages)
        self.seen.index_fill_(0, index, True)
        return self._weights(averages, cell)

    def all_weights(self) -> Float[Tensor, " sample"]:
        """W of every training sample; 0 for one that no batch has held yet."""
        return self._weights(self.table[:, self.cell], self.cell)

    def _weights(self, averages: Tensor, cell: Tensor) -> Tensor:
        by_row = self.table.view(2, -1, _ROW).amax(dim=2)
        # Starting above zero keeps a class whose losses are all exactly 0 from giving 0 / 0.
        largest = by_row.new_full((2, self.classes), 1e-30)
        largest.scatter_reduce_(1, self.row_class.expand(2, -1), by_row, "amax")
        intrinsic, bias = averages / largest.index_select(1, self.row_class[cell // _ROW])
        return bias / (bias + intrinsic + 1e-8)
