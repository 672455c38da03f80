"""The corners and the border of each image."""

import numpy as np

from dgw_interp.data import Split, cache
from dgw_interp.views.measures import Measure, View

CORNER, BORDER = 8, 32
"""A corner is up to an eighth of a side long, and the border is a thirty-second of it thick."""
SMALLEST_SIDE = 8
_BLACK, _WHITE = 16, 240
_CORNERS = ("top left corner", "top right corner", "bottom left corner", "bottom right corner")
_SIDES = ("top edge", "bottom edge", "left edge", "right edge")
_QUALITIES = (
    ("darker", "lighter", "lightness"),
    ("greener", "redder", "red minus green"),
    ("bluer", "yellower", "yellow minus blue"),
    ("more purple", "greener", "green minus purple"),
    ("smoother", "busier", "contrast"),
)


def edge_views(split: Split) -> list[View]:
    """The views `corners` and `border`."""
    pieces = (split.source[rows] for rows in cache.pieces(split.source.shape))
    found, across = zip(*((_both(images), _across(images)) for images in pieces), strict=True)
    outer, middle = np.concatenate(found, axis=2)
    scenery = _lacks_subject(np.concatenate(across))
    return [
        View(name, measures(outer), content=True, middle=measures(middle), scenery=scenery)
        for name, measures in (("corners", _corners), ("border", _border))
    ]


def _across(images: np.ndarray) -> np.ndarray:
    """The qualities of three equal patches at half height: left, middle and right."""
    height, width = images.shape[2:]
    band, wide = images[:, :, height // 3 : height - height // 3], width // 5
    return _qualities([band[..., at : at + wide] for at in (0, (width - wide) // 2, width - wide)])


def _lacks_subject(across: np.ndarray) -> bool:
    """Whether the middle is the odd one of the three no more often than chance would make it."""
    left, middle, right = (across / np.maximum(across.std(axis=(0, 1)), 1)).transpose(1, 0, 2)
    pairs = ((left, middle), (middle, right), (left, right))
    first, second, flanks = (np.linalg.norm(one - other, axis=1) for one, other in pairs)
    return bool(np.mean(np.minimum(first, second) >= flanks) < 1 / 3)


def _both(images: np.ndarray) -> np.ndarray:
    """The qualities of whole images and of their middles, by region, image, place and quality."""
    height, width = size = np.array(images.shape[2:])
    top, left = 3 * size // 8
    middle = images[..., top : height - top, left : width - left]
    small, large, thin = (np.maximum(size // part, 1) for part in (2 * CORNER, CORNER, BORDER))
    return np.array(
        [
            [_qualities(_squares(x, *small)), _qualities(_squares(x, *large)), _strips(x, *thin)]
            for x in (images, middle)
        ]
    )


def _squares(x: np.ndarray, tall: int, wide: int) -> list[np.ndarray]:
    downs, acrosses = (slice(tall), slice(-tall, None)), (slice(wide), slice(-wide, None))
    return [x[..., down, across] for down in downs for across in acrosses]


def _strips(x: np.ndarray, tall: int, wide: int) -> np.ndarray:
    return _qualities([x[..., :tall, :], x[..., -tall:, :], x[..., :wide], x[..., -wide:]])


def _qualities(places: list[np.ndarray]) -> np.ndarray:
    found = []
    for pixels in places:
        red, green, blue = pixels.mean(axis=(2, 3)).T
        hues = red - green, (red + green) / 2 - blue, green - (red + blue) / 2
        found.append([(red + green + blue) / 3, *hues, pixels.mean(axis=1).std(axis=(1, 2))])
    return np.round(found, 1).transpose(2, 0, 1) + 0.0  # Adding 0 turns -0 into 0.


def _corners(regions: np.ndarray) -> list[Measure]:
    small, large, _ = regions
    return [
        *_black_and_white(small, "have {} corners", "have a {} corner"),
        *_graded(small, "{} corners", _CORNERS),
        *_graded(large, "{} corners", _CORNERS),
    ]


def _border(regions: np.ndarray) -> list[Measure]:
    return [
        *_black_and_white(regions[2], "have a {} border", "have a {} edge"),
        *_graded(regions[2], "a {} border", _SIDES),
    ]


def _black_and_white(qualities: np.ndarray, every: str, one: str) -> list[Measure]:
    lightness = qualities[..., 0]
    return [
        Measure(np.asarray(flags), f"do not {words.format(name)}", words.format(name), 0.05)
        for name, places in (("black", lightness <= _BLACK), ("white", lightness >= _WHITE))
        for words, flags in ((every, places.all(axis=1)), (one, places.any(axis=1)))
    ]


def _graded(qualities: np.ndarray, whole: str, places: tuple[str, ...]) -> list[Measure]:
    parts = [(qualities.mean(axis=1).round(1), whole, 0.03)]
    parts += [(qualities[:, at], f"a {{}} {place}", 0) for at, place in enumerate(places)]
    return [
        Measure(
            values[:, at],
            f"have {noun.format(low)} ({name} at most {{}})",
            f"have {noun.format(high)} ({name} over {{}})",
            plainness,
            "hue" if "minus" in name else name,
        )
        for values, noun, plainness in parts
        for at, (low, high, name) in enumerate(_QUALITIES)
    ]
