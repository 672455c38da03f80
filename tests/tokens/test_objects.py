"""The gate and patch DGW's heads, on made-up tokens whose objects are known."""

from dataclasses import replace

import pytest
import torch
from made_up_tokens import made_up

from dgw_interp.config.patch import PatchConfig
from dgw_interp.methods.patch.heads import Lesson, background_guess, intrinsic_head
from dgw_interp.stats.maps import correlation
from dgw_interp.tokens.objects import fit_gate, pooled_regions


def object_masks(gate, cached):
    return gate(cached.read("last")).detach().unflatten(1, cached.grid)


@pytest.mark.parametrize("rounds", [0, 1])
def test_the_gate_outlines_objects_that_attention_only_touches(rounds, tmp_path):
    gate = fit_gate(made_up(tmp_path / "train")[0], rounds=rounds)
    cached, _, true = made_up(tmp_path / "test", seed=1)
    assert correlation(cached.read("attention").view(true.shape).numpy(), true).mean() < 0.6
    assert correlation(object_masks(gate, cached).numpy(), true).mean() > 0.93
    outside = gate.background(cached.read("last")).detach().view(true.shape).numpy()
    assert correlation(outside, 1 - true).mean() > 0.93
    assert gate.finds_objects


def test_without_objects_the_gate_says_so_and_still_opens_cells(tmp_path):
    cached = made_up(tmp_path / "train", objects=False)[0]
    gate = fit_gate(cached)
    assert not gate.finds_objects
    assert (object_masks(gate, cached).sum(dim=(1, 2)) >= 3 - 1e-5).all()


def test_the_offset_and_the_swap_each_undo_a_leaked_background(tmp_path):
    cached, labels, _ = made_up(tmp_path / "train", count=400, agreement=0.95)
    gate, config = fit_gate(cached), PatchConfig()
    regions = pooled_regions(gate, cached)
    guess = background_guess(regions.early_outside, labels, 2, config)
    test, truth, _ = made_up(tmp_path / "test", count=400, agreement=0, seed=1)
    unseen = pooled_regions(gate, test).inside

    def conflicting_accuracy(**settings):
        lesson = Lesson(regions.inside, labels, guess, config.penalty, regions.last_outside)
        head = intrinsic_head(lesson, replace(config, **settings))
        return (head(unseen).argmax(dim=1) == truth).float().mean()

    plain = conflicting_accuracy(offset=0, swap=0)
    for settings in ({}, {"offset": 0}, {"swap": 0}):
        assert conflicting_accuracy(**settings) > plain + 0.15


def test_backgrounds_that_say_nothing_give_no_offset():
    features = torch.randn(200, 60, generator=torch.Generator().manual_seed(0))
    guess = background_guess(features, torch.arange(200) % 2, 2, PatchConfig())
    assert (guess.exp() - 0.5).abs().mean() < 0.05
