"""Everything that takes a device runs on one that is not the CPU, and gives the CPU's values."""

import copy
import runpy
import signal
from contextlib import nullcontext
from functools import cache
from pathlib import Path

import cue_data
import numpy as np
import pytest
import torch
from stand_in import DeviceFault, stand_in
from tiny_backbones import SIDE, save_vit, square_data
from torch import nn
from toy_models import seeded, stripes

import dgw_interp as dgw
from dgw_interp.analysis.registry import analyses
from dgw_interp.checkpoint.store import read_checkpoint, state_path
from dgw_interp.methods.registry import method_type, method_variants

pytestmark = pytest.mark.filterwarnings("ignore::dgw_interp.errors.DGWWarning")

VARIANTS = method_variants()
KINDS = {variant: method_type(*chosen) for variant, chosen in VARIANTS.items()}
ON_BACKBONE = [variant for variant, kind in KINDS.items() if kind.on_backbone]
ON_PIXELS = [variant for variant, kind in KINDS.items() if not kind.config_type.names_backbone({})]
RUNS = [*((v, "pixels") for v in ON_PIXELS), *((v, "backbone") for v in ON_BACKBONE)]
SHORT = {"steps": 4, "batch_size": 16, "eval_every": 2, "lr": 1e-4}
WHERE_KNOWN = {"tuned": False, "swap_start": 1, "first_steps": 2, "c": 1, "refits": 1}
WHERE_KNOWN |= {"reads": "object"}  # Or patch DGW would fall back to the probe, and use no gate.
OPTIONS = {"steps": 2, "images": 2, "perplexity": 3, "decoder": "conv"}


@cache
def data_for(source):
    if source == "backbone":
        return square_data()
    return dgw.make_dataset(stripes(48), stripes(12, seed=1), stripes(12, seed=2))


@pytest.fixture(scope="module")
def vit(tmp_path_factory):
    return save_vit(tmp_path_factory.mktemp("vit"), num_hidden_layers=2)


@pytest.fixture(scope="module")
def configured(vit):
    def configure(variant, source):
        name, settings = VARIANTS[variant]
        own = {k: v for k, v in WHERE_KNOWN.items() if hasattr(KINDS[variant].config_type, k)}
        inputs = {"crop": 1, "flip": True}
        if source == "backbone":
            inputs = {"backbone": vit, "input_size": SIDE}
        return dgw.configure(name, data_for(source), **SHORT | own | inputs | settings)

    return configure


@pytest.fixture(scope="module")
def on_cpu(configured, tmp_path_factory):
    @cache
    def checkpoint(variant, source):
        out = tmp_path_factory.mktemp("cpu") / "model.safetensors"
        dgw.train(configured(variant, source), data_for(source), out, device="cpu")
        return out

    return checkpoint


def assert_alike(found, expected, path="result"):
    if isinstance(expected, dict):
        assert found.keys() == expected.keys(), path
        for key in expected.keys() - {"v_score_2d"}:  # t-SNE blows up the last digit's rounding.
            assert_alike(found[key], expected[key], f"{path}.{key}")
    elif isinstance(expected, list | tuple):
        for place, pair in enumerate(zip(found, expected, strict=True)):
            assert_alike(*pair, f"{path}[{place}]")
    elif isinstance(expected, float):
        assert found == pytest.approx(expected, rel=1e-3, abs=1e-4), path
    else:
        assert found == expected, path


def on_both(work):
    """What `work(device)` gives on the stand-in, once that has matched the CPU's."""
    expected = work("cpu")
    with stand_in() as device:
        found = work(device)
    assert_alike(found, expected)
    return found


