"""The gate and patch DGW's heads, on made-up tokens whose objects are known."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

from dgw_interp.config.patch import PatchConfig
from dgw_interp.inference import Rows
from dgw_interp.methods.patch.heads import Lesson, background_guess, intrinsic_head
from dgw_interp.stats.maps import correlation
from dgw_interp.tokens.cache import CachedTokens
from dgw_interp.tokens.objects import fit_gate, pooled_regions

SIDE, WIDTH = 8, 12


def object_masks(gate, cached):
    return gate(cached.read("last")).detach().unflatten(1, cached.grid)


def made_up(path, count=120, agreement=0.5, objects=True, seed=0):
    """Axis 0 marks the object, and axis 1 its class. Axis 2 is the scene, which leaks into it."""
    draw = torch.Generator().manual_seed(seed)
    labels = torch.arange(count) % 2
    scene = torch.where(torch.rand(count, generator=draw) < agreement, labels, 1 - labels)
    masks = torch.zeros(count, SIDE, SIDE)
    for mask in masks:
        top, left = torch.randint(1, 4, (2,), generator=draw)
        mask[top : top + 4, left : left + 4] = objects
    inside = masks.flatten(1)
    last, early = torch.randn(2, count, SIDE**2, WIDTH, generator=draw) * 0.5
    looks = 2 * labels - 1 + 0.7 * torch.randn(count, generator=draw)
    last[..., 0] += 4 * inside - 2
    last[..., 1] += looks[:, None] * inside
    last[..., 2] += (2 * scene - 1)[:, None] * (1 - 0.7 * inside)
    early[..., 2] += (2 * scene - 1)[:, None] * (1 - inside)
    attention = torch.rand(count, SIDE**2, generator=draw) ** 3 * (1 + 3 * inside)
    save_file({"last": last.clone(), "early": early.clone(), "attention": attention}, path)
    places = np.fromiter(((path, row) for row in range(count)), object)
    rows = Rows(dict.fromkeys(("last", "early", "attention"), places), None)
    return CachedTokens(rows, WIDTH, (SIDE, SIDE)), labels, masks.numpy()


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
