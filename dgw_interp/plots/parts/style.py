"""What every figure shares: fonts, colours, its caption, and its bytes."""

import base64
import io
import logging
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from html import unescape
from typing import Any
from weakref import WeakKeyDictionary, WeakSet

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_hex, to_rgb
from matplotlib.figure import Figure, SubFigure
from matplotlib.font_manager import findfont

from dgw_interp.errors import unknown
from dgw_interp.plots.parts.text import NORMAL, SMALL, visible, with_fallbacks

Target = Axes | Sequence[Axes] | np.ndarray | Figure | SubFigure | None
"""Where to draw: one axes, one for each panel, an empty (sub)figure, or None for a new figure."""

FORMATS = ("png", "pdf", "svg")
PALETTE = (
    *("#3f90da", "#ffa90e", "#bd1f01", "#94a4a2", "#832db6"),
    *("#1b5f38", "#dc4c74", "#1a1a1a", "#1ce8ea", "#c8dc7c"),
)
"""Five colours of matplotlib's `petroff10`, and five more that small dots tell apart better than
its greys and browns. They stay distinct under simulated colour-vision deficiencies."""

WARNING = "#b3001b"
PAPER_FONT = "STIXGeneral"
"""Matches the Times of most proceedings, and comes with matplotlib."""
SCREEN_DPI, PAPER_DPI = 200, 400

_MARKERS = "os^DvPX<>*"
_RULE = 0.6
_SAVING: dict[Any, Any] = {
    "image.composite_image": False,  # Joined tiles get dark fringes in some PDF viewers.
    "pdf.fonttype": 42,
    "pdf.use14corefonts": False,
    "savefig.bbox": "standard",
    "svg.hashsalt": "dgw-interp",
    "text.hinting": "no_hinting",
    "text.usetex": False,
    "text.parse_math": True,
}
_CAPTIONS: WeakKeyDictionary[Figure, list[str]] = WeakKeyDictionary()
_BARE: WeakSet[Figure] = WeakSet()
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


def settings(*, paper: bool) -> dict[Any, Any]:
    """Matplotlib's settings while a figure is drawn. A font that the user chose is kept."""
    chosen: dict[Any, Any] = {"font.size": NORMAL, "axes.linewidth": _RULE, "lines.linewidth": 1.1}
    chosen |= {"axes.labelsize": NORMAL, "xtick.labelsize": SMALL, "ytick.labelsize": SMALL}
    chosen |= {"hatch.linewidth": 0.5, "text.usetex": False, "text.parse_math": True}
    fonts: Any = ("font.family", "font.sans-serif")
    family = mpl.rcParams["font.family"]
    if paper and all(mpl.rcParams[key] == mpl.rcParamsDefault[key] for key in fonts):
        family, chosen["mathtext.fontset"] = [PAPER_FONT], "stix"
    return chosen | {"font.family": with_fallbacks(family)}


def dress(ax: Axes) -> None:
    """Give an axes thin rules and small type."""
    family = mpl.rcParams["font.family"]
    ax.tick_params(labelsize=SMALL, labelfontfamily=family, length=2.5, width=_RULE, pad=2)
    ax.spines[:].set_linewidth(_RULE)
    for axis in (ax.xaxis, ax.yaxis):
        axis.label.set_fontsize(NORMAL)
        axis.labelpad = 2.5


def add_caption(figure: Figure | SubFigure, text: str) -> None:
    """Add sentences to the caption of a figure. They are not drawn."""
    _CAPTIONS.setdefault(figure.figure, []).append(" ".join(visible(text).split()))


def caption_of(figure: Figure | SubFigure) -> str:
    """The caption of what has been drawn on a figure."""
    return " ".join(filter(None, _CAPTIONS.get(figure.figure, [])))


def draws_notes(figure: Figure | SubFigure) -> bool:
    """Whether a title and a note are wanted in the picture. A page sets its own."""
    return figure.figure not in _BARE


def checked_formats(formats: str | Sequence[str]) -> tuple[str, ...]:
    """File formats in lower case, each once."""
    names = [formats] if isinstance(formats, str) else formats
    chosen = tuple(dict.fromkeys(name.lower().lstrip(".") for name in names))
    for name in chosen:
        if name not in FORMATS:
            raise unknown("figure format", name, FORMATS)
    return chosen


@dataclass(frozen=True)
class Rendered:
    """One figure."""

    files: dict[str, bytes]
    """By format."""
    caption: str
    inches: float
    """Its width."""


def rendered(
    draw: Callable[[Figure], object],
    formats: str | Sequence[str] = ("png",),
    *,
    inches: float | None = None,
    notes: bool = True,
    dpi: int | None = None,
) -> Rendered:
    """What `draw` puts on an empty figure. `inches` makes it a figure for a paper, of that width.

    The same drawing gives the same bytes. Neither pyplot nor its backend is touched.
    """
    names, files = checked_formats(formats), {}
    dpi = dpi or (PAPER_DPI if inches else SCREEN_DPI)
    paper = settings(paper=True) | {"svg.fonttype": "none"} if inches else {}
    chosen: Any = _SAVING | paper
    with mpl.rc_context(chosen):
        figure = Figure(layout="constrained")
        if not notes:
            _BARE.add(figure)
        draw(figure)
        if inches and figure.get_figwidth() != inches:  # It was drawn without our layout.
            figure.set_size_inches(figure.get_size_inches() / figure.get_figwidth() * inches)
        for name in names:
            buffer = io.BytesIO()
            figure.savefig(buffer, format=name, dpi=dpi, metadata=_UNDATED[name])
            files[name] = buffer.getvalue()
    if inches and "svg" in files:
        files["svg"] = _with_font(files["svg"].decode()).encode()
    return Rendered(files, caption_of(figure), figure.get_figwidth())


def _with_font(svg: str) -> str:
    """Embed the letters that an SVG uses. An editor that ignores them falls back on Times."""
    from fontTools import subset, ttLib

    if f"'{PAPER_FONT}'" not in svg:
        return svg
    logging.getLogger("fontTools.subset").setLevel(logging.ERROR)
    font, buffer = ttLib.TTFont(findfont(PAPER_FONT), recalcTimestamp=False), io.BytesIO()
    cutter = subset.Subsetter()
    cutter.populate(text=unescape("".join(re.findall(r">([^<]+)</t", svg))))
    cutter.subset(font)
    font.save(buffer)
    source = f"url(data:font/ttf;base64,{base64.b64encode(buffer.getvalue()).decode()})"
    svg = svg.replace(f"'{PAPER_FONT}'", f"'{PAPER_FONT}', 'Times New Roman'")
    face = f"@font-face{{font-family: '{PAPER_FONT}'; src: {source}}}"
    return svg.replace("</style>", f"{face}</style>", 1)
