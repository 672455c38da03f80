"""A checkpoint as a subject."""

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from os import PathLike
from pathlib import Path

import numpy as np
from torch import Tensor

from dgw_interp.checkpoint.record import Record
from dgw_interp.checkpoint.store import SAMPLE_WEIGHTS, read_checkpoint, restore
from dgw_interp.devices import pick_device
from dgw_interp.errors import DGWError
from dgw_interp.methods.base import Method
from dgw_interp.methods.registry import type_of
from dgw_interp.subject.base import Branch, Pixels, Subject, as_pixels
from dgw_interp.subject.preprocessing import Preprocessing


class TrainedSubject(Subject):
    """One of our methods, with its weights."""

    module: Method
    record: Record

    def __init__(self, name: str, method: Method, record: Record) -> None:
        self.name, self.module, self.record = name, method, record
        self.branches = method.branches
        self.class_names = record.class_names
        self.image_size = record.image_size
        self.tokens = method.tokens
        config = method.config
        self.path = method.prediction_paths(config)[0]  # type: ignore[assignment]
        self.preprocessing = str(
            Preprocessing(
                size=method.input_size if config.input_size else None,
                mean=config.mean,
                std=config.std,
            )
        )

    def area(self, images: np.ndarray) -> int:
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


def load(
    file: str | PathLike[str], /, device: str = "cpu", path_taken: str | None = None
) -> Subject:
    """Open a checkpoint.

    `path_taken` makes a DGW model with latent tokens predict `direct`ly or through its
    `workspace`, whichever it was trained to be scored by. Other models have only one path.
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
    subject = TrainedSubject(file.name.removesuffix(".safetensors"), method, record)
    subject.sample_weights = None if weights is None else weights.float().numpy()
    return subject.to(pick_device(device))
