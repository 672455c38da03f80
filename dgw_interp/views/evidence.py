"""Two ways in which a view can give classes away: all its measures together, or one alone.

A classifier of all the classes misses what marks one class in fifty. A single measure misses
what several say together.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import gammaln, xlogy

from dgw_interp.stats.folds import stratified_folds
from dgw_interp.stats.intervals import weighted_sum
from dgw_interp.views.measures import Measure

FOLDS = 5
FOREST_CLASSES = 50
"""The classifier takes only so many classes, the largest. Single measures are tried on all."""
_THRESHOLDS = 2000


@dataclass(frozen=True, eq=False)
class Sample:
    """The classes of the images, numbered without gaps, and which images belong together."""

    labels: np.ndarray
    groups: np.ndarray
    scale: np.ndarray | float = 1.0
    """A further weight for each image, of at most 1."""

    @property
    def weights(self) -> np.ndarray:
        """A group's images of one class are worth one image."""
        cells = self.groups * (self.labels.max() + 1) + self.labels
        _, inverse, counts = np.unique(cells, return_inverse=True, return_counts=True)
        return self.scale / counts[inverse]


@dataclass(frozen=True, eq=False)
class Guesses:
    """How well a classifier of the view did on images that it had not seen."""

    strength: float
    """Balanced accuracy, scaled so that guessing is 0 and no mistake is 1."""
    least: float
    """The low end of its 95% interval, or 0 if chance could explain it."""
    by_class: np.ndarray
    """How much more often each class is guessed for its own images than for others."""


@dataclass(frozen=True, eq=False)
class Rule:
    """A threshold on one measure, and the classes whose images tend to pass it."""

    measure: int
    threshold: float
    above: bool
    classes: np.ndarray
    """Those with the largest share of such images come first."""
    gap: float
    """The mean share in those classes, less that in the others."""
    least: float
    """The low end of the gap's 95% interval."""

    def holds(self, measures: Sequence[Measure]) -> np.ndarray:
        """Which images pass."""
        return (measures[self.measure].values > self.threshold) == self.above


def guesses(measures: Sequence[Measure], sample: Sample, risk: float) -> Guesses:
    """Cross-validate extremely randomised trees, with each group in one fold."""
    from sklearn.ensemble import ExtraTreesClassifier

    sizes = np.bincount(sample.labels)
    classes = np.argsort(-sizes, kind="stable")[:FOREST_CLASSES]
    rows = np.isin(sample.labels, classes)
    values = np.stack([measure.values[rows] for measure in measures], axis=1)
    # Ranks, since the trees draw their thresholds evenly between the extremes.
    ranks = np.stack([np.unique(column, return_inverse=True)[1] for column in values.T], axis=1)
    labels, weights = sample.labels[rows], sample.weights[rows]
    folds, guessed = stratified_folds(labels, FOLDS, 0, sample.groups[rows]), np.empty_like(labels)
    for fold in np.unique(folds):
        held = folds == fold
        trees = ExtraTreesClassifier(50, min_samples_leaf=3, random_state=0)
        balanced = weights[~held] / np.bincount(labels[~held], weights[~held])[labels[~held]]
        guessed[held] = trees.fit(ranks[~held], labels[~held], balanced).predict(ranks[held])
    table = np.zeros((len(sizes), len(sizes)))
    np.add.at(table, (labels, guessed), weights)
    worth, chance = table.sum(axis=1), 1 / len(classes)
    counts = np.full(len(classes), chance), table.diagonal()[classes], worth[classes]
    accuracy, beyond_chance = weighted_sum(*counts), weighted_sum(*counts, risk).low > chance
    shares = table / np.maximum(worth, 1)[:, None]
    others = (shares.sum(axis=0) - shares.diagonal()) / (len(classes) - 1)
    strength, low = (max(0.0, (x - chance) / (1 - chance)) for x in (accuracy.value, accuracy.low))
    return Guesses(round(strength, 2), low * beyond_chance, shares.diagonal() - others)


def rules(
    measures: Sequence[Measure], sample: Sample, risk: float | None, *, exclusive: bool = False
) -> list[Rule]:
    """The widest gap on each side of each measure that chance does not explain, best first.

    With no `risk`, any rule counts. An `exclusive` rule holds for at most half of the classes, and
    for less than one class's worth of all other images.
    """
    weights, count = sample.weights, sample.labels.max() + 1
    sizes, found = np.bincount(sample.labels, weights), []
    for at, measure in enumerate(measures):
        values = measure.values.astype(float)
        places = np.linspace(0, len(values) - 1, min(len(values), _THRESHOLDS)).round().astype(int)
        edges = np.unique(np.sort(values)[places])
        cells = np.searchsorted(edges, values) * count + sample.labels
        below = np.bincount(cells, weights, len(edges) * count).reshape(-1, count).cumsum(axis=0)
        for above, hits in ((True, sizes - below[:-1]), (False, below[:-1])):
            shares = (hits / sizes).round(9)
            inside = 2 * shares > (shares.max(axis=1) + shares.min(axis=1))[:, None]
            members = inside.sum(axis=1)
            own = (shares * inside).sum(axis=1) / np.maximum(members, 1)
            strays = (shares * ~inside).sum(axis=1)
            gaps = (own - strays / (count - members)).round(6)
            if exclusive:
                gaps *= (2 * members <= count) & (strays <= own)
            if risk is not None:
                tried = 2 * len(measures) * len(edges) * count
                gaps *= _evidence(hits, sizes, inside) > np.log(tried / risk)
            if (gaps > 0).any():
                edge = gaps.argmax()
                classes = np.argsort(-shares[edge], kind="stable")[: members[edge]]
                signs = np.where(inside[edge], 1 / len(classes), -1 / (count - len(classes)))
                gap = weighted_sum(signs, shares[edge] * sizes, sizes)
                found.append(Rule(at, edges[edge], above, classes, round(gap.value, 2), gap.low))

    def merit(rule: Rule) -> float:
        # It reads best to name the odd classes out, and "are PNG files", not "are not JPEG files".
        measure = measures[rule.measure]
        plain = measure.plainness * (rule.above or measure.values.dtype != bool)
        return rule.gap + plain + 0.06 * (2 * len(rule.classes) < count)

    return sorted(found, key=merit, reverse=True)


def _evidence(hits: np.ndarray, sizes: np.ndarray, inside: np.ndarray) -> np.ndarray:
    """The log-likelihood ratio of two rates to one, less the log of the ways to choose `inside`."""

    def likelihood(yes: np.ndarray, total: np.ndarray) -> np.ndarray:
        yes, no = yes.clip(0), (total - yes).clip(0)
        return xlogy(yes, yes) + xlogy(no, no) - xlogy(total, total)

    apart = sum(likelihood((hits * side).sum(axis=1), side @ sizes) for side in (inside, ~inside))
    count, members = len(sizes), inside.sum(axis=1)
    ways = gammaln(count + 1) - gammaln(members + 1) - gammaln(count - members + 1)
    return apart - likelihood(hits.sum(axis=1), sizes.sum()) - ways
