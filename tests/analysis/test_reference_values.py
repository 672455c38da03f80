"""The authors' checkpoints, imported and scored through the command line."""

import numpy as np
import pytest
from pytest import approx

from dgw_interp.data import dataset

# Accuracy, top-label ECE and pooled ECE in percent, and NLL, as the authors' code gives them.
STATED = {
    "vanilla": (35.12, 60.07, 10.53, 21.35),
    "lfa": (66.83, 33.02, 3.94, 112.75),
    "dgw": (64.18, 35.43, 4.64, 62.81),
}


@pytest.fixture(scope="module")
def painted(material, tmp_path_factory):
    """MNIST's test digits in the colours that those numbers are of, as LfF's arrays."""
    digits, folder = dataset("cmnist", root=material / "data"), tmp_path_factory.mktemp("painted")
    colours = np.load(material / "reference/expected.npz")["test_colours"].astype(np.int64)
    test = digits.test.repaint(np.arange(len(colours)), colours), digits.test.labels, colours
    parts = {"train": digits.train.sample(200), "valid": digits.validation.sample(200)}
    arrays = {name: (part.images, part.labels, part.bias) for name, part in parts.items()}
    for name, (images, *labels) in (arrays | {"test": test}).items():
        (folder / name).mkdir()
        np.save(folder / name / "images.npy", images.transpose(0, 2, 3, 1))
        np.save(folder / name / "attrs.npy", np.column_stack(labels))
    return folder


@pytest.mark.parametrize("method", STATED)
def test_an_imported_checkpoint_gives_its_stated_numbers(cli, material, painted, method):
    source, rounds = material / "reference" / method, ["--rounds", 1] * (method == "dgw")
    imported = cli("import", source, "--data", "cmnist-mini", *rounds, "--out", "m.safetensors")
    assert imported.code == 0, imported.err
    common = ["--ckpt", "m.safetensors", "--data", painted, "--json"]
    (scored,) = cli("eval", *common).json["results"]
    (found,) = cli("calibration", *common, "--resamples", 0).json["results"]
    measured = 100 * scored["accuracy"], 100 * found["ece"], 100 * found["ece_pooled"], found["nll"]
    assert measured == approx(STATED[method], abs=0.006)
