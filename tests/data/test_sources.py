import gzip
import hashlib
import io
import pickle
import socket
import tarfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from image_files import counts, idx_bytes, idx_files, write_idx
from PIL import Image

from dgw_interp.data import cache, dataset, load_dataset
from dgw_interp.data.read import download
from dgw_interp.data.read.published import cifar, idx, mnist
from dgw_interp.errors import DGWError

pytestmark = pytest.mark.filterwarnings("ignore:.*not the original")
FASHION = Path("/usr/share/datasets/fashion-mnist")


def test_mirrors_and_checksums_are_torchvisions():
    from torchvision import datasets

    for name, theirs in (("mnist", datasets.MNIST), ("fashion-mnist", datasets.FashionMNIST)):
        ours = mnist.SOURCES[name]
        assert set(ours.mirrors) == set(theirs.mirrors)
        files = [f"{file}.gz" for file in idx.FILES]
        assert list(zip(files, ours.md5, strict=True)) == theirs.resources
    assert list(mnist.CLOTHES) == datasets.FashionMNIST.classes
    assert cifar.MIRRORS[0] + cifar.ARCHIVE == datasets.CIFAR10.url
    assert datasets.CIFAR10.tgz_md5 == cifar.MD5


@pytest.mark.parametrize("place", ["mnist", "MNIST/raw", "."])
@pytest.mark.parametrize("zipped", [True, False])
def test_idx_files_are_found(tmp_path, monkeypatch, place, zipped):
    write_idx(tmp_path / place, zipped=zipped)
    given = dataset("cmnist", conflict=10, root=tmp_path)
    assert counts(given)[:2] == [("train", 110, 11), ("validation", 10, 1)]
    assert load_dataset(given.recipe).fingerprint == given.fingerprint

    monkeypatch.setenv("DGW_INTERP_DATA", str(tmp_path))
    assert dataset("cmnist").recipe.root is None
    moved = replace(given.recipe, root="/no/such/folder")
    assert load_dataset(moved).fingerprint == given.fingerprint


def test_a_folder_of_idx_files_is_a_plain_set(tmp_path):
    made = dataset(write_idx(tmp_path))
    assert counts(made) == [("train", 110, None), ("validation", 10, None), ("test", 20, None)]


def test_mnist_is_never_read_as_fashion(cli, material):
    ran = cli("data", "describe", "--data", "fashion-mnist", "--data-root", material / "data/mnist")
    assert ran.refused("holds MNIST, not Fashion-MNIST", "--data-root")


@pytest.mark.skipif(not FASHION.is_dir(), reason="Debian's dataset-fashion-mnist is not installed")
def test_fashion_is_never_read_as_mnist(cli, material, tmp_path):
    assert cli("data", "describe", "--data", "cmnist", "--data-root", FASHION).refused("holds Fash")
    made = dataset("fashion-mnist", plant="square", root=FASHION)
    assert (made.fingerprint, made.test.class_names[9]) == ("a1b89405656e700d", "Ankle boot")
    for file in idx.FILES:
        source = FASHION if file == idx.FILES[2] else material / "data/mnist"
        (tmp_path / f"{file}.gz").symlink_to(source / f"{file}.gz")
    assert cli("data", "describe", "--data", "cmnist", "--data-root", ".").refused("mixes")


@settings(max_examples=200, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.integers(0, 70), st.integers(0, 5), st.binary(max_size=5), st.sampled_from("-<>"))
def test_a_damaged_idx_file_is_read_or_refused(tmp_path, start, length, new, zipped):
    content = idx_bytes(np.arange(36, dtype=np.uint8).reshape(4, 3, 3))
    content = bytearray(gzip.compress(content, mtime=0) if zipped == "<" else content)
    content[start : start + length] = new
    (tmp_path / "file").write_bytes(gzip.compress(content) if zipped == ">" else content)
    try:
        array = idx.read_idx(tmp_path / "file", 3)
    except DGWError as error:
        assert str(tmp_path / "file") in str(error)
        return
    assert idx_bytes(array) == (gzip.decompress(content) if zipped == "<" else content)


@pytest.fixture
def server(loopback, monkeypatch):
    """The loopback server, which stands in for every mirror."""
    zipped = {f"{name}.gz": gzip.compress(content) for name, content in idx_files().items()}
    loopback.files = {f"/good/{name}": raw for name, raw in zipped.items()}
    loopback.files |= {f"/wrong/{name}": raw[:-1] for name, raw in zipped.items()}
    mirrors = tuple(f"{loopback.url}/{name}/" for name in ("absent", "wrong", "good"))
    md5 = tuple(hashlib.md5(raw).hexdigest() for raw in zipped.values())
    for name, source in mnist.SOURCES.items():
        monkeypatch.setitem(mnist.SOURCES, name, replace(source, mirrors=mirrors, md5=md5))
    monkeypatch.setattr(cifar, "MIRRORS", mirrors)
    return loopback


def test_a_download_is_checked_and_kept(server, tmp_path):
    local = dataset("cmnist", root=write_idx(tmp_path))
    assert not server.asked
    assert dataset("cmnist").fingerprint == local.fingerprint
    assert len(server.asked) == 12
    assert dataset("decoy-mnist").name == "decoy-mnist-0.5"
    assert len(server.asked) == 12


