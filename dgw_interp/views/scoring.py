"""How strongly each view of a split gives its classes away."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from dgw_interp.data import Split
from dgw_interp.data.split import UNLABELLED
from dgw_interp.messages import some
from dgw_interp.views.columns import column_views
from dgw_interp.views.edges import SMALLEST_SIDE, edge_views
from dgw_interp.views.evidence import Rule, Sample, guesses, rules
from dgw_interp.views.headers import FILE_VIEWS, file_views
from dgw_interp.views.measures import Measure, View

KINDS = ("edges", "files", "columns")
FEWEST_IN_CLASS = 10
RISK = 0.01
"""A bound on the chance that any view is flagged when none has to do with the class."""
CONTENT_LIMIT, RECORD_LIMIT = 0.5, 0.25
"""The strength that the whole of a view's 95% interval must reach to be a confound.

Any photograph's surroundings hint at its subject, so pixels must get halfway from guessing to
certainty. A file's format or a table's column has no such excuse, and needs half of that.
"""
_CLEARER = 0.1
_FILLS_THE_IMAGE = (
    "The middle of the images differs in the same way, so it is either the class itself (ripe "
    "fruit is red) or the look of a place or device."
)
_IS_THE_SUBJECT = "That is far clearer in the middle of the images, so it is probably the subject."
_IS_THE_SCENE = (
    "These images have no subject in the middle, and their classes differ there too, in both hue "
    "and detail, so the whole picture is probably the class. Check that they share a source."
)


class Difference(NamedTuple):
    """Something that is true of more images in some classes than in the others."""

    classes: list[str]
    others: list[str]
    words: str
    share: float
    share_of_others: float

    def told(self, name: Callable[[str], str] = str) -> str:
        """The difference as a sentence, with each class called `name(class)`."""
        own, rest = ([*map(name, side)] for side in (self.classes, self.others))
        these, others = _images_of(own), _images_of(rest) if len(rest) == 1 else "the others"
        return (
            f"{self.share:.0%} of {these} {self.words}, and {self.share_of_others:.0%} of {others}."
        )


def _images_of(classes: list[str]) -> str:
    names = [f"“{name}”" for name in classes]
    return f"the images of {some(names, 3)}" if names[1:] else f"the {names[0]} images"


@dataclass(frozen=True, kw_only=True, eq=False)
class ViewScore:
    """What one view tells of the class."""

    view: str
    strength: float = 0.0
    """From 0, for guessing, to 1, for telling `classes` from the others without a mistake."""
    limit: float
    flagged: bool = False
    classes: list[str] = field(default_factory=list)
    """The classes that it gives away, starting with those that are described."""
    evidence: str = "classifier"
    """`classifier` if the strength is a cross-validated one's, or `counts` if one measure's."""
    accuracy: float = 0.0
    """The classifier's balanced accuracy over all classes, scaled so that guessing is 0."""
    difference: Difference | None = field(default=None, repr=False)
    caution: str = ""
    """Why what differs may be the class itself."""
    shown: dict[int, str] = field(default_factory=dict, repr=False)
    """Each image's value in a word or two, by its position in the split."""
    marked: list[int] = field(default_factory=list, repr=False)
    """The positions of the images of which `difference` is true."""

    @property
    def description(self) -> str:
        """What differs between the classes, in words. Empty if nothing clearly does."""
        return f"{self.difference.told()} {self.caution}".strip() if self.difference else ""

    @property
    def may_be_class(self) -> bool:
        """Whether what differs may be the class itself."""
        return bool(self.caution)

    @property
    def finding(self) -> str:
        """The verdict on the view, in a few words."""
        if self.flagged:
            return "confound, or the class itself" if self.caution else "confound"
        if self.caution:
            return "the class itself"
        return "below the limit" if self.strength < self.limit else "unclear"

    def to_dict(self) -> dict[str, Any]:
        """The score as JSON types."""
        keys = "view classes strength description may_be_class finding limit evidence accuracy"
        return {key: getattr(self, key) for key in keys.split()}


