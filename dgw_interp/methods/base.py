"""What the training loop and the analyses ask of a method."""

from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import numpy as np
import torch
from jaxtyping import Float, Int64
from torch import Tensor, nn

from dgw_interp.config.base import BackboneId, Config
from dgw_interp.data.split import Split
from dgw_interp.errors import DGWError
from dgw_interp.methods.preprocess import Frozen, Preprocess
from dgw_interp.methods.samplers import Sampler, Shuffled
from dgw_interp.methods.stages import Batch, Descend, Images, Stage
from dgw_interp.nn.backbones import Backbone
from dgw_interp.nn.encoders import build_encoder, feature_encoder, output_shape
from dgw_interp.nn.muon import Muon

__all__ = ["Batch", "Descend", "Images", "Method", "Preprocess", "Task"]


@dataclass(frozen=True, kw_only=True)
class Task:
    """What a method's networks are sized by."""

    classes: int
    image_size: tuple[int, int]
    fresh: bool = True
    """False when saved weights are about to be loaded, so that none need be downloaded."""
    backbone: BackboneId | None = None
    """The frozen backbone that those weights were trained on."""
    opened: Backbone | None = None
    """That backbone, if it has been loaded already."""


class Method(nn.Module):
    """Networks and their loss. As it stands, this is one encoder and a linear head.

    A subclass defines `losses`, and whatever else differs. Its `state_dict` goes into the
    checkpoint. Buffers registered with `persistent=False` are saved only for `--resume`.
    """

    config_type: ClassVar[type[Config]] = Config
    branches: ClassVar[tuple[str, ...]] = ("intrinsic",)
    tokens: ClassVar[Literal["latent", "spatial"] | None] = None
    """What the cells of `attention` are, if the method defines it."""
    masks_background: ClassVar[bool] = False
    """Whether its bias mask stands for all that is not the object, wherever the bias lies."""
    uniform = False
    """Asks for flat attention, to test whether predictions use it."""
    can_classify: ClassVar[bool] = False
    """Whether `classify(features, branch)` gives logits from each branch's features."""
    training_splits: ClassVar[tuple[Literal["train", "validation"], ...]] = ("train",)
    """The splits that its stages fit weights to."""
    bias_label_splits: ClassVar[tuple[Literal["train", "validation"], ...]] = ()
    """Those whose bias labels it reads. Data without them is refused."""
    on_backbone: ClassVar[type[Frozen] | None] = Frozen
    """What reads a frozen backbone for it, or None if it must have the pixels."""

    def __init__(self, config: Config, task: Task) -> None:
        super().__init__()
        self.config = config
        self.task = task
        self.input_size = (config.input_size,) * 2 if config.input_size else task.image_size
        self.preprocess: Preprocess
        if name := config.backbone:
            reader = self.backbone_reader(config)
            self.preprocess = reader(config, task.opened or Backbone(name, config.input_size))
            self.input_size = (self.preprocess.side,) * 2
        else:
            self.preprocess = Preprocess(config)
        self.encoders = nn.ModuleDict()
        self.heads = nn.ModuleDict()
        self.widths: dict[str, int] = {}
        for branch in self.branches:
            self.encoders[branch] = self.make_encoder(branch)
            if self.backbone_identity():
                self.widths[branch] = self.encoders[branch].out_features  # type: ignore[assignment]
                continue
            shape = output_shape(self.encoders[branch], self.input_size)
            if len(shape) != 1:
                raise DGWError(
                    f"The encoder gives features of shape {shape}, not one vector an image. "
                    "End it with pooling and nn.Flatten()."
                )
            self.widths[branch] = shape[0]
        for branch in self.branches:
            self.heads[branch] = self.make_head(branch)

    @classmethod
    def prediction_paths(cls, config: Any) -> tuple[str, ...]:
        """The values of the setting `path` that trained weights can predict by, its own first."""
        return (getattr(config, "path", "direct"),)

    @classmethod
    def backbone_reader(cls, config: Config) -> type[Frozen]:
        """`on_backbone`, or a refusal."""
        if cls.on_backbone is None:
            raise DGWError(
                f"{config.label} reads the pixels themselves, so it cannot train on a frozen "
                "backbone's features. Drop --backbone, or use --method dgw --tokens patch."
            )
        return cls.on_backbone

    def backbone_identity(self) -> BackboneId | None:
        """The frozen backbone in `preprocess`, if there is one."""
        return self.preprocess.identity if isinstance(self.preprocess, Preprocess) else None

    def make_encoder(self, branch: str) -> nn.Module:
        """The encoder of one branch."""
        own = getattr(self.config, f"{branch}_encoder", "")
        name, pretrained = own or self.config.encoder, self.config.pretrained and not own
        if isinstance(self.preprocess, Frozen):
            return feature_encoder(name, self.preprocess.backbone.width)
        encoder = build_encoder(name, self.input_size, pretrained=pretrained, fresh=self.task.fresh)
        return encoder.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def make_head(self, branch: str) -> nn.Module:
        """The classifier of one branch. `widths` holds the size of each branch's features."""
        return nn.Linear(self.widths[branch], self.task.classes)

    def encode(self, images: Images, branch: str = "intrinsic") -> Float[Tensor, "batch width"]:
        """One branch's features."""
        return self.encoders[branch](self.preprocess(images))

    def features(self, images: Images) -> dict[str, Tensor]:
        """Every branch's features."""
        if isinstance(self.preprocess, Frozen) and images.ndim == 4:
            images = self.preprocess.backbone(images)  # Once, for all branches.
        return {branch: self.encode(images, branch) for branch in self.branches}

    def logits(self, images: Images, branch: str = "intrinsic") -> Float[Tensor, "batch classes"]:
        """One head's logits. The intrinsic head's are the prediction."""
        return self.heads[branch](self.encode(images, branch))

    def attention(self, images: Images) -> dict[str, Float[Tensor, "batch slot row column"]]:
        """Each branch's attention masks, if `tokens` is set."""
        raise NotImplementedError

    def fixed_masks(self) -> dict[str, str]:
        """For each branch whose mask is the same in every image, the reason."""
        return {}

    def stored_tokens(self, split: Split) -> np.ndarray:
        """On a frozen backbone, what stands in for each image's pixels in training."""
        assert isinstance(self.preprocess, Frozen)
        return self.preprocess.cached(split).read("pooled").numpy()

    def recalled_tokens(self, images: np.ndarray, precision: str) -> Tensor:
        """The same for a few uint8 images, without adding to the cache."""
        assert isinstance(self.preprocess, Frozen)
        return self.preprocess.recalled(images, precision)

    def prepare(self, train: Split) -> None:
        """Called once before training, to check the data and make training-only state."""

    def parameter_groups(self) -> list[dict[str, Any]]:
        """The optimiser's parameter groups. One without an `lr` takes the config's."""
        return [{"params": list(self.parameters())}]

    def make_optimiser(self, groups: list[dict[str, Any]]) -> torch.optim.Optimizer:
        """A stage's optimiser, over the parameter groups that it trains."""
        config = self.config
        devices = {p.device.type for p in self.parameters()}
        options: dict[str, Any] = {"lr": config.lr, "weight_decay": config.weight_decay}
        if config.optimiser == "sgd":
            return torch.optim.SGD(groups, momentum=config.momentum, **options)
        kinds = {"adam": torch.optim.Adam, "adamw": torch.optim.AdamW, "muon": Muon}
        options["fused"] = devices <= {"cpu", "cuda"} or None
        return kinds[config.optimiser](groups, betas=(config.momentum, 0.999), **options)

    def make_sampler(self, split: Split) -> Sampler:
        """What draws a stage's batches from its split."""
        return Shuffled(np.arange(len(split)))

    def make_stages(self, train: Split) -> list[Stage]:
        """The stages of training, in order. It is called after `prepare`."""
        return [Stage()]

    def infer_groups(self, images: Images, labels: Tensor) -> Int64[Tensor, " batch"] | None:
        """Its guess at each image's bias value, for `selection=inferred-groups`, if it has one."""
        return None

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        """The scalar to minimise, under `loss`, and any others to record."""
        return {"loss": nn.functional.cross_entropy(self.logits(batch.images), batch.labels)}

    def step(self, batch: Batch, descend: Descend) -> dict[str, Tensor]:
        """Train on one batch. Override this to take several optimiser steps."""
        terms = self.losses(batch)
        descend(terms["loss"])
        return terms

    def summary(self) -> str:
        """What training chose, if it chooses anything."""
        return ""

    def caveats(self) -> list[str]:
        """What the user must know about these weights. Training and loading warn of each."""
        return []

    def sample_weights(self) -> Tensor | None:
        """The weight W of each training sample, if the method keeps one."""
        return None
