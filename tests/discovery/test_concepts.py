"""Cues in words. A stand-in reads an image's tint as "a man"; one test uses SigLIP itself."""

import json
import math

import cue_data as planted
import numpy as np
import pytest
import torch
from cue_data import Reader
from matplotlib.figure import Figure
from printed_text import faults
from scipy.stats import mannwhitneyu, norm

import dgw_interp as dgw
from dgw_interp.discovery import cues, finding
from dgw_interp.discovery.cues import concepts
from dgw_interp.discovery.evidence import doubts
from dgw_interp.discovery.evidence.gaps import Answers, gap, stratified_rank_z
from dgw_interp.discovery.words.siglip import DEFAULT_WORDS, SigLIP


class Words:
    name = "stand-in"

    def __init__(self, *_):
        self.tint = Reader(planted.tint)

    def logits(self, images, phrases):
        with torch.no_grad():
            tinted = self.tint(torch.tensor(images) / 255)[:, 1].numpy()
        man, woman = (
            ("a photo of a man", "a photo of male", "red"),
            ("a photo of a woman", "a photo of female", "plain"),
        )
        fits = {**dict.fromkeys(man, tinted), **dict.fromkeys(woman, -tinted)}
        fits["a portrait of a face"] = 0 * tinted
        # A contrast that does not apply, and splits the classes all the same.
        fits["a photo taken in the snow"] = tinted - 15
        noise = np.random.default_rng(0).normal(-15, 0.1, (len(phrases), len(images)))
        return np.column_stack([fits.get(phrase, noise[at]) for at, phrase in enumerate(phrases)])


@pytest.fixture
def discover(monkeypatch):
    monkeypatch.setattr(finding, "SigLIP", Words)
    monkeypatch.setattr(cues, "PROPOSERS", {"concepts": concepts})

    def run(cue, agreement=0.8, names=("cat", "dog"), **options):
        parts = [planted.split(planted.tint, 240, agreement, seed)[:2] for seed in range(3)]
        data = dgw.make_dataset(*(dgw.as_split(*part, class_names=names) for part in parts))
        return dgw.discover(Reader(planted.tint, cue, 1.0), data, words="any", **options)

    return run


def test_a_concept_is_suspect_only_in_the_model_whose_mistakes_go_with_it(discover, tmp_path):
    found = discover(1.0)
    (cue,) = found.suspects
    assert (cue.id, cue.kind, cue.evidence) == ("concept-sex", "concept", "groups")
    assert "mostly men in “dog”" in cue.description
    assert "guess" in cue.description
    assert "no edit can confirm" in found.summary
    assert math.isnan(cue.pull)
    assert json.loads(json.dumps(found.to_dict(), allow_nan=False))["cues"][0]["pull"] is None
    assert "concept-place" not in found.candidates
    assert [cue.finding for cue in discover(0.0).cues] == ["no clear gap"]

    figure = Figure()
    found.styled(width="column").plot(figure)
    assert faults(figure) == []
    assert not any(ax.images for ax in figure.axes), "No person is shown with a guess."
    with pytest.raises(dgw.DGWError, match="not given for single images"):
        found.save_groups(tmp_path / "groups.csv")


def test_a_gap_just_short_of_a_suspects_reassures_nobody(discover, monkeypatch):
    monkeypatch.setattr(doubts, "LEAST_INDIRECT", 1.0)
    found = discover(1.0)
    assert not found.suspects
    assert [cue.id for cue in found.borderline] == ["concept-sex"]
    assert " may follow the person's apparent sex" in found.summary
    assert "class itself" not in found.summary
    assert any("repair --cue concept-sex" in remark for remark in found.remarks)
    audit = dgw.audit(found.subject, found.data, analyses="discover", search={"words": "any"})
    (model,) = audit.models
    assert model.verdict.headline.startswith("May lean on the person's apparent sex")
    assert model.brief.answer == "Check before you ship."
    assert "no test showed" not in model.brief.reason


def test_a_concept_that_names_the_class_is_dropped(discover):
    found = discover(1.0, names=("female", "male"))
    assert not found.cues
    assert "name of the class" in found.untested["concept-sex"]


def test_the_users_concept_is_tested_on_balanced_images_too(discover):
    (cue,) = discover(1.0, agreement=0.5, concept=["red", "plain"]).suspects
    assert cue.id == "concept-own"
    assert "“red” or “plain”" in cue.description


def test_the_rank_test_of_one_stratum_is_that_of_mann_and_whitney():
    rng = np.random.default_rng(0)
    shows = rng.random(80) < 0.3
    values = rng.normal(shows * 0.5).round(1)
    test = mannwhitneyu(values[shows], values[~shows], False, "greater", method="asymptotic")
    assert stratified_rank_z(values, shows, [np.ones(80, bool)]) == pytest.approx(
        norm.isf(test.pvalue)
    )


@pytest.mark.parametrize(("harder", "towards", "rise"), [(0.3, 0, 0), (0, 0.3, 0.3)])
def test_a_harder_condition_is_no_gap(harder, towards, rise):
    rng = np.random.default_rng(0)
    labels, shows = rng.integers(2, size=4000), rng.random(4000) < 0.5
    wrong = harder * shows + towards * (shows != labels)
    named = np.where(rng.random(4000) < wrong, 1 - labels, labels)
    answers = Answers(logits=np.eye(2)[named], labels=labels, unseen=labels >= 0, groups=None)
    assert gap(answers, 1, shows).rise.value == pytest.approx(rise, abs=0.03)


def test_siglip_tells_red_from_blue(hub_model):
    model = SigLIP(
        hub_model(DEFAULT_WORDS, "config.json", "model.safetensors", "spiece.model"),
        torch.device("cpu"),
        "float32",
    )
    images = np.zeros((2, 3, 32, 32), np.uint8)
    images[0, 0] = images[1, 2] = 255
    assert model.logits(images, ["a plain red image", "a plain blue image"]).argmax(1).tolist() == [
        0,
        1,
    ]
