import errno
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from tiny_backbones import SIDE, save_vit, square_data
from torch import nn
from torchvision import transforms as tv
from toy_models import mlp, noise, seeded

import dgw_interp as dgw
from dgw_interp.errors import DGWError
from dgw_interp.models.export import export
from dgw_interp.models.trained import load
from dgw_interp.models.wrapped import wrap

pytestmark = pytest.mark.filterwarnings("ignore::dgw_interp.errors.DGWWarning")


def opened(path):
    """A function from images to logits, and the file's notes, read as the guide says."""
    if path.suffix == ".pt2":
        notes = {"class_names": "", "input_size": ""}
        run = torch.export.load(path, extra_files=notes).module()
    else:
        session = pytest.importorskip("onnxruntime").InferenceSession(path)
        notes = session.get_modelmeta().custom_metadata_map

        def run(images):
            return torch.from_numpy(session.run(["logits"], {"images": images.numpy()})[0])

    return run, {key: json.loads(notes[key]) for key in ("class_names", "input_size")}


@torch.no_grad()
def assert_same(path, model):
    run, notes = opened(path)
    for count in (1, 7):
        images = noise(count, 3, *notes["input_size"], seed=count).sigmoid()
        np.testing.assert_allclose(run(images), model(images), atol=1e-3, rtol=0)
    return notes


@pytest.mark.parametrize(
    ("method", "suffix", "path"),
    [("dgw", "onnx", "workspace"), ("dgw-spatial", "pt2", None)],
)
def test_a_checkpoint(method, suffix, path, tmp_path, request):
    pytest.importorskip("onnxscript")
    folder = request.config.rootpath / "tests/checkpoint/fixtures/format-1"
    subject = load(folder / f"{method}.safetensors", path_taken=path)
    made = export(subject, tmp_path / f"model.{suffix}")
    assert assert_same(made.file, subject.logits) == {
        "class_names": list(subject.class_names),
        "input_size": list(subject.image_size),
    }
    assert list(tmp_path.iterdir()) == [made.file]


@pytest.mark.parametrize("suffix", ["onnx", "pt2"])
def test_a_checkpoint_takes_its_backbone_along(suffix, tmp_path):
    pytest.importorskip("onnxscript")
    data, folder = square_data(), save_vit(tmp_path / "vit", num_hidden_layers=1)
    config = dgw.configure(
        "dgw", data, tokens="patch", reads="object", backbone=folder, input_size=SIDE - 8
    )
    dgw.train(config, data, tmp_path / "m.safetensors", device="cpu")
    subject = load(tmp_path / "m.safetensors")
    made = export(subject, tmp_path / f"m.{suffix}")
    shutil.rmtree(folder)
    assert_same(made.file, subject.logits)


def test_a_model_with_its_weights_and_preprocessing(cli, tmp_path):
    (tmp_path / "net.py").write_text("from toy_models import mlp")
    network = mlp(seed=5)
    torch.save(network.state_dict(), "w.pt")
    line = ["export", "--model", "net.py:mlp", "--weights", "w.pt", "--out", "m.pt2"]
    line += ["--mean", 0.4, "--std", 0.2]
    assert cli(*line).refused("--input-size")
    line += ["--input-size", 8, "--class-names", "ant", "bé", "cod"]
    assert cli(*line, "--json").json["results"][0]["difference"] < 1e-5
    notes = assert_same(tmp_path / "m.pt2", lambda images: network((images - 0.4) / 0.2))
    assert notes == {"class_names": ["ant", "bé", "cod"], "input_size": [8, 8]}
    assert cli(*line).refused("--force")
    assert cli("export", "--model", "net.py:mlp", "--out", "m.tflite").refused(".onnx or .pt2")


class Ends(nn.Module):
    def __init__(self, end):
        super().__init__()
        self.body, self.end = mlp(classes=1), end

    def forward(self, images):
        return self.end(self.body(images))


def test_a_squeezed_sigmoid_gives_two_logits(tmp_path):
    network = Ends(lambda z: {"out": z.squeeze().sigmoid()})
    network.body.classes = list("abcdefghijkl")  # As wide as its hidden layer.
    export(network, tmp_path / "m.pt2", size=8)
    notes = assert_same(tmp_path / "m.pt2", lambda x: nn.functional.pad(network.body(x), (1, 0)))
    assert notes["class_names"] is None


@pytest.mark.parametrize(
    ("end", "words"),
    [
        (lambda z: z if z.sum() > 0 else -z, "branches on the values"),
        (lambda z: z.reshape(len(z), 1), "x.shape"),
        (lambda z: z + torch.rand_like(z), "each pass"),
    ],
)
def test_a_model_that_a_file_cannot_match_leaves_none(end, words, tmp_path):
    with pytest.raises(DGWError, match=words):
        export(wrap(seeded(lambda: Ends(end)), size=8), tmp_path / "m.pt2")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("suffix", ["onnx", "pt2"])
@torch.no_grad()
def test_the_file_crops_images_of_any_shape_and_names_no_folder(suffix, tmp_path):
    pytest.importorskip("onnxscript")
    crop = tv.Compose([tv.Resize(12), tv.CenterCrop(8), tv.ToTensor()])
    network = nn.Sequential(tv.Normalize([0.5] * 3, [0.2] * 3), Ends(lambda z: z)).double()
    made = export(wrap(network, transform=crop), tmp_path / f"m.{suffix}")
    run, notes = opened(made.file)
    assert notes["input_size"] == [12, 12]
    for shape in [(8, 8), (12, 12), (37, 20), (15, 61)]:
        picture = tv.ToPILImage()(noise(3, *shape).sigmoid())
        expected = network(crop(picture)[None].double())[:, 0]
        np.testing.assert_allclose(run(tv.ToTensor()(picture)[None])[:, 1], expected, atol=5e-4)
    content = made.file.read_bytes()
    for place in (__file__, dgw.__file__, torch.__file__):
        assert str(Path(place).parent).encode() not in content


def test_a_full_disk_leaves_no_file(tmp_path, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("os.fsync", full)
    with pytest.raises(DGWError, match=r"Cannot write.*No space"):
        export(mlp(), tmp_path / "m.pt2", size=8)
    assert not list(tmp_path.iterdir())
