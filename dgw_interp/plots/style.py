"""What every figure shares: panels, colours, literal text, captions and file output."""

import io
import re
import textwrap
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.colors import to_hex, to_rgb
from matplotlib.figure import Figure, SubFigure

from dgw_interp.errors import DGWError, unknown

Target = Axes | Sequence[Axes] | np.ndarray | Figure | SubFigure | None
"""Where to draw: one axes, one for each panel, an empty (sub)figure, or None for a new figure."""

FORMATS = ("png", "pdf", "svg")
PALETTE = (
    *("#3f90da", "#ffa90e", "#bd1f01", "#94a4a2", "#832db6"),
    *("#a96b59", "#e76300", "#b9ac70", "#717581", "#92dadd"),
)
"""Matplotlib's `petroff10`, designed to stay distinct under colour-vision deficiencies."""

_MARKERS = "os^DvPX<>*"
_CAPTION_POINTS = 8
_SAVING: dict[Any, Any] = {
    "pdf.fonttype": 42,
    "svg.hashsalt": "dgw-interp",
    "text.usetex": False,
    "text.parse_math": True,
}
_UNDATED: dict[str, dict[str, Any]] = {
    "png": {},
    "pdf": {"CreationDate": None},
    "svg": {"Date": None},
}


def colour(index: int) -> str:
    """The colour of class `index`, whichever other classes a figure shows.

    Past ten classes the hues recur in other shades, so pair them with `marker`.
    """
    lap, hue = divmod(int(index), len(PALETTE))
    base = np.array(to_rgb(PALETTE[hue]))
    shift = (lap * 0.618034 + 0.5) % 1 - 0.5
    return to_hex(tuple(base + abs(shift) * ((shift > 0) - base)))


def marker(index: int) -> str:
    """The marker of class `index`: a circle for the first ten."""
    return _MARKERS[int(index) // len(PALETTE) % len(_MARKERS)]


def literal(text: object, limit: int | None = None, *, wrap: int | None = None) -> str:
    """`text` so that matplotlib never reads it as mathtext.

    It is cut in the middle to `limit` characters, and broken into lines of `wrap`.
    """
    shown = re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\ud800-\udfff]", _escaped, str(text))
    if limit and len(shown) > limit:
        shown = f"{shown[: limit // 2]}…{shown[len(shown) - (limit - 1) // 2 :]}"
    if wrap:
        shown = "\n".join(textwrap.fill(line, wrap) for line in shown.split("\n"))
    return shown.replace("$", r"\$")


def _escaped(found: re.Match[str]) -> str:
    return repr(found[0])[1:-1]


def caption(place: Figure | SubFigure | Axes, text: str) -> None:
    """Write literal text under a figure or an axes, wrapped to its width.

    A whole figure grows by the caption's height, so its panels keep their size.
    """
    root: Any = place.figure
    columns = int(place.bbox.width / root.dpi * 72 / (0.56 * _CAPTION_POINTS))
    wrapped = literal(text, wrap=max(columns, 24))
    look: dict[str, Any] = {"fontsize": _CAPTION_POINTS, "color": "0.2", "ha": "left"}
    if isinstance(place, Axes):
        below = (place, place.xaxis.label)
        place.annotate(
            wrapped, (0, 0), (0, -6), xycoords=below, textcoords="offset points", va="top", **look
        )
        return
    place.supxlabel(f" \n{wrapped}", x=0.01, **look)
    if isinstance(place, Figure):
        lines = wrapped.count("\n") + 2
        place.set_figheight(place.get_figheight() + lines * 1.25 * _CAPTION_POINTS / 72)


@dataclass(frozen=True)
class Panels:
    """A grid of axes, and the figure that holds them."""

    figure: Figure | SubFigure
    axes: np.ndarray
    """Axes, by row and column."""
    whole: bool
    """Whether the figure holds only these panels, so that titles and captions may span it."""

    @property
    def drawn(self) -> Axes | np.ndarray:
        """What `plot` returns: the one axes, or the grid."""
        return self.axes.item() if self.axes.size == 1 else self.axes

    def caption(self, text: str) -> None:
        """A caption under the figure, or in someone else's figure under the last row."""
        caption(self.figure if self.whole else self.axes[-1, 0], text)


