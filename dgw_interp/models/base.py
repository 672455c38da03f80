"""What an analysis may know about a model."""

import copy
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor, nn

from dgw_interp import inference
from dgw_interp.data.lazy import Source
from dgw_interp.devices import place
from dgw_interp.errors import DGWError
from dgw_interp.inference.model import LastLayer, Runnable
from dgw_interp.models.adapt.heads import Head, no_head
from dgw_interp.models.adapt.tracing import Step, pooled, traced
from dgw_interp.nn.structure import Block, blocks
from dgw_interp.outputs import existing

if TYPE_CHECKING:
    from dgw_interp.checkpoint.record import Record

Pixels = Float[Tensor, "batch 3 height width"]
"""Images in [0, 1]."""


def as_pixels(images: Tensor) -> Pixels:
    """uint8 images in [0, 1], and any others as they are."""
    return images / 255 if images.dtype == torch.uint8 else images


def _named(output: str, branch: str) -> str:
    return output if branch == "intrinsic" else f"{branch} {output}"


@dataclass(frozen=True)
class Branch:
    """One encoder with its head."""

    root: nn.Module
    """Layers are named as `root.named_modules()` names them."""
    run: Callable[[Pixels], object]
    """Passes images through those layers."""
    layers: tuple[str, ...] | None = None
    """The layers to compare by default. None means every leaf module."""


