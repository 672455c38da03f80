"""Figures of attention masks."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from dgw_interp.config.look import Look
from dgw_interp.plots.parts import layout, overlays
from dgw_interp.plots.parts.overlays import SYMBOLS, Row, attention_row, picture
from dgw_interp.plots.parts.sheet import LARGEST_TILE, tiles_across
from dgw_interp.plots.parts.style import Target
from dgw_interp.plots.parts.text import Symbol


@dataclass(frozen=True, kw_only=True)
class Shown:
    """Some images with their masks, and what to say of them."""

    images: np.ndarray
    aspects: np.ndarray
    maps: Mapping[str, Mapping[int, np.ndarray]]
    """Of shape (image, row, column), by branch and slot number."""
    spatial: bool
    outlined: bool = False
    title: str
    flag: str
    caption: str
    note: str

    def rows(self, at: Sequence[int] | np.ndarray) -> list[Row]:
        """The images at those positions, then each map over them."""
        images = self.images[list(at)]
        return [Row("Image", [picture(image) for image in images])] + [
            attention_row(self.label(branch, slot), images, values[list(at)], self.overlay)
            for branch, slots in self.maps.items()
            for slot, values in slots.items()
        ]

    def label(self, branch: str, slot: int) -> str:
        """The name of one map."""
        return map_label(branch, slot, self.spatial and list(self.maps[branch]) == [1])

    @cached_property
    def overlay(self) -> Any:
        """A veil for a gate over places, and colours for any other attention."""
        return overlays.for_attention(self.images, spatial=self.spatial)

    def finish(self, grid: layout.Panels) -> None:
        """Add the scale and the words."""
        label = "Mask" if self.outlined else "Fraction read" if self.spatial else "Attention"
        overlays.key(grid, self.overlay, label)
        if self.flag:
            grid.flag(self.flag)
        grid.title(self.title)
        grid.caption(self.caption, self.note)


def map_label(branch: str, slot: int, alone: bool) -> str:
    """The name of one map. Its branch's only slot needs no number."""
    return Symbol(SYMBOLS[branch] if alone else f"{SYMBOLS[branch]} slot {slot}")


def by_slot(
    target: Target, look: Look, shown: Shown, headings: Sequence[str], at: np.ndarray
) -> Any:
    """The images at those positions in the first row, and one row of overlays for each slot."""
    aspects = shown.aspects[at]
    with layout.panels(target, look, widest=LARGEST_TILE * aspects.sum()) as grid:
        rows, above = shown.rows(at), [headings[each] for each in at]
        overlays.draw_rows(grid, grid.axes[0, 0], rows, [aspects] * len(rows), above)
        if len(at) < len(shown.images):
            grid.left_out(f"For space, it shows {len(at)} of the {len(shown.images)} examples.")
        shown.finish(grid)
    return grid.drawn


def by_group(target: Target, look: Look, shown: Shown, groups: Sequence[tuple[str, Any]]) -> Any:
    """One row for each named group: its images in the first panel, then a panel for each map."""
    wanted = 1 + sum(map(len, shown.maps.values()))
    count = min(wanted, max(layout.across(target, look, 0.6, 0.8), 3))
    most = max(len(at) for _, at in groups)
    fit = tiles_across(target, look, np.tile(shown.images[:1], (most * count, 1, 1, 1)), None, True)
    each = int(np.clip(fit / np.median(shown.aspects) // count, 1, most))
    lines = [shown.rows(at[:each]) for _, at in groups]
    aspects = [shown.aspects[list(at[:each])] for _, at in groups]
    with layout.panels(target, look, 1, count, widest=LARGEST_TILE * each) as grid:
        for panel, ax in enumerate(grid.axes[0]):
            rows = [
                Row("" if panel else name, line[panel].tiles, line[panel].flat)
                for (name, _), line in zip(groups, lines, strict=True)
            ]
            overlays.draw_rows(grid, ax, rows, aspects)
            grid.heading(ax, lines[0][panel].label)
        if each < most:
            grid.left_out(f"For space, it shows {each} of each row's {most} examples.")
        if count < wanted:
            grid.left_out(f"For space, it shows {count - 1} of the {wanted - 1} maps.")
        shown.finish(grid)
    return grid.drawn
