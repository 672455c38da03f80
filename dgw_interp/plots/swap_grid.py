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
    aspects: tuple[np.ndarray, np.ndarray] | None,
    title: str,
    caption: str,
    note: str,
) -> Any:
    """Decoded images, set apart from the real ones to their left and above them.

    `aspects` are those of the row and the column images. A decoded image takes its row's.
    """
    rows, columns, _, height, width = decoded.shape
    cells = np.zeros((rows + 1, columns + 1, 3, height, width), np.uint8)
    cells[0, 0], cells[0, 1:], cells[1:, 0], cells[1:, 1:] = 255, column_images, row_images, decoded
    shapes = np.full(cells.shape[:2], width / height)
    if aspects is not None:
        shapes[1:], shapes[0, 1:] = aspects[0][:, None], aspects[1]
    least = (0.22 if max(height, width) <= SMALL_SIDE else 0.4) * np.median(shapes).clip(1, 2)
    side = max(layout.across(target, look, least, 0.7), 3)
    cells = cells[:side, :side]
    with layout.panels(target, look, widest=2 * least * cells.shape[1], natural=5.5) as grid:
        ax = grid.axes[0, 0]
        down, across = ["Real", *row_names], ["Real", *column_names]
        tiles = cells.transpose(0, 1, 3, 4, 2)
        sheet(grid, ax, tiles, rows=down, columns=across, aspects=shapes, ruled=True)
        ax.xaxis.set_label_position("top")
        grid.label(ax.xaxis, "Bias features from")
        grid.label(ax.yaxis, "Intrinsic features from")
        if side <= max(rows, columns):
            tall, wide = np.subtract(cells.shape[:2], 1)
            grid.left_out(f"The width holds {tall} by {wide} of the {rows} by {columns} pairs.")
        grid.title(title)
        grid.caption(caption, note)
    return grid.drawn
