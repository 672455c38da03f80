"""The grid of images decoded from swapped features."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import UInt8

from dgw_interp.plots.contact_sheet import contact_sheet
from dgw_interp.plots.style import Target, literal, panels


def draw(
    target: Target,
    *,
    grid: UInt8[np.ndarray, "row column 3 height width"],
    row_images: UInt8[np.ndarray, "row 3 height width"],
    column_images: UInt8[np.ndarray, "column 3 height width"],
    row_names: Sequence[str],
    column_names: Sequence[str],
    title: str,
    caption: str,
) -> Any:
    """Decoded images, ruled off from the real ones to their left and above them."""
    rows, columns, _, height, width = grid.shape
    cells = np.zeros((rows + 1, columns + 1, 3, height, width), np.uint8)
    cells[0, 0], cells[0, 1:], cells[1:, 0], cells[1:, 1:] = 255, column_images, row_images, grid
    tall = 0.5 * (rows + 1) * min(height / width, 2) + 1.1
    made = panels(target, size=(max(0.5 * columns + 1.4, 4.5), tall))
    ax = contact_sheet(
        made.axes[0, 0],
        cells.reshape(-1, 3, height, width),
        np.arange((rows + 1) * (columns + 1)).reshape(rows + 1, -1),
        rows=["real", *row_names],
        columns=["real", *column_names],
    )
    ax.set_yticklabels([literal(name, 48, wrap=14) for name in ("real", *row_names)])
    ax.axvline(1, color="0.45", linewidth=1.2)
    ax.axhline(ax.get_ylim()[0] / (rows + 1), color="0.45", linewidth=1.2)
    ax.xaxis.set_label_position("top")
    ax.set_xlabel("Bias features from", fontsize=9)
    ax.set_ylabel("Intrinsic features from", fontsize=9)
    ax.set_title(literal(title, 60), fontsize=10)
    made.caption(caption)
    return made.drawn
