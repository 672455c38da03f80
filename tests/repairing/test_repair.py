import copy
from dataclasses import replace
from functools import cache

import cue_data as planted
import numpy as np
import pytest
import torch
from cue_data import Reader
from matplotlib.figure import Figure
from PIL import Image
from printed_text import faults
from safetensors.torch import load_file
from torch import nn

import dgw_interp as dgw
from dgw_interp.repairing.head import fit_head
from dgw_interp.repairing.judging import Comparison


@cache
def case():
    model, data = Reader(planted.stamp, 3.0, 1.0), planted.dataset(planted.stamp, count=120)
    return model, data, dgw.discover(model, data)


def accuracy(module, split):
    with torch.no_grad():
        return np.mean(module(torch.tensor(split.images) / 255).argmax(1).numpy() == split.labels)


@pytest.mark.parametrize(("layers", "done"), [("auto", "last"), ("all", "all")])
def test_the_file_gives_the_reported_accuracy_in_the_users_class(layers, done, tmp_path):
    model, data, found = case()
    weights = copy.deepcopy(model.state_dict())
    out = tmp_path / "fixed.safetensors"
    fixed = dgw.repair(model, data, found, layers=layers, steps=25, lr=0.3, out=out)
    own = Reader(planted.stamp)
    own.load_state_dict(load_file(out))
    assert (fixed.layers, fixed.outcome) == (done, "helped")
    assert accuracy(model, data.test) == fixed.before.accuracy < 0.65
    assert accuracy(own, data.test) == fixed.after.accuracy > 0.95
    assert not fixed.again.suspects
    assert all(torch.equal(value, weights[key]) for key, value in model.state_dict().items())
    with pytest.raises(dgw.DGWError, match="--force"):
        dgw.repair(model, data, found, out=out)


def test_a_model_with_no_suspect_is_left_alone(tmp_path):
    honest = Reader(planted.stamp, 0.0, 1.0)
    made = dgw.repair(honest, case()[1], out=tmp_path / "fixed.safetensors")
    assert (made.outcome, made.file, made.subject.module) == ("nothing to repair", None, honest)
    assert not list(tmp_path.iterdir())


def test_bias_labels_are_used_if_there_are_any():
    parts = [
        planted.split(planted.tint, 300, share, seed) for seed, share in enumerate((0.9, 0.9, 0.5))
    ]
    made = dgw.repair(Reader(planted.tint, 3.0, 1.0), dgw.make_dataset(*parts))
    assert (made.source, made.found) == ("bias labels", None)
    assert made.before.worst_group < 0.3 < 0.9 < made.after.worst_group


def test_test_images_never_decide_and_validation_does(tmp_path):
    model, data, found = case()

    def reversed_in(part):
        split = data.split(part)
        return replace(
            data, **{part: replace(data.test, labels=1 - data.test.labels, name=split.name)}
        )

    on_test = dgw.repair(model, reversed_in("test"), found)
    assert (on_test.kept, on_test.outcome) == (True, "harmed")
    assert "did harm" in on_test.summary
    withheld = dgw.repair(model, reversed_in("validation"), found, out=tmp_path / "x.safetensors")
    assert (withheld.outcome, withheld.subject.module) == ("withheld", model)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("against", "old", "new", "judgement"),
    [
        (5, (1, 0), (0.9, 1), "not judged"),
        (0, (1, 0), (0.5, 0), "harmed"),
        (40, (1, 0.2), (0.9, 0.8), "helped"),
        (40, (1, 0.5), (1, 0.5), "did not help"),
        (40, (1, 0.2), (0.2, 0.5), "harmed"),
    ],
)
def test_judgement(against, old, new, judgement):
    def predictions(shares):
        sizes = zip((100, against), shares, strict=True)
        return np.concatenate([np.arange(size) >= share * size for size, share in sizes]).astype(
            int
        )

    labels = np.zeros(100 + against, int)
    split = dgw.Split(
        images=np.zeros((len(labels), 3, 1, 1)), labels=labels, class_names=("a", "b")
    )
    flags = np.arange(len(labels)) >= 100
    made = Comparison(split=split, against=flags, old=predictions(old), new=predictions(new))
    assert made.judgement == judgement


@pytest.mark.parametrize("intercept", [True, False])
def test_the_head_minimises_its_stated_loss(intercept):
    generator = torch.Generator().manual_seed(0)
    features, moves, offsets = (
        torch.randn(*shape, generator=generator) for shape in ((90, 6), (20, 6), (90, 3))
    )
    labels = (features[:, :3] + offsets).argmax(1)
    features = 3 * features + 1
    head = fit_head(
        features, labels, offsets, moves, penalty=0.01, pairing=0.3, intercept=intercept
    )
    scale = (features - intercept * features.mean(0)).square().mean(0)
    loss = nn.functional.cross_entropy(head(features) + offsets, labels, 1 / labels.bincount())
    loss += (
        0.01 * (head.weight**2 * scale).sum() + 0.3 * (moves @ head.weight.T).square().sum(1).mean()
    )
    assert all(
        slope.abs().max() < 5e-3 for slope in torch.autograd.grad(loss, list(head.parameters()))
    )


def test_names_of_cues_are_checked_and_the_figure_is_legible():
    model, data, found = case()
    with pytest.raises(dgw.DGWError, match="mark-1"):
        dgw.repair(model, data, found, cues="mrak-1")
    with pytest.raises(dgw.DGWError, match="--backbone"):
        dgw.repair(model, data, found, cues="background")
    figure = Figure()
    dgw.repair(model, data, found, cues=["mark-1"]).styled(width="column").plot(figure)
    assert faults(figure) == []


def test_the_commands_go_from_a_folder_to_a_repaired_file(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    data = case()[1]
    for part in ("train", "validation", "test"):
        split = data.split(part)
        for number, (image, label) in enumerate(zip(split.images, split.labels, strict=True)):
            (folder := tmp_path / "photos" / part / split.class_names[label]).mkdir(
                parents=True, exist_ok=True
            )
            Image.fromarray(image.transpose(1, 2, 0)).save(folder / f"{number}.png")
    (tmp_path / "own.py").write_text(
        "from cue_data import Reader, stamp\ndef build():\n    return Reader(stamp, 3.0, 1.0)\n"
    )
    own = ("--model", "own.py:build")
    (found,) = cli("discover", *own, "--data", "photos", "--json").json["results"]
    assert (found["cues"][0]["id"], found["cues"][0]["suspect"]) == ("mark-1", True)
    (made,) = cli("repair", *own, "--data", "photos", "--out", "fixed.safetensors", "--json").json[
        "results"
    ]
    groups = ("--data", found["groups"], "--bias-column", "mark-1", "--json")
    (scored,) = cli("eval", *own, "--weights", "fixed.safetensors", *groups).json["results"]
    assert scored["accuracy"] == made["after"]["accuracy"] > 0.95
    assert scored["conflicting_accuracy"] == made["after"]["disagreeing"]
    again = ("--weights", "fixed.safetensors", "--out", "fixed.safetensors", "--force")
    assert cli("repair", *own, "--data", "photos", *again).refused("never changed")
