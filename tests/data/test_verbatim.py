"""Data that version a5c55c0 read in another way, on which its checkpoints were trained."""

from pathlib import Path

import pytest
from image_files import save, write_table

import dgw_interp as dgw
from dgw_interp.checkpoint.store import read_record
from dgw_interp.cli.data_options import DataOptions
from dgw_interp.errors import DGWError

pytestmark = pytest.mark.filterwarnings("ignore::dgw_interp.errors.DGWWarning")
# The fingerprint that a5c55c0 gave each set.
RELEASED = {
    "ages": "9e69ba3c4d4ae7aa",
    "floats": "126289ddee718ee1",
    "flags": "4bdaddca39d2e3dc",
    "Training Testing": "89ec4a88634364e2",
    "train dev test": "0ba019f27a00d999",
}


def build(folder, kind):
    """The path and options of one set."""
    if " " in kind:
        parts = kind.split()
        for n in range(60):
            save(folder / parts[n // 2 % len(parts)] / "ab"[n % 2] / f"{n}.png", n)
        return folder, {}
    rows = [("path", "label", "age", "is_train")]
    for n in range(60):
        label = ("0", "1", "1.0")[n % 3] if kind == "floats" else n % 2
        rows.append((save(folder / f"{n}.png", n).name, label, 20 + n % 40, int(n < 40)))
    options = {"ages": {"bias_column": "age"}, "flags": {"split_column": "is_train"}}
    return write_table(folder, rows), options.get(kind, {})


@pytest.mark.parametrize("kind", RELEASED)
def test_verbatim_gives_the_released_fingerprint(tmp_path, kind):
    path, options = build(tmp_path, kind)
    assert dgw.dataset(path, verbatim=True, **options).fingerprint == RELEASED[kind]
    assert dgw.dataset(path, **options).fingerprint != RELEASED[kind]


def test_a_checkpoint_of_format_1_reads_verbatim_but_cuts_another_column(tmp_path):
    assert read_record(Path(__file__).parent / "fixtures/drawn-splits.safetensors").data.verbatim
    trained = dgw.dataset(build(tmp_path, "floats")[0], verbatim=True)
    by_age = DataOptions(bias_column=("age",)).load(trained.recipe)
    assert (by_age.test.files, len(by_age.test.bias_names)) == (trained.test.files, 4)


def test_resuming_keeps_the_reading_that_a_run_began_with(tmp_path, cli):
    (table, _), out = build(tmp_path, "floats"), tmp_path / "m.safetensors"
    words = ("train", "--method", "vanilla", "--data", table, "--out", out)
    cli(*words, "--steps", 2, "--verbatim")
    merged = dgw.dataset(table)
    with pytest.raises(DGWError, match="verbatim=True"):
        dgw.train(dgw.configure("vanilla", merged, steps=2), merged, out, resume=True)
    cli(*words, "--steps", 4, "--resume")
    assert (read_record(out).trained_steps, len(read_record(out).class_names)) == (4, 3)
