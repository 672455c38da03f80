"""The rule by which a repair is judged."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest

import dgw_interp as dgw
from dgw_interp.repairing.judging import Comparison
from dgw_interp.repairing.result import Repair


@pytest.mark.parametrize(
    ("against", "old", "new", "judgement"),
    [
        (5, (1, 0), (0.9, 1), "not judged"),
        (0, (1, 0), (0.5, 0), "harmed"),
        (0, (1, 0), (0.88, 0), "harmed"),
        (40, (1, 0.2), (0.9, 0.8), "helped"),
        (40, (1, 0.5), (1, 0.5), "did not help"),
        (40, (1, 0.2), (0.2, 0.5), "harmed"),
        (10, (1, 0), (0.3, 1), "harmed"),
        (900, (1, 0), (0.6, 0.6), "helped"),
    ],
)
def test_judgement(against, old, new, judgement):
    def predictions(shares):
        sizes = zip((100, against), shares, strict=True)
        return np.concatenate([np.arange(size) >= share * size for size, share in sizes]).astype(
            int
        )

    labels = np.zeros(100 + against, int)
    split = dgw.Split(
        source=np.zeros((len(labels), 3, 1, 1)), labels=labels, class_names=("a", "b")
    )
    flags = np.arange(len(labels)) >= 100
    made = Comparison(split=split, against=flags, old=predictions(old), new=predictions(new))
    assert made.judgement == judgement


def compared(cells, classes=2):
    """From each cell's class, side of the cue, size, and accuracies before and after."""
    rows = [
        (label, against, *((label + (at >= share * size)) % classes for share in shares))
        for label, against, size, *shares in cells
        for at in range(size)
    ]
    labels, against, old, new = np.array(rows).T
    split = dgw.Split(
        source=np.zeros((len(rows), 3, 1, 1)), labels=labels, class_names=tuple("abc"[:classes])
    )
    return Comparison(split=split, against=against > 0, old=old, new=new)


def test_a_coin_does_not_help_where_the_cue_disagrees_just_where_the_original_errs():
    cells = [(k, *rest) for k in (0, 1) for rest in ((0, 216, 1, 0.5), (1, 84, 0, 0.5))]
    assert compared(cells).gain(compared(cells).groups).value == 0
    assert compared(cells).judgement == "harmed"


def test_a_rare_class_counts_as_much_as_a_common_one():
    cells = (0, 0, 400, 1, 0.75), (0, 1, 140, 0.9, 0.75), (1, 0, 45, 0.5, 0.8), (1, 1, 15, 0, 0.8)
    made = compared(cells)
    assert made.after.accuracy < made.before.accuracy - 0.1
    assert made.judgement == "helped"


def test_no_gain_makes_up_for_a_lost_class():
    cells = [(k, *rest) for k in (0, 1) for rest in ((0, 50, 1, 1), (1, 50, 0, 1))]
    assert compared([*cells, (2, 0, 30, 0.8, 0.8)], 3).judgement == "helped"
    assert compared([*cells, (2, 0, 30, 0.8, 0)], 3).judgement == "harmed"
    assert compared([*cells, (2, 0, 100, 0.95, 0.2)], 3).judgement == "harmed"


def test_a_small_loss_is_no_harm_where_the_group_that_gains_is_too_small_to_count():
    cells = [(0, 0, 328, 0.99, 0.89), (0, 1, 40, 0.97, 0.97), (1, 0, 29, 0.76, 0.76)]
    assert compared(cells).judgement == "harmed"
    assert compared([*cells, (1, 1, 3, 0.3, 0.6)]).judgement == "did not help"


def test_a_group_that_is_too_small_to_count_is_named():
    test = compared(
        [(0, 0, 100, 1, 0.9), (0, 1, 40, 0.3, 0.9), (1, 0, 30, 1, 0.9), (1, 1, 4, 0.75, 0)]
    )
    rest = dict.fromkeys(["origin", "original", "attempt", "found", "again"])
    made = Repair(
        removed=("colour",), source="cues", layers="all", validation=test, test=test, **rest
    )
    assert "4 test images of “b”" in made.remarks[0] and "from 75% to 0%" in made.remarks[0]


def test_a_rise_of_the_worst_group_helps_though_the_mean_hardly_moves():
    cells = (0, 0, 200, 0.95, 0.85), (0, 1, 200, 0.85, 0.8), (1, 0, 200, 0.92, 0.82)
    made = compared([*cells, (1, 1, 200, 0.5, 0.76)])
    assert made.gains["mean_over_cue"].low < 0
    assert made.worst_gain.value == pytest.approx(0.26)
    assert made.judgement == "helped"


def test_a_fall_of_the_worst_group_harms_though_the_mean_rises():
    cells = (0, 0, 200, 0.7, 1), (0, 1, 200, 0.7, 1), (1, 0, 200, 0.7, 1), (1, 1, 200, 0.7, 0.45)
    assert compared(cells).judgement == "harmed"


@pytest.mark.parametrize(
    "after", [(0.7, 0.7, 0.7, 0.7), (0.9, 0.6, 0.8, 0.75), (0.9, 0.9, 0.9, 0.6)]
)
def test_the_worst_groups_interval_holds_the_true_rise(after):
    rng, before = np.random.default_rng(0), np.array([0.9, 0.62, 0.9, 0.6])
    made = compared([(k, side, 40, 1, 1) for k in (0, 1) for side in (0, 1)])
    labels, held = made.split.labels, []
    for _ in range(100):
        luck = rng.random(160), rng.random(160)
        luck = luck[0], np.where(rng.random(160) < 0.7, *luck)
        old, new = (
            labels ^ (u > np.repeat(p, 40)) for u, p in zip(luck, (before, after), strict=True)
        )
        gain = replace(made, old=old, new=new).worst_gain
        held.append(gain.low <= min(after) - before.min() <= gain.high)
    assert np.mean(held) >= 0.93


def test_on_images_known_by_heart_harm_is_judged_against_a_plain_refit():
    made = replace(compared([(k, side, 100, 1, 0.8) for k in (0, 1) for side in (0, 1)]), seen=True)
    assert replace(made, control=made.new).judgement == "not judged"
    assert replace(made, control=made.old).judgement == "harmed"


def test_a_loss_on_images_that_all_agree_with_the_cue_stands_until_others_show_a_gain():
    biased = compared([(0, 0, 250, 1, 0.87), (1, 0, 250, 1, 0.87)])
    fair = compared([(k, *rest) for k in (0, 1) for rest in ((0, 50, 1, 0.86), (1, 50, 0, 0.86))])
    tiny = compared([(0, 0, 4, 1, 1), (1, 0, 4, 1, 0.75)])
    assert (biased.judgement, biased.rules_out) == ("harmed", False)
    assert compared([(0, 0, 250, 1, 0.6), (1, 0, 250, 1, 0.6)]).rules_out

    rest = dict.fromkeys(["origin", "original", "attempt", "found", "again"])
    made = partial(Repair, removed=("colour",), source="cues", layers="all", **rest)
    assert made(validation=biased, test=fair).outcome == "helped"
    assert made(validation=biased, test=tiny).outcome == "harmed"
    assert made(validation=tiny, test=tiny).outcome == "not judged"
