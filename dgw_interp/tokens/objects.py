"""Finding each image's main object in its patch tokens, with no masks and no labels.

One gate serves a whole data set. The class token's attention is too patchy to be a mask, but it is
a good teacher: a gate taught by it, and then by its own confident cells, covers the whole object.
"""

import copy
import math
from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Bool, Float
from torch import Tensor, nn

from dgw_interp.stats.logistic import balanced, fit_linear
from dgw_interp.tokens.cache import CachedTokens

Cells = Float[Tensor, "image cell"]
Patches = Float[Tensor, "image cell width"]
Vectors = Float[Tensor, "image width"]

_TEACHING_VALUES = 2**25
"""The gate is taught on a sample of images whose tokens hold about this many values."""
_TEACHING_CELLS = 4096
"""Of each kind, in one fit."""
_ATTENDED = 0.08
_SURE = math.log(0.7 / 0.3)
_WIDE_PENALTY, _TIGHT_PENALTY = 0.3, 0.01
"""A heavy penalty keeps to what all of an object's cells share, so fur counts as a face does."""
_FULLY_OPEN = 4.0
"""The log-odds from which A^i is 1."""
_FEWEST_OPEN = 3
MOST_ON_BORDER, MOST_ALIKE = 0.62, 0.7
"""The limits of `ObjectGate.signs` for images that have a main object."""


def masked_mean(tokens: Patches, mask: Cells) -> Vectors:
    """The mean of the tokens, weighted by a mask. An empty mask gives zeros."""
    return (mask[:, None] @ tokens)[:, 0] / mask.sum(dim=1, keepdim=True).clamp(min=1e-3)


def fixed_mask(place: str, grid: tuple[int, int]) -> Float[Tensor, "1 cell"]:
    """The cells at the `corners` or on the `border`. Any other place is the whole grid."""
    rows, columns = ((torch.arange(side) % max(side - 1, 1)) == 0 for side in grid)
    marked = {"corners": rows[:, None] & columns, "border": rows[:, None] | columns}
    return marked.get(place, torch.ones(grid)).float().view(1, -1)


def _odds(slots: nn.Module, tokens: Patches) -> Cells:
    scores = slots(tokens)
    return scores[..., 1] - scores[..., 0]


def _opened(ramp: Cells) -> Cells:
    """Cut to [0, 1], with the best three cells fully open. Rounding cannot flip a cell."""
    third = ramp.topk(min(_FEWEST_OPEN, ramp.shape[1]), dim=1).values[:, -1:]
    return (ramp + (1 - third).clamp(min=0)).clamp(0, 1)


class ObjectGate(nn.Module):
    """Two pairs of slots. In each, a background and an object slot compete for every cell.

    The `wide` pair outlines the object and leaves A^b. The `tight` one keeps to what is surely
    object, and gives A^i. In each of `rounds`, its slots move to the cells that they won.
    """

    signs: Tensor
    """How much of the border the outlines cover, relative to their share of the image; and the
    median cosine between the mean tokens inside and outside them. Both are low for an object."""

    def __init__(self, width: int, rounds: int = 0) -> None:
        super().__init__()
        self.wide, self.tight, self.rounds = nn.Linear(width, 2), nn.Linear(width, 2), rounds
        self.register_buffer("signs", torch.zeros(2))

    def odds(self, tokens: Patches) -> Cells:
        """The log-odds that the tight object slot wins each cell."""
        taught = odds = _odds(self.tight, tokens)
        for _ in range(self.rounds):
            won, lost = (masked_mean(tokens, (sign * odds).sigmoid()) for sign in (1, -1))
            apart = (won - lost)[:, None]
            along = ((tokens - (won + lost)[:, None] / 2) * apart).sum(dim=2)
            odds = taught / 2 + 5 * along / apart.square().sum(dim=2).clamp(min=1e-6)
        return odds

    def forward(self, tokens: Patches) -> Cells:
        """A^i: 0 where the background slot wins, and rising to 1 with the object slot's lead."""
        return _opened(self.odds(tokens) / _FULLY_OPEN)

    def background(self, tokens: Patches) -> Cells:
        """A^b: 1 outside the object's outline, and 0 inside it."""
        return _opened(-4 * _odds(self.wide, tokens))

    @property
    def finds_objects(self) -> bool:
        """Whether the images that taught it seem to show one main object each."""
        on_border, alike = self.signs.tolist()
        return on_border <= MOST_ON_BORDER and alike <= MOST_ALIKE


