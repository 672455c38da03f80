"""Decoders from features back to images, after Lee et al. (2021, supplement D.4)."""

from itertools import pairwise
from math import ceil, log2

from jaxtyping import Float
from torch import Tensor, nn

_SEED_SIDE = 7


class _RevivingReLU(nn.Module):
    """A ReLU that passes every gradient back. Otherwise a pixel that goes dark stays dark."""

    def forward(self, values: Tensor) -> Tensor:
        return values - values.detach().clamp(max=0)


def mlp_decoder(width: int, size: tuple[int, int]) -> nn.Module:
    """Three linear layers, each with a ReLU, then tanh."""
    layers: list[nn.Module] = []
    for inputs, outputs in pairwise((width, 512, 1024, 3 * size[0] * size[1])):
        layers += [nn.Linear(inputs, outputs), nn.ReLU()]
    return nn.Sequential(*layers[:-1], _RevivingReLU(), nn.Tanh(), nn.Unflatten(1, (3, *size)))


class ConvDecoder(nn.Module):
    """Maps of at most 7 x 7, doubled until they cover the image. At 224 px it is their table 3."""

    def __init__(self, width: int, size: tuple[int, int]) -> None:
        super().__init__()
        self.size = size
        doublings = max(2, ceil(log2(max(size) / _SEED_SIDE)))
        seed = ceil(size[0] / 2**doublings), ceil(size[1] / 2**doublings)
        channels = [min(512, 64 * 2**left) for left in reversed(range(doublings - 1))]
        self.layers = nn.Sequential(nn.ConvTranspose2d(width, channels[0], seed))
        for inputs, outputs in pairwise([*channels, 3]):
            self.layers.append(nn.ReLU())
            if outputs == 3:
                self.layers.append(nn.Upsample(scale_factor=2))
            self.layers.append(nn.ConvTranspose2d(inputs, outputs, 3, 2, 1, output_padding=1))

    def forward(self, features: Float[Tensor, "batch width"]) -> Tensor:
        return self.layers(features[:, :, None, None])[:, :, : self.size[0], : self.size[1]]


def discriminator() -> nn.Module:
    """A ResNet-18 that gives each image one score."""
    from torchvision.models import resnet18

    return resnet18(num_classes=1)


def least_squares(scores: Tensor, target: float) -> Tensor:
    """The adversarial loss of Mao et al. (2017): 1 is the target for real, and 0 for decoded."""
    return (scores - target).square().mean()
