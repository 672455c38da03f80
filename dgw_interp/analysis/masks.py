"""DGW's attention masks, with the checks that say whether to believe them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from dgw_interp.analysis import examples
from dgw_interp.analysis.checks import CHECKS, Checks, check_maps, chosen_checks
from dgw_interp.analysis.checks.finding import Maps
from dgw_interp.analysis.inputs import checked_seed, split_for
from dgw_interp.analysis.result import Origin, Result
from dgw_interp.data.split import Images, Split
from dgw_interp.errors import DGWError, unknown
from dgw_interp.files import plain
from dgw_interp.subject.base import Subject
from dgw_interp.subject.wrapped import Model, as_subject

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from dgw_interp.plots.style import Target

LAYOUTS = ("slot", "class", "bias")
MAP_NAMES = {"intrinsic": "Intrinsic mask", "bias": "Bias mask"}
LATENT_NOTE = (
    "The masks' tokens are made from a pooled vector, so their grid is not tied to pixels: "
    "where a mask's cell lies over the image means nothing by itself."
)
_SPATIAL_NOTE = (
    "Each cell is a place in the image. Veiled cells are those the branch does not read."
)
_SHOWN_SLOTS = 5


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Masks(Result):
    """A^i and A^b for every image, and what the checks found."""

    origin: Origin
    tokens: str
    """`latent` or `spatial`."""
    maps: Mapping[str, Maps]
    """By branch, with shape (image, slot, row, column)."""
    checks: Checks
    split: Split
    layouts: tuple[str, ...]
    """The figures that `save` writes. `plot` draws the first."""
    slots: tuple[int, ...]
    """The slots to draw, counted from 1. If empty, those that vary most between images."""
    seed: int

    @property
    def stem(self) -> str:
        return f"masks-{self.origin.subject}"

    def to_dict(self) -> dict[str, Any]:
        _, slots, *grid = self.maps["intrinsic"].shape
        about = {"tokens": self.tokens, "slots": slots, "grid": grid, "seed": self.seed}
        return plain(self.origin.to_dict() | about | {"note": self.note} | self.checks.to_dict())

    def record(self) -> dict[str, Any]:
        shown = {}
        for by in self.layouts:
            index, _, maps = self._shown(by)
            rounded = {
                branch: {slot: values.astype(float).round(4) for slot, values in slots.items()}
                for branch, slots in maps.items()
            }
            shown[by] = {"index": index, "maps": rounded}
        return self.to_dict() | plain({"shown": shown})

    @property
    def note(self) -> str:
        """What the cells of the grid are."""
        return LATENT_NOTE if self.tokens == "latent" else _SPATIAL_NOTE

    def _shown(self, by: str) -> tuple[np.ndarray, dict[str, list[int]], dict[str, Any]]:
        """The images of one figure, each group's positions among them, and their maps."""
        groups: dict[str, list[int]] = {}
        if by == "slot":
            index = examples.one_of_each(self.split, 10, self.seed)
        else:
            found = examples.grouped(self.split, by, 5, self.seed)
            index = np.concatenate(list(found.values()))
            positions = iter(range(len(index)))
            groups = {name: [next(positions) for _ in at] for name, at in found.items()}
        count = _SHOWN_SLOTS if by == "slot" else 1
        maps = {
            branch: {n: values[index, n - 1] for n in self.slots or liveliest(values, count)}
            for branch, values in self.maps.items()
        }
        return index, groups, maps

    def caption(self, by: str = "slot") -> str:
        """What a figure shows, and the outcome of every check in plain words."""
        slots = self.maps["intrinsic"].shape[1]
        drawn = len(self.slots) or min(slots, _SHOWN_SLOTS if by == "slot" else 1)
        opening = [self.note, f"Examples are drawn at random from {self.origin.data}."]
        if drawn < slots:
            chosen = "" if self.slots else ", chosen for varying most between images"
            opening.append(f"Shown: {drawn} of {slots} slots{chosen}.")
        opening.append(f"Checked on {self.origin.images:,} images." if self.checks else "")
        found = [f"{MAP_NAMES[branch]}. {self.checks.words(branch)}" for branch in self.maps]
        return "\n".join([" ".join(opening).strip(), *found])

    def plot(self, ax: "Target" = None, *, by: str | None = None) -> Any:
        """Overlays by `slot`, or grouped by `class` or by `bias` label."""
        from dgw_interp.plots import masks as plots

        (by,) = _layouts(by or self.layouts[0], self.split)
        index, groups, maps = self._shown(by)
        grouping = {"slot": "", "class": ", by class", "bias": ", by bias label"}[by]
        shared: dict[str, Any] = {
            "images": self.split.images[index],
            "maps": maps,
            "spatial": self.tokens == "spatial",
            "title": f"Attention masks of {self.origin.label}{grouping}",
            "caption": self.caption(by),
        }
        if by != "slot":
            return plots.by_group(ax, groups=groups, **shared)
        names = [self.split.class_names[label] for label in self.split.labels[index]]
        return plots.by_slot(ax, headings=names, **shared)

    def drawings(self) -> dict[str, Callable[["Figure"], object]]:
        return {
            self.stem if by == "slot" else f"masks-by-{by}-{self.origin.subject}": partial(
                self.plot, by=by
            )
            for by in self.layouts
        }


