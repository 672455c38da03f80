"""Convolutions of maps of up to four cells, as the matrix products that they are.

The last stages of an ImageNet network see such maps at 32 px. Most of each kernel then lies on
padding, and torch's CPU convolution takes several times as long as the product.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from itertools import product

import torch
from torch import Tensor, nn

_MAX_CELLS = 4


class SmallMaps:
    """Keeps each convolution's matrices, so the weights must not change while it is in use."""

    def __init__(self, root: nn.Module) -> None:
        self._forwards = {conv: _Forward(conv) for conv in root.modules() if _is_plain(conv)}

    @contextmanager
    def as_products(self) -> Iterator[None]:
        """Inside this context, without gradients, the modules give the same values sooner."""
        with ExitStack() as undo:
            for conv, forward in self._forwards.items():
                vars(conv)["forward"] = forward
                undo.callback(vars(conv).pop, "forward")
            yield


def _is_plain(module: nn.Module) -> bool:
    return (
        type(module) is nn.Conv2d
        and "forward" not in vars(module)
        and isinstance(module.weight, nn.Parameter)
        and not isinstance(module.padding, str)
        and (module.groups, module.dilation, module.padding_mode) == (1, (1, 1), "zeros")
        and min(module.kernel_size) > 1
    )


class _Forward:
    def __init__(self, conv: nn.Module) -> None:
        assert isinstance(conv, nn.Conv2d)
        self.conv = conv
        self.matrices: dict[tuple[int, int], Tensor] = {}

    def __call__(self, input: Tensor) -> Tensor:
        conv, size = self.conv, (input.shape[-2], input.shape[-1])
        if input.ndim != 4 or not input.is_cpu or size[0] * size[1] > _MAX_CELLS:
            return nn.Conv2d.forward(conv, input)
        if size not in self.matrices:
            self.matrices[size] = self._matrix(size)
        matrix = self.matrices[size]
        out = input.permute(0, 2, 3, 1).flatten(1) @ matrix.flatten(0, 2).flatten(1).T
        out = out.view(len(input), *matrix.shape[:3])
        out = (out if conv.bias is None else out.add_(conv.bias)).permute(0, 3, 1, 2)
        return out.contiguous() if input.is_contiguous() else out

    def _matrix(self, size: tuple[int, int]) -> Tensor:
        """Of shape (row, column, channel) of the output, then the same of the input."""
        conv = self.conv
        (kernel_y, kernel_x), (stride_y, stride_x) = conv.kernel_size, conv.stride
        pad_y, pad_x = map(int, conv.padding)
        rows = (size[0] + 2 * pad_y - kernel_y) // stride_y + 1
        columns = (size[1] + 2 * pad_x - kernel_x) // stride_x + 1
        shape = rows, columns, conv.out_channels, *size, conv.in_channels
        matrix = torch.zeros(shape, dtype=conv.weight.dtype)
        for row, column, y, x in product(*map(range, (rows, columns, *size))):
            i, j = y + pad_y - row * stride_y, x + pad_x - column * stride_x
            if 0 <= i < kernel_y and 0 <= j < kernel_x:
                matrix[row, column, :, y, x] = conv.weight[:, :, i, j]
        return matrix
