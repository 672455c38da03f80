"""The first screen in words: can it ship, what the shortcut costs, how sure, what is untested."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np

from dgw_interp.auditing.answers import Answers
from dgw_interp.auditing.discovery import from_mistakes
from dgw_interp.auditing.groupings import Grouping
from dgw_interp.auditing.notices import without_paths
from dgw_interp.auditing.verdict.rules import MIN_SKILL, THRESHOLD
from dgw_interp.auditing.verdict.wording import Words, points
from dgw_interp.discovery import wording
from dgw_interp.messages import some
from dgw_interp.stats.intervals import Estimate, Flags

if TYPE_CHECKING:
    from dgw_interp.auditing.model import ModelAudit
    from dgw_interp.discovery.cue import Cue

FEWEST = 10
"""An accuracy on fewer images is not given."""
_OTHER_GROUPINGS = 2


class Accuracy(NamedTuple):
    """One line of the first screen's table."""

    kind: Literal["all", "agrees", "disagrees", "worst group", "field"]
    name: str
    estimate: Estimate | None
    """None if there are too few images, or they have no labels."""
    images: int

    def to_dict(self) -> dict[str, Any]:
        """As JSON types."""
        empty = {"value": None, "interval": None, "images": self.images}
        numbers = self.estimate.to_dict() if self.estimate else empty
        return {"kind": self.kind, "name": self.name} | numbers


def sentence(text: str) -> str:
    """With a capital letter and a full stop."""
    return f"{text[:1].upper()}{text[1:].rstrip('.')}."


def _lowest(answers: Answers, groupings: Sequence[Grouping], title: str) -> list[Accuracy]:
    """The least accurate group, if any is large enough. A small one counts if surely lower."""
    groups = [(g.name, answers.accuracy(rows)) for each in groupings for g, rows in each.filled()]
    least = min((one.value for _, one in groups if one.images >= FEWEST), default=None)
    if least is None:
        return []
    counted = (pair for pair in groups if pair[1].images >= FEWEST or pair[1].high < least)
    name, worst = min(counted, key=lambda pair: (pair[1].value, -pair[1].images))
    title += " of the larger groups" * any(one.value < worst.value for _, one in groups)
    return [Accuracy("worst group", f"{title}: {name}", worst, worst.images)]


