"""In which plain ways the field's images differ, and whether predictions go with those."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from dgw_interp.analysis.field.sides import Sides
from dgw_interp.data import Split
from dgw_interp.messages import some
from dgw_interp.stats.intervals import Estimate, rate
from dgw_interp.views.edges import SMALLEST_SIDE, edge_views
from dgw_interp.views.evidence import Rule, Sample, rules
from dgw_interp.views.headers import file_views
from dgw_interp.views.measures import View
from dgw_interp.views.picture import picture_views

IMAGES = 1000
"""The most images of each side that are measured."""
RISK = 0.01
"""A bound on the chance of reporting a shift where there is none."""
_LEAST_SHIFT, _LEAST_CUE_SHIFT, _LEAST_CUE = 0.2, 0.1, 0.5
_FEWEST, _NEIGHBOUR, _USUAL = 10, 3, 0.95


@dataclass(frozen=True, kw_only=True, eq=False)
class Shift:
    """Something that is true of another share of the field's images than of the test images."""

    view: str
    words: str
    """Completes "40% of the images ..."."""
    opposite: str
    """The words for the other images."""
    before: Estimate
    after: Estimate
    visible: bool
    """Whether it is in the pixels, and not only in the files."""
    goes_with: tuple[str, ...] = ()
    """The classes that the model predicts for the test images of which it is true."""
    link: tuple[float, float] | None = None
    """Its share of the test images with those predictions, and of the others."""
    rows: np.ndarray = field(repr=False)
    """The positions, among test and then field images, of those that were measured."""
    holds: np.ndarray = field(repr=False)
    tests: int = field(repr=False)
    """How many test images there are."""

    @property
    def examples(self) -> np.ndarray:
        """The positions of the field images that show the change."""
        showing = self.holds == (self.after.value > self.before.value)
        return self.rows[showing & (self.rows >= self.tests)] - self.tests

    @property
    def test_examples(self) -> np.ndarray:
        """The positions of the test images that differ from those."""
        showing = self.holds != (self.after.value > self.before.value)
        return self.rows[showing & (self.rows < self.tests)]

    @property
    def headline(self) -> str:
        """The shift in a sentence."""
        return (
            f"{self.after.value:.0%} of the field images {self.words}, against "
            f"{self.before.value:.0%} of the test images."
        )

    @property
    def description(self) -> str:
        """The headline, and how predictions go with it."""
        told = self.headline
        if not self.link:
            return told
        return (
            f"{told} The model's predictions go with that: it is true of {self.link[0]:.0%} of the "
            f"test images predicted as {some(self.goes_with, 3)}, and {self.link[1]:.0%} of the "
            "rest."
        )

    def to_dict(self) -> dict[str, Any]:
        """The shift as JSON types."""
        keys = ("view", "words", "description", "visible", "goes_with")
        shares = {"test": self.before.to_dict(), "field": self.after.to_dict()}
        return {key: getattr(self, key) for key in keys} | shares


def shifts_of(sides: Sides, rows: np.ndarray, tests: int) -> tuple[Shift, ...]:
    """At most one for each view: first those that predictions go with, and last those of files.

    `sides` holds those `rows` of `tests` test images followed by the field's.
    """
    views, found = _views(sides), list[tuple[bool, bool, float, int, Shift]]()
    for view, visible in views:
        risk = RISK / (2 * len(views))
        cue = _cue(view, sides, risk)
        if not (rule := cue or _widest(view, sides, risk)):
            continue
        holds = rule.holds(view.measures)
        before, after, _ = sides.compare(holds)
        shift = Shift(
            view=view.name,
            words=view.measures[rule.measure].words(rule.threshold, rule.above),
            opposite=view.measures[rule.measure].words(rule.threshold, not rule.above),
            before=before,
            after=after,
            visible=visible,
            rows=rows,
            holds=holds,
            tests=tests,
        )
        if cue:
            inside, test = np.isin(sides.predictions, cue.classes), ~sides.in_field
            link = float(holds[test & inside].mean()), float(holds[test & ~inside].mean())
            names = tuple(sides.test.class_names[label] for label in cue.classes)
            shift = replace(shift, goes_with=names, link=link)
        found.append((not visible, not cue, -rule.gap, len(found), shift))
    return tuple(each[-1] for each in sorted(found))


def _views(sides: Sides) -> list[tuple[View, bool]]:
    """Each view over the images of both sides, and whether it is of pixels."""
    test, field, found = sides.test, sides.field, []

    def pixels(split: Split) -> list[View]:
        return [*edge_views(split), *picture_views(split)]

    if min(*test.size, *field.size) >= SMALLEST_SIDE:
        for one, other in zip(pixels(test), pixels(field), strict=True):
            measures = [
                replace(first, values=np.concatenate([first.values, second.values]))
                for first, second in zip(one.measures, other.measures, strict=True)
            ]
            if one.name != "sharpness" or test.size == field.size:
                found.append((View(one.name, measures), True))
    if test.paths and field.paths:
        sizes = [x.original_sizes[:] for x in (test, field) if x.original_sizes is not None]
        files = file_views(test.paths + field.paths, np.concatenate(sizes) if sizes[1:] else None)
        found += [(view, False) for view in files if not view.content]
    return found


def _cue(view: View, sides: Sides, risk: float) -> Rule | None:
    """The rule that best tells the predictions on test images apart, if it has shifted."""
    predicted = sides.predictions[~sides.in_field]
    classes = np.flatnonzero(np.bincount(predicted) >= _FEWEST)
    if len(classes) < 2:
        return None
    rows = np.flatnonzero(np.isin(predicted, classes))
    measures = [replace(measure, values=measure.values[rows]) for measure in view.measures]
    sample = Sample(np.searchsorted(classes, predicted[rows]), sides.units[rows])
    rule = next((x for x in rules(measures, sample, risk) if x.least >= _LEAST_CUE), None)
    if rule is None:
        return None
    fall = sides.compare(rule.holds(view.measures), tail=risk / 2)[2]
    shifted = fall.beyond(0) and abs(fall.value) >= _LEAST_CUE_SHIFT
    return replace(rule, classes=classes[rule.classes]) if shifted else None


def _widest(view: View, sides: Sides, risk: float) -> Rule | None:
    sample = Sample(sides.in_field.astype(int), sides.units, sides.weights)
    found = rules(view.measures, sample, risk)
    return next((rule for rule in found if rule.least >= _LEAST_SHIFT), None)


def unfamiliar(sides: Sides, features: np.ndarray) -> Estimate | None:
    """The share of field images that lie further from the test images than 95% of those do.

    The distance is the cosine distance to the third nearest test image of another patient.
    """
    test = ~sides.in_field
    if len(np.unique(sides.units[test])) < 2 / (1 - _USUAL) - 1e-9:
        return None
    unit = features - features[test].mean(axis=0)
    unit /= np.maximum(np.linalg.norm(unit, axis=1, keepdims=True), 1e-12)
    alike = np.where(sides.units[:, None] == sides.units[test], -np.inf, unit @ unit[test].T)
    near = np.partition(alike, -_NEIGHBOUR, axis=1)[:, -_NEIGHBOUR]
    far = near < np.quantile(near[test], 1 - _USUAL)
    return rate(far, groups=sides.groups, where=sides.in_field)
