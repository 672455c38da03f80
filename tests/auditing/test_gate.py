import json
import re
import runpy
import shlex
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from scipy.stats import binomtest
from torch import nn

import dgw_interp as dgw
from dgw_interp.auditing.answers import Answers, Paired
from dgw_interp.auditing.gate import baseline
from dgw_interp.auditing.gate.checks import images_needed
from dgw_interp.auditing.groupings import by_labels

LABELS, PLACES = np.repeat([0, 0, 1, 1], 100), np.repeat([0, 1, 1, 0], 100)
SOURCE = '''
import torch
class Told(torch.nn.Module):
    """Answers as one pixel tells it to."""
    def __init__(self, column):
        super().__init__()
        self.column = column
    def forward(self, images):
        told = images[:, 0, 0, self.column] - 0.5
        return torch.stack([-told, told], 1)
old, same, worse, repaired = map(Told, range(4))
'''
NET = """
import torch
class build(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.columns = torch.nn.Parameter(torch.zeros(8))
    def forward(self, images):
        told = images[:, 0, 0] @ self.columns - 0.5
        return torch.stack([-told, told], 1)
"""
MODELS = {}
exec(SOURCE, MODELS)
# For each model and group, the range of its hundred images that is wrong.
WRONG = [
    [(0, 3), (0, 20), (0, 3), (0, 40)],
    [(1, 5), (3, 22), (2, 4), (4, 46)],
    [(0, 3), (0, 20), (0, 3), (3, 58)],
    [(0, 13), (0, 15), (0, 13), (0, 15)],
]


def pixels():
    images = np.random.default_rng(0).integers(0, 256, (400, 3, 8, 8), dtype=np.uint8)
    for column, ranges in enumerate(WRONG):
        wrong = np.concatenate([np.isin(np.arange(100), range(*ends)) for ends in ranges])
        images[:, :, 0, column] = 255 * (LABELS ^ wrong)[:, None]
    return images


@pytest.fixture(scope="module")
def split():
    made = dgw.as_split(pixels(), labels=LABELS, class_names=["cat", "dog"])
    return made.with_bias(values=PLACES, names=("indoors", "outdoors"), aligned=(0, 1))


def subject(name):
    wrapped = dgw.wrap(MODELS[name], mean=0, std=1)
    wrapped.name = name
    return wrapped


def gate(name, split, **limits):
    return dgw.audit(subject(name), split, analyses=(), **limits)


@pytest.fixture(scope="module")
def stored(split, tmp_path_factory):
    return gate("old", split).save_figures(tmp_path_factory.mktemp("baseline"))[0]


@pytest.fixture(scope="module")
def flags(tmp_path_factory):
    folder, rows = tmp_path_factory.mktemp("pets"), ["path,label,split,bias"]
    for at, image in enumerate(pixels()):
        Image.fromarray(image.transpose(1, 2, 0)).save(folder / f"{at}.png")
        rows.append(f"{at}.png,{['cat', 'dog'][LABELS[at]]},test,{['in', 'out'][PLACES[at]]}")
    (folder / "pets.csv").write_text("\n".join(rows))
    (folder / "net.py").write_text(SOURCE)
    data = ["--data", folder / "pets.csv", "--mean", 0, "--std", 1, "--analyses", "none"]
    return lambda *names: ["audit", "--model", *(f"{folder}/net.py:{n}" for n in names), *data]


def test_each_missed_limit_gives_one_line(split):
    limits = {"min_accuracy": 0.835, "min_worst_group": 0.6}
    assert gate("old", split, **limits).failures == []
    accuracy, worst = gate("worse", split, **limits).failures
    assert "0.797, below --min-accuracy 0.835" in accuracy
    assert "100 “dog” images with “indoors”, is 0.450, below" in worst
    assert "the verdict is shortcut" in gate("worse", split, fail_on="shortcut").failures[0]
    assert gate("repaired", split, fail_on="shortcut").failures == []
    assert gate("repaired", split, fail_on=["shortcut", "inconclusive"]).failures


@pytest.mark.parametrize(
    ("rows", "limits", "words"),
    [
        (np.r_[:100, 200:300], {"min_worst_group": 0.5}, "no “cat” images with “outdoors”"),
        (np.r_[:300, 395:400], {"min_worst_group": 0.7}, "takes 9 independent images"),
        (np.r_[90:100, 290:300], {"min_accuracy": 0.9}, "takes 29 independent images"),
        (np.r_[:100, 200:300], {"fail_on": "shortcut"}, "nothing here could have shown"),
        (np.r_[98:400:100, 99:400:100], {"fail_on": "shortcut"}, "nothing here could have shown"),
    ],
)
def test_too_few_images_are_an_error_and_never_a_pass(split, rows, limits, words):
    with pytest.raises(dgw.DGWError, match=words):
        gate("old", split.take(rows), **limits)


