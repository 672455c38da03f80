import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from pytest import approx

import dgw_interp as dgw
from dgw_interp import data
from dgw_interp.cli.app import run

MODEL_FILE = """
from torch import nn
from dgw_interp.models.wrapped import wrap

def build():
    print("Users' code may print.")
    return nn.Sequential(nn.Flatten(), nn.Linear(64 * 3, 8), nn.Tanh(), nn.Linear(8, 10))

def small():
    return wrap(build(), size=8, name="small")
"""
FEW = ("--limit", 40, "--json")


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained")
    for method in ("vanilla", "dgw"):
        options = ["--method", method, "--data", "cmnist-mini", "--recipe", "fast", "--steps", "20"]
        assert run(["train", *options, "--out", str(folder / f"{method}.safetensors")]) == 0
    return folder / "vanilla.safetensors", folder / "dgw.safetensors"


def test_checkpoints_share_their_data_and_get_distinct_files(cli, trained, monkeypatch):
    loads, load = [], data.load_dataset
    monkeypatch.setattr(data, "load_dataset", lambda recipe: loads.append(recipe) or load(recipe))
    for folder, file in zip("ab", trained, strict=True):
        Path(folder).mkdir()
        shutil.copy(file, f"{folder}/m.safetensors")
    files = "a/m.safetensors", "b/m.safetensors"
    reply = cli("eval", "--ckpt", *files, "--ckpt", files[0], "--path", "workspace", *FEW).json
    assert len(loads) == 1
    assert [(r["subject"], r["path"], r["images"]) for r in reply["results"]] == [
        ("a/m", "direct", 40),
        ("b/m", "workspace", 40),
        ("a/m-2", "direct", 40),
    ]
    # Programs unpack `files`, so captions join it only with --width.
    captions = [file.replace(".png", ".caption.txt") for file in reply["files"] if ".png" in file]
    assert sorted(reply["files"] + captions) == sorted(map(str, Path("dgw-out").iterdir()))
    assert json.loads(Path("dgw-out/eval-b-m.json").read_text()) == reply["results"][1]


def test_cka_of_one_checkpoint_is_each_branch_against_itself(cli, trained):
    results = cli("cka", "--ckpt", trained[1], *FEW).json["results"]
    assert [result["branch"] for result in results] == ["intrinsic", "bias"]
    assert all(np.diag(result["matrix"]) == approx(1) for result in results)


def test_cka_of_several_is_the_first_against_each_branch(cli, trained):
    results = cli("cka", "--ckpt", *trained, *FEW).json["results"]
    assert [(r["row_model"]["subject"], r["subject"], r["branch"]) for r in results] == [
        ("vanilla", "dgw", "intrinsic"),
        ("vanilla", "dgw", "bias"),
    ]
    assert np.shape(results[0]["matrix"]) == (len(results[0]["rows"]), len(results[0]["columns"]))


@pytest.mark.parametrize(
    ("command", "key"),
    [("eval", "accuracy"), ("calibration", "ece"), ("tsne", "v_score"), ("cka", "matrix")],
)
def test_a_model_file_goes_through_every_command(cli, command, key):
    Path("net.py").write_text(MODEL_FILE)
    reply = cli(command, "--model", "net.py:small", "--data", "cmnist-mini", *FEW).json
    (result,) = reply["results"]
    assert result["subject"] == "small"
    assert np.all(np.abs(result[key]) <= 1)
    assert [Path(file).suffix for file in reply["files"]] == [".png", ".json"]


@pytest.mark.parametrize(("command", "word"), [("calibration", "Pooled ECE"), ("embed", "V-score")])
def test_people_get_a_table_and_a_figure_of_all_models(cli, trained, command, word):
    ran = cli(command, "--ckpt", *trained, "--limit", 12, "--format", "svg")
    assert ran.code == 0, ran.err
    assert word in ran.out
    assert len(list(Path("dgw-out").glob("*.svg"))) == 3


def test_other_data_warns_once(cli, trained):
    ran = cli("eval", "--ckpt", trained[0], "--conflict", 1, *FEW)
    assert (ran.code, ran.err.count("another fingerprint")) == (0, 1)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--image-size", 32], ["28 x 28", "32 x 32"]),
        (["--limit", 0], ["--limit"]),
        (["--seed", -1], ["--seed"]),
        (["--split", "tset"], ["test"]),
        (["--format", "jpg"], ["png"]),
        (["--device", "cuda:99"], ["--device cpu"]),
        (["--ckpt", "absent.safetensors"], ["absent.safetensors"]),
    ],
)
def test_bad_options_are_refused(cli, trained, options, words):
    assert cli("eval", "--ckpt", trained[0], *options).refused(*words)
    assert not Path("dgw-out").exists()


def test_a_model_and_its_data_must_be_named(cli):
    Path("net.py").write_text(MODEL_FILE)
    assert cli("eval").refused("--ckpt", "--model")
    assert cli("eval", "--model", "net.py:small").refused("--data")
    assert cli("eval", "--model", "net.py:build", "--data", "cmnist-mini").refused("wrap(")


@pytest.mark.filterwarnings("ignore:.*another fingerprint")
def test_a_checkpoint_reads_files_of_another_size_at_its_own(cli, trained):
    images = dgw.dataset("cmnist-mini").test.images[:6].transpose(0, 2, 3, 1)
    Path("new").mkdir()
    small = []
    for at, image in enumerate(images):
        (large := Image.fromarray(image).resize((50, 40))).save(f"new/{at}.png")
        small.append(np.asarray(large.resize((28, 28), Image.Resampling.BILINEAR)))
    wanted = dgw.predict(trained[0], np.array(small)).logits
    assert dgw.predict(trained[0], "new").logits == approx(wanted, abs=1e-4)
    assert cli("predict", "--ckpt", trained[0], "--data", "new").code == 0
