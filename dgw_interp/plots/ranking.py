"""The contact sheet of the samples with the highest weight W."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Bool, Float, UInt8
from matplotlib.patches import Rectangle

from dgw_interp.plots.style import Target, colour, literal, panels

_COLUMNS = 10
_SIDE = 0.84
_TEXT = 0.46


def draw(
    target: Target,
    *,
    images: UInt8[np.ndarray, "image 3 height width"],
    names: Sequence[str],
    weights: Float[np.ndarray, " image"],
    conflicting: Bool[np.ndarray, " image"] | None,
    title: str,
    caption: str,
) -> Any:
    """Images in reading order over their class and W. Those known to be aligned are framed."""
    count, _, height, width = images.shape
    wide, tall = (_SIDE * side / max(height, width) for side in (width, height))
    rows, pitch = -(-count // _COLUMNS), tall + _TEXT + 0.1
    made = panels(target, size=(6.8, 0.65 * rows * pitch + 0.45))
    ax = made.axes[0, 0]
    interpolation = "nearest" if max(height, width) <= 64 else None
    for position, image in enumerate(images):
        row, column = divmod(position, _COLUMNS)
        left, top = column + (1 - wide) / 2, row * pitch + 0.05
        extent = (left, left + wide, top + tall, top)
        ax.imshow(image.transpose(1, 2, 0), extent=extent, interpolation=interpolation)
        label = f"{literal(names[position], 11)}\n{weights[position]:.3f}"
        ax.text(column + 0.5, top + tall + 0.07, label, fontsize=6.5, ha="center", va="top")
        if conflicting is not None and not conflicting[position]:
            frame: dict[str, Any] = {"fill": False, "edgecolor": colour(1), "linewidth": 2}
            ax.add_patch(Rectangle((left, top), wide, tall, **frame))
    ax.set(xlim=(0, _COLUMNS), ylim=(rows * pitch, 0), aspect="equal", xticks=[], yticks=[])
    ax.set_yticks(np.arange(rows) * pitch + 0.05 + tall / 2, np.arange(rows) * _COLUMNS + 1)
    ax.set_ylabel("Rank", fontsize=9)
    ax.tick_params(length=0, labelsize=8)
    ax.spines[:].set_visible(False)
    ax.set_title(f"{literal(title, 50)}: highest W", fontsize=10)
    key = "Under each image: its class and W. "
    if conflicting is not None and conflicting.all():
        key += f"All {count} conflict with the shortcut. "
    elif conflicting is not None:
        misses = int((~conflicting).sum())
        key += f"Framed in orange: the {misses} of these {count} that agree with the shortcut. "
    made.caption(key + caption)
    return made.drawn
