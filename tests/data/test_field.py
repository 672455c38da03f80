import shutil

import image_files as files
import numpy as np
import pytest
from toy_models import mlp

import dgw_interp as dgw
from dgw_interp.analysis.inputs import field_for
from dgw_interp.data.split import UNLABELLED


@pytest.fixture
def read(tmp_path):
    table = files.rows(tmp_path / "own")
    table[0] = ["path", "kind", "site", "split"]
    path = files.write_table(tmp_path / "own", table)
    data = dgw.dataset(path, label_column="kind", bias_column="site")
    # The order of the model's logits is not that of the data.
    model = dgw.wrap(mlp(classes=2), class_names=["dog", "cat"], mean=0, std=1, size=8)
    for number in range(6):
        files.save(tmp_path / f"new/{number}.png", 100 + number, 12, 20)
    return lambda field: field_for(model, field, data)


def table(folder, header, cells):
    rows = [[f"new/{number}.png", *cells(number)] for number in range(6)]
    return files.write_table(folder, [header, *rows], "ward.csv")


def test_class_folders_are_matched_by_name_and_may_lack_a_class(read, tmp_path):
    shutil.copytree(tmp_path / "new", tmp_path / "sorted/Cat")
    field = read(tmp_path / "sorted")
    assert (field.class_names, field.labels.tolist()) == (("dog", "cat"), [1] * 6)
    assert field.images.shape == (6, 3, 8, 8)
    again = read(field)
    assert np.array_equal(again.images, field.images)
    assert np.array_equal(again.labels, field.labels)


def test_a_table_keeps_patients_and_the_pairs_of_training(read, tmp_path):
    sites = ["prés", "prés", "water", "water", "moon", "moon"]
    header = ["path", "kind", "site", "patient_id", "split"]
    path = table(tmp_path, header, lambda n: [("cat", "dog")[n % 2], sites[n], n // 2, "field"])
    field = read(path)
    assert field.labels.tolist() == [1, 0] * 3
    assert field.conflicting.tolist() == [True, False, False, True, True, True]
    assert np.unique(field.group_ids, return_counts=True)[1].tolist() == [2, 2, 2]


def test_labels_are_optional(read, tmp_path):
    assert read(tmp_path / "new").class_names == UNLABELLED
    assert read(table(tmp_path, ["path", "label"], lambda n: [""])).class_names == UNLABELLED
    with pytest.warns(dgw.DGWWarning, match="count as unlabelled"):
        field = read(table(tmp_path, ["path", "patient_id"], lambda n: [n // 2]))
    assert (field.class_names, len(set(field.group_ids))) == (UNLABELLED, 3)
    with pytest.warns(dgw.DGWWarning, match="count as unlabelled"):
        assert read(table(tmp_path, ["path", "kind"], lambda n: [""])).class_names == UNLABELLED


def test_a_data_set_stands_for_all_its_images(read, tmp_path):
    path = table(tmp_path, ["path", "label"], lambda n: [("cat", "dog")[n % 2]])
    field, same = read(dgw.dataset(path)), read(path)
    order = np.argsort(field.files)
    assert np.array_equal(field.images[order], same.images)
    assert np.array_equal(field.labels[order], same.labels)


def test_arrays_are_numbered_as_the_logits(read):
    field = read((np.zeros((3, 3, 8, 8), np.uint8), [0, 0, 0]))
    assert (field.class_names, field.labels.tolist()) == (("dog", "cat"), [0, 0, 0])


def test_training_files_are_left_out(read, tmp_path):
    shutil.copy(tmp_path / "own/images/00.png", tmp_path / "new/copy.png")
    with pytest.warns(dgw.DGWWarning, match="1 of the 7 .* training images.*copy.png"):
        assert len(read(tmp_path / "new")) == 6


def test_refusals(read, tmp_path):
    with pytest.raises(dgw.DGWError, match=r"class that the model lacks: 'eel'.*dog, cat"):
        read(table(tmp_path, ["path", "label"], lambda n: [("cat", "eel")[n % 2]]))
    with pytest.raises(dgw.DGWError, match=r"does not exist. Give --field"):
        read(tmp_path / "absent")
