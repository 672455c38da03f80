"""The figure of `repair`: accuracies and pulls, before and after."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from dgw_interp.config.look import Look
from dgw_interp.plots.parts import layout, style
from dgw_interp.plots.parts.style import Target

_LOOKS: tuple[dict[str, Any], ...] = (
    {"color": "0.45", "markerfacecolor": "white"},
    {"color": style.colour(0)},
)


class Change(NamedTuple):
    """A fraction with the ends of its interval, twice."""

    name: str
    before: tuple[float, float, float]
    after: tuple[float, float, float]


def draw(
    target: Target,
    look: Look,
    accuracies: Sequence[Change],
    pulls: Sequence[Change],
    title: str,
    caption: str,
    caveat: str = "",
) -> Any:
    """Accuracy on real images and, if cues were tested, their pulls: beside it or under it."""
    shape = layout.rows_of(target, look, 1 + bool(pulls), 2.5)
    tall = 0.28 * max(len(accuracies), len(pulls), 2)
    aspect = tall / max(layout.room(target, look) / shape[1] - 1.2, 1)
    with layout.panels(target, look, *shape, aspect=aspect) as grid:
        handles = dots(grid, grid.axes.flat[0], accuracies, "Accuracy on real test images (%)")
        if pulls:
            dots(grid, grid.axes.flat[1], pulls, "Pull (points)")
            grid.axes.flat[1].axvline(0, color="0.6", linewidth=0.6, zorder=0)
        grid.legend(handles, ["Before", "After"])
        grid.title(title)
        key = "Lines are 95% intervals. "
        key += "Pulls come from edits like those that the repair learnt from. " * bool(pulls)
        key += caveat
        grid.caption(f"{caption} {key}".strip(), note=key.strip())
    return grid.drawn


def dots(grid: layout.Panels, ax: Axes, changes: Sequence[Change], label: str) -> list[Line2D]:
    """A row for each change, and the two handles for a legend."""
    values = 100 * np.array([[change.before, change.after] for change in changes])
    handles = []
    for when, look in enumerate(_LOOKS):
        rows = np.arange(len(changes)) + 0.3 * (when - 0.5)
        ax.hlines(rows, values[:, when, 1], values[:, when, 2], color=look["color"], linewidth=1.2)
        handles += ax.plot(values[:, when, 0], rows, "o", markersize=4, **look)
    ax.set(xlim=(min(0, values.min()) - 3, 103), ylim=(len(changes) - 0.45, -0.55))
    grid.name_ticks(ax.yaxis, [change.name for change in changes])
    grid.label(ax.xaxis, label)
    return handles
