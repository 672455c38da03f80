import unicodedata
import warnings

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from image_files import COUNTS, GROUPS, counts, joined, pixels, rows, write_table
from PIL import Image

from dgw_interp.data import dataset
from dgw_interp.errors import DGWError, DGWWarning


@pytest.fixture
def table(tmp_path):
    return rows(tmp_path)


def test_a_clean_table(tmp_path, table):
    made = dataset(write_table(tmp_path, table))
    assert counts(made) == COUNTS
    assert (made.name, made.family) == (tmp_path.name, "other")
    assert (made.test.class_names, made.test.bias_names) == (("cat", "dog"), ("prés", "water"))
    assert made.test.aligned_bias == (1, 0)
    assert made.test.files[0] == "images/16.png"
    assert (made.test.images[0] == pixels(16).transpose(2, 0, 1)).all()


SAVED = {
    "bom": lambda t: joined(t).encode("utf-8-sig"),
    "utf-16": lambda t: joined(t, "\t", "\r\n").encode("utf-16"),
    "utf-16 without a mark": lambda t: joined(t).encode("utf-16-be"),
    "german excel": lambda t: joined(t, ";", "\r\n").replace("/", "\\").encode("cp1252"),
    "old mac": lambda t: joined(t, end="\r").encode(),
    "decomposed": lambda t: (joined(t[:9]) + unicodedata.normalize("NFD", joined(t[9:]))).encode(),
    "header case": lambda t: (joined(t[:1]).upper() + joined(t[1:])).encode(),
    "spaces": lambda t: joined(t, " , ", "\xa0\n").encode(),
    "columns of spaces": lambda t: joined(t, "   ").encode(),
    "quoted": lambda t: joined([[f'"{cell}"' for cell in row] for row in t], ", ").encode(),
    "title": lambda t: ('5" prints: image, label\nsep=;\n\n' + joined(t, ";", "\n;;;\n")).encode(),
    "index column": lambda t: joined([[n or "", *row] for n, row in enumerate(t)]).encode(),
    "reversed, with a tail": lambda t: joined([row[::-1] for row in t], end=",\n").encode(),
    "two files joined": lambda t: (
        joined(t[:9]).encode() + joined(t[:1] + t[9:]).encode("utf-8-sig")
    ),
}


@pytest.mark.parametrize("how", SAVED)
def test_however_it_was_saved(tmp_path, table, how):
    clean = dataset(write_table(tmp_path, table))
    (tmp_path / "other.txt").write_bytes(SAVED[how](table))
    other = dataset(tmp_path / "other.txt")
    assert other.fingerprint == clean.fingerprint
    assert other.test.class_names + other.test.bias_names == ("cat", "dog", "prés", "water")


@pytest.mark.parametrize(
    "name",
    [
        *("clean.csv", "excel-german.csv", "excel-unicode.txt"),
        *("title-and-blanks.csv", "waterbirds-style.csv"),
    ],
)
def test_the_reference_tables(cli, material, name):
    results = cli("data", "describe", "--data", material / "cases" / name, "--json").json["results"]
    assert [(r["split"], r["size"], r["conflicting"]) for r in results] == COUNTS


def test_the_reference_table_with_a_missing_image(cli, material):
    table = material / "cases/bad-missing-image.csv"
    assert cli("data", "describe", "--data", table).refused("images/99.png")


@pytest.mark.parametrize("names", [("NA", "None"), ("007", "7"), ("2", "10"), ("-1", "1")])
def test_labels_stay_text_and_numbers_sort_by_value(tmp_path, table, names):
    for row in table[1:]:
        row[1] = names[row[1] == "dog"]
    assert dataset(write_table(tmp_path, table)).train.class_names == names


@pytest.mark.parametrize(
    ("names", "encoding"),
    [
        *((names, "cp1251") for names in [("кошка", "собака"), ("да", "нет"), ("dog", "кот")]),
        *((names, "cp1252") for names in [("maçã", "pão"), ("ÄÖÜ", "ß"), ("20°C", "été")]),
        *((names, "utf-8") for names in [("łódź", "猫"), ("µm", "ÄÖÜ")]),
        (("łódź", "猫"), "utf-16"),
        (("健康な葉", "病気の葉"), "cp932"),
        (("강아지", "고양이"), "cp949"),
        (("kočka", "příšera"), "cp1250"),
        (("健康的叶子", "生病的叶子"), "gbk"),
    ],
)
def test_names_in_other_scripts(tmp_path, table, names, encoding):
    body = [[row[0], names[row[1] == "dog"]] for row in table[1:]]
    (tmp_path / "t.csv").write_bytes(joined([["path", "label"], *body]).encode(encoding))
    assert dataset(tmp_path / "t.csv").train.class_names == names


