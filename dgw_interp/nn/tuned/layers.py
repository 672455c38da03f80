"""Operations on lane matrices, each beside its gradient. `d_x` is the loss's gradient by `x`."""

from typing import Any

import numpy as np
from numba import njit, types

from dgw_interp.nn.tuned.lanes import LANES, exp, get, larger, log, put, sqrt, zero

Matrix = np.ndarray
"""Of shape (rows, columns, LANES)."""

_NORM_EPSILON = 1e-5
_EPSILON = 1e-8
_M = types.float32[:, :, :]


def _layer(result: Any, matrices: int) -> Any:
    """Compile once for any strides, so that transposes and slices need no copy."""
    return njit(result(*[_M] * matrices), cache=True, error_model="numpy")


@njit(_M(types.intp, types.intp), cache=True)
def empty(rows: int, columns: int) -> Matrix:
    """A matrix that starts on a cache line."""
    size = rows * columns * LANES
    raw = np.empty(size + 16, np.float32)
    start = (16 - np.intp(raw.ctypes.data) // 4) % 16
    return raw[start : start + size].reshape(rows, columns, LANES)


@_layer(_M, 1)
def transposed(x: Matrix) -> Matrix:
    return np.lib.stride_tricks.as_strided(
        x, (x.shape[1], x.shape[0], LANES), (x.strides[1], x.strides[0], 4)
    )


@_layer(types.void, 2)
def assign(out: Matrix, x: Matrix) -> None:
    for i in range(out.shape[0]):
        for j in range(out.shape[1]):
            put(out, i, j, get(x, i, j))


@_layer(types.void, 2)
def accumulate(out: Matrix, x: Matrix) -> None:
    for i in range(out.shape[0]):
        for j in range(out.shape[1]):
            put(out, i, j, get(out, i, j) + get(x, i, j))


@_layer(_M, 2)
def plus(x: Matrix, y: Matrix) -> Matrix:
    out = empty(x.shape[0], x.shape[1])
    for i in range(out.shape[0]):
        for j in range(out.shape[1]):
            put(out, i, j, get(x, i, j) + get(y, i, j))
    return out


@_layer(_M, 2)
def times(x: Matrix, y: Matrix) -> Matrix:
    out = empty(x.shape[0], x.shape[1])
    for i in range(out.shape[0]):
        for j in range(out.shape[1]):
            put(out, i, j, get(x, i, j) * get(y, i, j))
    return out


@njit(types.void(_M, _M, _M, types.boolean), cache=True)
def product_into(out: Matrix, x: Matrix, y: Matrix, add: bool) -> None:
    """Set `out` to the matrix product, or `add` that to it."""
    last = out.shape[1] - 1
    for i in range(out.shape[0]):
        # Two columns at a time share each load of x. An odd last column stands in for both.
        for j in range(0, out.shape[1], 2):
            other = min(j + 1, last)
            a, b = (get(out, i, j), get(out, i, other)) if add else (zero(), zero())
            for k in range(x.shape[1]):
                entry = get(x, i, k)
                a, b = a + entry * get(y, k, j), b + entry * get(y, k, other)
            put(out, i, j, a)
            put(out, i, other, b)


@_layer(_M, 2)
def product(x: Matrix, y: Matrix) -> Matrix:
    out = empty(x.shape[0], y.shape[1])
    product_into(out, x, y, False)
    return out


@_layer(_M, 2)
def linear(x: Matrix, weight: Matrix) -> Matrix:
    """x times the transpose of `weight`, as in `nn.Linear`."""
    return product(x, transposed(weight))


@_layer(_M, 4)
def linear_backward(d_out: Matrix, x: Matrix, weight: Matrix, d_weight: Matrix) -> Matrix:
    """Add to `d_weight`, and return d_x."""
    product_into(d_weight, transposed(d_out), x, True)
    return product(d_out, weight)


@njit(forceinline=True, error_model="numpy")
def _moments(x: Matrix, i: int) -> tuple[Any, Any]:
    """The mean and the reciprocal deviation of one row."""
    mean, spread = zero(), zero()
    for j in range(x.shape[1]):
        mean = mean + get(x, i, j)
    mean = mean * (1 / x.shape[1])
    for j in range(x.shape[1]):
        spread = spread + (get(x, i, j) - mean) * (get(x, i, j) - mean)
    return mean, 1 / sqrt(spread * (1 / x.shape[1]) + _NORM_EPSILON)


@_layer(_M, 2)
def layer_norm(x: Matrix, affine: Matrix) -> Matrix:
    """Of each row. The two rows of `affine` are the gain and the shift."""
    out = empty(x.shape[0], x.shape[1])
    for i in range(x.shape[0]):
        mean, scale = _moments(x, i)
        for j in range(x.shape[1]):
            put(out, i, j, (get(x, i, j) - mean) * scale * get(affine, 0, j) + get(affine, 1, j))
    return out


@_layer(_M, 4)
def layer_norm_backward(d_out: Matrix, x: Matrix, affine: Matrix, d_affine: Matrix) -> Matrix:
    """Add to `d_affine`, and return d_x in the place of `d_out`."""
    for i in range(x.shape[0]):
        mean, scale = _moments(x, i)
        level, slope = zero(), zero()
        for j in range(x.shape[1]):
            d, unit = get(d_out, i, j), (get(x, i, j) - mean) * scale
            put(d_affine, 0, j, get(d_affine, 0, j) + d * unit)
            put(d_affine, 1, j, get(d_affine, 1, j) + d)
            d = d * get(affine, 0, j)
            level, slope = level + d, slope + d * unit
        level, slope = level * (1 / x.shape[1]), slope * scale * (1 / x.shape[1])
        for j in range(x.shape[1]):
            d = get(d_out, i, j) * get(affine, 0, j)
            put(d_out, i, j, (d - level - (get(x, i, j) - mean) * slope) * scale)
    return d_out


@njit(_M(_M, types.float32), cache=True)
def softmax(x: Matrix, scale: float) -> Matrix:
    """Of each row times `scale`, in place."""
    for i in range(x.shape[0]):
        top, total = get(x, i, 0), zero()
        for j in range(1, x.shape[1]):
            top = larger(top, get(x, i, j))
        for j in range(x.shape[1]):
            put(x, i, j, exp((get(x, i, j) - top) * scale))
            total = total + get(x, i, j)
        total = 1 / total
        for j in range(x.shape[1]):
            put(x, i, j, get(x, i, j) * total)
    return x


@njit(_M(_M, _M, types.float32), cache=True)
def softmax_backward(d_out: Matrix, out: Matrix, scale: float) -> Matrix:
    """d_x, in the place of `d_out`."""
    for i in range(out.shape[0]):
        inner = zero()
        for j in range(out.shape[1]):
            inner = inner + get(d_out, i, j) * get(out, i, j)
        for j in range(out.shape[1]):
            put(d_out, i, j, (get(d_out, i, j) - inner) * get(out, i, j) * scale)
    return d_out


@njit(forceinline=True)
def _reciprocal_sum(x: Matrix, i: int) -> Any:
    total = zero()
    for j in range(x.shape[1]):
        total = total + get(x, i, j)
    return 1 / (total + _EPSILON)


@_layer(_M, 1)
def proportions(x: Matrix) -> Matrix:
    """Each row over its sum."""
    out = empty(x.shape[0], x.shape[1])
    for i in range(x.shape[0]):
        scale = _reciprocal_sum(x, i)
        for j in range(x.shape[1]):
            put(out, i, j, get(x, i, j) * scale)
    return out


@_layer(_M, 2)
def proportions_backward(d_out: Matrix, x: Matrix) -> Matrix:
    """d_x, in the place of `d_out`."""
    for i in range(x.shape[0]):
        scale, inner = _reciprocal_sum(x, i), zero()
        for j in range(x.shape[1]):
            inner = inner + get(d_out, i, j) * get(x, i, j)
        for j in range(x.shape[1]):
            put(d_out, i, j, (get(d_out, i, j) - inner * scale) * scale)
    return d_out


@njit(forceinline=True)
def _gates(new: Matrix, old: Matrix, bias: Matrix, i: int, j: int) -> tuple[Any, Any, Any, Any]:
    """One unit of `nn.GRUCell`: its two gates, its recurrent term and its candidate."""
    z, n = j + new.shape[1] // 3, j + 2 * (new.shape[1] // 3)
    reset = 1 / (1 + exp(0 - get(new, i, j) - get(old, i, j) - get(bias, 0, j) - get(bias, 1, j)))
    keep = 1 / (1 + exp(0 - get(new, i, z) - get(old, i, z) - get(bias, 0, z) - get(bias, 1, z)))
    recurrent = get(old, i, n) + get(bias, 1, n)
    candidate = 2 / (1 + exp(-2 * (get(new, i, n) + get(bias, 0, n) + reset * recurrent))) - 1
    return reset, keep, recurrent, candidate


@_layer(_M, 4)
def gru(new: Matrix, old: Matrix, bias: Matrix, state: Matrix) -> Matrix:
    """The next state, from the linear maps of the input (`new`) and of the state (`old`)."""
    out = empty(state.shape[0], state.shape[1])
    for i in range(state.shape[0]):
        for j in range(state.shape[1]):
            _, keep, _, candidate = _gates(new, old, bias, i, j)
            put(out, i, j, candidate + keep * (get(state, i, j) - candidate))
    return out


@_layer(types.UniTuple(_M, 3), 6)
def gru_backward(
    d_out: Matrix, new: Matrix, old: Matrix, bias: Matrix, state: Matrix, d_bias: Matrix
) -> tuple[Matrix, Matrix, Matrix]:
    """Add to `d_bias`, and return d_new, d_old and d_state in the places of new, old and d_out."""
    width = state.shape[1]
    for i in range(state.shape[0]):
        for j in range(width):
            reset, keep, recurrent, candidate = _gates(new, old, bias, i, j)
            d = get(d_out, i, j)
            d_keep = d * (get(state, i, j) - candidate) * keep * (1 - keep)
            d_candidate = d * (1 - keep) * (1 - candidate * candidate)
            d_reset = d_candidate * recurrent * reset * (1 - reset)
            put(d_out, i, j, d * keep)
            put(new, i, j, d_reset)
            put(old, i, j, d_reset)
            put(new, i, j + width, d_keep)
            put(old, i, j + width, d_keep)
            put(new, i, j + 2 * width, d_candidate)
            put(old, i, j + 2 * width, d_candidate * reset)
        accumulate(d_bias[:1], new[i : i + 1])
        accumulate(d_bias[1:], old[i : i + 1])
    return new, old, d_out


@njit(_M(types.uint16[:, :, ::1], types.float64), cache=True)
def dropout_factors(bits: np.ndarray, rate: float) -> Matrix:
    """0 or 1 / (1 - rate), from 16 random bits each."""
    out = np.empty(bits.size, np.float32)
    flat, least, factor = bits.ravel(), np.uint16(round(rate * 2**16)), np.float32(1 / (1 - rate))
    for i in range(len(out)):
        out[i] = factor if flat[i] >= least else np.float32(0)
    return out.reshape(bits.shape)


@_layer(types.void, 3)
def entropy_into(out: Matrix, first: Matrix, second: Matrix) -> None:
    """The sum of -A log(A + 1e-8), where the mask A is the mean of two heads' attention."""
    total = zero()
    for i in range(first.shape[0]):
        for j in range(first.shape[1]):
            mask = (get(first, i, j) + get(second, i, j)) * 0.5
            total = total - mask * log(mask + _EPSILON)
    put(out, 0, 0, total)


@_layer(_M, 3)
def entropy_backward(d_out: Matrix, first: Matrix, second: Matrix) -> Matrix:
    """The gradient by either head's attention."""
    d_head = empty(first.shape[0], first.shape[1])
    for i in range(first.shape[0]):
        for j in range(first.shape[1]):
            mask = (get(first, i, j) + get(second, i, j)) * 0.5
            slope = log(mask + _EPSILON) + mask / (mask + _EPSILON)
            put(d_head, i, j, slope * get(d_out, 0, 0) * -0.5)
    return d_head
