from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from map_subjects import Latent, digits
from pytest import approx
from scipy.stats import binomtest

from dgw_interp.analysis.shortcut import Evidence, decide, gather
from dgw_interp.metrics import reliance
from dgw_interp.metrics.reliance import Estimate


class Reader(Latent):
    """Predicts from the digit or from the square's colour, with its classes in any order."""

    def __init__(self, reads, order=range(10)):
        super().__init__()
        self.reads, self.order = reads, list(order)

    def logits(self, images, branch="intrinsic"):
        return super().logits(images, self.reads)[:, self.order]


def test_a_model_that_reads_only_the_bias_is_flagged():
    found = gather(Reader("bias"), digits().test)
    assert [e.value for e in (found.gap, found.flip_rate, found.pull)] == approx([1, 1, 1])
    assert decide(found).headline == "Relies heavily on the shortcut"


def test_a_model_that_stores_the_bias_but_ignores_it_is_cleared():
    found = gather(Reader("intrinsic"), digits().test.sample(600))
    assert (found.flip_rate.value, found.pull.value) == (0, 0)
    assert found.probes["bias"].value == 1
    assert found.probes["intrinsic"].value < 0.15
    assert decide(found).outcome == "clear"


@pytest.mark.parametrize("order", [np.roll(range(10), 1), [0] * 10])
def test_a_model_with_another_colour_code_or_one_answer_is_not_cleared(order):
    assert (
        decide(gather(Reader("bias", order), digits().test.sample(400))).outcome == "inconclusive"
    )


def test_without_bias_labels_it_says_what_it_cannot_conclude():
    verdict = decide(gather(Reader("bias"), replace(digits().test.sample(50), bias=None)))
    assert verdict.outcome == "inconclusive"
    assert "neither flag nor clear" in verdict.reason


def between(low, high):
    return Estimate((low + high) / 2, low, high, 100)


@pytest.mark.parametrize(
    ("found", "outcome"),
    [
        ({"gap": between(0.05, 0.2)}, "shortcut"),
        ({"gap": between(0.04, 0.2)}, "inconclusive"),
        ({"gap": between(-0.02, 0.04)}, "clear"),
        ({"gap": between(-0.4, -0.2)}, "inconclusive"),
        ({"gap": between(0, 0.04), "class_gap": between(0.2, 0.4)}, "inconclusive"),
        ({"gap": between(-0.1, 0.1), "pull": between(0, 0.02)}, "clear"),
        ({"gap": between(0.1, 0.2), "pull": between(0, 0.02)}, "inconclusive"),
        ({"gap": between(0.1, 0.2), "pull": between(0.03, 0.08)}, "shortcut"),
        ({"pull": between(0, 0.02), "flip_rate": between(0.3, 0.4)}, "inconclusive"),
        ({}, "inconclusive"),
    ],
)
def test_the_rule(found, outcome):
    evidence = Evidence(accuracy=between(0.8, 0.9), skill=0.7, bias_labels=True, **found)
    assert decide(evidence).outcome == outcome


def table(*cells):
    """Images from rows of class, conflicting, size and accuracy."""
    rows = [(i < n * share, label, against) for label, against, n, share in cells for i in range(n)]
    return map(np.array, zip(*rows, strict=True))


def test_a_hard_class_that_often_conflicts_makes_no_gap():
    cells = (0, False, 900, 1), (0, True, 100, 1), (1, False, 100, 0.5), (1, True, 900, 0.5)
    assert reliance.gap_within_classes(*table(*cells)).value == approx(0)


def test_a_small_class_counts_as_much_as_a_large_one():
    cells = (0, False, 4000, 1), (0, True, 4000, 1), (1, False, 400, 1), (1, True, 100, 0.5)
    assert reliance.gap_within_classes(*table(*cells)).value == approx(0.25)
    gap, label = reliance.clearest_class_gap(*table(*cells))
    assert (gap.value, label) == (0.5, 1)


def test_intervals_cover_the_truth():
    rng, covered = np.random.default_rng(0), []
    labels, bias = np.divmod(np.arange(320) % 16, 4)
    for _ in range(200):
        right = rng.random(320) < np.where(labels == bias, 0.95, 0.75)
        before = rng.random(320) < 0.1
        after = np.where(before, rng.random(320) < 0.8, rng.random(320) < 0.1)
        estimates = {
            0.2: reliance.gap_within_classes(right, labels, labels != bias),
            0.07: reliance.paired_difference(after, before),
            0.75: reliance.worst_group(np.where(right, labels, 9), labels, bias)[0],
        }
        covered.append([found.low <= truth <= found.high for truth, found in estimates.items()])
    gap, paired, worst = np.mean(covered, axis=0)
    assert (gap, paired) == approx((0.95, 0.95), abs=0.04)
    assert worst >= 0.95


@given(st.integers(0, 20), st.integers(0, 20))
def test_one_group_has_the_exact_binomial_interval(right, wrong):
    zeros = np.zeros(right + wrong + 1, int)
    found = reliance.worst_group(np.arange(len(zeros)) >= right, zeros, zeros)[0]
    assert (found.low, found.high) == approx(tuple(binomtest(right, len(zeros)).proportion_ci()))


def test_a_probe_cannot_score_by_memorising_or_beat_the_class_that_gives_the_bias_away():
    rng = np.random.default_rng(0)
    labels = np.arange(400) % 2
    assert reliance.probe(rng.normal(size=(400, 500)), labels).value == approx(0.5, abs=0.1)
    bias = np.where(np.arange(400) < 40, 1 - labels, labels)
    assert reliance.guess_from_class(labels, bias).value == 0.9
    assert reliance.probe(np.eye(2)[labels], bias).value == approx(0.9, abs=0.05)
