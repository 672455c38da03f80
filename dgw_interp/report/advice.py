"""What to do after a verdict."""

from dataclasses import replace

from dgw_interp import files
from dgw_interp.report.model import ModelAudit
from dgw_interp.report.sources import commands


def next_step(model: ModelAudit) -> tuple[str, str] | None:
    """A few words, and the command or Python call. None where only more data would help."""
    verdict, options = model.verdict, {}
    if verdict.outcome == "shortcut":
        name, words = "repair", "Repair it"
        options["out"] = f"{files.safe_name(model.origin.subject)}-repaired.safetensors"
    elif "discover" in model.results or (verdict.outcome != "clear" and model.attributes):
        return None
    elif model.attributes:
        name, words = "discover", "This covers only the labelled bias. Look for other shortcuts"
    else:
        name, words = "discover", "Or look for shortcuts without labels"
    # A repair chooses its own splits.
    source = replace(model.source, part="test") if name == "repair" else model.source
    lines = commands(name, [source], options)
    return words, lines[0] if lines else f"dgw_interp.{name}(model, data)"
