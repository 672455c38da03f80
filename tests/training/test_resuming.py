"""What `--resume` does with the files that it finds."""

from pathlib import Path

import pytest
import torch
from safetensors.torch import save
from tiny import tiny_config, tiny_data

import dgw_interp as dgw

pytestmark = pytest.mark.filterwarnings("ignore::dgw_interp.errors.DGWWarning")


def train(out, data=None, resume=False, **settings):
    config = tiny_config("vanilla", **{"steps": 4, "decay": 1} | settings)
    return dgw.train(config, data or tiny_data(), out, device="cpu", resume=resume)


OTHER_WORK = {
    "another seed": lambda file: train(file, seed=1),
    "other data": lambda file: train(file, tiny_data(seed=1)),
    "a longer run": lambda file: train(file, steps=12),
    "foreign weights": lambda file: file.write_bytes(save({"weight": torch.zeros(9)})),
    "a pickle": lambda file: torch.save({"weight": torch.zeros(9)}, file),
}


@pytest.mark.parametrize("kind", OTHER_WORK)
@pytest.mark.parametrize("steps", [4, 8])
def test_other_work_beside_a_runs_state_is_kept(tmp_path, kind, steps):
    out, other = tmp_path / "model", tmp_path / "other"
    train(out)
    OTHER_WORK[kind](other)
    before = other.replace(out).read_bytes()
    with pytest.raises(dgw.DGWError, match="not the checkpoint of the run"):
        train(out, resume=True, steps=steps)
    assert out.read_bytes() == before


@pytest.mark.parametrize("left", [None, 0, 200, -1])
def test_a_lost_or_truncated_checkpoint_comes_back_from_its_state(tmp_path, left):
    out = tmp_path / "model"
    train(out)
    whole = out.read_bytes()
    out.unlink() if left is None else out.write_bytes(whole[:left])
    train(out, resume=True)
    assert out.read_bytes() == whole


def test_only_a_file_that_was_written_is_reported(cli):
    line = "train --method vanilla --data cmnist-mini --steps 2 --set eval_limit=9 --out m --resume"
    assert "Wrote m" in cli(*line.split()).out
    assert cli(*line.split(), "--json").json["files"] == []
    Path("m.resume").unlink()
    again = cli(*line.split())
    assert again.code == 0 and "Kept step 2" in again.out and "Wrote" not in again.out
