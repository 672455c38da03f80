"""Accuracy bars, and the accuracy of each group."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import seaborn as sns
from matplotlib.axes import Axes

from dgw_interp.config.look import Look
from dgw_interp.plots import heatmap
from dgw_interp.plots.parts import keys, layout, style, text


def draw(
    target: style.Target,
    look: Look,
    *,
    scores: Mapping[str, float | None],
    intervals: Mapping[str, tuple[float, float]],
    table: np.ndarray,
    class_names: Sequence[str],
    bias_names: Sequence[str],
    attribute: str,
    title: str,
    caption: str,
) -> Any:
    """Bars of `scores` and, unless `target` is a single axes, the `table` of groups."""
    count = 1 if isinstance(target, Axes) else 2
    rows, columns = layout.rows_of(target, look, count, 2.2)
    with layout.panels(target, look, rows, columns, aspect=0.45) as grid:
        bars, groups = grid.axes.flat[0], grid.axes.flat[-1]
        _bars(grid, bars, scores, intervals)
        if count > 1:
            down, across = look.sorted(class_names), look.sorted(bias_names or [""])
            draw_groups = _groups if bias_names else _classes
            draw_groups(grid, groups, 100 * table[np.ix_(down, across)])
            grid.name_ticks(groups.yaxis, *_named(class_names, down, look))
            grid.label(groups.yaxis, "Class")
            grid.shapes[groups] = float(np.clip(0.07 * len(down), 0.35, 0.8))
        if count > 1 and bias_names:
            grid.name_ticks(groups.xaxis, *_named(bias_names, across, look))
            grid.label(groups.xaxis, attribute.capitalize() if attribute.islower() else attribute)
        grid.title(title)
        grid.caption(caption)
    return grid.drawn


def _named(names: Sequence[str], order: Sequence[int], look: Look) -> tuple[list[str], np.ndarray]:
    shown = keys.shown_names(names, look)
    return [shown[at] for at in order], np.arange(len(order)) + 0.5


def _bars(
    grid: layout.Panels,
    ax: Axes,
    scores: Mapping[str, float | None],
    intervals: Mapping[str, tuple[float, float]],
) -> None:
    shown = {key: 100 * value for key, value in scores.items() if value is not None}
    names = [key.removesuffix("accuracy").replace("_", " ").strip() or "all" for key in shown]
    colour = keys.colours(1, grid.look)[0]
    sns.barplot(x=list(shown.values()), y=names, color=colour, saturation=1, width=0.6, ax=ax)
    for position, (key, value) in enumerate(shown.items()):
        end = value
        if key in intervals:
            low, end = 100 * np.array(intervals[key])
            ax.hlines(position, low, end, color="black", linewidth=0.8)
        ax.text(end + 1.5, position, f"{value:.1f}", va="center", fontsize=text.SMALL)
    margin = max(3 - len(shown), 0) / 2 + 0.6
    ax.set(ylim=(len(shown) - 1 + margin, -margin), ylabel="")
    grid.name_ticks(ax.yaxis, [name.capitalize() for name in names])
    _percent_axis(grid, ax)


def _percent_axis(grid: layout.Panels, ax: Axes) -> None:
    ax.set(xticks=range(0, 101, 25), xlim=(0, 100))
    grid.label(ax.xaxis, "Accuracy (%)")
    sns.despine(ax=ax)


def _classes(grid: layout.Panels, ax: Axes, table: np.ndarray) -> None:
    colour, places = keys.colours(1, grid.look)[0], np.arange(len(table)) + 0.5
    look = {"orient": "y", "native_scale": True, "color": colour, "saturation": 1, "errorbar": None}
    sns.barplot(x=table[:, 0], y=places, ax=ax, **look)
    ax.set_ylim(len(table), 0)
    _percent_axis(grid, ax)


def _groups(grid: layout.Panels, ax: Axes, table: np.ndarray) -> None:
    heatmap.cells(grid, ax, table, keys.colour_map("cividis", grid.look), 100, "{:.0f}".format)
    heatmap.colour_bar(grid, ax, "Accuracy (%)", [0, 50, 100])
