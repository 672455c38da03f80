"""What patch DGW chooses to read, and the models that follow from it."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from made_up_tokens import made_up
from tiny_backbones import SIDE, save_vit, square_data

import dgw_interp as dgw
from dgw_interp.config.patch import PatchConfig
from dgw_interp.methods.patch import cues
from dgw_interp.methods.patch.choice import Choice
from dgw_interp.methods.patch.choosing import PROBE, Chooser
from dgw_interp.methods.patch.heads import counted_guess
from dgw_interp.tokens.objects import fit_gate

FROZEN = Path(__file__).parents[1] / "checkpoint" / "fixtures" / "format-2" / "frozen"


def chooser(path, settings=None, **tokens):
    cached, labels, _ = made_up(path / "train", count=240, **tokens)
    split = dgw.as_split(np.zeros((240, 3, 4, 4), np.uint8), labels=labels.numpy())
    config = PatchConfig(looks=1, words="none", **settings or {})
    return Chooser(config, split, cached, fit_gate(cached), pytest.fail, torch.device("cpu"))


def test_a_strong_background_is_given_up_though_the_probe_scores_higher_with_it(tmp_path):
    found = chooser(tmp_path, agreement=0.97, telling=0.8)
    assert found.choose() == Choice("object", "background")
    assert found._accuracy(Choice(), found.config) < found._tuned_accuracy - 0.03


def test_a_background_that_is_the_class_is_kept(tmp_path):
    with pytest.warns(dgw.DGWWarning, match="cue=background"):
        assert chooser(tmp_path, agreement=1, telling=0).choose().cue == "none"
    assert chooser(tmp_path, {"cue": "background"}, agreement=1, telling=0).choose() == Choice()


def test_without_a_cue_the_object_is_read_only_where_that_is_free(tmp_path):
    found = chooser(tmp_path, telling=2)
    assert found.choose().sentence.startswith("It reads each image's main object. No cue was found")
    found = chooser(tmp_path, telling=0)
    found.pooled[:, 5] = found.labels
    assert found.choose() == PROBE
    assert chooser(tmp_path, objects=False).choose() == PROBE


def test_the_offset_is_bayes_rule_on_smoothed_counts():
    values, labels = torch.tensor([0] * 8 + [1] * 4), torch.tensor([0] * 7 + [1] * 4 + [0])
    given = np.array([[8 / 10, 2 / 6], [2 / 10, 4 / 6]])
    wanted = given / given.sum(axis=1, keepdims=True)
    assert counted_guess(values, labels, 2).exp().numpy() == pytest.approx(wanted[values])


def textures(count, agreement, seed, cue):
    """No object. Red says a little of the class, and blue or black corners go with it."""
    rng, labels = np.random.default_rng(seed), np.arange(count) % 2
    bias = np.where(rng.random(count) < agreement, labels, 1 - labels)
    images = rng.normal(110, 3, (count, 3, SIDE, SIDE))
    images[:, 0, 8:24] += 12 * (2 * labels - 1 + rng.normal(0, 1.1, count))[:, None, None]
    if cue == "concept":
        images[:, 2, 6:26] += 40 * bias[:, None, None]
    elif cue == "source":
        ends = np.r_[:6, -6:0]
        images[np.ix_(bias == 1, range(3), ends, ends)] = 0
    named = {"class_names": ["cat", "dog"], "aligned_bias": [0, 1]}
    return dgw.as_split(images.astype(np.uint8), labels=labels, bias=bias, **named)


def textured(cue, agreement=0.9, validation=0.5):
    parts = (240, agreement), (40, validation), (200, 0.5)
    return dgw.make_dataset(*(textures(*part, seed, cue) for seed, part in enumerate(parts)))


class Words:
    """Takes a blue middle for a man."""

    def __init__(self, *_):
        pass

    def logits(self, images, phrases):
        blue = np.asarray(images)[:, 2, 16, 16] / 20 - 6.5
        fits = {"a portrait of a face": 0 * blue, "a photo of a man": blue, "blue": blue}
        fits |= {"a photo of a woman": -blue, "plain": -blue, "a photo of men": blue}
        noise = np.random.default_rng(0).normal(-15, 0.1, (len(phrases), len(images)))
        return np.column_stack([fits.get(phrase, noise[at]) for at, phrase in enumerate(phrases)])


@pytest.fixture(scope="module")
def vit(tmp_path_factory):
    return save_vit(tmp_path_factory.mktemp("vit"), num_hidden_layers=1)


@pytest.fixture
def train(vit, tmp_path, monkeypatch):
    monkeypatch.setattr(cues, "SigLIP", Words)
    monkeypatch.setattr(cues, "_SMALL_SIDE", 0)
    monkeypatch.setattr(cues, "_DOUBTFUL", 10)

    def run(data, method="dgw", **settings):
        settings |= {"tokens": "patch"} if method == "dgw" else {}
        config = dgw.configure(method, data, backbone=vit, input_size=SIDE, **settings)
        dgw.train(config, data, tmp_path / "m.safetensors", device="cpu", force=True)
        return dgw.load(tmp_path / "m.safetensors")

    return run


@pytest.mark.parametrize("cue", ["source", "concept"])
def test_the_cue_is_found_and_given_up(cue, train):
    data = textured(cue)
    model, probe = train(data, reads="image"), train(data, "vanilla")
    assert model.module.choice.cue == cue
    many = textures(1200, 0.5, 3, cue)  # Groups of 50 images would move by 7 points by chance.
    ours, plain = (dgw.evaluate(each, many) for each in (model, probe))
    assert ours.conflicting_accuracy > plain.conflicting_accuracy + 0.15
    assert ours.worst_group_accuracy > plain.worst_group_accuracy + 0.05
    told = model.output("logits", many.images, "bias").argmax(1)
    assert (told == many.bias).mean() > 0.9  # Its teacher, the source's finder, errs on 4%.
    result = dgw.masks(model, data, cells=True)
    assert result.maps["intrinsic"].min() == 1 and "reads the whole image" in result.flag
    assert result.maps["bias"][0].sum() in {"source": (4, 12), "concept": (16,)}[cue]
    assert {"source": "of every image", "concept": "sex, has no place"}[cue] in result.caption()
    stored = json.loads(json.dumps(result.record()))
    assert type(result).from_record(stored, data.test).caption() == result.caption()


def test_validation_images_change_nothing(train):
    models = [train(textured("concept", validation=share), reads="image") for share in (0.5, 1)]
    torch.testing.assert_close(*(model.module.state_dict() for model in models), rtol=0, atol=0)


def test_a_concept_that_the_classes_name_is_kept_unless_it_is_asked_for(train):
    data = textured("concept")
    splits = (replace(x, class_names=("women", "men")) for x in (data.train, data.test, data.test))
    named = dgw.make_dataset(*splits)
    assert train(named, reads="image").module.choice == PROBE
    with pytest.raises(dgw.DGWError, match="name your own"):
        train(named, cue="concept")
    assert train(named, reads="image", concept=["blue", "plain"]).module.choice.cue == "concept"


@pytest.mark.parametrize(("agreement", "names"), [(0.92, ("0", "1")), (0.99, ("cat", "dog"))])
def test_a_concept_that_may_be_the_class_is_named_and_can_be_given_up(agreement, names, train):
    data = textured("concept", agreement)
    splits = (replace(x, class_names=names) for x in (data.train, data.test, data.test))
    data = dgw.make_dataset(*splits)
    with pytest.warns(dgw.DGWWarning, match="apparent sex.*cue=concept"):
        train(data, reads="image")
    assert train(data, reads="image", cue="concept").module.choice.cue == "concept"


def test_a_concept_in_which_the_classes_do_not_differ_is_refused(train):
    with pytest.raises(dgw.DGWError, match="hardly differ"):
        train(textured("none"), reads="image", concept=["blue", "plain"])


def test_a_source_with_no_exception_is_told_of(train):
    with pytest.warns(dgw.DGWWarning, match="black.*Add images that break it"):
        assert train(textured("source", agreement=1), reads="image").module.choice == PROBE


def test_with_no_object_and_no_cue_it_is_the_probe_and_exports_as_that(train, cli, tmp_path):
    data = textured("none")
    wanted = train(data, "vanilla").output("logits", data.test.images)
    model = train(data)
    assert model.output("logits", data.test.images) == pytest.approx(wanted, abs=0.02)
    assert "outline" not in dgw.masks(model, data, checks=()).caption()
    with pytest.warns(dgw.DGWWarning, match="white all over"):
        dgw.save_outlines(model, data.test.sample(2), tmp_path / "outlines")
    assert not model.caveats and (model.outline(data.test.images[:1]) == 1).all()
    assert (
        "linear probe" in cli("info", "--ckpt", model.file, "--json").json["results"][0]["chosen"]
    )
    assert dgw.export(model, tmp_path / "m.pt2").difference < 1e-3


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"concept": "a ruler"}, "opposite"),
        ({"concept": ["a", "b"], "cue": "source"}, "reads no concept"),
        ({"concept": ["a", "b"], "words": "none"}, "reads words"),
        ({"looks": 3}, "1 to 2"),
    ],
)
def test_settings_that_cannot_be_met(settings, words):
    with pytest.raises(dgw.DGWError, match=words):
        PatchConfig(**settings)


@pytest.mark.parametrize("text", [b"\xff", b"[]", b'{"reads": "all"}'])
def test_a_damaged_choice_is_refused(text):
    with pytest.raises(dgw.DGWError, match="damaged"):
        Choice.from_stored(torch.tensor(list(text), dtype=torch.uint8))


@pytest.mark.filterwarnings("ignore:.*one main object")
def test_a_run_of_version_0_1_resumes_to_the_model_that_it_would_have_been(tmp_path, monkeypatch):
    monkeypatch.chdir(FROZEN)
    data, out = square_data(), tmp_path / "m.safetensors"
    shutil.copy("dgw-patch-stopped.resume", f"{out}.resume")
    config = dgw.configure(
        "dgw", data, tokens="patch", backbone="tiny-vit", input_size=SIDE, seed=1
    )
    with pytest.raises(
        dgw.DGWError, match=r"looks was 1 .* reads was object .* cue was background"
    ):
        dgw.train(config, data, out, resume=True)
    earlier = replace(
        config, looks=1, lambda_swap=0.25, penalty=0.01, reads="object", cue="background"
    )
    dgw.train(earlier, data, out, resume=True)
    wanted = json.loads(Path("dgw-patch-stopped.json").read_text())["logits"]
    found = dgw.load(out).output("logits", data.test.images[:4])
    assert found == pytest.approx(np.array(wanted), abs=0.02)
