"""Training curves: the mean over seeds, and their range."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import seaborn as sns
from jaxtyping import Float
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator, StrMethodFormatter

from dgw_interp.plots import style

_DASHES = ("-", "--", ":", "-.")


@dataclass(frozen=True, kw_only=True)
class Curve:
    """One run's values at each evaluation."""

    label: str
    index: int
    """Picks the colour, so that a run keeps it when others are left out."""
    steps: Sequence[int]
    values: Float[np.ndarray, "seed step"]
    kept: Float[np.ndarray, "seed 2"]
    """For each seed, the step whose weights were kept, and the value there."""


@dataclass(frozen=True)
class Chart:
    """One panel."""

    heading: str
    curves: Sequence[Curve]
    percent: bool


def draw(target: style.Target, charts: Sequence[Chart], title: str, caption: str) -> Any:
    """A panel for each chart, with one legend."""
    grid = style.wrapped_panels(target, len(charts), each=(4.4, 3.5), margin=2.2)
    for ax, chart in zip(grid.axes.flat, charts, strict=False):
        _chart(ax, chart)
    curves = charts[0].curves
    handles = [Line2D([], [], **_look(curve)) for curve in curves]
    labels = [curve.label for curve in curves]
    style.legend(grid.axes[0, -1], handles, labels, loc="upper left", bbox_to_anchor=(1, 1))
    if grid.whole:
        grid.figure.suptitle(style.literal(title, 100), fontsize=11)
        grid.caption(caption)
    return grid.drawn


def _look(curve: Curve) -> dict[str, Any]:
    dashes = _DASHES[curve.index // len(style.PALETTE) % len(_DASHES)]
    return {"color": style.colour(curve.index), "linestyle": dashes, "linewidth": 1.4}


def _chart(ax: Axes, chart: Chart) -> None:
    scale = 100 if chart.percent else 1
    for curve in chart.curves:
        steps, look = np.tile(curve.steps, len(curve.values)), _look(curve)
        sns.lineplot(x=steps, y=curve.values.ravel() * scale, errorbar=("pi", 100), ax=ax, **look)
        x, y = curve.kept.T
        ax.scatter(x, y * scale, 18, look["color"], edgecolors="k", linewidths=0.5, zorder=3)
    every = np.concatenate([curve.values.ravel() for curve in chart.curves])
    if np.isnan(every).all():
        ax.text(0.5, 0.5, "Not defined on this data", ha="center", transform=ax.transAxes)
    elif not chart.percent and np.nanmin(every) > 0 and np.nanmax(every) > 30 * np.nanmin(every):
        ax.set_yscale("log")
    if chart.percent:
        ax.set_ylim(-2, 102)
    ax.set(xlabel="Step", ylabel=style.literal(chart.heading), xlim=(0, None))
    ax.xaxis.set_major_locator(MaxNLocator(5, integer=True, steps=[1, 2, 2.5, 5, 10]))
    ax.xaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
    ax.grid(color="0.92")
    ax.set_axisbelow(True)
    ax.spines[["top", "right"]].set_visible(False)
