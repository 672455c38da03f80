"""Cues that need no located object, and the user's own hypotheses."""

import cue_data as planted
import numpy as np
import pytest
import torch
from cue_data import Reader
from PIL import Image, ImageDraw
from torch import nn

import dgw_interp as dgw
from dgw_interp.discovery import cues, finding
from dgw_interp.discovery.cues import areas, properties
from dgw_interp.discovery.words.colours import colour_name, colour_shift


class Rule(nn.Module):
    """Names the second class where a measure of the image is above 0."""

    def __init__(self, measure):
        super().__init__()
        self.measure = measure

    def forward(self, images):
        return torch.stack([torch.zeros(len(images)), self.measure(images)], 1)


def suspects(found):
    return [(cue.kind, cue.evidence) for cue in found.suspects]


def cut_out(image, rng):
    rows, columns = np.indices(image.shape[1:])
    image[:, np.hypot(rows - rng.uniform(14, 18), columns - rng.uniform(14, 18)) > 16] = 0


def test_a_flat_ground_is_named_with_its_colour_and_class():
    data = planted.dataset(cut_out, count=120)
    black = Rule(lambda images: (images.amax(1) < 0.02).float().mean((1, 2)) - 0.05)
    cue = {cue.id: cue for cue in dgw.discover(black, data).suspects}["background"]
    assert (cue.kind, cue.description) == (
        "background",
        "a flat black background that goes with “dog”",
    )
    assert not dgw.discover(Reader(planted.tint, 0.0, 1.0), data).suspects


def slanted(image, rng):
    """Light from the left, at the edges alone. No mean over the picture shows it."""
    light = np.tile(np.linspace(0.25, -0.25, 32), (32, 1))
    light[4:-4, 4:-4] = 0
    image += light


def left_minus_right(images, inset=0):
    return (images[..., inset : inset + 3] - images[..., 29 - inset : 32 - inset]).mean((1, 2, 3))


@pytest.fixture
def only_areas(monkeypatch):
    monkeypatch.setattr(cues, "PROPOSERS", {"areas": areas})
    monkeypatch.setattr(areas, "SMALL", 8)


def test_edges_are_suspect_where_they_count_for_more_than_the_middle(only_areas):
    found = dgw.discover(Rule(lambda x: left_minus_right(x) - 0.22), planted.dataset(slanted))
    assert suspects(found) == [("frame", "edit")]
    assert found.suspects[0].centre.value < 0.1


def test_edges_that_count_for_no_more_than_the_middle_may_be_the_class(only_areas):
    def throughout(image, rng):
        slanted(image, rng)
        image[:, 8:24, 8:24] += np.linspace(0.25, -0.25, 16)

    def either(images):
        middle = left_minus_right(images[:, :, 8:24], 8)
        return torch.maximum(left_minus_right(images), middle) - 0.22

    found = dgw.discover(Rule(either), planted.dataset(throughout))
    (frame,) = (cue for cue in found.cues if cue.kind == "frame")
    assert (frame.finding, found.suspects) == ("used", ())
    assert "may be the class itself" in found.summary


def discs(radii, colours, count=160):
    rng, labels, images = np.random.default_rng(0), np.arange(count) % 2, []
    for label in labels:
        image, (x, y) = Image.new("RGB", (32, 32)), rng.uniform(15, 17, 2)
        r, colour = radii[label] + rng.uniform(-0.7, 0.7), colours[label] + rng.integers(-20, 20, 3)
        ImageDraw.Draw(image).ellipse((x - r, y - r, x + r, y + r), fill=tuple(colour.tolist()))
        images.append(np.asarray(image).transpose(2, 0, 1))
    return np.stack(images), labels


def test_zoom_is_read_without_labels_and_tested_by_enlarging():
    data = discs((8, 10.5), np.full((2, 3), 200))
    found = dgw.discover(Rule(lambda x: (x[:, 0] > 0.4).float().mean((1, 2)) - 0.29), data)
    assert suspects(found) == [("zoom", "edit")]
    assert "closer in “1”" in found.suspects[0].description


@pytest.mark.parametrize(("radii", "said"), [((9, 9), "used"), ((7, 11), "suspect")])
def test_a_colour_is_the_class_itself_where_nothing_else_differs(radii, said):
    data = discs(radii, np.array([(200, 40, 30), (60, 190, 40)]))
    found = dgw.discover(Rule(lambda x: (x[:, 1] - x[:, 0]).mean((1, 2))), data)
    assert {cue.id: cue.finding for cue in found.cues}["colour"] == said
    assert "real feature" in " ".join(found.remarks)


