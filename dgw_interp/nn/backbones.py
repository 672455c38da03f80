"""A frozen pretrained network, from pixels to a vector and, for a ViT, to patch tokens."""

import inspect
from collections import OrderedDict
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from statistics import mode
from typing import Any, NamedTuple, Self

import torch
from jaxtyping import Float
from torch import Tensor, nn
from torch.nn.functional import interpolate, layer_norm, scaled_dot_product_attention
from torch.overrides import TorchFunctionMode

from dgw_interp.data.lazy import Source
from dgw_interp.errors import DGWError
from dgw_interp.inference.model import SMALL, Runnable
from dgw_interp.messages import note
from dgw_interp.nn.pretrained import hub, zoo
from dgw_interp.nn.pretrained.colours import Colours, colours_of
from dgw_interp.nn.structure import blocks

DEFAULT_BACKBONE = "facebook/dinov2-small"
_DINO_CELLS = 12
"""DINOv2 and DINOv3 are trained on crops of several sizes, so they may take a small, quick one."""

Pixels = Float[Tensor, "batch 3 height width"]


class Tokens(NamedTuple):
    """What a vision transformer makes of a batch. Cells run row by row."""

    pooled: Float[Tensor, "batch width"]
    """The class token."""
    last: Float[Tensor, "batch cell width"]
    early: Float[Tensor, "batch cell width"]
    """Layer-normed, after a quarter of the blocks, where a token still describes its own cell."""
    attention: Float[Tensor, "batch cell"] | None
    """The class token's attention in the last block, averaged over heads."""


class _ClassAttention(TorchFunctionMode):
    """Recovers one row of the latest attention, which fused kernels never form."""

    query: Tensor | None = None

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if function is scaled_dot_product_attention:
            given = dict(zip(("query", "key"), args, strict=False)) | kwargs
            if given["query"].shape == given["key"].shape:
                self.query, self.key, self.scale = given["query"], given["key"], given.get("scale")
        return function(*args, **kwargs)

    def weights(self) -> Tensor | None:
        if self.query is None:
            return None
        query, key = self.query[:, :, :1].float(), self.key.float()
        scores = query @ key.mT * (self.scale or key.shape[-1] ** -0.5)
        return scores[:, :, 0].softmax(dim=-1).mean(dim=1)


