"""A workspace from its raw tokens to what they read, forwards and backwards, block by block.

Matrices are (token, width), (slot, width) or (token, slot). The backward pass computes a block's
intermediates again, which costs less than fetching them from memory.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import njit

from dgw_interp.nn.tuned import layers as op
from dgw_interp.nn.tuned.layers import Matrix, product, transposed

_kernel = njit(cache=True, nogil=True)


class Weights(NamedTuple):
    """A workspace's small parameters, or their gradients. Maps multiply from the right."""

    encode_norm: Any
    token_norm: Any
    slot_norm: Any
    start: Any
    to_queries: Any
    """The query map, the tokens' key map and the scale, folded into one map of the slots."""
    gru_input: Any
    """The tokens' value map, then the GRU's input map."""
    gru_state: Any
    gru_bias: Any
    to_keys: Any
    """For each head, its key map, the tokens' query map and the scale, as one map of the slots."""
    to_values: Any


@_kernel
def _round(tokens: Matrix, slots: Matrix, w: Weights) -> tuple[Matrix, tuple[Matrix, ...]]:
    """The slots after one round of competition, and its intermediates."""
    normed = op.layer_norm(slots, w.slot_norm)
    queries = product(normed, w.to_queries)
    shares = op.softmax(product(tokens, transposed(queries)))
    weights = op.proportions(transposed(shares))
    means = product(weights, tokens)
    new, old = product(means, w.gru_input), product(slots, w.gru_state)
    return op.gru(new, old, w.gru_bias, slots), (normed, queries, shares, weights, means, new, old)


@_kernel
def _round_backward(
    d_out: Matrix, tokens: Matrix, slots: Matrix, kept: tuple[Matrix, ...], w: Weights, d: Weights
) -> Matrix:
    """Return d_tokens. The gradient of the incoming slots goes straight to the learned ones."""
    normed, queries, shares, weights, means, new, old = kept
    d_new, d_old, d_slots = op.gru_backward(d_out, new, old, w.gru_bias, slots, d.gru_bias)
    op.accumulate(d.start, d_slots)
    op.accumulate(d.start, op.linear_backward(d_old, slots, w.gru_state, d.gru_state))
    d_means = op.linear_backward(d_new, means, w.gru_input, d.gru_input)
    d_tokens = product(transposed(weights), d_means)
    d_weights = transposed(product(tokens, transposed(d_means)))
    d_shares = transposed(op.proportions_backward(d_weights, transposed(shares)))
    d_scores = op.softmax_backward(d_shares, shares)
    op.product_into(d_tokens, d_scores, queries, True)
    d_queries = product(transposed(d_scores), tokens)
    d_normed = op.linear_backward(d_queries, normed, w.to_queries, d.to_queries)
    op.accumulate(d.start, op.layer_norm_backward(d_normed, slots, w.slot_norm, d.slot_norm))
    return d_tokens


@_kernel
def _head(x: Matrix, head: int, heads: int) -> Matrix:
    """One head's share of the columns."""
    width = x.shape[1] // heads
    return x[:, head * width : (head + 1) * width]


@_kernel
def forward(
    raw: np.ndarray,
    dropout: np.ndarray,
    w: Weights,
    rounds: int,
    read: np.ndarray,
    masks: np.ndarray,
    incoming: np.ndarray,
) -> None:
    """Fill `read`, add each head's attention to `masks`, and note the last round's slots.

    Each array is a stack of matrices, one a block; `dropout` has one for each block and head.
    """
    heads = dropout.shape[1]
    for block in range(len(raw)):
        tokens = op.layer_norm(raw[block], w.encode_norm)
        normed = op.layer_norm(tokens, w.token_norm)
        slots = w.start[:, :]
        for _ in range(rounds):
            op.assign(incoming[block], slots)
            slots = _round(normed, slots, w)[0]
        keys, values = product(slots, w.to_keys), product(slots, w.to_values)
        for h in range(heads):
            attention = op.softmax(product(tokens, transposed(_head(keys, h, heads))))
            dropped = op.times(attention, dropout[block, h])
            op.product_into(_head(read[block], h, heads), dropped, _head(values, h, heads), False)
            op.accumulate(masks[block], dropped)


@_kernel
def backward(
    raw: np.ndarray,
    dropout: np.ndarray,
    w: Weights,
    d: Weights,
    d_read: np.ndarray,
    d_masks: np.ndarray,
    incoming: np.ndarray,
    d_raw: np.ndarray,
) -> None:
    """Fill `d_raw`, and add each lane's gradient of the weights to `d`."""
    heads = dropout.shape[1]
    for block in range(len(raw)):
        tokens = op.layer_norm(raw[block], w.encode_norm)
        normed = op.layer_norm(tokens, w.token_norm)
        slots, kept = _round(normed, incoming[block], w)
        keys, values = product(slots, w.to_keys), product(slots, w.to_values)

        d_tokens = op.empty(tokens.shape[0], tokens.shape[1])
        d_keys, d_values = op.empty(len(keys), keys.shape[1]), op.empty(len(keys), slots.shape[1])
        for h in range(heads):
            key, d_out = _head(keys, h, heads), _head(d_read[block], h, heads)
            attention = op.softmax(product(tokens, transposed(key)))
            dropped = op.times(attention, dropout[block, h])
            op.product_into(_head(d_values, h, heads), transposed(dropped), d_out, False)
            d_dropped = product(d_out, transposed(_head(values, h, heads)))
            op.accumulate(d_dropped, d_masks[block])
            d_scores = op.softmax_backward(op.times(d_dropped, dropout[block, h]), attention)
            op.product_into(_head(d_keys, h, heads), transposed(d_scores), tokens, False)
            op.product_into(d_tokens, d_scores, key, h > 0)

        d_slots = op.linear_backward(d_keys, slots, w.to_keys, d.to_keys)
        op.accumulate(d_slots, op.linear_backward(d_values, slots, w.to_values, d.to_values))
        d_normed = _round_backward(d_slots, normed, incoming[block], kept, w, d)
        op.accumulate(d_tokens, op.layer_norm_backward(d_normed, tokens, w.token_norm, d.token_norm))
        op.layer_norm_backward(d_tokens, raw[block], w.encode_norm, d.encode_norm)
        op.assign(d_raw[block], d_tokens)
