"""The global workspace of DGW (Hong et al. 2024), in plain modules."""

import torch
from jaxtyping import Float
from torch import Tensor, nn

HEADS = 2
EPSILON = 1e-8


class SlotAttention(nn.Module):
    """Learned slots compete for tokens over several rounds."""

    def __init__(self, slots: int, width: int, rounds: int) -> None:
        super().__init__()
        self.rounds = rounds
        self.start = nn.Parameter(torch.empty(slots, width))
        self.token_norm = nn.LayerNorm(width)
        self.slot_norm = nn.LayerNorm(width)
        self.query = nn.Linear(width, width, bias=False)
        self.key = nn.Linear(width, width, bias=False)
        self.value = nn.Linear(width, width, bias=False)
        self.gru = nn.GRUCell(width, width)
        for weight in (self.start, self.query.weight, self.key.weight, self.value.weight):
            nn.init.xavier_uniform_(weight)
        nn.init.xavier_uniform_(self.gru.weight_ih)
        nn.init.orthogonal_(self.gru.weight_hh)
        nn.init.zeros_(self.gru.bias_ih)
        nn.init.zeros_(self.gru.bias_hh)

    def forward(
        self, tokens: Float[Tensor, "batch token width"]
    ) -> Float[Tensor, "batch slot width"]:
        tokens = self.token_norm(tokens)
        slots = self.start.expand(tokens.shape[0], -1, -1)
        for remaining in reversed(range(self.rounds)):
            if not remaining:
                # Gradients skip the earlier rounds and go straight to the learned slots.
                slots = slots.detach() + (self.start - self.start.detach())
            # The key and value maps are linear, so they can act on the few slots, not each token.
            queries = self.query(self.slot_norm(slots)) @ self.key.weight
            shares = (queries * tokens.shape[-1] ** -0.5 @ tokens.mT).softmax(dim=1)
            updates = self.value(shares @ tokens / (shares.sum(dim=2, keepdim=True) + EPSILON))
            slots = self.gru(updates.flatten(0, 1), slots.flatten(0, 1)).view_as(updates)
        return slots


class Broadcast(nn.Module):
    """Two-head cross-attention in which each token reads the slots."""

    def __init__(self, width: int, dropout: float) -> None:
        super().__init__()
        self.query = nn.Linear(width, width, bias=False)
        self.key_value = nn.Linear(width, 2 * width, bias=False)
        self.dropout = nn.Dropout(dropout)

    def forward(
        self,
        tokens: Float[Tensor, "batch token width"],
        slots: Float[Tensor, "batch slot width"],
        *,
        uniform: bool = False,
    ) -> tuple[Float[Tensor, "batch token width"], Float[Tensor, "batch slot token"]]:
        """What each token reads, and its attention averaged over the heads."""
        queries = self.query(tokens).unflatten(-1, (HEADS, -1))
        keys, values = self.key_value(slots).unflatten(-1, (2, HEADS, -1)).unbind(2)
        scores = torch.einsum("bshd,bthd->bhst", keys, queries) * keys.shape[-1] ** -0.5
        weights = self.dropout((scores * 0 if uniform else scores).softmax(dim=2))
        return torch.einsum("bhst,bshd->bthd", weights, values).flatten(2), weights.mean(dim=1)


class Workspace(nn.Module):
    """Spreads a feature vector over a grid of latent tokens, and rebuilds it through the slots."""

    def __init__(
        self, features: int, *, grid: int, slots: int, width: int, rounds: int, dropout: float
    ) -> None:
        super().__init__()
        self.width = width
        self.encode = nn.Linear(features, grid * grid * width)
        self.encode_norm = nn.LayerNorm(width)
        self.slots = SlotAttention(slots, width, rounds)
        self.broadcast = Broadcast(width, dropout)
        self.decode = nn.Linear(grid * grid * width, features)
        self.decode_norm = nn.LayerNorm(features)

    def forward(
        self, features: Float[Tensor, "batch features"], *, uniform: bool = False
    ) -> tuple[Float[Tensor, "batch features"], Float[Tensor, "batch slot token"]]:
        """The broadcast vector w and the attention mask."""
        tokens = self.encode_norm(self.encode(features).unflatten(-1, (-1, self.width)))
        read, mask = self.broadcast(tokens, self.slots(tokens), uniform=uniform)
        return self.decode_norm(self.decode(read.flatten(1))), mask
