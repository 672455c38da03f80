"""CPU kernels for many tiny tensors at once, with the batch as the last axis.

A workspace multiplies and normalises along axes of 2 to 8 values, too short for vector
instructions. With the batch last, each sample takes one lane of a vector and every loop is long.
Numba compiles these loops with its own LLVM, so no compiler is needed.
"""

from functools import lru_cache
from typing import Any

import numpy as np
import torch
from jaxtyping import Float
from numba import njit
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

_kernel = njit(cache=True, nogil=True, error_model="numpy", fastmath={"reassoc", "contract"})


@_kernel
def _contract(
    out: np.ndarray, x: np.ndarray, y: np.ndarray, x_rows: np.ndarray, y_rows: np.ndarray
) -> None:
    """out[row] is the sum over k of x[x_rows[row, k]] * y[y_rows[row, k]]."""
    rows, terms = x_rows.shape
    lanes = out.shape[1]
    for row in range(rows):
        i, j = x_rows[row], y_rows[row]
        for n in range(lanes):
            out[row, n] = 0
        # Four terms a pass spare three of every four trips to `out`.
        for k in range(0, terms - 3, 4):
            a, b, c, d = i[k], i[k + 1], i[k + 2], i[k + 3]
            e, f, g, h = j[k], j[k + 1], j[k + 2], j[k + 3]
            for n in range(lanes):
                out[row, n] += (
                    x[a, n] * y[e, n] + x[b, n] * y[f, n] + x[c, n] * y[g, n] + x[d, n] * y[h, n]
                )
        for k in range(terms - terms % 4, terms):
            a, e = i[k], j[k]
            for n in range(lanes):
                out[row, n] += x[a, n] * y[e, n]


@lru_cache(maxsize=128)
def _plan(
    axes: tuple[str, str, str], x_shape: tuple[int, ...], y_shape: tuple[int, ...]
) -> tuple[list[int], np.ndarray, np.ndarray]:
    """The output's shape and, for each of its rows, the rows of x and of y to multiply."""
    x_axes, y_axes, kept = axes
    sizes = dict(zip(x_axes + y_axes, x_shape + y_shape, strict=True))
    order = [*kept, *(axis for axis in sizes if axis not in kept)]
    position = dict(zip(order, np.indices([sizes[axis] for axis in order]), strict=True))
    shape = [sizes[axis] for axis in kept]

    def rows(names: str, of: tuple[int, ...]) -> np.ndarray:
        flat = np.ravel_multi_index([position[axis] for axis in names], of)
        return np.asarray(flat, np.uint32).reshape(int(np.prod(shape)), -1)

    return shape, rows(x_axes, x_shape), rows(y_axes, y_shape)


def _array(tensor: Tensor) -> np.ndarray:
    return tensor.detach().contiguous().numpy()


def _product(axes: tuple[str, str, str], x: np.ndarray, y: np.ndarray) -> Tensor:
    shape, x_rows, y_rows = _plan(axes, x.shape[:-1], y.shape[:-1])
    lanes = x.shape[-1]
    out = torch.empty(*shape, lanes, dtype=torch.float32)
    flat = [array.reshape(-1, lanes) for array in (out.numpy(), x, y)]
    _contract(flat[0], flat[1], flat[2], x_rows, y_rows)
    return out


class _Einsum(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, axes: tuple[str, str, str], x: Tensor, y: Tensor) -> Tensor:
        ctx.axes, ctx.x, ctx.y = axes, _array(x), _array(y)
        return _product(axes, ctx.x, ctx.y)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[None, Tensor, Tensor]:
        x, y, out = ctx.axes
        upstream = _array(gradient)
        return None, _product((out, y, x), upstream, ctx.y), _product((out, x, y), upstream, ctx.x)


def einsum(equation: str, x: Tensor, y: Tensor) -> Tensor:
    """`torch.einsum` of two float32 tensors in each lane. The equation omits the last axis."""
    first, second, out = equation.replace("->", ",").split(",")
    return _Einsum.apply((first, second, out), x, y)


@_kernel
def _normalise(
    out: np.ndarray, stats: np.ndarray, x: np.ndarray, gain: np.ndarray, shift: np.ndarray, eps: Any
) -> None:
    """Layer norm along axis 1. `stats` receives each mean and reciprocal deviation."""
    rows, width, lanes = x.shape
    share = np.float32(1 / width)
    for row in range(rows):
        mean, scale = stats[row, 0], stats[row, 1]
        for j in range(width):
            for n in range(lanes):
                mean[n] += x[row, j, n] * share
        for j in range(width):
            for n in range(lanes):
                centred = x[row, j, n] - mean[n]
                scale[n] += centred * centred
        for n in range(lanes):
            scale[n] = np.float32(1) / np.sqrt(scale[n] * share + eps)
        for j in range(width):
            g, b = gain[j], shift[j]
            for n in range(lanes):
                out[row, j, n] = (x[row, j, n] - mean[n]) * scale[n] * g + b


@_kernel
def _normalise_backward(
    dx: np.ndarray, upstream: np.ndarray, stats: np.ndarray, x: np.ndarray, gain: np.ndarray
) -> np.ndarray:
    """Fill `dx`, and return the gradients of the gain and the shift."""
    rows, width, lanes = x.shape
    affine = np.zeros((2, width), np.float32)
    level, slope = np.empty(lanes, np.float32), np.empty(lanes, np.float32)
    for row in range(rows):
        mean, scale = stats[row, 0], stats[row, 1]
        level[:] = 0
        slope[:] = 0
        for j in range(width):
            g, d_gain, d_shift = gain[j] / np.float32(width), np.float32(0), np.float32(0)
            for n in range(lanes):
                up = upstream[row, j, n]
                along = up * (x[row, j, n] - mean[n]) * scale[n]
                level[n] += up * g
                slope[n] += along * g
                d_gain += along
                d_shift += up
            affine[0, j] += d_gain
            affine[1, j] += d_shift
        for j in range(width):
            g = gain[j]
            for n in range(lanes):
                unit = (x[row, j, n] - mean[n]) * scale[n]
                dx[row, j, n] = (upstream[row, j, n] * g - level[n] - unit * slope[n]) * scale[n]
    return affine


class _LayerNorm(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, gain: Tensor, shift: Tensor, eps: float) -> Tensor:
        ctx.x, ctx.gain = _array(x), _array(gain)
        ctx.stats = np.zeros((x.shape[0], 2, x.shape[2]), np.float32)
        out = x.new_empty(x.shape)
        _normalise(out.numpy(), ctx.stats, ctx.x, ctx.gain, _array(shift), np.float32(eps))
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor, Tensor, None]:
        dx = gradient.new_empty(gradient.shape)
        affine = _normalise_backward(dx.numpy(), _array(gradient), ctx.stats, ctx.x, ctx.gain)
        return dx, torch.from_numpy(affine[0]), torch.from_numpy(affine[1]), None


def layer_norm(norm: nn.LayerNorm, x: Float[Tensor, "row width lane"]) -> Tensor:
    """Apply `norm` along the middle axis."""
    return _LayerNorm.apply(x, norm.weight, norm.bias, norm.eps)
