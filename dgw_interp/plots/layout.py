"""The one layout of every figure: an exact width, fixed type sizes, and a caption kept apart."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure, SubFigure
from matplotlib.transforms import Bbox

from dgw_interp.config.look import WIDTHS, Look
from dgw_interp.errors import DGWError, warn
from dgw_interp.plots import arrange, legends, style, text, ticks
from dgw_interp.plots.style import Target, add_caption
from dgw_interp.plots.text import LARGE, NORMAL, SMALL, SPACING

__all__ = ["Panels", "across", "add_caption", "height", "is_whole", "panels", "room", "rows_of"]

SHORTENED = "Long names are shortened."
THINNED = "Where labels would overlap, only some are written."
CODED = "Letters that the font lacks are written as U+ and their code."
_PASSES = 5


class Panels:
    """A grid of axes, with text that is fitted to them once their size is known."""

    def __init__(self, axes: np.ndarray, look: Look, *, whole: bool, width: float) -> None:
        self.axes = axes
        """By row and column."""
        self.figure: Figure | SubFigure = axes[0, 0].figure
        self.look = look
        self.whole = whole
        """Whether the figure holds only these panels, and takes its size from them."""
        self.width = width
        """The inches that the panels and their labels have."""
        self.tallest = arrange.TALLEST
        self.shapes: dict[Axes, float] = {}
        """An axes' height over its width, where that is not the grid's `aspect`."""
        self._fitters: list[Callable[[], object]] = []
        self._top: list[Any] = []
        self._bottom: list[Any] = []
        self._caption = self._note = ""
        self._left_out: list[str] = []

    @property
    def drawn(self) -> Axes | np.ndarray:
        """What `plot` returns: the one axes, or the grid."""
        return self.axes.item() if self.axes.size == 1 else self.axes

    @property
    def annotated(self) -> bool:
        """Whether the picture carries a title and a note. A figure for a paper does not."""
        return self.whole and self.look.width is None and style.draws_notes(self.figure)

    def fit(self, fitter: Callable[[], object]) -> None:
        """Have `fitter` called whenever the axes' sizes change."""
        self._fitters.append(fitter)

    def left_out(self, sentence: str) -> None:
        """Say in the caption what the width could not hold."""
        self._left_out.append(sentence)

    def fitted(self, words: str, inches: float, size: float = SMALL, lines: int = 1) -> str:
        """`words` as literal text within the room given. The caption says if any was cut."""
        shown, cut = text.fitted(words, inches, size, lines)
        if cut:
            self.left_out(SHORTENED)
        if text.drawable(words) != text.visible(words):
            self.left_out(CODED)
        return shown

    def heading(self, ax: Axes, words: str, detail: str = "") -> None:
        """The title of one panel, above a `detail` in small type."""
        size = LARGE if isinstance(words, text.Symbol) else NORMAL
        small: dict[str, Any] = {"ha": "center", "va": "bottom", "size": SMALL}
        place: dict[str, Any] = {"xycoords": ax.transAxes, "textcoords": "offset points"}
        under = ax.annotate("", (0.5, 1), (0, 3), **small, **place) if detail else None

        def fit() -> None:
            inches, pad = arrange.inner(ax).width + arrange.GAP / 2, 3.5
            if under:
                under.set(text=self.fitted(detail, inches, SMALL, 3), linespacing=SPACING)
                pad += 2 + 72 * text.line_height() * (under.get_text().count("\n") + 1)
            look = {"fontsize": size, "linespacing": SPACING, "family": mpl.rcParams["font.family"]}
            ax.set_title(self.fitted(words, inches, size, 3), look, pad=pad, y=1)

        self.fit(fit)

    def label(self, axis: Axis, words: str, *, size: float = NORMAL, lines: int = 3) -> None:
        """The label of an axis."""

        def fit() -> None:
            axis.set_label_text(self.fitted(words, ticks.length(axis), size, lines))
            axis.label.set(fontsize=size, linespacing=SPACING, visible=True)

        self.fit(fit)

    def name_ticks(
        self,
        axis: Axis,
        names: Sequence[str],
        at: Sequence[float] | np.ndarray | None = None,
        *,
        room: float | None = None,
    ) -> None:
        """Name the places `at`, by default 0, 1, and so on, in at most `room` inches each."""
        places = np.arange(len(names)) if at is None else np.asarray(at)
        most = room or min(0.27 * self.width, 1.5 if axis is axis.axes.yaxis else 0.9)

        def fit() -> None:
            if ticks.name(axis, names, places, most, self.fitted) < len(names):
                self.left_out(THINNED)

        self.fit(fit)

    def legend(self, handles: Sequence[Artist], labels: Sequence[str], title: str = "") -> None:
        """A legend under the panels."""
        made, count = legends.legend(
            self.axes[-1, 0], handles, labels, title, self.width, self.fitted
        )
        self._add(self._bottom, made)
        if count < len(labels):
            which = f"{title.lower()} legend" if title else "legend"
            self.left_out(f"The {which} names the first {count} of {len(labels)}.")

    def key(self, ramp: np.ndarray, label: str, low: str, high: str) -> None:
        """A small colour bar under the panels: RGB colours from `low` to `high`."""
        shown = self.fitted(label, self.width - 1.2, lines=2)
        self._add(self._bottom, self.axes[-1, 0].add_artist(legends.key(ramp, shown, low, high)))

    def flag(self, words: str) -> None:
        """A warning that stays in the picture at any width."""
        shown = self.fitted(words, self.width - 0.1, NORMAL, 3)
        self._write(self._bottom, shown, fontsize=NORMAL, color=style.WARNING, ma="center")

    def title(self, words: str) -> None:
        """A title, for figures that are not meant for a paper."""
        if self.annotated and words:
            self._write(self._top, text.fitted(words, self.width - 0.1, LARGE)[0], fontsize=LARGE)

    def caption(self, words: str, note: str = "") -> None:
        """The caption, and the short note that stands for it in a picture without a width."""
        self._caption, self._note = words, note or words

    def _write(self, band: list[Any], words: str, **look: Any) -> None:
        owner: Any = self.figure if self.whole else self.axes[-1, 0]
        self._add(band, owner.text(0, 0, words, ha="left", va="top", linespacing=SPACING, **look))

    def _add(self, band: list[Any], artist: Any) -> None:
        artist.set(clip_on=False, in_layout=False)
        band.append(artist)

    def _refit(self, lasting: Sequence[str]) -> None:
        self._left_out = list(lasting)
        for fitter in self._fitters:
            fitter()

    def _arrange(self, within: Bbox | float | None, aspect: float, **sizes: Any) -> None:
        """Fit text to the axes and the axes to their text, in turns, until they settle."""
        lasting, anchor = list(self._left_out), self.axes[-1, 0]
        if self.annotated and self._note:
            note = text.opening(" ".join([*lasting, self._note]), self.width - 0.1, lines=2)
            self._write(self._bottom, note, fontsize=SMALL, color="0.3", ma="center")
        top, bottom = (arrange.Band(band, self.width) for band in (self._top, self._bottom))
        sizes["shapes"] = np.vectorize(lambda ax: self.shapes.get(ax, aspect), "d")(self.axes)
        sizes["bands"] = top.height, bottom.height
        if within is not None:
            arrange.place(self.axes, np.full((*self.axes.shape, 4), 0.1), within=within, **sizes)
        for _ in range(_PASSES):
            before = [arrange.inner(ax).size for ax in self.axes.flat]
            self._refit(lasting)
            if within is None:
                self._follow_their_layout(bottom)
            else:
                box = arrange.place(self.axes, arrange.margins(self.axes), within=within, **sizes)
                centre = box.x0 + box.width / 2
                top.hang(anchor, centre, box.y1 - arrange.EDGE)
                bottom.hang(anchor, centre, self._floor(box, bottom))
            if np.allclose(before, [arrange.inner(ax).size for ax in self.axes.flat], atol=0.01):
                break
        for artist in self._bottom:
            artist.set_in_layout(True)
        if CODED in self._left_out:
            warn(
                "No font at hand has all the letters of some names, so a figure gives their codes. "
                "Set one that has them as matplotlib's font.family, or rename them with --names."
            )
        add_caption(self.figure, " ".join([self._caption, *dict.fromkeys(self._left_out)]))

    def _floor(self, box: Bbox | None, band: arrange.Band) -> float:
        """Where the band under the panels begins."""
        if self.whole and box:
            return box.y0 + arrange.EDGE + band.height - arrange.BAND_GAP
        return min(arrange.outer(ax).y0 for ax in self.axes[-1]) - arrange.BAND_GAP

    def _follow_their_layout(self, band: arrange.Band) -> None:
        figure, span = arrange.root(self.figure), Bbox.union([*map(arrange.outer, self.axes.flat)])
        band.hang(self.axes[-1, 0], span.x0 + span.width / 2, self._floor(None, band))
        if engine := figure.get_layout_engine():
            for in_layout in (True, False):
                for artist in band.artists:
                    artist.set_in_layout(in_layout)
                if in_layout:
                    engine.execute(figure)


