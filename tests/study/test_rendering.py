"""Tables and figures, against the checkpoints that they came from."""

import csv
import functools
import json
import shutil
import subprocess
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import requests
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.figure import Figure
from PIL import Image
from scipy import stats
from studies import SETTINGS, cells

from dgw_interp.checkpoint.store import read_record
from dgw_interp.cli.app import run
from dgw_interp.data import dataset
from dgw_interp.errors import DGWError
from dgw_interp.models.trained import load
from dgw_interp.study.figures.pictures import picture
from dgw_interp.study.finished import Finished
from dgw_interp.study.run import runner
from dgw_interp.study.run.plan import make_plan
from dgw_interp.study.spec.outputs import panels
from dgw_interp.study.spec.reader import read_study
from dgw_interp.study.tables import formats
from dgw_interp.study.tables.cells import Cell, _ranked, spreads
from dgw_interp.study.tables.layout import CellText, Sheet

HOSTILE = r"=1+1 <b>$x_1$ & 5% #{}~^\ | [é] 中 λ --"
STUDY = f"""{SETTINGS}
[style]
width = "page"
names = {{ "DGW+M" = "Ours" }}

[runs]
vanilla = {{ label = '{HOSTILE}' }}
last = {{ method = "vanilla", selection = "last" }}
dgw = {{ tuned = false }}

[[grid]]
data = {{ source = "cmnist-mini", label = '[{HOSTILE}' }}
seeds = [0, 1]

[[table]]
name = "scores"
caption = '{HOSTILE}'
metrics = ["accuracy", "nll", "live_features"]
quoted = {{ source = '{HOSTILE}', accuracy.cmnist-mini-5.dgw = [36.25, 1.8] }}

[[table]]
name = "paths_1"
paths = ["direct", "workspace"]
metrics_for = {{ "cmnist-*" = "conflicting_accuracy" }}
spread = "ci95"
label = "tab:paths"
width = "page"
oracle = false

[[figure]]
name = "curves"
kind = "curves"
caption = '{HOSTILE}'
formats = "svg"
split = "validation"

[[figure]]
name = "masks"
kind = "masks"
runs = "dgw"
by = ["slot", "bias"]
checks = "alignment"

[[figure]]
name = "embed"
kind = "embed"
runs = "dgw"
branch = "bias"
width = "column"
caption = "Mine."

[[figure]]
name = "cka"
kind = "cka"
runs = ["last", "dgw"]

[[figure]]
name = "calibration"
kind = "calibration"
runs = "vanilla"

[[figure]]
name = "swap"
kind = "swap"
runs = "dgw"
steps = 1

[[figure]]
name = "rank"
kind = "rank"
runs = ["vanilla", "dgw"]
images = 4
"""


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    folder = tmp_path_factory.mktemp("rendered")
    (folder / "s.toml").write_text(STUDY, encoding="utf-8")

    def train_here(tasks, *_):
        yield from ((task, task.attempt("cpu", lambda *_: None).failure) for task in tasks)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(runner, "train_locally", train_here)
        flags = ["--out", str(folder), "--device", "cpu", "--limit", "30"]
        # Vanilla has no W to rank by.
        assert run(["study", str(folder / "s.toml"), *flags]) == 1
    return folder


def files(out, name):
    return [out / f"runs/cmnist-mini-5-{name}-s{seed}.safetensors" for seed in (0, 1)]


