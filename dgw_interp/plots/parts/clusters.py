"""Names written on the clusters of a scatter plot, so that colour alone need not tell them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.transforms import Bbox
from scipy.spatial import KDTree

from dgw_interp.plots.parts import arrange, text
from dgw_interp.plots.parts.panels import Panels

NAMED = "A name is written where its dots cluster, if there is room."
_MOST_POINTS, _MOST_NAMES, _FEWEST, _PLACES = 2000, 30, 4, 24
_MOST_COVER = 0.15
"""The share of a panel that names may hide."""
_PAD, _GAP = 0.15, 0.02


def places(points: np.ndarray, labels: np.ndarray, label: int) -> np.ndarray:
    """The points inside the label's cluster, the most central first, or none if it has no cluster.

    A point is inside if, of as many neighbours as make half of the label's points, the label has
    a share that is at least halfway from its share of all points to 1.
    """
    own = points[labels == label]
    if len(own) < _FEWEST:
        return own[:0]
    distances, near = KDTree(points).query(own, max(len(own) // 2, _FEWEST))
    shares = (labels[near] == label).mean(axis=1)
    inside = shares >= (1 + len(own) / len(points)) / 2
    return own[inside][np.argsort((distances.mean(axis=1) / shares)[inside])]


def name(
    grid: Panels,
    ax: Axes,
    points: np.ndarray,
    labels: np.ndarray,
    names: Sequence[str],
    colours: Sequence[str],
) -> None:
    """Write each name at its cluster, where it hides fewest dots. `points` are in random order."""
    points, labels = points[:_MOST_POINTS], labels[:_MOST_POINTS]
    present = np.unique(labels)
    tags: list[tuple[Any, np.ndarray, np.ndarray]] = []
    for label in present if 1 < len(present) <= _MOST_NAMES else ():
        if len(inside := places(points, labels, label)):
            words = " ".join(text.visible(names[label]).split())
            frame = {"boxstyle": f"round,pad={_PAD}", "fc": (1, 1, 1, 0.85), "lw": 0.6}
            look: dict[str, Any] = {"ha": "center", "va": "center", "in_layout": False}
            look |= {"size": text.SMALL, "bbox": frame | {"ec": colours[label]}}
            size = np.add((text.width(words), text.line_height()), 2 * _PAD * text.SMALL / 72)
            tag = ax.text(0, 0, text.literal(words), **look)
            tags.append((tag, size, inside[:: -(-len(inside) // _PLACES)]))

    def fit() -> None:
        panel = arrange.inner(ax)
        roomy = sum(np.prod(size) for _, size, _ in tags) <= _MOST_COVER * np.prod(panel.size)
        to_inches = ax.transData + arrange.root(ax).dpi_scale_trans.inverted()
        dots = to_inches.transform(points)
        taken: list[Bbox] = []
        for tag, size, inside in tags:
            tag.set_visible(False)
            boxes = _boxes(to_inches.transform(inside), size, panel) if roomy else []
            if free := [box for box in boxes if not box.count_overlaps(taken)]:
                taken.append(box := min(free, key=lambda box: box.count_contains(dots)))
                centre = to_inches.inverted().transform(box.get_points().mean(axis=0))
                tag.set(position=centre, visible=True)
                grid.left_out(NAMED)

    grid.fit(fit)


def _boxes(anchors: np.ndarray, size: np.ndarray, panel: Bbox) -> list[Bbox]:
    """The boxes of `size` inside the panel that lie on an anchor, or touch it from one side."""
    if (size >= np.multiply(0.75, panel.size)).any():
        return []
    shifts = np.array([(0, 1), (0, -1), (1, 0), (-1, 0), (0, 0)]) * (size / 2 + _GAP)
    centres = (anchors[:, None] + shifts).reshape(-1, 2)
    centres = centres.clip(panel.min + size / 2, panel.max - size / 2)
    return [Bbox([centre - size / 2, centre + size / 2]) for centre in centres]
