"""What `eval --field` finds."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from dgw_interp.analysis.field.shifts import Shift
from dgw_interp.analysis.field.sides import Sides
from dgw_interp.analysis.result import Origin, Result, with_origin
from dgw_interp.data import Split
from dgw_interp.files import plain
from dgw_interp.messages import some
from dgw_interp.stats.intervals import Estimate

if TYPE_CHECKING:
    from dgw_interp.analysis.scores.evaluation import Evaluation
    from dgw_interp.plots.parts.style import Target

_ROWS = 8
_UNFAMILIAR = 0.15
"""The share of unfamiliar field images that counts: three times what is usual."""


class Drop(NamedTuple):
    """The accuracy on a part of the field, against that on test images of the same classes."""

    kind: str
    """`class`, `column` or `cue`."""
    where: str
    before: Estimate
    after: Estimate
    drop: Estimate
    mistaken_for: str | None
    """For a class, its commonest wrong prediction."""


class Change(NamedTuple):
    """The share of images that are predicted as one class."""

    words: str
    before: Estimate
    after: Estimate
    change: Estimate
    """The intervals of all the classes' changes hold together."""


def _as_json(values: dict[str, Any]) -> dict[str, Any]:
    names = {"before": "test", "after": "field", "words": "class"}
    return {
        names.get(key, key): x.to_dict() if isinstance(x, Estimate) else x
        for key, x in values.items()
    }


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class FieldComparison(Result):
    """Field images against test images. With labels, those get the field's mix of classes."""

    origin: Origin
    sides: Sides
    evaluation: "Evaluation | None"
    """Of the field. It is None without labels, as are the next three."""
    accuracy: Estimate | None
    """On the field's images of the classes that the test images have too."""
    expected: Estimate | None
    """The accuracy on the test images, at that mix of classes."""
    drop: Estimate | None
    drops: tuple[Drop, ...]
    """The classes and then the other parts of the field, each from the largest drop."""
    absent: tuple[str, ...]
    """The classes that the field lacks."""
    untested: tuple[str, ...]
    """The field's classes that the test images lack."""
    predicted: tuple[Change, ...]
    confidence: tuple[float, float]
    """The mean probability of the prediction, on test images and in the field."""
    unfamiliar: Estimate | None
    """The share of field images far from the test images in the model's features; 5% is usual."""
    shifts: tuple[Shift, ...]

    @property
    def stem(self) -> str:
        return f"eval-{self.origin.subject}-field"

    @property
    def split(self) -> Split:
        """The field's images."""
        return self.sides.field

    @property
    def predictions(self) -> np.ndarray:
        """The class predicted for each of them."""
        return self.sides.predictions[self.sides.in_field]

    @property
    def labelled(self) -> bool:
        """Whether the field has labels."""
        return self.evaluation is not None

    @property
    def images(self) -> int:
        """How many the field has."""
        return len(self.split)

    @property
    def looks_unfamiliar(self) -> bool:
        """Whether surely far more of its images than usual lie far from the test images."""
        return bool(self.unfamiliar and self.unfamiliar.low > _UNFAMILIAR)

    @property
    def summary(self) -> str:
        """What has changed, and what to do next."""
        told = [*(self._cost() if self.labelled else self._predictions()), *self._shifted()]
        return " ".join([*told, self._advice()]).strip()

    def _cost(self) -> list[str]:
        assert self.accuracy and self.expected and self.drop
        drop, points = self.drop, 100 * abs(self.drop.value)
        low, high = sorted(100 * abs(end) for end in drop.interval)
        size = f"of {points:.0f} points (95% interval {low:.0f} to {high:.0f})"
        verdict = f"a drop {size}" if drop.low > 0 else f"a rise {size}"
        if not (drop.low > 0 or drop.high < 0):
            verdict = (
                f"no clear change, though a drop of up to {100 * drop.high:.0f} points is possible"
            )
        told = [
            f"Accuracy is {self.accuracy.value:.0%} on {self.accuracy.images:,} field images, "
            f"against {self.expected.value:.0%} on test images with the same mix of classes: "
            f"{verdict}."
        ]
        classes = [one for one in self.drops if one.kind == "class"]
        worst = max(classes, key=lambda one: one.drop.low)
        if classes[1:] and worst.drop.low > 0:
            told.append(
                f"The clearest loss is in {worst.where}, from {worst.before.value:.0%} to "
                f"{worst.after.value:.0%}, which is most often mistaken for {worst.mistaken_for}."
            )
        if self.absent:
            told.append(f"The field has no images of {some(self.absent, 3)}.")
        if self.untested:
            told.append(f"With no test images, {some(self.untested, 3)} could not be compared.")
        return told

    def _predictions(self) -> list[str]:
        told = [f"The {self.images:,} field images have no labels, so their accuracy is unknown."]
        if not (changed := [one for one in self.predicted if one.change.beyond(0)]):
            return [*told, "The shares of the model's predictions show no clear change."]
        first = changed[0]
        return [
            *told,
            f"The model predicts {first.words} for {first.after.value:.0%} of them, against "
            f"{first.before.value:.0%} of the test images; the classes themselves may be more or "
            "less common there.",
        ]

    def _shifted(self) -> list[str]:
        told = [shift.description for shift in self.shifts[:1]]
        if self.unfamiliar and self.looks_unfamiliar:
            told.append(
                f"In the model's features, {self.unfamiliar.value:.0%} of the field images lie far "
                "from the test images, where 5% would be usual."
            )
        return told or ["No shift in the images was clear, in the few ways that were measured."]

    def _advice(self) -> str:
        if self.drop is None:
            return "To learn the accuracy, label about 100 of them, chosen at random."
        return "Add labelled field images to training, as `repair --field` does." * (
            self.drop.low > 0
        )

    def to_dict(self) -> dict[str, Any]:
        keys = ("labelled", "summary", "accuracy", "expected", "drop", "absent", "untested")
        numbers = _as_json({key: getattr(self, key) for key in (*keys, "unfamiliar")}) | {
            "drops": [_as_json(drop._asdict()) for drop in self.drops],
            "predicted": [_as_json(change._asdict()) for change in self.predicted],
            "confidence": dict(zip(("test", "field"), self.confidence, strict=True)),
            "shifts": [shift.to_dict() for shift in self.shifts],
            "evaluation": self.evaluation and self.evaluation.to_dict(),
        }
        return plain(self.origin.to_dict() | numbers)

    def _rows(self) -> list[dict[str, Any]]:
        return with_origin(self.origin, self.to_dict()["drops" if self.labelled else "predicted"])

    def _names(self) -> set[str]:
        return self.origin.names | set(self.sides.test.class_names)

    def plot(self, ax: "Target" = None) -> Any:
        """Examples of the first shift; accuracy or predictions by class; and each shift's size."""
        from dgw_interp.plots import changes, confounds, field

        def row(name: str, *both: Estimate) -> changes.Change:
            before, after = ((one.value, one.low, one.high) for one in both)
            return changes.Change(name, before, after)

        def examples(split: Split, rows: np.ndarray, words: str) -> list[confounds.Example]:
            one = split.take(np.random.default_rng(0).permutation(rows)[: confounds.EXAMPLES])
            tiles = zip(one.images.transpose(0, 2, 3, 1), one.aspects, strict=True)
            return [confounds.Example(tile, words, float(aspect)) for tile, aspect in tiles]

        name, strip = self.look.name, None
        rows = [row(name(one.words), one.before, one.after) for one in self.predicted]
        if self.expected and self.accuracy:
            rows = [row("All", self.expected, self.accuracy)]
            rows += [row(name(x.where), x.before, x.after) for x in self.drops if x.kind == "class"]
        for shift in self.shifts[:1]:
            these = examples(self.split, shift.examples, "field")
            others = examples(self.sides.test, shift.test_examples, "test")
            strip = confounds.Strip(shift.view, shift.headline, these, others)
        return field.draw(
            ax,
            self.look,
            strip=strip,
            classes=rows[:_ROWS],
            more=max(len(rows) - _ROWS, 0),
            shifts=[
                row(x.words.partition(" (")[0], x.before, x.after) for x in self.shifts[:_ROWS]
            ],
            labelled=self.labelled,
            title=f"{self.origin.renamed(self.look).label} in the field",
        )
