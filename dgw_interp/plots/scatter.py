"""Two-dimensional embeddings, coloured by label."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from dgw_interp.plots import style
from dgw_interp.plots.keys import keys

_MOST_IN_LEGEND = 30


@dataclass(frozen=True, kw_only=True)
class Scatter:
    """One panel."""

    title: str
    note: str
    points: np.ndarray | None
    labels: np.ndarray
    names: tuple[str, ...]
    kind: str


def draw(target: style.Target, rows: Sequence[Sequence[Scatter | None]], caption: str) -> Any:
    """A grid of panels. Neighbours with the same labels share the legend on their right."""
    if all(len(row) == 1 for row in rows):
        rows = [[row[0] for row in rows]]
    keyed = [[_ends_a_run(row, column) for column in range(len(row))] for row in rows]
    width = 3.3 * len(rows[0]) + 1.1 * int(np.any(keyed, axis=0).sum())
    grid = style.panels(target, len(rows), len(rows[0]), size=(width, 3.7 * len(rows)))
    for (row, column), ax in np.ndenumerate(grid.axes):
        scatter = rows[row][column]
        if scatter is None:
            ax.set_axis_off()
            continue
        _points(ax, scatter)
        if keyed[row][column]:
            _legend(ax, scatter)
    if grid.whole:
        grid.caption(caption)
    return grid.drawn


def _ends_a_run(row: Sequence[Scatter | None], column: int) -> bool:
    this, following = row[column], next(filter(None, row[column + 1 :]), None)
    if this is None or following is None:
        return this is not None
    return (this.kind, this.names) != (following.kind, following.names)


def _points(ax: Axes, scatter: Scatter) -> None:
    ax.set_title(style.literal(scatter.title, 120, wrap=40), fontsize=10)
    ax.set_xlabel(scatter.note, fontsize=8)
    ax.set(xticks=[], yticks=[])
    ax.spines[:].set_color("0.7")
    if scatter.points is None:
        message = "Nothing to embed:\nthe features are constant\nor not finite"
        ax.text(0.5, 0.5, message, ha="center", va="center", transform=ax.transAxes)
        return
    # Drawn in their own order, sorted data would bury the first classes under the last.
    order = np.random.default_rng(0).permutation(len(scatter.labels))
    points, labels = scatter.points[order], scatter.labels[order]
    colours, markers = (dict(enumerate(each)) for each in zip(*keys(scatter.names), strict=True))
    look = {"s": np.clip(9000 / len(labels), 2, 25), "linewidth": 0, "legend": False, "ax": ax}
    look |= {"palette": colours, "markers": markers, "rasterized": len(labels) > 2000}
    sns.scatterplot(x=points[:, 0], y=points[:, 1], hue=labels, style=labels, **look)
    ax.set_aspect("equal", adjustable="datalim")


def _legend(ax: Axes, scatter: Scatter) -> None:
    shown = keys(scatter.names)[:_MOST_IN_LEGEND]
    handles = [
        Line2D([], [], color=colour, marker=marker, markersize=5, linestyle="")
        for colour, marker in shown
    ]
    hidden = len(scatter.names) > len(shown)
    style.legend(
        ax,
        handles,
        scatter.names[: len(shown)],
        limit=20,
        title=scatter.kind + (f"\n({len(shown)} of {len(scatter.names)})" if hidden else ""),
        title_fontsize=9,
        loc="upper left",
        bbox_to_anchor=(1, 1),
        ncols=1 + (len(shown) > 15),
        handletextpad=0.1,
        columnspacing=0.4,
        labelspacing=0.4,
    )
