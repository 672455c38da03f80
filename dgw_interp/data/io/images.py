"""Reading one image file as RGB pixels."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
from PIL import Image, ImageOps

from dgw_interp.data.io import limits
from dgw_interp.data.split import Images

Size = tuple[int, int]
"""Height and width."""

# Other formats that Pillow knows can start external programs.
_FORMATS = ("PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP", "PPM")
SUFFIXES = {
    *(".png", ".jpg", ".jpeg", ".jpe", ".jfif", ".bmp", ".gif", ".tif", ".tiff", ".webp"),
    *(".ppm", ".pgm", ".pbm", ".pnm"),
    # Images that cannot be read are refused by name, and not passed over in silence.
    *(".heic", ".heif", ".avif", ".jp2", ".jxl", ".dcm"),
}
_ORIENTATION = 0x0112


@contextmanager
def quietly() -> Iterator[None]:
    """Silence Pillow's warnings on odd metadata and large files. Not for use inside a thread."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module=r"PIL\.")
        yield


def _open(path: str) -> Image.Image:
    try:
        image = Image.open(path, formats=_FORMATS)
        if image.width * image.height <= limits.PIXELS:
            return image
        image.close()
    except Image.DecompressionBombError:
        pass
    except Image.UnidentifiedImageError:
        raise ValueError(f"not an image in a known format ({', '.join(_FORMATS)})") from None
    raise ValueError(f"past the limit of {limits.PIXELS:,} pixels")


def stored_size(path: str) -> Size | None:
    """The size of an image when upright, or None if the file cannot be read."""
    try:
        with _open(path) as image:
            turned = image.getexif().get(_ORIENTATION) in (5, 6, 7, 8) and image.format != "TIFF"
            return image.size if turned else (image.height, image.width)
    except Exception:
        return None


def to_rgb(image: Image.Image) -> Image.Image:
    """An image of any mode as a viewer shows it: 8-bit RGB, over white where transparent."""
    if image.mode.startswith("I") or image.mode == "F":
        # Pillow's own conversion clips these at 255.
        values = np.nan_to_num(np.asarray(image, dtype=np.float32))
        scale = 1 / 257 if image.mode != "F" else 255 if values.max() <= 1 else 1
        image = Image.fromarray(np.rint(values * scale).clip(0, 255).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def read_image(path: str, size: Size) -> tuple[np.ndarray, bool]:
    """An image's pixels at `size`, channels first, and whether it had to be resized."""
    with _open(path) as image:
        whole = image.size
        # A large JPEG decodes several times faster at a fraction of its size.
        image.draft(None, (2 * max(size), 2 * max(size)))
        drafted = image.size != whole
        ImageOps.exif_transpose(image, in_place=True)
        rgb = to_rgb(image)
        resized = drafted or rgb.size != size[::-1]
        if resized:
            rgb = rgb.resize(size[::-1], Image.Resampling.BILINEAR)
        return np.asarray(rgb).transpose(2, 0, 1), resized


def read_images(paths: Sequence[str], size: Size) -> tuple[Images, list[tuple[int, str]], int]:
    """The readable images, the position and fault of each other one, and how many were resized."""
    pixels, resized = np.empty((len(paths), 3, *size), np.uint8), 0
    faults: list[tuple[int, str]] = []
    for position, path in enumerate(paths):
        try:
            pixels[position - len(faults)], changed = read_image(path, size)
            resized += changed
        except MemoryError:
            raise
        except Exception as error:  # Damaged files raise almost any type.
            faults.append((position, getattr(error, "strerror", None) or str(error) or "damaged"))
    return pixels[: len(paths) - len(faults)], faults, resized


def resize(planes: np.ndarray, size: Size) -> np.ndarray:
    """uint8 arrays with their last two axes resized, exactly as image files are."""
    flat = planes.reshape(-1, *planes.shape[-2:])
    out = np.empty((len(flat), *size), np.uint8)
    for position, plane in enumerate(flat):
        image = Image.fromarray(plane).resize(size[::-1], Image.Resampling.BILINEAR)
        out[position] = np.asarray(image)
    return out.reshape(*planes.shape[:-2], *size)
