import json
import re
import shlex
from dataclasses import replace
from functools import partial
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest
import torch
from map_subjects import Gated, digits
from torch import nn

from dgw_interp import inference
from dgw_interp.analysis import registry
from dgw_interp.analysis.features import swapping
from dgw_interp.analysis.result import Result
from dgw_interp.analysis.scores.calibration import calibration
from dgw_interp.auditing import discovery as auditing
from dgw_interp.auditing.advice import next_step
from dgw_interp.auditing.audit import audit
from dgw_interp.auditing.verdict.rules import Verdict
from dgw_interp.data import dataset
from dgw_interp.discovery.finding import discover
from dgw_interp.errors import DGWError
from dgw_interp.methods.configure import configure
from dgw_interp.models.trained import load
from dgw_interp.training.loop import train

FIXTURES = Path(__file__).parents[1] / "checkpoint/fixtures/format-1"
MARKUP = ("<script>document.title='ran'</script>", '"><img src="/leak">', "a & b", "{{ 7*7 }}")


def trained(folder, method, conflict, steps):
    data, file = dataset("cmnist-mini", conflict=conflict), folder / f"{method} {conflict}"
    settings = {"steps": steps, "batch_size": 64}
    train(configure(method, data, recipe="fast", **settings), data, file, device="cpu")
    return file


@pytest.fixture(scope="module")
def biased(tmp_path_factory):
    return trained(tmp_path_factory.mktemp("models"), "vanilla", 0.5, 200)


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.addresses, self.text = set(), [], ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.addresses += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


@pytest.fixture(scope="module")
def marked_up():
    names = tuple(f"{number} {' '.join(MARKUP)}" for number in range(10))
    split = replace(digits().test.sample(60), class_names=names, name="<i>x</i>").with_bias(
        names=names
    )
    subject = Gated()
    subject.name = "<u>gated</u>"
    made = audit(subject, split, analyses=("eval", "masks"))
    made.notes.append("<em>A note.</em>")
    return made


def test_it_flags_vanilla_on_biased_data_and_clears_it_on_unbiased_data(biased, tmp_path):
    made = audit([biased, trained(tmp_path, "vanilla", 90, 600)], analyses=())
    assert [model.verdict.outcome for model in made.models] == ["shortcut", "clear"]


def test_the_page_holds_everything_and_shows_markup_as_text(marked_up):
    html = marked_up.html()
    page = Page(html)
    assert not page.tags & {"script", "u", "iframe"}
    assert all(address.startswith(("data:", "#")) for address in page.addresses)
    assert not re.search(r"url\(|@import", html)
    for text in (*MARKUP, "<u>gated</u>", "<i>x</i>", "<em>A note.</em>"):
        assert text in page.text
    assert page.text.index(marked_up.models[0].verdict.reason) < page.text.index("six checks")
    assert "Calibration (<u>gated</u>). Not asked for." in page.text


def test_the_saved_figures_are_those_on_the_page(marked_up, tmp_path):
    files = marked_up.save_figures(tmp_path)
    pictures = [file for file in files if file.suffix == ".png"]
    assert sorted(file.read_bytes() for file in pictures) == sorted(
        figure.files["png"] for figure in marked_up._figures.values()
    )
    assert len(pictures) == 4
    text = Page(marked_up.html()).text
    assert all(file.with_suffix(".caption.txt").read_text().strip() in text for file in pictures)
    assert all(file.with_suffix(".json") in files for file in pictures)


def test_the_commands_on_the_page_give_the_same_numbers(cli, tmp_path, monkeypatch):
    file = trained(tmp_path, "dgw", 5, 4)
    options = ["--limit", 40, "--images", 3, "--seed", 3, "--split", "train", "--path", "workspace"]
    (result,) = cli("audit", "--ckpt", file, *options, "--out", "a", "--json").json["results"]
    assert set(result["left_out"]) == {"discover", "swap", "rank"}
    saved = json.loads((tmp_path / "a/audit.json").read_text())
    text = Page((tmp_path / "a/audit.html").read_text()).text
    assert len(saved["commands"]) == 7
    monkeypatch.setattr(Result, "save", lambda *_: [])
    for line in saved["commands"][1:]:
        assert line in text
        _, name, *flags = shlex.split(line)
        expected = saved["cka"] if name == "cka" else [result["analyses"][name]]
        assert cli(name, *flags, "--json").json["results"] == expected


