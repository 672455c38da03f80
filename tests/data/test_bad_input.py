"""Bad data through the command line: exit code 2, with the cause and the remedy."""

import gc
import os
import struct
import zlib
from types import SimpleNamespace

import numpy as np
import pytest
from image_files import rows, save, write_idx, write_table
from matplotlib.figure import Figure

from dgw_interp.config.look import Look
from dgw_interp.data import cache, dataset
from dgw_interp.data.read import limits
from dgw_interp.errors import DGWError
from dgw_interp.plots.contact_sheet import contact_sheet
from dgw_interp.plots.parts import layout


@pytest.fixture
def table(tmp_path):
    return rows(tmp_path)


@pytest.fixture
def describe(cli, tmp_path):
    def run(data, *flags):
        data = write_table(tmp_path, data) if isinstance(data, list) else data
        return cli("data", "describe", "--data", data, *flags)

    return run


def sizes(ran):
    return [result["size"] for result in ran.json["results"]]


def test_missing_images(describe, table, tmp_path):
    for number in range(7):
        (tmp_path / f"images/{3 * number:02}.png").unlink()
    ran = describe(table)
    assert ran.refused("7 of the 24", "line 2: images/00.png", "and 2 more", "--skip-bad")
    skipped = describe(table, "--skip-bad", "--json")
    assert sizes(skipped) == [8, 2, 7] and "Left out 7" in skipped.err


def test_unreadable_images(describe, table, tmp_path):
    whole = (tmp_path / "images/01.png").read_bytes()
    (tmp_path / "images/01.png").write_bytes(whole[:100])
    (tmp_path / "images/20.png").write_bytes(b"")
    for _ in ("decoded", "cached"):
        assert describe(table).refused("2 of the 24", "line 3: images/01.png", "images/20.png")
    skipped = describe(table, "--skip-bad", "--json")
    assert [r["class_counts"] for r in skipped.json["results"]] == [[5, 6], [2, 2], [4, 3]]


@pytest.mark.parametrize(
    ("column", "value", "words"),
    [
        (0, "", "no image path"),
        (0, "images", "no such file"),
        (1, " ", "no label"),
        (2, "", "no bias label"),
        (3, "", "its split is ''"),
        (3, "holdout", "'holdout'"),
        (3, "train,extra", "more cells"),
    ],
)
def test_a_bad_cell(describe, table, column, value, words):
    table[3][column] = value
    assert describe(table).refused("1 of the 24", "line 4", words)
    assert sizes(describe(table, "--skip-bad", "--json")) == [11, 4, 8]


def test_a_quotation_mark_that_swallows_the_rest(describe, table):
    table = [[*row, "notes"] for row in table]
    table[20][4] = '"unfinished'
    assert describe(table, "--skip-bad").refused("line 21", "never closed")


def test_a_test_class_that_training_lacks(describe, table):
    table[-1][1] = "fox"
    assert describe(table).refused("test split", "training lacks: 'fox'")


def test_a_class_that_skipping_takes_out_of_training(describe, table, tmp_path):
    for number in range(6):
        (tmp_path / f"images/{number:02}.png").write_text("broken")
    assert describe(table, "--skip-bad").refused("training lacks: 'cat'")


def test_one_class_only(describe, table):
    assert describe([row for row in table if row[1] != "dog"]).refused("only one class, 'cat'")


def test_an_empty_split(describe, table, tmp_path):
    assert describe(table[:13]).refused("test split", "is empty")
    for name in ("train/a/1", "train/a/2", "train/b/1", "train/b/2"):
        save(tmp_path / f"pets/{name}.png")
    (tmp_path / "pets/test/a").mkdir(parents=True)
    assert describe("pets").refused("test split", "is empty")


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"", "is empty"),
        (b"path,label\n", "lists no images"),
        (b"a.png,cat\nb.png,dog\n", "line 1: a.png (no such file)"),
        (b"name,label\nx,cat\n", "--path-column"),
        (b"path,kind\na.png,cat\n", "--label-column"),
        (b"path,label,Label\na.png,cat,dog\n", "two columns"),
        (b"PK\x03\x04\x14\0\0\0 a workbook", "workbook"),
        (b"path,label\na.png,cat\0\0\n", "damaged"),
        (b"\xff\xfep\0a", "damaged"),
    ],
)
def test_a_file_that_is_no_table(describe, tmp_path, content, words):
    (tmp_path / "labels.csv").write_bytes(content)
    assert describe("labels.csv").refused("labels.csv", words)