@dataclass(frozen=True)
class Scores:
    """The views of a split, with flagged ones first and then by strength."""

    views: tuple[ViewScore, ...]
    untested: dict[str, str]
    """Why each thing was left out."""
    images: int = 0


def score_views(split: Split, kinds: Collection[str] = KINDS) -> Scores:
    """Score those `kinds` of view on all the images of `split`. Only `edges` reads pixels.

    Images that share a number in `group_ids` are never on both sides of a fold, and count as one.
    """
    groups = np.arange(len(split)) if split.group_ids is None else split.group_ids
    groups = np.unique(np.where(groups < 0, -1 - np.arange(len(split)), groups), False, True)[1]
    worth = np.bincount(split.labels, Sample(split.labels, groups).weights).round()
    classes = np.flatnonzero(worth >= FEWEST_IN_CLASS)
    few = f"{FEWEST_IN_CLASS} independent images"
    if len(classes) < 2:
        lack = "the images have no labels" if split.class_names == UNLABELLED else ""
        return Scores((), {"confounds": lack or f"fewer than two classes have {few}"})
    untested = {}
    if small := [name for at, name in enumerate(split.class_names) if at not in classes]:
        untested[f"the class{'es' * (len(small) > 1)} {some(small, 3)}"] = f"fewer than {few}"
    rows = np.flatnonzero(np.isin(split.labels, classes))
    kept = split.take(rows) if len(rows) < len(split) else split
    views, left_out = _views(kept, kinds)
    sample = Sample(np.searchsorted(classes, kept.labels), groups[rows])
    names, risk = np.array(split.class_names, object)[classes], RISK / (2 * max(len(views), 1))
    scene, scores = _scene(views, sample, risk), []
    for view in views:
        score = _score(view, sample, names, risk, scene if view.content else ())
        shown = dict(zip(rows.tolist(), view.shown, strict=False))
        scores.append(replace(score, shown=shown, marked=rows[score.marked].tolist()))
    scores.sort(key=lambda score: (not score.flagged, -score.strength, score.may_be_class))
    return Scores(tuple(scores), untested | left_out, len(rows))


def _views(split: Split, kinds: Collection[str]) -> tuple[list[View], dict[str, str]]:
    views, untested = [], {}
    if "edges" in kinds and min(split.size) < SMALLEST_SIDE:
        untested["corners and border"] = f"the images are under {SMALLEST_SIDE} pixels a side"
    elif "edges" in kinds:
        views += edge_views(split)
    if "files" in kinds and not split.paths:
        untested[", ".join(FILE_VIEWS)] = "the images are not read straight from files"
    elif "files" in kinds:
        sizes = split.original_sizes
        views += file_views(split.paths, None if sizes is None else sizes[:])
    if "columns" in kinds:
        columns, left_out = column_views(split)
        views, untested = views + columns, untested | left_out
    return views, untested


def _scene(views: list[View], sample: Sample, risk: float) -> Sequence[Measure]:
    """The measures of the middle, if the classes are whole pictures such as forest and sea.

    Those have no subject for the edge to surround. A device alone changes hue or detail, and
    seldom both.
    """
    middle = next((view.middle for view in reversed(views) if view.scenery), ())
    found = (rule for rule in rules(middle, sample, risk) if rule.gap >= CONTENT_LIMIT)
    return middle if {middle[rule.measure].quality for rule in found} >= {"hue", "contrast"} else ()


def _beyond_scene(rule: Rule, scene: Sequence[Measure], sample: Sample) -> bool:
    """Whether it is far clearer than anything in the middle, as a stamp on a landscape is."""
    sides = Sample(np.isin(sample.labels, rule.classes).astype(int), sample.groups)
    return _far_clearer(rule.gap, max((x.gap for x in rules(scene, sides, None)), default=0))


def _far_clearer(gap: float, other: float) -> bool:
    return gap - other > max((1 - other) / 2, _CLEARER)