def liveliest(maps: Maps, count: int) -> list[int]:
    """The numbers, from 1, of the `count` slots that vary most between images."""
    spread = maps.var(axis=0).mean(axis=(1, 2))
    return sorted(int(slot) + 1 for slot in np.argsort(-spread, kind="stable")[:count])


def attention_maps(subject: Subject, images: Images) -> dict[str, Maps]:
    """A subject's attention as a map function."""
    return subject.collect(subject.attention, images)


def _layouts(by: str | Sequence[str] | None, split: Split) -> tuple[str, ...]:
    if not by:
        return LAYOUTS if split.bias is not None else LAYOUTS[:2]
    chosen = (by,) if isinstance(by, str) else tuple(dict.fromkeys(by))
    for name in chosen:
        if name not in LAYOUTS:
            raise unknown("grouping", name, LAYOUTS)
    if "bias" in chosen and split.bias is None:
        raise DGWError(f"{split.name} has no bias labels to group by. Use --by slot or --by class.")
    return chosen


def masks(
    model: Model,
    data: Any,
    *,
    checks: str | Sequence[str] = CHECKS,
    by: str | Sequence[str] | None = None,
    slots: Sequence[int] = (),
    sample: int = 500,
    seed: int = 0,
) -> Masks:
    """The attention masks A^i and A^b of a DGW model, checked against controls.

    Args:
        model: A subject with attention, or the path of its checkpoint.
        data: A split, a data set (for its test split), or anything that `as_split` takes.
        checks: Which checks to run. `("alignment",)` costs one pass over the images.
        by: The figures to save: `slot`, `class` or `bias`. By default, all that apply.
        slots: The slots to draw, counted from 1. By default, those that vary most.
        sample: The most images for deletion and randomisation.
        seed: Seeds the examples and the controls.
    """
    subject, checks, seed = as_subject(model), chosen_checks(checks), checked_seed(seed)
    if subject.tokens is None:
        raise DGWError(
            f"{subject.name} has no attention; train with --method dgw, "
            "or use `attribute`, which maps any model."
        )
    split = split_for(subject, data)
    layouts = _layouts(by, split)
    count = attention_maps(subject, split.images[:1])["intrinsic"].shape[1]
    if any(not 1 <= slot <= count for slot in slots):
        raise DGWError(f"{subject.name} has {count} slot(s). Give --slots from 1 to {count}.")
    maps = attention_maps(subject, split.images)
    found = check_maps(
        subject,
        split,
        attention_maps,
        checks=checks,
        seed=seed,
        sample=sample,
        attention=True,
        maps=maps,
    )
    return Masks(
        origin=Origin.of(subject, split),
        tokens=subject.tokens,
        maps=maps,
        checks=found,
        split=split,
        layouts=layouts,
        slots=tuple(dict.fromkeys(slots)),
        seed=seed,
    )
