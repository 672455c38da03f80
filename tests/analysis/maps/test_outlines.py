"""Patch DGW's outlines: from Python, as files, in figures and under the checks."""

import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from matplotlib.figure import Figure
from PIL import Image
from tiny_backbones import SIDE, save_vit, square_data

import dgw_interp as dgw
from dgw_interp.analysis.maps import masks as module
from dgw_interp.analysis.maps.outlines import outline_maps
from dgw_interp.files import to_json
from dgw_interp.plots.parts.overlays import shade
from dgw_interp.stats.maps import enlarge

pytestmark = pytest.mark.filterwarnings("ignore::dgw_interp.errors.DGWWarning")


@pytest.fixture(scope="module")
def data():
    return square_data()


@pytest.fixture(scope="module")
def model(data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("outlines")
    settings = {"backbone": save_vit(folder / "vit"), "input_size": SIDE, "tokens": "patch"}
    config = dgw.configure("dgw", data, reads="object", cue="background", **settings)
    dgw.train(config, data, folder / "m.safetensors", device="cpu")
    return dgw.load(folder / "m.safetensors")


def picture(image, size=(SIDE, SIDE)):
    return Image.fromarray(image.transpose(1, 2, 0)).resize(size, Image.Resampling.NEAREST)


def test_every_kind_of_input_gives_the_same_outlines(model, data, tmp_path):
    images = data.test.images[:2]
    wanted = model.outline(images)
    assert wanted.shape == (2, SIDE, SIDE) and wanted.min() >= 0 and 0.5 < wanted.max() <= 1
    picture(images[1]).save(tmp_path / "b.png")
    tensor = model.outline(torch.tensor(images) / 255)
    assert torch.is_tensor(tensor) and tensor.numpy() == pytest.approx(wanted, abs=1e-3)
    split, files = data.test.take(np.arange(2)), [picture(images[0]), tmp_path / "b.png"]
    for given in (images.transpose(0, 2, 3, 1), iter(images), split, files):
        assert model.outline(given) == pytest.approx(wanted, abs=1e-3)
    assert model.outline(images[0]) == pytest.approx(wanted[:1], abs=1e-3)
    grey = images[0, 0]
    assert model.outline(grey[..., None]) == pytest.approx(model.outline(grey), abs=1e-3)
    assert (model.outline(images, "bias") * wanted).mean() < 0.5 * wanted.mean()


def test_each_image_keeps_its_own_size(model, data):
    image = data.test.images[0]
    wide, usual = model.outline([np.array(picture(image, (1100, 64))), image])
    assert (wide.shape, usual.shape) == ((64, 1100), (SIDE, SIDE))
    assert np.mean((wide > 0.5) == (enlarge(usual, wide.shape) > 0.5)) > 0.9


def test_a_flat_mask_stays_flat(model, data):
    with model.uniform_attention():
        assert (model.outline(data.test.images[:2]) == 1).all()


def test_what_cannot_be_outlined_is_refused(model, data):
    images = data.test.images[:1]
    for call, words in [
        (lambda: dgw.wrap(torch.nn.Flatten()).outline(images), "--tokens patch"),
        (lambda: model.outline(images / 100 - 1), "before any normalisation"),
        (lambda: model.outline(images, "object"), "intrinsic or bias"),
        (lambda: model.outline(np.zeros((30, 40, 4), np.uint8)), "1 or 3 channels"),
        (lambda: model.outline([]), "no images"),
        (lambda: model.outline(["absent.png"]), "Cannot read absent.png"),
    ]:
        with pytest.raises(dgw.DGWError, match=words):
            call()


def test_the_figure_draws_the_outlines_and_its_record_draws_them_again(model, data):
    def tiles(result):
        return np.array([tile.get_array() for tile in result.plot(Figure()).images])

    result = dgw.masks(model, data, checks=(), by="slot").styled(examples=[3, 7])
    assert result.maps["intrinsic"].shape == (24, 1, 4, 4) and "outline" in result.caption()
    image = data.test.images[7]
    assert tiles(result)[3] == pytest.approx(shade(image, model.outline(image)[0]), abs=0.04)
    again = module.Masks.from_record(json.loads(to_json(result.record())), data.test)
    assert tiles(again) == pytest.approx(tiles(result), abs=1e-6)
    cells = dgw.masks(model, data, checks=(), by="slot", cells=True).styled(examples=[3, 7])
    assert tiles(cells)[3] == pytest.approx(shade(image, cells.maps["intrinsic"][7, 0]), abs=1e-6)


def test_the_checks_judge_the_outlines_that_are_drawn(model, data, monkeypatch):
    monkeypatch.setattr(module, "MOST_OUTLINED", 12)
    true = np.rint(255 * model.outline(data.test)).astype(np.uint8)
    result = dgw.masks(model, replace(data.test, regions={"intrinsic": true}))
    found = {name: each["intrinsic"] for name, each in result.checks.items()}
    assert found["alignment"].value == pytest.approx(1, abs=0.01)
    assert found["shift"].images == found["deletion"].images == 12
    assert "Checked on 12 images" in result.caption() and "cells" in found["use"].parts


def test_a_sharp_picture_of_something_else_fails_use(model, data):
    def inverted(subject, images):
        return {branch: 1 - maps for branch, maps in outline_maps(subject, images).items()}

    cells = model.by_branch("attention", data.test.images)
    found = dgw.check_maps(model, data, inverted, checks="use", attention=True, cells=cells)
    assert found["use"]["intrinsic"].outcome == "fail"
    assert "Does not match the cells" in found["use"]["intrinsic"].summary


def test_an_outline_with_the_cells_own_edges_is_moved_and_deleted_as_they_are(model, data):
    def cells(subject, images):
        return {"intrinsic": subject.output("attention", images).round()}

    def pixels(subject, images):
        return {"intrinsic": enlarge(cells(subject, images)["intrinsic"], (SIDE, SIDE))}

    with pytest.MonkeyPatch.context() as patched:
        patched.setattr("dgw_interp.analysis.maps.checks.reliance.DELETED", (0.125, 0.25))
        checks, known = ("shift", "deletion"), cells(model, data.test.images)
        coarse = dgw.check_maps(model, data, cells, checks=checks)
        fine = dgw.check_maps(model, data, pixels, checks=checks, cells=known)
    for name in checks:
        assert fine[name]["intrinsic"].margin == pytest.approx(coarse[name]["intrinsic"].margin)


def test_the_command_writes_a_file_of_each_images_size_and_name(model, data, cli, tmp_path):
    sizes = {"0/a.png": (50, 40), "0/a.bmp": (32, 32), "1/b c.png": (20, 70)}
    for (name, size), image in zip(sizes.items(), data.test.images, strict=False):
        (tmp_path / "photos/test" / name).parent.mkdir(parents=True, exist_ok=True)
        picture(image, size).save(tmp_path / "photos/test" / name)
    command = ["masks", "--ckpt", model.file, "--data", "photos", "--by", "slot", "--outlines"]
    written = cli(*command, "sharp", "--json").json["files"]
    names = ["sharp/test/0/a.png", "sharp/test/0/a-2.png", "sharp/test/1/b c.png"]
    assert written[-3:] == names
    wanted = 255 * model.outline(tmp_path / "photos/test/1/b c.png")[0]
    assert np.asarray(Image.open(names[2])) == pytest.approx(wanted, abs=0.51)
    assert "Wrote 3 outlines into sharp" in cli(*command, "sharp").out

    assert cli(*command, "photos").refused("--outlines photos", "input")
    picture(data.test.images[0]).save(names[2])
    assert cli(*command, "sharp").refused("b c.png exists and is not an outline")
