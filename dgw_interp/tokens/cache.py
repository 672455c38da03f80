"""A backbone's output for each image, computed once and then mapped from disk.

Rows are found by the hash of their own pixels, so every split, subset and seed that shows an image
shares its row. They lie in small files that appear whole or not at all: a killed pass loses a few
seconds, and the next goes on from there.
"""

import hashlib
import math
import shutil
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal, Self

import numpy as np
import torch
from filelock import FileLock
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save
from torch import Tensor

from dgw_interp.data.io import cache
from dgw_interp.data.io.progress import counted
from dgw_interp.data.split import Images
from dgw_interp.errors import DGWError
from dgw_interp.files import safe_name, write
from dgw_interp.nn.backbones import Backbone

Part = Literal["pooled", "attention", "last", "early"]
"""The fields of `nn.backbones.Tokens`."""

_VERSION = 1
_DTYPES = {"pooled": np.float32, "attention": np.float32, "last": np.float16, "early": np.float16}
_FILE_IMAGES = 64
_CPU_BATCH = 8
"""Small enough for a block's activations to stay in the processor's cache."""
_SPARE_BYTES = 2**31
"""Patch tokens that nobody asked for are kept for later, while they take less than this."""
_PIECE_BYTES = 2**25


@dataclass(frozen=True, eq=False)
class CachedTokens:
    """Where each image's row lies. A file is mapped only while it is read."""

    files: tuple[Path, ...]
    places: np.ndarray
    """For each image, the number of its file and of its row there."""
    width: int
    grid: tuple[int, int] | None

    def __len__(self) -> int:
        return len(self.places)

    def take(self, index: np.ndarray | slice) -> Self:
        """The images at these positions. Nothing is read."""
        return replace(self, places=self.places[index])

    def read(self, part: Part) -> Tensor:
        """One part of every image, in float32. For patch tokens of many images, use `pieces`."""
        cells = math.prod(self.grid or (0,))
        shape = {"pooled": (self.width,), "attention": (cells,)}.get(part, (cells, self.width))
        values = torch.empty(len(self), *shape)
        order = np.argsort(self.places[:, 0], kind="stable")
        numbers, starts = np.unique(self.places[order, 0], return_index=True)
        for number, positions in zip(numbers, np.split(order, starts[1:]), strict=False):
            try:
                with safe_open(self.files[number], "pt") as file:
                    rows = file.get_tensor(part)[torch.from_numpy(self.places[positions, 1])]
            except (OSError, SafetensorError) as error:
                raise DGWError(
                    f"The cached file {self.files[number]} went missing or was damaged while it "
                    "was in use. Run the command again, which computes it anew."
                ) from error
            values[torch.from_numpy(positions)] = rows.float()
        return values

    def pieces(self) -> Iterator[Self]:
        """The images in order, in runs whose patch tokens take about 30 MB."""
        step = max(1, _PIECE_BYTES // (4 * self.width * math.prod(self.grid or (1,))))
        return (self.take(slice(start, start + step)) for start in range(0, len(self), step))


def folder_of(backbone: Backbone) -> Path:
    """Where the output of these weights, at this input size and normalisation, is kept."""
    statistics = backbone.mean.flatten().tolist(), backbone.std.flatten().tolist()
    key = hashlib.sha256(repr((_VERSION, backbone.sha256, backbone.side, statistics)).encode())
    return cache.folder() / "tokens" / key.hexdigest()[:24]


def _digests(images: Images) -> list[bytes]:
    shape = repr(images.shape[1:]).encode()
    return [hashlib.sha256(shape + image.tobytes()).digest()[:16] for image in images]


class _Index:
    """The rows on disk, by their images' hashes."""

    def __init__(self, folder: Path, patches: bool) -> None:
        self.folder, self.patches = folder, patches
        self.files: list[Path] = []
        self.places: dict[bytes, tuple[int, int]] = {}
        self.scan()

    def scan(self) -> None:
        for path in sorted(set(self.folder.glob("*.safetensors")).difference(self.files)):
            with suppress(OSError, SafetensorError):  # A damaged file's rows are computed again.
                self.add(path)

    def add(self, path: Path) -> None:
        with safe_open(path, "np") as file:
            if not self.patches or "last" in file.keys():  # noqa: SIM118
                for row, digest in enumerate(file.get_tensor("digests")):
                    self.places.setdefault(digest.tobytes(), (len(self.files), row))
        self.files.append(path)

    def missing(self, digests: list[bytes]) -> dict[bytes, int]:
        return {digest: at for at, digest in enumerate(digests) if digest not in self.places}


def cached_tokens(backbone: Backbone, images: Images, *, patches: bool = True) -> CachedTokens:
    """The backbone's output for uint8 images. It runs, on its own device, only on new ones.

    Without `patches`, only `pooled` is sure to be there.
    """
    if patches:
        backbone.cells()
    digests, index = _digests(images), _Index(folder_of(backbone), patches)
    if index.missing(digests):
        job = hashlib.sha256(b"".join(digests)).hexdigest()[:24]
        try:
            index.folder.mkdir(parents=True, exist_ok=True)
            # Runs that start together wait for the first, and do not repeat its work.
            with FileLock(index.folder / f"{job}.lock"):
                index.scan()
                _fill(index, backbone, images, index.missing(digests), job)
        except OSError as error:
            raise cache.unwritable(error) from error
    places = np.array([index.places[digest] for digest in digests], np.int64).reshape(-1, 2)
    return CachedTokens(tuple(index.files), places, backbone.width, backbone.grid)


def _fill(
    index: _Index, backbone: Backbone, images: Images, missing: dict[bytes, int], job: str
) -> None:
    for stale in index.folder.glob(f".{job}-*.partial"):
        stale.unlink()
    needed = len(missing) * 4 * backbone.width * math.prod(backbone.grid or (0,))
    free = shutil.disk_usage(index.folder).free
    if index.patches and needed > free:
        raise DGWError(
            f"The patch tokens of {len(missing):,} images need {needed / 1e9:.1f} GB in "
            f"{cache.folder()}, which has {free / 1e9:.1f} GB free. Set DGW_INTERP_CACHE to a "
            "folder on a larger disk."
        )
    patches = index.patches or 0 < needed < min(_SPARE_BYTES, free / 10)
    digests = list(missing)
    groups = [digests[at : at + _FILE_IMAGES] for at in range(0, len(digests), _FILE_IMAGES)]
    for group in counted(groups, len(digests), f"Running {safe_name(backbone.name)} on"):
        arrays = _compute(backbone, images[[missing[digest] for digest in group]], patches)
        joined = b"".join(group)
        arrays["digests"] = np.frombuffer(joined, np.uint8).reshape(len(group), -1)
        path = index.folder / f"{job}-{hashlib.sha256(joined).hexdigest()[:16]}-{patches:d}"
        try:
            index.add(write(path.with_suffix(".safetensors"), save(arrays)))
        except DGWError as error:
            raise cache.unwritable(error.__cause__ or error) from error


@torch.inference_mode()
def _compute(backbone: Backbone, images: Images, patches: bool) -> dict[str, np.ndarray]:
    device, found = backbone.mean.device, []
    for batch in torch.tensor(images).split(_CPU_BATCH if device.type == "cpu" else _FILE_IMAGES):
        pixels = batch.to(device).float().div_(255)
        if patches:
            found.append(backbone.tokens(pixels, attention=True)._asdict())
        else:
            found.append({"pooled": backbone(pixels)})
    parts = {part: torch.cat([each[part] for each in found]).cpu().numpy() for part in found[0]}
    return {part: values.astype(_DTYPES[part]) for part, values in parts.items()}
