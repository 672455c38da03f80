"""One model's part of an audit."""

from dataclasses import dataclass
from typing import Any

from dgw_interp import files
from dgw_interp.analysis import shortcut
from dgw_interp.analysis.result import Origin
from dgw_interp.report.sources import Source


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class ModelAudit:
    """One model's verdict and analyses."""

    origin: Origin
    verdict: shortcut.Verdict
    evidence: shortcut.Evidence
    results: dict[str, Any]
    """By analysis: what `evaluate`, `masks`, `attribute` and the others returned."""
    left_out: dict[str, str]
    """By analysis, why it has no result."""
    source: Source

    def to_dict(self) -> dict[str, Any]:
        """The verdict, its evidence, and each analysis's own JSON."""
        found = self.evidence
        rates = {"": found.accuracy, "aligned_": found.aligned, "conflicting_": found.conflicting}
        rates["worst_group_"] = found.worst_group
        return files.plain(
            self.origin.to_dict()
            | {"verdict": self.verdict.outcome, "headline": self.verdict.headline}
            | {"reason": self.verdict.reason, "threshold": shortcut.THRESHOLD}
            | {f"{kind}accuracy": rate and rate.value for kind, rate in rates.items()}
            | {"evidence": found.to_dict(), "left_out": self.left_out}
            | {"analyses": {name: result.to_dict() for name, result in self.results.items()}}
        )