def test_cells_hold_what_the_checkpoints_give(out):
    test, found = dataset("cmnist-mini").test, cells(out) | cells(out, "paths_1")
    for path in ("direct", "workspace"):
        models = [load(file, path_taken=path) for file in files(out, "dgw")]
        logits = np.array([model.collect(model.logits, test.images) for model in models], float)
        right = logits.argmax(axis=2) == test.labels
        cell = found["dgw", "conflicting_accuracy", "validation", path]
        assert cell["values"] == pytest.approx(right[:, test.conflicting].mean(axis=1), abs=1e-6)
        if path == "direct":
            cell = found["dgw", "accuracy", "validation", path]
            assert cell["mean"] == pytest.approx(right.mean())
            assert cell["sd"] == pytest.approx(right.mean(axis=1).std(ddof=1))
            assert (cell["seeds"], cell["steps"], cell["encoder"]) == ([0, 1], 20, "mlp")
            nll = np.log(np.exp(logits).sum(axis=2)) - logits[:, range(len(test)), test.labels]
            assert found["dgw", "nll", "validation", path]["mean"] == pytest.approx(nll.mean())
    histories = [read_record(file).history for file in files(out, "dgw")]
    best = [max(entry["test"]["accuracy"] for entry in history) for history in histories]
    assert found["dgw", "accuracy", "oracle", "direct"]["values"] == best
    assert ("vanilla", "conflicting_accuracy", "validation", "workspace") not in found


def test_live_features_are_counted_in_the_intrinsic_branch(out):
    images = dataset("cmnist-mini").test.images
    models = [load(file) for file in files(out, "dgw")]
    firing = [(m.collect(m.features, images)["intrinsic"] > 0).mean(axis=0) for m in models]
    cell = cells(out)["dgw", "live_features", "validation", "direct"]
    assert cell["values"] == [(share > 0.01).sum() for share in firing]


def rows_of(file):
    lines = file.read_text(encoding="utf-8").splitlines()
    return {row[1]: row[2:] for line in lines[4:-2] for row in [line[2:-2].split(" | ")]}


def test_each_rule_has_its_own_labelled_row(out):
    lines = (out / "scores.md").read_text(encoding="utf-8").splitlines()
    rows = rows_of(out / "scores.md")
    filled = {title: [bool(entry.strip()) for entry in row] for title, row in rows.items()}
    assert filled["Accuracy (%), validation-selected"] == [True, False, True]
    assert filled["Accuracy (%), last step"] == [False, True, False]
    assert filled["Accuracy (%), oracle"] == [True, True, True]
    assert rows["Accuracy (%), quoted"] == ["", "", "36.25 ± 1.8"]
    assert "standard deviation" in lines[-1] and "not measured here" in lines[-1]
    assert "95% interval" in (out / "paths_1.md").read_text(encoding="utf-8")
    assert "<b>" not in "".join(lines)


def test_the_csv_agrees_with_the_json_and_holds_no_formula(out):
    rows = list(csv.DictReader((out / "scores.csv").read_text(encoding="utf-8").splitlines()))
    means = [cell["mean"] for cell in cells(out).values()]
    assert [float(row["mean"]) for row in rows] == pytest.approx(means)
    assert rows[0]["label"] == f"'{HOSTILE}"


def test_every_figure_lies_beside_its_numbers_and_no_file_names_the_machine(out):
    stems = ["masks-by-slot", "masks-by-bias", "embed", "cka", "calibration", "swap", "rank-dgw"]
    assert sorted(path.stem for path in out.glob("*.png")) == sorted(stems)
    for stem in stems:
        numbers = json.loads((out / f"{stem}.json").read_text())
        assert "Seed 0:" in numbers["caption"] and numbers["runs"][0]["steps"] == 20
        assert numbers.get("results", [numbers])[0]["images"] == 30
    assert "<b>" not in (out / "curves.svg").read_text(encoding="utf-8")
    for path in out.glob("*.*"):
        assert str(out.parent).encode() not in path.read_bytes()


def drawn(out, name):
    study = read_study(out / "s.toml")
    plan = make_plan(study, study.points, out / "runs", None)
    (figure,) = (each for each in study.figures if each.name == name)
    ((stem, points),) = panels(figure, study.points).items()
    return picture(figure, stem, points, Finished(plan, runner.survey(plan), "cpu"), None, out)


