"""Waterbirds in its official layout, and the mean that is weighted as in training."""

import io
import tarfile

import numpy as np
import pytest
import torch
from image_files import counts, pixels
from PIL import Image

import dgw_interp as dgw
from dgw_interp.data import cache, dataset
from dgw_interp.data.read.published import waterbirds
from dgw_interp.errors import DGWError, DGWWarning
from dgw_interp.study.metrics.scores import train_weighted_accuracy

SIZES = {"train": (9, 2, 1, 4), "validation": (2, 2, 1, 1), "test": (3, 3, 2, 2)}
COUNTS = [("train", 16, 3), ("validation", 6, 3), ("test", 10, 5)]


@pytest.fixture(autouse=True)
def _small(monkeypatch):
    monkeypatch.setattr(waterbirds, "SIZES", SIZES)


def contents():
    """The files of a small set. Images on water are blue."""
    files, lines = {}, ["img_id,img_filename,y,split,place,place_filename"]
    for split, sizes in enumerate(SIZES.values()):
        for group in np.repeat(range(4), sizes):
            number, (y, place) = len(lines), divmod(group, 2)
            name = f"00{y}.Some_Bird/Some_Bird_{number:04}.jpg"
            image, raw = pixels(number) // 2, io.BytesIO()
            image[..., 2] = 255 * place
            Image.fromarray(image).save(raw, "JPEG")
            files[name] = raw.getvalue()
            lines.append(f"{number},{name},{y},{split},{place},/o/ocean/{number}.jpg")
    return files | {"metadata.csv": "\n".join(lines).encode()}


def unpacked(folder):
    for name, raw in contents().items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(raw)
    return folder


def packed(files, top=waterbirds.NAME):
    with tarfile.open(fileobj=(whole := io.BytesIO()), mode="w:gz") as archive:
        for name, raw in files.items():
            member = tarfile.TarInfo(f"{top}/{name}")
            member.size = len(raw)
            archive.addfile(member, io.BytesIO(raw))
    return whole.getvalue()


@pytest.fixture
def server(loopback, monkeypatch):
    monkeypatch.setattr(waterbirds, "URLS", [f"{loopback.url}/first", f"{loopback.url}/second/"])
    return loopback


@pytest.mark.parametrize(
    "place", [".", "waterbirds", "waterbirds_v1.0", f"cub/data/{waterbirds.NAME}"]
)
def test_it_is_found_with_its_official_splits_and_names(tmp_path, place):
    folder = unpacked(tmp_path / "root" / place)
    data = dataset("waterbirds", root=tmp_path / "root")
    assert (data.name, counts(data)) == ("waterbirds", COUNTS)
    assert data.test.class_names + data.test.bias_names == (
        *("landbird", "waterbird", "land", "water"),
    )
    assert data.fingerprint == dataset(folder).fingerprint


def test_a_folder_of_that_name_is_still_a_path(tmp_path, monkeypatch):
    monkeypatch.chdir(unpacked(tmp_path / "waterbirds").parent)
    assert dataset("waterbirds").recipe.is_path


def test_a_changed_table_is_used_with_a_warning(tmp_path):
    table = unpacked(tmp_path) / "metadata.csv"
    table.write_text(table.read_text().replace(".jpg,0,0,0", ".jpg,1,0,0", 1))
    with pytest.warns(DGWWarning, match=r"\(8, 2, 2, 4\) images, not the official"):
        assert len(dataset("waterbirds", root=tmp_path).train) == 16
    table.write_text(table.read_text().replace(".jpg,0,0,0", ".jpg,7,0,0", 1))
    with pytest.warns(DGWWarning), pytest.raises(DGWError, match=r"line 3.*0 or 1"):
        dataset("waterbirds", root=tmp_path)


@pytest.mark.parametrize("top", [waterbirds.NAME, "."])
def test_a_download_keeps_only_the_set_and_is_made_once(server, top):
    server.files = {"/second/": packed(contents() | {"../../notes.txt": b"stray"}, top)}
    assert counts(dataset("waterbirds")) == counts(dataset("waterbirds")) == COUNTS
    assert server.asked == ["/first", "/second/"]
    kept = cache.folder() / "waterbirds"
    assert {p.relative_to(kept).as_posix() for p in kept.rglob("*") if p.is_file()} == {*contents()}
    strays = [*cache.folder().rglob("notes.txt"), *cache.folder().parent.glob("notes.txt")]
    assert not [*cache.folder().glob(".water*"), *strays]


def damaged():
    files, whole = contents(), packed(contents())
    shorter = files["metadata.csv"].rpartition(b"\n")[0]
    return [
        (b"<html>Moved</html>", "not a whole archive"),
        (whole[: len(whole) // 2], "not a whole archive"),
        (whole[:-8] + bytes(4) + whole[-4:], "CRC"),
        (packed(dict([*files.items()][1:])), "lacks 1 of the images"),
        (packed(dict([*files.items()][:-1])), "lacks Waterbirds' metadata.csv"),
        (packed(files | {"metadata.csv": shorter}), "not the official"),
    ]


def test_a_bad_download_keeps_nothing(server):
    for raw, fault in damaged():
        server.files = {"/first": raw}
        with pytest.raises(DGWError, match=f"{fault}.*--data-root"):
            dataset("waterbirds")
        assert not [path for path in cache.folder().glob("*water*") if path.is_dir()]


def test_an_archive_needs_no_network(server, tmp_path, monkeypatch, cli):
    monkeypatch.setenv("DGW_INTERP_OFFLINE", "1")
    assert cli("data", "describe", "--data", "waterbirds").refused("OFFLINE", "--data-root")
    archive = tmp_path / f"{waterbirds.NAME}.tar.gz"
    archive.write_bytes(packed(contents()))
    with monkeypatch.context() as patched, pytest.raises(DGWError, match="unpacks to over"):
        patched.setattr(waterbirds, "MOST_BYTES", 5000)
        dataset("waterbirds", root=tmp_path)
    assert counts(dataset("waterbirds", root=tmp_path)) == COUNTS
    assert not server.asked


class Place(torch.nn.Module):
    """Names the bird by its background."""

    def forward(self, images):
        blue = images[:, 2].mean(dim=(1, 2)) - 0.5
        return torch.stack([-blue, blue], dim=1)


def test_the_weighted_mean_is_the_accuracy_expected_on_the_training_mix(tmp_path):
    data = dataset("waterbirds", root=unpacked(tmp_path))
    model = dgw.wrap(Place(), mean=(0, 0, 0), std=(1, 1, 1), class_names=waterbirds.CLASSES)
    found = dgw.evaluate(model, data).to_dict()
    assert (found["accuracy"], found["worst_group_accuracy"]) == (0.5, 0)
    on_train = dgw.evaluate(model, data.train).accuracy
    assert found["train_weighted_accuracy"] == pytest.approx(on_train) == 13 / 16
    low, high = found["intervals"]["train_weighted_accuracy"]
    assert 0 < low < 13 / 16 < high <= 1
    turned = data.test.with_classes(waterbirds.CLASSES[::-1], [1, 0])
    key, partial = "train_weighted_accuracy", data.test.take(np.arange(8))
    assert train_weighted_accuracy(model, turned)[key] == pytest.approx(13 / 16)
    assert train_weighted_accuracy(model, partial)[key] is None
