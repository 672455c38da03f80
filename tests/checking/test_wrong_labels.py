import csv
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image
from sklearn.linear_model import Ridge

import dgw_interp as dgw
from dgw_interp.stats.label_noise import LeftOut


def blobs(classes=3, count=240, wrong=12, apart=6):
    """A split of blank images whose first labels are `wrong`, and features of the true classes."""
    rng, truth = np.random.default_rng(0), np.arange(count) % classes
    features = rng.normal(size=(count, 40)) + apart * np.eye(40)[truth]
    labels = (truth + (np.arange(count) < wrong)) % classes
    return dgw.as_split(np.zeros((count, 3, 8, 8), np.uint8), labels), features


def rows(doubts):
    return sorted(doubt.row for doubt in doubts)


def test_leaving_a_group_out_equals_refitting_without_it():
    rng = np.random.default_rng(0)
    features, targets, groups = (
        rng.normal(size=(30, 6)),
        rng.random((30, 2)),
        rng.integers(9, size=30),
    )
    found, design = LeftOut(features, groups, 2)(targets), np.c_[features, np.full(30, 0.5)]
    for held in (groups == group for group in set(groups)):
        fit = Ridge(2, fit_intercept=False).fit(design[~held], targets[~held])
        assert found[held] == pytest.approx(fit.predict(design[held]))


@pytest.mark.parametrize("classes", [2, 3, 20])
def test_flipped_labels_are_found_with_their_true_class(classes):
    found = dgw.wrong_labels(*blobs(classes, apart=8))
    assert sorted(found.ranking[:12]) == list(range(12))
    assert 10 <= len(found.suspects) <= 12
    assert all(int(one.suggested) == one.row % classes for one in found.suspects)


@pytest.mark.parametrize("apart", [0, 2, 8])
def test_right_labels_raise_no_alarm_however_hard_the_classes(apart):
    assert len(dgw.wrong_labels(*blobs(wrong=0, apart=apart)).suspects) <= 1


@pytest.mark.parametrize("known_by", ["bias", "edge", "keep"])
def test_images_that_contradict_a_shortcut_are_kept_even_if_the_features_follow_it(known_by):
    split, features = blobs(apart=8)
    cue, keep = np.arange(240) % 3, np.arange(240) < 12 if known_by == "keep" else None
    if known_by == "bias":
        split = dgw.as_split(split, bias=cue, aligned_bias=(0, 1, 2))
    if known_by == "edge":
        split.images[np.arange(240), cue] = 200
    found = dgw.wrong_labels(split, features, keep=keep)
    assert (found.suspects, rows(found.rare)) == ((), list(range(12)))
    assert "keep it" in found.summary


def test_a_wrong_label_is_told_from_a_conflicting_image():
    split, features = blobs(2, 400, apart=8)
    bias = (np.arange(400) + (np.arange(400) >= 360)) % 2
    features[:, -1] += 4 * bias
    found = dgw.wrong_labels(dgw.as_split(split, bias=bias, aligned_bias=(0, 1)), features)
    assert rows(found.suspects) == list(range(12))


def test_a_patients_images_do_not_vouch_for_each_other():
    split, features = blobs(count=90, wrong=3, apart=8)
    each = np.arange(90).repeat(6)
    found = dgw.wrong_labels(replace(split.take(each), group_ids=each), features[each])
    assert rows(found.suspects) == list(range(18))


def test_what_cannot_be_tested_is_said_or_refused():
    split, features = blobs(wrong=0)
    few = np.flatnonzero((split.labels < 2) | (np.arange(240) < 9))
    assert "Not tested: 2 (fewer than 5" in dgw.wrong_labels(split.take(few), features[few]).summary
    assert "No wrong labels were sought" in dgw.wrong_labels(split.images, features).summary
    for bad in (features[1:], features * np.nan):
        with pytest.raises(dgw.DGWError, match="features"):
            dgw.wrong_labels(split, bad)


def test_the_command_lists_and_draws_them(cli, tmp_path):
    from tiny_backbones import save_vit

    rng, lines = np.random.default_rng(0), ["path,label,split"]
    for at in range(80):
        pixels = rng.integers(100, 140, (32, 32, 3), dtype=np.uint8)
        pixels[5:27, 5:27] = rng.integers(0, 60, (22, 22, 3)) + 190 * np.eye(3)[at % 2]
        Image.fromarray(pixels).save(tmp_path / f"{at}.png")
        label, part = "ab"[(at + (at in (3, 70))) % 2], "test" if at >= 60 else "train"
        lines.append(f"{at}.png,${label},{part}")
    (tmp_path / "set.csv").write_text("\n".join(lines))
    assert "need a --backbone" in cli("data", "check", "--data", "set.csv").out
    ran = cli("data", "check", "--data", "set.csv", "--backbone", save_vit(tmp_path / "vit"))
    assert "Likely wrong labels: 2 of 80" in ran.out, ran.out + ran.err
    with (tmp_path / "dgw-out/data-check-set-labels.csv").open() as file:
        listed = {row["path"]: (row["split"], row["suggested"]) for row in csv.DictReader(file)}
    assert listed[str(tmp_path / "70.png")] == ("test", "$a")
    assert (tmp_path / "dgw-out/data-check-set-labels.png").exists()
