"""Accuracy bars, and the accuracy of each group."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import seaborn as sns
from matplotlib.axes import Axes

from dgw_interp.plots import style

_MOST_NAMED = 25
_MOST_ANNOTATED = 12


def draw(
    target: style.Target,
    *,
    scores: Mapping[str, float | None],
    intervals: Mapping[str, tuple[float, float]],
    groups: np.ndarray,
    sizes: np.ndarray,
    accuracies: np.ndarray,
    class_names: Sequence[str],
    bias_names: Sequence[str],
    title: str,
    sample: str,
) -> Any:
    """Bars of `scores`, beside a grid of the groups unless `target` is a single axes."""
    grid = style.panels(target, 1, 1 if isinstance(target, Axes) else 2, size=(9, 4))
    _bars(grid.axes[0, 0], scores, intervals)
    grid.axes[0, 0].set_title(style.literal(title, 80, wrap=40), fontsize=10)
    if grid.axes.size > 1:
        table = np.full((len(class_names), len(bias_names) or 1), np.nan)
        table[groups[:, 0], groups[:, 1]] = accuracies
        _groups(grid.axes[0, 1], 100 * table, class_names, bias_names)
    if grid.whole:
        kind = "Groups" if bias_names else "Classes"
        grid.caption(
            f"{sample}. Whiskers are 95% Wilson intervals. {kind} hold "
            f"{sizes.min():,} to {sizes.max():,} images; a hatched cell has none."
        )
    return grid.drawn


def _bars(
    ax: Axes, scores: Mapping[str, float | None], intervals: Mapping[str, tuple[float, float]]
) -> None:
    shown = {key: 100 * value for key, value in scores.items() if value is not None}
    names = [key.removesuffix("accuracy").strip("_").replace("_", "\n") or "all" for key in shown]
    ax.bar(names, list(shown.values()), width=0.6, color=style.colour(0))
    for position, (key, value) in enumerate(shown.items()):
        top = value
        if key in intervals:
            low, top = 100 * np.array(intervals[key])
            ax.vlines(position, low, top, color="black", linewidth=1)
        ax.text(position, top + 1, f"{value:.1f}", ha="center", va="bottom", fontsize=9)
    margin = max(3 - len(shown), 0) / 2 + 0.6
    ax.set(xlim=(-margin, len(shown) - 1 + margin), ylim=(0, 108), ylabel="Accuracy (%)")
    ax.tick_params(labelsize=9)
    ax.spines[["top", "right"]].set_visible(False)


def _groups(
    ax: Axes, table: np.ndarray, class_names: Sequence[str], bias_names: Sequence[str]
) -> None:
    style.hatch_background(ax)
    look = {"annot": max(table.shape) <= _MOST_ANNOTATED, "fmt": ".0f", "annot_kws": {"size": 7}}
    sns.heatmap(table, vmin=0, vmax=100, cmap="cividis", ax=ax, **look)
    for axis, names in ((ax.yaxis, class_names), (ax.xaxis, bias_names)):
        ticks = np.arange(0, len(names), -(-len(names) // _MOST_NAMED) or 1)
        axis.set_ticks(ticks + 0.5, [style.literal(names[tick], 20) for tick in ticks], fontsize=8)
    if max(map(len, bias_names), default=0) * len(bias_names) > 30:
        for label in ax.get_xticklabels():
            label.set(rotation=45, ha="right", rotation_mode="anchor")
    ax.set(ylabel="Class", xlabel="Bias label" if bias_names else "")
    ax.set_title("By group" if bias_names else "By class", fontsize=10)