def test_swap_and_rank_run_on_request_where_they_apply(cli, biased, tmp_path, monkeypatch):
    monkeypatch.setattr(swapping, "swap", partial(swapping.swap, steps=2))
    made = audit([trained(tmp_path, "lfa", 5, 4), biased], analyses=("swap", "rank"), limit=30)
    assert [list(model.results) for model in made.models] == [["swap", "rank"], []]
    assert len(made._figures) == made.html().count('<figure><div class="scroll"><img') == 2
    again = cli(*shlex.split(made.commands[-1])[1:], "--json").json["results"]
    assert again == [made.models[0].results["rank"].to_dict()]


def test_out_may_name_the_page_and_a_warning_reaches_its_reader(cli, biased, tmp_path):
    flags = ["--ckpt", biased, "--data", "decoy-mini", "--limit", 50, "--analyses", "none"]
    ran = cli("audit", *flags, "--out", "mine.html", "--json")
    assert ran.json["files"] == ["mine.html"]
    text = Page((tmp_path / "mine.html").read_text()).text
    assert "another fingerprint" in text
    assert "--data decoy-mini" in text
    assert ran.err.count("another fingerprint") == 1


def test_mistakes_end_with_a_remedy(cli, biased):
    assert cli("masks", "--ckpt", biased).refused("no attention", "--method dgw")
    assert cli("attribute", "--ckpt", biased, "--branch", "bias").refused("no 'bias' branch")
    assert cli("audit", "--ckpt", biased, "--examples", 0).refused("its own examples")
    assert cli("audit", "--ckpt", biased, "--limit", 0).refused("at least 1")
    with pytest.raises(DGWError, match="no data of its own"):
        audit(nn.Flatten())
    with pytest.raises(DGWError, match="Did you mean 'embed'"):
        audit(biased, analyses="embeds")


def test_users_models_on_three_images_without_bias_labels():
    model = nn.Sequential(nn.Flatten(), nn.Linear(3 * 28 * 28, 10))
    nn.init.zeros_(model[1].weight)
    few = digits().test.sample(3)
    made = audit([model, model], (few.images, few.labels), analyses=("masks", "cka"))
    assert [one.origin.subject for one in made.models] == ["Sequential", "Sequential-2"]
    text = Page(made.html()).text
    assert "Cannot tell without bias labels" in text
    assert "CKA needs at least 4 images" in text
    assert "passed in Python" in text


def test_data_under_a_name_that_no_model_has_is_refused():
    model = FIXTURES / "vanilla.safetensors"
    with pytest.raises(DGWError, match="Did you mean 'vanilla'"):
        audit(model, {"vanila": None}, analyses=())


def test_each_image_goes_through_the_model_twice_and_gives_the_same_numbers():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Conv2d(3, 8, 28), nn.Flatten(), nn.Tanh(), nn.Linear(8, 10))
    split, passed = digits().test.sample(200).with_bias(repaint=None), []
    model.register_forward_pre_hook(lambda _, inputs: passed.append(len(inputs[0])))
    (made,) = audit(model, split, analyses=("eval", "calibration", "embed", "cka")).models
    assert 400 <= sum(passed) <= 420
    assert list(made.results) == ["eval", "embed", "calibration"]
    assert made.results["calibration"].nll == pytest.approx(calibration(model, split).nll)


