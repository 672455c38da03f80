"""From a model's logits on test and field images to what has changed."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np
from scipy.special import softmax

from dgw_interp.analysis.field.result import Change, Drop, FieldComparison
from dgw_interp.analysis.field.shifts import IMAGES, Shift, shifts_of, unfamiliar
from dgw_interp.analysis.field.sides import Sides
from dgw_interp.analysis.result import Origin
from dgw_interp.data import Split
from dgw_interp.errors import DGWError
from dgw_interp.messages import some
from dgw_interp.models.base import Subject
from dgw_interp.stats.intervals import TAIL, Estimate, Flags

if TYPE_CHECKING:
    from dgw_interp.analysis.scores.evaluation import Evaluation

_CLASSES, _VALUES, _FEWEST = 20, 20, 10


def compare(
    subject: Subject, test: Split, field: Split, logits: np.ndarray, scored: "Evaluation | None"
) -> FieldComparison:
    """`logits` are those of the test images and then the field's, which `scored` evaluates."""
    sides = Sides(test, field, logits.argmax(axis=1))
    if not sides.shared.any():
        raise DGWError(
            f"{field.name} has only classes that {test.name} lacks: "
            f"{some(_names(sides, sides.in_field))}. Choose a --split or --data that has them."
        )
    sample, rows = sides.sampled(IMAGES)
    shifts, right = shifts_of(sample, rows, len(test)), sides.predictions == sides.classes
    expected, accuracy, drop = sides.compare(right) if scored else (None, None, None)
    plain = logits.astype(np.float64)
    plain[:, -1] += subject.offset
    sure = softmax(plain, axis=1)[np.arange(len(plain)), sides.predictions]
    test_mean, field_mean = (
        float(np.average(sure, weights=sides.weights * side))
        for side in (~sides.in_field, sides.in_field)
    )
    return FieldComparison(
        origin=Origin.of(subject, field, subject.exact_precision),
        sides=sides,
        evaluation=scored,
        accuracy=accuracy,
        expected=expected,
        drop=drop,
        drops=_drops(sides, right, shifts) if scored else (),
        absent=_names(sides, ~sides.shared & ~sides.in_field),
        untested=_names(sides, ~sides.shared & sides.in_field),
        predicted=_predicted(sides),
        confidence=(test_mean, field_mean),
        unfamiliar=_unfamiliar(subject, sample),
        shifts=shifts,
    )


def _names(sides: Sides, rows: Flags) -> tuple[str, ...]:
    return tuple(sides.test.class_names[label] for label in np.unique(sides.classes[rows]))


def _drops(sides: Sides, right: Flags, shifts: tuple[Shift, ...]) -> tuple[Drop, ...]:
    names, found = sides.test.class_names, []
    for kind, where, rows in _parts(sides, shifts):
        wrong = sides.predictions[rows & ~right]
        mistaken = names[np.bincount(wrong).argmax()] if kind == "class" and len(wrong) else None
        found.append(Drop(kind, where, *sides.compare(right, rows), mistaken))
    return tuple(sorted(found, key=lambda drop: (drop.kind != "class", -drop.drop.value)))


def _parts(sides: Sides, shifts: tuple[Shift, ...]) -> Iterator[tuple[str, str, Flags]]:
    """The field by class, by each column that has few values, and by its first shift."""
    field, usable = sides.field, sides.in_field & sides.shared
    for label in np.unique(sides.classes[usable]):
        yield "class", field.class_names[label], usable & (sides.classes == label)
    parts = []
    for name, cells in field.columns.items():
        values = np.unique(cells := np.asarray(cells, str))
        for value in values if len(values) <= _VALUES else ():
            rows = np.pad(cells == value, (len(sides.test), 0))
            parts.append(("column", f"{name} = {value or '(empty)'}", rows))
    for shift in (one for one in shifts[:1] if one.visible):
        for side, words in ((True, shift.words), (False, shift.opposite)):
            rows = np.isin(np.arange(len(usable)), shift.rows[shift.holds == side])
            parts.append(("cue", f"images that {words}", rows))
    for kind, where, rows in parts:
        if _FEWEST <= (rows & usable).sum() <= usable.sum() - _FEWEST:
            yield kind, where, rows & usable


def _predicted(sides: Sides) -> tuple[Change, ...]:
    """The share of each prediction, for the classes in which it has changed most."""
    field, test = (
        np.bincount(sides.predictions, weights / weights.sum())
        for weights in (sides.weights * sides.in_field, sides.weights * ~sides.in_field)
    )
    classes, found = np.flatnonzero(field + test), []
    for label in classes[np.argsort(-abs(field - test)[classes].round(9), kind="stable")][
        :_CLASSES
    ]:
        before, after, fall = sides.compare(sides.predictions == label, tail=TAIL / len(classes))
        rise = Estimate(-fall.value, -fall.high, -fall.low, fall.images)
        found.append(Change(sides.test.class_names[label], before, after, rise))
    return tuple(found)


def _unfamiliar(subject: Subject, sides: Sides) -> Estimate | None:
    try:
        features = [
            subject.output("features", split.source, exact=True)
            for split in (sides.test, sides.field)
        ]
    except DGWError:  # Not every model's features can be found.
        return None
    return unfamiliar(sides, np.concatenate(features))