def test_an_encoding_that_cannot_be_told_is_shown_and_can_be_named(tmp_path, table, caplog):
    caplog.set_level("INFO", "dgw_interp")
    body = [[row[0], "犬猫"[row[1] == "cat"]] for row in table[1:]]
    (path := tmp_path / "t.csv").write_bytes(joined([["path", "label"], *body]).encode("cp932"))
    assert dataset(path).train.class_names == ("犬", "猫") or "--encoding" in caplog.text
    assert dataset(path, encoding="cp932").train.class_names == ("犬", "猫")
    for wrong in ("utf-8", "klingon"):
        with pytest.raises(DGWError, match=f"as {wrong}.*--encoding"):
            dataset(path, encoding=wrong)


def test_a_table_in_two_encodings_is_refused(tmp_path, table):
    mixed = joined(table[:9]).encode() + joined(table[9:]).encode("cp1252")
    (tmp_path / "t.csv").write_bytes(mixed)
    with pytest.raises(DGWError, match=r"mix two.*UTF-8"):
        dataset(tmp_path / "t.csv")


def test_full_width_digits_and_split_names(tmp_path, table):
    for row in table[1:]:
        row[1] = int(row[1] == "dog")
    clean = dataset(write_table(tmp_path, table)).fingerprint
    table[1][1], table[1][3] = "\uff10", "\uff54\uff52\uff41\uff49\uff4e"
    assert dataset(write_table(tmp_path, table)).fingerprint == clean


def coded():
    splits = ["train", "validation", "test"]
    return [
        (n, splits.index(s), int(y == "dog"), int(a == "water"))
        for n, (s, y, a) in enumerate(GROUPS)
    ]


def test_waterbirds_by_table_or_by_folder(tmp_path, table):
    header = ["img_id", "img_filename", "y", "split", "place", "place_filename"]
    body = [[n, f"images/{n:02}.png", y, split, a, "/b/x.jpg"] for n, split, y, a in coded()]
    by_table = dataset(write_table(tmp_path, [header, *body], "metadata.csv"))
    assert counts(by_table) == COUNTS
    assert dataset(tmp_path).fingerprint == by_table.fingerprint


def test_subpopbench_with_images_elsewhere(tmp_path, table):
    body = [[n, f"{n:02}.png", split, y, a] for n, split, y, a in coded()]
    path = write_table(tmp_path, [["id", "filename", "split", "y", "a"], *body])
    assert counts(dataset(path, image_root=tmp_path / "images")) == COUNTS
    assert counts(dataset(path)) == COUNTS
    (tmp_path / "tables").mkdir()
    with pytest.raises(DGWError, match="--image-root"):
        dataset(path.rename(tmp_path / "tables" / path.name))


@pytest.mark.parametrize("copy", ["original", "no count", "kaggle"])
def test_celeba(tmp_path, table, copy):
    (tmp_path / "img_align_celeba").mkdir()
    inner = "img_align_celeba/img_align_celeba" if copy == "kaggle" else "img_align_celeba"
    (tmp_path / "images").rename(tmp_path / inner)
    header = ["5_o_Clock_Shadow", "Blond_Hair", "Male", "Young"]
    body = [[f"{n:02}.png", -1, 2 * y - 1, 2 * a - 1, 2 * a - 1] for n, _, y, a in coded()]
    parts = [[f"{n:02}.png", split] for n, split, *_ in coded()]
    if copy == "kaggle":
        path = write_table(tmp_path, [["image_id", *header], *body], "list_attr_celeba.csv")
        write_table(tmp_path, [["image_id", "partition"], *parts], "list_eval_partition.csv")
    else:
        path = tmp_path / "list_attr_celeba.txt"
        lines = joined([header], " ", " \r\n") + joined(body, " ").replace(" 1", "  1")
        path.write_text(("24\n" if copy == "original" else "") + lines)
        (tmp_path / "list_eval_partition.txt").write_text(joined(parts, " "))
    made = dataset(path)
    assert counts(made) == COUNTS
    assert made.train.class_names == ("not Blond_Hair", "Blond_Hair")
    assert made.train.bias_names[made.train.aligned_bias[1]] == "not Male"
    assert dataset(tmp_path, bias_column="young").train.bias_names == ("not Young", "Young")


