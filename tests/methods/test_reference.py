"""Our modules against values that the DGW authors' code computed."""

import json
from dataclasses import replace

import numpy as np
import pytest
import torch

import dgw_interp as dgw
from dgw_interp.checkpoint.authors import convert, our_name
from dgw_interp.methods.registry import build_method


@pytest.fixture(scope="module")
def expected(material):
    return dict(np.load(material / "reference/expected.npz"))


@pytest.fixture(scope="module")
def images(expected):
    return torch.from_numpy(expected["images"]).permute(0, 3, 1, 2) / 255


@pytest.fixture(scope="module")
def models(material, tmp_path_factory):
    folder, data = tmp_path_factory.mktemp("imported"), dgw.dataset("cmnist-mini", conflict=0.5)
    for name in ("vanilla", "lfa", "dgw"):
        convert(material / "reference" / name, data, folder / name, rounds=1)
    return {file.name: dgw.load(file) for file in folder.iterdir()}


@torch.no_grad()
def test_features_logits_workspaces_and_masks(models, images, expected):
    got = {}
    for name, model in models.items():
        got[f"{name}.logits"] = model.logits(images)
        got |= {f"{name}.{branch}": z for branch, z in model.features(images).items()}
        if "bias" in model.branches:
            got[f"{name}.bias_logits"] = model.logits(images, "bias")
    joined = torch.cat([got["dgw.intrinsic"], got["dgw.bias"]], dim=1)
    for branch, mask in models["dgw"].attention(images).items():
        got[f"dgw.attention_{branch}"] = mask
        got[f"dgw.workspace_{branch}"] = models["dgw"].module.workspaces[branch](joined)[0]
    assert got.keys() == {key for key in expected if "." in key}
    for key, value in got.items():
        error = np.linalg.norm(value.numpy() - expected[key])
        assert error < 1e-4 * np.linalg.norm(expected[key]), key


class FixedDraws:
    """Swaps by reversing the batch, and mixes with a = 0.3."""

    bit_generator = np.random.PCG64(0)

    def permutation(self, count):
        return np.arange(count)[::-1]

    def beta(self, a, b, size):
        return np.full(size, 0.3)


@pytest.mark.parametrize("tuned", [True, False])
def test_one_training_step(material, models, images, expected, tuned):
    wanted = json.loads((material / "reference/training-step.json").read_text())
    record = models["dgw"].record
    config = replace(record.config, rounds=3, swap_start=0, attention_dropout=0, tuned=tuned)
    method = build_method(config, record.task)
    method.load_state_dict(models["dgw"].module.state_dict())
    for parameter in method.heads.parameters():
        parameter.data *= 0.01
    labels = expected["labels"]
    method.prepare(dgw.as_split(expected["images"], labels=labels))
    terms = method.losses(
        dgw.Batch(
            images=images,
            labels=torch.from_numpy(labels),
            bias=None,
            index=torch.arange(64),
            step=1,
            rng=FixedDraws(),
            draw=None,
        )
    )
    terms["loss"].backward()

    got = [terms[name].item() for name in ("loss", "relative", "swap", "penalty")]
    sums = [wanted["loss"], wanted["L_rel"], wanted["L_swap"], 0.01 * wanted["L_ent"]]
    assert got == pytest.approx(sums, rel=1e-4)
    assert method.sample_weights().tolist() == pytest.approx(wanted["W"], rel=1e-3)
    norms = {
        our_name(f"_{part}", key): norm
        for part, keys in wanted["gradient_norms"].items()
        for key, norm in keys.items()
    }
    ours = {name: parameter.grad.norm().item() for name, parameter in method.named_parameters()}
    assert ours == pytest.approx(norms, rel=1e-3, abs=1e-7)
