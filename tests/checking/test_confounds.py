"""`check_data` on images whose confounds are known."""

import json
from dataclasses import replace

import matplotlib.pyplot as plt
import numpy as np
import pytest
from PIL import Image

import dgw_interp as dgw
from dgw_interp.views.evidence import Sample, rules
from dgw_interp.views.measures import Measure
from dgw_interp.views.scoring import score_views


def clean(classes=2, each=40, seed=0):
    """Noise on a random tint, with a subject in the middle whose shade is the class."""
    rng = np.random.default_rng(seed)
    labels = np.arange(classes * each) % classes
    images = rng.integers(60, 130, (len(labels), 3, 1, 1)) + rng.integers(
        0, 60, (len(labels), 3, 32, 32)
    )
    images[..., 10:22, 10:22] += (labels * 60 // classes)[:, None, None, None]
    names = tuple(f"c{at}" for at in range(classes))
    return dgw.Split(source=images.astype(np.uint8), labels=labels, class_names=names)


def blacken(split, rows):
    for down in (slice(4), slice(-4, None)):
        for across in (slice(4), slice(-4, None)):
            split.images[rows, :, down, across] = 0
    return split


def saved(folder, split, write):
    """A table of the images, each saved by `write(image, stem, label)`."""
    lines = ["path,label"]
    for at, (pixels, label) in enumerate(zip(split.images, split.labels, strict=True)):
        write(Image.fromarray(pixels.transpose(1, 2, 0)), folder / f"{at}.jpg", label)
        lines.append(f"{at}.jpg,c{label}")
    (folder / "set.csv").write_text("\n".join(lines))
    return folder / "set.csv"


def columns(split, **values):
    given = {name: np.array(cells).astype(str) for name, cells in values.items()}
    return score_views(replace(split, columns=given), ["columns"])


@pytest.mark.parametrize(("classes", "each"), [(2, 12), (2, 100), (60, 10)])
def test_clean_images_have_no_confound(classes, each):
    result = dgw.check_data(clean(classes, each))
    assert result.confounds == []
    assert result.copies == ()
    first = result.summary.split(". ")[0]
    assert "no confound was found" in first
    assert "not tested" in first
    assert "format" in first.partition("not tested")[2]


@pytest.mark.parametrize("marked", [[3], [3, 7, 8, 20, 41, 59]])
def test_a_cue_of_few_classes_is_found_among_many(marked):
    split = clean(60, 10)
    found = dgw.check_data(blacken(split, np.isin(split.labels, marked))).confounds[0]
    assert (found.view, found.strength) == ("corners", 1)
    assert sorted(found.classes) == sorted(f"c{at}" for at in marked)
    assert not found.may_be_class


def test_the_description_counts_what_differs():
    split = clean(4, 50)
    blacken(split, [*np.flatnonzero(split.labels == 2)[:45], 0, 1, 3])
    result = dgw.check_data((split.images, split.labels))
    found = result.confounds[0]
    assert found.description == "90% of the “2” images have black corners, and 2% of the others."
    assert found.strength == pytest.approx(0.9 - 0.02)
    assert found.description in result.summary
    strengths = [each.strength for each in result.confounds]
    assert strengths == sorted(strengths, reverse=True)


def test_a_colour_that_fills_the_image_may_be_the_class():
    split = clean()
    split.images[split.labels == 1, 0] //= 4
    result = dgw.check_data(split)
    assert result.confounds
    assert all("the class itself" in found.description for found in result.confounds)
    assert "Collect" not in result.summary


def test_a_subject_that_sometimes_reaches_the_edge_is_no_confound():
    split = clean(4, 100)
    rows = np.flatnonzero(split.labels == 1)
    split.images[rows[:75], 0] //= 8
    split.images[rows[75:], 0, 8:24, 8:24] //= 8
    result = dgw.check_data(split)
    assert result.confounds == []
    assert "probably the subject" in result.summary
    found = dgw.check_data(blacken(split, split.labels == 3)).confounds[0]
    assert (found.view, found.classes) == ("corners", ["c3"])


@pytest.mark.parametrize("by", ["group", "copy"])
def test_what_a_patients_images_share_is_no_confound(by):
    few = clean(2, 12)
    split = few.take(np.arange(len(few)).repeat(12))
    if by == "group":
        noise = np.random.default_rng(1).integers(0, 40, split.images[..., 6:26, 6:26].shape)
        split.images[..., 6:26, 6:26] = noise * 5
        assert dgw.check_data(split).confounds
        split = replace(split, group_ids=np.arange(len(few)).repeat(12))
    result = dgw.check_data(split)
    assert result.views
    assert result.confounds == []


def test_neither_order_nor_seed_changes_a_number():
    split = clean(3)
    blacken(split, np.flatnonzero(split.labels == 0)[:30])
    shuffled = split.take(np.random.default_rng(0).permutation(len(split)))
    results = [dgw.check_data(split, limit=90), dgw.check_data(shuffled, limit=90, seed=5)]
    results += [dgw.check_data(dgw.make_dataset(split, seed=seed), limit=90) for seed in (1, 2)]
    assert all(each.to_dict()["views"] == results[0].to_dict()["views"] for each in results)
    assert results[0].scores.images == 90


def test_too_few_images_are_not_called_clean():
    assert "No confound could be sought" in dgw.check_data(clean(2, 9)).summary
    assert "no labels" in dgw.check_data(clean().images).summary
    split = clean(3, 20)
    rare = split.take(np.flatnonzero((split.labels < 2) | (np.arange(60) < 9)))
    assert "the class c2 (fewer than 10" in dgw.check_data(rare).summary


def _exif(model):
    exif = Image.Exif()
    exif[0x010F], exif[0x0110] = "Acme", model
    return exif


@pytest.mark.parametrize(
    ("view", "words", "write"),
    [
        ("format", "are PNG files", lambda image, path: image.save(path, "PNG")),
        ("mode", "are stored as greyscale", lambda image, path: image.convert("L").save(path)),
        ("shape", "measure 48 x 32 pixels", lambda image, path: image.resize((48, 32)).save(path)),
        ("compression", "have JPEG quality 92", lambda image, path: image.save(path, quality=92)),
        ("camera", "name the camera Acme {0}", lambda x, path: x.save(path, exif=_exif("{0}"))),
    ],
)
def test_files_give_a_class_away(tmp_path, view, words, write):
    def either(image, path, label):
        return write(image, path) if label == 1 else image.save(path)

    split = dgw.dataset(saved(tmp_path, clean(3, 14), either)).split("all")
    scores = {score.view: score for score in score_views(split, ["files"]).views}
    assert scores[view].flagged
    assert scores[view].classes[0] == "c1"
    assert scores[view].description.startswith(f"100% of the “c1” images {words}")
    assert not scores["camera" if view == "format" else "format"].flagged


def test_columns_are_told_from_labels_and_ids():
    split, rng = clean(2, 100), np.random.default_rng(0)
    labels = split.labels
    scores = columns(
        split,
        hospital=np.where((labels == 1) ^ (rng.random(200) < 0.1), "north", "south"),
        age=["NA", *(rng.normal(50, 5, 200) + 15 * labels).round(3)[1:]],
        weekday=rng.integers(0, 7, 200),
        breed=labels * 3 + rng.integers(0, 3, 200),
        classId=labels,
        name=[f"C{label}" for label in labels],
        row=np.argsort(np.argsort(labels)),
        url=[f"x/{at}" for at in range(200)],
    )
    found = {score.view.split()[1]: score for score in scores.views if score.flagged}
    assert found.keys() == {"hospital", "age", "breed"}
    assert [name for name, score in found.items() if score.may_be_class] == ["breed"]
    assert "finer label" in found["breed"].description
    assert "have hospital = " in found["hospital"].description
    assert scores.untested == {
        **dict.fromkeys(["column classId", "column name"], "it restates the label"),
        **dict.fromkeys(["column row", "column url"], "it is an id"),
    }


def test_bias_labels_are_a_column_even_when_they_match_the_class():
    split = clean()
    (found,) = dgw.check_data((split.images, split.labels, split.labels)).confounds
    assert (found.view, found.strength, found.may_be_class) == ("column bias", 1, False)


def test_the_widest_gap_of_two_classes_is_the_kolmogorov_smirnov_statistic():
    from scipy.stats import ks_2samp

    rng = np.random.default_rng(0)
    for _ in range(10):
        labels = rng.integers(0, 2, 150)
        values = (rng.normal(size=150) + labels).round(1)
        best = rules([Measure(values, "", "")], Sample(labels, np.arange(150)), None)[0]
        expected = ks_2samp(values[labels == 0], values[labels == 1]).statistic
        assert best.gap == pytest.approx(expected, abs=0.0051)


def test_chance_passes_for_a_rule_no_more_often_than_the_risk():
    rng = np.random.default_rng(0)
    sample = Sample(np.arange(400) % 40, np.arange(400))
    trials = [[Measure(rng.random(400) < share, "", "")] for share in np.linspace(0.02, 0.5, 300)]
    assert np.mean([bool(rules(measures, sample, 0.05)) for measures in trials]) <= 0.05


def test_the_command_writes_the_evidence(cli, tmp_path):
    split = clean(3, 14)
    blacken(split, split.labels == 0).images[4] = split.images[1]
    table = saved(tmp_path, split, lambda image, path, _: image.save(path, "PNG"))
    ran = cli(
        "data", "check", "--data", table, "--names", "c0=$rust", "--width", "column", "--json"
    )
    (result,) = json.loads(ran.out)["results"]
    assert result["confounds"][0]["view"] == "corners"
    assert result["confounds"][0]["classes"][0] == "c0"
    listed = (tmp_path / "dgw-out/data-check-set-copies.csv").read_text()
    assert {str(tmp_path / name) for name in ("1.jpg", "4.jpg")} == {
        line.split(",")[2] for line in listed.splitlines()[1:]
    }
    assert Image.open(tmp_path / "dgw-out/data-check-set.png").width > 300
    assert "100% of the “c0” images have black corners" in cli("data", "check", "--data", table).out
    assert cli("data", "check", "--data", table, "--limit", 0).refused("--limit")


def test_the_figure_shows_images_of_the_classes_that_it_names():
    split = clean(3, 14)
    result = dgw.check_data(blacken(split, split.labels == 2)).styled(names={"c2": "rust"})
    strip = result.plot()[0, 0]
    corners = [int(image.get_array()[0, 0].max()) for image in strip.images]
    names = [text.get_text() for text in strip.texts][:8]
    plt.close("all")
    assert [corner == 0 for corner in corners] == [True] * 4 + [False] * 4
    assert [name == "rust" for name in names] == [True] * 4 + [False] * 4


def scenery(detail=True):
    """Pictures that change from left to right, and whose class is their overall hue and detail."""
    rng, labels = np.random.default_rng(0), np.arange(120) % 2
    ramps = rng.uniform(-40, 40, (120, 1, 1, 1)) * np.linspace(-1, 1, 32)
    grain = rng.uniform(4, 16, 120) + 8 * labels * detail
    images = 120 + ramps + rng.normal(size=(120, 1, 32, 32)) * grain[:, None, None, None]
    images = images.repeat(3, axis=1)
    images[:, 1] += (rng.uniform(0, 30, 120) + 22 * labels)[:, None, None]
    return dgw.as_split(images.clip(0, 255).astype(np.uint8), labels)


def test_classes_that_are_whole_pictures_are_no_confound():
    result = dgw.check_data(scenery())
    assert result.confounds == []
    assert "the whole picture is probably the class" in result.summary


def test_a_tint_or_a_stamp_on_whole_pictures_is_still_found():
    assert dgw.check_data(scenery(detail=False)).confounds
    split = scenery()
    assert dgw.check_data(blacken(split, split.labels == 0)).confounds[0].view == "corners"
