"""Maps laid over images, and sheets of such tiles."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import matplotlib as mpl
import numpy as np
from jaxtyping import Float, UInt8
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import ListedColormap, Normalize

from dgw_interp.metrics.maps import FLAT, enlarge

Image = UInt8[np.ndarray, "3 height width"]
Tile = Float[np.ndarray, "height width 3"]

SYMBOLS = {"intrinsic": "$A^i$", "bias": "$A^b$"}

_OPACITY = 0.75
_VEIL = np.array([0.72, 0.76, 0.82])


def picture(image: Image) -> Tile:
    """An image as it is."""
    return np.moveaxis(image, 0, -1) / 255


def _grey(image: Image) -> np.ndarray:
    """The brightest channel, so that a blue digit shows as clearly as a yellow one."""
    return picture(image).max(axis=-1, keepdims=True)


def heat(image: Image, values: np.ndarray) -> Tile:
    """Values from 0 to 1 in colour over a grey copy of the image."""
    colours = mpl.colormaps["viridis"](enlarge(values, image.shape[1:]).astype(float))[..., :3]
    return _OPACITY * colours + (1 - _OPACITY) * _grey(image)


def veil(image: Image, values: np.ndarray) -> Tile:
    """The image untouched where a gate is 1, and behind a veil where it is 0."""
    cover = _OPACITY * (1 - enlarge(values, image.shape[1:]))[..., None]
    return cover * _VEIL + (1 - cover) * picture(image)


def signed(image: Image, values: np.ndarray) -> Tile:
    """Values from -1 (blue) to 1 (red) on white, over a faint copy of the image."""
    shares = (np.clip(enlarge(values, image.shape[1:]), -1, 1).astype(float) + 1) / 2
    return mpl.colormaps["RdBu_r"](shares)[..., :3] * (1 - 0.2 * _grey(image))


def colour_bar(axes: Any, overlay: Any, label: str, **options: Any) -> Any:
    """The scale of `heat`, `veil` or `signed`, exactly as it looks over black."""
    low = -1 if overlay is signed else 0
    ramp = overlay(np.zeros((3, 1, 256), np.uint8), np.linspace(low, 1, 256)[None])[0]
    scale = ScalarMappable(Normalize(low, 1), ListedColormap(ramp))
    axes = list(np.ravel(axes))
    bar = axes[0].figure.colorbar(scale, ax=axes, ticks=[low, (low + 1) / 2, 1], **options)
    bar.set_label(label, fontsize=8)
    bar.ax.tick_params(labelsize=8)
    return bar


@dataclass
class Row:
    """One line of a sheet."""

    label: str
    """Drawn as it is, so pass users' text through `literal`."""
    tiles: list[Tile] = field(default_factory=list)
    flat: list[bool] = field(default_factory=list)
    """Which tiles to mark as flat. It may be shorter than `tiles`."""


def attention_row(
    label: str, images: Sequence[Image] | np.ndarray, maps: np.ndarray, overlay: Any
) -> Row:
    """One map over each image."""
    tiles = [overlay(image, values) for image, values in zip(images, maps, strict=True)]
    return Row(label, tiles, [bool(np.ptp(values) < FLAT) for values in maps])


def tile_inches(images: np.ndarray) -> tuple[float, float]:
    """The width and height of a tile in a row of these images."""
    tall = images.shape[2] / images.shape[3]
    # Wide images widen the figure, so that a row stays high enough for its label.
    width = min(6.1 / len(images), 1.3) * min(max(1 / tall, 1), 3)
    return width, width * min(tall, 2)


def sheet(ax: Axes, rows: Sequence[Row], headings: Sequence[str] = ()) -> None:
    """Draw rows of tiles as one picture, with headings above the columns, drawn as they are."""
    height, width = rows[0].tiles[0].shape[:2]
    gap = max(1, round(width / 20))
    columns = max(len(row.tiles) for row in rows)
    canvas = np.ones((len(rows) * (height + gap) - gap, columns * (width + gap) - gap, 3), "f4")
    badge = {"boxstyle": "square,pad=0.15", "facecolor": "white", "alpha": 0.85, "linewidth": 0}
    for line, row in enumerate(rows):
        for column, tile in enumerate(row.tiles):
            top, left = line * (height + gap), column * (width + gap)
            canvas[top : top + height, left : left + width] = tile
            if column < len(row.flat) and row.flat[column]:
                corner = (left + 0.5 * width, top + 0.93 * height)
                ax.text(*corner, "flat", fontsize=6, ha="center", va="bottom", bbox=badge)
    ax.imshow(canvas.clip(0, 1), interpolation="nearest" if width <= 96 else "antialiased")
    ax.set_yticks(np.arange(len(rows)) * (height + gap) + height / 2, [r.label for r in rows])
    centres = np.arange(len(headings)) * (width + gap) + width / 2
    ax.set_xticks(centres, headings)
    ax.xaxis.tick_top()
    ax.tick_params(length=0, labelsize=8)
    if any(len(line) > 7 for heading in headings for line in heading.split("\n")):
        ax.tick_params(axis="x", labelsize=6.5)
    ax.spines[:].set_visible(False)