FAULTS = {
    "a tensor made without device=": lambda x: x + torch.ones(3),
    "a module that was not moved": lambda x: nn.Conv1d(2, 1, 1)(x),
    "a device index into a CPU tensor": lambda x: torch.ones(3)[x.argmax(1)],
    "a CPU total that is added to": lambda x: torch.zeros(()).add_(x.sum()),
    "scalars of both devices stacked": lambda x: torch.stack([x.sum(), torch.zeros(())]),
    "NumPy without .cpu()": np.asarray,
    "a CPU generator": lambda x: x.normal_(generator=torch.Generator()),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_it_refuses_what_cuda_refuses(fault):
    FAULTS[fault](torch.ones(2, 3))
    with stand_in() as device, pytest.raises(DeviceFault):
        FAULTS[fault](torch.ones(2, 3, device=device))


@pytest.mark.parametrize("module", ["training.batches", "methods.lfa", "methods.dgw"])
def test_it_catches_a_send_that_does_nothing(module, configured, tmp_path, monkeypatch):
    monkeypatch.setattr(f"dgw_interp.{module}.send", lambda tensor, device: tensor)
    with stand_in() as device, pytest.raises(DeviceFault, match="two devices"):
        dgw.train(configured("dgw", "pixels"), data_for("pixels"), tmp_path / "m", device=device)


@pytest.mark.parametrize(("variant", "source"), RUNS)
def test_a_method_trains_resumes_and_predicts(
    variant, source, configured, on_cpu, tmp_path, monkeypatch
):
    config, data, out = configured(variant, source), data_for(source), tmp_path / "m.safetensors"
    reference = on_cpu(variant, source)
    if variant in ("vanilla", "dgw-patch"):  # The others may read the tokens that the CPU cached.
        monkeypatch.setenv("DGW_INTERP_CACHE", str(tmp_path))

    def interrupt(step, _):
        if config.steps == 2:  # Each step is a stage, and has been saved.
            raise KeyboardInterrupt
        if step == config.steps - 2:
            signal.raise_signal(signal.SIGINT)

    with stand_in() as device:
        with pytest.raises(KeyboardInterrupt):
            dgw.train(config, data, out, device=device, watch=interrupt)
        assert read_checkpoint(state_path(out))[0].trained_steps == config.steps - 1
        record = dgw.train(config, data, out, device=device, resume=True)
        subject = dgw.load(out, device)
        assert subject.device == device
        logits = subject.collect(subject.logits, data.test.images)
    expected = dgw.load(reference)
    assert_alike(record.history, expected.record.history)
    assert logits == pytest.approx(expected.collect(expected.logits, data.test.images), abs=1e-3)


def test_images_too_many_for_the_device_stay_behind(configured, on_cpu, tmp_path, monkeypatch):
    expected = dgw.load(on_cpu("dgw-spatial", "pixels")).record
    monkeypatch.setattr("dgw_interp.training.batches._MAX_DEVICE_BYTES", 0)
    with stand_in() as device:
        record = dgw.train(expected.config, data_for("pixels"), tmp_path / "m", device=device)
    assert_alike(record.history, expected.history)


class Centring(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("mean", torch.full((3, 1, 1), 0.5))

    def forward(self, images):
        return images - self.mean


def users_model(classes):
    def build():
        body = nn.Conv2d(3, 4, 3, stride=2), nn.BatchNorm2d(4), nn.Tanh(), nn.AdaptiveAvgPool2d(2)
        return nn.Sequential(*body, nn.Flatten(), nn.Linear(16, classes))

    return dgw.wrap(seeded(build), preprocess=Centring(), name="own")


SUBJECTS = {"own": "pixels", "dgw": "pixels", "dgw-spatial": "pixels", "dgw-patch": "backbone"}


@pytest.fixture(scope="module")
def opened(on_cpu):
    def subject(name, device):
        if name == "own":
            return users_model(3).to(device)
        return dgw.load(on_cpu(name, SUBJECTS[name]), device)

    return subject


@pytest.mark.parametrize("name", [name for name in analyses() if name != "discover"])
def test_an_analysis_gives_the_cpus_result(name, opened):
    entry = analyses()[name]
    options = {key: value for key, value in OPTIONS.items() if key in entry.options}

    def results(device):
        found = {}
        for model, source in SUBJECTS.items():
            subject, data = opened(model, device), data_for(source)
            split, given = data.split(entry.split), {"dataset": data, "part": entry.split}
            if entry.applies(subject, split) is None:
                found[model] = entry.run(subject, split, limit=12, **given, **options).to_dict()
        return found

    assert on_both(results)


def test_an_audit_gives_the_cpus_verdicts(opened):
    def audit(device):
        models = [opened(model, device) for model in ("own", "dgw")]
        return dgw.audit(models, data_for("pixels"), analyses=["eval", "cka"]).to_dict()

    on_both(audit)


def test_an_exported_model_runs_on_the_cpu(opened, tmp_path):
    images, out = torch.rand(2, 3, 8, 8), tmp_path / "model.pt2"
    with stand_in() as device:
        subject = opened("own", device)
        dgw.export(subject, out, size=8)
        assert subject.device == device
    with (reference := opened("own", "cpu")).evaluating():
        torch.testing.assert_close(
            torch.export.load(out).module()(images), reference.logits(images)
        )


@cache
def tinted():
    return cue_data.dataset(cue_data.tint, count=60), cue_data.Reader(cue_data.tint, 3.0, 1.0)


def follower(device):
    return dgw.wrap(copy.deepcopy(tinted()[1])).to(device)


@pytest.mark.parametrize("locator", ["none", "backbone"])
def test_discover_finds_the_cpus_cues(locator, vit, tmp_path, monkeypatch):
    def discover(device):
        monkeypatch.setenv("DGW_INTERP_CACHE", str(tmp_path / str(device)))
        backbone = vit if locator == "backbone" else locator
        found = dgw.discover(follower(device), tinted()[0], backbone=backbone)
        return {cue.id: cue.pull for cue in found.suspects}

    assert on_both(discover)


@pytest.mark.parametrize("layers", ["last", "all"])
@pytest.mark.parametrize("model", ["cues", "own", "dgw"])
def test_repair_gives_the_cpus_model(model, layers, opened, tmp_path):
    """The first removes a cue that it discovers, and the others a labelled bias."""
    data = tinted()[0] if model == "cues" else data_for("pixels")

    def repair(device):
        subject = follower(device) if model == "cues" else opened(model, device)
        made = dgw.repair(subject, data, layers=layers, steps=3, lr=1e-4)
        fixed = made.attempt
        assert (made.layers, fixed.device) == (layers, torch.device(device))
        if made.kept:
            made.save_model(tmp_path / f"{device}.safetensors")
        return fixed.collect(fixed.logits, data.test.images).tolist()

    on_both(repair)


def test_check_gpu_fails_on_a_difference_but_not_on_a_devices_random_numbers(
    configured, monkeypatch
):
    check = runpy.run_path(str(Path(__file__).parents[1] / "benchmarks/devices.py"))[
        "disagreements"
    ]
    configs = {name: configured(name, "pixels") for name in ("dgw-spatial", "vcct", "adjust")}
    with stand_in(own_random=True) as device:
        assert check(configs, data_for("pixels"), device) == []
        monkeypatch.setitem(check.__globals__, "CpuRandomness", nullcontext)
        assert check(configs, data_for("pixels"), device) == list(configs)


def test_a_hugging_face_model_keeps_torchs_own_kernels(tmp_path):
    from transformers import Dinov2Config, Dinov2ForImageClassification

    sizes = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
    config = Dinov2Config(image_size=SIDE, patch_size=8, num_labels=2, **sizes)
    Dinov2ForImageClassification(config).save_pretrained(tmp_path)
    with stand_in() as device:
        subject = dgw.wrap(str(tmp_path), size=SIDE).to(device)
        assert dgw.repair(subject, square_data(), layers="all", steps=2).layers == "all"
