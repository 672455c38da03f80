"""The grid of images decoded from swapped features."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import UInt8

from dgw_interp.config.look import Look
from dgw_interp.plots import layout
from dgw_interp.plots.sheet import SMALL_SIDE, sheet
from dgw_interp.plots.style import Target


def draw(
    target: Target,
    look: Look,
    *,
    decoded: UInt8[np.ndarray, "row column 3 height width"],
    row_images: UInt8[np.ndarray, "row 3 height width"],
    column_images: UInt8[np.ndarray, "column 3 height width"],
    row_names: Sequence[str],
    column_names: Sequence[str],
    title: str,
    caption: str,
    note: str,
) -> Any:
    """Decoded images, set apart from the real ones to their left and above them."""
    rows, columns, _, height, width = decoded.shape
    cells = np.zeros((rows + 1, columns + 1, 3, height, width), np.uint8)
    cells[0, 0], cells[0, 1:], cells[1:, 0], cells[1:, 1:] = 255, column_images, row_images, decoded
    least = (0.22 if max(height, width) <= SMALL_SIDE else 0.4) * min(max(width / height, 1), 2)
    side = max(layout.across(target, look, least, 0.7), 3)
    cells = cells[:side, :side]
    with layout.panels(target, look, widest=2 * least * cells.shape[1], natural=5.5) as grid:
        ax = grid.axes[0, 0]
        names = {"rows": ["Real", *row_names], "columns": ["Real", *column_names]}
        sheet(grid, ax, cells.transpose(0, 1, 3, 4, 2), ruled=True, **names)  # type: ignore[arg-type]
        ax.xaxis.set_label_position("top")
        grid.label(ax.xaxis, "Bias features from")
        grid.label(ax.yaxis, "Intrinsic features from")
        if side <= max(rows, columns):
            down, across = np.subtract(cells.shape[:2], 1)
            grid.left_out(f"The width holds {down} by {across} of the {rows} by {columns} pairs.")
        grid.title(title)
        grid.caption(caption, note)
    return grid.drawn
