"""A checkpoint as a subject."""

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from os import PathLike
from pathlib import Path

import numpy as np
from torch import Tensor, nn

from dgw_interp.checkpoint.record import Record
from dgw_interp.checkpoint.store import SAMPLE_WEIGHTS, read_checkpoint, restore
from dgw_interp.data.lazy import Source
from dgw_interp.devices import pick_device
from dgw_interp.errors import DGWError, warn
from dgw_interp.inference import Runnable
from dgw_interp.inference.precision import checked_precision
from dgw_interp.methods.base import Method
from dgw_interp.methods.preprocess import Frozen
from dgw_interp.methods.registry import type_of
from dgw_interp.models.base import Branch, Pixels, Subject, as_pixels
from dgw_interp.models.preprocessing import Preprocessing
from dgw_interp.tokens.cache import cached_tokens


class TrainedSubject(Subject):
    """One of our methods, with its weights."""

    module: Method
    record: Record

    def __init__(self, name: str, method: Method, record: Record) -> None:
        self.name, self.module, self.record = name, method, record
        self.branches = method.branches
        self.class_names = record.class_names
        self.image_size = record.image_size
        self.tokens, self.masks_background = method.tokens, method.masks_background
        self.caveats, self.fixed_masks = tuple(method.caveats()), method.fixed_masks()
        config = method.config
        self.path = method.prediction_paths(config)[0]  # type: ignore[assignment]
        self.preprocessing = str(
            Preprocessing(
                size=method.input_size if config.input_size else None,
                mean=config.mean,
                std=config.std,
            )
        )

    def area(self, images: Source) -> int:
        return max(super().area(images), math.prod(self.module.input_size))

    def _known(self, branch: str) -> str:
        if branch not in self.branches:
            raise DGWError(
                f"{self.name} has no {branch} branch, only {' and '.join(self.branches)}. "
                "The methods lff, lfa and dgw have a bias branch."
            )
        return branch

    def logits(self, images: Pixels, branch: str = "intrinsic") -> Tensor:
        return self.module.logits(as_pixels(images), self._known(branch))

    def features(self, images: Pixels) -> dict[str, Tensor]:
        return self.module.features(as_pixels(images))

    def logits_and_features(self, images: Pixels) -> dict[str, Tensor]:
        """With a bias head's logits too, under `bias logits`, where they cost no other pass."""
        method, features = self.module, self.features(images)
        # A plug-in's own `logits` or `features` need not agree with its heads.
        ours = all(f.__module__.startswith("dgw_interp.") for f in (method.logits, method.features))
        if ours and method.can_classify:
            logits = {name: self.classify(features, name) for name in self.branches}
        elif ours and type(method).logits is Method.logits:
            logits = {name: method.heads[name](features[name]) for name in self.branches}
        else:
            logits = {"intrinsic": self.logits(images)}
        first = logits.pop("intrinsic")
        return {"logits": first, **features} | {f"{n} logits": x for n, x in logits.items()}

    def branch(self, name: str = "intrinsic") -> Branch:
        encoder = self.module.encoders[self._known(name)]
        return Branch(encoder, lambda images: self.module.encode(images, name))

    def attention(self, images: Pixels) -> dict[str, Tensor]:
        if self.tokens is None:
            raise self._no_attention()
        return self.module.attention(as_pixels(images))

    @contextmanager
    def uniform_attention(self) -> Iterator[None]:
        if self.tokens is None:
            raise self._no_attention()
        earlier, self.module.uniform = self.module.uniform, True
        try:
            yield
        finally:
            self.module.uniform = earlier

    def classify(self, features: Mapping[str, Tensor], branch: str = "intrinsic") -> Tensor:
        if not self.module.can_classify:
            return super().classify(features, branch)
        return self.module.classify(features, self._known(branch))  # type: ignore[operator]


class BackboneSubject(TrainedSubject):
    """One of our methods on a frozen backbone.

    In the engine, images whose tokens are cached do not pass through the backbone again.
    """

    def __init__(self, name: str, method: Method, record: Record) -> None:
        super().__init__(name, method, record)
        colours = self.frozen.backbone.colours._asdict()
        self.preprocessing = str(Preprocessing(size=method.input_size, **colours))

    @property
    def frozen(self) -> Frozen:
        """The backbone, as the method reads it."""
        assert isinstance(self.module.preprocess, Frozen)
        return self.module.preprocess

    def branch(self, name: str = "intrinsic") -> Branch:
        own, backbone = super().branch(name), self.frozen.backbone
        root = nn.ModuleDict({"backbone": backbone.model, "features": own.root})
        return Branch(root, own.run, (*(f"backbone.{b}" for b in backbone.blocks), "features"))

    def remember(self, images: Source) -> None:
        """Cache the backbone's output for images that will be passed several times."""
        frozen = self.frozen
        cached_tokens(frozen.backbone, images, patches=frozen.patches, precision=self.precision)

    def front(self) -> Runnable:
        return self.frozen.backbone

    def inputs(self, images: np.ndarray, precision: str) -> Tensor:
        return self.module.recalled_tokens(images, precision)


def load(
    file: str | PathLike[str],
    /,
    device: str = "cpu",
    path_taken: str | None = None,
    *,
    precision: str = "auto",
) -> Subject:
    """Open a checkpoint.

    `path_taken` makes a DGW model with latent tokens predict `direct`ly or through its
    `workspace`, whichever it was trained to be scored by. Other models have only one path.
    `precision` is `auto`, `float32` or `bf16`, for passes without gradients.
    """
    if path_taken not in (None, "direct", "workspace"):
        raise DGWError(f"The path is direct or workspace, not {path_taken!r}.")
    file = Path(file).expanduser()
    record, tensors = read_checkpoint(file)
    weights = tensors.pop(SAMPLE_WEIGHTS, None)
    config = record.config
    if path_taken in type_of(config).prediction_paths(config)[1:]:
        config = config.from_dict(config.to_dict() | {"path": path_taken})
    method = restore(replace(record, config=config), tensors, file)
    kind = BackboneSubject if record.backbone else TrainedSubject
    subject = kind(file.name.removesuffix(".safetensors"), method, record)
    subject.precision, subject.file = checked_precision(precision), file.absolute()
    for caveat in subject.caveats:
        warn(f"{file.name}: {caveat}")
    subject.sample_weights = None if weights is None else weights.float().numpy()
    return subject.to(pick_device(device))
