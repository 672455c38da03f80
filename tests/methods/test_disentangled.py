"""LFA, DGW and spatial DGW, on data that the tests make."""

import numpy as np
import pytest
import torch
from tiny import tiny_config, tiny_data

import dgw_interp as dgw
from dgw_interp.training.trainer import Trainer


def trainer(method="dgw", **settings):
    return Trainer(tiny_config(method, **settings), tiny_data().train, torch.device("cpu"))


@pytest.mark.parametrize(
    ("method", "settings"),
    [("lfa", {}), ("dgw", {}), ("dgw", {"tuned": False}), ("dgw", {"broadcast": "residual"})],
)
@pytest.mark.parametrize(("head", "other"), [("intrinsic", "bias"), ("bias", "intrinsic")])
def test_neither_heads_loss_reaches_the_other_encoder(method, settings, head, other):
    run = trainer(method, swap_start=0, **settings)
    logits = []
    run.method.heads[head].register_forward_hook(lambda *call: logits.append(call[2]))
    run.method.losses(run.batches.at(1))
    assert logits[0].shape[0] == 2
    logits[0].square().sum().backward()
    assert all(p.grad is None for p in run.method.encoders[other].parameters())
    assert all(p.grad.any() for p in run.method.encoders[head].parameters())


def test_the_tuned_path_trains_as_the_plain_one_does():
    settings = {"broadcast": "residual", "attention_dropout": 0, "swap_start": 5, "rounds": 2}
    runs = [trainer(tuned=tuned, **settings) for tuned in (True, False)]
    tuned, plain = ([run.step(step)["loss"].item() for step in range(1, 13)] for run in runs)
    assert tuned == pytest.approx(plain, rel=1e-3)


def test_swapping_starts_after_its_step():
    run = trainer("lfa", swap_start=2)
    assert ["swap" in run.step(step) for step in (1, 2, 3)] == [False, False, True]


@pytest.mark.parametrize(("broadcast", "share"), [("mixup", 0.5), ("residual", 1)])
def test_both_test_paths(broadcast, share, tmp_path):
    dgw.train(tiny_config(broadcast=broadcast, steps=2), tiny_data(), tmp_path / "m")
    direct, through = dgw.load(tmp_path / "m"), dgw.load(tmp_path / "m", path_taken="workspace")
    images, method = torch.rand(4, 3, 12, 12), direct.module
    joined = torch.cat(list(direct.features(images).values()), dim=1)
    combined = share * (joined + method.workspaces["intrinsic"](joined)[0])
    assert (direct.path, through.path) == ("direct", "workspace")
    torch.testing.assert_close(direct.logits(images), method.heads["intrinsic"](joined))
    torch.testing.assert_close(through.logits(images), method.heads["intrinsic"](combined))


def test_a_spatial_prediction_reads_only_open_cells():
    method = trainer(tokens="spatial").method.eval()
    scores = torch.full((1, 1, 3, 3), 50.0)
    scores[..., 0, 0] = -50
    method.workspaces["intrinsic"].register_forward_hook(lambda *_: scores)
    images = torch.rand(1, 3, 12, 12, requires_grad=True)
    method.logits(images).square().sum().backward()
    read = torch.nn.functional.max_pool2d(images.grad.abs().amax(dim=1), 4) > 0
    assert torch.equal(read, method.attention(images)["intrinsic"][0] > 0.5)


def test_spatial_training_reads_no_bias_labels():
    runs = [trainer(tokens="spatial") for _ in range(2)]
    runs[1].batches.bias = None
    first, second = ([run.step(step)["loss"].item() for step in (1, 2, 3)] for run in runs)
    assert first == second


def test_spatial_draws_follow_the_inverse_probability():
    run = trainer(tokens="spatial", draw_share=4, batch_size=96)
    batch = run.batches.at(1)
    probability = torch.where(batch.index < 8, 1 / 11, 1.0)
    drawn = torch.cat([run.method._draw(batch, -probability.log()).index for _ in range(10)])
    assert np.mean(drawn.numpy() < 8) == pytest.approx(0.5, abs=0.03)


@pytest.mark.parametrize("encoder", ["conv", "resnet18", "resnet20"])
def test_spatial_grids_at_32_pixels(encoder):
    data = tiny_data(32)
    config = tiny_config(data=data, tokens="spatial", encoder=encoder, batch_size=8)
    run = Trainer(config, data.train, torch.device("cpu"))
    assert run.step(1)["loss"].isfinite()
    for mask in run.method.eval().attention(torch.rand(2, 3, 32, 32)).values():
        assert mask.shape == (2, 1, 8, 8)
