"""Contact sheets: grids of images with named rows and columns."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Int, UInt8
from matplotlib.axes import Axes
from matplotlib.patches import Rectangle

from dgw_interp.plots.style import literal

_GAP = 0.08
"""The space on each side of an image, as a share of its cell."""


def contact_sheet(
    ax: Axes,
    images: UInt8[np.ndarray, "image 3 height width"],
    grid: Int[np.ndarray, "row column"],
    *,
    rows: Sequence[str] = (),
    columns: Sequence[str] = (),
    counts: Int[np.ndarray, "row column"] | None = None,
    framed: Sequence[int] = (),
) -> Axes:
    """Draw `images[grid[row, column]]` in each cell, and leave those of -1 empty.

    `counts` are written under the cells, and `framed` names a column to outline in each row.
    """
    height, width = images.shape[2:]
    cell = (1 - 2 * _GAP) * height / width
    pitch = cell + 2 * _GAP + (0.0 if counts is None else 0.26)
    # Smoothing would hide the very noise and blur that tell corruptions apart.
    interpolation = "nearest" if max(height, width) <= 64 else None
    for (row, column), index in np.ndenumerate(grid):
        left, top = column + _GAP, row * pitch + _GAP
        right, bottom = column + 1 - _GAP, top + cell
        if index >= 0:
            pixels = images[index].transpose(1, 2, 0)
            ax.imshow(pixels, extent=(left, right, bottom, top), interpolation=interpolation)
        else:
            ax.add_patch(Rectangle((left, top), right - left, cell, color="0.95", linewidth=0))
        marked = row < len(framed) and framed[row] == column
        if marked:
            corner, sides = (column + 0.02, row * pitch + 0.02), (0.96, pitch - 0.04)
            ax.add_patch(Rectangle(corner, *sides, fill=False, edgecolor="0.1", linewidth=0.8))
        if counts is not None:
            look = {"fontsize": 6, "ha": "center", "va": "center"}
            ax.text(column + 0.5, bottom + 0.17, f"{counts[row, column]:,}", look)

    ax.set(xlim=(0, grid.shape[1]), ylim=(len(grid) * pitch, 0), aspect="equal", anchor="N")
    names = [literal(name, 20) for name in columns[: grid.shape[1]]]
    slanted: dict[str, Any] = {"rotation": 45, "ha": "left", "rotation_mode": "anchor"}
    ax.xaxis.tick_top()
    ax.set_xticks(np.arange(len(names)) + 0.5, names, **(slanted if _long(names) else {}))
    names = [literal(name, 20) for name in rows[: len(grid)]]
    ax.set_yticks(np.arange(len(names)) * pitch + _GAP + cell / 2, names)
    ax.tick_params(length=0, labelsize=8)
    ax.spines[:].set_visible(False)
    return ax


def _long(names: Sequence[str]) -> bool:
    return any(len(name) > 4 for name in names)