@pytest.mark.parametrize("method", ["vanilla", "lff", "lfa", "dgw", "dgw-spatial"])
def test_logits_and_features_are_those_of_the_model_from_one_pass(method):
    subject = load(FIXTURES / f"{method}.safetensors")
    shape, calls = (20, 3, *subject.image_size), []
    images = np.random.default_rng(0).integers(0, 256, shape, dtype=np.uint8)

    names = [f"{b} {kind}" for b in subject.branches for kind in ("logits", "features")]
    names = [name.removeprefix("intrinsic ") for name in names]
    features = subject.collect(subject.features, images)
    logits = {b: subject.collect(partial(subject.logits, branch=b), images) for b in features}
    subject.module.encoders["intrinsic"].register_forward_hook(lambda *_: calls.append(1))
    found = inference.outputs(subject, images, *names)
    expected = [each[branch] for branch in subject.branches for each in (logits, features)]
    np.testing.assert_allclose(np.hstack(list(found.values())), np.hstack(expected), atol=1e-5)
    assert len(calls) <= 1


def test_logits_are_a_plugin_s_own_whatever_it_calls_features():
    subject = load(FIXTURES / "vanilla.safetensors")

    class Shifted(type(subject.module)):
        def features(self, images):
            return {name: values + 1 for name, values in super().features(images).items()}

    subject.module.__class__ = Shifted
    images = np.random.default_rng(0).integers(0, 256, (4, 3, *subject.image_size), dtype=np.uint8)
    expected = subject.collect(subject.logits, images)
    found = inference.outputs(subject, images, "features", "logits")
    np.testing.assert_allclose(found["logits"], expected)


def test_the_next_command_discovers_with_the_same_images(biased):
    found = discover(biased, dataset("cmnist-mini", conflict=0.5), limit=200, seed=3)
    model = audit(biased, analyses=(), limit=20).models[0]
    verdict = auditing.verdict(found)
    model = replace(model, findings=[], found_otherwise=[verdict], results={"discover": found})
    assert "--limit 200 --seed 3" in next_step(model)[1]


def test_the_page_opens_with_the_shortcut_its_cost_and_the_next_command(biased):
    made = audit(biased, analyses=(), limit=200)
    first = made.html().partition("<body>")[2].partition("<summary>The evidence")[0]
    text, flips = Page(first).text, made.models[0].evidence.flip_rate.value
    assert re.search("(Leans|Relies heavily) on colour", text)
    assert f"Changing only colour flips {flips:.0%}" in text
    assert f"dgw-interp repair --ckpt {shlex.quote(str(biased))} --out" in text
    assert 'class="wrong"><img' in first


def test_commands_name_a_model_s_weights_and_preprocessing(cli):
    layers = "nn.Sequential(nn.Flatten(), nn.Linear(2352, 8), nn.Linear(8, 10))"
    Path("net.py").write_text(f"from torch import nn\nnet = {layers}")
    for name in "ab":
        torch.save(eval(layers).state_dict(), f"{name}.pt")
    flags = "--model net.py:net --weights a.pt b.pt --mean 0.5 --std 0.2 --data cmnist-mini"
    first = cli("audit", *flags.split(), "--limit", 20, "--analyses", "none", "--json").json
    (line,) = json.loads(Path("dgw-out/audit.json").read_text())["commands"]
    assert "--mean 0.5" in line
    assert cli(*shlex.split(line)[1:], "--json").json == first


def test_an_analysis_may_bring_a_verdict(monkeypatch):
    def with_verdict(outcome, split):
        found = Verdict(outcome, "Leans on the shortcut", "Why.", "the sky", "Cost.", "", "eval-m")
        entry = replace(registry.analysis("eval"), name="search", verdict=lambda _: found)
        monkeypatch.setattr(registry, "_registered", {"search": entry})
        subject = Gated()
        subject.name = "m"
        return audit(subject, split, analyses="search")

    labelled = digits().test.sample(20).with_bias(repaint=None)
    made = with_verdict("shortcut", labelled.with_bias(values=None))
    assert made.models[0].to_dict()["verdict"] == "shortcut"
    assert "<h2>Leans on the sky</h2>" in made.html()
    assert with_verdict("shortcut", labelled).models[0].verdict.outcome == "shortcut"
    assert with_verdict("inconclusive", labelled).models[0].verdict.reason != "Why."
