"""What an analysis may know about a model."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor, nn

from dgw_interp.errors import DGWError

if TYPE_CHECKING:
    from dgw_interp.checkpoint.record import Record

Pixels = Float[Tensor, "batch 3 height width"]
"""Images in [0, 1]."""


@dataclass(frozen=True)
class Branch:
    """One encoder with its head."""

    root: nn.Module
    """Layers are named as `root.named_modules()` names them."""
    run: Callable[[Pixels], object]
    """Passes images through those layers."""
    layers: tuple[str, ...] | None = None
    """The layers to compare by default. None means every leaf module."""


class Subject(ABC):
    """A model under analysis. It takes images in [0, 1] and owns its normalisation.

    Every method is differentiable and leaves the training flags alone: call them inside
    `evaluating()`, or through `collect`.
    """

    name: str
    module: nn.Module
    branches: tuple[str, ...] = ("intrinsic",)
    """`intrinsic`, which predicts, and `bias` if the model has such a branch."""
    class_names: tuple[str, ...] | None = None
    image_size: tuple[int, int] | None = None
    """The height and width that it was trained on, if known."""
    tokens: Literal["latent", "spatial"] | None = None
    """What the cells of its attention maps are, or None if it has no attention."""
    path: Literal["direct", "workspace"] = "direct"
    """Whether predictions skip the workspaces or go through them."""
    record: "Record | None" = None
    """What its checkpoint says about it, if it came from one."""
    sample_weights: np.ndarray | None = None
    """The weight W of each training image at the saved step, for methods that keep one."""

    @abstractmethod
    def logits(self, images: Pixels, branch: str = "intrinsic") -> Float[Tensor, "batch classes"]:
        """The logits of one branch's head."""

    @abstractmethod
    def features(self, images: Pixels) -> dict[str, Float[Tensor, "batch width"]]:
        """Each branch's features, as its head reads them."""

    @abstractmethod
    def branch(self, name: str = "intrinsic") -> Branch:
        """The layers of one branch."""

    def attention(self, images: Pixels) -> dict[str, Float[Tensor, "batch slot row column"]]:
        """A^i and A^b, by branch, in [0, 1].

        Latent tokens give one map a slot, and the slots sum to 1 at each cell. Spatial tokens give
        a single map: the share of each cell that the branch reads.
        """
        raise self._no_attention()

    def uniform_attention(self) -> AbstractContextManager[None]:
        """Inside this context, every attention map is flat."""
        raise self._no_attention()

    def classify(
        self, features: Mapping[str, Tensor], branch: str = "intrinsic"
    ) -> Float[Tensor, "batch classes"]:
        """One head's logits from intrinsic and bias features, which may be of different images."""
        raise DGWError(
            f"{self.name} has no heads that read both intrinsic and bias features; "
            "train with --method lfa, or dgw with latent tokens."
        )

    def _no_attention(self) -> DGWError:
        return DGWError(f"{self.name} has no attention; train with --method dgw.")

    @property
    def device(self) -> torch.device:
        """Where its weights are."""
        return next(self.module.parameters(), torch.empty(0)).device

    def to(self, device: str | torch.device) -> Self:
        """Move its weights."""
        self.module.to(device)
        return self

    @contextmanager
    def evaluating(self) -> Iterator[None]:
        """Evaluation mode, with every module's training flag restored afterwards."""
        flags = [(module, module.training) for module in self.module.modules()]
        self.module.eval()
        try:
            yield
        finally:
            for module, flag in flags:
                module.training = flag

    def pixels(self, images: np.ndarray) -> Pixels:
        """uint8 images as this subject takes them."""
        return torch.from_numpy(np.array(images)).to(self.device).float().div_(255)

    def collect(self, function: Callable[[Pixels], Any], images: np.ndarray) -> Any:
        """Run `function` over uint8 images in batches, without gradients, and join the outputs.

        A tensor output gives one array, and a dictionary of tensors a dictionary of arrays.
        """
        size = int(np.clip(2**19 // (images.shape[-1] * images.shape[-2]), 16, 512))
        parts: dict[str | None, list[np.ndarray]] = {}
        with self.evaluating(), torch.no_grad():
            for start in range(0, len(images), size):
                output = function(self.pixels(images[start : start + size]))
                for key, value in output.items() if isinstance(output, dict) else [(None, output)]:
                    parts.setdefault(key, []).append(value.float().cpu().numpy())
        joined = {key: np.concatenate(values) for key, values in parts.items()}
        return joined.get(None, joined)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name!r})"
