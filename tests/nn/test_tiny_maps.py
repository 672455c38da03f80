"""Small convolutions as linear layers give torch's values and gradients."""

from itertools import product

import pytest
import torch
from torch import nn

from dgw_interp.nn.tiny_maps import WithoutPadding


@pytest.mark.parametrize("size", [(1, 1), (2, 2), (1, 4), (3, 1), (3, 3)])
def test_values_and_gradients_are_those_of_conv2d(size):
    torch.manual_seed(0)
    for kernel, stride, padding, bias in product((2, 3, 5), (1, 2), (1, 2, 4), (True, False)):
        if min(size) + 2 * padding < kernel:
            continue
        layer = nn.Conv2d(3, 4, kernel, stride, padding, bias=bias).double()
        maps = torch.randn(2, 3, *size, dtype=torch.double, requires_grad=True)
        with WithoutPadding():
            ours = layer(maps)
        theirs, inputs = layer(maps), (maps, *layer.parameters())
        assert ("Convolution" in ours.grad_fn.name()) == (size == (3, 3))
        torch.testing.assert_close(ours, theirs)
        torch.testing.assert_close(
            *(torch.autograd.grad(out.square().sum(), inputs) for out in (ours, theirs))
        )
