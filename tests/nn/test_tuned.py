"""The CPU kernel against the plain modules and torch's own gradients."""

import sys

import numpy as np
import pytest
import torch
from tiny import tiny_config, tiny_data
from torch import nn

from dgw_interp.errors import DGWWarning
from dgw_interp.methods import dgw
from dgw_interp.nn.losses import entropy
from dgw_interp.nn.tuned.function import tuned_forward
from dgw_interp.nn.tuned.lanes import LANES
from dgw_interp.nn.workspace import HEADS, Workspace
from dgw_interp.training.trainer import Trainer


class SameDropout(nn.Module):
    """The dropout that the kernel draws from this seed."""

    def __init__(self, rate, seed):
        super().__init__()
        self.rate, self.seed = rate, seed

    def forward(self, weights):
        batch, _, slots, tokens = weights.shape
        shape = (-(-batch // LANES), HEADS, tokens, slots, LANES)
        raw = np.random.default_rng(self.seed).bit_generator.random_raw(np.prod(shape) // 4)
        bits = raw.view(np.uint16).reshape(shape).transpose(0, 4, 1, 3, 2)
        kept = bits.reshape(-1, HEADS, slots, tokens)[:batch] >= round(self.rate * 2**16)
        assert kept.mean() == pytest.approx(1 - self.rate, abs=0.03)
        return weights * torch.from_numpy(kept) / (1 - self.rate)


@pytest.fixture
def threads(request):
    before = torch.get_num_threads()
    torch.set_num_threads(request.param)
    yield request.param
    torch.set_num_threads(before)


@pytest.mark.parametrize(
    ("batch", "grid", "slots", "width", "rounds", "rate", "noise", "threads"),
    [
        (64, 7, 3, 8, 1, 0.1, 0.2, 1),
        (50, 7, 2, 8, 3, 0.0, 0.2, 1),
        (5, 14, 5, 16, 3, 0.5, 0.1, 1),
        (33, 3, 10, 6, 2, 0.1, 1.5, 1),
        (128, 7, 3, 8, 2, 0.1, 0.2, 2),
    ],
    indirect=["threads"],
)
def test_same_outputs_and_gradients(batch, grid, slots, width, rounds, rate, noise, threads):
    torch.manual_seed(batch)
    module = Workspace(20, grid=grid, slots=slots, width=width, rounds=rounds, dropout=rate)
    for parameter in module.parameters():
        parameter.data += noise * torch.randn_like(parameter)
    features, upstream = torch.randn(batch, 20), torch.randn(batch, 20)

    def outcome(features, forward):
        features.requires_grad_()
        broadcast, spread = forward(features)
        loss = (broadcast * upstream).sum() + 300 * spread
        return broadcast, spread, *torch.autograd.grad(loss, [features, *module.parameters()])

    def plain(features):
        broadcast, mask = module(features)
        return broadcast, entropy(mask)

    tuned = outcome(features, lambda x: tuned_forward(module, x, np.random.default_rng(7)))
    assert torch.get_num_threads() == threads
    module.broadcast.dropout = SameDropout(rate, 7)
    single = outcome(features, plain)
    module.double()
    exact = outcome(features.detach().double(), plain)
    # Saturated attention magnifies rounding, so torch's own float32 error sets the scale.
    for got, rounded, wanted in zip(tuned, single, exact, strict=True):
        allowed = 1e-5 * wanted.norm() + 10 * (rounded - wanted).norm()
        assert (got - wanted).norm() <= allowed + 1e-6


def test_nan_is_passed_on():
    module = Workspace(4, grid=2, slots=2, width=4, rounds=1, dropout=0)
    features = torch.randn(3, 4)
    features[1, 0] = torch.nan
    broadcast, _ = tuned_forward(module, features, np.random.default_rng(0))
    assert broadcast.isnan().any(dim=1).tolist() == [False, True, False]


def first_loss(change=lambda workspace: None, **settings):
    run = Trainer(tiny_config("dgw", **settings), tiny_data().train, torch.device("cpu"))
    for workspace in run.method.workspaces.values():
        change(workspace)
    return run.step(1)["loss"]


def test_a_subclass_of_the_workspace_runs_its_own_forward():
    class Doubled(Workspace):
        def forward(self, features):
            broadcast, mask = super().forward(features)
            return 2 * broadcast, mask

    def change(workspace):
        workspace.__class__ = Doubled

    assert first_loss(change) == first_loss(change, tuned=False) != first_loss(tuned=False)


def test_without_a_writable_cache_the_plain_modules_train(monkeypatch):
    monkeypatch.setattr("numba.core.caching.CacheImpl._locator_classes", [])
    monkeypatch.setattr(dgw, "_kernel", dgw._kernel.__wrapped__)
    for name in ("function", "kernel"):
        monkeypatch.delitem(sys.modules, f"dgw_interp.nn.tuned.{name}")
        monkeypatch.delattr(f"dgw_interp.nn.tuned.{name}")
    with pytest.warns(DGWWarning, match="no locator.*NUMBA_CACHE_DIR"):
        assert first_loss() == first_loss(tuned=False)
