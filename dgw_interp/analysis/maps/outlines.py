"""Patch DGW's outlines: as a map function, in a figure's JSON, and as PNG files."""

import base64
import io
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path, PurePath
from typing import Any

import numpy as np
from PIL import Image, PngImagePlugin

from dgw_interp import files, outputs
from dgw_interp.analysis.inputs import split_for
from dgw_interp.analysis.maps.checks.finding import Maps
from dgw_interp.data.split import Images, Split
from dgw_interp.errors import DGWError, warn
from dgw_interp.messages import counted
from dgw_interp.models.base import Subject
from dgw_interp.models.outlining import outlines, require_outlines
from dgw_interp.models.wrapped import Model, as_subject

_MARK = ("Software", "dgw-interp outline")
_LEVELS = 15
"""A figure's outlines have so many steps, which keeps its JSON small."""


def outline_maps(subject: Subject, images: Images) -> dict[str, Maps]:
    """A subject's outlines as a map function, in the steps in which they are drawn."""
    found = np.stack([*outlines(subject, images, subject.branches)])
    found = np.rint(found * _LEVELS) / _LEVELS
    return {branch: found[:, at, None] for at, branch in enumerate(subject.branches)}


def _png(mask: np.ndarray) -> bytes:
    content, about = io.BytesIO(), PngImagePlugin.PngInfo()
    about.add_text(*_MARK)
    Image.fromarray(np.rint(255 * mask).astype(np.uint8)).save(content, "PNG", pnginfo=about)
    return content.getvalue()


def as_text(mask: np.ndarray) -> str:
    """A mask as a PNG file in Base64."""
    return base64.b64encode(_png(mask)).decode()


def from_text(text: str) -> np.ndarray:
    """The mask that `as_text` wrote."""
    try:
        with Image.open(io.BytesIO(base64.b64decode(text)), formats=["PNG"]) as image:
            return np.asarray(image.convert("L"), np.float32) / 255
    except OSError as error:
        raise ValueError("a stored outline is damaged") from error


def save_outlines(model: Model, data: Any, folder: str | Path) -> list[Path]:
    """Write each image's A^i as a grey PNG file of its own size and name, and return the files.

    Args:
        model: A patch DGW model, or the path of its checkpoint.
        data: A split, a data set (for its test split), or anything that `as_split` takes.
        folder: Where they go. Only earlier outlines are replaced there.
    """
    subject = as_subject(model)
    method = require_outlines(subject)
    split = split_for(subject, data, needs_pairs=False)
    top = outputs.check_folder(folder, subject.read_from + split.read_from, "--outlines")
    paths = [top / name for name in _names(split)]
    if other := next((path for path in paths if path.exists() and not _is_outline(path)), None):
        raise DGWError(f"{other} exists and is not an outline. Choose another folder for them.")
    if why := method.fixed_masks().get("intrinsic"):
        warn(f"Every outline of {subject.name} is white all over, since {why}.")
    masks = counted(outlines(subject, _originals(split), ["intrinsic"]), len(split), "Outlining")
    return [files.write(path, _png(mask[0])) for path, mask in zip(paths, masks, strict=True)]


def _names(split: Split) -> Iterator[str]:
    """Each image's path in its set, kept inside the folder, and numbered if it is taken."""
    taken: set[str] = set()
    for at in range(len(split)):
        path = PurePath(split.files[at] if split.files else f"{at:05}")
        folders = [part for part in path.parent.parts if part not in (path.anchor, "..")]
        name = stem = "/".join([*folders, path.stem])
        number = 1
        while name.casefold() in taken:
            name = f"{stem}-{(number := number + 1)}"
        taken.add(name.casefold())
        yield f"{name}.png"


def _is_outline(path: Path) -> bool:
    try:
        with Image.open(path, formats=["PNG"]) as image:
            return image.info.get(_MARK[0]) == _MARK[1]
    except (OSError, Image.DecompressionBombError):
        return False


def _originals(split: Split) -> Iterator[np.ndarray]:
    """Each image as its file holds it, or as the split does if it is in none."""
    if not split.paths or split.original_sizes is None:
        yield from split.source
        return
    bare = replace(split, regions={})
    for at, size in enumerate(split.original_sizes[:]):
        one = bare.take(np.array([at]))
        yield one.viewed(lambda picture: np.asarray(picture).transpose(2, 0, 1), size, None).source[
            0
        ]
