"""Six checks of whether a map shows what it seems to, each against a control."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from dgw_interp.analysis.inputs import checked_seed, split_for
from dgw_interp.analysis.maps.checks import location, reliance
from dgw_interp.analysis.maps.checks.finding import Finding, Mapper, Maps, Trial, not_applicable
from dgw_interp.errors import DGWError, unknown
from dgw_interp.models.trained import BackboneSubject, TrainedSubject
from dgw_interp.models.wrapped import Model, as_subject

__all__ = ["CHECKS", "Checks", "Finding", "check_maps"]

MIN_IMAGES = 10


def _each(check: Callable[[Trial, str], Finding]) -> Callable[[Trial], dict[str, Finding]]:
    return lambda trial: {branch: check(trial, branch) for branch in trial.maps}


_CHECKS = {
    "alignment": _each(location.alignment),
    "shift": location.shift,
    "selectivity": _each(location.selectivity),
    "use": _each(reliance.use),
    "deletion": _each(reliance.deletion),
    "randomisation": reliance.randomisation,
}
CHECKS = tuple(_CHECKS)


@dataclass(frozen=True, eq=False)
class Checks(Mapping[str, Mapping[str, Finding]]):
    """Findings by check and branch: `checks["alignment"]["intrinsic"]`."""

    findings: Mapping[str, Mapping[str, Finding]]
    branches: tuple[str, ...]
    attention: bool
    caveats: tuple[str, ...] = ()
    """The model's own warning that its training images had no object for a mask to find."""
    fixed: Mapping[str, str] = field(default_factory=dict)
    """Why a branch's mask is the same for every image, and so faces no check."""

    def __getitem__(self, check: str) -> Mapping[str, Finding]:
        return self.findings[check]

    def __iter__(self) -> Iterator[str]:
        return iter(self.findings)

    def __len__(self) -> int:
        return len(self.findings)

    def verdict(self, branch: str) -> tuple[str, str]:
        """`faithful`, `not faithful` or `undetermined`, and the reason as a sentence.

        Selectivity says what a map encodes, not whether to believe it, so it does not count.
        """
        if branch in self.fixed:
            return "undetermined", f"The same in every image: {self.fixed[branch]}."
        spared = ("selectivity",) if self.attention else ("selectivity", "use")
        needed = [check for check in CHECKS if check not in spared]
        found = {check: self[check][branch] for check in needed if check in self}
        if failed := [check for check in found if found[check].outcome == "fail"]:
            return "not faithful", f"Not faithful: it fails {_listed(failed)}."
        if self.caveats:
            return "undetermined", "Undetermined: its training images seem to have no main object."
        if unsettled := [c for c in needed if c not in found or not found[c].passed]:
            reason = f"it fails no check, but has not passed {_listed(unsettled)}"
            return "undetermined", f"Undetermined: {reason}."
        if found["alignment"].slot != found["deletion"].slot:
            return "undetermined", "Undetermined: different slots pass alignment and deletion."
        return "faithful", f"Faithful: it passes {_listed(needed)}."

    def words(self, branch: str) -> str:
        """The verdict on one map and every finding, for a caption."""
        said = [
            f"{check.capitalize()}: {found[branch].summary[0].lower()}{found[branch].summary[1:]}"
            for check, found in self.items()
            if branch not in self.fixed
        ]
        return " ".join([self.verdict(branch)[1], *self.caveats * (branch == "intrinsic"), *said])

    def tally(self, branch: str) -> str:
        """The checks of one map, listed by outcome."""
        verbs = {"pass": "passes", "fail": "fails", "inconclusive": "is inconclusive in"}
        groups = {
            verb: [check for check, found in self.items() if found[branch].outcome == outcome]
            for outcome, verb in verbs.items()
        }
        said = [f"{verb} {_listed(checks)}" for verb, checks in groups.items() if checks]
        return "; ".join(said) or "not checked"

    def to_dict(self) -> dict[str, Any]:
        """A key for each check that ran, and `verdict`; each holds one entry a branch."""
        verdicts = {branch: self.verdict(branch) for branch in self.branches}
        return {
            "verdict": {b: {"outcome": v[0], "summary": v[1]} for b, v in verdicts.items()},
            **({"caveats": list(self.caveats)} if self.caveats else {}),
            **({"fixed": dict(self.fixed)} if self.fixed else {}),
            **{
                check: {branch: finding.to_dict() for branch, finding in found.items()}
                for check, found in self.items()
            },
        }


def _listed(names: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


def chosen_checks(checks: str | Sequence[str]) -> tuple[str, ...]:
    """The named checks, in their usual order."""
    names = [checks] if isinstance(checks, str) else checks
    names = [name.replace("randomization", "randomisation") for name in names]
    for name in names:
        if name not in CHECKS:
            raise unknown("check", name, CHECKS)
    return tuple(check for check in CHECKS if check in names)


def check_maps(
    model: Model,
    data: Any,
    mapper: Mapper,
    *,
    checks: str | Sequence[str] = CHECKS,
    seed: int = 0,
    sample: int = 500,
    attention: bool = False,
    maps: Mapping[str, Maps] | None = None,
    cells: Mapping[str, Maps] | None = None,
) -> Checks:
    """Hold any map function to the checks.

    Args:
        model: A subject, an `nn.Module` or the path of a checkpoint.
        data: A split, a data set (for its test split), or anything that `as_split` takes.
        mapper: `mapper(subject, images)` takes uint8 images and gives, for `intrinsic` and
            optionally `bias`, an array of shape (image, slot, row, column). Higher values mark
            what matters. Randomisation hands it a copy of the subject with other weights.
        sample: The most images for deletion and randomisation.
        attention: Says that the maps are the subject's own attention, so that use applies.
        maps: What `mapper` gives for the whole split, to save computing it again.
        cells: If `mapper` gives outlines, the attention that they stand for, for the whole split.
    """
    subject, names, seed = as_subject(model), chosen_checks(checks), checked_seed(seed)
    split = split_for(subject, data)
    if sample < MIN_IMAGES:
        raise DGWError(f"sample must be at least {MIN_IMAGES}, not {sample}.")
    if attention and isinstance(subject, BackboneSubject) and "use" in names:
        subject.remember(split.images)
    trial = Trial(
        subject=subject,
        split=split,
        mapper=mapper,
        seed=seed,
        sample=sample,
        attention=attention,
        known=maps,
        cells=cells,
    )
    branches = tuple(trial.maps)
    count = len(trial.independent)
    kind = "images" if count == len(split) else "groups of images"
    few = not_applicable(f"a check needs {MIN_IMAGES} {kind}, and there are {count}")
    own = subject if attention and isinstance(subject, TrainedSubject) else None
    fixed = {b: why for b, why in own.fixed_masks.items() if b in branches} if own else {}
    idle = count < MIN_IMAGES or len(fixed) == len(branches)
    found = {
        name: (dict.fromkeys(branches, few) if idle else _CHECKS[name](trial))
        | {branch: not_applicable(why) for branch, why in fixed.items()}
        for name in names
    }
    return Checks(found, branches, attention, own.caveats if own else (), fixed)
