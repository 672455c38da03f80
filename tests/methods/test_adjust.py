"""Adjust's corrections, and the encoder, augmentation and optimiser that come with it."""

import signal
from dataclasses import replace

import numpy as np
import pytest
import torch
from tiny import tiny_config, tiny_data
from torch import nn
from torch.nn.functional import cross_entropy, interpolate

import dgw_interp as dgw
from dgw_interp.nn.appearance import CoarseView, LocalGuesser, restyle
from dgw_interp.nn.muon import Muon, orthogonalised
from dgw_interp.training.trainer import Trainer

pytestmark = pytest.mark.filterwarnings("ignore::dgw_interp.errors.DGWWarning")
DATA = tiny_data()
PIXELS, LABELS = torch.tensor(DATA.train.images) / 255, torch.tensor(DATA.train.labels)


def guessed(**settings):
    config = tiny_config("adjust", steps=40, first_steps=20, restyle=False, shift=0, **settings)
    trainer = Trainer(config, DATA.train, torch.device("cpu"))
    for step in range(1, 21):
        trainer.step(step)
    return trainer.method, trainer.batches.at(1)


def test_the_guess_sets_the_draws_and_is_added_in_training_only():
    method, batch = guessed(offset=0.5, power=0.7, floor=0.02)
    chances = method.guesser.eval()(PIXELS).softmax(dim=1).detach() + 0.02
    assert (chances.argmax(dim=1).numpy() == DATA.train.bias).mean() > 0.9
    wanted = chances[torch.arange(len(LABELS)), LABELS] ** -0.7
    torch.testing.assert_close(method.chances, wanted / wanted.sum())
    logits = method.logits(batch.images)
    corrected = cross_entropy(logits + 0.5 * chances[batch.index].log(), batch.labels)
    torch.testing.assert_close(method.losses(batch)["loss"], corrected)
    del method.guesser, method.offsets
    assert torch.equal(method.logits(batch.images), logits)


def test_without_corrections_it_is_plain_training():
    method, batch = guessed(offset=0, power=0)
    assert np.ptp(method.chances.numpy()) == 0
    plain = cross_entropy(method.logits(batch.images), batch.labels)
    assert torch.equal(method.losses(batch)["loss"], plain)


def test_the_guesser_cannot_see_where_things_are():
    images = torch.zeros(2, 3, 24, 24)
    images[:, :, 4:7, 4:7] = images[0, :, 4:7, 14:17] = images[1, :, 16:19, 8:11] = 1
    torch.testing.assert_close(*LocalGuesser(3).eval()(images))


@pytest.mark.parametrize("size", [(32, 32), (9, 14)])
def test_the_coarse_view_is_a_standardised_half_size_image(size):
    grey = torch.rand(4, 1, *size, generator=torch.Generator().manual_seed(0)).expand(-1, 3, -1, -1)
    half = interpolate(grey, [(side + 1) // 2 for side in size], mode="bilinear", antialias=True)
    deviation, mean = torch.std_mean(half, dim=(2, 3), keepdim=True, correction=0)
    tinted = 0.5 * grey + torch.tensor([0.1, 0.4, 0.2]).view(3, 1, 1)
    for images in (grey, tinted):
        torch.testing.assert_close(
            CoarseView()(images), (half - mean) / deviation, atol=0.02, rtol=0
        )


def test_restyling_forgets_brightness_and_contrast():
    def restyled(images):
        torch.manual_seed(0)
        return restyle(images, np.random.default_rng(0))

    torch.testing.assert_close(restyled(PIXELS), restyled(0.5 * PIXELS + 0.3), atol=0.01, rtol=0)
    assert restyled(torch.zeros(2, 3, 4, 4)).isfinite().all()


@pytest.mark.parametrize("shape", [(8, 4, 3, 3), (16, 1, 2, 2)])
def test_muon_points_along_the_polar_factor_and_keeps_the_norm(shape):
    gradient = torch.randn(shape, generator=torch.Generator().manual_seed(0))
    left, _, right = torch.linalg.svd(gradient.flatten(1), full_matrices=False)
    turned = left.T @ orthogonalised(gradient).flatten(1) @ right.T
    torch.testing.assert_close(turned, torch.eye(len(turned)), atol=0.35, rtol=0)

    filters, ours, adams = (nn.Parameter(torch.ones(size)) for size in (shape, 3, 3))
    filters.grad, ours.grad, adams.grad = gradient, torch.arange(3.0), torch.arange(3.0)
    Muon([filters, ours], lr=0.01).step()
    torch.optim.Adam([adams], lr=0.01).step()
    assert torch.equal(ours, adams) and ((filters - 1) * gradient).sum() < 0
    torch.testing.assert_close(filters.norm(), torch.ones(shape).norm())


@pytest.mark.parametrize("stop", [1, 3, 7, 10])
def test_resuming_is_exact_in_every_stage(stop, tmp_path):
    config = tiny_config("adjust", encoder="coarse", first_steps=4, eval_every=1, batch_size=8)
    whole, broken = tmp_path / "whole", tmp_path / "broken"
    record = dgw.train(config, DATA, whole, device="cpu")
    assert [entry["step"] for entry in record.history] == [10, 11, 12]
    with pytest.raises(KeyboardInterrupt):
        watch = lambda step, _: step == stop and signal.raise_signal(signal.SIGINT)  # noqa: E731
        dgw.train(config, DATA, broken, device="cpu", watch=watch)
    if stop > config.first_steps:  # Its learning rate is already on the way to 0 at `steps`.
        with pytest.raises(dgw.DGWError, match="steps was 12 and is now 20"):
            dgw.train(replace(config, steps=20), DATA, broken, device="cpu", resume=True)
    dgw.train(config, DATA, broken, device="cpu", resume=True)
    assert broken.read_bytes() == whole.read_bytes()