def _score(
    view: View, sample: Sample, names: np.ndarray, risk: float, scene: Sequence[Measure]
) -> ViewScore:
    limit = CONTENT_LIMIT if view.content else RECORD_LIMIT
    score = ViewScore(view=view.name, limit=limit)
    if not any(np.ptp(measure.values.astype(float)) for measure in view.measures):
        return score
    guessed = guesses(view.measures, sample, risk)
    found = rules(view.measures, sample, risk, exclusive=view.content)
    subjects, cues = _subjects_and_cues(view, [x for x in found if x.gap >= limit], sample)
    if scene:
        own = [rule for rule in cues if not _beyond_scene(rule, scene, sample)]
        subjects, cues = own + subjects, [rule for rule in cues if rule not in own]
    sure = [rule for rule in cues if rule.least >= limit]
    # Where subjects reach the edge, a classifier's success says nothing of their surroundings.
    together = guessed.least >= limit and not (subjects or scene)
    flagged = bool(sure or together)
    telling = sure or cues or subjects
    gap = next((rule.gap for rule in telling or found), 0)
    counted = gap > guessed.strength or bool(telling and not together)
    score = replace(
        score,
        strength=gap if counted else guessed.strength,
        evidence="counts" if counted else "classifier",
        accuracy=guessed.strength,
        flagged=flagged,
    )
    if not (telling or (guessed.least and guessed.strength >= limit)):
        return score
    rule = (telling or rules(view.measures, sample, None))[0]
    caution = _FILLS_THE_IMAGE if _fills(view, rule, sample) else view.caution
    if not flagged:
        caution = "" if cues else _IS_THE_SCENE if scene else _IS_THE_SUBJECT * bool(subjects)
    given = [at for at in np.argsort(-guessed.by_class) if guessed.by_class[at] >= limit]
    classes = dict.fromkeys([*rule.classes, *(given if together else ())])
    return replace(
        score,
        classes=names[list(classes)].tolist(),
        difference=_difference(view, rule, sample, names),
        caution=caution,
        marked=np.flatnonzero(rule.holds(view.measures)).tolist(),
    )


def _subjects_and_cues(
    view: View, found: list[Rule], sample: Sample
) -> tuple[list[Rule], list[Rule]]:
    """The rules that only see a subject reaching the edge, as a heap of tomatoes does; the rest.

    The subject is then far clearer in the middle, where even the class's best rule makes under
    half as many mistakes. The look of a place or a device is no clearer there.
    """
    filling = [rule for rule in found if _fills(view, rule, sample)]
    best = {rule.classes[0]: rule for rule in sorted(filling, key=lambda rule: rule.gap)}
    reaching = [
        at for at, rule in best.items() if _far_clearer(_middle_gap(view, rule, sample), rule.gap)
    ]
    subjects = [rule for rule in filling if rule.classes[0] in reaching]
    return subjects, [rule for rule in found if rule not in subjects]


def _fills(view: View, rule: Rule, sample: Sample) -> bool:
    return _middle_gap(view, rule, sample) >= 2 / 3 * rule.gap


def _middle_gap(view: View, rule: Rule, sample: Sample) -> float:
    """The gap between the same classes, on the same side of the same measure, in the middle."""
    if not view.middle:
        return 0
    sides = Sample(np.isin(sample.labels, rule.classes).astype(int), sample.groups)
    found = rules([view.middle[rule.measure]], sides, None)
    return max((x.gap for x in found if x.above == rule.above and 1 in x.classes), default=0)


def _difference(view: View, rule: Rule, sample: Sample, names: np.ndarray) -> Difference:
    holds, inside = rule.holds(view.measures), np.isin(sample.labels, rule.classes)
    return Difference(
        names[rule.classes].tolist(),
        np.delete(names, rule.classes).tolist(),
        view.measures[rule.measure].words(rule.threshold, rule.above),
        float(holds[inside].mean()),
        float(holds[~inside].mean()),
    )
