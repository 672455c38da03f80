"""CKA heatmaps on one scale from 0 to 1."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any

import numpy as np
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.transforms import ScaledTranslation, blended_transform_factory

from dgw_interp.config.look import Look
from dgw_interp.plots.parts import arrange, keys, layout, style, text

_MOST_NAMED = 20
_MOST_WRITTEN = 16


@dataclass(frozen=True)
class Heatmap:
    """One panel."""

    matrix: np.ndarray
    rows: Sequence[str]
    columns: Sequence[str]
    row_label: str
    column_label: str


def draw(target: style.Target, look: Look, heatmaps: Sequence[Heatmap], caption: str) -> Any:
    """The heatmaps in rows. Neighbours with the same network on an axis name its layers once."""
    rows, columns = layout.rows_of(target, look, len(heatmaps), 1.2)
    sizes: dict[str, Any] = {"aspect": 1, "widest": 3, "natural": 4 if len(heatmaps) == 1 else 6.75}
    with layout.panels(target, look, rows, columns, count=len(heatmaps), **sizes) as grid:
        for at, (ax, one) in enumerate(zip(grid.axes.flat, heatmaps, strict=False)):
            cells(grid, ax, one.matrix, keys.colour_map("magma", look), 1, _similarity)
            ax.invert_yaxis()
            if grid.axes.size == 1:
                ax.set_box_aspect(1)
            left = heatmaps[at - 1] if at % columns else None
            if not left or (left.rows, left.row_label) != (one.rows, one.row_label):
                _name(grid, ax.yaxis, one.rows, min(0.9, 0.5 * grid.width / (columns + 1)))
                grid.label(ax.yaxis, one.row_label)
            under = heatmaps[at + columns] if at + columns < len(heatmaps) else None
            if not under or under.columns != one.columns:
                _name(grid, ax.xaxis, one.columns, 0.8)
            grid.label(ax.xaxis, one.column_label)
            if at % columns == columns - 1 or at == len(heatmaps) - 1:
                colour_bar(grid, ax, "CKA", [0, 0.5, 1])
        grid.caption(caption)
    return grid.drawn


def _similarity(value: float) -> str:
    """Two decimals in the width of two digits, as correlations are often printed."""
    return "1" if value >= 0.995 else f"{max(value, 0):.2f}"[-3:]


def cells(
    grid: layout.Panels,
    ax: Axes,
    values: np.ndarray,
    colours: str,
    most: float,
    written: Callable[[float], str],
) -> None:
    """A heatmap from 0 to `most`, with its values if they fit. Cells that are NaN are hatched."""
    options: dict[str, Any] = {"xticklabels": False, "yticklabels": False, "cbar": False}
    options |= {"rasterized": True, "fmt": "", "annot_kws": {"size": text.SMALL}}
    if max(values.shape) <= _MOST_WRITTEN:
        options["annot"] = np.vectorize(written, [object])(np.nan_to_num(values))
    sns.heatmap(values, vmin=0, vmax=most, cmap=colours, ax=ax, **options)
    if np.isnan(values).any():
        ax.patch.set(hatch="//////", edgecolor="0.55", facecolor="white", linewidth=0)

    def fit() -> None:
        wide, tall = np.divide(arrange.inner(ax).size, values.shape[::-1])
        needed = max((text.width(number.get_text()) for number in ax.texts), default=0)
        for number in ax.texts:
            number.set(visible=wide > 1.1 * needed and tall > text.line_height(), in_layout=False)

    grid.fit(fit)


def colour_bar(grid: layout.Panels, ax: Axes, label: str, ticks: Sequence[float]) -> None:
    """A thin bar on the right of a heatmap."""
    dpi = arrange.root(ax).dpi_scale_trans
    within: Any = ax.transAxes
    from_edge = blended_transform_factory(dpi + ScaledTranslation(1, 0, within), within)
    beside = ax.inset_axes((0.06, 0, 0.07, 1), transform=from_edge)
    bar = grid.figure.colorbar(ax.collections[0], cax=beside)
    bar.set_ticks(ticks, labels=[f"{tick:g}" for tick in ticks])
    style.dress(beside)
    beside.spines[:].set_visible(False)
    grid.label(beside.yaxis, label)


def _name(grid: layout.Panels, axis: Axis, layers: Sequence[str], room: float) -> None:
    """Name each layer of a small network, and the stages of a large one."""
    found = stages(layers) if len(layers) > _MOST_NAMED else []
    runs = found or [(layer, at, at + 1) for at, layer in enumerate(layers)]
    names = [grid.look.name(name) for name, _, _ in runs]
    grid.name_ticks(axis, names, [(start + end) / 2 for _, start, end in runs], room=room)
    if not found:
        return
    axis.set_ticks(sorted({end for _, *ends in found for end in ends}), minor=True)
    axis.set_tick_params(which="major", length=0, pad=4)
    axis.set_tick_params(which="minor", length=3, width=0.6)
    grid.left_out("Layers are named by block, and ticks mark the blocks' ends.")


def stages(layers: Sequence[str]) -> list[tuple[str, int, int]]:
    """The name, start and end of each large run of layers that share the start of their names."""
    parts = [layer.split("#")[0].split(".") for layer in layers]
    for depth in range(1, max(map(len, parts))):
        runs, start = [], 0
        for prefix, members in groupby(part[:depth] for part in parts):
            end = start + len(list(members))
            runs.append((".".join(prefix[-2:]), start, end))
            start = end
        large = [run for run in runs if run[2] - run[1] >= max(3, len(layers) / 40)]
        if len(large) > 1 and max(end - start for _, start, end in runs) < 0.6 * len(layers):
            return large
    return []
