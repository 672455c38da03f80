"""What an image's file says of its origin, without a look at its pixels."""

import io
import zlib
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import ExifTags, Image

from dgw_interp.data.read import images
from dgw_interp.errors import DGWError
from dgw_interp.views.measures import Measure, View, categories

FILE_VIEWS = ("shape", "file size", "format", "mode", "compression", "camera")
_MODES = {"1": "black and white", "L": "greyscale", "P": "palette", "I;16": "16-bit", "I": "16-bit"}


class Header(NamedTuple):
    """The facts of one file."""

    size: int
    format: str
    mode: str
    tables: str
    camera: str


def file_views(paths: Sequence[str], shapes: np.ndarray | None) -> list[View]:
    """The views in `FILE_VIEWS`. `shapes` has each file's height and width, if they are known."""
    with images.quietly():
        sizes, formats, modes, tables, cameras = zip(*map(_header, paths), strict=True)
    kilobytes = np.array(sizes) / 1000
    size = Measure(kilobytes, "are files of at most {} kB", "are files of over {} kB")
    jpeg = _optional(tables, "have", "JPEG compression", "JPEG {}")
    exif = _optional(cameras, "name", "camera in EXIF", "the camera {} in EXIF")
    return [
        *([] if shapes is None else [_shape(shapes)]),
        View(
            "file size",
            [size],
            content=True,
            shown=[f"{each:,.{int(each < 10)}f} kB" for each in kilobytes],
            caution="Pictures with more detail make larger files.",
        ),
        View("format", categories(formats, "are {} files", "are not {} files"), shown=formats),
        View("mode", categories(modes, "are stored as {}", "are not stored as {}"), shown=modes),
        View("compression", jpeg, shown=[each or "none" for each in tables]),
        View("camera", exif, shown=[each or "none" for each in cameras]),
    ]


def _shape(sizes: np.ndarray) -> View:
    heights, widths = sizes.T
    both = [f"{width} x {height}" for height, width in sizes]
    ratio = "have a width over height of"
    measures = [
        *categories(both, "measure {} pixels", "do not measure {} pixels")[:10],
        Measure(widths == heights, "are not square", "are square", 0.03),
        Measure(widths, "are at most {} pixels wide", "are over {} pixels wide"),
        Measure(heights, "are at most {} pixels high", "are over {} pixels high"),
        Measure((widths / heights).round(2), f"{ratio} at most {{}}", f"{ratio} more than {{}}"),
    ]
    return View("shape", measures, shown=[each.replace(" ", "") for each in both])


def _optional(values: tuple[str, ...], verb: str, thing: str, one: str) -> list[Measure]:
    """Measures of something that a file may lack, and then has "" for."""
    known = np.array(values) != ""
    each = categories(values, f"{verb} {one}", f"do not {verb} {one}")
    return [
        Measure(known, f"{verb} no {thing}", f"{verb} some {thing}", 0.03),
        *(measure for measure in each if known[measure.values].all()),
    ]


def _header(path: str) -> Header:
    try:
        with images.opened(path) as image:
            kind = "JPEG" if image.format == "MPO" else str(image.format)
            mode = _MODES.get(image.mode, image.mode)
            return Header(Path(path).stat().st_size, kind, mode, _tables(image), _camera(image))
    except (OSError, ValueError) as error:
        raise DGWError(f"Cannot read {path}: {error}. Mend or remove the file.") from error


def _tables(image: Image.Image) -> str:
    """A name for a JPEG's table of luminance steps, which is its encoder's signature."""
    if not (tables := getattr(image, "quantization", None)):
        return ""
    steps = tuple(tables[min(tables)])
    if quality := _qualities().get(steps):
        return f"quality {quality}"
    return f"table {zlib.crc32(repr(steps).encode()):08x}"


@cache
def _qualities() -> dict[tuple[int, ...], int]:
    """The quality at which libjpeg writes each of its tables."""
    found = {}
    for quality in range(1, 101):
        Image.new("L", (8, 8)).save(file := io.BytesIO(), "JPEG", quality=quality)
        found[tuple(Image.open(file).quantization[0])] = quality  # type: ignore[attr-defined]
    return found


def _camera(image: Image.Image) -> str:
    try:
        exif = Image.Image.getexif(image)  # A PNG's own method would decode its pixels.
    except Exception:  # Damaged metadata raises almost any type, and names no camera.
        return ""
    tags = ExifTags.Base.Make, ExifTags.Base.Model
    make, model = (str(exif.get(tag, "")).strip("\0 ") for tag in tags)
    return model if model.lower().startswith(make.lower()) else f"{make} {model}".strip()
