"""Repairs that images from the field join, and the advice where no repair helps."""

from copy import deepcopy
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from torch import nn

import dgw_interp as dgw
from dgw_interp.stats.logistic import fit_linear

NAMES = ["a", "b", "c"]


def drawn(labels, seed, elsewhere=False):
    """The class is the bright row. Elsewhere it is the bright column, and all is greener."""
    labels = np.asarray(labels)
    images = np.random.default_rng(seed).normal(100, 20, (len(labels), 3, 4, 4))
    images[np.arange(len(labels)), :, labels] += 40
    if elsewhere:
        images = images.transpose(0, 1, 3, 2) + np.reshape([0, 30, 0], (3, 1, 1))
    return dgw.as_split(images.clip(0, 255).astype(np.uint8), labels, class_names=NAMES)


@cache
def case():
    data = dgw.make_dataset(*(drawn(np.arange(150) % 3, seed) for seed in range(3)))
    model = dgw.wrap(
        nn.Sequential(nn.Flatten(), nn.Linear(48, 3)), mean=0, std=1, class_names=NAMES
    )
    pixels = model.pixels(data.train.images)
    model = model.with_head(
        fit_linear(pixels.flatten(1), pixels.new_tensor(data.train.labels).long(), 3), pixels[:3]
    )
    return model, data, dgw.discover(model, data)


@pytest.mark.parametrize("layers", ["auto", "all"])
def test_the_gain_that_is_reported_holds_on_other_field_images(layers):
    field, others = (drawn(np.arange(count) % 3, count, True) for count in (90, 600))
    made = dgw.repair(*case(), field=field, layers=layers, steps=200, lr=0.05)
    assert made.outcome == "helped"
    assert len(made.field.split) == {"auto": 90, "all": 45}[layers]
    accuracy = np.mean(dgw.predict(made.subject, others).predictions == others.labels)
    assert accuracy > made.field.before.accuracy + 0.3
    assert made.field.after.accuracy == pytest.approx(accuracy, abs=0.12)
    assert made.to_dict()["field"]["gains"]["mean_class"]["interval"][0] > 0


def test_field_labels_that_can_only_be_learnt_by_heart_show_no_gain():
    field = drawn(np.arange(30) % 3, 5, True)
    field = replace(field, labels=np.random.default_rng(0).permutation(field.labels))
    made = dgw.repair(*case(), field=field)
    assert np.mean(dgw.predict(made.attempt, field).predictions == field.labels) > 0.6
    assert made.outcome != "helped"
    assert "Label more field images" in made.remarks[-1]


def test_fine_tuned_stages_are_not_judged_on_images_that_their_last_layer_knows():
    _, data, _ = case()
    convolutions = (nn.Sequential(nn.Conv2d(n, 16, 3, padding=1), nn.ReLU()) for n in (3, 16, 16))
    network = nn.Sequential(*convolutions, nn.Flatten(), nn.Linear(256, 3))
    model = dgw.wrap(network, mean=0, std=1, class_names=NAMES)
    field = drawn(np.arange(60) % 3, 5, True)
    field = replace(field, labels=np.random.default_rng(0).permutation(field.labels))
    made = dgw.repair(model, data, case()[2], field=field, layers="stages", steps=5)
    assert made.field.after.accuracy < 0.55


def test_images_that_joined_a_repair_never_score_it_later(tmp_path):
    model, data, found = case()
    field = drawn(np.arange(90) % 3, 5, True)
    out = tmp_path / "fixed.safetensors"
    made = dgw.repair(model, data, found, field=field.take(np.arange(60)), out=out)
    for fixed in (made.subject, dgw.wrap(deepcopy(model.module), weights=out)):
        with pytest.warns(dgw.DGWWarning, match="60 of the 90 .* was repaired with"):
            assert dgw.evaluate(fixed, data, field=field).field.images == 30
        with pytest.raises(dgw.DGWError, match="other images"):
            dgw.audit(fixed, data, field=field.take(np.arange(60)), analyses=())
    assert dgw.evaluate(model, data, field=field).field.images == 90


def test_a_class_that_the_field_images_lack_is_not_ruled_out_there():
    def greener(labels, seed):
        split = drawn(labels, seed)
        return replace(split, source=split.images + np.uint8([0, 70, 0])[:, None, None])

    made = dgw.repair(*case(), field=greener(np.arange(40) % 2, 5))
    assert np.mean(dgw.predict(made.attempt, greener([2] * 200, 6)).predictions == 2) > 0.85
    assert "The field images have no c" in " ".join(made.remarks)


def test_field_images_without_labels_or_too_few_are_refused():
    with pytest.raises(dgw.DGWError, match="no labels"):
        dgw.repair(*case(), field=drawn([0] * 20, 0).images)
    with pytest.raises(dgw.DGWError, match="has 6 independent images"):
        dgw.repair(*case(), field=drawn(np.arange(6) % 3, 7))
