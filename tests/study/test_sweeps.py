"""Sweeps over a setting, and their curves."""

import json
from pathlib import Path

import numpy as np
import pytest
from matplotlib.figure import Figure
from studies import SETTINGS

from dgw_interp.checkpoint.store import read_record
from dgw_interp.study.figures.sweep import Line, Sweep

pytestmark = pytest.mark.usefixtures("in_process")

STUDY = f"""{SETTINGS}
[[grid]]
runs = "lff"
data = "cmnist-mini"
sweep = {{ q = [0.9, 0.1] }}

[[grid]]
runs = "vanilla"
data = "cmnist-mini"
ratios = [5, 20]

[[table]]
name = "scores"
runs = "lff"

[[figure]]
name = "q"
kind = "sweep"
data = "*-5"
split = "validation"

[[figure]]
name = "ratio"
kind = "sweep"
over = "conflict"
"""


def test_a_sweep_trains_each_value_and_draws_what_the_checkpoints_hold(cli):
    def score(name, split):
        record = read_record(Path(f"out/runs/cmnist-mini-{name}-s0.safetensors"))
        assert getattr(record.config, "q", None) in (None, *map(float, name.split("-q-")[1:]))
        return next(e[split]["accuracy"] for e in record.history if e["step"] == record.step)

    def lines(name):
        numbers = json.loads(Path(f"out/{name}.json").read_text())
        return numbers["settings"], {line["label"]: line["accuracy"] for line in numbers["lines"]}

    Path("s.toml").write_text(STUDY)
    assert cli("study", "s.toml", "--out", "out").code == 0
    assert "| LfF, q = 0.9 | LfF, q = 0.1 |" in Path("out/scores.md").read_text(encoding="utf-8")
    assert lines("q") == (
        [0.1, 0.9],
        {
            "LfF": [[score(f"5-lff-q-{q}", "validation") for q in (0.1, 0.9)]],
            "Vanilla": [[score("5-vanilla", "validation")] * 2],
        },
    )
    assert "Vanilla has no such setting" in Path("out/q.caption.txt").read_text(encoding="utf-8")
    ratios, found = lines("ratio")
    assert ratios == [5, 20] and found["Vanilla"] == [
        [score(f"{r:g}-vanilla", "test") for r in ratios]
    ]
    assert found["LfF, q = 0.1"] == [[score("5-lff-q-0.1", "test"), None]]


@pytest.mark.parametrize(
    ("settings", "scale"), [([0.001, 0.1], "log"), ([2, 3], "linear"), (["a", "b"], "linear")]
)
def test_a_series_of_one_point_is_drawn(settings, scale):
    line = Line(label="A", seeds=[0], values={"nll": np.array([[np.nan, 2.0]])}, constant=False)
    about = {
        "data": "d",
        "over": "x",
        "metrics": ["nll"],
        "split": "test",
        "selection": "last step",
    }
    ax = Sweep(settings=settings, lines=[line], **about).plot(Figure())
    (drawn,) = (each for each in ax.lines if each.get_marker() not in ("", "None"))
    place = 1 if settings[1] == "b" else settings[1]
    assert (
        drawn.get_xydata() == pytest.approx(np.array([[place, 2.0]])) and ax.get_xscale() == scale
    )


def test_an_analysis_calls_the_data_what_the_study_does(cli):
    Path("s.toml").write_text(f"""{SETTINGS}
[[grid]]
runs = "vanilla"
data = {{ source = "cmnist-mini", name = "digits" }}

[[figure]]
name = "reliability"
kind = "calibration"
width = "column"
""")
    assert cli("study", "s.toml", "--out", "out").code == 0
    caption = Path("out/reliability.caption.txt").read_text(encoding="utf-8")
    assert "digits" in caption and "cmnist" not in caption