@dataclass(frozen=True)
class Brief:
    """What the page, the terminal and the JSON say first of one model."""

    model: "ModelAudit"

    @cached_property
    def suspect(self) -> "Cue | None":
        """The discovered cue that the verdict names."""
        found, name = self.model.discovery, self.model.verdict.cue
        suspects = found.suspects if found else ()
        return next((cue for cue in suspects if cue.description == name), None)

    @cached_property
    def groupings(self) -> list[Grouping]:
        """Those by bias labels and by the first suspect, starting with the verdict's own."""
        model = self.model
        leading = [cue.id for cue in model.discovery.suspects[:1]] if model.discovery else []
        first = ("cue", self.suspect.id) if self.suspect else ("labels", model.evidence.attribute)
        shown = [
            each
            for each in model.answers.groupings
            if each.kind == "labels" or (each.kind == "cue" and each.name in leading)
        ]
        return sorted(shown, key=lambda each: (each.kind, each.name) != first)

    def _accuracy(self, kind: Any, name: str, rows: Flags) -> Accuracy:
        count = int(rows.sum())
        estimate = self.model.answers.accuracy(rows) if count >= FEWEST else None
        return Accuracy(kind, name, estimate, count)

    def _side(self, grouping: Grouping, *, against: bool) -> Accuracy:
        named = self.suspect and (grouping.kind, grouping.name) == ("cue", self.suspect.id)
        name = grouping.side_name(against=against, about="this cue" if named else None)
        kind = "disagrees" if against else "agrees"
        return self._accuracy(kind, name, grouping.side(against=against))

    @cached_property
    def accuracies(self) -> list[Accuracy]:
        """Accuracy as it would be reported, and where the shortcut cannot help."""
        answers, overall = self.model.answers, self.model.evidence.accuracy
        rows = [Accuracy("all", "As reported, on all images", overall, overall.images)]
        sided = [grouping for grouping in self.groupings if grouping.has_sides]
        for at, grouping in enumerate(sided[: 1 + _OTHER_GROUPINGS]):
            against = self._side(grouping, against=True)
            if not at and against.estimate:
                rows.append(self._side(grouping, against=False))
            rows += [against] * bool(not at or against.estimate)
        worst = _lowest(answers, self.groupings or answers.groupings[:1], "Lowest")
        # Where the cue's own groups are too small, the lowest of the rest would only reassure.
        if not sided or any(row.estimate for row in rows[1:]):
            rows += worst
        if there := self.model.field_answers:
            overall = there.accuracy(np.ones_like(there.right))
            rows.append(Accuracy("field", "In the field", overall, overall.images))
            rows += [
                row._replace(kind="field")
                for row in _lowest(there, there.groupings, "Lowest in the field")
                if row.images < overall.images
            ]
        elif field := self.model.field:
            rows.append(Accuracy("field", "In the field, which has no labels", None, field.images))
        return rows

    @property
    def confounds(self) -> list[str]:
        """What gives the class away in the data and is surely not the class. Bias labels do that
        by definition, and have a verdict of their own."""
        checked = self.model.data_check
        labelled = {f"column {name}" for name in self.model.source.split.biases}
        return [
            without_paths(view.description)
            if self.model.private and view.view.startswith("column")
            else view.description
            for view in (checked.confounds if checked else ())
            if view.description and not view.may_be_class and view.view not in labelled
        ]

    @property
    def remarks(self) -> list[str]:
        """The other findings, and what the data shows."""
        model, said = self.model, []
        suspects = model.discovery.suspects if model.discovery else ()
        if also := [cue.description for cue in suspects if cue is not self.suspect]:
            said.append(f"It also follows {some(also, 3)}.")
        for other in model.verdicts[1:]:
            if other not in model.found_otherwise or not suspects:
                said.append(sentence(f"on {other.cue or 'the bias label'}: {other.headline}"))
        sources = model.discovery and model.discovery.obstacle
        opening = "The classes seem to come from different sources" if sources else "In the data"
        said += [f"{opening}: {each}" for each in self.confounds[:1]]
        shifts = [shift.headline for shift in model.field.shifts] if model.field else []
        return said + [each for each in (model.cue_shift, *shifts) if each][:1]

    @cached_property
    def cautions(self) -> list[str]:
        """Reasons to hold the model back, other than a shortcut that was shown."""
        model = self.model
        said, shortcut = [], model.verdict.outcome == "shortcut"
        if model.evidence.skill < MIN_SKILL and not shortcut:
            said.append("It does little better than guessing.")
        elif (lost := self._lost(model.answers)) and not shortcut:
            said.append(f"It does no better than guessing on {lost}.")
        if model.discovery and model.discovery.borderline and not shortcut:
            cue = model.discovery.borderline[0]
            said.append(
                f"It may lean on {cue.description}, which moves about {100 * cue.effect:.0f} in "
                "100 answers: too few to be sure of the cause."
            )
        if model.seen and not model.evidence.seen:
            said.append(f"The audited images flatter it: {model.seen}")
        if any(check.outcome != "passed" for check in model.checks) and not shortcut:
            said.append("It did not pass the limits that you set.")
        if self.confounds and not shortcut:
            said.append("Something other than the subject gives the class away in the data.")
        return said + list(self._field_cautions())

    def _lost(self, answers: Answers) -> str:
        """The classes on which it is surely no better than chance."""
        classes, chance = (
            answers.groupings[0].filled(),
            1 / len(self.model.source.split.class_names),
        )
        lost = [group.name for group, rows in classes if answers.accuracy(rows).high <= chance]
        return some(lost, 3) if lost else ""

    def _field_cautions(self) -> Iterator[str]:
        if not (field := self.model.field):
            return
        if field.drop and field.accuracy and field.expected:
            if field.drop.low > 0 and field.drop.value >= THRESHOLD:
                yield (
                    f"In the field, accuracy falls to {field.accuracy.value:.0%}, from "
                    f"{field.expected.value:.0%} on test images of the same classes."
                )
                return
            for one in field.drops:
                if one.kind == "class" and one.drop.low >= THRESHOLD:
                    yield (
                        f"In the field, accuracy on “{one.where}” falls from "
                        f"{one.before.value:.0%} to {one.after.value:.0%}."
                    )
                    return
            if self.model.field_answers and (lost := self._lost(self.model.field_answers)):
                yield f"In the field, it does no better than guessing on {lost}."
        elif (
            self.model.cue_shift
            or any(shift.goes_with for shift in field.shifts)
            or field.looks_unfamiliar
        ):
            yield "The field's images differ in ways that it responds to, so it may do worse there."

    @property
    def tone(self) -> Literal["shortcut", "inconclusive", "clear", "nothing-found"]:
        """The colour of the card. A search that finds nothing raises no alarm."""
        model = self.model
        if model.verdict.outcome == "shortcut":
            return "shortcut"
        if self.cautions or model.seen:
            return "inconclusive"
        searched = model.discovery and not model.attributes
        return "nothing-found" if searched else model.verdict.outcome

    @property
    def answer(self) -> str:
        """To "can we ship this?"."""
        return {
            "shortcut": "Not ready to ship.",
            "inconclusive": "Check before you ship.",
            "clear": "No reason was found to hold it back.",
            "nothing-found": "No reason was found to hold it back.",
        }[self.tone]

    @property
    def reason(self) -> str:
        """What the shortcut costs, or else why the answer is what it is."""
        model, verdict = self.model, self.model.verdict
        if self.suspect:
            said = self._cost()
        elif model.discovery and not model.attributes and verdict.outcome != "shortcut":
            none = ", and no test showed a shortcut. That covers only the cues that were tried"
            right = f"It is right on {model.evidence.accuracy.value:.0%} of these images"
            said = [f"{right}{none * (not model.discovery.borderline)}."]
        else:
            said = [verdict.lead]
        return " ".join([*said, *self.cautions])

    def _cost(self) -> list[str]:
        assert self.suspect is not None
        overall, edited = self.model.evidence.accuracy.value, self.suspect.evidence == "edit"
        effect = [self.model.verdict.cost]
        if not self.groupings or self.groupings[0].name != self.suspect.id:
            return effect
        agrees, against = (self._side(self.groupings[0], against=side) for side in (False, True))
        if against.estimate is None:
            return [
                *effect,
                f"Its accuracy of {overall:.0%} hides that: the cue points to the wrong class "
                f"in only {against.images} of {against.images + agrees.images:,} images.",
            ]
        if agrees.estimate and against.estimate.value + THRESHOLD <= agrees.estimate.value:
            fall = (
                f"Accuracy falls from {agrees.estimate.value:.0%} to "
                f"{against.estimate.value:.0%} on images where this cue points to the wrong class."
            )
            return [fall, *effect * edited]
        return [*effect, "These images show no clear loss of accuracy from it."]

    @property
    def certainty(self) -> list[str]:
        """How sure the verdict is, and on what it rests."""
        cue, found = self.suspect, self.model.discovery
        if cue:
            said = [
                f"Shown by experiment on {cue.images:,} images: changing only this cue moved the "
                f"answers by {cue.points} more than a harmless change did."
                if cue.evidence == "edit"
                else f"Likely, but not proven: answers on real images with and "
                f"without this cue differed by {cue.points}. Something that goes with it could be "
                "the cause."
            ]
            for read in (each.member >= 0 for each in self.groupings if each.kind == "cue"):
                images = "each image" if read.all() else f"{read.sum():,} of the images"
                said.append(
                    f"For the accuracies, the cue was read from {images} automatically. Some "
                    "readings will be wrong."
                )
            return said
        said = list(self._labelled_certainty())
        if found and not found.suspects:
            said += map(sentence, wording.coverage(found))
        return said or ["Nothing here can show or rule out a shortcut."]

    def _labelled_certainty(self) -> Iterator[str]:
        evidence = self.model.evidence
        if evidence.pull:
            yield (
                f"Shown by experiment: changing only {Words(evidence).bias} moved answers its way "
                f"by {points(evidence.pull)}."
            )
        elif evidence.gap:
            yield (
                f"Within classes, accuracy differs by {points(evidence.gap)} between images that "
                f"agree with {Words(evidence).bias} and the others."
            )
        shown = any(each.verdict.outcome == "shortcut" for each in self.model.attributes.values())
        if not evidence.pull and (evidence.gap or shown):
            yield (
                f"Real images were compared, so something that goes with {Words(evidence).bias} "
                "could be the cause."
            )

    @property
    def untested(self) -> list[str]:
        """What this audit says nothing about."""
        model = self.model
        said = [model.seen and f"Images that are surely new. {model.seen}"]
        said += [
            sentence(text.removeprefix("Not tested: "))
            for finding in model.attributes.values()
            if (text := Words(finding.evidence).untested())
        ]
        said += self._unsearched()
        if not model.field:
            said.append("Images from where it will be used (--field).")
        elif not model.field.labelled:
            said.append("Accuracy in the field, since those images have no labels.")
        elif absent := [f"“{name}”" for name in model.field.absent]:
            said.append(f"Field images of {some(absent, 3)}, since none were given.")
        if not model.data_check:
            said.append("The data itself: confounds, copies and wrong labels.")
        elif not len(labels := model.data_check.labels.ranking):
            said.append("Wrong labels, which `dgw-interp data check` looks for.")
        elif len(labels) < model.data_check.images:
            said.append(f"The labels of {model.data_check.images - len(labels):,} of the images.")
        return [each for each in said if each]

    def _unsearched(self) -> Iterator[str]:
        if not (found := self.model.discovery):
            why = self.model.left_out.get("discover", "")
            yield f"Shortcuts that have no labels, since discover did not run. {why}".strip()
            return
        for what, why in wording.not_tested(found).items():
            yield sentence(f"{what}: {why}")
        left = [found.candidates[name] for name in found.outcome.open]
        if phrases := [cue.phrase for cue in left if cue.suspicious]:
            yield f"Other cues that go with a class: {some(list(dict.fromkeys(phrases)), 3)}."
        if names := [f"“{found.class_names[label]}”" for label in found.division.left_out]:
            yield f"Cues of {some(names, 3)}, which were not searched."
        if self.suspect and from_mistakes(found, self.suspect.id):
            yield "Accuracy where this cue disagrees: only the model's own mistakes point to it."
        if not found.suspects:
            yield "Whether the parts of the subject that it uses are fair, and cues of other kinds."

    def to_dict(self) -> dict[str, Any]:
        """As JSON types."""
        names = ("answer", "reason", "remarks", "certainty", "untested")
        told = {name: getattr(self, name) for name in names}
        return told | {"accuracies": [row.to_dict() for row in self.accuracies]}
