"""Finding each image's main object in its patch tokens, with no masks and no labels.

One gate serves a whole data set. The class token's attention is too patchy to be a mask, but it is
a good teacher: a gate taught by it, and then by its own confident cells, covers the whole object.
"""

import copy
import math

import numpy as np
import torch
from jaxtyping import Bool, Float
from torch import Tensor, nn

from dgw_interp.nn.linear import balanced, fit_linear
from dgw_interp.tokens.cache import CachedTokens

Cells = Float[Tensor, "image cell"]
Patches = Float[Tensor, "image cell width"]

_TEACHING_VALUES = 2**25
"""The gate is taught on a sample of images whose tokens hold about this many values."""
_TEACHING_CELLS = 8192
"""Of each kind, in one fit."""
_SEEDS = 0.08
_FEWEST_OPEN = 3


class ObjectGate(nn.Module):
    """A background slot and an object slot, which compete for each cell by its token."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.slots = nn.Linear(width, 2)

    def odds(self, tokens: Patches) -> Cells:
        """The log-odds that the object slot wins each cell."""
        scores = self.slots(tokens)
        return scores[..., 1] - scores[..., 0]

    def forward(self, tokens: Patches) -> Cells:
        """A^i: 0 for a closed cell and 1 for an open one. The best three are always open.

        A narrow ramp joins the two, so that rounding cannot flip a cell and gradients exist.
        """
        ramp = self.odds(tokens) + 0.5
        third = ramp.topk(min(_FEWEST_OPEN, ramp.shape[1]), dim=1).values[:, -1:]
        return (ramp + (1 - third).clamp(min=0)).clamp(0, 1)


def masked_mean(tokens: Patches, mask: Cells) -> Float[Tensor, "image width"]:
    """The mean of the tokens, weighted by a mask. An empty mask gives zeros."""
    return (mask[:, None] @ tokens)[:, 0] / mask.sum(dim=1, keepdim=True).clamp(min=1e-3)


def _teach(
    gate: ObjectGate,
    tokens: Patches,
    inside: Bool[Tensor, "image cell"],
    outside: Bool[Tensor, "image cell"],
    rng: np.random.Generator,
) -> Cells:
    """Fit the slots to these cells, if there are both kinds, and give each cell's probability."""
    chosen = [
        torch.from_numpy(rng.permutation(np.flatnonzero(kind))[:_TEACHING_CELLS])
        for kind in (outside & ~inside, inside)
    ]
    if all(map(len, chosen)):
        labels = torch.cat([torch.full_like(cells, slot) for slot, cells in enumerate(chosen)])
        examples = tokens.flatten(0, 1)[torch.cat(chosen)]
        gate.slots = fit_linear(examples, labels, 2, weights=balanced(labels))
    return gate.odds(tokens).sigmoid()


@torch.no_grad()
def fit_gate(cached: CachedTokens, *, seed: int = 0) -> ObjectGate:
    """The gate of a data set, on the CPU. It presumes that most images show one main object."""
    assert cached.grid is not None
    cells, rng = math.prod(cached.grid), np.random.default_rng([seed, 15])
    count = max(64, _TEACHING_VALUES // (cells * cached.width))
    sample = cached.take(np.sort(rng.permutation(len(cached))[:count]))
    tokens = sample.read("last")
    rank = sample.read("attention").argsort(dim=1, descending=True).argsort(dim=1)
    border = torch.ones(cached.grid, dtype=torch.bool)
    border[1:-1, 1:-1] = False
    attended = rank < max(1, round(_SEEDS * cells))

    with torch.random.fork_rng(devices=[]):
        gate = ObjectGate(cached.width)
    chance = _teach(gate, tokens, attended, border.flatten() & (rank >= cells // 2), rng)
    chance = _teach(gate, tokens, chance > 0.7, chance < 0.3, rng)
    _teach(gate, tokens, (chance > 0.97) & attended, chance < 0.7, rng)
    return gate


@torch.no_grad()
def object_masks(gate: ObjectGate, cached: CachedTokens) -> Float[Tensor, "image row column"]:
    """A^i of every image, from 0 to 1."""
    assert cached.grid is not None
    gate = copy.deepcopy(gate).cpu()
    masks = [gate(piece.read("last")) for piece in cached.pieces()]
    return torch.cat(masks).unflatten(1, cached.grid)


@torch.no_grad()
def pooled_regions(gate: ObjectGate, cached: CachedTokens) -> tuple[Tensor, Tensor]:
    """For every image, the mean of its last tokens inside A^i, and of its early ones outside."""
    inside, outside = torch.empty(2, len(cached), cached.width)
    gate, done = copy.deepcopy(gate).cpu(), 0
    for piece in cached.pieces():
        last, rows = piece.read("last"), slice(done, done := done + len(piece))
        mask = gate(last)
        inside[rows] = masked_mean(last, mask)
        outside[rows] = masked_mean(piece.read("early"), 1 - mask)
    return inside, outside
