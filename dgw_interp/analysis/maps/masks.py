"""DGW's attention masks, with the checks that say whether to believe them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from functools import partial
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from dgw_interp.analysis import examples
from dgw_interp.analysis.inputs import checked_seed, split_for
from dgw_interp.analysis.maps.checks import CHECKS, Checks, check_maps, chosen_checks
from dgw_interp.analysis.maps.checks.finding import Finding, Maps
from dgw_interp.analysis.maps.outlines import as_text, from_text, outline_maps
from dgw_interp.analysis.result import Origin, Result, with_origin
from dgw_interp.data.split import Images, Split, sampled
from dgw_interp.errors import DGWError, unknown, warn
from dgw_interp.files import plain
from dgw_interp.models.base import Subject
from dgw_interp.models.outlining import has_outlines
from dgw_interp.models.wrapped import Model, as_subject

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from dgw_interp.plots.parts.style import Target

LAYOUTS = ("slot", "class", "bias")
MAP_NAMES = {"intrinsic": "Intrinsic mask", "bias": "Bias mask"}
LATENT_NOTE = (
    "The masks' tokens are made from a pooled vector, so their grid is not tied to pixels: "
    "where a mask's cell lies over the image means nothing by itself."
)
_SPATIAL_NOTE = (
    "Each cell is a place in the image. Veiled cells are those the branch does not read."
)
_OUTLINE_NOTE = (
    "Each mask is an outline of the cells that its branch reads: the same gate on a finer grid, "
    "with edges that follow colour. Veiled parts more than a cell from it are not pooled, but can "
    "reach the other cells through the backbone's attention."
)
MOST_OUTLINED = 200
"""The most images whose outlines face the checks."""
SYMBOLS_NOTE = "A^i is the intrinsic mask and A^b the bias mask."
_BY = {
    "slot": "each under its class",
    "class": "with a row for each class",
    "bias": "with a row for each bias value",
}
_SHOWN_SLOTS = 5


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Masks(Result):
    """A^i and A^b for every image, and what the checks found."""

    origin: Origin
    tokens: str
    """`latent`, or a kind whose cells are places in the image: `spatial` or `patch`."""
    maps: Mapping[str, Maps]
    """By branch, with shape (image, slot, row, column)."""
    checks: Checks
    split: Split
    layouts: tuple[str, ...]
    """The figures that `save` writes. `plot` draws the first."""
    slots: tuple[int, ...]
    """The slots to draw, counted from 1. If empty, those that vary most between images."""
    seed: int
    stored: Mapping[str, Any] | None = None
    """For a result that was read back: the images and maps that its figures showed."""
    outlined: int = 0
    """If outlines are drawn in place of `maps`: on how many images they faced the checks."""
    outliner: Callable[[Images], Mapping[str, Maps]] | None = None
    """Makes the outlines of the images that a figure shows."""
    _outlines: dict[int, dict[str, np.ndarray]] = field(default_factory=dict)

    @classmethod
    def from_record(cls, record: Mapping[str, Any], split: Split) -> Self:
        """A result that can draw what `record()` holds, over the `split` that was analysed."""
        if len(split) != record["images"]:
            raise DGWError(f"These masks are of {record['images']:,} images, not {len(split):,}.")
        branches = tuple(record["verdict"])
        found = {c: {b: _finding(record[c][b]) for b in branches} for c in CHECKS if c in record}
        return cls(
            origin=Origin(**{each.name: record.get(each.name) for each in fields(Origin)}),  # type: ignore[arg-type]
            tokens=record["tokens"],
            maps=dict.fromkeys(branches, np.empty((0, record["slots"], *record["grid"]))),
            checks=Checks(
                found, branches, True, tuple(record.get("caveats", ())), record.get("fixed", {})
            ),
            split=split,
            layouts=tuple(record["shown"]),
            slots=(),
            seed=record["seed"],
            stored=record["shown"],
            outlined=record.get("outlined", 0),
        )

    @property
    def stem(self) -> str:
        return f"masks-{self.origin.subject}"

    def to_dict(self) -> dict[str, Any]:
        _, slots, *grid = self.maps["intrinsic"].shape
        about = {"tokens": self.tokens, "slots": slots, "grid": grid, "seed": self.seed}
        about |= {"outlined": self.outlined} if self.outlined else {}
        return plain(self.origin.to_dict() | about | {"note": self.note} | self.checks.to_dict())

    def record(self) -> dict[str, Any]:
        shown = {}
        for by in self.layouts:
            index, maps = self._shown(by)
            rounded = {
                branch: {slot: values.astype(float).round(4) for slot, values in slots.items()}
                for branch, slots in maps.items()
            }
            shown[by] = {"index": index, "maps": rounded}
            if self.outlined:
                drawn = self._drawn(by).items()
                shown[by]["outlines"] = {b: [*map(as_text, slots[1])] for b, slots in drawn}
            shown[by] |= {"chosen": True} if self._is_chosen(by) else {}
        return self.to_dict() | plain({"shown": shown})

    @property
    def note(self) -> str:
        """What the cells of the grid are."""
        if self.outlined:
            return _OUTLINE_NOTE
        return LATENT_NOTE if self.tokens == "latent" else _SPATIAL_NOTE

    def _shown(self, by: str) -> tuple[np.ndarray, dict[str, dict[int, np.ndarray]]]:
        """The positions of one figure's images, and their maps by branch and slot."""
        if self.stored is not None:
            maps = self.stored[by]["maps"].items()
            read = {b: {int(n): np.array(v) for n, v in slots.items()} for b, slots in maps}
            return np.array(self.stored[by]["index"]), read
        if self.look.examples:
            index = examples.named(self.split, self.look.examples)
        elif by == "slot":
            index = examples.one_of_each(self.split, 10, self.seed, self.look)
        else:
            index = examples.grouped(self.split, by, 5, self.seed, self.look)
        count = _SHOWN_SLOTS if by == "slot" else 1
        return index, {
            branch: {n: values[index, n - 1] for n in self.slots or liveliest(values, count)}
            for branch, values in self.maps.items()
        }

    def _drawn(self, by: str) -> dict[str, dict[int, np.ndarray]]:
        """Those maps as the figure draws them."""
        index, maps = self._shown(by)
        if self.stored is not None and self.outlined:
            texts = self.stored[by]["outlines"]
            return {b: {1: np.array([*map(from_text, texts[b])])} for b in maps}
        if self.outliner is None:
            return maps
        if new := [at for at in dict.fromkeys(index.tolist()) if at not in self._outlines]:
            found = self.outliner(self.split.source[np.array(new)])
            self._outlines.update(
                {at: {b: found[b][n, 0] for b in maps} for n, at in enumerate(new)}
            )
        return {b: {1: np.array([self._outlines[at][b] for at in index])} for b in maps}

    def _is_chosen(self, by: str) -> bool:
        return bool(self.look.examples if self.stored is None else self.stored[by].get("chosen"))

    def _opening(self, by: str, drawn: np.ndarray | slice = slice(None)) -> str:
        """What a figure shows, if it has room for the examples `drawn`."""
        origin, slots = self.origin.renamed(self.look), self.maps["intrinsic"].shape[1]
        index, maps = self._shown(by)
        how = "chosen" if self._is_chosen(by) else "random"
        said = [f"Attention masks of {origin.label} on {how} images of {origin.data}, {_BY[by]}."]
        said += [SYMBOLS_NOTE, self.note]
        if (count := len(maps["intrinsic"])) < slots:
            chosen = "" if self.slots else ", chosen for varying most between images"
            said.append(f"Shown: {count} of {slots} slots{chosen}.")
        labels, _ = examples.labels_of(self.split, by)
        kind = "bias values" if by == "bias" else "classes"
        said += examples.coverage(labels[index[drawn]], len(np.unique(labels)), kind)
        checked = f"Checked on {self.outlined or origin.images:,} images."
        return " ".join(said + [checked] * bool(self.checks))

    def caption(self, by: str = "slot") -> str:
        """What a figure shows, and the outcome of every check in plain words."""
        found = [f"{MAP_NAMES[branch]}. {self.checks.words(branch)}" for branch in self.maps]
        return "\n".join([self._opening(by), *found])

    def _verdict(self, branch: str) -> str:
        """One mask's verdict, with how well it lies on the object where that was measured."""
        known = self.checks or branch in self.checks.fixed
        verdict = self.checks.verdict(branch)[1] if known else "Not checked."
        said = f"{MAP_NAMES[branch]}: {verdict[0].lower()}{verdict[1:].replace(':', ', as', 1)}"
        found = self.checks["alignment"][branch] if "alignment" in self.checks else None
        if found and found.value is not None and found.control is not None:
            numbers = f"r = {found.value:z.2f}, against a control of {found.control:z.2f}"
            said += f" Alignment {numbers}.".replace("-", "\u2212")
        return said

    @property
    def flag(self) -> str:
        """The few words that a picture carries if a mask fails a check, or A^i is in doubt."""
        outcomes = {branch: self.checks.verdict(branch)[0] for branch in self.maps}
        failed = [branch for branch, found in outcomes.items() if found == "not faithful"]
        if failed:
            which = "both masks fail" if len(failed) > 1 else f"the {failed[0]} mask fails"
            return f"Not faithful: {which} checks"
        if "intrinsic" in self.checks.fixed:
            return "No mask: the model reads the whole image"
        # Few photographs come with outlines, so a lack of alignment is left to the caption.
        needed = [self.checks.get(name) for name in ("shift", "use", "deletion", "randomisation")]
        if not self.checks.caveats and all(each and each["intrinsic"].passed for each in needed):
            return ""
        open_ = [branch for branch, found in outcomes.items() if found != "faithful"]
        return f"{'Masks' if len(open_) > 1 else MAP_NAMES[open_[0]]} not shown to be faithful"

    def plot(self, ax: "Target" = None, *, by: str | None = None, **options: Any) -> Any:
        """Overlays by `slot`, or grouped by `class` or by `bias` label."""
        from dgw_interp.plots import masks as plots
        from dgw_interp.plots.parts import keys, sheet

        if options:
            return self.styled(**options).plot(ax, by=by)
        (by,) = _layouts(by or self.layouts[0], self.split)
        index, maps = self._shown(by)[0], self._drawn(by)
        if self.stored is not None and self.look.examples and not self._is_chosen(by):
            warn("Only the masks of earlier examples are stored, so those are shown.")
        images, aspects = self.split.source[index], self.split.aspects[index]
        labels, names = examples.labels_of(self.split, by)
        called, labels = keys.shown_names(names, self.look), labels[index]
        drawn = examples.by_priority(labels, chosen=self._is_chosen(by))
        drawn = sheet.kept(ax, self.look, images, aspects, drawn) if by == "slot" else drawn
        verdicts = " ".join(map(self._verdict, self.maps))
        grouping = {"slot": "", "class": ", by class", "bias": ", by bias label"}[by]
        shown = plots.Shown(
            images=images,
            aspects=aspects,
            maps=maps,
            spatial=self.tokens != "latent",
            outlined=bool(self.outlined),
            title=f"Attention masks of {self.origin.renamed(self.look).label}{grouping}",
            flag=self.flag,
            caption=f"{self._opening(by, drawn)} {verdicts}",
            note=f"{self.note} {verdicts}",
        )
        if by == "slot":
            return plots.by_slot(ax, self.look, shown, [called[label] for label in labels], drawn)
        rows = [(called[value], np.flatnonzero(labels == value)) for value in dict.fromkeys(labels)]
        return plots.by_group(ax, self.look, shown, rows)

    def _rows(self) -> list[dict[str, Any]]:
        return with_origin(self.origin, finding_rows(self.checks))

    def _names(self) -> set[str]:
        return self.origin.names | {*self.split.class_names, *self.split.bias_names}

    def drawings(self) -> dict[str, Callable[["Figure"], object]]:
        return {
            self.stem if by == "slot" else f"masks-by-{by}-{self.origin.subject}": partial(
                self.plot, by=by
            )
            for by in self.layouts
        }


