"""A workspace from its raw tokens to what they read, forwards and backwards, block by block.

Matrices are (token, width), (slot, width) or (token, slot). The maps that the plain modules apply
to every token are applied to the few slots instead. The backward pass computes a block's
intermediates again, which costs less than fetching them from memory.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import njit, prange

from dgw_interp.nn.tuned import layers as op
from dgw_interp.nn.tuned.lanes import LANES
from dgw_interp.nn.tuned.layers import Matrix, linear, linear_backward, product, transposed

_kernel = njit(cache=True, nogil=True)


class Weights(NamedTuple):
    """A workspace's small parameters, or their gradients, as lane matrices."""

    encode_bias: Any
    encode_norm: Any
    token_norm: Any
    slot_norm: Any
    start: Any
    query: Any
    key: Any
    value: Any
    gru_input: Any
    gru_state: Any
    gru_bias: Any
    read_query: Any
    read_key_value: Any


@_kernel
def _unpack(flat: np.ndarray, shapes: np.ndarray) -> Weights:
    m, start = [], 0
    for rows, columns in shapes:
        m.append(flat[start : start + rows * columns].reshape(rows, columns, LANES))
        start += rows * columns
    return Weights(m[0], m[1], m[2], m[3], m[4], m[5], m[6], m[7], m[8], m[9], m[10], m[11], m[12])


@_kernel
def _round(tokens: Matrix, slots: Matrix, w: Weights) -> tuple[Matrix, tuple[Matrix, ...]]:
    """The slots after one round of competition, and its intermediates."""
    normed = op.layer_norm(slots, w.slot_norm)
    queries = linear(normed, w.query)
    folded = product(queries, w.key)
    shares = op.softmax(linear(tokens, folded), slots.shape[1] ** -0.5)
    weights = op.proportions(transposed(shares))
    means = product(weights, tokens)
    updates = linear(means, w.value)
    new, old = linear(updates, w.gru_input), linear(slots, w.gru_state)
    kept = normed, queries, folded, shares, weights, means, updates, new, old
    return op.gru(new, old, w.gru_bias, slots), kept


@_kernel
def _round_backward(
    d_out: Matrix, tokens: Matrix, slots: Matrix, kept: tuple[Matrix, ...], w: Weights, d: Weights
) -> Matrix:
    """Return d_tokens. The gradient of the incoming slots goes straight to the learned ones."""
    normed, queries, folded, shares, weights, means, updates, new, old = kept
    d_new, d_old, d_slots = op.gru_backward(d_out, new, old, w.gru_bias, slots, d.gru_bias)
    op.accumulate(d.start, d_slots)
    op.accumulate(d.start, linear_backward(d_old, slots, w.gru_state, d.gru_state))
    d_updates = linear_backward(d_new, updates, w.gru_input, d.gru_input)
    d_means = linear_backward(d_updates, means, w.value, d.value)
    d_tokens = product(transposed(weights), d_means)
    d_weights = transposed(linear(tokens, d_means))
    d_shares = transposed(op.proportions_backward(d_weights, transposed(shares)))
    d_scores = op.softmax_backward(d_shares, shares, slots.shape[1] ** -0.5)
    op.product_into(d_tokens, d_scores, folded, True)
    d_folded = product(transposed(d_scores), tokens)
    d_queries = linear_backward(d_folded, queries, transposed(w.key), transposed(d.key))
    d_normed = linear_backward(d_queries, normed, w.query, d.query)
    op.accumulate(d.start, op.layer_norm_backward(d_normed, slots, w.slot_norm, d.slot_norm))
    return d_tokens


@_kernel
def _attend(
    tokens: Matrix, keys: Matrix, w: Weights, head: int, bits: np.ndarray, rate: float
) -> tuple[Matrix, Matrix, Matrix, Matrix]:
    """One of the two heads: its attention after dropout, and its intermediates."""
    half = tokens.shape[1] // 2
    own = slice(head * half, (head + 1) * half)
    folded = product(keys[:, own], w.read_query[own])
    attention = op.softmax(linear(tokens, folded), half**-0.5)
    factors = op.dropout_factors(bits[head], rate)
    return op.times(attention, factors), attention, factors, folded


