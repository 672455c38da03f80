"""The figure of `eval --field`: test images against those from the field."""

from collections.abc import Sequence
from typing import Any

from dgw_interp.config.look import Look
from dgw_interp.plots.changes import Change, dots
from dgw_interp.plots.confounds import Strip, draw_strip
from dgw_interp.plots.parts import layout
from dgw_interp.plots.parts.style import Target


def draw(
    target: Target,
    look: Look,
    *,
    strip: Strip | None,
    classes: Sequence[Change],
    more: int,
    shifts: Sequence[Change],
    labelled: bool,
    title: str,
) -> Any:
    """The accuracy or the predictions by class, over the shifts and examples of the first."""
    label = "Accuracy (%)" if labelled else "Images predicted as the class (%)"
    tables = [(classes, label), *[(shifts, "Images (%)")] * bool(shifts)]
    with layout.panels(target, look, len(tables) + bool(strip), 1) as grid:
        for ax, (rows, words) in zip(grid.axes.flat, tables, strict=False):
            handles = dots(grid, ax, rows, words)
            grid.shapes[ax] = 0.24 * max(len(rows), 2) / max(grid.width - 1.5, 1)
        if strip:
            draw_strip(grid, grid.axes.flat[-1], strip, target)
        grid.legend(handles, ["Test", "Field"])
        grid.title(title)
        note = "Lines are 95% intervals. " + (
            "Test images are weighted to the field's mix of classes."
            if labelled
            else "The field has no labels, so nothing here is an accuracy."
        )
        drawn = " Examples are drawn at random from the images that differ in this way."
        left = f" {more:,} classes that changed less are left out."
        grid.caption(note + drawn * bool(strip) + left * bool(more), note=note)
    return grid.drawn