def panels(
    target: Target,
    rows: int = 1,
    columns: int = 1,
    *,
    size: tuple[float, float] = (4.5, 3.5),
    **options: Any,
) -> Panels:
    """A grid of axes on `target`. `size` is that of a new figure, in inches.

    Without a target the figure belongs to pyplot, so that notebooks and `plt.show()` display it.
    One axes given for several panels is divided among them. `options` go to `Figure.subplots`.
    """
    if target is None:
        from matplotlib import pyplot

        target = pyplot.figure()
    if isinstance(target, Figure):
        target.set_size_inches(size)
        target.set_layout_engine("constrained")
    if isinstance(target, Figure | SubFigure):
        return Panels(target, target.subplots(rows, columns, squeeze=False, **options), True)
    axes = np.array(target, dtype=object).reshape(-1)
    figure = axes[0].figure
    if len(axes) == 1 and rows * columns > 1 and (place := axes[0].get_subplotspec()):
        axes[0].remove()
        axes = place.subgridspec(rows, columns).subplots(squeeze=False)
    if axes.size != rows * columns:
        raise DGWError(
            f"This figure has {rows} x {columns} panels, but {axes.size} axes were given. "
            "Pass one for each panel, or none."
        )
    return Panels(figure, axes.reshape(rows, columns), False)


def wrapped_panels(
    target: Target, count: int, *, each: tuple[float, float], margin: float = 0.3
) -> Panels:
    """`count` panels of size `each`, in even rows of up to four. Spare axes are hidden."""
    rows = -(-count // 4) if target is None or isinstance(target, Figure | SubFigure) else 1
    columns = -(-count // rows)
    grid = panels(target, rows, columns, size=(each[0] * columns + margin, each[1] * rows))
    for spare in grid.axes.flat[count:]:
        spare.set_visible(False)
    return grid


def legend(
    place: Axes | Figure | SubFigure,
    handles: Sequence[Artist],
    labels: Sequence[object],
    limit: int = 48,
    **options: Any,
) -> None:
    """A legend of literal labels, including those that begin with an underscore."""
    options = {"frameon": False, "fontsize": 8} | options
    made = place.legend(handles, ["-"] * len(handles), **options)
    for entry, label in zip(made.get_texts(), labels, strict=True):
        entry.set_text(literal(label, limit))


def hatch_background(ax: Axes) -> None:
    """Hatch an axes, so that the NaN cells of an image drawn on it cannot pass for a value."""
    ax.patch.set(hatch="//////", edgecolor="0.55", facecolor="white", linewidth=0)


def checked_formats(formats: str | Sequence[str]) -> tuple[str, ...]:
    """File formats in lower case, each once."""
    names = [formats] if isinstance(formats, str) else formats
    chosen = tuple(dict.fromkeys(name.lower().lstrip(".") for name in names))
    for name in chosen:
        if name not in FORMATS:
            raise unknown("figure format", name, FORMATS)
    return chosen


def render(
    draw: Callable[[Figure], object], formats: str | Sequence[str] = ("png",), dpi: int = 200
) -> dict[str, bytes]:
    """The bytes, by format, of what `draw` puts on an empty figure.

    The same drawing gives the same bytes. Neither pyplot nor its backend is touched.
    """
    rendered = {}
    with mpl.rc_context(_SAVING):
        # A layout settles differently on a second drawing, so each format gets its own figure.
        for name in checked_formats(formats):
            figure, buffer = Figure(layout="constrained"), io.BytesIO()
            draw(figure)
            figure.savefig(buffer, format=name, dpi=dpi, metadata=_UNDATED[name])
            rendered[name] = buffer.getvalue()
    return rendered
