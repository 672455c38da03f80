"""The kernel as a differentiable torch function."""

from typing import Any

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

from dgw_interp.nn.tuned import kernel
from dgw_interp.nn.tuned.lanes import LANES
from dgw_interp.nn.workspace import HEADS, Workspace


def _blocks(x: Float[Tensor, "row column batch"]) -> np.ndarray:
    """A view of shape (block, row, column, LANES)."""
    array = x.detach().contiguous().numpy()
    return array.reshape(*array.shape[:2], -1, LANES).transpose(2, 0, 1, 3)


def _unpack(flat: np.ndarray, shapes: list[tuple[int, ...]]) -> kernel.Weights:
    parts, start = [], 0
    for rows, columns in shapes:
        parts.append(flat[start : start + rows * columns].reshape(rows, columns, *flat.shape[1:]))
        start += rows * columns
    return kernel.Weights(*parts)


class _Workspace(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, raw: Tensor, dropout: np.ndarray, rounds: int, *weights: Tensor
    ) -> tuple[Tensor, Tensor]:
        ctx.shapes = [tuple(weight.shape) for weight in weights]
        flat = torch.cat([weight.flatten() for weight in weights])
        ctx.lanes = flat[:, None].expand(-1, LANES).contiguous()
        ctx.raw, ctx.dropout = _blocks(raw), dropout
        ctx.w = _unpack(ctx.lanes.numpy(), ctx.shapes)
        ctx.incoming = np.empty((len(ctx.raw), *ctx.w.start.shape), np.float32)
        read = torch.empty_like(raw)
        masks = raw.new_zeros(len(raw), len(ctx.w.start), raw.shape[2])
        kernel.forward(ctx.raw, dropout, ctx.w, rounds, _blocks(read), _blocks(masks), ctx.incoming)
        return read, masks

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_read: Tensor, d_masks: Tensor) -> tuple[Tensor | None, ...]:
        d_raw, d_lanes = d_read.new_empty(d_read.shape), torch.zeros_like(ctx.lanes)
        d = _unpack(d_lanes.numpy(), ctx.shapes)
        upstream = _blocks(d_read), _blocks(d_masks)
        kernel.backward(ctx.raw, ctx.dropout, ctx.w, d, *upstream, ctx.incoming, _blocks(d_raw))
        d_weights = _unpack(d_lanes.sum(dim=1).numpy(), ctx.shapes)
        return d_raw, None, None, *map(torch.from_numpy, d_weights)


def _fold(module: Workspace) -> kernel.Weights:
    """The maps that plain modules apply to every token, moved onto the few slots."""

    def affine(norm: nn.LayerNorm) -> Tensor:
        return torch.stack([norm.weight, norm.bias])

    slots, gru, width = module.slots, module.slots.gru, module.width
    query = module.broadcast.query.weight.view(HEADS, -1, width)
    key, value = module.broadcast.key_value.weight.chunk(2)
    to_keys = torch.bmm(query.mT, key.view(HEADS, -1, width)) * (width // HEADS) ** -0.5
    return kernel.Weights(
        encode_norm=affine(module.encode_norm),
        token_norm=affine(slots.token_norm),
        slot_norm=affine(slots.slot_norm),
        start=slots.start,
        to_queries=slots.query.weight.T @ slots.key.weight * width**-0.5,
        gru_input=(gru.weight_ih @ slots.value.weight).T,
        gru_state=gru.weight_hh.T,
        gru_bias=torch.stack([gru.bias_ih, gru.bias_hh]),
        to_keys=to_keys.flatten(0, 1).T,
        to_values=value.T,
    )


def dropout_factors(shape: tuple[int, ...], rate: float, rng: np.random.Generator) -> np.ndarray:
    """0 or 1 / (1 - rate), from 16 random bits each: several times cheaper than torch's dropout."""
    bits = rng.bit_generator.random_raw(int(np.prod(shape)) // 4).view(np.uint16).reshape(shape)
    factors = (bits >= round(rate * 2**16)).astype(np.float32)
    factors *= 1 / (1 - rate)
    return factors


def tuned_forward(
    module: Workspace, features: Float[Tensor, "batch features"], rng: np.random.Generator
) -> tuple[Float[Tensor, "batch features"], Float[Tensor, "batch slot token"]]:
    """The broadcast vector w and the attention mask."""
    batch, spare = len(features), -len(features) % LANES
    # A column of ones carries the bias, which saves a pass over the tokens in each direction.
    weight = torch.cat([module.encode.weight, module.encode.bias[:, None]], dim=1)
    raw = weight @ nn.functional.pad(features, (0, 1, 0, spare), value=1.0).T
    raw = raw.view(-1, module.width, batch + spare)
    shape = (raw.shape[2] // LANES, HEADS, len(raw), len(module.slots.start), LANES)
    dropout = dropout_factors(shape, module.broadcast.dropout.p * module.training, rng)
    read, masks = _Workspace.apply(raw, dropout, module.slots.rounds, *_fold(module))
    rebuilt = (module.decode.weight @ read.flatten(0, 1)).T
    if spare:
        rebuilt, masks = rebuilt[:batch], masks[:, :, :batch]
    return module.decode_norm(rebuilt + module.decode.bias), masks.permute(2, 1, 0) / HEADS
