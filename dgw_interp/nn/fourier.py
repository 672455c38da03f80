"""A convolution with a wide kernel, computed in the Fourier domain when training on a CPU."""

from functools import lru_cache

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor, nn

MAX_SIDE = 64
MIN_BATCH = 16
MIN_CHANNELS = 16


@lru_cache(maxsize=32)
def _transforms(
    shape: tuple[int, int], period: tuple[int, int], centre: int, dtype: torch.dtype
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """A 2-D real DFT as real matrices, with rows counted from `centre`.

    They are: the transform along the first axis, that along the second, the latter times i, and
    the transpose of the first scaled so that the transposes invert the whole.
    """
    frequencies = np.arange(period[0] // 2 + 1), np.arange(period[1])
    first, second = (
        np.exp(-2j * np.pi * np.outer(k, np.arange(length) - centre) / n)
        for k, length, n in zip(frequencies, shape, period, strict=True)
    )

    def real(matrix: np.ndarray) -> Tensor:
        parts = np.stack([matrix.real, matrix.imag], axis=1)
        return torch.tensor(parts.reshape(2 * len(matrix), -1), dtype=dtype)

    mirrored = np.where(2 * frequencies[0] % period[0] == 0, 1, 2)[:, None]
    second = np.hstack([second, 1j * second])
    with torch.inference_mode(False):
        return (
            real(first),
            real(second),
            real(1j * second),
            real(first * mirrored / np.prod(period)),
        )


def fourier_convolution(
    maps: Float[Tensor, "batch inputs height width"], weight: Float[Tensor, "outputs inputs k k"]
) -> Float[Tensor, "batch outputs height width"]:
    """`conv2d` with an odd kernel and size-preserving padding, as real matrix products.

    A 7 x 7 kernel on 28 x 28 maps needs about a seventh of the direct multiplications.
    """
    count, inputs, height, width = maps.shape
    outputs, _, size, _ = weight.shape
    period = height + size // 2, width + size // 2
    down, across, turned, inverse = _transforms((height, width), period, 0, maps.dtype)
    half = len(down) // 2

    rows = (down @ maps.permute(2, 3, 0, 1).reshape(height, -1)).view(half, 2 * width, -1)
    spectrum = torch.bmm(across.expand(half, -1, -1), rows).view(-1, 2 * count, inputs)
    times_i = torch.bmm(turned.expand(half, -1, -1), rows).view_as(spectrum)

    kernel_down, kernel_across, _, _ = _transforms((size, size), period, size // 2, maps.dtype)
    taps = (kernel_down @ weight.permute(2, 3, 1, 0).reshape(size, -1)).view(half, 2 * size, -1)
    real, imaginary = (
        torch.bmm(kernel_across[part::2].expand(half, -1, -1), taps).view(-1, inputs, outputs)
        for part in (0, 1)
    )

    # Correlation multiplies by the kernel's conjugate.
    product = torch.bmm(spectrum, real).baddbmm_(times_i, imaginary, alpha=-1)
    rows = torch.bmm(across.T.expand(half, -1, -1), product.view(half, len(across), -1))
    result = (inverse.T @ rows.view(2 * half, -1)).view(height, width, count, outputs)
    return result.permute(2, 0, 1, 3).contiguous().permute(0, 3, 1, 2)


class WideConv2d(nn.Conv2d):
    """A size-preserving convolution without bias. In evaluation mode it is the plain one."""

    def __init__(self, inputs: int, outputs: int, size: int) -> None:
        super().__init__(inputs, outputs, size, padding=size // 2, bias=False)

    def forward(self, maps: Tensor) -> Tensor:
        count, channels, *sides = maps.shape
        pays = count >= MIN_BATCH and channels >= MIN_CHANNELS and max(sides) <= MAX_SIDE
        if self.training and maps.is_cpu and self.kernel_size[0] >= 7 and pays:
            return fourier_convolution(maps, self.weight)
        return super().forward(maps)
