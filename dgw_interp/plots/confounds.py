"""The figures of `data check`: each confound with its strength, and the doubted labels."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes

from dgw_interp.config.look import Look
from dgw_interp.plots.parts import layout, style, text
from dgw_interp.plots.parts.sheet import sheet
from dgw_interp.plots.parts.style import Target

EXAMPLES, DOUBTS = 4, 18
_BARS: dict[str, dict[str, Any]] = {
    "confound": {"color": style.WARNING},
    "confound, or the class itself": {
        "color": "white",
        "edgecolor": style.WARNING,
        "hatch": "////",
    },
    "the class itself": {"color": style.colour(0)},
    "unclear": {"color": "white", "edgecolor": "0.5"},
    "below the limit": {"color": "0.7"},
}


class Example(NamedTuple):
    """One tile, with the words under it and its true width over its height."""

    tile: np.ndarray
    words: str
    aspect: float


class Strip(NamedTuple):
    """One view's row: images of the classes that it sets apart, and of the others."""

    name: str
    difference: str
    these: Sequence[Example]
    others: Sequence[Example]


class Bar(NamedTuple):
    """A view's strength, and that from which it is a confound."""

    name: str
    strength: float
    limit: float
    finding: str


def draw(
    target: Target,
    look: Look,
    strips: Sequence[Strip],
    bars: Sequence[Bar],
    title: str,
    remark: str,
    images: int,
) -> Any:
    """The strips over the bars."""
    with layout.panels(target, look, len(strips) + 1, 1) as grid:
        for ax, strip in zip(grid.axes.flat, strips, strict=False):
            draw_strip(grid, ax, strip, target)
        _bars(grid, grid.axes[-1, 0], bars)
        grid.title(title)
        chosen = "as named, or else at random" if look.examples else "drawn at random"
        examples = (
            f"Examples are {chosen}: framed on the left from the classes described, and on the "
            "right from the others. "
        )
        grid.caption(
            f"{examples * bool(strips)}Strength is how well a view alone tells classes apart in "
            f"{images:,} images, from 0 (guessing) to 1 (no mistake). A confound's whole 95% "
            f"interval reaches the limit.{remark}"
        )
    return grid.drawn


def draw_doubts(
    target: Target,
    look: Look,
    wrong: tuple[Sequence[Example], int],
    rare: tuple[Sequence[Example], int],
    title: str,
) -> Any:
    """The first examples of each list, which comes with its whole length."""
    across = min(layout.across(target, look, 0.95, 0.1), 6)
    lists = [
        ("Likely wrong labels", "", *wrong, 3),
        ("May contradict a shortcut", " Keep each one whose subject fits its label.", *rare, 1),
    ]
    lists = [each for each in lists if each[2]]
    with layout.panels(target, look, max(len(lists), 1), 1) as grid:
        for ax, (name, advice, examples, count, most) in zip(grid.axes.flat, lists, strict=False):
            shown = examples[: most * across]
            rows = [shown[at : at + across] for at in range(0, len(shown), across)]
            tiles, words, aspects = ([[one[at] for one in row] for row in rows] for at in range(3))
            blank: Any = [None] * (across - len(tiles[0]))  # A few tiles do not grow to fill a row.
            tiles[0] += blank
            sheet(grid, ax, tiles, under=words, aspects=aspects)
            grid.heading(ax, name, f"{len(shown)} of {count:,} are shown.{advice}")
        grid.title(title)
        note = "Under each image are its label, and the class that it resembles."
        grid.caption(f"{note} The clearest cases come first.", note=note)
    return grid.drawn


def draw_strip(grid: layout.Panels, ax: Axes, strip: Strip, target: Target) -> None:
    """As many examples of each side as fit in a row, with those of the first side framed."""
    shown = int(np.clip(layout.across(target, grid.look, 0.6, 0.7) // 2, 1, EXAMPLES))
    these = strip.these[:shown]
    tiles, words, aspects = zip(*these, *strip.others[:shown], strict=True)
    frames = [[style.WARNING] * len(these)]
    sheet(grid, ax, [tiles], rows=[strip.name], under=[words], aspects=[aspects], frames=frames)
    grid.heading(ax, "", strip.difference)


def _bars(grid: layout.Panels, ax: Axes, bars: Sequence[Bar]) -> None:
    handles: dict[str, Any] = {}
    for row, bar in enumerate(bars):
        look = {"linewidth": 0.6, **_BARS[bar.finding]}
        (handles[bar.finding.capitalize()],) = ax.barh(row, bar.strength, 0.65, **look)
    if bars:
        limits = [bar.limit for bar in bars]
        (handles["Limit"],) = ax.plot(limits, range(len(bars)), "k|", ms=7)
        grid.legend(list(handles.values()), list(handles))
    else:
        centred: dict[str, Any] = {"ha": "center", "va": "center", "transform": ax.transAxes}
        ax.text(0.5, 0.5, "No view could be tested", fontsize=text.NORMAL, **centred)
    ax.set(xlim=(0, 1), ylim=(max(len(bars), 1) - 0.4, -0.6))
    grid.name_ticks(ax.yaxis, [bar.name for bar in bars])
    grid.label(ax.xaxis, "Strength")
    grid.shapes[ax] = 0.16 * max(len(bars), 2) / max(grid.width - 0.9, 1)