def test_other_missing_evidence_is_an_error_too(split, stored):
    unlabelled, seen = split.with_bias(values=None), replace(split, part="train")
    few_patients = replace(split, group_ids=np.arange(400) // 100)
    for data, limits, words in [
        (unlabelled, {"min_worst_group": 0.1}, "no bias labels"),
        (unlabelled, {"fail_on": "shortcut"}, "discover, which did not run"),
        (seen, {"min_accuracy": 0.5}, "may not be new"),
        (seen, {"baseline": stored}, "may not be new"),
        (
            seen.take(np.r_[40:100, 140:200, 240:300, 340:400]),
            {"fail_on": "shortcut"},
            "not be new",
        ),
        (few_patients, {"min_accuracy": 0.8}, "count as 4"),
        (split.take(np.arange(300)), {"baseline": stored}, "only 300 of the baseline's 400"),
        (replace(split, class_names=("fox", "dog")), {"baseline": stored}, "only 200 of"),
    ]:
        with pytest.raises(dgw.DGWError, match=words):
            gate("old", data, **limits)
    assert gate("old", seen, min_accuracy=0.9).failures


def test_no_shortcut_passes_for_want_of_answers_or_of_images_against_one_attribute(split):
    guessing = dgw.wrap(MODELS["Told"](7), mean=0, std=1)
    with pytest.raises(dgw.DGWError, match="little better than guessing"):
        dgw.audit(guessing, split, analyses=(), fail_on="shortcut")
    site = replace(split.biases["bias"], values=LABELS)
    both = replace(split, biases={"place": split.biases["bias"], "site": site})
    with pytest.raises(dgw.DGWError, match="could have shown a shortcut on “site”"):
        gate("repaired", both, fail_on="shortcut")


def test_a_baseline_needs_images_against_the_bias_and_names_its_small_groups(split, tmp_path):
    def against_itself(rows):
        stored = gate("old", split.take(rows)).save_figures(tmp_path)[0]
        return gate("old", split.take(rows), baseline=stored)

    with pytest.raises(dgw.DGWError, match="disagrees with the bias label, and there are 10"):
        against_itself(np.r_[:105, 200:305])
    (check,) = against_itself(np.r_[:305]).checks
    assert check.outcome == "passed" and check.reason.endswith("“dog” images with “indoors”.")


@pytest.mark.parametrize("limit", [0.3, 0.8, 0.95])
def test_the_images_needed_are_the_fewest_that_could_show_the_limit(limit):
    count = images_needed(limit)
    enough, fewer = (binomtest(n, n, limit, "greater").pvalue for n in (count, count - 1))
    assert enough <= 0.05 < fewer


def test_a_baseline_fails_a_loss_and_passes_noise_and_a_repair(split, stored):
    for name in ("old", "same", "repaired"):
        assert gate(name, split, baseline=stored).failures == []
    assert "60.0% to 45.0%, a loss of 15.0" in gate("worse", split, baseline=stored).failures[-1]


def test_a_baseline_keeps_its_groups_and_finds_its_images_in_any_order(split, stored):
    order = np.random.default_rng(0).permutation(400)
    moved = gate("worse", split.take(order).with_bias(values=None), baseline=stored)
    assert moved.failures == gate("worse", split, baseline=stored).failures


def test_equally_good_models_seldom_fail_however_many_groups_there_are():
    rng, failed = np.random.default_rng(0), 0
    labels, values = np.repeat(np.arange(10), 200), np.tile(np.arange(4), 500)
    made = dgw.as_split(np.zeros((2000, 3, 4, 4), np.uint8), labels=labels)
    made = made.with_bias(values=values, names=tuple("abcd"), aligned=(0,) * 10)
    groupings, keys = tuple(by_labels(made, None)), tuple(map(str, range(2000)))
    for _ in range(60):
        ease = rng.beta(0.8, 0.3, 2000)
        now, then = (
            Answers(keys=keys, right=rng.random(2000) < ease, groupings=groupings) for _ in "ab"
        )
        failed += bool(baseline.losses(Paired.of([now, then])).counted)
    assert failed <= 3


def test_an_unusable_baseline_or_limit_is_refused(split, stored, tmp_path):
    good = json.loads(stored.read_text())
    (model,) = good["results"]
    short = model | {"answers": model["answers"] | {"right": [1]}}
    for content, words in [
        ("<html>", "not the JSON of an audit"),
        (json.dumps({"results": [{"subject": "old", "accuracy": 1}]}), "answers is missing"),
        (json.dumps({"results": [short]}), "do not match"),
        (json.dumps({"results": []}), "holds 0 models"),
        (json.dumps({"results": [model, model | {"subject": "b"}]}), "none is called same"),
    ]:
        (tmp_path / "base.json").write_text(content)
        with pytest.raises(dgw.DGWError, match=words):
            gate("same", split, baseline=tmp_path / "base.json")
    for limits, words in [
        ({"min_accuracy": 90}, "such as 0.9"),
        ({"min_worst_group": float("nan")}, "a fraction"),
        ({"fail_on": "shortcuts"}, "Did you mean 'shortcut'"),
        ({"baseline": tmp_path}, "not a file"),
    ]:
        with pytest.raises(dgw.DGWError, match=words):
            dgw.audit(nn.Flatten(), **limits)


def test_the_command_exits_with_3_and_keeps_its_baseline(cli, flags):
    Path("printed.json").write_text(cli(*flags("old"), "--json").out)
    kept = Path("dgw-out/audit.json").read_bytes()
    passed = cli(*flags("same"), "--baseline", "printed.json", "--out", "same.html")
    assert passed.code == 0 and passed.out.splitlines()[-1].startswith("Passed: ")
    ran = cli(*flags("worse"), "--baseline", "dgw-out/audit.json", "--min-accuracy", 0.9, "--json")
    reasons = [check["reason"] for check in json.loads(ran.out)["results"][0]["gate"]]
    assert ran.code == 3
    assert ran.err.splitlines()[-len(reasons) :] == [f"Failed: {each}" for each in reasons]
    assert Path("dgw-out/audit.json").read_bytes() == kept
    assert "The gate failed" in Path("dgw-out/audit.html").read_text()
    few = cli(*flags("old"), "--limit", 10, "--min-accuracy", 0.5, "--baseline", "printed.json")
    assert few.refused("--baseline cannot be measured")
    assert cli(*flags("old"), "--fail-on").refused("--fail-on")


def documented(kind, words):
    """The example of that kind in the manual that holds those words."""
    page = (Path(__file__).parents[2] / "docs/audit.md").read_text(encoding="utf-8")
    (code,) = (each for each in re.findall(rf"```{kind}\n(.*?)```", page, re.S) if words in each)
    return code


@pytest.mark.filterwarnings("ignore::dgw_interp.DGWWarning")
def test_the_manuals_pytest_test_and_ci_job_stop_a_worse_model(cli, flags):
    table = flags()[flags().index("--data") + 1]
    shutil.copytree(table.parent, ".", dirs_exist_ok=True)
    Path("pets.csv").rename("labels.csv")
    Path("net.py").write_text(NET)
    job = documented("yaml", "upload-artifact")
    line, kept = re.search(r"run: >\s+dgw-interp (.*?)\n +- .*path: ([\w-]+)", job, re.S).groups()
    command, names = shlex.split(line), runpy.run_path("net.py")
    exec(documented("python", "def test_"), names)
    (test,) = (value for name, value in names.items() if name.startswith("test_"))

    torch.save({"columns": torch.eye(8)[3]}, "net.pt")
    assert cli(*command[: command.index("--fail-on")], "--out", "trusted").code == 0
    assert cli(*command).code == 0
    test()

    torch.save({"columns": torch.eye(8)[2]}, "net.pt")
    ran = cli(*command)
    assert ran.code == 3
    assert all(words in ran.out for words in ("--fail-on", "--min-worst-group", "baseline's"))
    assert "The gate failed" in Path(kept, "audit.html").read_text()
    with pytest.raises(AssertionError):
        test()


def test_models_side_by_side_differ_image_by_image(split):
    report = dgw.audit([subject("old"), subject("repaired")], split, analyses=())
    rows = {row.name: row for row in report.comparison.rows}
    worst = rows["“dog” images with “indoors”"]
    assert [each.value for each in worst.accuracies] == [0.6, 0.85]
    # Agresti and Min's interval, from 25 images gained and none lost.
    centre, half = 25 / 102, 1.96 * np.sqrt(26 - 25**2 / 102) / 102
    assert worst.gains[0].interval == pytest.approx((centre - half, centre + half), abs=1e-4)
    agreeing = rows["Where the bias label points to the right class"]
    assert agreeing.gains[0].value == pytest.approx(-0.1)
    assert "+25.0 better" in report.html()
    other = replace(split, source=torch.from_numpy(split.images).flip(2).numpy())
    data = {"old": split, "repaired": other}
    assert dgw.audit([subject("old"), subject("repaired")], data, analyses=()).comparison is None