def finding_rows(checks: Checks) -> list[dict[str, Any]]:
    """A row of a table for each check of each branch."""
    return [
        {"branch": branch, "check": check}
        | {key: getattr(finding, key) for key in ("outcome", "value", "control", "margin")}
        | dict(zip(("low", "high"), finding.interval or (None, None), strict=True))
        for check, found in checks.items()
        for branch, finding in found.items()
    ]


def _finding(stored: Mapping[str, Any]) -> Finding:
    known = {each.name: stored[each.name] for each in fields(Finding) if each.name in stored}
    known["parts"] = {name: _finding(part) for name, part in stored["parts"].items()}
    return Finding(**known)


def liveliest(maps: Maps, count: int) -> list[int]:
    """The numbers, from 1, of the `count` slots that vary most between images."""
    spread = maps.var(axis=0).mean(axis=(1, 2))
    return sorted(int(slot) + 1 for slot in np.argsort(-spread, kind="stable")[:count])


def attention_maps(subject: Subject, images: Images) -> dict[str, Maps]:
    """A subject's attention as a map function."""
    return subject.by_branch("attention", images)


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
    cells: bool = False,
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
        cells: Draw and check patch DGW's cells, and not its outlines, which cost several passes.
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
    count = attention_maps(subject, split.source[:1])["intrinsic"].shape[1]
    if any(not 1 <= slot <= count for slot in slots):
        raise DGWError(f"{subject.name} has {count} slot(s). Give --slots from 1 to {count}.")
    maps = attention_maps(subject, split.images)
    check = partial(check_maps, subject, checks=checks, seed=seed, sample=sample, attention=True)
    outlined = min(len(split), MOST_OUTLINED) if has_outlines(subject) and not cells else 0
    if outlined and checks:
        rows = sampled(len(split), outlined, seed)
        found = check(split.take(rows), outline_maps, cells={b: maps[b][rows] for b in maps})
    else:
        found = check(split, attention_maps, maps=maps)
    return Masks(
        origin=Origin.of(subject, split),
        tokens=subject.tokens,
        maps=maps,
        checks=found,
        split=split,
        layouts=layouts,
        slots=tuple(dict.fromkeys(slots)),
        seed=seed,
        outlined=outlined,
        outliner=partial(outline_maps, subject) if outlined else None,
    )