class Backbone(nn.Module, Runnable):
    """A Hugging Face or timm model that takes images in [0, 1], of any size, and never trains.

    `side` is the size to which it resizes them; 0 chooses. Its weights are left out of the
    `state_dict` of any module that holds it.
    """

    mean: Tensor
    std: Tensor
    grid: tuple[int, int] | None = None
    """Rows and columns of patch tokens, or None unless it is a ViT with a class token."""
    blocks: tuple[str, ...]
    """The names of its repeated blocks, in the order in which they run."""
    patch = 1
    """The side of a cell, in pixels."""
    main_outputs = ("pooled",)

    def __init__(self, name: str = DEFAULT_BACKBONE, side: int = 0) -> None:
        super().__init__()
        found = hub.find(name)
        self.name, self.sha256, self._timm = found.name, found.sha256(), found.library == "timm"
        self.side = side or default_side(found)
        model = zoo.build(found, head=False, size=self.side)
        self.model: Any = getattr(model, "vision_model", model).requires_grad_(False)
        self.architecture = found.config
        self.use(_colours(found))
        resizable = "interpolate_pos_encoding" in inspect.signature(self.model.forward).parameters
        self._options = {"interpolate_pos_encoding": True} if resizable else {}
        self.register_state_dict_post_hook(_leave_out)
        self.register_load_state_dict_pre_hook(_keep_own)
        self.eval()
        try:
            with torch.no_grad():
                self._measure()
        except (RuntimeError, ValueError, TypeError, AttributeError, AssertionError) as error:
            raise DGWError(
                f"{self.name} cannot turn RGB images of {self.side} x {self.side} pixels into "
                f"features ({str(error).strip()[:200]}). Choose an image model, at its own size."
            ) from error

    def use(self, colours: Colours) -> None:
        """Normalise images in this way."""
        self.colours = colours
        for statistic, values in zip(("mean", "std"), colours[:2], strict=True):
            column = torch.tensor(values, dtype=torch.float32).view(-1, 1, 1)
            self.register_buffer(statistic, column, persistent=False)

    def _measure(self) -> None:
        before = torch.get_rng_state()
        outputs: list[Tensor] = []
        blank = torch.zeros(1, 3, self.side, self.side)
        with _ClassAttention() as seen:
            stages = blocks(self.model, lambda: outputs.extend(self._run(blank)))
        hidden, pooled = outputs
        kinds = {name: self.model.get_submodule(name).__class__ for name, _ in stages}
        repeated = mode(reversed(kinds.values()))
        self.blocks = tuple(name for name, kind in kinds.items() if kind is repeated)
        if not torch.equal(before, torch.get_rng_state()):
            raise DGWError(
                f"{self.name} draws random numbers as it runs, as a masked autoencoder does, so an "
                "image's features would differ from pass to pass. Choose a model that does not, "
                "such as timm's version of it."
            )
        # Without a class token, timm's first token is a register.
        classed = getattr(self.model, "has_class_token", True)
        first = next((m for m in self.model.modules() if isinstance(m, nn.Conv2d)), None)
        if classed and first and hidden.ndim == 3 and seen.query is not None and self.blocks:
            rows, columns = (self.side // stride for stride in first.stride)
            if rows * columns < hidden.shape[1] == seen.query.shape[2]:
                self.grid, self.patch = (rows, columns), first.stride[0]
        self.width: int = (hidden[:, 0] if self.grid else pooled).shape[1]

    def _run(self, images: Pixels) -> tuple[Tensor, Tensor]:
        """The last layer's output, and the model's own summary of it."""
        if images.shape[-2:] != (self.side, self.side):
            images = interpolate(images, (self.side, self.side), mode="bilinear", antialias=True)
        images = ((images.flip(1) if self.colours.bgr else images) - self.mean) / self.std
        if self._timm:
            hidden = self.model.forward_features(images)
            return hidden, self.model.forward_head(hidden, pre_logits=True)
        output = self.model(pixel_values=images, **self._options)
        hidden, pooled = output.last_hidden_state, getattr(output, "pooler_output", None)
        if pooled is None:
            pooled = hidden.mean(dim=1 if hidden.ndim == 3 else (2, 3))
        return hidden, pooled.flatten(1)

    def forward(self, images: Pixels) -> Float[Tensor, "batch width"]:
        """A ViT's class token, or another network's pooled features."""
        hidden, pooled = self._run(images)
        return hidden[:, 0] if self.grid else pooled

    def cells(self) -> tuple[int, int]:
        """`grid`, or an error that says which backbones have one."""
        if self.grid is None:
            raise DGWError(
                f"{self.name} has no patch tokens with a class token that attends to them. "
                f"Use a vision transformer, such as --backbone {DEFAULT_BACKBONE}."
            )
        return self.grid

    def tokens(self, images: Pixels, *, attention: bool = False) -> Tokens:
        """The class token and patch tokens from one pass, with `attention` if it is asked for."""
        rows, columns = self.cells()
        cells, outputs, seen = rows * columns, [], _ClassAttention()
        block = self.model.get_submodule(self.blocks[max(1, len(self.blocks) // 4) - 1])
        with ExitStack() as scope:
            scope.enter_context(block.register_forward_hook(lambda *call: outputs.append(call[2])))
            if attention:
                scope.enter_context(seen)
            hidden, _ = self._run(images)
        early = (outputs[0][0] if isinstance(outputs[0], tuple) else outputs[0])[:, -cells:]
        weights = seen.weights()
        return Tokens(
            pooled=hidden[:, 0],
            last=hidden[:, -cells:],
            early=layer_norm(early.float(), (self.width,)),
            attention=None if weights is None else weights[:, -cells:],
        )

    @contextmanager
    def unwatched(self) -> Iterator[None]:
        """Passes that no forward hook sees, for images whose cells do not lie on the caller's."""
        hooked = {part: part._forward_hooks for part in self.model.modules() if part._forward_hooks}
        try:
            for part in hooked:
                part._forward_hooks = OrderedDict()
            yield
        finally:
            for part, hooks in hooked.items():
                part._forward_hooks = hooks

    def read(self, images: Pixels, names: Collection[str]) -> dict[str, Tensor]:
        """The fields of `Tokens`. Patch tokens are in float16, which halves the space they take."""
        if set(names) == {"pooled"}:
            return {"pooled": self(images)}
        found = self.tokens(images, attention="attention" in names)._asdict()
        found |= {name: found[name].half() for name in ("last", "early")}
        return {name: found[name] for name in {"pooled", *names} if found[name] is not None}

    @property
    def module(self) -> nn.Module:  # type: ignore[override]
        """Itself."""
        return self

    def area(self, images: Source) -> int:
        return max(super().area(images), self.side**2)

    def batch_size(self, images: Source) -> int:
        """On a CPU, few enough for a block's activations to stay in the processor's cache."""
        return 8 if self.device.type == "cpu" else 64

    def work(self, images: Source) -> int:
        """Never so little that its stored tokens go unread."""
        return max(SMALL, super().work(images) * self.side**2 // self.area(images))

    def train(self, mode: bool = True) -> Self:
        return super().train(False)


def _colours(found: hub.Pretrained) -> Colours:
    """What its processor does, or else what its settings say."""
    if not found.processor:
        note(f"{found.name} has no image processor, so ImageNet's normalisation is assumed.")
    elif found.library == "transformers" and (processor := zoo.image_processor(found.name)):
        return colours_of(partial(processor, return_tensors="pt"))
    return Colours(found.mean, found.std)


def default_side(found: hub.Pretrained) -> int:
    """The size of a backbone's input unless the user chooses one."""
    kind = f"{found.config.get('model_type')} {found.config.get('architecture')}"
    for family, patch in (("dinov2", 14), ("dinov3", 16)):
        if family in kind and "convnext" not in kind:
            return _DINO_CELLS * int(found.config.get("patch_size", patch))
    return found.side


def _leave_out(_: Backbone, state: dict[str, Tensor], prefix: str, *__: object) -> None:
    for key in [key for key in state if key.startswith(prefix)]:
        del state[key]


def _keep_own(backbone: Backbone, state: dict[str, Tensor], prefix: str, *_: object) -> None:
    state.update(backbone.model.state_dict(prefix=f"{prefix}model."))
