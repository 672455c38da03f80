"""What `repair` made, and how it compares with the original."""

from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from dgw_interp.analysis.result import Origin, Result, with_origin
from dgw_interp.discovery.result import Discovery
from dgw_interp.errors import DGWError
from dgw_interp.messages import some
from dgw_interp.models.base import Subject
from dgw_interp.repairing import saving
from dgw_interp.repairing.attempts import Attempt
from dgw_interp.repairing.judging import Comparison, Judgement, Scores

if TYPE_CHECKING:
    from dgw_interp.plots.parts.style import Target

_DONE = {
    "last": "Refitting the last layer",
    "stages": "Fine-tuning the last stages",
    "all": "Fine-tuning every layer",
}


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Repair(Result):
    """A repaired copy of a model, with its scores before and after on real test images."""

    origin: Origin
    original: Subject
    attempt: Subject
    """The repaired copy, even if it is withheld."""
    attempts: tuple[Attempt, ...] = ()
    """Every copy that was made, from which validation chose that one."""
    removed: tuple[str, ...]
    """The ids of the cues, or the names of the labelled attributes. Empty if none was found."""
    source: str
    """`cues` or `bias labels`."""
    layers: str
    """Which were trained: `last`, `stages`, `all` or `none`."""
    validation: Comparison | None
    test: Comparison
    field: Comparison | None = None
    """On images from the field, each judged by a repair that it did not join."""
    found: Discovery | None
    again: Discovery | None
    """The cues as the original follows them, and as the repaired copy does."""
    caveats: tuple[str, ...] = ()
    """What the test and field images cannot show."""
    advice: tuple[str, ...] = ()
    """Where no repair helped: which images to collect, and whether patch DGW does better."""
    obstacle: str | None = None
    """Why no repair can be trusted, and which images would change that."""
    file: Path | None = None

    @property
    def stem(self) -> str:
        return f"repair-{self.origin.subject}"

    @property
    def kept(self) -> bool:
        """Whether there is a repair that validation does not rule out. Test images have no say."""
        return self.layers != "none" and not (self.validation and self.validation.rules_out)

    @property
    def subject(self) -> Subject:
        """The model to use: the repaired copy, or the original if that is not kept."""
        return self.attempt if self.kept else self.original

    @property
    def before(self) -> Scores:
        """Of the original, on the test images."""
        return self.test.before

    @property
    def after(self) -> Scores:
        """Of the repaired copy, on the test images."""
        return self.test.after

    @property
    def outcome(self) -> Judgement | str:
        """`nothing to repair`, `impossible`, `withheld`, or what unseen images show: `helped`,
        `did not help`, `harmed` or `not judged`. Field images decide, unless test images show harm.
        """
        if self.layers == "none":
            return "impossible" if self.obstacle else "nothing to repair"
        if not self.kept:
            return "withheld"
        if self.test.judgement == "harmed" or self._loss_stands:
            return "harmed"
        return (self.field or self.test).judgement

    @property
    def _loss_stands(self) -> bool:
        """Whether validation showed a loss, for which no later images showed a gain."""
        lost = self.validation and self.validation.judgement == "harmed"
        return bool(lost) and "helped" not in (
            self.test.judgement,
            (self.field or self.test).judgement,
        )

    @property
    def summary(self) -> str:
        """What was done, and what came of it."""
        if self.layers == "none":
            assert self.found is not None
            ending = self.obstacle or "There is nothing to repair, so the model is left as it is."
            return f"{self.found.summary} {ending}"
        done = f"{_DONE[self.layers]} of {self.origin.label}"
        done += f" against {some(self.removed)}" if self.removed else ""
        done += " with the field's images" if self.field else ""
        if not self.kept:
            assert self.validation is not None
            return f"{done} did harm, so it is withheld: {_changes(self.validation, 'validation')}."
        changes = _changes(self.test, "test")
        if self.field:
            changes = f"{_in_field(self.field)}; {changes}"
        if self.validation and self._loss_stands:
            changes = f"{_changes(self.validation, 'validation')}; {changes}"
        harm = "did harm"
        if self.field and self.field.judgement == "helped":
            harm = "helped in the field, but did harm on your own images"
        elif not (self.test.can_tell or (self.validation and self.validation.can_tell)):
            harm = "cost accuracy, and no image shows a gain for it"
        return {
            "helped": f"{done} helped: {changes}.",
            "did not help": f"{done} did not clearly help: {changes}.",
            "harmed": f"{done} {harm}: {changes}.",
            "not judged": f"{done} could not be judged, since "
            f"{(self.field or self.test).why_not_judged}: {changes}.",
        }[self.outcome]

    @property
    def remarks(self) -> list[str]:
        """What the summary leaves out."""
        said = []
        unchecked = not self.validation or self.validation.judgement in ("not judged", "harmed")
        if self.kept and unchecked and not self.field and self.outcome != "harmed":
            why = self.validation.why_not_judged if self.validation else "there are none"
            said.append(
                f"Validation images could not judge the repair: {why}. It is kept unchecked."
            )
        if self.kept and self.test.can_tell and (rows := self.test.left_out).any():
            split, (old, new) = self.test.split, self.test.rates(rows)
            names = some([f"“{split.class_names[k]}”" for k in np.unique(split.labels[rows])])
            said.append(
                f"The worst group leaves out {rows.sum()} test images of {names}, whose group is "
                f"too small to judge. Their accuracy went from {old.value:.0%} to {new.value:.0%}."
            )
        if self.kept and self.field and not self.removed and self.found and self.found.suspects:
            said.append("No cue was removed, since validation showed no gain. --cue removes one.")
        if self.kept and self.found and self.again:
            earlier = {*self.removed, *(cue.id for cue in self.found.suspects)}
            left = [c for c in self.again.cues if c.suspect or (c.used and c.id in self.removed)]
            for cue in left:
                verb = "still follows" if cue.id in earlier else "now follows"
                said.append(f"The repaired model {verb} {cue.id}, by {cue.points}.")
            if self.removed and not left:
                edited = any(c.evidence == "edit" for c in self.again.cues if c.id in self.removed)
                why = " The repair learnt from such edits, so only real images show if it helped."
                said.append("Tested again, no cue is suspect." + why * edited)
        return [*said, *self.caveats, *self.advice]

    def save_model(self, out: str | PathLike[str], *, force: bool = False) -> Path:
        """Write the repaired weights: a state dict of the user's own module, or a checkpoint."""
        if not self.kept:
            raise DGWError(f"{self.summary} No model is written.")
        path = saving.check_target(out, self.inputs, force=force)
        return saving.write(self.attempt, self.test.split.class_names, path)

    def to_dict(self) -> dict[str, Any]:
        names = ("summary", "remarks", "outcome", "kept", "source", "layers")
        return (
            self.origin.to_dict()
            | {name: getattr(self, name) for name in names}
            | {
                "removed": list(self.removed),
                "file": self.file and str(self.file),
                "before": self.before.to_dict(),
                "after": self.after.to_dict(),
                "gains": self.test.to_dict()["gains"],
                "validation": self.validation and self.validation.to_dict(),
                "field": self.field and self.field.to_dict(),
                "attempts": [attempt.to_dict() for attempt in self.attempts],
                "cues_before": self.found and [cue.to_dict() for cue in self.found.cues],
                "cues_after": self.again and [cue.to_dict() for cue in self.again.cues],
            }
        )

    def _rows(self) -> list[dict[str, Any]]:
        both = {"before": self.before, "after": self.after}
        return with_origin(self.origin, [{"when": k} | v.to_dict() for k, v in both.items()])

    def plot(self, ax: "Target" = None) -> Any:
        from dgw_interp.plots.changes import Change, draw

        test, origin = self.test, self.origin.renamed(self.look)
        sets = {"All": np.ones(len(test.split), bool)}
        if test.against.any() and not test.against.all():
            sets |= {"Cue agrees": ~test.against, "Cue disagrees": test.against}
        accuracies = [
            Change(
                f"{name} ({rows.sum():,})", *((r.value, r.low, r.high) for r in test.rates(rows))
            )
            for name, rows in sets.items()
        ]
        if field := self.field:
            rates = field.rates(field.against)
            name = f"Field ({len(field.split):,})"
            accuracies.append(Change(name, *((r.value, r.low, r.high) for r in rates)))
        after = {cue.id: cue for cue in self.again.cues} if self.again else {}
        pulls = [
            Change(self.look.name(cue.id), *((c.pull, *c.interval) for c in (cue, after[cue.id])))
            for cue in (self.found.cues if self.found else ())
            if cue.id in after and cue.evidence == "edit"
        ]
        title = f"{origin.label}, before and after repair"
        if self.outcome == "withheld":
            title += ", which was withheld"
        caption = f"{self.summary} On {origin.sample}."
        return draw(ax, self.look, accuracies, pulls, title, caption, " ".join(self.caveats))


