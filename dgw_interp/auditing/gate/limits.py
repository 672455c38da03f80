"""The limits of a gate, checked before any work."""

from dataclasses import dataclass
from numbers import Real
from pathlib import Path
from typing import Any, Literal, NamedTuple

from dgw_interp.errors import DGWError, require

VERDICTS = ("shortcut", "inconclusive", "clear")


@dataclass(frozen=True, kw_only=True)
class Limits:
    """What a model must meet. Each is optional."""

    fail_on: tuple[str, ...] = ()
    min_accuracy: float | None = None
    min_worst_group: float | None = None
    baseline: Path | None = None

    def __post_init__(self) -> None:
        require("verdict", self.fail_on, VERDICTS)
        for name in ("min_accuracy", "min_worst_group"):
            value: Any = getattr(self, name)
            if value is not None and not (isinstance(value, Real) and 0 <= float(value) <= 1):
                raise DGWError(
                    f"--{name.replace('_', '-')} is a fraction from 0 to 1, such as 0.9 for 90%, "
                    f"not {value!r}."
                )
        if self.baseline and not self.baseline.is_file():
            raise DGWError(
                f"--baseline {self.baseline} is not a file. Give the audit.json of an earlier "
                "audit, or its --json output."
            )


class Check(NamedTuple):
    """How one model fared against one limit. A limit that fails for several reasons has several."""

    limit: str
    """Its option, such as `--min-accuracy`."""
    outcome: Literal["passed", "failed", "not measured"]
    reason: str
    """One line, which starts with the model's name."""
