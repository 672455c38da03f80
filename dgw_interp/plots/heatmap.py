"""CKA heatmaps on one scale from 0 to 1."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.image import AxesImage
from matplotlib.ticker import MaxNLocator

from dgw_interp.plots import style

_MOST_NAMED = 20


@dataclass(frozen=True)
class Heatmap:
    """One panel."""

    matrix: np.ndarray
    rows: Sequence[str]
    columns: Sequence[str]
    row_label: str
    column_label: str


def draw(target: style.Target, heatmaps: Sequence[Heatmap], caption: str) -> Any:
    """The heatmaps, in rows of up to four, with one colour bar."""
    side = 4.2 if len(heatmaps) == 1 else 3.2
    grid = style.wrapped_panels(target, len(heatmaps), each=(side, side), margin=0.9)
    images = [_heatmap(ax, one) for ax, one in zip(grid.axes.flat, heatmaps, strict=False)]
    beside = grid.axes[0, -1].inset_axes((1.05, 0, 0.05, 1))
    grid.figure.colorbar(images[0], cax=beside, label="CKA").ax.tick_params(labelsize=8)
    if grid.whole:
        grid.caption(caption)
    return grid.drawn


def _heatmap(ax: Axes, heatmap: Heatmap) -> AxesImage:
    if np.isnan(heatmap.matrix).any():
        style.hatch_background(ax)
    image = ax.imshow(
        heatmap.matrix, "magma", vmin=0, vmax=1, origin="lower", aspect="auto", interpolation="none"
    )
    _name(ax.yaxis, heatmap.rows, heatmap.row_label, rotation=0)
    _name(ax.xaxis, heatmap.columns, heatmap.column_label, rotation=90)
    return image


def _name(axis: Axis, layers: Sequence[str], model: str, rotation: int) -> None:
    """Name the layers where the names fit, and otherwise number them."""
    if len(layers) <= _MOST_NAMED:
        names = [style.literal(layer, 22) for layer in layers]
        axis.set_ticks(range(len(layers)), names, fontsize=7, rotation=rotation)
    else:
        axis.set_major_locator(MaxNLocator(7, integer=True, steps=[1, 2, 5, 10]))
        axis.set_tick_params(labelsize=8)
    axis.set_label_text(style.literal(f"Layers of {model}", 90, wrap=36), fontsize=9)