def _changes(comparison: Comparison, part: str) -> str:
    if comparison.judgement == "harmed" and (fair := comparison.against_control):
        return (
            "the original may know these images by heart, so it is compared with a last layer that "
            f"was refitted with the cue left in: {_changes(fair, part)}"
        )
    before, after = comparison.before, comparison.after

    def change(name: str) -> str:
        return f"from {getattr(before, name):.1%} to {getattr(after, name):.1%}"

    whole = f"all {before.images:,}"
    if not before.disagreeing_images:
        return f"on {whole} {part} images, mean class accuracy went {change('mean_class')}"
    if not comparison.can_tell:
        return (
            f"on {whole} {part} images, mean class accuracy went {change('mean_class')}, and on "
            f"the {before.disagreeing_images} whose cue and class disagree {change('disagreeing')}"
        )
    return (
        f"on the {before.disagreeing_images:,} {part} images whose cue and class disagree, "
        f"accuracy went {change('disagreeing')}, in the worst group {change('worst_over_cue')}, "
        f"and on {whole} {change('accuracy')}"
    )


def _in_field(field: Comparison) -> str:
    return (
        f"on {len(field.split):,} field images, each left out of the repair that it judged, mean "
        f"class accuracy went from {field.before.mean_class:.1%} to {field.after.mean_class:.1%}"
    )
