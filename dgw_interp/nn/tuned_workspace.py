"""`Workspace.forward` rearranged for a CPU. It computes the same function from the same weights.

The batch is the last axis throughout (see `lanes`), and the maps that the plain modules apply to
every token are applied to the few slots instead. Axes: t token, s slot, h head, d and e width.
"""

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from dgw_interp.nn import lanes
from dgw_interp.nn.workspace import EPSILON, HEADS, Broadcast, SlotAttention, Workspace


def _each(weight: Tensor, slots: Float[Tensor, "slot width lane"]) -> Tensor:
    """One linear map of every slot."""
    return torch.bmm(weight.expand(len(slots), -1, -1), slots)


def _round(module: SlotAttention, tokens: Tensor, slots: Tensor) -> Tensor:
    """One round of competition. `slots` has a single lane while all samples share it."""
    _, width, batch = tokens.shape
    to_query = module.key.weight.T @ module.query.weight * width**-0.5
    queries = _each(to_query, lanes.layer_norm(module.slot_norm, slots))
    shares = lanes.einsum("td,sd->ts", tokens, queries.expand(-1, -1, batch)).softmax(dim=1)
    means = lanes.einsum("ts,td->sd", shares, tokens) / (shares.sum(dim=0) + EPSILON)[:, None]

    gru = module.gru
    new = _each(gru.weight_ih @ module.value.weight, means) + gru.bias_ih[:, None]
    old = _each(gru.weight_hh, slots) + gru.bias_hh[:, None]
    (new_gates, new), (old_gates, old) = new.split(2 * width, 1), old.split(2 * width, 1)
    reset, keep = (new_gates + old_gates).sigmoid().chunk(2, dim=1)
    return torch.lerp(torch.addcmul(new, reset, old).tanh(), slots, keep)


def _compete(module: SlotAttention, tokens: Tensor) -> Tensor:
    tokens = lanes.layer_norm(module.token_norm, tokens)
    slots = start = module.start[:, :, None]
    if module.rounds > 1:
        with torch.no_grad():
            for _ in range(module.rounds - 1):
                slots = _round(module, tokens, slots)
        slots = slots + (start - start.detach())
    return _round(module, tokens, slots)


def _dropout(weights: Tensor, rate: float, rng: np.random.Generator) -> Tensor:
    """Dropout from 16 random bits a value, several times cheaper than torch's on a CPU."""
    bits = rng.bit_generator.random_raw(weights.numel() // 4 + 1).view(np.uint16)
    kept = (bits[: weights.numel()] >= round(rate * 2**16)) * np.float32(1 / (1 - rate))
    return weights * torch.from_numpy(kept).view_as(weights)


def _broadcast(
    module: Broadcast, tokens: Tensor, slots: Tensor, rng: np.random.Generator
) -> tuple[Tensor, Tensor]:
    count, width, batch = slots.shape
    query = module.query.weight.view(HEADS, -1, width)
    key, value = module.key_value.weight.view(2, HEADS, -1, width).unbind()
    to_keys = (query.mT @ key).flatten(0, 1) * (width // HEADS) ** -0.5
    keys = _each(to_keys, slots).view(count, HEADS, width, batch)
    values = _each(value.flatten(0, 1), slots).view(count, HEADS, -1, batch)
    weights = lanes.einsum("td,shd->hts", tokens, keys).softmax(dim=2)
    if module.training and module.dropout.p:
        weights = _dropout(weights, module.dropout.p, rng)
    return lanes.einsum("hts,she->the", weights, values), weights.sum(dim=0) / HEADS


def tuned_forward(
    module: Workspace, features: Float[Tensor, "batch features"], rng: np.random.Generator
) -> tuple[Float[Tensor, "batch features"], Float[Tensor, "batch slot token"]]:
    """The broadcast vector w and the attention mask."""
    batch = len(features)
    # A column of ones carries the bias, which saves a pass over the tokens in each direction.
    weight = torch.cat([module.encode.weight, module.encode.bias[:, None]], dim=1)
    tokens = weight @ torch.nn.functional.pad(features, (0, 1), value=1.0).T
    tokens = lanes.layer_norm(module.encode_norm, tokens.view(-1, module.width, batch))
    read, mask = _broadcast(module.broadcast, tokens, _compete(module.slots, tokens), rng)
    rebuilt = (module.decode.weight @ read.view(-1, batch)).T + module.decode.bias
    return module.decode_norm(rebuilt), mask.permute(2, 1, 0)
