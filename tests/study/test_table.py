"""`table`, against the commands whose numbers it gathers."""

import csv
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from scipy import stats
from torch import nn

import dgw_interp as dgw
from dgw_interp.cli.analysis_options import _distinct
from dgw_interp.config.data import IN_MEMORY, DataSpec
from dgw_interp.study.metrics.noise import Measured, clear_best, is_higher
from dgw_interp.study.metrics.registry import METRICS, USUAL
from dgw_interp.study.tables.naming import data_names, method_names

SHIPPED = [
    Path(__file__).parents[2] / f"checkpoints/cmnist-0.5-{name}.safetensors"
    for name in ("vanilla", "lfa", "dgw")
]
ODD = r"=1+1 <b>$x_1$ & 5% #{}~^\ | [é] 中 λ -- 😀"


class Answers(nn.Module):
    """Gives the image whose first pixel is n the class `answers[n]`."""

    def __init__(self, answers):
        super().__init__()
        self.head = nn.Linear(2, 2)
        self.head.load_state_dict({"weight": 3 * torch.eye(2), "bias": torch.zeros(2)})
        self.register_buffer("answers", torch.eye(2)[np.resize(answers, 256)])

    def forward(self, images):
        return self.head(self.answers[(255 * images[:, 0, 0, 0]).round().long()])


LABELS = np.arange(200) % 2
IMAGES = np.broadcast_to(np.arange(200, dtype=np.uint8)[:, None, None, None], (200, 3, 8, 8)).copy()
SPLIT = dgw.as_split(IMAGES, LABELS)


def wrong_on(rows, name="model"):
    answers = LABELS.copy()
    answers[rows] ^= 1
    return dgw.wrap(Answers(answers), name=name, mean=0, std=1)


def rows_of(models, data=SPLIT, metrics="accuracy", **options):
    found = dgw.table(models, data, metrics=metrics, **options).to_dict()["results"]
    return {row["subject"]: row for row in found}


def like(subject, name, history=True, **settings):
    """The same weights, with another record."""
    twin = dgw.load(subject.file)
    record = replace(twin.record, config=replace(twin.record.config, **settings))
    twin.name, twin.record = name, record if history else replace(record, history=())
    return twin


def test_the_shipped_checkpoints_give_the_numbers_of_eval_calibration_and_embed(cli):
    flags = ("--ckpt", *SHIPPED, "--data", "cmnist-mini", "--limit", 60, "--seed", 3, "--json")
    ran = cli("table", *flags)
    rows = ran.json["results"]
    assert [row["subject"] for row in rows] == ["Vanilla", "LFA", "DGW+M"]
    assert [Path(file).name for file in ran.json["files"]] == [
        f"table.{end}" for end in ("md", "tex", "csv", "json")
    ]
    sources = {
        ("eval",): USUAL[:3],
        ("calibration", "--resamples", 0): ("ece", "nll"),
        ("embed", "--branch", "intrinsic"): ("v_score",),
    }
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("dgw_interp.cli.analysis_options.AnalysisOptions.save", lambda *_: [])
        for command, keys in sources.items():
            for row, own in zip(rows, cli(*command, *flags).json["results"], strict=True):
                assert [row[key] for key in keys] == [own[key] for key in keys]
    cells = list(csv.DictReader(Path("dgw-out/table.csv").read_text().splitlines()))
    assert [float(c["mean"]) for c in cells] == pytest.approx([r[m] for r in rows for m in USUAL])
    assert f"{100 * rows[1]['accuracy']:.1f}" in Path("dgw-out/table.tex").read_text()


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not installed")
def test_its_latex_compiles_with_any_characters_in_the_names(tmp_path):
    every = "".join(map(chr, [*range(0x180), 0x3A9, 0x5D0, 0x2028, 0x4E2D, 0xD800, 0x1F600]))
    names = [ODD, "[a]", "*", r"\end{table}", *(every[at : at + 30] for at in range(0, 390, 30))]
    good, bad = wrong_on([]), wrong_on(slice(80))
    models = dict.fromkeys(names, bad) | {ODD: [good, good]}
    sets = {f"[{ODD}": SPLIT.sample(30), "*\n\n%": SPLIT.sample(40)}
    result = dgw.table(models, sets, metrics="accuracy", width="page")
    result.save(tmp_path)
    source = (tmp_path / "table.tex").read_text()
    assert source.isascii() and source.count(r"\textbf") == 2 and "table*" in source
    page = r"\documentclass{article}\usepackage{booktabs,graphicx}\begin{document}\input{table}"
    (tmp_path / "page.tex").write_text(page + r"\end{document}")
    command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "page.tex"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, errors="replace")
    assert done.returncode == 0, done.stdout[-2000:]
    assert "<b>$" not in str(result) + result._repr_html_()


