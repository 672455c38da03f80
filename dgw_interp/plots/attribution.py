"""Figures of attribution maps, beside attention masks."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from dgw_interp.metrics.maps import FLAT
from dgw_interp.plots import overlays
from dgw_interp.plots.overlays import Row, attention_row, picture, sheet
from dgw_interp.plots.style import Target, literal, panels


@dataclass(frozen=True)
class Strip:
    """One map for each image."""

    label: str
    maps: np.ndarray
    attention: bool = False
    """An attention mask from 0 to 1, rather than signed attributions."""
    unit: str = ""
    """Strips with the same unit share a colour scale. One without has its own."""


@dataclass(frozen=True)
class Panel:
    """The maps of one branch."""

    title: str
    headings: Sequence[tuple[str, str]]
    """Each image's class, and the class that the branch's head predicts."""
    strips: Sequence[Strip]


def row_scale(maps: np.ndarray) -> float:
    """The size at which colours saturate: the nonzero values' 99th percentile, to two digits."""
    sizes = np.abs(maps[maps != 0])
    return float(f"{np.quantile(sizes, 0.99):.2g}") if sizes.size else 0.0


def _signed_row(strip: Strip, images: np.ndarray, branches: Sequence[Panel]) -> Row:
    alike = [s.maps for panel in branches for s in panel.strips if s.unit == strip.unit != ""]
    scale = row_scale(np.stack(alike) if alike else strip.maps)
    shares = strip.maps / (scale or 1)
    tiles = [overlays.signed(image, values) for image, values in zip(images, shares, strict=True)]
    flat = [bool(np.ptp(values) < FLAT) for values in shares]
    return Row(f"{strip.label}\n±{scale:g}", tiles, flat)


def draw(
    target: Target,
    images: np.ndarray,
    branches: Sequence[Panel],
    spatial: bool,
    title: str,
    caption: str,
) -> Any:
    """A sheet for each branch: the images, then a row for each map."""
    overlay = overlays.veil if spatial else overlays.heat
    heights = [len(panel.strips) + 1 for panel in branches]
    width, height = overlays.tile_inches(images)
    size = (width * len(images) + 2, height * sum(heights) + 0.6 * len(heights) + 0.4)
    grid = panels(target, len(branches), size=size, height_ratios=heights)
    for ax, panel in zip(grid.axes[:, 0], branches, strict=True):
        rows = [Row("Image", [picture(image) for image in images])]
        rows += [
            attention_row(strip.label, images, strip.maps, overlay)
            if strip.attention
            else _signed_row(strip, images, branches)
            for strip in panel.strips
        ]
        room = int(18 * width)
        joint = " " if max(len(a + b) for a, b in panel.headings) < 6 else "\n"
        headings = [f"{literal(a, room)}{joint}→ {literal(b, room - 2)}" for a, b in panel.headings]
        sheet(ax, rows, headings)
        ax.set_title(f"{panel.title} (class → prediction)", fontsize=9)
    look = {"shrink": min(1, 3 / size[1]), "aspect": 22, "pad": 0.015}
    overlays.colour_bar(grid.axes, overlays.signed, "Attribution, in units of its row's ±", **look)
    if any(strip.attention for panel in branches for strip in panel.strips):
        overlays.colour_bar(grid.axes, overlay, "Attention", **look)
    if grid.whole:
        grid.figure.suptitle(literal(title, 100), fontsize=10)
    grid.caption(caption)
    return grid.drawn