def test_files_that_differ_are_in_the_first_sentence_even_with_no_suspect(tmp_path):
    images, labels = planted.photos(120, np.random.default_rng(0))
    for at, (image, label) in enumerate(zip(images, labels, strict=True)):
        (folder := tmp_path / "train" / "ab"[label]).mkdir(parents=True, exist_ok=True)
        picture = Image.fromarray(np.uint8(255 * image.clip(0, 1)).transpose(1, 2, 0))
        picture.save(folder / f"{at}.{('png', 'bmp')[label]}")
    found = dgw.discover(Reader(planted.tint, 0.0, 1.0), dgw.dataset(tmp_path))
    assert not found.suspects
    assert "files differ in format" in found.summary


def test_a_region_is_tested_even_where_the_classes_do_not_differ_in_it(only_areas):
    data = planted.dataset(planted.tint, agreement=0.5, count=120)
    model = Reader(planted.tint, 0.0, 1.0)
    middle, corner = (
        {cue.id: cue for cue in dgw.discover(model, data, region=box).cues}["region"]
        for box in ((0.3, 0.3, 0.7, 0.7), (0, 0, 0.25, 0.25))
    )
    assert middle.pull > 0.9
    assert corner.pull == 0


def redden(image):
    return Image.fromarray(np.uint8((np.asarray(image) * [1.35, 0.75, 1]).clip(0, 255)))


@pytest.mark.parametrize(
    "edit", [redden, lambda x: x * torch.tensor([1.35, 0.75, 1])[:, None, None]]
)
def test_an_own_edit_finds_the_class_that_it_pulls_to(edit, only_areas):
    data = planted.dataset(planted.stamp, count=120)
    (cue,) = dgw.discover(Reader(planted.tint), data, edit=edit).suspects
    assert (cue.kind, cue.classes) == ("edit", ("dog",))
    assert cue.pull > 0.7


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"region": (0, 0, 64, 64)}, "four fractions"),
        ({"concept": "a man"}, "Give the opposite too"),
        ({"concept": ["a", "b"], "words": "none"}, "Leave out --words"),
        ({"edit": "nowhere.py:edit"}, "--edit"),
        ({"edit": lambda image: None}, "must take a PIL image"),
    ],
)
def test_a_bad_hypothesis_is_refused_with_its_remedy(options, words, only_areas):
    with pytest.raises(dgw.DGWError, match=words):
        dgw.discover(Reader(planted.tint), planted.dataset(planted.tint, count=60), **options)


def test_without_its_downloads_the_rest_runs_and_says_what_was_left_out(monkeypatch):
    monkeypatch.setattr("dgw_interp.discovery.locators.SMALL", 8)
    monkeypatch.setattr("dgw_interp.discovery.locators.DEFAULT_BACKBONE", "nobody/backbone")
    monkeypatch.setattr(finding, "SMALL", 8)
    monkeypatch.setattr(finding, "DEFAULT_WORDS", "nobody/words")
    found = dgw.discover(Reader(planted.tint), planted.dataset(planted.tint, count=120))
    assert found.suspects[0].description == "the colour of the picture (pinker in “dog”)"
    assert found.summary.endswith("cues in words.")
    assert all(name in " ".join(found.remarks) for name in ("nobody/backbone", "nobody/words"))


def test_colours_have_their_usual_names():
    colours = (0, 0, 0), (1, 1, 1), (0.5, 0.5, 0.55), (0.1, 0.6, 0.1), (0.1, 0.2, 0.9)
    assert list(map(colour_name, colours)) == ["black", "white", "grey", "green", "blue"]
    assert colour_shift((0.2, -0.1, -0.1)) == "redder"


def test_a_cue_that_pulls_to_one_class_of_many_is_not_pooled_away(monkeypatch):
    monkeypatch.setattr(cues, "PROPOSERS", {"properties": properties})
    monkeypatch.setattr(properties, "MEASURES", {"colour": properties.MEASURES["colour"]})
    rng, classes = np.random.default_rng(0), 12
    images, labels = planted.photos(50 * classes, rng, classes)
    angles = 2 * np.pi * np.arange(classes)[:, None] / classes + [0, 2.1, 4.2]
    images = images.mean(1, keepdims=True) * np.exp(0.4 * np.cos(angles))[labels][..., None, None]

    class OneTint(nn.Module):
        """Knows only the first class, by its tint, and confuses all classes alike."""

        def forward(self, pixels):
            logs = pixels.mean((2, 3)).log()
            away = (logs - logs.mean(1, keepdim=True) - torch.tensor(0.4 * np.cos(angles[0]))).norm(
                dim=1
            )
            logits = (pixels[:, 0, 0, :classes] * 997).sin()
            logits[:, 0] = torch.where(away < 0.15, 9, logits[:, 0].clamp(max=0))
            return logits

    found = dgw.discover(OneTint(), (np.uint8(255 * images.clip(0, 1)), labels))
    (cue,) = found.suspects
    assert cue.pull_by_class["0"] > 0.5
