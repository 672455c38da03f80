"""`evaluate` with a model that calls an image `rust` if it has black corners or a bright middle."""

import json

import numpy as np
import pytest
import torch
from PIL import Image
from scipy.special import softmax
from sklearn.metrics import average_precision_score, recall_score, roc_auc_score
from toy_models import mlp, stripes

import dgw_interp as dgw

NAMES = ("blight", "healthy", "rust")
MODEL = """
import torch
from torch import nn

class Looks(nn.Module):
    def forward(self, x):
        return torch.cat([x[:, :, 6:10, 6:10].mean((2, 3)), x[:, :1, :2, :2].mean((2, 3))], 1)

def build():
    head = nn.Linear(4, 3)
    head.weight.data = torch.tensor([[9.0, 0, 0, 0], [0, 8, 0, 0], [0, 0, 0, -60]])
    head.bias.data = torch.tensor([0, -1.5, 12.0])
    return nn.Sequential(Looks(), head)
"""


@pytest.fixture
def model():
    exec(MODEL, made := {})
    return dgw.wrap(made["build"](), class_names=NAMES, mean=0, std=1, size=16)


def leaves(counts, *, lab=True, seed=0, **options):
    """The middle shows the class. In the lab, rust also has black corners."""
    rng, labels = np.random.default_rng(seed), np.repeat(range(3), counts)
    images = rng.integers(90, 140, (len(labels), 3, 16, 16), dtype=np.uint8)
    images[np.arange(len(labels)), labels, 6:10, 6:10] += 100
    for rows in (slice(2), slice(-2, None)) * lab:
        for columns in (slice(2), slice(-2, None)):
            images[labels == 2, :, rows, columns] = 0
    return dgw.as_split(images, labels, class_names=NAMES, **options)


@pytest.mark.filterwarnings("ignore:.*predicts the one class")
def test_the_drop_is_found_in_its_class_and_along_its_cue(model):
    field = dgw.evaluate(
        model, leaves([40] * 3), field=leaves([30, 0, 50], lab=False, seed=1)
    ).field
    assert (field.expected.value, field.accuracy.value) == pytest.approx((1, 30 / 80))
    assert field.drop.low < field.drop.value == pytest.approx(50 / 80)
    assert field.absent == ("healthy",)
    assert (field.drops[0].where, field.drops[0].mistaken_for) == ("rust", "blight")
    shift = field.shifts[0]
    assert (shift.view, shift.goes_with) == ("corners", ("rust",))
    assert (shift.before.value, shift.after.value) == pytest.approx((50 / 80, 0))
    assert shift.headline in field.summary


def test_another_mix_of_classes_is_no_drop_and_no_shift(model):
    def hard(counts, seed):
        split = leaves(counts, seed=seed)
        split.images[np.flatnonzero(split.labels == 1)[::2], 1, 6:10, 6:10] -= 100
        return split

    result = dgw.evaluate(model, hard([100, 40, 100], 0), field=hard([10, 120, 10], 1))
    assert result.accuracy - result.field.accuracy.value > 0.3
    assert result.field.drop.value == pytest.approx(0)
    assert result.field.shifts == ()
    assert "no clear change" in result.field.summary


def test_without_labels_no_accuracy_is_claimed(model):
    field = dgw.evaluate(model, leaves([60] * 3), field=leaves([60] * 3, lab=False).images).field
    assert (field.accuracy, field.drop, field.evaluation, field.drops) == (None, None, None, ())
    rust = next(one for one in field.predicted if one.words == "rust")
    assert (rust.before.value, rust.after.value) == pytest.approx((1 / 3, 0))
    assert rust.change.high < 0
    assert field.shifts[0].goes_with == ("rust",)
    assert field.unfamiliar.value > 0.3
    assert "accuracy is unknown" in field.summary


def test_images_from_the_same_source_show_no_shift(model):
    found = [
        dgw.evaluate(
            model, leaves([40] * 3, seed=s), field=leaves([40] * 3, seed=s + 9).images
        ).field
        for s in range(4)
    ]
    assert not any(one.shifts for one in found)
    assert np.mean([one.unfamiliar.value for one in found]) == pytest.approx(0.05, abs=0.04)


def test_a_patients_copies_do_not_narrow_the_drop(model):
    few = leaves([6, 6, 6], lab=False, groups=np.arange(18))
    one, many = (
        dgw.evaluate(model, leaves([40] * 3), field=few.take(np.arange(18).repeat(n))).field.drop
        for n in (1, 10)
    )
    assert many.interval == pytest.approx(one.interval, abs=0.03)


@pytest.mark.filterwarnings("ignore:.*in another order")
def test_detection_by_group_is_that_of_scikit_learn():
    split, net = stripes(150), mlp()
    result = dgw.evaluate(dgw.wrap(net, mean=0, std=1, class_names=split.class_names), split)
    chances = softmax(net(torch.from_numpy(split.images) / 255).detach().double().numpy(), axis=1)
    assert len(result.detection) == 3 * 4
    for row in result.detection:
        label = split.class_names.index(row.label)
        at = split.bias == split.bias_names.index(row.group) if row.group else slice(None)
        truth, called = split.labels[at] == label, chances[at].argmax(axis=1) == label
        expected = [recall_score(truth, called), recall_score(~truth, ~called)]
        expected += [f(truth, chances[at, label]) for f in (roc_auc_score, average_precision_score)]
        assert [one.value for one in row[-4:]] == pytest.approx(expected)
    low, high = result.group_intervals.T
    assert ((low <= result.group_accuracies) & (result.group_accuracies <= high)).all()


def test_the_users_threshold_decides_what_is_called():
    split, net = stripes(150).with_bias(values=None), mlp(classes=1)
    chances = net(torch.from_numpy(split.images) / 255).sigmoid()[:, 0].detach().numpy()
    threshold = float(np.quantile(chances, 0.3))
    data = dgw.as_split(split.images, split.labels == 1, class_names=("not dog", "dog"))
    result = dgw.evaluate(dgw.wrap(net, mean=0, std=1, target="dog", threshold=threshold), data)
    (row,) = result.detection
    assert (row.label, result.threshold) == ("dog", pytest.approx(threshold))
    assert row.sensitivity.value == np.mean(chances[split.labels == 1] >= threshold)
    assert row.specificity.value == np.mean(chances[split.labels != 1] < threshold)


def test_the_command_says_where_the_drop_falls(cli, tmp_path):
    (tmp_path / "net.py").write_text(MODEL)
    for name, split in {"lab": leaves([30] * 3), "farm": leaves([20, 0, 20], lab=False)}.items():
        lines = ["path,label,split,plot"]
        for at, (pixels, label) in enumerate(zip(split.images, split.labels, strict=True)):
            Image.fromarray(pixels.transpose(1, 2, 0)).save(tmp_path / f"{name}{at}.png")
            lines.append(f"{name}{at}.png,{NAMES[label]},test,{'[b]$n' if at % 2 else 's'}")
        (tmp_path / f"{name}.csv").write_text("\n".join(lines))
    own = ["--model", "net.py:build", "--mean", 0, "--std", 1, "--input-size", 16]
    ran = cli("eval", *own, "--data", "lab.csv", "--field", "farm.csv")
    assert "a drop of 50 points" in ran.out, ran.err
    assert "plot = [b]$n" in ran.out
    (path,) = (tmp_path / "dgw-out").glob("*-field.json")
    assert json.loads(path.read_text())["field"]["drop"]["value"] == 0.5
    assert path.with_suffix(".png").exists()
