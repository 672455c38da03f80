"""What a check is given, and what it finds."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

import numpy as np
from jaxtyping import Float

from dgw_interp.data.lazy import Source
from dgw_interp.data.split import Images, Split
from dgw_interp.errors import DGWError
from dgw_interp.models.base import Subject
from dgw_interp.stats.folds import one_per_group
from dgw_interp.stats.intervals import mean_interval

Maps = Float[np.ndarray, "image slot row column"]
Mapper = Callable[[Subject, Images], Mapping[str, Maps]]
"""Gives a subject's maps of uint8 images, by branch. It must use the subject that it is handed."""
Outcome = Literal["pass", "fail", "inconclusive", "not applicable"]


@dataclass(frozen=True, kw_only=True)
class Finding:
    """One check of one map."""

    outcome: Outcome
    summary: str
    """The outcome in plain words."""
    value: float | None = None
    control: float | None = None
    margin: float | None = None
    """How far the value beats its control."""
    interval: tuple[float, float] | None = None
    """The 95% interval of the margin."""
    needed: float | None = None
    """What the lower end of the interval must reach."""
    images: int = 0
    slot: int | None = None
    """The best of several slots, counted from 1 and chosen on images that were not scored."""
    parts: Mapping[str, "Finding"] = field(default_factory=dict)
    """Alignment with each region, or the variance that each kind of label explains."""

    @property
    def passed(self) -> bool:
        """Whether the whole interval clears what is needed."""
        return self.outcome == "pass"

    def to_dict(self) -> dict[str, Any]:
        """The finding as JSON types."""
        parts = {name: part.to_dict() for name, part in self.parts.items()}
        interval = self.interval and list(self.interval)
        return vars(self) | {"passed": self.passed, "interval": interval, "parts": parts}


def not_applicable(reason: str, **fields: Any) -> Finding:
    """The finding of a check that cannot be made."""
    return Finding(outcome="not applicable", summary=f"Not applicable: {reason}.", **fields)


def judge(
    terms: np.ndarray,
    *,
    needed: float,
    claim: tuple[str, str],
    evidence: str,
    interval: tuple[float, float] | None = None,
    groups: np.ndarray | None = None,
    **fields: Any,
) -> Finding:
    """Decide a check from the terms whose mean is its margin.

    `claim` is what to say on a pass and on a failure, and `evidence` the numbers to quote.
    """
    low, high = interval or mean_interval(terms, groups)
    outcome: Outcome
    if low >= needed and low > 0:
        outcome, words = "pass", claim[0]
    elif high < needed or high <= 0:
        outcome, words = "fail", claim[1]
    else:
        outcome, words = "inconclusive", f"Unclear whether it {claim[0][0].lower()}{claim[0][1:]}"
    if fields.get("slot"):
        evidence = f"slot {fields['slot']}, the best: {evidence}"
    return Finding(
        outcome=outcome,
        summary=f"{words} ({evidence}).",
        margin=float(np.mean(terms)),
        interval=(low, high),
        needed=needed,
        **{"images": len(terms), **fields},
    )


def background(images: Source) -> np.ndarray:
    """The colour that stands for absent pixels: each channel's median, so black for digits."""
    some = images[:: max(1, len(images) // 64)]
    return np.median(some, axis=(0, 2, 3)).astype(np.uint8).reshape(3, 1, 1)


def class_scores(logits: Any) -> Any:
    """The logits; or for two classes the log-odds, since one logit of the two may be constant."""
    return logits - logits[:, [1, 0]] if logits.shape[1] == 2 else logits


@dataclass(frozen=True, kw_only=True)
class Trial:
    """A map function on a split."""

    subject: Subject
    split: Split
    mapper: Mapper
    seed: int
    sample: int
    """The most images for the checks that run the model many times."""
    attention: bool
    """Whether the maps are the subject's own attention."""
    known: Mapping[str, Maps] | None = None
    """The maps of the split, if they have been computed."""
    cells: Mapping[str, Maps] | None = None
    """If the maps are outlines, with a value for each pixel: the attention that they stand for."""

    def grid(self, branch: str) -> tuple[int, ...]:
        """The rows and columns of the cells by which a map is moved and deleted."""
        return (self.cells or self.maps)[branch].shape[2:]

    @cached_property
    def maps(self) -> Mapping[str, Maps]:
        """The maps of every image, by branch."""
        maps = self.mapper(self.subject, self.split.images) if self.known is None else self.known
        for branch, found in maps.items():
            if found.ndim != 4 or len(found) != len(self.split):
                raise DGWError(
                    f"The {branch} maps have shape {found.shape}. For {len(self.split)} images, "
                    f"return ({len(self.split)}, slots, rows, columns)."
                )
            if not np.isfinite(found).all():
                raise DGWError(
                    f"The {branch} maps of {self.subject.name} hold NaN or infinite values. "
                    "Check its weights and its preprocessing."
                )
        return maps

    def rng(self, purpose: str) -> np.random.Generator:
        """A generator of its own, so that a check does not depend on which others run."""
        return np.random.default_rng([self.seed, *purpose.encode()])

    def divide(self, branch: str, limit: int | None = None) -> tuple[np.ndarray, np.ndarray]:
        """The images on which to choose a slot, and those to score. One map needs no choice."""
        order = self.rng("divide").permutation(len(self.split))
        # One image of every group comes first, so that a limit leaves out as few groups as it can.
        order = order[np.argsort(~np.isin(order, self.independent), kind="stable")][:limit]
        groups = self.groups(order)
        known = groups[np.sort(np.unique(groups, return_index=True)[1])]
        count = max(3, len(known) // 5) if self.maps[branch].shape[1] > 1 else 0
        choosing = np.isin(groups, known[:count])
        return order[choosing], order[~choosing]

    def groups(self, index: np.ndarray) -> np.ndarray:
        """The group of each of these images. Without a group column, each is its own."""
        return index if self.split.group_ids is None else self.split.group_ids[index]

    @cached_property
    def independent(self) -> np.ndarray:
        """The positions of one image of each group."""
        return one_per_group(self.groups(np.arange(len(self.split))), self.rng("independent"))

    def best_slot(self, branch: str, margin: Callable[[int], float]) -> tuple[int, int | None]:
        """The index of the slot with the largest margin, and its number if there was a choice."""
        slots = self.maps[branch].shape[1]
        if slots == 1:
            return 0, None
        best = max(range(slots), key=margin)
        return best, best + 1
