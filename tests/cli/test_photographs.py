"""DGW with ResNet-18 from training through the four analyses, on both kinds of photographs."""

from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from sklearn.cluster import KMeans
from sklearn.metrics import v_measure_score
from torch.nn.functional import cross_entropy
from torchmetrics.functional.classification import multiclass_calibration_error

import dgw_interp as dgw
from dgw_interp.data import load_dataset


def write(folder, name, side, rng):
    Path(folder).mkdir(parents=True, exist_ok=True)
    coarse = Image.fromarray(rng.integers(256, size=(4, 4, 3), dtype=np.uint8))
    coarse.resize((side, side)).save(Path(folder) / name)


def bffhq(rng):
    for number in range(8):
        label, conflicts = number % 2, number >= 6
        name = f"{number}_{label}_{label ^ conflicts}.png"
        write(f"bffhq/0.5pct/{'conflict' if conflicts else 'align'}/{label}", name, 128, rng)
        write("bffhq/test", name, 128, rng)
    for label in (0, 1):
        write("bffhq/valid", f"9_{label}_{label}.png", 128, rng)
    return ["--data", "bffhq", "--data-root", "."], 224, 32


def corrupted(rng):
    for number in range(60):
        split = ("train", "val", "test")[number % 3]
        write(f"photos/{split}/{number % 2}", f"{number}.jpg", 32, rng)
    data = ["--data", "photos", "--plant", "corruption", "--conflict", 20]
    return [*data, "--encoder", "resnet18"], 32, 16


@pytest.mark.parametrize("make", [bffhq, corrupted])
def test_the_whole_path(cli, make):
    data, side, width = make(np.random.default_rng(0))
    train = ["train", "--method", "dgw", "--steps", 2, "--set", "batch_size=2", "--out", "m"]
    (record,) = cli(*train, *data, "--json").json["results"]
    assert record["image_size"] == [side, side]
    assert (record["config"]["slot_width"], record["config"]["grid"]) == (width, 14)

    def analyse(*command):
        return cli(*command, "--ckpt", "m", "--limit", 8, "--json").json["results"][0]

    assert analyse("masks", "--by", "slot", "--checks", "use")["grid"] == [14, 14]
    model = dgw.load("m")
    test = load_dataset(model.record.data).test.sample(8)
    pixels, labels = torch.tensor(np.array(test.images)) / 255, torch.tensor(test.labels)
    with torch.no_grad():
        logits, features = model.logits(pixels), model.features(pixels)["intrinsic"]
    clusters = KMeans(2, n_init=10, random_state=0).fit_predict(features)
    v_score = analyse("embed", "--branch", "intrinsic")["v_score"]
    assert v_score == pytest.approx(v_measure_score(labels, clusters))
    found = analyse("calibration")
    ece = multiclass_calibration_error(logits.softmax(dim=1), labels, 2, n_bins=15)
    assert found["ece"] == pytest.approx(float(ece), abs=1e-4)
    assert found["nll"] == pytest.approx(float(cross_entropy(logits, labels)), abs=1e-4)
    assert np.diag(analyse("cka", "--layers", "*")["matrix"]) == pytest.approx(1, abs=1e-4)