def test_seeds_fold_into_a_mean_and_a_deviation():
    seeds = [wrong_on(slice(count), f"erm-seed{count}") for count in (10, 20, 60)]
    rows = rows_of([*seeds, wrong_on([], "other")])
    assert list(rows) == ["erm", "other"]
    assert rows["erm"]["values"]["accuracy"] == pytest.approx([0.95, 0.9, 0.7])
    assert rows["erm"]["accuracy"] == pytest.approx(0.85)
    assert rows["erm"]["sd"]["accuracy"] == pytest.approx(np.std([0.95, 0.9, 0.7], ddof=1))
    assert rows["other"]["best"] == []  # Its lead is within what the seeds differ by.
    rows = rows_of(seeds, names={"erm-seed60": "Last"}, order="Last")
    assert [len(row["models"]) for row in rows.values()] == [1, 2]


def test_only_checkpoints_that_differ_in_nothing_but_the_seed_share_a_row():
    first = dgw.load(SHIPPED[0])
    seed, faster = like(first, "b", seed=1), like(first, "c", seed=2, lr=0.5)
    repaired, copy = like(first, "repaired", history=False, seed=3), like(first, "copy")
    assert method_names([first, seed, repaired]) == ["Vanilla", "Vanilla", "repaired"]
    assert method_names([first, seed, faster]) == ["Vanilla, lr = 0.01"] * 2 + ["Vanilla, lr = 0.5"]
    assert method_names([first, copy]) == [first.name, "copy"]
    assert method_names([first, wrong_on([], "Vanilla")]) == ["Vanilla", "Vanilla (2)"]


def test_checkpoints_of_one_name_or_of_other_data_are_not_taken_for_seeds():
    first = dgw.load(SHIPPED[0])
    other = like(first, first.name, seed=1, lr=0.5, batch_size=8, weight_decay=0.1)
    assert len(set(method_names([first, other]))) == 2
    for sources in (["/v1/photos", "/v2/photos"], [IN_MEMORY] * 2):
        pair = [like(first, "model", seed=seed) for seed in (0, 1)]
        for one, source, mark in zip(pair, sources, "ab", strict=True):
            one.record = replace(one.record, data=DataSpec(source=source), fingerprint=mark)
        assert len(set(method_names(pair))) == 2


def test_weights_of_one_name_are_folded_by_their_folders():
    runs = [f"/runs/{name}/seed{seed}" for name, n in (("erm", 2), ("dro", 3)) for seed in range(n)]
    names = _distinct(["best"] * 5, [Path(run, "best.pt") for run in runs])
    rows = method_names([wrong_on([], name) for name in names])
    assert rows == ["erm/best"] * 2 + ["dro/best"] * 3


def test_the_encoder_is_named_where_it_differs():
    spatial = SHIPPED[0].with_name("cmnist-0.5-dgw-spatial.safetensors")
    test = dgw.dataset("cmnist-mini").test.sample(20)
    with pytest.warns(dgw.DGWWarning, match="embedded digits"):
        text = str(dgw.table([SHIPPED[0], spatial], test, metrics="accuracy"))
    assert "| mlp-paper |" in text and "| cells |" in text


def test_modules_of_one_name_are_not_taken_for_seeds():
    assert len(rows_of([wrong_on([]), wrong_on([1])])) == 2


def test_data_sets_of_one_name_are_told_apart():
    tables = [DataSpec(source=f"/{x}/labels.csv") for x in ("a/birds", "a/cats")]
    draws = [DataSpec(source="cmnist", seed=seed) for seed in (0, 1)]
    same = [DataSpec(source="/pets", image_size=side) for side in (32, 64)]
    assert data_names([*tables, *draws, *same]) == [
        *("birds", "cats", "cmnist-0.5", "cmnist-0.5, seed = 1", "pets", "pets")
    ]