def is_whole(target: Target) -> bool:
    """Whether the panels get a figure to themselves."""
    return target is None or isinstance(target, Figure)


def room(target: Target, look: Look, natural: float = WIDTHS["page"]) -> float:
    """The inches across `target`. A new figure has the width asked for, or else `natural`."""
    if target is None or isinstance(target, Figure):
        return look.inches or natural
    if isinstance(target, SubFigure):
        return arrange.inches(target.bbox, target).width
    return Bbox.union([*map(arrange.outer, np.array(target, dtype=object).flat)]).width


def height(target: Target) -> float:
    """The inches down `target`. A new figure grows as far as it needs."""
    if target is None or isinstance(target, Figure):
        return np.inf
    first = np.array(target, dtype=object).flat[0]
    return arrange.inches(first.bbox, first).height


def across(target: Target, look: Look, least: float, margin: float = 0.5) -> int:
    """How many items of at least `least` inches fit beside `margin` inches of labels."""
    return max(1, int((room(target, look) - margin) / least))


def rows_of(target: Target, look: Look, count: int, least: float) -> tuple[int, int]:
    """The rows and columns for `count` panels, in even rows of up to five."""
    if isinstance(target, Sequence | np.ndarray) and np.size(target) == count:
        return np.atleast_2d(np.array(target, dtype=object)).shape  # type: ignore[return-value]
    rows = -(-count // min(5, across(target, look, least, 0.45)))
    return rows, -(-count // rows)


@contextmanager
def panels(
    target: Target,
    look: Look,
    rows: int = 1,
    columns: int = 1,
    *,
    aspect: float = 0.75,
    shares: Sequence[float] | None = None,
    widest: float = np.inf,
    tallest: float = arrange.TALLEST,
    natural: float = WIDTHS["page"],
) -> Iterator[Panels]:
    """A grid of axes on `target`, which is arranged when the block ends.

    Without a target the figure belongs to pyplot, so that notebooks and `plt.show()` display it.
    One axes given for several panels is divided among them.

    Args:
        aspect: A panel's height over its width.
        shares: The columns' relative widths.
        widest: The most inches that a panel takes. Narrower panels are centred.
        tallest: The most inches that a new figure is high.
        natural: The width of a new figure if `look` gives none.
    """
    whole = is_whole(target)
    with mpl.rc_context(style.settings(paper=whole and look.width is not None)):
        if target is None:
            from matplotlib import pyplot

            target = pyplot.figure(dpi=150)
        width, within = room(target, look, natural), _box(target)
        if isinstance(target, Figure):
            target.set_layout_engine("none")
        axes = _axes(target, rows, columns)
        for ax in axes.flat:
            style.dress(ax)
        grid = Panels(axes, look, whole=whole, width=within.width if within else width)
        grid.tallest = tallest
        yield grid
        ratios = np.array(shares or [1] * columns, float)
        limits = {"widest": widest, "tallest": tallest}
        grid._arrange(width if whole else within, aspect, shares=ratios, **limits)


def _box(target: Any) -> Bbox | None:
    """The part of someone else's figure to stay within, unless they lay it out themselves."""
    if isinstance(target, Figure):
        return None
    if isinstance(target, SubFigure):
        engine = arrange.root(target).get_layout_engine()
        return None if engine else arrange.inches(target.bbox, target)
    axes = list(np.array(target, dtype=object).flat)
    figure = arrange.root(axes[0])
    if figure.get_layout_engine() or len(axes) > 1 or not axes[0].get_subplotspec():
        return None
    if figure.axes == axes and axes[0].get_subplotspec().get_geometry()[:2] == (1, 1):
        return arrange.inches(figure.bbox, axes[0])
    return arrange.outer(axes[0])


def _axes(target: Any, rows: int, columns: int) -> np.ndarray:
    if isinstance(target, Figure | SubFigure):
        return target.subplots(rows, columns, squeeze=False)
    axes = np.array(target, dtype=object).reshape(-1)
    if len(axes) == 1 and rows * columns > 1 and (place := axes[0].get_subplotspec()):
        axes[0].remove()
        axes = place.subgridspec(rows, columns).subplots(squeeze=False)
    if axes.size != rows * columns:
        raise DGWError(
            f"This figure has {rows} x {columns} panels, but {axes.size} axes were given. "
            "Pass one for each panel, or none."
        )
    return axes.reshape(rows, columns)