@_kernel
def forward(
    blocks: np.ndarray,
    inputs: tuple[Any, ...],
    rounds: int,
    read: np.ndarray,
    entropy: np.ndarray,
) -> None:
    """Fill `read` and `entropy`, and note the slots that enter the last round.

    Each array is a stack of matrices, one a block.
    """
    raw, flat, shapes, bits, rate, incoming = inputs
    w, width = _unpack(flat, shapes), raw.shape[2]
    for block in blocks:
        tokens = op.layer_norm(op.plus(raw[block], w.encode_bias), w.encode_norm)
        normed = op.layer_norm(tokens, w.token_norm)
        slots = w.start[:, :]
        for _ in range(rounds):
            op.assign(incoming[block], slots)
            slots = _round(normed, slots, w)[0]
        pairs = linear(slots, w.read_key_value)
        heads = [_attend(tokens, pairs, w, head, bits[block], rate)[0] for head in range(2)]
        for head in range(2):
            own = slice(head * width // 2, (head + 1) * width // 2)
            op.product_into(read[block][:, own], heads[head], pairs[:, width:][:, own], False)
        op.entropy_into(entropy[block], heads[0], heads[1])


@_kernel
def backward(
    blocks: np.ndarray,
    inputs: tuple[Any, ...],
    d_read: np.ndarray,
    d_entropy: np.ndarray,
    d_raw: np.ndarray,
    d_flat: np.ndarray,
) -> None:
    """Fill `d_raw`, and add each lane's gradient of the weights to `d_flat`."""
    raw, flat, shapes, bits, rate, incoming = inputs
    w, d, width = _unpack(flat, shapes), _unpack(d_flat, shapes), raw.shape[2]
    for block in blocks:
        encoded = op.plus(raw[block], w.encode_bias)
        tokens = op.layer_norm(encoded, w.encode_norm)
        normed = op.layer_norm(tokens, w.token_norm)
        slots, kept = _round(normed, incoming[block], w)
        pairs = linear(slots, w.read_key_value)
        heads = [_attend(tokens, pairs, w, head, bits[block], rate) for head in range(2)]

        d_head = op.entropy_backward(d_entropy[block], heads[0][0], heads[1][0])
        d_tokens, d_pairs = op.empty(len(tokens), width), op.empty(len(slots), 2 * width)
        for head in range(2):
            own = slice(head * width // 2, (head + 1) * width // 2)
            (dropped, attention, factors, folded), d_out = heads[head], d_read[block][:, own]
            op.product_into(d_pairs[:, width:][:, own], transposed(dropped), d_out, False)
            d_dropped = op.plus(linear(d_out, pairs[:, width:][:, own]), d_head)
            d_attention = op.times(d_dropped, factors)
            d_scores = op.softmax_backward(d_attention, attention, (width // 2) ** -0.5)
            op.product_into(d_tokens, d_scores, folded, head > 0)
            d_folded = product(transposed(d_scores), tokens)
            op.assign(d_pairs[:, own], linear(d_folded, w.read_query[own]))
            op.product_into(d.read_query[own], transposed(pairs[:, own]), d_folded, True)

        d_slots = linear_backward(d_pairs, slots, w.read_key_value, d.read_key_value)
        d_normed = _round_backward(d_slots, normed, incoming[block], kept, w, d)
        op.layer_norm_backward(d_normed, tokens, w.token_norm, d.token_norm)
        op.accumulate(d_tokens, d_normed)
        op.layer_norm_backward(d_tokens, encoded, w.encode_norm, d.encode_norm)
        op.accumulate(d.encode_bias, d_tokens)
        op.assign(d_raw[block], d_tokens)


@njit(cache=True, parallel=True)
def forward_in_parallel(
    shares: np.ndarray, inputs: tuple[Any, ...], rounds: int, read: np.ndarray, entropy: np.ndarray
) -> None:
    """`forward` with one thread for each row of block numbers."""
    for thread in prange(len(shares)):
        forward(shares[thread], inputs, rounds, read, entropy)


@njit(cache=True, parallel=True)
def backward_in_parallel(
    shares: np.ndarray,
    inputs: tuple[Any, ...],
    d_read: np.ndarray,
    d_entropy: np.ndarray,
    d_raw: np.ndarray,
    d_flats: np.ndarray,
) -> None:
    """`backward` with one thread for each row of block numbers, and one `d_flat` each."""
    for thread in prange(len(shares)):
        backward(shares[thread], inputs, d_read, d_entropy, d_raw, d_flats[thread])
