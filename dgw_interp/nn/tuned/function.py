"""The kernel as a differentiable torch function."""

from functools import cache
from typing import Any

import numba
import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

from dgw_interp.nn.tuned import kernel
from dgw_interp.nn.tuned.lanes import LANES
from dgw_interp.nn.workspace import HEADS, Workspace


def _blocks(x: Float[Tensor, "entry batch"], columns: int) -> np.ndarray:
    """A view of shape (block, row, column, LANES)."""
    array = x.detach().contiguous().numpy()
    return array.reshape(len(array) // columns, columns, -1, LANES).transpose(2, 0, 1, 3)


@cache
def _shares(blocks: int, threads: int) -> np.ndarray:
    """The block numbers of each thread. The division is fixed, so that sums are repeatable."""
    count = max(n for n in range(1, threads + 1) if blocks % n == 0)
    if count > 1:
        numba.get_num_threads()  # Starting Numba's threads resets the count that torch shares.
        torch.set_num_threads(threads)
    return np.arange(blocks).reshape(count, -1)


class _Workspace(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, raw: Tensor, module: Workspace, rng: np.random.Generator, *parameters: Tensor
    ) -> tuple[Tensor, Tensor]:
        d, slots = module.width, len(module.slots.start)
        tokens, blocks = len(raw) // d, raw.shape[1] // LANES
        rows = (tokens, 2, 2, 2, slots, d, d, d, 3 * d, 3 * d, 2, d, 2 * d)
        shapes = np.array(kernel.Weights(*[(n, d) for n in rows])._replace(gru_bias=(2, 3 * d)))
        flat = torch.cat([parameter.view(-1) for parameter in parameters])
        bits = rng.bit_generator.random_raw(HEADS * tokens * slots * raw.shape[1] // 4)
        ctx.inputs = (
            _blocks(raw, d),
            flat[:, None].expand(-1, LANES).contiguous().numpy(),
            shapes,
            bits.view(np.uint16).reshape(blocks, HEADS, tokens, slots, LANES),
            float(module.broadcast.dropout.p * module.training),
            np.empty((blocks, slots, d, LANES), np.float32),
        )
        ctx.width, ctx.parameters = d, parameters
        ctx.shares = _shares(blocks, torch.get_num_threads())
        read, entropy = torch.empty_like(raw), raw.new_empty(1, raw.shape[1])
        arguments = ctx.inputs, module.slots.rounds, _blocks(read, d), _blocks(entropy, 1)
        if len(ctx.shares) > 1:
            kernel.forward_in_parallel(ctx.shares, *arguments)
        else:
            kernel.forward(ctx.shares[0], *arguments)
        return read, entropy

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_read: Tensor, d_entropy: Tensor) -> tuple[Tensor | None, ...]:
        d_raw = d_read.new_empty(d_read.shape)
        d_flats = d_read.new_zeros(len(ctx.shares), *ctx.inputs[1].shape)
        upstream = _blocks(d_read, ctx.width), _blocks(d_entropy, 1)
        arguments = ctx.inputs, *upstream, _blocks(d_raw, ctx.width)
        if len(ctx.shares) > 1:
            kernel.backward_in_parallel(ctx.shares, *arguments, d_flats.numpy())
        else:
            kernel.backward(ctx.shares[0], *arguments, d_flats.numpy()[0])
        parts = d_flats.sum(dim=2).sum(dim=0).split_with_sizes([p.numel() for p in ctx.parameters])
        return d_raw, None, None, *map(Tensor.view_as, parts, ctx.parameters)


def _small_parameters(module: Workspace) -> list[Tensor]:
    """In the order of `kernel.Weights`, where a gain and shift, or two biases, are one matrix."""
    slots, broadcast = module.slots, module.broadcast
    gru, norms = slots.gru, (module.encode_norm, slots.token_norm, slots.slot_norm)
    return [
        module.encode.bias,
        *(parameter for norm in norms for parameter in (norm.weight, norm.bias)),
        *(slots.start, slots.query.weight, slots.key.weight, slots.value.weight),
        *(gru.weight_ih, gru.weight_hh, gru.bias_ih, gru.bias_hh),
        *(broadcast.query.weight, broadcast.key_value.weight),
    ]


def tuned_forward(
    module: Workspace, features: Float[Tensor, "batch features"], rng: np.random.Generator
) -> tuple[Float[Tensor, "batch features"], Tensor]:
    """The broadcast vector w, and the `entropy` of the attention mask."""
    batch, spare = len(features), -len(features) % LANES
    if spare:
        features = nn.functional.pad(features, (0, 0, 0, spare))
    raw = module.encode.weight @ features.T
    read, entropy = _Workspace.apply(raw, module, rng, *_small_parameters(module))
    if spare:
        read, entropy = read[:, :batch], entropy[:, :batch]
    entries = batch * len(raw) // module.width * len(module.slots.start)
    return module.decode_norm(module.decode(read.T)), entropy.sum() / entries
