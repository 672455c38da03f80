"""One model's part of an audit."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from dgw_interp import files
from dgw_interp.analysis.field.result import FieldComparison
from dgw_interp.analysis.result import Origin
from dgw_interp.auditing.actions import Action, actions
from dgw_interp.auditing.advice import Step, steps
from dgw_interp.auditing.answers import Answers
from dgw_interp.auditing.brief import Brief
from dgw_interp.auditing.gate.baseline import OVERALL_LOSS
from dgw_interp.auditing.gate.limits import Check
from dgw_interp.auditing.sources import Source
from dgw_interp.auditing.verdict.evidence import Evidence
from dgw_interp.auditing.verdict.rules import THRESHOLD, Verdict, urgency
from dgw_interp.checking.result import DataCheck
from dgw_interp.discovery.result import Discovery


def _words(verdict: Verdict) -> dict[str, Any]:
    names = ("headline", "reason", "cue", "cost", "remedy")
    return {"verdict": verdict.outcome} | {name: getattr(verdict, name) or None for name in names}


@dataclass(frozen=True)
class AttributeVerdict:
    """The verdict on one bias attribute, or on images that have none."""

    verdict: Verdict
    evidence: Evidence


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class ModelAudit:
    """One model's verdict and analyses."""

    origin: Origin
    findings: Sequence[AttributeVerdict]
    found_otherwise: Sequence[Verdict] = ()
    """The verdicts of analyses that look for shortcuts without bias labels."""
    results: dict[str, Any]
    """By analysis: what `evaluate`, `masks`, `attribute` and the others returned."""
    left_out: dict[str, str]
    """By analysis, why it has no result."""
    source: Source
    """Its `split` holds the audited images."""
    answers: Answers
    field_answers: Answers | None = None
    """Where the field's images have labels."""
    cue_shift: str | None = None
    """How the field's images differ in the cue that the model follows most."""
    data_check: DataCheck | None = None
    checks: Sequence[Check] = ()
    """How it fared against the limits of the gate."""
    private: bool = False
    """Whether all that is written leaves out the images and their paths."""

    @property
    def discovery(self) -> Discovery | None:
        """What `discover` found, if it ran."""
        return self.results.get("discover")

    @property
    def field(self) -> FieldComparison | None:
        """The field's images against the audited ones, if there are any."""
        return getattr(self.results.get("eval"), "field", None)

    @cached_property
    def seen(self) -> str | None:
        """Why the audited images may not be new to it. A few copies cannot move a score much."""
        copies = self.data_check.copies if self.data_check else ()
        trained = {copy.set for copy in copies if copy.split == "train"}
        split, dataset = self.source.split, self.source.dataset
        count = sum(copy.set in trained and copy.split == split.part for copy in copies)
        # Copies are sought in the whole split, of which --limit audits a sample.
        total = len(dataset.split(self.source.part) if dataset else split)
        if self.evidence.seen or count <= OVERALL_LOSS * total:
            return self.evidence.seen
        return f"{count:,} of the split's {total:,} are copies or near copies of training images."

    @cached_property
    def brief(self) -> Brief:
        """What the first screen says."""
        return Brief(self)

    @cached_property
    def actions(self) -> list[Action]:
        """What to collect, remove and relabel."""
        return actions(self)

    @cached_property
    def steps(self) -> list[Step]:
        """What to do next."""
        return list(steps(self))

    @property
    def listed_actions(self) -> list[Action]:
        """Those that may be written out. A private audit names no image."""
        return [action for action in self.actions if not (self.private and action.path)]

    @property
    def attributes(self) -> dict[str, AttributeVerdict]:
        """The finding on each bias attribute."""
        return {f.evidence.attribute: f for f in self.findings if f.evidence.bias_labels}

    @property
    def verdicts(self) -> list[Verdict]:
        """Those that count, the most urgent first.

        A search that finds nothing counts only where there are no labels to judge by.
        """
        own, others = [finding.verdict for finding in self.findings], list(self.found_otherwise)
        if not self.attributes:
            return sorted(others or own, key=urgency)
        return sorted(own + [each for each in others if each.outcome == "shortcut"], key=urgency)

    @property
    def verdict(self) -> Verdict:
        """One shortcut is enough for `shortcut`, and `clear` needs every attribute to be clear."""
        return self.verdicts[0]

    @property
    def evidence(self) -> Evidence:
        """That of the attribute with the most urgent verdict."""
        return min(self.findings, key=lambda finding: urgency(finding.verdict)).evidence

    def to_dict(self) -> dict[str, Any]:
        """The verdict, its evidence, and each analysis's own JSON."""
        found = self.evidence
        rates = {"": found.accuracy, "aligned_": found.aligned, "conflicting_": found.conflicting}
        rates["worst_group_"] = found.worst_group
        attributes = {
            name: _words(finding.verdict) | {"evidence": finding.evidence.to_dict()}
            for name, finding in self.attributes.items()
        }
        checked = self.data_check and self.data_check.to_dict()
        if checked and self.private:
            checked = {key: checked[key] for key in ("images", "images_tested", "copy_counts")}
        return files.plain(
            self.origin.to_dict()
            | _words(self.verdict)
            | {"threshold": THRESHOLD}
            | {f"{kind}accuracy": rate and rate.value for kind, rate in rates.items()}
            | {"evidence": found.to_dict(), "attributes": attributes, "left_out": self.left_out}
            | {"analyses": {name: result.to_dict() for name, result in self.results.items()}}
            | {"brief": self.brief.to_dict() | {"steps": [s._asdict() for s in self.steps]}}
            | {"actions": [action.to_dict() for action in self.listed_actions]}
            | {"gate": [check._asdict() for check in self.checks]}
            | {"data_check": checked, "answers": self.answers.to_dict()}
        )
