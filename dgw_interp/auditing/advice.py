"""What to do after a verdict."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

from dgw_interp import files
from dgw_interp.auditing.sources import Source, commands

if TYPE_CHECKING:
    from dgw_interp.auditing.model import ModelAudit


class Step(NamedTuple):
    """Something to do next, and the command or Python call that does it, if there is one."""

    words: str
    command: str | None = None


def steps(model: "ModelAudit") -> Iterator[Step]:
    """What to do next, the most useful first. A private audit's commands name no file."""
    verdict, found = model.verdict, model.discovery
    if found and found.suspects and found.obstacle:
        yield Step(
            "Collect images of every class from every source, for training and for testing. Until "
            "then no repair can be trusted, since the source alone gives the class away."
        )
    elif groups := [action.group for action in model.actions if action.action == "collect"]:
        yield Step(f"Collect more {', and '.join(groups[:2])}.")
    elif model.brief.confounds:
        yield Step("Collect each class under the same conditions as the others.")
    if step := next_step(model):
        words, line = step
        if model.private and line.startswith("dgw-interp"):
            line = f"{' '.join(line.split()[:2])} ..."
        yield Step(f"{words}:", line)
    if (field := model.field) and not field.labelled:
        yield Step("Label about 100 field images, chosen at random, and audit it again.")
    elif field and field.drop and field.drop.low > 0:
        yield Step(
            "Train on labelled field images too (repair --field), and keep some for testing."
        )
    counts = Counter(action.action for action in model.actions)
    if count := counts["remove"]:
        yield Step(f"Remove {count:,} image{'s' * (count > 1)} that another split has a copy of.")
    if count := counts["check label"]:
        yield Step(f"Check {count:,} label{'s' * (count > 1)} that may be wrong.")
    if verdict.outcome != "shortcut" and not model.checks:
        yield Step("Keep this audit as a baseline, and hold each new model to it in CI.")


def next_step(model: "ModelAudit") -> tuple[str, str] | None:
    """A few words, and the command or Python call. None where only more data would help."""
    verdict = model.verdict
    if verdict.outcome == "shortcut":
        found = model.results.get("discover") if verdict in model.found_otherwise else None
        options = found.search.survey.settings.flags() if found else None
        line = repair_line(model.source, options)
        possible = not (found and found.obstacle)
        return ("Repair it, then audit both models together", line) if line and possible else None
    if "discover" in model.results or (verdict.outcome != "clear" and model.attributes):
        return None
    words = "Or look for shortcuts without labels"
    if model.attributes:
        words = "This covers only the labelled bias. Look for other shortcuts"
    lines = commands("discover", [model.source], {})
    return words, lines[0] if lines else "dgw_interp.discover(model, data)"


def repair_line(source: Source, discovery: Mapping[str, object] | None) -> str | None:
    """The command or Python call that repairs it, or None if there are no training images.

    It removes the labelled bias, or else the cues that the options in `discovery` find.
    """
    train = source.dataset.train if source.dataset else source.split
    if not len(train):
        return None
    over_labels = discovery is not None and train.bias is not None
    out = f"{files.safe_name(source.subject.name)}-repaired.safetensors"
    options = {**(discovery or {}), "no-bias-labels": over_labels, "out": out}
    # A repair chooses its own splits.
    lines = commands("repair", [replace(source, part="test")], options)
    call = f"dgw_interp.repair(model, data{', bias_labels=False' * over_labels})"
    return lines[0] if lines else call
