"""DGW (Hong et al. 2024): LFA with a global workspace before each head."""

from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from dgw_interp.config.disentangled import DGWConfig
from dgw_interp.devices import send
from dgw_interp.errors import warn
from dgw_interp.methods.base import Images, Task
from dgw_interp.methods.lfa import LFA, Views
from dgw_interp.nn.losses import entropy
from dgw_interp.nn.workspace import Broadcast, SlotAttention, Workspace


def _is_plain(workspace: nn.Module) -> bool:
    """Whether this is what the kernel computes. It would ignore a subclass's `forward`."""
    return (
        type(workspace) is Workspace
        and type(workspace.slots) is SlotAttention
        and type(workspace.broadcast) is Broadcast
    )


@cache
def _kernel() -> Callable[..., tuple[Tensor, Tensor]] | None:
    try:
        from dgw_interp.nn.tuned.function import tuned_forward  # Numba is slow to import.
    except RuntimeError as error:
        warn(
            f"DGW's CPU kernel cannot be loaded ({error}), so the plain modules train instead, at "
            "less than half the speed. Set NUMBA_CACHE_DIR to a folder that can be written."
        )
        return None
    return tuned_forward


class DGW(LFA):
    """The paper's model, whose tokens are made from a pooled vector and so belong to no place."""

    config: DGWConfig
    config_type = DGWConfig
    tokens = "latent"

    def __init__(self, config: DGWConfig, task: Task) -> None:
        super().__init__(config, task)
        self.workspaces = nn.ModuleDict({b: self._make_workspace() for b in self.branches})

    @classmethod
    def prediction_paths(cls, config: DGWConfig) -> tuple[str, ...]:
        return tuple(dict.fromkeys([config.path, "direct", "workspace"]))

    def _make_workspace(self) -> Workspace:
        config = self.config
        return Workspace(
            sum(self.widths.values()),
            grid=config.grid,
            slots=config.slots,
            width=config.slot_width,
            rounds=config.rounds,
            dropout=config.attention_dropout,
        )

    def parameter_groups(self) -> list[dict[str, Any]]:
        return [
            {"params": [*self.encoders.parameters(), *self.heads.parameters()]},
            {"params": list(self.workspaces.parameters()), "lr": self.config.workspace_lr},
        ]

    def _combine(self, features: Tensor, broadcast: Tensor, kept: Tensor | float) -> Tensor:
        if self.config.broadcast == "residual":
            return features + broadcast
        return torch.lerp(broadcast, features, kept)

    def refine(self, views: Views, branch: str, rng: np.random.Generator) -> tuple[Views, Tensor]:
        config, workspace = self.config, self.workspaces[branch]
        suits = config.tuned and views.device.type == "cpu" and views.dtype == torch.float32
        if suits and _is_plain(workspace) and (tuned_forward := _kernel()):
            broadcast, spread = tuned_forward(workspace, views.flatten(0, 1), rng)
        else:
            broadcast, mask = workspace(views.flatten(0, 1))
            spread = entropy(mask)
        kept = torch.from_numpy(rng.beta(config.beta, config.beta, (len(views), 1, 1)))
        kept = send(kept.to(views.dtype), views.device)
        combined = self._combine(views, broadcast.view_as(views), kept)
        return combined, spread * (len(views) * config.lambda_entropy)

    def classify(self, features: Mapping[str, Tensor], branch: str = "intrinsic") -> Tensor:
        joined = torch.cat([features["intrinsic"], features["bias"]], dim=-1)
        if self.config.path == "workspace":
            broadcast, _ = self.workspaces[branch](joined, uniform=self.uniform)
            joined = self._combine(joined, broadcast, 0.5)
        return self.heads[branch](joined)

    def attention(self, images: Images) -> dict[str, Tensor]:
        joined = torch.cat(list(self.features(images).values()), dim=-1)
        return {
            branch: workspace(joined, uniform=self.uniform)[1].unflatten(-1, (self.config.grid, -1))
            for branch, workspace in self.workspaces.items()
        }
