"""Reading one image file as RGB pixels."""

import sys
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from dgw_interp.data.read import limits
from dgw_interp.migrations import readings

Size = tuple[int, int]
"""Height and width."""
Range = tuple[float, float] | None

# Other formats that Pillow knows can start external programs.
_FORMATS = ("PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP", "PPM", "AVIF", "JPEG2000")
SUFFIXES = {
    *(".png", ".jpg", ".jpeg", ".jpe", ".jfif", ".bmp", ".gif", ".tif", ".tiff", ".webp"),
    *(".ppm", ".pgm", ".pbm", ".pnm", ".avif", ".jp2", ".j2k", ".jpf", ".jpx", ".mpo"),
    # Images that cannot be read are refused by name, and not passed over in silence.
    *(".heic", ".heif", ".jxl", ".dcm"),
}
_ORIENTATION, _PHOTOMETRIC = 0x0112, 262
_LOW_BYTE = {"16B": "16L", "16L": "16B", "16N": "16B" if sys.byteorder == "little" else "16L"}
"""Pillow keeps the high byte of 16-bit colour. Told the other byte order, it keeps the low one."""


def is_image(name: str) -> bool:
    """Whether a file's name ends as an image's does."""
    return name[name.rfind(".") :].lower() in SUFFIXES


@contextmanager
def quietly() -> Iterator[None]:
    """Silence Pillow's warnings on odd metadata and large files. Only the main thread can."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module=r"PIL\.")
        yield


@contextmanager
def opened(path: str) -> Iterator[Image.Image]:
    """An image file that is within the limits. Any other raises a `ValueError`."""
    # Given a path, Pillow maps uncompressed files, and scrambles a TIFF that is stored turned.
    with open(path, "rb") as file:  # noqa: PTH123
        try:
            image = Image.open(file, formats=_FORMATS)
        except Image.DecompressionBombError:
            image = None
        except Image.UnidentifiedImageError:
            raise ValueError(f"not an image in a known format ({', '.join(_FORMATS)})") from None
        if image is None or image.width * image.height > limits.PIXELS:
            raise ValueError(f"past the limit of {limits.PIXELS:,} pixels")
        yield image


def stored_size(path: str) -> Size | None:
    """The size of an image when upright, or None if its header cannot be read."""
    try:
        with opened(path) as image:
            # A PNG's own `getexif` decodes it, in search of a tag that is hardly ever there.
            turned = Image.Image.getexif(image).get(_ORIENTATION) in (5, 6, 7, 8)
            return image.size if turned and image.format != "TIFF" else image.size[::-1]
    except Exception:
        return None


def kind(path: str) -> tuple[int, bool]:
    """A file's bits (8, 16 for whole numbers, or 32 for floats), and whether it has opacity."""
    with opened(path) as image:
        bits = {"I": 16, "F": 32}.get(image.mode[0], 16 if _low_bytes(image) else 8)
        return bits, image.has_transparency_data


def extremes(path: str) -> tuple[float, float]:
    """The lowest and highest value in a deep image, but for the pure white of markers."""
    with opened(path) as image:
        values = _deep_colour(image, path) if _low_bytes(image) else np.asarray(image)
    values = values[np.isfinite(values) & (values != 2**16 - 1)]
    return float(values.min(initial=0)), float(values.max(initial=0))


def _low_bytes(image: Any) -> list[Any]:
    """For 16-bit colour, the instructions with which Pillow decodes the low bytes."""
    tiles = []
    for tile in image.tile:
        mode, *rest = tile.args if isinstance(tile.args, tuple) else (tile.args,)
        bands, _, order = str(mode).partition(";")
        if bands in ("RGB", "RGBA", "RGBX") and order in _LOW_BYTE:
            tiles.append(tile._replace(args=(f"{bands};{_LOW_BYTE[order]}", *rest)))
    return tiles


def _deep_colour(image: Image.Image, path: str) -> np.ndarray:
    with opened(path) as again:
        again.tile = _low_bytes(again)  # type: ignore[attr-defined]
        high, low = (np.asarray(ImageOps.exif_transpose(one))[..., :3] for one in (image, again))
    return high.astype(np.uint16) << 8 | low


def _eight_bits(values: np.ndarray, pixel_range: Range) -> Image.Image:
    floats, values = values.dtype.kind == "f", np.nan_to_num(values.astype(np.float32))
    scale = 1 / 257 if not floats else 255 if values.max() <= 1 else 1
    if pixel_range:
        values, scale = values - pixel_range[0], 255 / (pixel_range[1] - pixel_range[0])
    return Image.fromarray(np.rint(values * scale).clip(0, 255).astype(np.uint8))


def _opaque(image: Image.Image) -> Image.Image:
    """Opacity is dropped, as torchvision's loader drops it, unless it holds the whole picture."""
    colours = np.asarray(image)[..., :3]
    if (colours != colours[0, 0]).any():
        return image
    ground = "white" if colours[0, 0].mean() < 128 else "black"
    return Image.alpha_composite(Image.new("RGBA", image.size, ground), image)


def to_rgb(image: Image.Image, pixel_range: Range = None, *, earlier: bool = False) -> Image.Image:
    """An image of any mode as 8-bit RGB. `earlier` asks for it as the releases read it.

    `pixel_range` gives the values that become black and white, in place of the mode's own.
    A range that 8 bits cannot hold describes only the deep images of a set.
    """
    if image.mode[0] in "IF":  # Pillow's own conversion clips these at 255.
        negative = getattr(image, "tag_v2", {}).get(_PHOTOMETRIC) == 0 and not earlier
        image = _eight_bits(np.asarray(image), pixel_range)
        return (ImageOps.invert(image) if negative else image).convert("RGB")
    if image.has_transparency_data:
        image = (readings.over_white if earlier else _opaque)(image.convert("RGBA"))
    image = image if image.mode == "RGB" else image.convert("RGB")
    narrow = pixel_range and 0 <= pixel_range[0] < pixel_range[1] <= 255
    return _eight_bits(np.asarray(image), pixel_range) if narrow else image


def original(
    path: str, pixel_range: Range = None, least: int = 0, *, earlier: bool = False
) -> Image.Image:
    """An image file, upright and in RGB: at its own size, or at `least` so many pixels a side."""
    with opened(path) as image:
        if pixel_range and not earlier and _low_bytes(image):
            return _eight_bits(_deep_colour(image, path), pixel_range)
        if least:  # A large JPEG decodes several times faster at a fraction of its size.
            image.draft(None, (least, least))
        ImageOps.exif_transpose(image, in_place=True)
        return to_rgb(image, pixel_range, earlier=earlier)


def read_image(
    path: str, size: Size, pixel_range: Range = None, *, earlier: bool = False
) -> np.ndarray:
    """An image's pixels at `size`, channels first."""
    return stretched(original(path, pixel_range, 2 * max(size), earlier=earlier), size)


def stretched(picture: Image.Image, size: Size) -> np.ndarray:
    """An RGB picture's pixels at `size`, channels first."""
    return np.asarray(picture.resize(size[::-1], Image.Resampling.BILINEAR)).transpose(2, 0, 1)


def resize(planes: np.ndarray, size: Size) -> np.ndarray:
    """uint8 arrays with their last two axes resized, exactly as image files are."""
    flat = planes.reshape(-1, *planes.shape[-2:])
    out = np.empty((len(flat), *size), np.uint8)
    for position, plane in enumerate(flat):
        image = Image.fromarray(plane).resize(size[::-1], Image.Resampling.BILINEAR)
        out[position] = np.asarray(image)
    return out.reshape(*planes.shape[:-2], *size)
