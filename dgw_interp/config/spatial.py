"""Settings and presets of spatial DGW, our extension of the paper."""

from dataclasses import dataclass
from typing import Any, Literal

from dgw_interp.config.base import Config, Context, bounded


@dataclass(frozen=True, kw_only=True)
class SpatialConfig(Config):
    """The settings of `--method dgw --tokens spatial`."""

    method: str = "dgw"
    tokens: Literal["spatial"] = "spatial"
    encoder: str = "cells"
    bias_encoder: str = "cells-local"
    """Kept local, so that it can read a colour or a texture but not a shape."""
    grid: int = bounded(8, 2, 64)
    """The most cells along a side. A larger feature map is averaged down to this."""
    slot_width: int = bounded(8, 2, 512)
    rounds: int = bounded(1, 1, 32)
    q: float = bounded(0.7, 1e-6, 1)
    """The exponent of the bias head's generalised cross-entropy."""
    draw_share: float = bounded(0.5, 0.01, 4)
    """The size of the intrinsic branch's rebalanced batch, relative to `batch_size`."""
    max_weight: float = bounded(2000.0, 1, 1e9)
    """How many times more often than an easy sample a hard one may be drawn."""
    jitter: int = bounded(2, 0, 256)
    """Pixels by which drawn samples are shifted at random, since rare ones recur often."""
    probe_lr: float = bounded(0.02, 1e-12, 1000)
    lambda_open: float = bounded(0.1, 0, 1e6)
    """The price of the share of A^i that is open."""
    lambda_open_bias: float = bounded(0.3, 0, 1e6)
    """The price of the share of A^b that is open."""
    lambda_overlap: float = bounded(3.0, 0, 1e6)
    """The price of a cell open in both, where closing A^b's cells removes the shortcut."""
    warm_up: int = bounded(150, 1, 10**8)
    """Steps over which those prices rise from zero."""

    @property
    def label(self) -> str:
        return "Spatial DGW"

    @property
    def path(self) -> str:
        """The prediction always reads through A^i."""
        return "workspace"

    @classmethod
    def preset(cls, context: Context) -> dict[str, Any]:
        values = super().preset(context)
        if values.get("encoder") == "resnet18":
            return values | {"grid": 14 if max(context.image_size) > 64 else 8}
        steps = 1_500 if context.recipe == "fast" else 4_000
        schedule = {"steps": steps, "decay": 0.5, "decay_every": steps // 4, "eval_every": 250}
        rate = 0.0001 if context.chosen.get("pretrained") is True else 0.003
        return values | schedule | {"encoder": "cells", "batch_size": 128, "lr": rate}
