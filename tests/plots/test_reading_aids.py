"""Names on clusters, values in heatmaps and equal-mass bins say what the numbers say."""

import json
from dataclasses import replace
from itertools import combinations

import numpy as np
import pytest
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure
from printed_text import drawn_text, faults
from synthetic_results import results

from dgw_interp import metrics
from dgw_interp.plots.parts import style
from dgw_interp.stats.calibration import reliability
from dgw_interp.stats.probabilities import Predictions
from dgw_interp.study.figures.restored import RESTORERS

MADE = results(10, names=lambda kind, count: tuple(f"{kind}{n}" for n in range(count)))


@pytest.mark.parametrize("width", ["column", "page"])
def test_a_cluster_is_named_where_it_lies_and_scattered_dots_are_not(width):
    rng, labels = np.random.default_rng(0), np.arange(600) % 10
    centres = 10 * np.column_stack([np.cos(np.arange(10)), np.sin(np.arange(10))])
    centres[6:] /= 2
    points = centres[labels] + rng.normal(0, 0.3, (600, 2))
    points[labels == 9] += centres[np.arange(60) % 9] - centres[9]
    result = replace(MADE["embedding"], points={"intrinsic": points}, labels={"class": labels})
    ax = result.plot(figure := Figure(dpi=72), width=width, names={"c0": "$zero"})
    shown = {tag.get_text(): tag.get_position() for tag in ax.texts if tag.get_visible()}
    assert list(shown) == [r"\$zero", *(f"c{n}" for n in range(1, 9))]
    for label, place in enumerate(shown.values()):
        assert np.linalg.norm(centres[:9] - place, axis=1).argmin() == label
    assert faults(figure) == [] and "where its dots cluster" in style.caption_of(figure)


def test_the_palette_has_no_two_close_colours():
    distances = (np.subtract(to_rgb(a), to_rgb(b)) for a, b in combinations(style.PALETTE, 2))
    assert min(map(np.linalg.norm, distances)) > 0.25


def test_a_small_heatmap_prints_its_values_and_a_large_one_does_not():
    result = replace(MADE["cka"], matrix=MADE["cka"].matrix.copy())
    result.matrix[:2, :2] = [[0.999, -0.02], [np.nan, 0.456]]
    ax = result.plot(figure := Figure(dpi=72), layers=["conv1", "bn1"], width="column")
    written = {tag.get_position(): tag.get_text() for tag in ax.texts if tag in drawn_text(figure)}
    assert written == {(0.5, 0.5): "1", (1.5, 0.5): ".00", (1.5, 1.5): ".46"}
    assert not result.plot(Figure(dpi=40)).texts


def calibrated(margins, **options):
    labels = (np.random.default_rng(0).random(len(margins)) < 0.8).astype(int)
    logits = np.column_stack([np.zeros_like(margins), margins])
    raw = {"all": reliability(Predictions.of(labels, logits), resamples=0)}
    first = MADE["reliability"].results[0]
    return replace(first, raw=raw, scaled={}, temperature=None, **options), logits, labels


def dots(result):
    ax = np.ravel(result.plot(figure := Figure(dpi=40)))[0]
    return ax.lines[1].get_xydata(), style.caption_of(figure)


def test_confidences_in_one_bin_are_drawn_in_bins_of_equal_mass():
    margins = np.linspace(3, 8, 600)
    result, logits, labels = calibrated(margins)
    drawn, caption = dots(result)
    wanted = [(1 / (1 + np.exp(-margins))).reshape(15, 40).mean(1), labels.reshape(15, 40).mean(1)]
    assert drawn == pytest.approx(np.column_stack(wanted)) and "equal-mass bins" in caption
    error = metrics.equal_mass_calibration_error(logits=logits, labels=labels)
    assert np.abs(np.diff(drawn)).mean() == pytest.approx(error)
    assert len(dots(replace(result, binning="equal-width"))[0]) == 1
    stored = json.loads(json.dumps({"results": [result.to_dict()]}))
    assert dots(RESTORERS["calibration"](stored, ["m"], {}, None))[0] == pytest.approx(drawn)


def test_spread_confidences_keep_equal_widths_and_small_bins_are_joined_when_asked():
    margins = np.linspace(0.01, 3, 150)
    assert "equal-width bins" in dots(calibrated(margins)[0])[1]
    result, _, labels = calibrated(margins, binning="equal-mass")
    sizes = [20] * 6 + [30]
    assert np.average(dots(result)[0][:, 1], weights=sizes) == pytest.approx(labels.mean())