def test_a_source_that_is_no_set(describe, cli, tmp_path):
    assert cli("data", "describe").refused("--data")
    assert describe("cmnsit").refused("Did you mean 'cmnist'")
    save(tmp_path / "flat/a.png")
    with pytest.raises(DGWError, match="class folders"):
        dataset("flat").check_trainable()
    os.mkfifo("pipe.csv")
    assert describe("pipe.csv").refused("not a regular file")
    (tmp_path / "flat/cat").symlink_to(tmp_path / "flat")
    assert describe("flat").refused("Remove the link")


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("cmnist-mini --conflict 101", "0 to 100"),
        ("cmnist-mini --image-size 5000", "8 and 1024"),
        ("cmnist-mini --data-seed -1", "--data-seed"),
        ("cmnist-mini --clutter", "--clutter applies to"),
        ("cmnist-mini --plant square", "--plant applies to"),
        ("cmnist-mini --label-column y", "label tables"),
        ("mnist-mini --plant sqare", "Did you mean 'square'"),
        ("mnist-mini --conflict 1", "--plant"),
        ("cifar10c --level 6", "1 and 5"),
    ],
)
def test_an_impossible_setting(describe, arguments, words):
    assert describe(*arguments.split()).refused(words)


def test_an_image_past_the_limit(describe, table, tmp_path):
    content = bytearray((tmp_path / "images/00.png").read_bytes())
    for side in (9_000, 60_000):
        content[16:24] = struct.pack(">II", side, side)
        content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
        (tmp_path / "images/00.png").write_bytes(content)
        assert describe(table).refused("images/00.png", "limit of 80,000,000 pixels")


def test_tables_past_the_limits(describe, table, tmp_path, monkeypatch):
    with (tmp_path / "huge.csv").open("wb") as file:
        file.truncate(limits.TABLE_BYTES + 1)
    assert describe("huge.csv").refused("limit of 268,435,456")
    (tmp_path / "long.csv").write_text("path,label\n" + "a,b\n" * (limits.IMAGES + 1))
    assert describe("long.csv").refused("limit of 2,000,000")
    many = [["images/00.png", number] for number in range(limits.CLASSES + 1)]
    assert describe([["path", "label"], *many]).refused("10,001 classes", "limit of 10,000")
    table[1][1] = "x" * 300
    assert describe(table).refused("limit of 256")


def test_a_damaged_idx_file(describe, tmp_path):
    path = write_idx(tmp_path, zipped=False) / "t10k-images-idx3-ubyte"
    path.write_bytes(path.read_bytes()[:-1])
    assert describe("cmnist", "--data-root", ".").refused(path.name, "not a whole IDX file")
    path.write_bytes(b"\0\0\x08\x03" + b"\xff" * 12)
    assert describe("cmnist", "--data-root", ".").refused(path.name, "past the limit")


def test_a_cache_that_cannot_be_written(describe, table, monkeypatch, tmp_path):
    def full(_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(cache, "_MOST_UNCACHED_BYTES", 0)
    with monkeypatch.context() as patch:
        patch.setattr(cache.shutil, "disk_usage", lambda _: SimpleNamespace(free=10))
        assert describe(table).refused("GB free", "DGW_INTERP_CACHE")
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", full)
        assert describe(table).refused("No space left", "DGW_INTERP_CACHE")
    gc.collect()  # A lease lasts as long as its holder.
    assert {path.suffix for path in cache.folder().glob("images/*")} <= {".lock"}
    monkeypatch.setenv("DGW_INTERP_CACHE", str(tmp_path / "labels.csv"))
    assert describe(table).refused("DGW_INTERP_CACHE")


def test_users_text_stays_text(describe, table, tmp_path):
    names = {"cat": "<script>", "dog": "$x_1$", "water": "=1+1 & [b]", "prés": "$\\oops$\x1b[2J"}
    ran = describe(
        [[names.get(cell, cell) for cell in row] for row in table], "--out", "o", "--format", "svg"
    )
    assert ran.code == 0 and "\x1b" not in ran.out
    assert all(name in ran.out for name in ("<script>", "$x_1$", "=1+1 & [b]"))
    assert "<script>" not in (tmp_path / f"o/data-{tmp_path.name}.svg").read_text()
    assert (tmp_path / f"o/data-{tmp_path.name}.json").is_file()


def test_a_contact_sheet_puts_each_image_in_its_cell():
    images = np.arange(3, dtype=np.uint8)[:, None, None, None] * np.ones((3, 4, 4), np.uint8)
    grid, totals = np.array([[2, -1], [0, 1]]), np.array([[1500, 0], [1, 2]])
    with layout.panels(ax := Figure().subplots(), Look()) as panels:
        contact_sheet(panels, ax, images, grid, rows=["$a$", "b"], counts=totals)
    drawn = {int(image.get_array().max()): image.get_extent() for image in ax.images}
    places = {index: (int(top), int(left)) for index, (left, _, _, top) in drawn.items()}
    assert places == {2: (0, 0), 0: (1, 0), 1: (1, 1)}
    assert [text.get_text() for text in ax.texts] == ["1,500", "0", "1", "2"]
    assert ax.get_yticklabels()[0].get_text() == r"\$a\$"
