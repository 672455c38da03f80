"""CKA accumulated over blocks of images (Nguyen et al. 2021), from one Gram matrix a layer."""

from collections.abc import Sequence

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

KERNELS = ("linear", "rbf")
_CACHED_VALUES = 2**17
_ROUNDING = 8 * torch.finfo(torch.float32).eps

Gram = Float[Tensor, "image image"]
Grams = Float[Tensor, "layer image image"]


def blocks(count: int, size: int, seed: int) -> list[np.ndarray]:
    """One seeded permutation of `count` positions, cut into near-equal blocks of at least 4."""
    parts = min(-(-count // size), count // 4)
    order = np.random.default_rng(seed).permutation(count)
    return [np.sort(part) for part in np.array_split(order, parts)]


def centred_gram(parts: Sequence[Tensor]) -> Gram:
    """The float64 Gram matrix of an activation minus its mean over the block.

    `parts` are the activation's tensors, images first. The result is exactly 0 for an activation
    that is constant up to rounding, and NaN for one that is not finite.
    """
    rows = [_rows(part) for part in parts]
    dtype = torch.float64 if rows[0].dtype == torch.float64 else torch.float32
    gram, offset = _products(rows, dtype)
    if dtype == torch.float32 and not 1e-25 < gram.trace() + offset < 1e35:
        gram, offset = _products([part.cpu() for part in rows], torch.float64)
    noise = (4 * torch.finfo(dtype).eps) ** 2 * offset * len(gram)
    return torch.zeros_like(gram) if gram.trace() <= noise < np.inf else gram


def _rows(part: Tensor) -> Tensor:
    """One row an image. The order within a row is free, so channels-last data is not copied."""
    inner = sorted(range(1, part.ndim), key=part.stride, reverse=True)
    return part.permute(0, *inner).reshape(len(part), -1)


def _products(rows: Sequence[Tensor], dtype: torch.dtype) -> tuple[Gram, float]:
    """The centred Gram matrix, and the squared length of the mean that was subtracted."""
    count, device = len(rows[0]), rows[0].device
    gram = torch.zeros(count, count, dtype=dtype, device=device)
    means = []
    # On a CPU, centring a strip that fits the cache costs far less than centring the whole.
    width = _CACHED_VALUES // count if device.type == "cpu" else 2**26 // count
    for part in rows:
        for strip in part.split(max(width, 256), dim=1):
            strip = strip.to(dtype)
            means.append(strip.mean(dim=0))
            strip = strip - means[-1]
            gram.addmm_(strip, strip.T)
    return gram.cpu().double(), float(torch.cat(means).square().sum())


def rbf(grams: Grams) -> Grams:
    """Gaussian kernels, each as wide as the median distance between its block's distinct rows."""
    kernels = torch.zeros_like(grams)
    for kernel, gram in zip(kernels, grams, strict=True):
        lengths = gram.diagonal()[:, None] + gram.diagonal()
        squared = lengths - 2 * gram
        apart = squared > _ROUNDING * lengths
        if not gram.isfinite().all():
            kernel.fill_(torch.nan)
        elif apart.any():
            median = float(np.median(squared[apart].numpy()))
            kernel.copy_(torch.exp(-squared * apart / (2 * median)))
    return kernels


def u_centred(grams: Grams) -> Float[Tensor, "layer pair"]:
    """Vectors whose inner products are the unbiased HSIC of each two layers on this block."""
    n = grams.shape[-1]
    sums = grams.sum(dim=2) - grams.diagonal(dim1=1, dim2=2)
    shift = sums / (n - 2) - sums.sum(dim=1, keepdim=True) / (2 * (n - 1) * (n - 2))
    i, j = torch.triu_indices(n, n, 1)
    pairs = (grams - shift[:, :, None]).sub_(shift[:, None, :]).flatten(1)[:, i * n + j]
    # A layer that varies in one image only leaves nothing but rounding error.
    pairs[pairs.norm(dim=1) <= _ROUNDING * grams.flatten(1).norm(dim=1)] = 0
    return pairs.mul_((2 / (n * (n - 3))) ** 0.5)


class Totals:
    """Running sums of HSIC between the layers of chosen pairs of networks."""

    def __init__(self, layers: Sequence[int], pairs: Sequence[tuple[int, int]]) -> None:
        self.own = [torch.zeros(count, dtype=torch.float64) for count in layers]
        self.cross = {
            (a, b): torch.zeros(layers[a], layers[b], dtype=torch.float64) for a, b in pairs
        }

    def add(self, vectors: Sequence[Tensor]) -> None:
        """Add one block: `u_centred` of each network."""
        for total, own in zip(self.own, vectors, strict=True):
            total += own.square().sum(dim=1)
        for (a, b), total in self.cross.items():
            total += vectors[a] @ vectors[b].T

    def undefined(self, network: int) -> np.ndarray:
        """Which layers are constant or not finite."""
        return ~((self.own[network] > 0) & self.own[network].isfinite()).numpy()

    def cka(self, a: int, b: int) -> Float[np.ndarray, "row column"]:
        """CKA of each layer of `a` with each of `b`, and NaN where that is undefined."""
        scale = self.own[a].sqrt()[:, None] * self.own[b].sqrt()
        matrix = (self.cross[a, b] / scale).clamp(-1, 1).numpy()
        matrix[self.undefined(a)] = matrix[:, self.undefined(b)] = np.nan
        return matrix
