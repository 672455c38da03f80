"""A model that fails one class, or is scored on copies, gets no green card and no pass."""

import numpy as np
import pytest
import torch

import dgw_interp as dgw

FINE = "No reason was found to hold it back."


class Told(torch.nn.Module):
    """Answers as its first pixel tells it to."""

    def __init__(self, column=0, classes=2):
        super().__init__()
        self.column, self.classes = column, classes

    def forward(self, images):
        return -((images[:, 0, 0, self.column, None] * 255 / 50 - torch.arange(self.classes)) ** 2)


def drawn(cells, classes=2, seed=0, side=8):
    """Each cell has a class, a bias value or None, a size, and each model's count of mistakes."""
    labels, bias = (np.repeat([c[at] for c in cells], [c[2] for c in cells]) for at in (0, 1))
    images = np.random.default_rng(seed).integers(1, 255, (len(labels), 3, side, side), np.uint8)
    for column in range(len(cells[0]) - 3):
        wrong = np.concatenate([np.arange(cell[2]) < cell[3 + column] for cell in cells])
        images[:, 0, 0, column] = 50 * ((labels + wrong) % classes)
    split = dgw.as_split(images, labels, class_names=["well", "sick", "other"][:classes])
    if bias[0] is None:
        return split
    return split.with_bias(values=bias, names=("in", "out"), aligned=(0, 1, 0)[:classes])


def audit(data, column=0, classes=2, analyses=(), **options):
    model = dgw.wrap(Told(column, classes), mean=0, std=1)
    return dgw.audit(model, data, analyses=analyses, **options)


GOOD = [(label, place, 600, 6) for label in (0, 1) for place in (0, 1)]


@pytest.mark.parametrize(
    "cells",
    [
        [(0, None, 900, 270, 225), (1, None, 100, 1, 28)],
        [(0, 0, 500, 10, 10), (0, 1, 500, 400, 250), (1, 1, 100, 2, 75), (1, 0, 100, 30, 30)],
    ],
)
def test_a_gain_in_the_worst_group_excuses_no_collapse_elsewhere(cells, tmp_path):
    split = drawn(cells)
    stored = audit(split).save_figures(tmp_path)[0]
    assert any("sick" in line for line in audit(split, 1, baseline=stored).failures)


def test_a_loss_that_a_repair_excuses_is_named(tmp_path):
    split = drawn([(k, b, 200, *((2, 30) if k == b else (120, 30))) for k, b, *_ in GOOD])
    (check,) = audit(split, 1, baseline=audit(split).save_figures(tmp_path)[0]).checks
    assert check.outcome == "passed" and "from the baseline's 99.0% to 85.0%" in check[2]


def test_a_rare_class_that_fails_in_the_field_is_on_the_first_screen_and_fails_the_gate():
    field = drawn([(0, None, 1000, 10), (1, None, 40, 40)], seed=1)
    assert audit(drawn(GOOD)).models[0].brief.answer == FINE
    report = audit(drawn(GOOD), field=field, min_worst_group=0.9)
    brief = report.models[0].brief
    assert brief.answer != FINE and "“sick” falls from 99% to 0%" in brief.reason
    assert (brief.accuracies[-1].images, brief.accuracies[-1].estimate.value) == (40, 0)
    assert "in the field" in report.failures[0]


def test_the_fields_accuracy_counts_classes_that_the_test_images_lack():
    field = drawn([(0, None, 100, 0), (1, None, 100, 0), (2, None, 100, 100)], 3, seed=1)
    brief = audit(drawn(GOOD, 3), classes=3, field=field).models[0].brief
    (row,) = (row for row in brief.accuracies if row.name == "In the field")
    assert row.estimate.value == pytest.approx(2 / 3) and "“other”" in brief.reason


@pytest.mark.filterwarnings("ignore:.*aligned")
def test_balanced_images_are_given_no_sides_and_the_weak_groups_are_to_be_collected(tmp_path):
    known = drawn([(k, b, 200, *((2, 30) if k == b else (100, 30))) for k, b, *_ in GOOD])
    split = dgw.as_split(known.images, known.labels, known.bias, class_names=known.class_names)
    report = audit(split)
    (model,) = report.models
    assert [row.kind for row in model.brief.accuracies] == ["all", "worst group"]
    assert {action.group for action in model.actions} == {
        "“well” images with “1”",
        "“sick” images with “0”",
    }
    assert model.brief.certainty[0].startswith("Real images were compared")
    assert audit(split, 1, baseline=report.save_figures(tmp_path)[0]).failures == []


def test_a_missed_limit_and_a_class_at_chance_are_reasons():
    assert audit(drawn(GOOD), min_accuracy=0.999).models[0].brief.answer != FINE
    never = drawn([*GOOD, (2, 0, 600, 600), (2, 1, 600, 600)], 3)
    assert "guessing on “other” images" in audit(never, classes=3).models[0].brief.reason


def test_the_worst_group_cannot_be_measured_without_one_of_the_classes():
    with pytest.raises(dgw.DGWError, match="there are no “other”"):
        audit(drawn(GOOD, 3), classes=3, min_worst_group=0.9)


@pytest.mark.parametrize(("wrong", "name"), [(9, "Lowest: “other”"), (1, "Lowest of the larger")])
def test_a_small_group_is_never_hidden_under_the_lowest(wrong, name):
    split = drawn([(0, None, 200, 4), (1, None, 200, 2), (2, None, 9, wrong)], 3)
    assert audit(split, classes=3).models[0].brief.accuracies[-1].name.startswith(name)


@pytest.mark.filterwarnings("ignore:.*copies of training images")
def test_near_copies_of_training_images_pass_no_gate():
    train, other = (drawn([(0, None, 60, 0), (1, None, 60, 0)], 2, seed, 32) for seed in (0, 1))
    copies = dgw.as_split(train.images + 1, train.labels, class_names=train.class_names)
    options = {"analyses": "data-check", "min_accuracy": 0.9}
    validation = drawn([(0, None, 5, 0), (1, None, 5, 0)], 2, 2, 32)
    assert audit(dgw.make_dataset(train, validation, other), **options).failures == []
    with pytest.raises(dgw.DGWError, match="120 of the split's 120 are copies"):
        audit(dgw.make_dataset(train, validation, copies), **options)
    images = np.concatenate([copies.images[:2], other.images[2:]])
    two = dgw.as_split(images, other.labels, class_names=train.class_names)
    assert audit(dgw.make_dataset(train, validation, two), limit=60, **options).failures == []
