import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn.functional import cross_entropy

from dgw_interp.nn.losses import RelativeDifficulty, generalised


def test_generalised_cross_entropy_has_the_gradient_of_one_minus_p_to_the_q():
    logits = torch.randn(8, 5, dtype=torch.float64, requires_grad=True)
    labels = torch.arange(8) % 5
    ours = generalised(cross_entropy(logits, labels, reduction="none"), 0.7).sum()
    textbook = (1 - logits.softmax(1)[range(8), labels] ** 0.7).sum()
    torch.testing.assert_close(*(torch.autograd.grad(loss, logits) for loss in (ours, textbook)))


@given(st.lists(st.integers(0, 600), min_size=2, max_size=4), st.integers(0, 99))
def test_weights_match_a_sample_by_sample_derivation(counts, seed):
    rng = np.random.default_rng(seed)
    labels = rng.permutation(np.repeat(np.arange(len(counts) + 1), [*counts, 5]))
    module = RelativeDifficulty(labels, 0.7)
    table, seen = np.zeros((2, len(labels))), set()
    for _ in range(4):
        index = rng.permutation(len(labels))[: len(labels) // 2]
        losses = rng.exponential(size=(2, len(index))).astype(np.float32)
        got = module(torch.from_numpy(index), *torch.from_numpy(losses))
        for sample, loss in zip(index, losses.T, strict=True):
            table[:, sample] = 0.7 * table[:, sample] + 0.3 * loss if sample in seen else loss
            seen.add(sample)
        shares = [table[:, i] / table[:, labels == labels[i]].max(axis=1) for i in index]
        assert got.numpy() == pytest.approx([b / (b + i + 1e-8) for i, b in shares], rel=1e-4)
        torch.testing.assert_close(module.all_weights()[index], got)


def test_a_class_whose_losses_are_all_zero_gets_weight_zero():
    module = RelativeDifficulty(np.array([0, 0, 1]), 0.7)
    weights = module(torch.arange(3), torch.tensor([0.0, 0, 2]), torch.tensor([0.0, 0, 1]))
    assert weights.tolist() == [0, 0, 0.5]
