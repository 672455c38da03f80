"""Likely wrong labels, told apart from rare images that contradict a shortcut."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit
from scipy.stats import rankdata

from dgw_interp.data import Split
from dgw_interp.data.read.arrays import to_split
from dgw_interp.errors import DGWError
from dgw_interp.messages import some
from dgw_interp.stats.arrays import Array, as_array
from dgw_interp.stats.label_noise import Opinion, opinion
from dgw_interp.views.edges import SMALLEST_SIDE, edge_views
from dgw_interp.views.headers import file_views

FEWEST_IN_CLASS = 5
MOST_CELLS = 10**7
"""The limit of images times classes."""
_TELLING = np.log(3)
"""A cue that is three times as likely in another class points to that class."""
_ALIKE = 0.25
_CUE_LANDMARKS = 200


class Doubt(NamedTuple):
    """An image that looks like another class than its label."""

    row: int
    """Its position in the result's `split`."""
    path: str
    split: str
    label: str
    suggested: str
    probability: float
    """That the label is wrong, once what any shortcut says is taken out."""


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class LabelCheck:
    """The images whose labels the other images speak against."""

    split: Split
    suspects: tuple[Doubt, ...] = ()
    """The likely wrong labels, from the clearest."""
    rare: tuple[Doubt, ...] = ()
    """Images that may look like another class only because a shortcut points to it."""
    ranking: np.ndarray
    """The position of every tested image, from the least like its label. No cue is discounted."""
    untested: str = ""
    """What was left out, and why."""

    @property
    def summary(self) -> str:
        """What was found, and what to do with it."""
        if not len(self.ranking):
            return f"No wrong labels were sought: {self.untested}."
        count = f"{len(self.ranking):,} images"
        told = [f"No label stands out as wrong among {count}."]
        if self.suspects:
            told = [
                f"Likely wrong labels: {len(self.suspects):,} of {count}. Look at each image "
                "before you change its label."
            ]
        if self.rare:
            told.append(
                f"Not listed as wrong: {len(self.rare):,} that resemble another class, but whose "
                "surroundings or source go with that class too. Relabel one only if its "
                "subject is of that class. Otherwise it contradicts a shortcut: keep it, and "
                "collect more."
            )
        return " ".join(told + [f"Not tested: {self.untested}."] * bool(self.untested))

    def to_dict(self) -> dict[str, Any]:
        """The result as JSON types."""
        return {
            "images": len(self.ranking),
            "summary": self.summary,
            "suspects": [doubt._asdict() for doubt in self.suspects],
            "rare": [doubt._asdict() for doubt in self.rare],
        }

    def __repr__(self) -> str:
        return self.summary


def unchecked(split: Split, why: str) -> LabelCheck:
    """The result for images whose labels could not be checked."""
    return LabelCheck(split=split, ranking=np.arange(0), untested=why)


def obstacle(split: Split) -> str | None:
    """Why these labels cannot be checked."""
    classes = len(_testable(split))
    if classes < 2:
        return f"fewer than two classes have {FEWEST_IN_CLASS} independent images"
    if len(split) * classes > MOST_CELLS:
        return f"images times classes exceed the limit of {MOST_CELLS:,}; a lower --limit would do"
    return None


def _groups(split: Split) -> np.ndarray:
    return np.arange(len(split)) if split.group_ids is None else split.group_ids


def _testable(split: Split) -> np.ndarray:
    pairs = np.unique(np.stack([split.labels, _groups(split)]), axis=1)
    return np.flatnonzero(np.bincount(pairs[0]) >= FEWEST_IN_CLASS)