def test_a_lead_is_bold_only_beyond_the_noise_of_the_images():
    def best(first, second, data=SPLIT):
        rows = rows_of({"a": wrong_on(first), "b": wrong_on(second)}, data, ["accuracy", "nll"])
        return [row["best"] for row in rows.values()]

    # The same lead of 10 images: first as all that two models differ by, then among 110.
    assert best(slice(50), slice(60)) == [["accuracy", "nll"], []]
    assert best(slice(50), slice(100, 160)) == [[], []]
    assert best(slice(50), slice(60), replace(SPLIT, group_ids=np.arange(200) // 10)) == [[], []]
    assert best([], [0, 1], SPLIT.take(np.arange(2)))[0].count("accuracy") == 0


def test_without_resamples_the_rule_is_welchs_test():
    rng = np.random.default_rng(0)
    for _ in range(100):
        a, b = rng.normal(1.5, 1, rng.integers(2, 6)), rng.normal(0, 0.5, rng.integers(2, 6))
        found = stats.ttest_ind(a, b, equal_var=False)
        assert is_higher(Measured(a), Measured(b)) == (found.pvalue < 0.05 and found.statistic > 0)
    assert not is_higher(Measured(np.array([9.0])), Measured(np.array([0.0])))


@pytest.mark.parametrize("seeds", [(1, 1), (3, 3, 3), (1, 3)])
def test_equally_good_methods_are_seldom_bold(seeds):
    rng, bold = np.random.default_rng(0), 0
    for _ in range(400):
        counts, spread = rng.multinomial(60, np.full(60, 1 / 60), 100), 0.1 * (max(seeds) > 1)
        rights = [rng.random((n, 60)) < rng.normal(0.7, spread, (n, 1)) for n in seeds]
        rivals = [Measured(r.mean(1), counts @ r.mean(0) / 60, 1 / 60, 60) for r in rights]
        bold += clear_best(rivals, higher_is_better=True) is not None
    assert bold / 400 <= 0.06


def test_an_oracle_is_marked_and_never_bold():
    vanilla, lfa = map(dgw.load, SHIPPED[:2])
    lfa.record = replace(lfa.record, usage=replace(lfa.record.usage, selection_split="test"))
    test = dgw.dataset("cmnist-mini").test.sample(100)
    with pytest.warns(dgw.DGWWarning, match="embedded digits"):
        result = dgw.table([vanilla, lfa], test, metrics="accuracy")
    assert "| LFA (oracle) |" in str(result) and not result.to_frame()["rank"].any()


def test_a_column_without_values_is_left_out_and_a_plugins_is_shown(monkeypatch):
    own = dgw.TableMetric("Mine", lambda subject, test: len(subject.name), higher_is_better=True)
    monkeypatch.setitem(METRICS, "mine", own)
    models = [wrong_on([], "a"), wrong_on([1], "bb")]
    result = dgw.table(models, (IMAGES, LABELS), metrics=["worst_group_accuracy", "mine"])
    assert result.sheet().header == ["Model", "Mine (%)"]
    assert [row["best"] for row in result.to_dict()["results"]] == [[], []]  # No noise is known.


def test_the_command_mixes_checkpoints_and_models_on_several_data_sets(cli):
    Path("own.py").write_text(
        "from torch import nn\ndef net(): return nn.Sequential(nn.Flatten(), nn.Linear(2352, 10))\n"
    )
    models = ("--ckpt", SHIPPED[1], "--model", "own.py:net", "--mean", 0, "--std", 1)
    flags = ("--data", "cmnist-mini", "decoy-mini", "--metrics", "train_weighted_accuracy", "brier")
    ran = cli("table", *models, *flags, "--names", "LFA=Ours", "decoy-mini-5=Decoy")
    assert ran.code == 0 and "Train-weighted (%)" in ran.out, ran.err
    rows = [line.split(" | ")[:2] for line in Path("dgw-out/table.md").read_text().splitlines()]
    assert [row[0] for row in rows[4:8]] == ["| cmnist-mini-5", "| ", "| Decoy", "| "]
    assert [row[1] for row in rows[4:8:2]] == ["Ours", "Ours"] and "unknown" in ran.out


def test_mistakes_are_refused(cli):
    assert cli("table", "--ckpt", SHIPPED[0], "--metrics", "acuracy").refused("'accuracy'")
    assert cli("table").refused("--ckpt")
    for models, data in (([], SPLIT), (wrong_on([]), None), (wrong_on([]), [SPLIT, SPLIT])):
        with pytest.raises(dgw.DGWError):
            dgw.table(models, data)
