"""Reliability diagrams, each above the counts of its bins."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import LogLocator, NullLocator

from dgw_interp.plots import style


@dataclass(frozen=True, kw_only=True)
class Curve:
    """One set of predictions, by equal-width bin."""

    label: str
    confidence: np.ndarray
    accuracy: np.ndarray
    interval: tuple[np.ndarray, np.ndarray]
    counts: np.ndarray


@dataclass(frozen=True)
class Diagram:
    """One panel."""

    title: str
    curves: Sequence[Curve]


def draw(target: style.Target, diagrams: Sequence[Diagram], caption: str) -> Any:
    """The diagrams, in rows of up to four, with one scale for their counts."""
    grid = style.wrapped_panels(target, len(diagrams), each=(3.1, 4.5))
    most = max(curve.counts.max() for diagram in diagrams for curve in diagram.curves)
    for ax, diagram in zip(grid.axes.flat, diagrams, strict=False):
        _curves(ax, diagram)
        _counts(ax.inset_axes((0, -0.3, 1, 0.25), sharex=ax), diagram.curves, most)
    if grid.whole:
        grid.caption(caption)
    return grid.drawn


def _curves(ax: Axes, diagram: Diagram) -> None:
    ax.plot([0, 1], [0, 1], color="0.6", linestyle="--", linewidth=0.8)
    handles = []
    for index, curve in enumerate(diagram.curves):
        used = curve.counts > 0
        look: dict[str, Any] = {"color": style.colour(index), "clip_on": False}
        x, y, (low, high) = curve.confidence[used], curve.accuracy[used], curve.interval
        ax.vlines(x, low[used], high[used], linewidth=0.8, alpha=0.6, **look)
        handles += ax.plot(x, y, marker="os"[index % 2], markersize=3.5, linewidth=1, **look)
    labels = [curve.label for curve in diagram.curves]
    style.legend(ax, handles, labels, loc="lower center", bbox_to_anchor=(0.5, 1), borderpad=0)
    ax.set(xlim=(0, 1), ylim=(0, 1), ylabel="Accuracy")
    ax.set_title(style.literal(diagram.title, 110, wrap=34), fontsize=10, pad=8 + 12 * len(labels))
    ax.tick_params(labelsize=8, labelbottom=False)


def _counts(ax: Axes, curves: Sequence[Curve], most: int) -> None:
    for index, curve in enumerate(curves):
        bins = len(curve.counts)
        width = 0.9 / bins / len(curves)
        left = (np.arange(bins) + 0.05) / bins + index * width
        ax.bar(left, curve.counts, width, align="edge", color=style.colour(index))
    ax.set_ylim(0.5, max(2 * most, 12))
    ax.set(yscale="log", xlim=(0, 1), xlabel="Confidence", ylabel="Images")
    ax.yaxis.set(major_locator=LogLocator(numticks=4), minor_locator=NullLocator())
    ax.tick_params(labelsize=8)
