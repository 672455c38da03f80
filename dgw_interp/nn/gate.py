"""A workspace whose attention decides which cells of a feature map are read."""

import torch
from jaxtyping import Float
from torch import Tensor, nn

from dgw_interp.nn.workspace import SlotAttention

_OPENING = 2.0
"""Added to every score, so that gates start open."""
_SHARPNESS = 4.0


class Gate(nn.Module):
    """Two slots compete for the cells. What the background slot wins is not passed on."""

    def __init__(self, channels: int, *, grid: tuple[int, int], width: int, rounds: int) -> None:
        super().__init__()
        self.grid = grid
        self.encode = nn.Linear(channels, width)
        self.position = nn.Parameter(torch.zeros(grid[0] * grid[1], width))
        self.slots = SlotAttention(2, width, rounds)
        self.key = nn.Linear(width, width + 1)
        with torch.no_grad():
            self.key.weight *= 0.1

    def forward(
        self, maps: Float[Tensor, "batch channel height width"]
    ) -> Float[Tensor, "batch 1 row column"]:
        """The log-odds that each cell attends to the foreground slot, not the background one."""
        if maps.shape[2:] != self.grid:
            # MPS pools only by whole factors (pytorch/pytorch#96056).
            uneven = any(
                side % cells for side, cells in zip(maps.shape[2:], self.grid, strict=True)
            )
            source = maps.cpu() if uneven and maps.device.type == "mps" else maps
            maps = nn.functional.adaptive_avg_pool2d(source, self.grid).to(maps.device)
        tokens = self.encode(maps.permute(0, 2, 3, 1)).flatten(1, 2) + self.position
        # A key's last entry is its offset.
        keys = self.key(self.slots(tokens)) + nn.functional.pad(self.slots.start, (0, 1))
        contrast = keys[:, 1] - keys[:, 0]
        scores = (tokens * contrast[:, None, :-1]).sum(dim=2) + contrast[:, -1:]
        return (scores + _OPENING).view(-1, 1, *self.grid)

    def mask(self, scores: Tensor) -> Tensor:
        """In training, 0 or 1 by those odds, with the gradient of a soft choice.

        A hard choice stops the network from scaling a faint cell back up. In evaluation a steep
        sigmoid stands in for it, so that attributions have a gradient to follow.
        """
        if not self.training:
            return (scores * _SHARPNESS).sigmoid()
        soft = (scores + torch.rand_like(scores).logit(1e-6)).sigmoid()
        return (soft > 0.5) + (soft - soft.detach())


def gated(maps: Tensor, mask: Tensor) -> Tensor:
    """The feature maps, with each cell of the mask laid over its part of them."""
    if mask.shape[2:] != maps.shape[2:]:
        mask = nn.functional.interpolate(mask, maps.shape[2:], mode="nearest-exact")
    return maps * mask
