"""Methods on a frozen backbone."""

import shutil
import signal

import numpy as np
import pytest
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler
from tiny_backbones import SIDE, save_vit, square_data

import dgw_interp as dgw
from dgw_interp.checkpoint.store import read_checkpoint
from dgw_interp.config.patch import PatchConfig
from dgw_interp.errors import DGWError, DGWWarning
from dgw_interp.methods.patch.heads import background_guess
from dgw_interp.methods.registry import method_names, method_type
from dgw_interp.nn.backbones import Backbone

pytestmark = pytest.mark.filterwarnings("ignore::dgw_interp.errors.DGWWarning")

ABLE = [name for name in method_names() if method_type(name, {}).on_backbone]
VARIANTS = {name: (name, {"steps": 12, "batch_size": 16}) for name in ABLE} | {
    "probe": ("vanilla", {}),
    "patch": ("dgw", {"tokens": "patch", "reads": "object"}),
}


@pytest.fixture(scope="module")
def vit(tmp_path_factory):
    return save_vit(tmp_path_factory.mktemp("vit"))


@pytest.fixture(scope="module")
def data():
    return square_data()


def configured(variant, data, vit, **more):
    name, settings = VARIANTS[variant]
    settings = settings | ({"tuned": False} if variant == "dgw" else {})
    return dgw.configure(name, data, backbone=vit, input_size=SIDE, **settings | more)


@pytest.mark.parametrize("variant", VARIANTS)
def test_a_small_checkpoint_predicts_from_pixels_as_training_did(variant, data, vit, tmp_path):
    config, out = configured(variant, data, vit), tmp_path / "model.safetensors"
    record = dgw.train(config, data, out, device="cpu")
    assert record.backbone.name == vit
    assert not [name for name in read_checkpoint(out)[1] if "backbone" in name]
    subject = dgw.load(out)
    cached = subject.output("logits", data.test.images)
    assert (cached.argmax(1) == data.test.labels).mean() == pytest.approx(record.selected())
    rounding = 0.03 if variant == "patch" else 1e-3  # A cached crop has 8 bits.
    direct = subject.logits(subject.pixels(data.test.images)).detach().numpy()
    assert direct == pytest.approx(cached, abs=rounding)


@pytest.mark.parametrize("variant", ["lff", "patch"])
def test_resuming_is_exact(variant, data, vit, tmp_path):
    config = configured(variant, data, vit)
    whole, broken = tmp_path / "whole.safetensors", tmp_path / "broken.safetensors"
    dgw.train(config, data, whole, device="cpu")

    def stop(step, _):
        if step == 1:
            signal.raise_signal(signal.SIGINT) if variant == "lff" else 1 / 0

    with pytest.raises((KeyboardInterrupt, ZeroDivisionError)):
        dgw.train(config, data, broken, device="cpu", watch=stop)
    dgw.train(config, data, broken, device="cpu", resume=True)
    assert broken.read_bytes() == whole.read_bytes()


def test_vanilla_is_logistic_regression_on_the_class_token(data, vit, tmp_path):
    record = dgw.train(configured("probe", data, vit), data, tmp_path / "m.safetensors")
    subject, backbone = dgw.load(tmp_path / "m.safetensors"), Backbone(vit, SIDE)
    train, test = (backbone(subject.pixels(s.images)).double() for s in (data.train, data.test))
    scaler, penalty = StandardScaler().fit(train), record.history[-1]["losses"]["penalty"]
    peer = LogisticRegression(C=1 / (penalty * len(train)), tol=1e-10, max_iter=10_000)
    expected = peer.fit(scaler.transform(train), data.train.labels).predict_proba(
        scaler.transform(test)
    )
    found = subject.logits(subject.pixels(data.test.images)).softmax(dim=1).detach().numpy()
    assert found == pytest.approx(expected, abs=0.02)


@pytest.mark.parametrize(
    ("method", "settings", "words"),
    [
        ("hex", {}, "HEX reads the pixels"),
        ("rebias", {}, "ReBias reads the pixels"),
        ("dgw", {"tokens": "spatial"}, "Spatial DGW reads the pixels"),
        ("vanilla", {"flip": True}, "flip cannot be set"),
        ("lff", {"crop": 2}, "crop cannot be set"),
        ("vanilla", {"encoder": "resnet18"}, "linear or mlp"),
        ("dgw", {"tokens": "patch", "encoder": "mlp"}, "no encoder of its own"),
        ("dgw", {"tokens": "patch", "input_size": 39}, "input_size=32"),
    ],
)
def test_what_needs_pixels_is_refused(method, settings, words, data, vit, tmp_path):
    with pytest.raises(DGWError, match=words):
        config = dgw.configure(method, data, backbone=vit, **settings)
        dgw.train(config, data, tmp_path / "m.safetensors")


def test_settings_of_gradient_descent_are_left_out_of_patch_dgw(data, vit):
    with pytest.warns(DGWWarning, match="steps, lr"):
        assert configured("patch", data, vit, steps=500, lr=1.0) == configured("patch", data, vit)


def test_a_class_of_one_image_leaves_the_others_their_offset():
    labels = torch.cat([torch.arange(90) % 3, torch.tensor([3])])
    outside = (
        torch.randn(91, 8, generator=torch.Generator().manual_seed(0)) + 5 * torch.eye(8)[labels]
    )
    guess = background_guess(outside, labels, 4, PatchConfig()).exp()
    assert guess[torch.arange(90), labels[:90]].mean() > 0.85
    assert guess[90] == pytest.approx(0.25)


def test_a_moved_or_changed_backbone_is_named(data, vit, tmp_path, monkeypatch):
    copy, out = shutil.copytree(vit, tmp_path / "copy"), tmp_path / "m.safetensors"
    dgw.train(configured("probe", data, str(copy)), data, out)
    pixels = torch.tensor(np.array(data.test.images)) / 255
    before = dgw.load(out).logits(pixels)
    save_vit(copy, seed=1)
    with pytest.raises(DGWError, match=r"are not those that .* was trained on"):
        dgw.load(out)
    shutil.rmtree(copy)
    with pytest.raises(DGWError, match=r"needs its backbone.*DGW_INTERP_BACKBONE"):
        dgw.load(out)
    monkeypatch.setenv("DGW_INTERP_BACKBONE", vit)
    assert torch.equal(dgw.load(out).logits(pixels), before)