def test_other_column_names(tmp_path, table):
    table[0] = ["Datei", "Tier", "Ort", "Teil"]
    path = write_table(tmp_path, table)
    columns = {"path_column": "datei", "label_column": "Tier", "split_column": "Teil"}
    assert counts(dataset(path, bias_column="Ort", **columns)) == COUNTS
    assert dataset(path, **columns).test.conflicting is None
    with pytest.raises(DGWError, match="Did you mean 'Ort'"):
        dataset(path, bias_column="Orte", **columns)


def test_without_splits_they_are_drawn_by_the_seed(tmp_path, table, caplog):
    caplog.set_level("INFO", "dgw_interp")
    path = write_table(tmp_path, [row[:3] for row in table])
    made = dataset(path)
    assert "--data-seed 0" in caplog.text
    files = made.train.files + made.validation.files + made.test.files
    assert sorted(files) == [row[0] for row in table[1:]]
    assert set(made.test.labels) == set(made.validation.labels) == {0, 1}
    assert dataset(path).test.files == made.test.files != dataset(path, seed=1).test.files


def test_training_images_without_bias_labels(tmp_path, table):
    for row in table[1:13]:
        row[2] = ""
    with pytest.warns(DGWWarning) as warned:
        made = dataset(write_table(tmp_path, table))
    assert any("from its validation split" in str(one.message) for one in warned)
    assert counts(made) == [("train", 12, None), *COUNTS[1:]]


@pytest.mark.parametrize("slip", ["CAT", "cat.", "\uff43at", "cta"])
def test_a_slip_in_a_label_is_pointed_out(tmp_path, table, slip):
    table[1][1] = slip
    with pytest.warns(DGWWarning, match=slip):
        dataset(write_table(tmp_path, table))


def test_a_training_image_is_left_out_of_the_test_split(tmp_path, table):
    with pytest.warns(DGWWarning, match=r"copies of training images: images/00\.png"):
        made = dataset(write_table(tmp_path, [*table, [*table[1][:3], "test"]]))
    assert (counts(made), len(made.split("all"))) == (COUNTS, 25)


edits = st.tuples(
    st.integers(0, 900),
    st.integers(0, 40),
    st.binary(max_size=4) | st.sampled_from([b'"', b",", b"\n", b"\r", b"\0", b"\xff\xfe", b" "]),
)


@settings(max_examples=150, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.sampled_from(list(SAVED)), st.lists(edits, max_size=4), st.booleans())
def test_a_damaged_table_is_read_or_refused(tmp_path, table, how, changes, skip):
    content = bytearray(SAVED[how](table))
    for start, length, new in changes:
        content[start : start + length] = new
    (tmp_path / "fuzzed.csv").write_bytes(content)
    try:
        with warnings.catch_warnings(action="ignore", category=DGWWarning):
            made = dataset(tmp_path / "fuzzed.csv", skip_bad=skip)
    except DGWError as error:
        assert "fuzzed.csv" in str(error)
        return
    for split in (made.train, made.validation, made.test):
        assert len(split) == len(split.images) == len(split.files)
        assert set(split.labels) <= set(range(len(split.class_names)))
    assert len(made.test)


def test_where_a_table_lies_does_not_change_the_splits_of_its_images(tmp_path):
    (root := tmp_path / "set").mkdir()
    for at in range(20):
        Image.new("RGB", (8, 8), (at, 0, 0)).save(root / f"{at}.png")
    for folder in (root, tmp_path):
        rows = (f"{at}.png,{at % 2}\n" for at in range(20))
        (folder / "labels.csv").write_text("path,label\n" + "".join(rows))
    beside, above = dataset(root / "labels.csv"), dataset(tmp_path / "labels.csv", image_root=root)
    assert beside.test.paths == above.test.paths
