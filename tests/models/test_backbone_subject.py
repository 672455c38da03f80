"""Every analysis on a checkpoint with a frozen backbone."""

import json
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch
from tiny_backbones import SIDE, save_vit, square_data

import dgw_interp as dgw
from dgw_interp.analysis.maps.checks.reliance import redraw
from dgw_interp.nn.backbones import Backbone

pytestmark = pytest.mark.filterwarnings("ignore::dgw_interp.errors.DGWWarning")
OBJECT = {"tokens": "patch", "reads": "object", "cue": "background"}


@pytest.fixture(scope="module")
def data():
    return square_data()


@pytest.fixture(scope="module")
def files(data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("backbone")
    shared = {"backbone": save_vit(folder / "vit"), "input_size": SIDE}
    for name, settings in {"vanilla": {}, "dgw": OBJECT}.items():
        config = dgw.configure(name, data, **shared, **settings)
        dgw.train(config, data, folder / f"{name}.safetensors", device="cpu")
    return {name: folder / f"{name}.safetensors" for name in ("vanilla", "dgw")}


@pytest.mark.parametrize("name", ["vanilla", "dgw"])
def test_cached_images_skip_the_backbone_and_give_the_same(name, files, data, monkeypatch):
    subject, images = dgw.load(files[name]), data.test.images
    direct = subject.logits(subject.pixels(images)).detach().numpy()
    darker = subject.logits(subject.pixels(images) * 0.5).detach().numpy()
    for edit in (lambda x: x * 0.5, lambda x: x.mul_(0.5)):
        edited = subject.collect(lambda x, edit=edit: subject.logits(edit(x)), images)
        assert edited == pytest.approx(darker, abs=1e-4)
    subject.output("logits", images[:1])
    monkeypatch.setattr(Backbone, "_run", lambda *_: pytest.fail("The backbone ran."))
    assert subject.output("logits", images[::-1]) == pytest.approx(direct[::-1], abs=0.03)


@pytest.mark.parametrize("name", ["vanilla", "dgw"])
def test_analyses_run_from_pixels(name, files, data):
    subject = dgw.load(files[name])
    compared = dgw.cka(subject, data=data)
    blocks = [f"backbone.encoder.layer.{number}" for number in range(4)]
    assert list(compared.first.layers) == [*blocks, "features"]
    assert np.diag(compared.matrix) == pytest.approx(1, abs=1e-4)
    assert dgw.evaluate(subject, data).accuracy == pytest.approx(subject.record.selected(), 1e-5)
    attributed = dgw.attribute(subject, data, images=2, steps=4, checks=())
    assert all(np.ptp(each.maps["intrinsic"]) > 0 for each in attributed.methods.values())
    assert {"integrated-gradients", "grad-cam", "occlusion"} <= set(attributed.methods)
    others = [partial(dgw.embed, perplexity=5), partial(dgw.calibration, resamples=0)]
    for analysis in others + [dgw.rank, partial(dgw.masks, sample=12)] * (name == "dgw"):
        assert name in json.dumps(analysis(subject, data).to_dict(), allow_nan=False)


def test_the_prediction_reads_only_the_cells_that_the_gate_opens(files, data):
    subject = dgw.load(files["dgw"])
    method = subject.module
    looks = method.recalled_tokens(data.test.images, "float32").requires_grad_()
    method.logits(looks).square().sum().backward()
    closed = method.attention(looks)["intrinsic"].flatten(1) == 0
    pooled, last, early = method.preprocess.parts(looks.grad)
    assert 0.2 < closed.float().mean() < 0.9
    assert not last[closed].any() and not early.any() and not pooled.any()
    assert last[~closed].any(dim=-1).all() and looks.grad[:, -1].any(dim=-1).all()


def test_randomisation_redraws_the_gate_and_keeps_the_backbone(files):
    method = dgw.load(files["dgw"]).module
    before = {name: weight.clone() for name, weight in method.named_parameters()}
    redraw(method, 0)
    for name, weight in method.named_parameters():
        assert torch.equal(weight, before[name]) == name.startswith("preprocess.backbone")


def test_the_bias_mask_is_judged_on_the_background(files, data):
    subject = dgw.load(files["dgw"])
    outside = subject.collect(subject.attention, data.test.images)["bias"][:, 0]
    cell = np.ones((SIDE // outside.shape[-1],) * 2)
    outlines = np.kron(255 * (1 - outside), cell).round().astype(np.uint8)
    outlined = replace(data.test, regions={"intrinsic": outlines})
    found = dgw.masks(subject, outlined, checks="alignment", cells=True).checks["alignment"]["bias"]
    assert found.value == pytest.approx(1, abs=0.01)
    assert found.parts["intrinsic"].value == pytest.approx(-1, abs=0.01)
    marked = replace(data.test, regions={"bias": outlines})
    found = dgw.masks(subject, marked, checks=("alignment",)).checks["alignment"]["bias"]
    assert found.outcome == "not applicable"


def test_training_loading_and_the_checks_tell_of_images_with_no_object(files, tmp_path):
    noise = np.random.default_rng(0).integers(100, 110, size=(64, 3, SIDE, SIDE), dtype=np.uint8)
    split = dgw.as_split(noise, labels=np.arange(64) % 2)
    data, out = dgw.make_dataset(split, split, split), tmp_path / "noise.safetensors"
    with pytest.warns(dgw.DGWWarning, match="one main object"):
        dgw.train(dgw.load(files["dgw"]).record.config, data, out)
    with pytest.warns(dgw.DGWWarning, match="one main object"):
        subject = dgw.load(out)
    result = dgw.masks(subject, data, checks=())
    assert "one main object" in result.caption()
    assert result.flag == "Masks not shown to be faithful"
    assert "one main object" in result.to_dict()["caveats"][0]


def test_few_images_and_many_classes_still_train(files, data, tmp_path):
    split = dgw.as_split(data.train.images[:9], labels=np.arange(9) % 7)
    few = dgw.make_dataset(split, split, split)
    backbone = dgw.load(files["dgw"]).record.config.backbone
    for name, settings in {"vanilla": {}, "dgw": {"tokens": "patch"}}.items():
        config = dgw.configure(name, few, backbone=backbone, input_size=SIDE, **settings)
        assert dgw.train(config, few, tmp_path / f"{name}.safetensors").selected() > 2 / 7
