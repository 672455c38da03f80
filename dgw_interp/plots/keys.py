"""The colour and marker that stand for each label."""

import re
from collections.abc import Sequence

import numpy as np
from matplotlib.colors import CSS4_COLORS, to_hex, to_rgb

from dgw_interp.plots import style

_HUES = {"lime": "#8fd400", "green": "#0a8f3c", "violet": "#8000ff", "rose": "#ff6fa5"}
"""Colored MNIST's names that CSS lacks, or gives to another hue or shade."""
_LIGHTEST = 0.75


def _hue(name: str) -> str | None:
    """The colour of that name, darkened as far as it takes to show on white."""
    if name in _HUES:
        return _HUES[name]
    if name not in CSS4_COLORS and not re.fullmatch(r"#[0-9a-f]{6}", name):
        return None
    rgb = np.array(to_rgb(name))
    return to_hex(tuple(rgb * _LIGHTEST / max(_LIGHTEST, rgb @ (0.2126, 0.7152, 0.0722))))


def own_colours(names: Sequence[str]) -> list[str]:
    """The colours that the labels name; none unless each names a different one."""
    hues = [hue for name in names if (hue := _hue(name.lower()))]
    return hues if len(set(hues)) == len(names) else []


def keys(names: Sequence[str]) -> list[tuple[str, str]]:
    """A colour and a marker for each label.

    Labels that name colours are drawn in them. Those need not stay distinct under colour-vision
    deficiencies, so their markers differ too.
    """
    if hues := own_colours(names):
        return [(hue, style.marker(i * len(style.PALETTE))) for i, hue in enumerate(hues)]
    return [(style.colour(i), style.marker(i)) for i in range(len(names))]
