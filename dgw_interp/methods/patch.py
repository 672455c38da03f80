"""Patch DGW: A^i and A^b over a frozen vision transformer's patch tokens.

A gate finds each image's main object. The bias head learns the class from what lies outside it,
and the intrinsic head, which reads only the object, trains with the bias head's log-probabilities
added to its logits: it gains nothing by repeating what the surroundings already say.
"""

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from dgw_interp.config.patch import PatchConfig
from dgw_interp.data.split import Split
from dgw_interp.methods.base import Images, Method, Task
from dgw_interp.methods.preprocess import FrozenPatches
from dgw_interp.methods.stages import Stage, Terms, Work
from dgw_interp.nn.linear import balanced, cross_fitted, fit_linear
from dgw_interp.tokens.objects import ObjectGate, fit_gate, masked_mean, pooled_regions


class PatchDGW(Method):
    """The intrinsic head reads last tokens inside A^i, and the bias head early ones inside A^b."""

    config: PatchConfig
    config_type = PatchConfig
    preprocess: FrozenPatches
    on_backbone = FrozenPatches
    branches = ("intrinsic", "bias")
    tokens = "spatial"
    weights: Tensor

    def __init__(self, config: PatchConfig, task: Task) -> None:
        super().__init__(config, task)
        self.grid = self.preprocess.backbone.cells()
        self.gate = ObjectGate(self.preprocess.backbone.width)

    def _mask(self, tokens: Tensor, branch: str) -> Tensor:
        mask = self.gate(tokens[:, 0])
        mask = mask if branch == "intrinsic" else 1 - mask
        return torch.ones_like(mask) if self.uniform else mask

    def _read(self, tokens: Tensor, branch: str) -> Tensor:
        layer = tokens[:, self.branches.index(branch)]
        return self.encoders[branch](masked_mean(layer, self._mask(tokens, branch)))

    def encode(self, images: Images, branch: str = "intrinsic") -> Tensor:
        return self._read(self.preprocess(images).flatten(2, 3), branch)

    def features(self, images: Images) -> dict[str, Tensor]:
        tokens = self.preprocess(images).flatten(2, 3)
        return {branch: self._read(tokens, branch) for branch in self.branches}

    def attention(self, images: Images) -> dict[str, Tensor]:
        tokens = self.preprocess(images).flatten(2, 3)
        return {b: self._mask(tokens, b).view(-1, 1, *self.grid) for b in self.branches}

    def prepare(self, train: Split) -> None:
        self.register_buffer("weights", torch.zeros(len(train)), persistent=False)

    def sample_weights(self) -> Tensor:
        return self.weights

    def make_stages(self, train: Split) -> list[Stage]:
        return [Stage("gate", 1, fit=self._fit_gate), Stage("heads", 1, fit=self._fit_heads)]

    def _fit_gate(self, work: Work) -> Terms:
        cached = self.preprocess.cached(work.split())
        self.gate.load_state_dict(fit_gate(cached, seed=self.config.seed).state_dict())
        return {"loss": torch.zeros(())}

    @torch.no_grad()
    def _fit_heads(self, work: Work) -> Terms:
        config, classes, labels = self.config, self.task.classes, torch.tensor(work.split().labels)
        inside, outside = pooled_regions(self.gate, self.preprocess.cached(work.split()))
        shares, penalty = balanced(labels), config.bias_penalty
        guess = cross_fitted(outside, labels, classes, seed=config.seed, penalty=penalty)
        offset = config.offset * guess
        heads = {
            "intrinsic": fit_linear(
                inside, labels, classes, weights=shares, offset=offset, penalty=config.penalty
            ),
            "bias": fit_linear(outside, labels, classes, weights=shares, penalty=penalty),
        }
        self.heads.load_state_dict(nn.ModuleDict(heads).state_dict())
        logits = heads["intrinsic"](inside)
        own, biased = (cross_entropy(each, labels, reduction="none") for each in (logits, guess))
        self.weights.copy_(biased / (biased + own).clamp(min=1e-12))
        return {"loss": cross_entropy(logits + offset, labels), "bias": biased.mean()}
