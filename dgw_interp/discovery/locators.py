"""Three ways to tell an object from its ground: blank pixels, a backbone's tokens, or a guess."""

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor
from torch.nn import functional

from dgw_interp.data import edits
from dgw_interp.data.edits import Pixels
from dgw_interp.data.split import Images, Labels
from dgw_interp.discovery.sample import Locator, Sample, edge_of
from dgw_interp.errors import DGWError
from dgw_interp.messages import note
from dgw_interp.models.base import Subject
from dgw_interp.nn.backbones import DEFAULT_BACKBONE, Backbone
from dgw_interp.tokens import objects
from dgw_interp.tokens.cache import cached_tokens

SMALL = 64
"""Images of at most this many pixels a side are searched without a backbone."""
_SAME_COLOUR = 12 / 255
_TOKEN_WIDTH = 128
_CELLS = 16


def backbone_for(images: Images, asked: str | None = None) -> str | None:
    """The backbone that these images are searched with, if any."""
    if asked is not None:
        return None if asked == "none" else asked
    return None if max(images.shape[2:]) <= SMALL or is_blank(images) else DEFAULT_BACKBONE


def locator_for(images: Images, backbone: str | None, subject: Subject, seed: int) -> Locator:
    """The locator that suits these images, fitted to them."""
    if not (name := backbone_for(images, backbone)):
        return OnBlank() if is_blank(images) else ByPosition()
    try:
        network = Backbone(name)
    except DGWError as error:
        if backbone:
            raise DGWError(f"{error} --backbone none does without locating objects.") from error
        note(f"{error} The search goes on without locating objects.")
        locator = ByPosition()
        locator.no_object = f"{name}, which locates objects, could not be loaded"
        locator.not_loaded = (name,)
        return locator
    network.precision = subject.precision
    return ByTokens(network.to(subject.device), images, seed)


def is_blank(images: Images) -> bool:
    """Whether nearly every image has one flat colour along its edge and over much of its area."""
    ink = _ink(edits.to_pixels(images[:: max(1, len(images) // 100)]))[0].float()
    flat_edge = edge_of(ink).mean(-1) < 0.3
    return bool(flat_edge.float().mean() >= 0.85 and ink.mean() < 0.6)


def _ink(pixels: Pixels) -> tuple[Tensor, Tensor]:
    """The pixels that differ from the commonest colour of the edge, and that colour."""
    paper = edge_of(pixels).median(-1).values
    return (pixels - paper[:, :, None, None]).abs().amax(1) > _SAME_COLOUR, paper


class OnBlank(Locator):
    """The object is every patch of ink that reaches the middle half of the picture."""

    name = "pixels that differ from the blank ground"
    blank = True

    def look(self, images: Images, labels: Labels) -> Sample:
        pixels = edits.to_pixels(images)
        ink, paper = _ink(pixels)
        within_image = np.pad(np.ones((1, 3, 3)), ((1, 1), (0, 0), (0, 0)))
        patches, count = ndimage.label(ink.numpy(), within_image)
        rows, columns = (slice(side // 4, side - side // 4) for side in images.shape[2:])
        central = np.zeros(count + 1, bool)
        central[patches[:, rows, columns]] = True
        found = torch.from_numpy(central[patches]) & ink
        rest = (ink & ~found).float()
        stray = edits.mean_within(pixels - paper[:, :, None, None], rest)
        places = functional.adaptive_avg_pool2d(rest, 3).flatten(1)
        return Sample(
            images=images,
            labels=labels,
            object=found.float(),
            ground=torch.cat([paper, stray, places], 1),
            cells=torch.empty(len(images), 0, 0, 0),
        )


class ByPosition(Locator):
    """Takes the middle of the picture for the object, and compares cells by their pixels."""

    name = "the middle of the picture"
    no_object = f"objects are located only by a backbone (--backbone {DEFAULT_BACKBONE})"

    def look(self, images: Images, labels: Labels) -> Sample:
        coarse = functional.adaptive_avg_pool2d(edits.to_pixels(images), 2 * _CELLS)
        patches = functional.pad(coarse, (1, 1, 1, 1), "replicate").unfold(2, 4, 2).unfold(3, 4, 2)
        return Sample(
            images=images,
            labels=labels,
            object=_middle(len(images), (_CELLS, _CELLS)),
            ground=torch.empty(len(images), 0),
            cells=patches.permute(0, 2, 3, 1, 4, 5).flatten(3),
        )


def _middle(count: int, grid: tuple[int, int]) -> Tensor:
    middle = torch.zeros(count, *grid)
    middle[:, grid[0] // 4 : grid[0] - grid[0] // 4, grid[1] // 4 : grid[1] - grid[1] // 4] = 1
    return middle


class _Middle(Locator):
    """Takes the middle of a grid for the object, and describes nothing."""

    def __init__(self, grid: tuple[int, int]) -> None:
        self.grid = grid

    def look(self, images: Images, labels: Labels) -> Sample:
        nothing, found = torch.empty(len(images), 0), _middle(len(images), self.grid)
        return Sample(images=images, labels=labels, object=found, ground=nothing, cells=nothing)


class ByTokens(Locator):
    """The wide outline of patch DGW's gate, on a frozen vision transformer's cached tokens."""

    def __init__(self, backbone: Backbone, images: Images, seed: int) -> None:
        self.backbone, self.name = backbone, f"the patch tokens of {backbone.name}"
        cached = cached_tokens(backbone, images)
        self.gate = objects.fit_gate(cached, seed=seed)
        if not self.gate.finds_objects:
            self.no_object = "no main object could be told from its surroundings in these images"
        some = cached.take(slice(None, None, max(1, len(cached) // 100)))
        tokens = some.read("last").flatten(0, 1)
        self.mean = tokens.mean(0)
        self.axes = torch.linalg.eigh(tokens.T.cov()).eigenvectors[:, -_TOKEN_WIDTH:]

    def without_cells(self) -> Locator:
        return _Middle(self.backbone.cells()) if self.no_object else self

    @torch.no_grad()
    def look(self, images: Images, labels: Labels) -> Sample:
        grid, parts = self.backbone.cells(), []
        for piece in cached_tokens(self.backbone, images).pieces():
            last = piece.read("last")
            outside = self.gate.background(last)
            ground = objects.masked_mean(piece.read("early"), outside)
            cells = functional.normalize((last - self.mean) @ self.axes, dim=-1)
            parts.append((1 - outside.unflatten(1, grid), ground, cells.unflatten(1, grid)))
        found, ground, cells = map(torch.cat, zip(*parts, strict=True))
        found = _middle(len(images), grid) if self.no_object else found
        return Sample(images=images, labels=labels, object=found, ground=ground, cells=cells)
