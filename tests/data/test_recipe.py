import json
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dgw_interp.cli.data_options import DataOptions
from dgw_interp.config.data import DataSpec, parse_conflict
from dgw_interp.errors import DGWError


@pytest.mark.parametrize("text", ["0.5", "0.5%", "0.5pct", " 0.5 % ", 0.5])
def test_spellings_of_a_ratio(text):
    assert parse_conflict(text) == 0.5


@pytest.mark.parametrize("text", ["", "-1", "101", "nan", "inf", "half", "0,5", True])
def test_impossible_ratios(text):
    with pytest.raises(DGWError, match="--conflict"):
        parse_conflict(text)


def test_a_recipe_survives_json_and_omits_defaults(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    recipe = DataSpec(source="labels.csv", plant="color", image_root=Path("pictures"))
    stored = json.loads(json.dumps(recipe.to_dict()))
    assert stored == {
        "source": str(tmp_path / "labels.csv"),
        "plant": "colour",
        "image_root": str(tmp_path / "pictures"),
    }
    assert DataSpec.from_dict(stored) == recipe


def test_the_root_is_only_a_hint():
    hinted = DataSpec(source="cmnist", root="/data")
    assert hinted == DataSpec(source="cmnist")
    assert DataSpec.from_dict(hinted.to_dict()).root == "/data"


def test_names():
    assert DataSpec(source="cmnist").name == "cmnist-0.5"
    assert DataSpec(source="decoy-mini", clutter=True).name == "decoy-mini-clutter-5"
    assert DataSpec(source="/a/cmnist/2pct", conflict=2).name == "cmnist-2"
    assert DataSpec(source="cifar10c", corruptions="type0").name == "cifar10c-type0-0.5"


values = st.none() | st.booleans() | st.integers() | st.floats() | st.text() | st.lists(st.none())


@given(st.dictionaries(st.sampled_from([*vars(DataSpec(source="x")), "new"]), values, max_size=2))
def test_foreign_metadata_gives_a_recipe_or_a_refusal(options):
    try:
        recipe = DataSpec.from_dict({"source": "cmnist"} | options)
    except DGWError:
        return
    assert DataSpec.from_dict(json.loads(json.dumps(recipe.to_dict()))) == recipe


def test_flags_override_a_checkpoints_recipe(tmp_path):
    trained = DataSpec(source="decoy-mnist", conflict=1, clutter=True, root="/data")
    assert DataOptions().recipe(trained) == trained
    assert DataOptions(data="decoy-mnist").recipe(trained) == trained
    assert DataOptions(conflict="2%").recipe(trained).to_dict() == trained.to_dict() | {
        "conflict": 2
    }
    assert DataOptions(data="cmnist").recipe(trained).to_dict() == {
        "source": "cmnist",
        "root": "/data",
    }
    own = DataSpec(source="/old.csv", image_size=64, label_column="y", skip_bad=True)
    moved = DataOptions(data=str(tmp_path)).recipe(own)
    assert moved == DataSpec(source=str(tmp_path), image_size=64)


def test_reading_data_imports_no_torch():
    script = (
        "import sys, dgw_interp.cli.data; assert 'numpy' not in sys.modules;"
        "from dgw_interp.data import dataset; dataset('cmnist-mini');"
        "assert not {'torch', 'pandas', 'matplotlib', 'scipy'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


def test_data_that_has_moved_is_read_as_before(tmp_path):
    old, new = tmp_path / "old/birds.csv", tmp_path / "new/birds.csv"
    trained = DataSpec(source=str(old), seed=3, skip_bad=True, image_root=str(old.parent))
    flags = DataOptions(data=str(new))
    assert flags.recipe(trained) == DataSpec(source=str(new), seed=3, skip_bad=True)
    old.mkdir(parents=True)
    assert flags.recipe(trained) == DataSpec(source=str(new))


@pytest.mark.parametrize(
    ("source", "name", "in_studies"),
    [
        ("/sets/birds/labels.csv", "birds", "labels"),
        ("/sets/birds/metadata.jsonl", "birds", "metadata"),
        ("/sets/birds/blind.csv", "blind", "blind"),
        ("/sets/labels", "labels", "labels"),
    ],
)
def test_a_table_with_a_usual_name_is_called_after_its_folder(source, name, in_studies):
    recipe = DataSpec(source=source)
    assert (recipe.name, recipe.name_in_studies) == (name, in_studies)
