"""Spatial DGW: tokens are cells of the feature maps, and each head reads only through its mask.

The bias branch learns the easiest cue from as few cells as it can (A^b). A probe then tells how
much of that cue is left in the other cells. If little is, the shortcut has a place, and A^i is
made to close there. If much is, as with a digit's colour, the intrinsic branch trains on samples
drawn against the probe's odds, among which the shortcut predicts nothing.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, layer_norm

from dgw_interp.config.spatial import SpatialConfig
from dgw_interp.data.split import Split
from dgw_interp.devices import memory_format
from dgw_interp.methods.base import Batch, Images, Method, Task
from dgw_interp.nn.encoders import output_shape, stem_and_trunk
from dgw_interp.nn.gate import Gate, gated
from dgw_interp.nn.losses import generalised


class SpatialDGW(Method):
    """Two encoders, each cut after its stem by a gate."""

    config: SpatialConfig
    config_type = SpatialConfig
    on_backbone = None
    branches = ("intrinsic", "bias")
    tokens = "spatial"
    draw_weights: Tensor

    def __init__(self, config: SpatialConfig, task: Task) -> None:
        super().__init__(config, task)
        self.parts = {branch: stem_and_trunk(self.encoders[branch]) for branch in self.branches}
        shapes = {b: output_shape(stem, self.input_size) for b, (stem, _) in self.parts.items()}
        _, height, width = shapes["intrinsic"]
        grid = min(height, config.grid), min(width, config.grid)
        self.workspaces = nn.ModuleDict(
            {
                branch: Gate(shape[0], grid=grid, width=config.slot_width, rounds=config.rounds)
                for branch, shape in shapes.items()
            }
        )
        channels = shapes["bias"][0]
        self.probe = nn.Sequential(nn.BatchNorm1d(channels), nn.Linear(channels, task.classes))

    def _look(self, images: Images, branch: str) -> tuple[Tensor, Tensor]:
        """A branch's feature maps, and the log-odds that each of their cells is read."""
        images = self.preprocess(images).contiguous(memory_format=memory_format(images.device))
        maps = self.parts[branch][0](images)
        scores = self.workspaces[branch](maps)
        return maps, scores * 0 if self.uniform else scores

    def _mask(self, scores: Tensor, branch: str) -> Tensor:
        gate = self.workspaces[branch]
        assert isinstance(gate, Gate)
        return gate.mask(scores)

    def _read(self, maps: Tensor, scores: Tensor, branch: str) -> Tensor:
        features = self.parts[branch][1](gated(maps, self._mask(scores, branch)))
        # Normalised, one open cell speaks as loudly as many.
        return layer_norm(features, features.shape[1:]) if branch == "bias" else features

    def encode(self, images: Images, branch: str = "intrinsic") -> Tensor:
        return self._read(*self._look(images, branch), branch)

    def attention(self, images: Images) -> dict[str, Tensor]:
        return {b: self._mask(self._look(images, b)[1], b) for b in self.branches}

    def prepare(self, train: Split) -> None:
        self.register_buffer("draw_weights", torch.ones(len(train)), persistent=False)

    def parameter_groups(self) -> list[dict[str, Any]]:
        main = nn.ModuleList([self.encoders, self.heads, self.workspaces])
        return [
            {"params": list(main.parameters())},
            {"params": list(self.probe.parameters()), "lr": self.config.probe_lr},
        ]

    def _draw(self, batch: Batch, probe_error: Tensor) -> Batch:
        """Samples drawn in proportion to 1 / p(label), by the probe's latest word on each."""
        config = self.config
        self.draw_weights[batch.index] = probe_error.detach().exp().clamp(max=config.max_weight)
        totals = self.draw_weights.cumsum(dim=0)
        count = max(2, round(len(batch.index) * config.draw_share))
        points = torch.rand(count, device=totals.device) * totals[-1]
        index = torch.searchsorted(totals, points).clamp(max=len(totals) - 1)
        return batch.draw(index, max(config.jitter, config.crop))

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        config = self.config
        maps, bias_scores = self._look(batch.images, "bias")
        logits = self.heads["bias"](self._read(maps, bias_scores, "bias"))
        bias_error = cross_entropy(logits, batch.labels, reduction="none")
        outside = gated(maps.detach(), (bias_scores < 0).float()).amax(dim=(2, 3))
        probe_error = cross_entropy(self.probe(outside), batch.labels, reduction="none")

        drawn = self._draw(batch, probe_error)
        with torch.no_grad():
            removable = ((-bias_error).exp() - (-probe_error).exp()).mean().clamp(min=0)
            shortcut = self._look(drawn.images, "bias")[1].sigmoid()
        maps, scores = self._look(drawn.images, "intrinsic")
        logits = self.heads["intrinsic"](self._read(maps, scores, "intrinsic"))

        opening = scores.sigmoid()
        price = (
            config.lambda_open * opening.mean()
            + config.lambda_open_bias * bias_scores.sigmoid().mean()
            + config.lambda_overlap * removable**2 * (opening * shortcut).sum() / len(opening)
        )
        terms = {
            "intrinsic": cross_entropy(logits, drawn.labels),
            "bias": generalised(bias_error, config.q).mean(),
            "probe": probe_error.mean(),
            "penalty": price * min(1, batch.step / config.warm_up),
        }
        return {"loss": torch.stack(list(terms.values())).sum(), **terms, "removable": removable}