def test_curves_draw_the_mean_the_range_and_the_kept_steps(out):
    records = [read_record(file) for file in files(out, "dgw")]
    ax = drawn(out, "curves").plot(Figure())
    values = np.array([[100 * e["validation"]["accuracy"] for e in r.history] for r in records])
    assert ax.lines[-1].get_xydata() == pytest.approx(np.c_[[10, 20], values.mean(axis=0)])
    band, dots = ax.collections[-2:]
    assert set(band.get_paths()[0].vertices[:, 1].round(6)) == set(values.round(6).flat)
    assert list(dots.get_offsets()[:, 0]) == [record.step for record in records]
    assert ax.get_ylabel().split() == ["Validation", "accuracy", "(%)"]


def test_a_figure_takes_the_studys_style_and_its_own(out):
    assert Image.open(out / "embed.png").size[0] / Image.open(out / "cka.png").size[0] == (
        pytest.approx(3.25 / 6.75, abs=1e-3)
    )
    caption = (out / "embed.caption.txt").read_text(encoding="utf-8")
    assert caption.startswith("Mine. t-SNE") and "Seed 0: Ours (mlp), step" in caption


def test_tables_say_which_bias_labels_each_run_read(out):
    rows = rows_of(out / "scores.md")
    assert rows["Bias labels in training"] == ["none"] * 3
    assert rows["Bias labels in selection"] == ["validation", "none", "validation"]


def test_latex_tables_have_a_caption_and_a_label(out):
    source = (out / "paths_1.tex").read_text()
    assert r"\caption{Conflicting accuracy on the test images of" in source
    assert r"\label{tab:paths}" in source and r"\begin{table*}" in source
    assert r"\label{tab:scores}" in (out / "scores.tex").read_text()


@pytest.mark.parametrize("data", ["present", "absent"])
def test_a_folder_without_checkpoints_is_drawn_again_from_its_numbers(out, cli, monkeypatch, data):
    def gone(recipe):
        raise DGWError("The images are gone.")

    shutil.copytree(out, "copy", ignore=shutil.ignore_patterns("runs", "*.png", "*.md", "*.txt"))
    shutil.copy(out / "swap.png", "copy")
    if data == "absent":
        monkeypatch.setattr("dgw_interp.study.run.plan.dataset_of", functools.cache(gone))
    only = ["scores", "paths_1", "curves", "swap", "masks"]
    only += ["embed", "calibration", "cka"] * (data == "present")
    flags = ("--out", "copy", "--render-only", "--limit", 30, "--json", "--only", *only)
    ran = cli("study", "copy/s.toml", *flags)
    assert ran.code == 0 and {run["state"] for run in ran.json["results"]} == {"stored"}
    assert "swap was not drawn again" in ran.err and "earlier rendering" not in ran.err
    assert Path("copy/masks-by-slot.png").exists() == (data == "present")
    written = [Path(file) for file in ran.json["files"]]
    assert len(written) > (20 if data == "present" else 9)
    for file in written:
        if file.suffix == ".png":
            new, old = (np.asarray(Image.open(each), float) for each in (file, out / file.name))
            # Stored points and masks are rounded.
            assert np.abs(new - old).mean() < (0.5 if file.stem == "embed" else 0.02), file
        elif file.name != "study.json":
            assert file.read_bytes() == (out / file.name).read_bytes(), file


def test_render_only_fetches_data_only_to_run_a_checkpoint(cli, monkeypatch):
    asked = []

    def no_network(url, *_):
        asked.append(url)
        raise requests.ConnectionError

    monkeypatch.setattr("pooch.HTTPDownloader", lambda **_: no_network)
    monkeypatch.delenv("DGW_INTERP_OFFLINE")
    monkeypatch.setenv("DGW_INTERP_CACHE", str(Path("cache").absolute()))
    root = Path(__file__).parents[2]
    shutil.copytree(root / "figures/cifar10c-cpu", "out")
    study = ("study", root / "analyses/cifar10c-cpu.toml", "--out", "out", "--render-only")
    Path("out/table-1.md").unlink()
    ran = cli(*study, "--only", "table-1")
    assert (ran.code, asked) == (0, []) and "Warning" not in ran.err
    assert (
        Path("out/table-1.md").read_text() == (root / "figures/cifar10c-cpu/table-1.md").read_text()
    )
    Path("out/runs").mkdir()
    Path("out/runs/cifar10c-5-vanilla-short-s0.safetensors").touch()
    cli(*study, "--only", "table-1")
    assert asked


