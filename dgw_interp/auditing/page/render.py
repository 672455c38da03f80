"""An audit as one HTML page that runs no script and fetches nothing."""

from collections.abc import Mapping, Sequence
from importlib.resources import files
from typing import TYPE_CHECKING, Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from dgw_interp._version import __version__
from dgw_interp.analysis import registry
from dgw_interp.analysis.maps.masks import MAP_NAMES
from dgw_interp.analysis.result import Result
from dgw_interp.auditing.model import ModelAudit
from dgw_interp.auditing.page import examples
from dgw_interp.auditing.page.pictures import GRADES, Album
from dgw_interp.auditing.verdict import rules as verdict
from dgw_interp.plots.parts.style import Rendered
from dgw_interp.text import visible

if TYPE_CHECKING:
    from dgw_interp.auditing.result import Audit

MAX_BYTES = 3_000_000


def _number(value: float | None, digits: int = 2, scale: float = 1) -> str:
    missing = value is None or not np.isfinite(value)
    return (
        "\N{EN DASH}" if missing else f"{scale * (value or 0):z.{digits}f}".replace("-", "\u2212")
    )


def _visible(value: Any) -> Any:
    """Control characters in users' text, written out."""
    if isinstance(value, Markup) or not isinstance(value, str):
        return value
    return visible(value)


def _left_out(models: Sequence[ModelAudit]) -> dict[tuple[str, str], list[str]]:
    """The models that lack each analysis, by analysis and reason."""
    found: dict[tuple[str, str], list[str]] = {}
    for model in models:
        for name, reason in model.left_out.items():
            found.setdefault((name, reason), []).append(model.origin.subject)
    return found


def page(audit: "Audit", figures: Mapping[str, Rendered]) -> str:
    """The HTML of an audit, at the best grade that fits. If none does, the last pictures go."""
    album = Album(figures, GRADES[0], room=0)
    template = _environment(audit, album).get_template("audit.html")
    room = MAX_BYTES - len(template.render().encode(errors="replace"))
    for grade in GRADES:
        album.grade, album.room, album.full = grade, room, False
        html = template.render()
        if not album.full:
            break
    return html


def _sections(audit: "Audit") -> dict[str, list[Result]]:
    """By analysis, the results whose figures are shown."""
    found = {
        name: [audit.compared[name]]
        if name in audit.compared
        else [model.results[name] for model in audit.models if name in model.results]
        for name in registry.analyses()
    }
    return {name: results for name, results in found.items() if results}


def _environment(audit: "Audit", album: Album) -> Environment:
    environment = Environment(
        loader=PackageLoader("dgw_interp.auditing"),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=_visible,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "number": _number,
        "percent": lambda rate: _number(rate, 1, 100),
        "count": lambda count: f"{count:,}",
    }
    models = audit.models
    environment.globals |= {
        "audit": audit,
        "album": album,
        "models": models,
        "order": sorted(range(len(models)), key=lambda at: verdict.urgency(models[at].verdict)),
        "sections": _sections(audit),
        "actions": audit.listed_actions,
        "left_out": _left_out(models),
        "entries": registry.analyses(),
        "rule": verdict,
        "examples": examples,
        "map_names": MAP_NAMES,
        "style": Markup((files("dgw_interp.auditing") / "templates/audit.css").read_text("utf-8")),
        "version": __version__,
    }
    return environment
