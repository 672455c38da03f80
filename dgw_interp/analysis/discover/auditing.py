"""The part that `discover` plays in an audit."""

from dgw_interp.analysis.discover.locators import backbone_for
from dgw_interp.analysis.discover.result import Discovery
from dgw_interp.analysis.verdict import HEAVY, Verdict
from dgw_interp.data import Split
from dgw_interp.nn import hub


def unasked(split: Split) -> str | None:
    """Why an audit leaves it out unless it is named."""
    if split.bias is not None:
        return "These images have bias labels. It looks for shortcuts that have none."
    if (backbone := backbone_for(split.images)) and not hub.is_downloaded(backbone):
        return f"It first downloads {backbone} (88 MB), which locates objects in photographs."
    return None


def verdict(found: Discovery) -> Verdict:
    """`shortcut` if there is a suspect. Finding none clears nothing."""
    reason = " ".join([found.summary, *found.remarks])
    if not found.suspects:
        remedy = "To test another attribute, label it and name it with --bias-column."
        return Verdict(
            "inconclusive",
            "No shortcut found among the cues tried",
            f"{reason} {remedy}",
            remedy=remedy,
        )
    cue = found.suspects[0]
    cost = (
        f"Moving this cue alone takes about {100 * cue.pull:.0f} in 100 predictions with it, "
        "to the wrong class."
    )
    verb = "Relies heavily on" if cue.interval[0] >= HEAVY else "Leans on"
    return Verdict(
        "shortcut", f"{verb} {cue.description}", reason, cue.description, cost, figure=found.stem
    )
