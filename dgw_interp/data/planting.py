"""Planting a bias: which image gets which bias value, and the split that results."""

from dataclasses import replace

import numpy as np

from dgw_interp.config.data import DataRecipe
from dgw_interp.data import painting
from dgw_interp.data.draws import Draws
from dgw_interp.data.split import Images, Labels, Split

# The share of conflicting training images in the sets of Lee et al. (2021), by nominal ratio.
_RELEASED = {
    "cmnist": {0.5: 249 / 55_000, 1: 491 / 55_000, 2: 986 / 55_000, 5: 2_449 / 55_000},
    "cifar10c": {0.5: 228 / 45_000, 1: 442 / 45_000, 2: 887 / 45_000, 5: 2_242 / 45_000},
}
_RELEASED["decoy-mnist"] = _RELEASED["cmnist"]


def skewed(labels: Labels, classes: int, share: float, draws: Draws) -> Labels:
    """Bias values equal to the label, except for `share` of them, which take any other value.

    The conflicting images of a smaller share are among those of a larger one.
    """
    chosen = draws.order(len(labels))[: round(share * len(labels))]
    bias = labels.copy()
    bias[chosen] = (labels[chosen] + 1 + draws.below(classes - 1, len(chosen))) % classes
    return bias


def uniform(labels: Labels, classes: int, draws: Draws) -> Labels:
    """Bias values spread evenly within every class."""
    order = draws.order(len(labels))
    order = order[np.argsort(labels[order], kind="stable")]
    bias = np.empty_like(labels)
    bias[order] = np.arange(len(labels)) % classes
    return bias


def plant(split: Split, part: str, recipe: DataRecipe) -> Split:
    """`split` with the recipe's bias: skewed in training and validation, uniform in the test."""
    classes, draws = len(split.class_names), Draws(recipe.seed, part, "bias")
    if part == "test":
        bias = uniform(split.labels, classes, draws)
    else:
        assert recipe.conflict is not None
        share = _RELEASED.get(recipe.source, {}).get(recipe.conflict, recipe.conflict / 100)
        bias = skewed(split.labels, classes, share, draws)

    palette = np.array(list(painting.PALETTE.values()), np.uint8)
    greys = split.images[:, 0]
    regions = {"intrinsic": greys}
    if recipe.planted == "colour":

        def repaint(index: Labels, bias: Labels) -> Images:
            return painting.colour_strokes(greys[index], palette[bias])

    else:
        corners = Draws(recipe.seed, part, "corner").below(4, len(split))
        squares = painting.corner_masks(*greys.shape[1:])[corners]
        regions = {"intrinsic": greys & ~squares, "bias": squares}
        if recipe.clutter:
            greys = painting.add_clutter(greys, Draws(recipe.seed, part, "clutter"))

        def repaint(index: Labels, bias: Labels) -> Images:
            plain = np.broadcast_to(greys[index][:, None], (len(index), 3, *greys.shape[1:]))
            return painting.add_squares(plain, corners[index], palette[bias])

    return replace(
        split,
        images=repaint(np.arange(len(split)), bias),
        bias=bias,
        bias_names=tuple(painting.PALETTE)[:classes],
        aligned_bias=tuple(range(classes)),
        regions=regions,
        repaint=repaint,
    )