def wrong_labels(data: Any, features: Array, *, keep: Array | None = None) -> LabelCheck:
    """Find the images that look like another class, for more reason than a shortcut gives.

    Args:
        data: A split, or images with their classes in any form that `as_split` takes.
        features: A vector for each image, best from a network that was not trained on them.
        keep: Whether each image is known to contradict a shortcut. None of those is a suspect.
    """
    split = data if isinstance(data, Split) else to_split(data)
    features = as_array(features, "features")
    keep = np.zeros(len(split), bool) if keep is None else as_array(keep, "keep").astype(bool)
    if features.ndim != 2 or not keep.shape == features.shape[:1] == (len(split),):
        raise DGWError(
            f"There are {len(split):,} images, but features of shape {features.shape}. Give one "
            "vector for each image, and in `keep` one value."
        )
    if not np.isfinite(features).all():
        raise DGWError("The features include NaN or infinity. Check the network that made them.")
    if why := obstacle(split):
        return unchecked(split, why)
    classes = _testable(split)
    rows = np.flatnonzero(np.isin(split.labels, classes))
    tested = split.take(rows) if len(rows) < len(split) else split
    labels, each = np.searchsorted(classes, tested.labels), np.arange(len(rows))
    found = opinion(features[rows], labels, _groups(tested))
    others = np.where(labels[:, None] == np.arange(len(classes)), -np.inf, found.logs)
    suggested = others.argmax(axis=1)
    margins = found.logs[each, suggested] - found.logs[each, labels]
    cues = _cue_margins(tested, labels, suggested, found)
    # These images cannot show that the other classes together are rarer than one among them.
    odds = np.minimum(margins, np.log(len(rows) * (len(classes) - 1))) - cues
    odds += np.log(found.noise / (1 - found.noise) / (len(classes) - 1))
    wrong = (odds > 0) & ~keep[rows]
    rare = ~wrong & (margins > 0) & (keep[rows] | (cues >= _TELLING))
    order = np.argsort(_support(found, labels), kind="stable")

    def doubts(flags: np.ndarray) -> tuple[Doubt, ...]:
        return tuple(
            _doubt(split, int(rows[at]), classes[suggested[at]], odds[at])
            for at in order[flags[order]]
        )

    small = [split.class_names[label] for label in np.setdiff1d(split.labels, classes)]
    few = f"{some(small, 3)} (fewer than {FEWEST_IN_CLASS} independent images)" * bool(small)
    return LabelCheck(
        split=split, suspects=doubts(wrong), rare=doubts(rare), ranking=rows[order], untested=few
    )


def _doubt(split: Split, row: int, suggested: int, odds: float) -> Doubt:
    names, classes = split.paths or split.files, split.class_names
    path, chance = names[row] if names else f"image {row}", round(float(expit(odds)), 3)
    return Doubt(
        row, path, split.part or "", classes[split.labels[row]], classes[suggested], chance
    )


def _support(found: Opinion, labels: np.ndarray) -> np.ndarray:
    """The probability of each label. A class lends some to those that it is easily mistaken for."""
    chances = np.exp(found.logs)
    alike = chances.T @ chances + 1e-12
    lent = chances @ (alike / alike.sum(axis=1, keepdims=True))
    return ((1 - _ALIKE) * chances + _ALIKE * lent)[np.arange(len(labels)), labels]


def _cue_margins(
    split: Split, labels: np.ndarray, suggested: np.ndarray, found: Opinion
) -> np.ndarray:
    """How much likelier any cue is in the suggested class than in the labelled one, as a log.

    Cues learn from the classes that the features give. If those follow a cue, it is then as sure
    as they are, and leaves nothing that speaks against the label.
    """
    known, believed = np.unique(found.posterior(labels).argmax(axis=1), return_inverse=True)
    each, margins = np.arange(len(labels)), np.zeros(len(labels))
    for cue in _cues(split) if len(known) > 1 else ():
        seen = opinion(cue, believed, _groups(split), noise=1e-4, landmarks=_CUE_LANDMARKS)
        ratios = np.zeros_like(found.logs)
        ratios[:, known] = seen.logs - np.log(np.bincount(believed) / len(believed))
        margins = np.maximum(margins, ratios[each, suggested] - ratios[each, labels])
    return margins


def _cues(split: Split) -> Iterator[np.ndarray]:
    """Numbers for each image's bias labels, for the edge of its picture, and for its file."""
    for one in split.attributes.values():
        values = np.asarray(one.values)
        yield values[:, None] == np.argsort(-np.bincount(values), kind="stable")[:100]
    sizes = split.original_sizes
    edges = edge_views(split) if min(split.size) >= SMALLEST_SIDE else []
    files = file_views(split.paths, None if sizes is None else sizes[:]) if split.paths else []
    for views in filter(None, (edges, files)):
        yield rankdata([measure.values for view in views for measure in view.measures], axis=1).T
