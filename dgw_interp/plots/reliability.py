"""Reliability diagrams, each above the counts of its bins."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import NullLocator

from dgw_interp.config.look import Look
from dgw_interp.plots.curves import short_number
from dgw_interp.plots.parts import keys, layout, style
from dgw_interp.stats.calibration import Reliability
from dgw_interp.stats.intervals import wilson_interval

FEW = 20
"""A bin of fewer images is drawn faint, and no line passes through it."""
_CROWDED = 0.9


@dataclass(frozen=True)
class Diagram:
    """One panel."""

    title: str
    curves: Mapping[str, Reliability]
    binning: str = "auto"


def by_mass(diagrams: Sequence[Diagram]) -> bool:
    """Whether a figure has equal-mass bins. All its panels have the same kind.

    Unasked, it has them if some curve would be little more than one dot, and they divide that dot.
    """
    curves = [curve for diagram in diagrams for curve in diagram.curves.values()]
    pairs = [(curve.counts, curve.equal_mass.counts) for curve in curves if curve.equal_mass]
    asked = {diagram.binning for diagram in diagrams}
    if len(pairs) < len(curves) or "equal-width" in asked:
        return False
    return "equal-mass" in asked or any(
        ((wide >= FEW).sum() == 1 or wide.max() >= _CROWDED * wide.sum())
        and wide.max() > 2 * max(even.max(), FEW)
        for wide, even in pairs
    )


def _joined(curve: Reliability) -> Reliability:
    """The curve with neighbouring bins joined until each holds `FEW` images, or all there are."""
    used, starts, held = curve.counts > 0, [0], 0
    counts = curve.counts[used]
    for at, count in enumerate(counts):
        if held >= FEW and counts[at:].sum() >= FEW:
            starts, held = [*starts, at], 0
        held += count
    sizes = np.add.reduceat(counts, starts)
    return replace(
        curve,
        counts=sizes,
        effective_counts=np.add.reduceat(curve.effective_counts[used], starts),
        confidence=np.add.reduceat(counts * curve.confidence[used], starts) / sizes,
        accuracy=np.add.reduceat(counts * curve.accuracy[used], starts) / sizes,
    )


def draw(
    target: style.Target, look: Look, diagrams: Sequence[Diagram], title: str, caption: str
) -> Any:
    """The diagrams in rows, with one scale for their counts."""
    rows, columns = layout.rows_of(target, look, len(diagrams), 0.9)
    mass = by_mass(diagrams)
    most = max(curve.counts.max() for diagram in diagrams for curve in diagram.curves.values())
    looks: list[dict[str, Any]] = [
        {"color": colour, "marker": marker, "markersize": 2.8, "linewidth": 1}
        for colour, marker in zip(keys.colours(2, look), "os", strict=True)
    ]
    sizes = {"aspect": 0.9, "widest": 2.6, "natural": 4 if len(diagrams) == 1 else 6.75}
    with layout.panels(target, look, rows, columns, count=len(diagrams), **sizes) as grid:  # type: ignore[arg-type]
        tall = 0.25 if grid.width / columns > 1.5 else 0.36
        for at, (ax, diagram) in enumerate(zip(grid.axes.flat, diagrams, strict=False)):
            under = ax.inset_axes((0, -1.3 * tall, 1, tall), sharex=ax)
            style.dress(under)
            ax.plot([0, 1], [0, 1], color="0.55", linestyle="--", linewidth=0.6)
            for curve, drawn in zip(diagram.curves.values(), looks, strict=False):
                _curve(ax, _joined(curve.equal_mass) if mass and curve.equal_mass else curve, drawn)
                _counts(under, curve, drawn["color"])
            _scales(ax, under, most, fine=grid.width / columns > 1.5, first=at % columns == 0)
            key, measure = ("ece_equal_mass", "Equal-mass ECE") if mass else ("ece", "ECE")
            measure += "\n" if mass and grid.width / columns <= 1.5 else " "
            errors = (f"{100 * curve.scores[key]:.1f}" for curve in diagram.curves.values())
            grid.heading(ax, diagram.title, f"{measure}{' → '.join(errors)}%")
            grid.label(under.xaxis, "Confidence")
        labels = max((list(each.curves) for each in diagrams), key=len)
        if len(labels) > 1:
            grid.legend([Line2D([], [], **drawn) for drawn in looks], labels)
        grid.title(title)
        grid.caption(caption)
    return grid.drawn


def _curve(ax: Axes, curve: Reliability, look: dict[str, Any]) -> None:
    full = curve.counts >= FEW
    low, high = wilson_interval(curve.accuracy, np.maximum(curve.effective_counts, 1))
    for used, faint in ((full, False), (~full & (curve.counts > 0), True)):
        x, y = curve.confidence[used], curve.accuracy[used]
        ink: dict[str, Any] = (
            {"alpha": 0.4, "linestyle": "", "markerfacecolor": "white"} if faint else {}
        )
        bars = ax.vlines(x, low[used], high[used], look["color"], linewidth=0.6)
        bars.set(alpha=0.25 if faint else 1, clip_on=False, in_layout=False)
        ax.plot(x, y, markeredgewidth=0.6, clip_on=False, in_layout=False, **look | ink)
    areas = 30 * curve.counts[full] / curve.counts.sum() + 4
    large: dict[str, Any] = {"marker": look["marker"], "clip_on": False, "in_layout": False}
    ax.scatter(curve.confidence[full], curve.accuracy[full], areas, look["color"], lw=0, **large)


def _counts(ax: Axes, curve: Reliability, colour: str) -> None:
    bins = len(curve.counts)
    sns.histplot(
        x=(np.arange(bins) + 0.5) / bins,
        weights=curve.counts,
        bins=bins,
        binrange=(0, 1),
        element="step",
        color=colour,
        alpha=0.25,
        linewidth=0.7,
        ax=ax,
    )


def _scales(ax: Axes, under: Axes, most: int, *, fine: bool, first: bool) -> None:
    ticks = np.linspace(0, 1, 6 if fine else 3)
    for axis in (ax.yaxis, under.xaxis):
        axis.set_ticks(ticks, [f"{tick:g}" for tick in ticks])
    top = 10 ** max(int(np.log10(max(most, 1))), 1)
    under.set(yscale="log", xlim=(0, 1), ylim=(0.5, 2 * max(most, top)))
    under.set_yticks([1, top], ["1", short_number(top)])
    under.yaxis.set_minor_locator(NullLocator())
    ax.spines["left"].set_bounds(0, 1)  # The room above it keeps markers off the heading.
    ax.set(ylim=(0, 1.03), ylabel="Accuracy" * first)
    under.set_ylabel("Images" * first)
    ax.tick_params(labelbottom=False)
    for each in (ax, under):
        each.tick_params(labelleft=first)
        each.yaxis.labelpad = 2.5 if each is under else 4
        sns.despine(ax=each)
