"""Patch DGW's networks and stages."""

from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from dgw_interp import inference
from dgw_interp.config.patch import PatchConfig
from dgw_interp.data.split import Split
from dgw_interp.errors import DGWError
from dgw_interp.messages import note
from dgw_interp.methods.base import Images, Method, Task
from dgw_interp.methods.patch.choice import Choice
from dgw_interp.methods.patch.choosing import Chooser
from dgw_interp.methods.preprocess import FrozenPatches
from dgw_interp.methods.stages import Stage, Terms, Work
from dgw_interp.nn.encoders import feature_encoder
from dgw_interp.tokens.crops import second_look, stored_second_look
from dgw_interp.tokens.objects import Cells, ObjectGate, Vectors, fit_gate, fixed_mask, masked_mean
from dgw_interp.words.contrasts import own_contrast

NO_OBJECT = (
    "The training images do not seem to show one main object each, as scenes and textures do not. "
    "A^i then marks an arbitrary part of the image, and patch DGW discards the rest, which may be "
    "real evidence. For such images, train with reads=auto, which is the default."
)
Looks = Float[Tensor, "image token width"]
"""What `FrozenPatches` gives, and after it any second look's features."""


class PatchDGW(Method):
    """The intrinsic head reads last tokens inside A^i, and the bias head a cue inside A^b."""

    config: PatchConfig
    config_type = PatchConfig
    preprocess: FrozenPatches
    on_backbone = FrozenPatches
    branches = ("intrinsic", "bias")
    tokens = "spatial"
    masks_background = True
    weights: Tensor
    chosen: Tensor
    """`choice`, where the settings leave any of it to the data."""

    def __init__(self, config: PatchConfig, task: Task) -> None:
        super().__init__(config, task)
        backbone = self.preprocess.backbone
        self.grid = backbone.cells()
        if rest := backbone.side % backbone.patch:
            raise DGWError(
                f"At input_size={backbone.side}, the {backbone.patch}-pixel cells of "
                f"{backbone.name} miss the image's last {rest} rows and columns, so masks would "
                f"be drawn out of place. Use --set input_size={backbone.side - rest}."
            )
        if config.concept:
            own_contrast(config.concept)  # Refused now, and not after the backbone's pass.
        self.gate = ObjectGate(backbone.width, config.rounds)
        self.choice = Choice("image" if config.reads == "image" else "object")
        if config.reads == "auto" or config.cue != "background":
            self.register_buffer("chosen", self.choice.stored())
            self.register_load_state_dict_post_hook(_recall_choice)

    def make_encoder(self, branch: str) -> nn.Module:
        looks = self.config.looks if branch == "intrinsic" else 1
        return feature_encoder(self.config.encoder, looks * self.preprocess.backbone.width)

    @property
    def reads_object(self) -> bool:
        """Whether the prediction reads through the gate. If not, A^i is the whole image."""
        return self.choice.reads == "object"

    @property
    def _looks_again(self) -> bool:
        return self.reads_object and self.config.looks == 2

    def _mask(self, last: Tensor, branch: str) -> Cells:
        place = self.choice.place if branch == "bias" else "object" * self.reads_object
        if place in ("object", "background") and not self.uniform:
            return (self.gate if place == "object" else self.gate.background)(last)
        mask = fixed_mask("" if self.uniform else place, self.grid)
        return mask.to(last.device).expand(last.shape[0], -1)

    def _looks(self, images: Images | Looks, *, again: bool) -> Looks:
        first = self.preprocess(images)
        if images.ndim == 3 or not (again and self._looks_again):
            return first
        mask = self._mask(self.preprocess.parts(first)[1], "intrinsic")
        second = second_look(self.preprocess.backbone, images, mask)
        return torch.cat([first, second[:, None]], dim=1)

    def _read(self, looks: Looks, branch: str) -> Tensor:
        pooled, last, early = self.preprocess.parts(looks)
        layer = early if branch == "bias" and self.choice.cue != "concept" else last
        read = [masked_mean(layer, self._mask(last, branch))]
        if branch == "intrinsic":
            read = [*read, looks[:, -1]] if self.reads_object else [pooled, *read]
        return self.encoders[branch](torch.cat(read[: self.config.looks], dim=1))

    def encode(self, images: Images, branch: str = "intrinsic") -> Tensor:
        return self._read(self._looks(images, again=branch == "intrinsic"), branch)

    def features(self, images: Images) -> dict[str, Tensor]:
        looks = self._looks(images, again=True)
        return {branch: self._read(looks, branch) for branch in self.branches}

    def attention(self, images: Images) -> dict[str, Tensor]:
        last = self.preprocess.parts(self.preprocess(images))[1]
        return {b: self._mask(last, b).view(-1, 1, *self.grid) for b in self.branches}

    def fixed_masks(self) -> dict[str, str]:
        return self.choice.fixed_masks

    def stored_tokens(self, split: Split) -> np.ndarray:
        return _Rows(self, split)  # type: ignore[return-value]

    def recalled_tokens(self, images: np.ndarray, precision: str) -> Looks:
        first = self.preprocess.recalled(images, precision)
        if not self._looks_again:
            return first
        masks = self._mask(self.preprocess.parts(first)[1], "intrinsic").cpu()
        second = stored_second_look(self.preprocess.backbone, images, masks, precision, keep=False)
        return torch.cat([first, second[:, None].to(first)], dim=1)

    @torch.no_grad()
    def second_looks(self, split: Split) -> Vectors:
        """The features of the crop of every image of a split, through the cache."""
        backbone = self.preprocess.backbone
        pieces = self.preprocess.cached(split).pieces()
        masks = torch.cat([self.gate(x.read("last").to(backbone.device)).cpu() for x in pieces])
        return stored_second_look(backbone, split.source, masks, inference.precision_of(backbone))

    def prepare(self, train: Split) -> None:
        self.register_buffer("weights", torch.zeros(len(train)), persistent=False)

    def sample_weights(self) -> Tensor:
        return self.weights

    def make_stages(self, train: Split) -> list[Stage]:
        return [Stage("gate", 1, fit=self._fit_gate), Stage("heads", 1, fit=self._fit_heads)]

    def _fit_gate(self, work: Work) -> Terms:
        # With one gate for every seed, the crops are the same, and the cache has them.
        seed = 0 if self.config.looks == 2 else self.config.seed
        gate = fit_gate(self.preprocess.cached(work.split()), seed=seed)
        self.gate.load_state_dict(gate.state_dict())
        return {"loss": torch.zeros(())}

    @torch.no_grad()
    def _fit_heads(self, work: Work) -> Terms:
        split = work.split()
        cached, again = self.preprocess.cached(split), partial(self.second_looks, split)
        chooser = Chooser(self.config, split, cached, self.gate, again, work.device)
        self.choice = choice = chooser.choose()
        if hasattr(self, "chosen"):
            self.chosen.copy_(choice.stored())
            note(self.summary())
        heads = {"intrinsic": chooser.intrinsic_head(choice), "bias": chooser.bias_head(choice)}
        self.heads.load_state_dict(nn.ModuleDict(heads).state_dict())
        features, labels, guess, *_ = chooser.lesson(choice)
        logits = heads["intrinsic"](features)
        own, biased = (cross_entropy(each, labels, reduction="none") for each in (logits, guess))
        self.weights.copy_(biased / (biased + own).clamp(min=1e-12))
        return {"loss": own.mean(), "bias": biased.mean()}

    def summary(self) -> str:
        return self.choice.sentence

    def caveats(self) -> list[str]:
        return [NO_OBJECT] * (self.reads_object and not self.gate.finds_objects)


def _recall_choice(method: PatchDGW, _: Any) -> None:
    """An export cannot branch on a tensor, so the choice is also held as plain values."""
    method.choice = Choice.from_stored(method.chosen)


class _Rows:
    """Stands in for an array of a split's `Looks`, which would not fit in memory."""

    def __init__(self, method: PatchDGW, split: Split) -> None:
        self.method, self.split, self.cached = method, split, method.preprocess.cached(split)

    def __len__(self) -> int:
        return len(self.cached)

    @cached_property
    def _second(self) -> Vectors:
        """It is first needed once the gate has been fitted."""
        return self.method.second_looks(self.split)

    def __getitem__(self, rows: np.ndarray | slice) -> np.ndarray:
        some = self.cached.take(rows)
        parts = [some.read("pooled")[:, None], some.read("last"), some.read("early")]
        if self.method._looks_again:
            parts.append(self._second[rows, None])
        return torch.cat(parts, dim=1).numpy()
