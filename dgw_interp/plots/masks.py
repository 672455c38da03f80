"""Figures of attention masks."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from dgw_interp.plots import overlays
from dgw_interp.plots.overlays import SYMBOLS, Row, attention_row, picture, sheet
from dgw_interp.plots.style import Panels, Target, literal, panels

Slots = Mapping[str, Mapping[int, np.ndarray]]
"""Maps of shape (image, row, column), by branch and slot number."""


def map_label(branch: str, slot: int, spatial: bool) -> str:
    """The name of one map."""
    return SYMBOLS[branch] if spatial else f"{SYMBOLS[branch]} slot {slot}"


def by_slot(
    target: Target,
    *,
    images: np.ndarray,
    maps: Slots,
    headings: Sequence[str],
    spatial: bool,
    title: str,
    caption: str,
) -> Any:
    """The images in the first row, and one row of overlays for each slot."""
    overlay = overlays.veil if spatial else overlays.heat
    rows = [Row("Image", [picture(image) for image in images])]
    rows += [
        attention_row(map_label(branch, slot, spatial), images, values, overlay)
        for branch, slots in maps.items()
        for slot, values in slots.items()
    ]
    width, height = overlays.tile_inches(images)
    grid = panels(target, size=(width * len(images) + 1.8, height * len(rows) + 0.8))
    sheet(grid.axes[0, 0], rows, [literal(heading, 30, wrap=10) for heading in headings])
    return _finish(grid, spatial, title, caption)


def by_group(
    target: Target,
    *,
    images: np.ndarray,
    maps: Slots,
    groups: Mapping[str, Sequence[int]],
    spatial: bool,
    title: str,
    caption: str,
) -> Any:
    """One row for each group: its images in the first panel, then a panel for each map."""
    overlay = overlays.veil if spatial else overlays.heat
    shown = [(b, slot, values) for b, slots in maps.items() for slot, values in slots.items()]
    across = max(map(len, groups.values()))
    width = max(8.0, 2.4 * (len(shown) + 1))
    tile = min((width - 1.6) / (len(shown) + 1) / across * images.shape[2] / images.shape[3], 1.5)
    grid = panels(target, 1, len(shown) + 1, size=(width, tile * len(groups) + 0.7))
    first, *others = grid.axes[0]
    named = groups.items()
    sheet(first, [Row(literal(name, 24), [picture(images[i]) for i in at]) for name, at in named])
    first.set_title("Image", fontsize=9)
    for ax, (branch, slot, values) in zip(others, shown, strict=True):
        sheet(ax, [attention_row("", images[at], values[at], overlay) for at in groups.values()])
        ax.set_title(map_label(branch, slot, spatial), fontsize=9)
    return _finish(grid, spatial, title, caption)


def _finish(grid: Panels, spatial: bool, title: str, caption: str) -> Any:
    overlay = overlays.veil if spatial else overlays.heat
    label = "Share of the cell that is read" if spatial else "Attention"
    overlays.colour_bar(grid.axes, overlay, label, shrink=0.8, aspect=25, pad=0.02)
    if grid.whole:
        grid.figure.suptitle(literal(title, 100), fontsize=10)
    grid.caption(caption)
    return grid.drawn
