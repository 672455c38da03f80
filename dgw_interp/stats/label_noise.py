"""What the other images say that each image's class is, when some labels are wrong.

Ridge regressions predict each label with the image's whole group left out, which takes one fit.
Their predictions are then weighed, and the share of wrong labels estimated, by maximum likelihood.
"""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Float
from scipy import linalg, sparse
from scipy.optimize import minimize
from scipy.special import expit, log_softmax, logit, softmax

from dgw_interp.stats.accuracy import Codes

Table = Float[np.ndarray, "image class"]
LANDMARKS = 1000
_ASSUMED = 0.1
_NOISE = (0.005, 0.4)
"""The range of the share of wrong labels. No set is taken to have none."""


@dataclass(frozen=True, eq=False)
class Opinion:
    """Log-probabilities of each image's true class from its features, and the share of errors."""

    logs: Table
    noise: float

    def posterior(self, labels: Codes) -> Table:
        """The probabilities once the given labels are heard too."""
        count = self.logs.shape[1]
        given = labels[:, None] == np.arange(count)
        heard = np.log(np.where(given, 1 - self.noise, self.noise / (count - 1)))
        return softmax(self.logs + heard, axis=1)


class LeftOut:
    """Ridge regression whose prediction for each image is fitted without the image's group."""

    def __init__(self, features: np.ndarray, groups: Codes, penalty: float) -> None:
        design = np.column_stack([features, np.full(len(features), 0.5)])
        root = linalg.cholesky(design.T @ design + penalty * np.eye(design.shape[1]), lower=True)
        self._basis = linalg.solve_triangular(root, design.T, lower=True).T
        self._order = np.argsort(groups, kind="stable")
        members = np.split(self._order, np.flatnonzero(np.diff(groups[self._order])) + 1)
        own = (self._basis[rows] @ self._basis[rows].T for rows in members)
        self._undo = sparse.block_diag([np.linalg.inv(np.eye(len(x)) - x) for x in own], "csr")

    def __call__(self, targets: Table) -> Table:
        """Without its own images, a group's residuals grow by the inverse of one less its hat."""
        residuals = targets - self._basis @ (self._basis.T @ targets)
        residuals[self._order] = self._undo @ residuals[self._order]
        return targets - residuals


def opinion(
    features: np.ndarray,
    labels: Codes,
    groups: Codes,
    *,
    noise: float | None = None,
    landmarks: int = LANDMARKS,
) -> Opinion:
    """`labels` are numbered without gaps. A known `noise` is not estimated."""
    from sklearn.kernel_approximation import Nystroem

    unit = features.astype(np.float64) - features.mean(axis=0)
    unit /= np.maximum(np.linalg.norm(unit, axis=1, keepdims=True), 1e-12)
    local = Nystroem(gamma=1, n_components=min(landmarks, len(unit)), random_state=0)
    curved = local.fit_transform(unit)
    # Fine linear differences, coarse ones, and each image's neighbourhood.
    fits = [LeftOut(x, groups, penalty) for x, penalty in ((unit, 1), (unit, 30), (curved, 1))]
    # A group's images of one class are worth one image.
    _, cell, sizes = np.unique(np.stack([groups, labels]), False, True, True, axis=1)
    worth = 1 / sizes[cell.ravel()]
    # Regressions learn errors that run one way, which then pass for doubt. So a first round takes
    # errors for granted, and only the second, which learns from mended labels, counts them.
    found = _weighed(fits, np.eye(labels.max() + 1)[labels], labels, worth, noise or _ASSUMED)
    return _weighed(fits, found.posterior(labels), labels, worth, noise)


def _weighed(
    fits: list[LeftOut], targets: Table, labels: Codes, worth: np.ndarray, noise: float | None
) -> Opinion:
    # A regression's output stands for a probability, but may fall below 0.
    plain = np.array([fit(targets) for fit in fits])
    votes = np.concatenate([plain, np.log(0.01 + 0.05 * np.logaddexp(0, plain / 0.05))])
    rows, count = np.arange(len(labels)), targets.shape[1]

    def parts(values: np.ndarray) -> list[np.ndarray]:
        return np.split(values, [1, 1 + len(votes)])

    def objective(values: np.ndarray) -> tuple[float, np.ndarray]:
        odds, weights, offsets = parts(values)
        wrong, chances = expit(odds[0]), softmax(np.tensordot(weights, votes, 1) + offsets, axis=1)
        own = chances[rows, labels]
        likelihood = (1 - wrong) * own + wrong * (1 - own) / (count - 1)
        chances[rows, labels] -= 1
        errors = chances * ((1 - wrong * count / (count - 1)) * own * worth / likelihood)[:, None]
        by_noise = wrong * (1 - wrong) * worth @ ((own - (1 - own) / (count - 1)) / likelihood)
        by_weights = np.tensordot(votes, errors, 2) + weights - 1
        # Without priors, weights and offsets would bend to explain a few wrong labels away.
        loss = ((weights - 1) @ (weights - 1) + offsets @ offsets) / 2 - worth @ np.log(likelihood)
        return loss, np.r_[by_noise, by_weights, errors.sum(axis=0) + offsets]

    limits = logit(_NOISE if noise is None else (noise, noise))
    start = np.r_[np.clip(-3, *limits), np.ones(len(votes)), np.zeros(count)]
    bounds = [limits, *[(0, None)] * len(votes), *[(None, None)] * count]
    odds, weights, offsets = parts(minimize(objective, start, jac=True, bounds=bounds).x)
    logs = log_softmax(np.tensordot(weights, votes, 1) + offsets, axis=1)
    return Opinion(logs, float(expit(odds[0])))
