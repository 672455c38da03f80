"""Settings of patch DGW, our extension of the paper to photographs."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal, Self

from dgw_interp.config.base import Config, Context, bounded
from dgw_interp.errors import DGWError, warn

_DESCENT = (
    *("steps", "optimiser", "momentum", "lr", "weight_decay"),
    *("decay", "decay_every", "eval_every"),
)


@dataclass(frozen=True, kw_only=True)
class PatchConfig(Config):
    """The settings of `--method dgw --tokens patch`."""

    method: str = "dgw"
    tokens: Literal["patch"] = "patch"
    backbone: str = "facebook/dinov2-small"
    encoder: str = "linear"
    steps: int = bounded(2, 2, 2)
    """One fits the gate, and one the heads."""
    batch_size: int = bounded(64, 2, 65_536)
    """Images scored at once."""
    selection: str = "last"
    looks: int = bounded(2, 1, 2)
    """With 2, the object is also cropped, and read in a second pass of the backbone."""
    reads: Literal["auto", "object", "image"] = "auto"
    """What the prediction reads: the object under A^i, or the whole image."""
    cue: Literal["auto", "background", "source", "concept", "none"] = "auto"
    """What the bias head reads, and the prediction is trained not to follow."""
    concept: tuple[str, ...] = ()
    """The user's own contrast: phrases, of which each image takes the nearest."""
    words: str = "google/siglip-base-patch16-224"
    """The SigLIP model that reads concepts, or `none`."""
    rounds: int = bounded(0, 0, 8)
    """Rounds in which the slots adapt to each image. They fill close-ups, but let clutter in."""
    swap: float = bounded(0.5, 0, 10)
    """How far training copies of an image move towards another image's background; 0 makes none."""
    lambda_swap: float = bounded(0.05, 0, 1000)
    """The weight of those copies together, relative to the images themselves. It is small, since
    they have no offset, and so teach some of the shortcut."""
    penalty: float = bounded(0.02, 1e-6, 1000)
    """The weight of the intrinsic head's squared weights, on standardised features."""
    group_penalty: float = bounded(0.1, 1e-6, 1000)
    """The same against a source or concept, whose few conflicting images are soon memorised."""
    bias_penalty: float = bounded(0.01, 1e-6, 1000)
    """The same for the bias head on the background."""
    offset: float = bounded(1.0, 0, 10)
    """The weight of the cue's log-probabilities in the intrinsic head's training logits."""

    def __post_init__(self) -> None:
        if isinstance(self.concept, str):
            raise DGWError(
                "concept takes two or more phrases, of which each image takes the nearest. "
                "Give the opposite too, as in --set 'concept=a ruler,no ruler'."
            )
        super().__post_init__()
        if self.concept and self.cue == "auto":
            object.__setattr__(self, "cue", "concept")
        if self.concept and self.cue != "concept":
            raise DGWError(f"cue={self.cue} reads no concept. Leave out one of the two settings.")
        if self.cue == "concept" and self.words == "none":
            raise DGWError("A concept needs a model that reads words. Leave out words=none.")
        if not self.backbone or self.encoder != "linear":
            raise DGWError(
                "Patch DGW reads a frozen vision transformer, and has no encoder of its own. "
                f"Drop --encoder, and name a --backbone such as {PatchConfig.backbone}."
            )

    @property
    def label(self) -> str:
        return "Patch DGW"

    @property
    def path(self) -> str:
        """The prediction always reads through A^i."""
        return "workspace"

    @classmethod
    def names_backbone(cls, settings: Mapping[str, Any]) -> bool:
        return True

    @classmethod
    def preset(cls, context: Context) -> dict[str, Any]:
        return {}

    @classmethod
    def resolve(cls, method: str, context: Context) -> Self:
        if idle := [name for name in _DESCENT if name in context.chosen]:
            warn(f"Patch DGW is fitted to convergence, so {', '.join(idle)} was left out.")
        chosen = {name: value for name, value in context.chosen.items() if name not in idle}
        return super().resolve(method, replace(context, chosen=chosen))
