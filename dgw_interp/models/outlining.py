"""Patch DGW's masks at the resolution of the images that are given."""

import os
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from PIL import Image

from dgw_interp import inference
from dgw_interp.data import Dataset, Split
from dgw_interp.data.lazy import LazyImages
from dgw_interp.data.read import images as image_files
from dgw_interp.data.read.arrays import to_images
from dgw_interp.data.read.samples import array_of
from dgw_interp.errors import DGWError
from dgw_interp.methods.patch.method import PatchDGW
from dgw_interp.stats.maps import enlarge
from dgw_interp.tokens.outlines import finer, outlined, stretched

if TYPE_CHECKING:
    from dgw_interp.models.base import Subject

_HELD_PIXELS, _HELD_IMAGES = 2**25, 32


def has_outlines(subject: "Subject") -> bool:
    """Whether it is a patch DGW model with a mask that follows the image."""
    method = subject.module
    return isinstance(method, PatchDGW) and len(method.fixed_masks()) < len(method.branches)


def require_outlines(subject: "Subject") -> PatchDGW:
    """Its method, or an error that says which models have outlines."""
    if not isinstance(subject.module, PatchDGW):
        raise DGWError(
            f"{subject.name} has no outlines; train with --method dgw --tokens patch, "
            "or use `attribute`, which maps any model."
        )
    return subject.module


def outlines(
    subject: "Subject", images: Iterable[np.ndarray], branches: Sequence[str]
) -> Iterator[np.ndarray]:
    """For each uint8 image, of any size, its masks with shape (branch, height, width)."""
    method = require_outlines(subject)
    backbone, gate = finer(method.preprocess.backbone), method.gate
    size = subject.image_size or method.input_size
    gated = {"intrinsic": gate.odds}
    if method.choice.place == "background":
        gated["bias"] = lambda tokens: -gate.wide(tokens).diff(dim=2)[..., 0]
    for run in _runs(iter(images)):
        cells = subject.by_branch("attention", np.stack([stretched(x, size) for x in run]))
        read = np.concatenate([cells[branch] for branch in branches], axis=1)
        # A flat map, as of a model that reads the whole image, has no edge to place.
        placed = (np.ptp(read, axis=(2, 3)) > 0) & [branch in gated for branch in branches]
        odds = torch.zeros(*placed.shape, *backbone.cells())
        if placed.any():
            enlarged = np.stack([stretched(image, (backbone.side,) * 2) for image in run])
            found = inference.outputs(backbone, enlarged, "last", precision=subject.precision)
            tokens = torch.from_numpy(found["last"]).to(subject.device).float()
            with subject.running():
                for at in np.flatnonzero(placed.any(axis=0)).tolist():
                    odds[:, at] = gated[branches[at]](tokens).unflatten(1, backbone.cells()).cpu()
        for image, fine, coarse, own in zip(run, odds, read, placed, strict=True):
            masks = np.empty((len(branches), *image.shape[1:]), np.float32)
            masks[~own] = enlarge(coarse[~own], image.shape[1:])
            if own.any():
                masks[own] = outlined(fine[own], torch.from_numpy(coarse[own]), image).numpy()
            yield masks


def _runs(images: Iterator[np.ndarray]) -> Iterator[list[np.ndarray]]:
    """A few images at a time, and fewer if they are large."""
    while True:
        run: list[np.ndarray] = []
        for image in islice(images, _HELD_IMAGES):
            run.append(image)
            if sum(each[0].size for each in run) > _HELD_PIXELS:
                break
        if not run:
            return
        yield run


def outline(subject: "Subject", images: Any, branch: str) -> Any:
    """What `Subject.outline` gives."""
    require_outlines(subject)
    if branch not in subject.branches:
        raise DGWError(f"The branch is {' or '.join(subject.branches)}, not {branch!r}.")
    found = [masks[0] for masks in outlines(subject, _each(images), [branch])]
    if not found:
        raise DGWError("There are no images to outline. Pass one or more.")
    if len({mask.shape for mask in found}) > 1:
        return found
    whole = np.stack(found)
    return torch.from_numpy(whole).to(images.device) if torch.is_tensor(images) else whole


def _each(images: Any) -> Iterator[np.ndarray]:
    """Each image as uint8 RGB, channels first."""
    if isinstance(images, Dataset | Split):
        images = (images.test if isinstance(images, Dataset) else images).source
    if isinstance(images, LazyImages):
        yield from images
    elif isinstance(images, list | tuple | Iterator):
        for image in images:
            yield from _each(image)
    elif isinstance(images, str | os.PathLike):
        try:
            picture = image_files.original(os.path.expanduser(images))  # noqa: PTH111
        except (OSError, ValueError) as error:
            cause = getattr(error, "strerror", None) or error
            raise DGWError(f"Cannot read {images}: {cause}. Name an image file.") from error
        yield from _each(picture)
    elif isinstance(images, Image.Image):
        yield np.asarray(image_files.to_rgb(images)).transpose(2, 0, 1)
    else:
        array = array_of(images)
        single = array.ndim == 2 or (array.ndim == 3 and (len(array) == 3 or array.shape[2] <= 4))
        yield from to_images(array[None] if single else array, any_size=True)