def _teach(
    slots: nn.Linear,
    tokens: Patches,
    inside: Bool[Tensor, "image cell"],
    outside: Bool[Tensor, "image cell"],
    penalty: float,
    rng: np.random.Generator,
) -> Cells:
    """Fit two slots to these cells, if there are both kinds, and give each cell's log-odds."""
    chosen = [
        torch.from_numpy(rng.permutation(np.flatnonzero(kind))[:_TEACHING_CELLS])
        for kind in (outside & ~inside, inside)
    ]
    if all(map(len, chosen)):
        labels = torch.cat([torch.full_like(cells, slot) for slot, cells in enumerate(chosen)])
        examples = tokens.flatten(0, 1)[torch.cat(chosen)]
        fitted = fit_linear(examples, labels, 2, weights=balanced(labels), penalty=penalty)
        slots.load_state_dict(fitted.state_dict())
    return _odds(slots, tokens)


@torch.no_grad()
def fit_gate(cached: CachedTokens, *, seed: int = 0, rounds: int = 0) -> ObjectGate:
    """The gate of a data set, on the CPU. It presumes that most images show one main object."""
    assert cached.grid is not None
    cells, rng = math.prod(cached.grid), np.random.default_rng([seed, 15])
    count = max(64, _TEACHING_VALUES // (cells * cached.width))
    sample = cached.take(np.sort(rng.permutation(len(cached))[:count]))
    tokens = sample.read("last")
    rank = sample.read("attention").argsort(dim=1, descending=True, stable=True).argsort(dim=1)
    border = fixed_mask("border", cached.grid)[0] > 0
    attended = rank < max(1, round(_ATTENDED * cells))

    with torch.random.fork_rng(devices=[]):
        gate = ObjectGate(cached.width, rounds)
    for parameter in gate.parameters():
        parameter.zero_()
    odds = _teach(gate.wide, tokens, attended, border & (rank >= cells // 2), _WIDE_PENALTY, rng)
    odds = _teach(gate.wide, tokens, odds > _SURE, odds < -_SURE, _WIDE_PENALTY, rng)
    _teach(gate.tight, tokens, attended & (odds > 0), odds < 0, _TIGHT_PENALTY, rng)

    inside = (odds > 0).float()
    alike = torch.cosine_similarity(masked_mean(tokens, inside), masked_mean(tokens, 1 - inside))
    gate.signs[0] = inside[:, border].mean() / inside.mean() if inside.any() else 1
    gate.signs[1] = alike.median()
    return gate


class Regions(NamedTuple):
    """The mean tokens of each image's regions."""

    inside: Vectors
    """Last tokens, under A^i."""
    early_outside: Vectors
    """Early tokens, under A^b. Unlike the last ones, they know little of the object."""
    last_outside: Vectors
    whole: Vectors
    """Last tokens, everywhere."""


@torch.no_grad()
def pooled_regions(gate: ObjectGate, cached: CachedTokens) -> Regions:
    """The regions of every image, read a few images at a time."""
    regions = Regions(*torch.empty(4, len(cached), cached.width))
    gate, done = copy.deepcopy(gate).cpu(), 0
    for piece in cached.pieces():
        last, rows = piece.read("last"), slice(done, done := done + len(piece))
        outside = gate.background(last)
        regions.inside[rows] = masked_mean(last, gate(last))
        regions.early_outside[rows] = masked_mean(piece.read("early"), outside)
        regions.last_outside[rows] = masked_mean(last, outside)
        regions.whole[rows] = last.mean(dim=1)
    return regions
