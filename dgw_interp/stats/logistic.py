"""Multinomial logistic regression, fitted to convergence and given as a linear layer."""

import math
from functools import cache

import numpy as np
import torch
from jaxtyping import Float, Int64
from threadpoolctl import ThreadpoolController
from torch import Tensor, nn

from dgw_interp.errors import DGWError
from dgw_interp.stats.accuracy import Codes
from dgw_interp.stats.folds import stratified_folds

Features = Float[Tensor, "sample width"]
Labels = Int64[Tensor, " sample"]
Logits = Float[Tensor, "sample classes"]

PENALTY = 0.01
FOLDS = 5
_TOLERANCE = 5e-5
_ITERATIONS = 1000
_SEARCH_SAMPLES = 10_000


def balanced(labels: Labels) -> Float[Tensor, " sample"]:
    """Sample weights that give every class the same total."""
    return 1 / torch.bincount(labels)[labels]


@torch.no_grad()
def fit_linear(
    features: Features,
    labels: Labels,
    classes: int,
    *,
    weights: Float[Tensor, " sample"] | None = None,
    offset: Logits | None = None,
    penalty: float = PENALTY,
    differences: Float[Tensor, "pair width"] | None = None,
    pairing: float = 1.0,
    intercept: bool = True,
) -> nn.Linear:
    """The layer that minimises weighted mean cross-entropy plus `penalty` x its squared weights.

    The weights are penalised as they act on standardised features, and the intercept is free. The
    scaling is then folded in, so the layer, which is on the CPU, takes features as they are.
    `offset` is added to the logits while fitting, and is no part of the layer. `differences` lie
    between features that should score alike: `pairing` x their logits' mean square is penalised.
    """
    standard, labels = features.to("cpu", torch.float32, copy=True), labels.cpu()
    mean = standard.mean(dim=0) * intercept
    if not mean.isfinite().all():
        raise DGWError("A linear head cannot be fitted: its features are empty, NaN or infinite.")
    standard -= mean
    deviation = torch.linalg.vector_norm(standard, dim=0) / len(standard) ** 0.5
    # A feature that varies only by rounding must not be blown up into noise.
    deviation[deviation <= 1e-6 * mean.abs()] = torch.inf
    standard /= deviation
    curvature = (2 * penalty) * torch.eye(len(mean), dtype=torch.float64)
    if differences is not None and len(differences):
        scaled = (differences.cpu() / deviation).double()
        curvature += 2 * pairing * scaled.T @ scaled / len(scaled)
    shares = torch.ones(len(labels)) if weights is None else weights.cpu().float()
    weight, bias = _solve(
        standard, labels, classes, shares / shares.sum(), offset, curvature, intercept
    )

    layer = nn.utils.skip_init(nn.Linear, len(mean), classes, bias=intercept)
    layer.weight.copy_(weight.T / deviation)
    if intercept:
        layer.bias.copy_(bias - layer.weight.double() @ mean.double())
    return layer


def _solve(
    standard: Features,
    labels: Labels,
    classes: int,
    shares: Tensor,
    offset: Logits | None,
    curvature: Float[Tensor, "width width"],
    intercept: bool,
) -> tuple[Tensor, Tensor]:
    """L-BFGS in a basis that evens out the curvature, where it needs several times fewer steps.

    `curvature` is the second derivative of the penalties on one class's weights.
    """
    from scipy.optimize import minimize  # Slow to import, and every method's module leads here.

    sample = standard[:: max(1, len(standard) // 4096)]
    spread = 0.1 / classes  # About p(1 - p), for each class, once most samples are fitted.
    values, axes = torch.linalg.eigh(
        spread * (sample.T @ sample).double() / len(sample) + curvature
    )
    basis = axes.contiguous() * (values.clamp(min=0) + 1e-8).rsqrt()
    step = intercept * spread**-0.5
    start = 0.0 if offset is None else offset.cpu().double()
    rows, weights = torch.arange(len(labels)), shares.double()

    def unpack(flat: np.ndarray) -> tuple[Tensor, Tensor]:
        values = torch.tensor(flat).view(-1, classes)
        return basis @ values[:-1], values[-1] * step

    def objective(flat: np.ndarray) -> tuple[float, np.ndarray]:
        weight, bias = unpack(flat)
        logs = ((standard @ weight.float()).double() + bias + start).log_softmax(dim=1)
        shrinking = curvature @ weight
        loss = (weight * shrinking).sum() / 2 - logs[rows, labels] @ weights
        error = logs.exp_()
        error[rows, labels] -= 1
        error *= weights[:, None]
        slope = (error.float().T @ standard).T + shrinking
        gradient = torch.cat([basis.T @ slope, error.sum(dim=0, keepdim=True) * step])
        return float(loss), gradient.flatten().numpy()

    zeros = np.zeros((standard.shape[1] + 1) * classes)
    options = {"maxiter": _ITERATIONS, "gtol": _TOLERANCE, "ftol": 1e-8, "maxls": 8}
    # SciPy's idle threads spin while torch's work, which doubles the time.
    with _thread_pools().limit(limits={"libscipy_openblas": 1}):
        return unpack(minimize(objective, zeros, jac=True, method="L-BFGS-B", options=options).x)


@cache
def _thread_pools() -> ThreadpoolController:
    """Finding them takes longer than a small fit."""
    return ThreadpoolController()


@torch.no_grad()
def recentre(head: nn.Linear, features: Features, labels: Labels) -> None:
    """Refit a layer's intercepts alone, so that it favours no class among equally common ones."""
    nothing, weights = torch.zeros(len(labels), 1), balanced(labels)
    fitted = fit_linear(nothing, labels, head.out_features, weights=weights, offset=head(features))
    head.bias.add_(fitted.bias)


@torch.no_grad()
def cross_fitted(
    features: Features,
    labels: Labels,
    classes: int,
    *,
    seed: int = 0,
    penalty: float = PENALTY,
    balance: bool = True,
    groups: Codes | None = None,
) -> Logits:
    """Each sample's log-probabilities, from a head that was fitted without it or its group."""
    features, labels = features.cpu(), labels.cpu()
    folds = torch.from_numpy(stratified_folds(labels.numpy(), FOLDS, seed, groups))
    logits = torch.zeros(len(labels), classes)
    for fold in folds.unique():
        held, kept = folds == fold, folds != fold
        if kept.any():
            weights = balanced(labels[kept]) if balance else None
            head = fit_linear(
                features[kept], labels[kept], classes, weights=weights, penalty=penalty
            )
            logits[held] = head(features[held].float())
    return logits.log_softmax(dim=1)


def best_penalty(
    features: Features, labels: Labels, classes: int, *, seed: int = 0, groups: Codes | None = None
) -> float:
    """The power of ten, from 1 to 1e-5, that gives the lowest cross-validated cross-entropy.

    That loss has one minimum, so the search walks downhill from the usual penalty.
    """
    rows = np.random.default_rng(seed).permutation(len(labels))[:_SEARCH_SAMPLES]
    features, labels = features.cpu()[rows], labels.cpu()[rows]
    groups = None if groups is None else groups[rows]

    @cache
    def loss(power: int) -> float:
        logs = cross_fitted(
            features, labels, classes, seed=seed, penalty=10**power, balance=False, groups=groups
        )
        return float(nn.functional.nll_loss(logs, labels))

    power = round(math.log10(PENALTY))
    for way in (-1, 1):
        while -5 <= power + way <= 0 and loss(power + way) < loss(power):
            power += way
    return 10.0**power