def test_stored_numbers_never_stand_for_another_analysis(out, cli):
    shutil.copytree(out, "copy", ignore=shutil.ignore_patterns("runs"))
    text = STUDY.replace('branch = "bias"', 'branch = "bias"\nperplexity = 5')
    Path("copy/s.toml").write_text(text.replace('"live_features"', '"brier"'), encoding="utf-8")
    flags = ("--out", "copy", "--render-only", "--limit", 30, "--only", "embed", "scores")
    assert "embed was not drawn again" in cli("study", "copy/s.toml", *flags).err
    assert cells("copy")["dgw", "brier", "validation", "direct"]["state"] == "not stored"


@given(st.lists(st.integers(0, 1000), min_size=2, max_size=8, unique=True))
def test_spreads_agree_with_scipy(counts):
    values = [count / 1000 for count in counts]
    sd, half = spreads(values)
    assert sd == pytest.approx(np.std(values, ddof=1))
    assert np.mean(values) + half == pytest.approx(
        stats.ttest_1samp(values, 0).confidence_interval().high
    )
    assert spreads(values[:1]) == (None, None)


@pytest.mark.parametrize(
    ("metric", "means", "ranks"),
    [
        ("accuracy", [0.1, 0.3, None, 0.2], [None, 1, None, 2]),
        ("nll", [0.1, 0.3, 0.2], [1, None, 2]),
        ("accuracy", [0.30001, 0.30002, 0.2, 0.1], [1, 1, None, None]),
        ("accuracy", [0.3, 0.2], [1, None]),
        ("accuracy", [0.3], [None]),
        ("live_features", [3, 9, 5], [None, None, None]),
    ],
)
def test_best_and_second_best(metric, means, ranks):
    names = {"data": "d", "run": "r", "label": "", "metric": metric}
    row = [Cell(**names, selection="validation", mean=mean) for mean in means]
    rivals = [Cell(**names, selection=rule, mean=0.99) for rule in ("oracle", "quoted")]
    found = _ranked([*row, *rivals], SimpleNamespace(paths=()))
    assert [cell.rank for cell in found] == [*ranks, None, None]


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not installed")
@pytest.mark.parametrize("packages", ["booktabs", "booktabs,graphicx"])
def test_the_latex_compiles(out, tmp_path, packages):
    every = "".join(
        map(chr, [*range(0x180), *range(0x391, 0x3D0), *range(0x2010, 0x2022), 0x1F600])
    )
    pieces = [every[start : start + 16] for start in range(0, len(every), 16)]
    rows = [
        [CellText(start + piece), CellText(piece, "1", 2), CellText()]
        for start in "[*"
        for piece in pieces
    ]
    sheet = Sheet("odd", r"\end{table}", ["[", "*", "\\"], [rows[:1], rows[1:]], ["%\n\n}"])
    tables = [formats.latex(sheet), *(path.read_text() for path in sorted(out.glob("*.tex")))]
    assert len(tables) == 3 and all(table.isascii() for table in tables)
    document = rf"\documentclass{{article}}\usepackage{{{packages}}}\begin{{document}}"
    (tmp_path / "all.tex").write_text("\n".join([document, *tables, r"\end{document}"]))
    command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "all.tex"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, errors="replace")
    assert done.returncode == 0, done.stdout[-2000:]
    assert "graphicx" not in packages or r"Overfull \hbox" not in done.stdout
