"""Two-dimensional embeddings, coloured by label."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from dgw_interp.config.look import Look
from dgw_interp.plots.parts import arrange, clusters, keys, layout, style, text


@dataclass(frozen=True, kw_only=True)
class Scatter:
    """One panel."""

    title: str
    """Heads its column."""
    side: str
    """Names its row."""
    note: str
    points: np.ndarray | None
    labels: np.ndarray
    names: tuple[str, ...]
    kind: str
    after: int = 0
    """For bias values, the number of classes, whose colours and markers they avoid."""


def draw(
    target: style.Target,
    look: Look,
    rows: Sequence[Sequence[Scatter | None]],
    title: str,
    caption: str,
) -> Any:
    """A grid of panels, with a legend for each kind of label. Long rows continue underneath."""
    if all(len(row) == 1 for row in rows):
        rows = [[row[0] for row in rows]]
    given = isinstance(target, Sequence | np.ndarray)
    columns = len(rows[0]) if given else layout.rows_of(target, look, len(rows[0]), 0.9)[1]
    lines = [row[at : at + columns] for at in range(0, len(rows[0]), columns) for row in rows]
    aspect = 0.62 if layout.room(target, look) / columns > 2.6 and len(lines) > 1 else 0.85
    natural = 4 if columns == 1 else 6.75
    with layout.panels(
        target, look, len(lines), columns, aspect=aspect, widest=3.3, natural=natural
    ) as grid:
        for (row, column), ax in np.ndenumerate(grid.axes):
            if column >= len(lines[row]) or (scatter := lines[row][column]) is None:
                ax.set_axis_off()
                continue
            _points(grid, ax, scatter)
            above = lines[row - 1][column] if row % len(rows) else None
            if not above or above.title != scatter.title:
                grid.heading(ax, scatter.title)
            left = lines[row][column - 1] if column else None
            if not left or left.side != scatter.side:
                grid.label(ax.yaxis, scatter.side)
            grid.label(ax.xaxis, scatter.note, size=text.SMALL)
        for key in dict.fromkeys((s.kind, s.names, s.after) for row in rows for s in row if s):
            _legend(grid, *key)
        grid.title(title)
        grid.caption(caption)
    return grid.drawn


def _points(grid: layout.Panels, ax: Axes, scatter: Scatter) -> None:
    ax.set(xticks=[], yticks=[])
    ax.spines[:].set_color("0.75")
    if scatter.points is None:
        message = "Features are\nconstant or\nnot finite"
        ax.text(
            0.5, 0.5, message, ha="center", va="center", size=text.SMALL, transform=ax.transAxes
        )
        return
    # Drawn in their own order, sorted data would bury the first classes under the last.
    order = np.random.default_rng(0).permutation(len(scatter.labels))
    (x, y), labels = scatter.points[order].T, scatter.labels[order]
    looks = keys.keys(scatter.names, grid.look, scatter.after)
    colours, markers = (dict(enumerate(each)) for each in zip(*looks, strict=True))
    look = {"palette": colours, "markers": markers, "rasterized": len(labels) > 1000}
    sns.scatterplot(x=x, y=y, hue=labels, style=labels, linewidth=0, legend=False, ax=ax, **look)
    dots = ax.collections[-1]
    ax.margins(0.03)
    ax.set_aspect("equal", adjustable="datalim")

    def fit() -> None:
        area = np.prod(arrange.inner(ax).size)
        dots.set_sizes([np.clip(1900 * area / len(labels), 1, 14)])  # type: ignore[attr-defined]

    grid.fit(fit)
    names = keys.shown_names(scatter.names, grid.look)
    clusters.name(grid, ax, scatter.points[order], labels, names, [*colours.values()])


def _legend(grid: layout.Panels, kind: str, names: Sequence[str], after: int) -> None:
    looks, shown = keys.keys(names, grid.look, after), keys.shown_names(names, grid.look)
    order = grid.look.sorted(names)
    handles = [
        Line2D([], [], color=looks[i][0], marker=looks[i][1], markersize=4.5, mew=0, linestyle="")
        for i in order
    ]
    grid.legend(handles, [shown[i] for i in order], kind)
