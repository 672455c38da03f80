"""Figures and example images, small enough to sit inside the page."""

import base64
import io
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from PIL import Image

from dgw_interp.plots.parts.style import Rendered

_ON_SCREEN = 112
"""Pixels an inch, so that type has one size in all figures."""


class Grade(NamedTuple):
    """How finely pictures are stored."""

    dots: int
    """To the inch of a figure."""
    side: int
    """The longer one of an example image."""
    quality: int


GRADES = (Grade(160, 224, 80), Grade(130, 160, 72), Grade(100, 128, 60))


class PageFigure(NamedTuple):
    """A figure as the page shows it."""

    source: str | None
    width: int
    height: int
    caption: str


@dataclass
class Album:
    """Gives a page its pictures, in the order that it asks for them, until `room` is used up."""

    figures: Mapping[str, Rendered]
    grade: Grade
    room: int
    """In bytes."""
    full: bool = False
    """Whether a picture was refused."""

    def _stored(self, image: Image.Image, *, lossless: bool = False) -> str | None:
        if self.room > 0:
            buffer = io.BytesIO()
            image.convert("RGB").save(buffer, "WEBP", quality=self.grade.quality, lossless=lossless)
            source = "data:image/webp;base64," + base64.b64encode(buffer.getvalue()).decode()
            self.room -= len(source) + 200  # With its tag.
            if self.room >= 0:
                return source
        self.full = True
        return None

    def figure(self, stem: str) -> PageFigure:
        """The figure of that stem."""
        figure = self.figures[stem]
        image = Image.open(io.BytesIO(figure.files["png"]))
        width = _ON_SCREEN * figure.inches
        size = round(width), round(width * image.height / image.width)
        if self.room > 0:
            image.thumbnail((self.grade.dots * figure.inches, 16_000), Image.Resampling.LANCZOS)
        return PageFigure(self._stored(image), *size, figure.caption)

    def thumbnail(self, image: np.ndarray, aspect: float) -> str | None:
        """One uint8 image. A small one keeps its exact pixels; a photograph regains its aspect."""
        picture = Image.fromarray(np.moveaxis(image, 0, -1))
        if max(picture.size) <= 64:
            return self._stored(picture, lossless=True)
        aspect, side = float(np.clip(aspect, 0.25, 4)), min(self.grade.side, max(picture.size))
        size = round(side * min(aspect, 1)), round(side / max(aspect, 1))
        return self._stored(picture.resize(size, Image.Resampling.LANCZOS))
