"""Each debiasing method learns the class where Vanilla, trained alike, learns the shortcut."""

from functools import cache

import numpy as np
import pytest
from torch import nn

import dgw_interp as dgw

pytestmark = pytest.mark.filterwarnings("ignore::dgw_interp.DGWWarning")

# Under this weight decay Vanilla settles on the colour, so no margin rests on a race.
SHARED = {"encoder": "guard-linear", "steps": 250, "batch_size": 128, "lr": 0.01}
SHARED |= {"weight_decay": 0.02, "decay_every": 100, "eval_every": 250, "selection": "last"}
METHODS = {
    "lff": {},
    "lfa": {},
    "dgw": {},
    "end": {"alpha": 1, "beta": 1},
    "hex": {},
    "rebias": {"bias_encoder": "guard-colour", "lambda_f": 10, "sigma": 1},
    "resample": {},
    "groupdro": {},
    "jtt": {},
    "dfr": {"c": 100, "refits": 2},
    "afr": {"head_lr": 1},
    "xrm": {},
    "adjust": {"offset": 1},
}


@pytest.fixture(scope="module", autouse=True)
def _encoders():
    def colour(_):
        return nn.Sequential(
            nn.Conv2d(3, 8, 1, 4), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten()
        )

    dgw.register_encoder("guard-linear", lambda _: nn.Sequential(nn.Flatten(), nn.Linear(192, 8)))
    dgw.register_encoder("guard-colour", colour)


def bars(count, conflict, seed):
    """The class is the height of a faint bar, and the shortcut a strong tint."""
    rng = np.random.default_rng(seed)
    labels = np.arange(count) % 3
    other = (labels + rng.integers(1, 3, count)) % 3
    bias = np.where(rng.random(count) < conflict, other, labels)
    bar = (np.arange(8)[:, None] - 1) // 2 == labels[:, None, None]
    grey = (0.575 + 0.25 * bar + rng.normal(0, 0.1, (count, 8, 8))).clip(0, 1)
    images = grey[:, None] * (40 + 215 * np.eye(3))[bias][:, :, None, None]
    return dgw.as_split(images.astype(np.uint8), labels=labels, bias=bias, aligned_bias=[0, 1, 2])


@pytest.fixture(scope="module")
def conflicting_accuracy(tmp_path_factory):
    sets = {
        "bars": dgw.make_dataset(bars(900, 0.04, 0), bars(150, 0.5, 1), bars(300, 1, 2)),
        "digits": dgw.dataset("cmnist-mini", conflict=2, image_size=16),
    }

    @cache
    def trained(data, method, seed=0, **settings):
        config = dgw.configure(method, sets[data], seed=seed, **settings)
        record = dgw.train(config, sets[data], tmp_path_factory.mktemp("run") / "m", device="cpu")
        return record.selected("conflicting_accuracy")

    return trained


@pytest.mark.parametrize("method", METHODS)
def test_a_method_beats_vanilla_and_chance(method, conflicting_accuracy):
    assert conflicting_accuracy("bars", "vanilla", **SHARED) < 0.1
    # A model that learns nothing beats Vanilla too, with a third.
    assert conflicting_accuracy("bars", method, **SHARED, **METHODS[method]) > 0.45


def test_spatial_dgw_beats_vanilla_on_the_same_encoder(conflicting_accuracy):
    shared = {"encoder": "cells", "steps": 300, "batch_size": 64, "selection": "last"}
    vanilla = conflicting_accuracy("digits", "vanilla", **shared)
    spatial = conflicting_accuracy("digits", "dgw", tokens="spatial", jitter=1, **shared)
    assert spatial > max(vanilla + 0.1, 0.3)
