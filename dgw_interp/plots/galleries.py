"""Images in reading order over a few words each: those of `rank` and of `predict`."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from jaxtyping import Bool, Float, UInt8

from dgw_interp.config.look import Look
from dgw_interp.plots.parts import keys, layout
from dgw_interp.plots.parts.sheet import sheet, tiles_across
from dgw_interp.plots.parts.style import Target

_COLUMNS = 10
_PAPER_ROWS = 6


def ranking(
    target: Target,
    look: Look,
    *,
    images: UInt8[np.ndarray, "image 3 height width"],
    aspects: Float[np.ndarray, " image"] | None,
    names: Sequence[str],
    weights: Float[np.ndarray, " image"],
    conflicting: Bool[np.ndarray, " image"] | None,
    title: str,
    caption: str,
) -> Any:
    """Images in reading order over their class and W. Those known to be aligned are framed."""
    columns = tiles_across(target, look, images[:_COLUMNS], aspects)
    screen = look.width is None and layout.is_whole(target)
    rows = int(np.clip(layout.height(target) / 0.75, 1, _PAPER_ROWS))
    count = len(images) if screen else min(len(images), columns * rows)
    starts = range(0, count, columns)
    aligned = np.zeros(count, bool) if conflicting is None else ~conflicting[:count]
    colour = keys.colours(2, look)[1]
    with layout.panels(target, look, widest=columns, tallest=max(8, len(starts))) as grid:
        values = [f"{w:.3f}" for w in weights]
        alike = len(set(values[:count])) == 1
        under = [name + f"\n{w}" * (not alike) for name, w in zip(names, values, strict=True)]
        frames = [colour if each else None for each in aligned]
        ranks = [str(start + 1) for start in starts]
        _gallery(grid, images[:count], columns, ranks, under=under, aspects=aspects, frames=frames)
        grid.label(grid.axes[0, 0].yaxis, "Rank")
        key = f"The {count} images with the highest weight W under {title}, above their class"
        key += f". For all of them, W rounds to {values[0]}." if alike else " and W."
        if aligned.any():
            key += f" A frame marks those that agree with the shortcut: {aligned.sum()} here."
        elif conflicting is not None:
            key += " All of them conflict with the shortcut."
        if count < len(images):
            grid.left_out(f"For space, it shows {count} of the top {len(images)}.")
        grid.title(f"{title}: highest W")
        grid.caption(f"{key} {caption}")
    return grid.drawn


def predictions(
    target: Target,
    look: Look,
    *,
    images: UInt8[np.ndarray, "image 3 height width"],
    aspects: Float[np.ndarray, " image"],
    rows: Sequence[Mapping[str, Any]],
    mistakes: int | None,
    model: str,
    sample: str,
    preprocessing: str | None,
) -> Any:
    """Images in reading order over their predictions. `mistakes` is None without labels."""
    columns = min(6, layout.across(target, look, 0.9, margin=0.1))
    count = min(len(images), columns * 4)

    def short(name: str) -> str:
        """ImageNet's names list synonyms after commas."""
        return look.name(name).partition(", ")[0]

    under = [
        f"{short(row['prediction'])}\n{np.floor(1000 * row['confidence']) / 10:.1f}%"
        + (f"\nlabel: {short(row['label'])}" if mistakes else "")
        for row in rows
    ]
    if mistakes:
        title = f"The surest mistakes of {model}"
        shown = f"{count} surest of the {mistakes:,} " if count < mistakes else ""
        key = f"The {shown}mistakes of {model} on {sample}, above "
        key += "the prediction, its confidence and the label."
    else:
        title = f"The least sure predictions of {model}"
        key = f"The {count} least sure predictions of {model} on {sample}, above their confidence."
        key += " It made no mistake." if mistakes == 0 else ""
    with layout.panels(target, look, widest=1.15 * min(columns, max(count, 3))) as grid:
        _gallery(grid, images[:count], columns, under=under, aspects=aspects)
        grid.title(title)
        grid.caption(key + (f" The model read {preprocessing}." if preprocessing else ""), key)
    return grid.drawn


def _gallery(
    grid: layout.Panels, images: np.ndarray, columns: int, rows: Sequence[str] = (), **each: Any
) -> None:
    """A sheet of so many columns. `each` holds its other arguments, by image and not by row."""
    lines = np.split(np.arange(len(images)), range(columns, len(images), columns))
    tables: dict[str, Any] = {
        name: [[values[at] for at in line] for line in lines]
        for name, values in (each | {"tiles": images.transpose(0, 2, 3, 1)}).items()
        if values is not None
    }
    sheet(grid, grid.axes[0, 0], rows=rows, **tables)