def test_a_wrong_checksum_keeps_nothing(server, cli):
    server.files = {path: raw for path, raw in server.files.items() if "wrong" in path}
    ran = cli("data", "describe", "--data", "cmnist")
    assert ran.refused("wrong checksum", "--data-root", "cmnist-mini")
    assert not list(cache.folder().rglob("*ubyte*"))


def test_a_mirror_that_never_answers(server, cli, monkeypatch):
    monkeypatch.setattr(download, "TIMEOUT_SECONDS", 0.1)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        monkeypatch.setattr(cifar, "MIRRORS", [f"http://127.0.0.1:{silent.getsockname()[1]}/"])
        ran = cli("data", "describe", "--data", "cifar10c")
    assert ran.refused("Timeout", "--data-root", "cmnist-mini")


def test_offline_asks_no_mirror(server, cli, monkeypatch):
    monkeypatch.setenv("DGW_INTERP_OFFLINE", "1")
    for name in ("cmnist", "cifar10c", "bffhq"):
        assert cli("data", "describe", "--data", name).refused("--data-root", "cmnist-mini")
    assert not server.asked


NAMES = [*(f"data_batch_{number}" for number in range(1, 6)), "test_batch"]
PIXELS = np.random.default_rng(0).integers(0, 256, (6, 20, 3072), dtype=np.uint8)
LABELS = list(range(10)) * 2


def python2_batch(data):
    """The opcodes with which Python 2 wrote the original batches."""
    array = (
        b"cnumpy.core.multiarray\n_reconstruct\ncnumpy\nndarray\nK\x00\x85U\x01b\x87R"
        b"(K\x01K\x14M\x00\x0c\x86cnumpy\ndtype\nU\x02u1K\x00K\x01\x87R"
        b"(K\x03U\x01|NNNJ\xff\xff\xff\xffJ\xff\xff\xff\xffK\x00tb\x89T"
    )
    pixels = data.size.to_bytes(4, "little") + data.tobytes()
    labels = b"".join(b"K" + bytes([label]) for label in LABELS)
    return b"\x80\x02}(U\x04data" + array + pixels + b"tbU\x06labels](" + labels + b"eu."


FORMS = {
    "binary": lambda data: np.column_stack([np.uint8(LABELS), data]).tobytes(),
    "python 2": python2_batch,
    **{
        f"protocol {n}": lambda data, n=n: pickle.dumps({"data": data, "labels": LABELS}, n)
        for n in (2, 4, 5)
    },
}


@pytest.mark.parametrize("form", FORMS)
def test_cifar_batches(tmp_path, form):
    binary = form == "binary"
    folder = tmp_path / ("cifar-10-batches-bin" if binary else "cifar-10-batches-py")
    folder.mkdir()
    for name, data in zip(NAMES, PIXELS, strict=True):
        (folder / (name + ".bin" * binary)).write_bytes(FORMS[form](data))
    made = dataset("cifar10", root=tmp_path)
    assert (made.train.images.reshape(90, -1) == PIXELS.reshape(120, -1)[:90]).all()
    assert made.validation.labels.tolist() == list(range(10))
    assert (made.test.images.reshape(20, -1) == PIXELS[5]).all()


def test_corrupted_cifar_from_a_download_or_class_folders(server, tmp_path, monkeypatch):
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w:gz") as archive:
        for name, data in zip(NAMES, PIXELS, strict=True):
            member = tarfile.TarInfo(f"cifar-10-batches-py/{name}")
            member.size = len(content := python2_batch(data))
            archive.addfile(member, io.BytesIO(content))
    server.files[f"/good/{cifar.ARCHIVE}"] = buffer.getvalue()
    monkeypatch.setattr(cifar, "MD5", hashlib.md5(buffer.getvalue()).hexdigest())
    made = dataset("cifar10c", conflict=10, corruptions="type1")
    assert counts(made) == [("train", 90, 9), ("validation", 10, 1), ("test", 20, 18)]
    assert made.family == "cifar10c"
    untouched = made.train.bias == made.train.bias_names.index("original")
    same = (made.train.images.reshape(90, -1) == PIXELS.reshape(120, -1)[:90]).all(axis=1)
    assert untouched.any() and (same == untouched).all()
    weaker = dataset("cifar10c", conflict=10, corruptions="type1", level=1)
    assert weaker.fingerprint != made.fingerprint

    for number, image in enumerate(PIXELS.reshape(120, 3, 32, 32)):
        folder = (
            tmp_path / "cifar10" / ("train", "test")[number >= 100] / cifar.CLASSES[number % 10]
        )
        folder.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image.transpose(1, 2, 0)).save(folder / f"{number:03}.png")
    unpacked = dataset("cifar10", root=tmp_path)
    assert (unpacked.validation.images == dataset("cifar10").validation.images).all()


class Trap:
    def __reduce__(self):
        return Path("ran").touch, ()


def test_pickled_code_is_never_run(cli, tmp_path):
    (tmp_path / "cifar").mkdir()
    (tmp_path / "cifar/data_batch_1").write_bytes(pickle.dumps({"data": Trap()}))
    assert cli("data", "describe", "--data", "cifar10c", "--data-root", "cifar").refused(
        "never run"
    )
    (tmp_path / "lff/train").mkdir(parents=True)
    np.save(tmp_path / "lff/train/images.npy", np.array([Trap()]))
    assert cli("data", "describe", "--data", "lff").refused("images.npy", "never")
    assert not Path("ran").exists()
