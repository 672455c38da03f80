"""The look of each image as a whole."""

import numpy as np

from dgw_interp.data import Split, cache
from dgw_interp.views.measures import Measure, View

_GREY = 2


def picture_views(split: Split) -> list[View]:
    """The views `brightness`, `contrast`, `colour` and `sharpness`."""
    found = np.concatenate([_looks(split.source[at]) for at in cache.pieces(split.source.shape)])
    light, contrast, red, yellow, chroma, detail = found.round(1).T + 0.0

    def graded(values: np.ndarray, low: str, high: str, name: str) -> Measure:
        return Measure(values, f"{low} ({name} at most {{}})", f"{high} ({name} over {{}})")

    measures = {
        "brightness": [graded(light, "are darker", "are lighter", "lightness")],
        "contrast": [graded(contrast, "have less contrast", "have more contrast", "deviation")],
        "colour": [
            Measure(chroma <= _GREY, "are in colour", "are grey", 0.05),
            graded(red, "are greener", "are redder", "red minus green"),
            graded(yellow, "are bluer", "are yellower", "yellow minus blue"),
            graded(chroma, "are greyer", "are more colourful", "chroma"),
        ],
        "sharpness": [graded(detail, "are smoother", "have more fine detail", "pixel steps")],
    }
    return [View(name, own, content=True) for name, own in measures.items()]


def _looks(images: np.ndarray) -> np.ndarray:
    red, green, blue = images.mean(axis=(2, 3)).T
    grey = images.mean(axis=1, dtype=np.float32)
    steps = sum(np.abs(np.diff(grey, axis=axis)).mean(axis=(1, 2)) for axis in (1, 2)) / 2
    chroma = np.ptp(images, axis=1).mean(axis=(1, 2))
    hues = red - green, (red + green) / 2 - blue
    return np.column_stack([(red + green + blue) / 3, grey.std(axis=(1, 2)), *hues, chroma, steps])