class Subject(Runnable, ABC):
    """A model under analysis. It takes images in [0, 1] and owns its normalisation.

    Every method is differentiable and leaves the training flags alone: call them inside
    `evaluating()`, or through `collect`. The engine's outputs are `logits`, `features`
    and `attention`, such as `bias logits` for another branch, and `head_input`.
    """

    main_outputs = ("logits", "features")
    incidental = (
        *Runnable.incidental,
        *("file", "field_keys"),
        *("class_names", "names_found", "options", "record", "sample_weights", "_head_size"),
    )
    branches: tuple[str, ...] = ("intrinsic",)
    """`intrinsic`, which predicts, and `bias` if the model has such a branch."""
    class_names: tuple[str, ...] | None = None
    file: Path | None = None
    """The checkpoint that it was loaded from."""
    field_keys: frozenset[str] = frozenset()
    """The hashes of the field images that joined its repair, if that was made in this process."""
    names_found = False
    """Whether `class_names` were found in a user's module, and so may be out of date."""
    image_size: tuple[int, int] | None = None
    """The height and width that it was trained on, if known."""
    tokens: Literal["latent", "spatial"] | None = None
    """What the cells of its attention maps are, or None if it has no attention."""
    masks_background: bool = False
    """Whether its bias mask stands for all that is not the object."""
    path: Literal["direct", "workspace"] = "direct"
    """Whether predictions skip the workspaces or go through them."""
    record: "Record | None" = None
    """What its checkpoint says about it, if it came from one."""
    sample_weights: np.ndarray | None = None
    """The weight W of each training image at the saved step, for methods that keep one."""
    preprocessing: str | None = None
    """What happens to images before the network reads them, in words."""
    offset = 0.0
    """What a threshold has taken from the second of its two logits."""
    _head_size: tuple[int, ...] | None = None

    @property
    def read_from(self) -> tuple[Path, ...]:
        """The files and folders that it was loaded from, which output must spare."""
        told = getattr(self, "options", {})
        names = [self.file, told.get("module"), told.get("weights")]
        if self.record and self.record.backbone:
            names += [self.record.backbone.name, os.environ.get("DGW_INTERP_BACKBONE")]
        return existing([*names, getattr(self.module, "name_or_path", None)])

    @abstractmethod
    def logits(self, images: Pixels, branch: str = "intrinsic") -> Float[Tensor, "batch classes"]:
        """The logits of one branch's head."""

    @abstractmethod
    def features(self, images: Pixels) -> dict[str, Float[Tensor, "batch width"]]:
        """Each branch's features, as its head reads them."""

    @abstractmethod
    def branch(self, name: str = "intrinsic") -> Branch:
        """The layers of one branch."""

    def logits_and_features(self, images: Pixels) -> dict[str, Tensor]:
        """`features`, with the intrinsic logits under `logits`; from one pass where it can be."""
        return {"logits": self.logits(images), **self.features(images)}

    def exported_logits(self, images: Pixels) -> Float[Tensor, "batch classes"]:
        """`logits` as torch.export can follow them. Call `logits` first."""
        return self.logits(images)

    def head_input(self, images: Pixels) -> Float[Tensor, "batch width"]:
        """What the linear map that gives the logits reads."""
        step, _ = self._head_step(images)
        self._head_size = tuple(images.shape[-2:])
        if step is None:
            raise no_head(self.name)
        return pooled(step.input)[: len(images)]

    def head(self, images: Pixels | None = None) -> nn.Linear:
        """A copy of the linear map from `head_input` to the logits, with a row for each class.

        It is found by running `images`, or noise of the size that `head_input` last saw.
        """
        return self._head(images).linear()

    def with_head(self, head: nn.Linear, images: Pixels | None = None) -> Self:
        """A copy of this subject whose head has the weights of `head`."""
        try:
            twin = copy.deepcopy(self, {id(self.record): self.record})
        except (TypeError, RuntimeError, copy.Error) as error:
            raise DGWError(
                f"{self.name} cannot be copied ({error}). Pass a module that copy.deepcopy takes."
            ) from error
        twin._head(images).write(head)
        return twin

    @property
    def blocks(self) -> tuple[Block, ...]:
        """The stages of `module` that the intrinsic branch runs, in order."""
        with self.evaluating():
            return blocks(self.module, lambda: self.branch().run(self._noise()))

    def _noise(self) -> Pixels:
        size = self._head_size or self.image_size or (224, 224)
        return torch.rand(3, 3, *size, generator=torch.Generator().manual_seed(0)).to(self.device)

    def _head_step(self, images: Pixels) -> tuple[Step | None, Tensor]:
        with traced(self.module, len(images)) as trace:
            logits = self.logits(images)
        return trace.head(logits), logits

    def _head(self, images: Pixels | None) -> Head:
        images = self._noise() if images is None else images
        self._head_size = tuple(images.shape[-2:])
        with self.running():
            return Head(self.name, self.module, *self._head_step(images))

    def attention(self, images: Pixels) -> dict[str, Float[Tensor, "batch slot row column"]]:
        """A^i and A^b, by branch, in [0, 1].

        Latent tokens give one map a slot, and the slots sum to 1 at each cell. Spatial tokens give
        a single map: the share of each cell that the branch reads.
        """
        raise self._no_attention()

    def outline(self, images: Any, branch: str = "intrinsic") -> Any:
        """Patch DGW's A^i, or A^b, at the images' own size: (image, height, width), in [0, 1].

        It takes a batch of any size, a split, or a list of files or pictures. A tensor gives a
        tensor, images of several sizes a list of arrays, and all else an array. It passes 1/2 at
        an object's edge, and has no gradient.
        """
        from dgw_interp.models.outlining import outline

        return outline(self, images, branch)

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

    def to(self, device: str | torch.device) -> Self:
        """Move its weights."""
        for module in self.parts():
            place(module, torch.device(device))
        self._device = torch.device(device)
        return self

    def read(self, images: Pixels, names: Collection[str]) -> dict[str, Tensor]:
        found: dict[str, Tensor] = {}
        kinds = {name.rpartition(" ")[2] for name in names}
        if "features" in kinds:
            both = (self.logits_and_features if "logits" in kinds else self.features)(images)
            found = {_named("features", k) if k in self.branches else k: both[k] for k in both}
        if "attention" in kinds:
            found |= {_named("attention", k): maps for k, maps in self.attention(images).items()}
        if "head_input" in kinds:
            step, logits = self._head_step(images)
            if step is None:
                raise no_head(self.name)
            found |= {"head_input": pooled(step.input), "logits": logits}
        for name in set(names).difference(found):
            branch, _, kind = name.rpartition(" ")
            if kind != "logits":
                raise DGWError(f"{self.name} has no output {name!r}.")
            found[name] = self.logits(images, branch or "intrinsic")
        return {name: values[: len(images)].float() for name, values in found.items()}

    def last_layer(self, images: Pixels) -> LastLayer | None:
        try:
            head = self._head(images)
        except DGWError:
            return None
        return LastLayer(head.linear(), [t for t in (head.weight, head.bias) if t is not None])

    def output(
        self, name: str, images: Source, branch: str = "intrinsic", *, exact: bool = False
    ) -> np.ndarray:
        """One output for uint8 images, from the engine. With `exact`, `auto` means float32."""
        return self.by_branch(name, images, (branch,), exact=exact)[branch]

    def by_branch(
        self, name: str, images: Source, branches: Collection[str] = (), *, exact: bool = False
    ) -> dict[str, np.ndarray]:
        """`output` for several branches, by default all."""
        names = {branch: _named(name, branch) for branch in branches or self.branches}
        precision = self.exact_precision if exact else None
        found = inference.outputs(self, images, *names.values(), precision=precision)
        return {branch: found[name] for branch, name in names.items()}

    @property
    def exact_precision(self) -> str:
        """The precision of figures that rounding could move, such as ECE: float32 unless asked."""
        return "bf16" if self.precision == "bf16" else "float32"

    def collect(self, function: Callable[[Pixels], Any], images: Source) -> Any:
        """Run `function` over uint8 images in batches, without gradients, and join the outputs.

        A tensor output gives one array, and a dictionary of tensors a dictionary of arrays.
        Nothing is cached, and the model runs in its own precision.
        """
        size = self.batch_size(images)
        parts: dict[str | None, list[np.ndarray]] = {}
        with self.running():
            for start in range(0, len(images), size):
                output = function(self.pixels(images[start : start + size]))
                for key, value in output.items() if isinstance(output, dict) else [(None, output)]:
                    parts.setdefault(key, []).append(value.float().cpu().numpy())
        joined = {key: np.concatenate(values) for key, values in parts.items()}
        return joined.get(None, joined)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name!r})"
