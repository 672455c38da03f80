"""What happens to images before a method's own networks read them."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from dgw_interp import inference
from dgw_interp.config.base import BackboneId, Config
from dgw_interp.data.split import Split
from dgw_interp.methods.stages import Images
from dgw_interp.nn.backbones import Backbone
from dgw_interp.tokens.cache import CachedTokens, cached_tokens


class Preprocess(nn.Module):
    """Resizes and normalises images as the config says."""

    mean: Tensor
    std: Tensor
    identity: BackboneId | None = None
    """The frozen backbone that it ends with, if any."""

    def __init__(self, config: Config) -> None:
        super().__init__()
        self.side = config.input_size
        self.normalises = (config.mean, config.std) != (Config.mean, Config.std)
        self.register_buffer("mean", torch.tensor(config.mean).view(3, 1, 1), persistent=False)
        self.register_buffer("std", torch.tensor(config.std).view(3, 1, 1), persistent=False)

    def forward(self, images: Images) -> Images:
        if self.side and images.shape[-2:] != (self.side, self.side):
            images = nn.functional.interpolate(images, self.side, mode="bilinear", antialias=True)
        return (images - self.mean) / self.std if self.normalises else images


class Frozen(Preprocess):
    """A frozen backbone, whose features it standardises by those of the training images.

    It takes pixels, or what `recalled` gives for them.
    """

    centre: Tensor
    scale: Tensor
    patches = False
    """Whether the cache must hold patch tokens."""

    def __init__(self, config: Config, backbone: Backbone) -> None:
        super().__init__(config)
        self.backbone, self.side = backbone, backbone.side
        self.identity = BackboneId(backbone.name, backbone.sha256, *backbone.colours)
        if not self.patches:
            self.register_buffer("centre", torch.zeros(backbone.width))
            self.register_buffer("scale", torch.ones(backbone.width))

    def forward(self, images: Tensor) -> Tensor:
        return ((images if images.ndim == 2 else self.backbone(images)) - self.centre) / self.scale

    def cached(self, split: Split) -> CachedTokens:
        """The backbone's output for a split."""
        return cached_tokens(self.backbone, split.source, patches=self.patches)

    def recalled(self, images: np.ndarray, precision: str) -> Tensor:
        """What stands in for a few images. Those that the cache lacks are not added to it."""
        names = ("pooled", "last", "early") if self.patches else ("pooled",)
        found = inference.outputs(self.backbone, images, *names, precision=precision, keep=False)
        pooled, *cells = (
            torch.from_numpy(found[n]).to(self.backbone.device).float() for n in names
        )
        return torch.cat([pooled[:, None], *cells], dim=1) if cells else pooled

    def prepare(self, train: Split, others: Sequence[Split]) -> None:
        """Run the backbone on every image of a run, and learn the features' means and scales."""
        cached, *_ = map(self.cached, (train, *others))
        if not self.patches:
            deviation, mean = torch.std_mean(cached.read("pooled"), dim=0)
            self.centre.copy_(mean)
            self.scale.copy_(deviation.where(deviation > 1e-6 * mean.abs(), 1))


class FrozenPatches(Frozen):
    """A frozen ViT. It gives each image's class token, last patch tokens and early ones, joined."""

    patches = True

    def forward(self, images: Tensor) -> Tensor:
        if images.ndim == 3:
            return images
        tokens = self.backbone.tokens(images)
        return torch.cat([tokens.pooled[:, None], tokens.last, tokens.early], dim=1)

    def parts(self, joined: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Those three, from the start of `joined`."""
        cells = math.prod(self.backbone.cells())
        return joined[:, 0], joined[:, 1 : 1 + cells], joined[:, 1 + cells : 1 + 2 * cells]
