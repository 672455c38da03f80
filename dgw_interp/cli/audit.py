"""The `audit` command."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from cyclopts import Parameter
from rich.console import RenderableType

from dgw_interp.auditing.gate.limits import Limits
from dgw_interp.cli.analysis_options import DEFAULTS, AnalysisOptions, open_cases
from dgw_interp.cli.data_options import FieldOption
from dgw_interp.cli.discover import SEARCH, SearchOptions
from dgw_interp.cli.reply import FAILED, SEVERAL, Reply, percent, table
from dgw_interp.errors import DGWError, require
from dgw_interp.messages import note
from dgw_interp.outputs import check_file, check_folder

if TYPE_CHECKING:
    from dgw_interp.auditing.comparison import Comparison
    from dgw_interp.auditing.model import ModelAudit
    from dgw_interp.stats.intervals import Estimate


@Parameter(name="*", group="Gate: exit with 3 if a model fails, and 2 if that cannot be measured")
@dataclass(frozen=True, kw_only=True)
class GateOptions:
    """The limits that every model must meet."""

    fail_on: Annotated[tuple[Literal["shortcut", "inconclusive", "clear"], ...] | None, SEVERAL] = (
        None
    )
    """The verdicts that fail."""
    min_accuracy: float | None = None
    """The least accuracy that passes, as a fraction such as 0.9."""
    min_worst_group: float | None = None
    """The same for the worst group. It needs bias labels."""
    baseline: Path | None = None
    """The audit.json of an earlier audit of the same images. Falling behind it fails."""

    def limits(self) -> Limits:
        """These flags, checked."""
        if self.fail_on == ():
            raise DGWError("--fail-on needs a verdict, such as shortcut.")
        return Limits(
            fail_on=self.fail_on or (),
            min_accuracy=self.min_accuracy,
            min_worst_group=self.min_worst_group,
            baseline=self.baseline and self.baseline.expanduser(),
        )


_NO_GATE = GateOptions()


def command(
    *,
    options: AnalysisOptions = DEFAULTS,
    field: FieldOption = None,
    analyses: Annotated[tuple[str, ...] | None, SEVERAL] = None,
    images: int | None = None,
    private: bool = False,
    gate: GateOptions = _NO_GATE,
    search: SearchOptions = SEARCH,
) -> Reply:
    """Whether each model can ship: what it leans on, what that costs and what to do, as one page.

    The page goes into --out with its figures, audit.json and a table of actions. If --out ends in
    .html, only the page is written. Several models are compared with the first.

    Args:
        analyses: What to run besides the verdict on the bias labels, or none. By default
            data-check, discover, eval, masks, attribute, embed, calibration and cka.
        images: How many images `attribute` explains.
        private: Leave your images and their paths out of the page and of every other file.
    """
    from dgw_interp.analysis import registry
    from dgw_interp.auditing.notices import recorded_warnings

    if analyses is not None:
        analyses = tuple(name for name in analyses if name != "none")
        require("analysis", analyses, ["data-check", *registry.analyses()])
    if options.figure.examples:
        raise DGWError(
            "An audit draws its own examples. Give --examples to masks, attribute or swap."
        )
    limits, alone = gate.limits(), options.out.suffix.lower() in (".html", ".htm")
    search.settings(options)
    with recorded_warnings() as said:
        # Each analysis draws its own sample from the whole split, as its own command would.
        check = partial(check_file, force=True) if alone else check_folder
        cases = open_cases(options, whole=True, check=check)
        from dgw_interp.analysis.result import warn_of_unmatched
        from dgw_interp.auditing.audit import audit_sources, with_field

        sources = [with_field(case, field) for case in cases]
        check(options.out, new.read_from if (new := sources[0].field_images) else ())

    audit = audit_sources(
        sources,
        analyses=analyses,
        limit=options.limit,
        images=images,
        seed=options.seed,
        search=vars(search),
        private=private,
        limits=limits,
        warned=said,
    )
    audit = replace(audit, look=options.figure.look())
    warn_of_unmatched(audit.look, audit.results)
    written = [] if alone else audit.save_figures(options.out, options.format)
    written.append(audit.save(options.out if alone else options.out / "audit.html"))
    if any(check.outcome == "not measured" for check in audit.checks):
        note(f"Wrote {written[-1]}")
        audit.require_measured()
    shown = [item for model in audit.models for item in _described(model)]
    results = [model.to_dict() for model in audit.models]
    if comparison := audit.comparison:
        shown.append(_side_by_side(comparison))
        results[0]["comparison"] = comparison.to_dict()
    passed = [f"Passed: {check.reason}" for check in audit.checks if check.outcome == "passed"]
    failed = [f"Failed: {reason}" for reason in audit.failures]
    return Reply(results, written, shown, FAILED if failed else 0, closing=failed or passed)


def _interval(estimate: "Estimate") -> str:
    return f"{100 * estimate.low:z.1f} to {100 * estimate.high:z.1f}"


def _described(model: "ModelAudit") -> Iterator[RenderableType]:
    """What the page's first screen says."""
    brief = model.brief
    yield f"{model.origin.label}: {model.verdict.title}.\n{brief.answer} {brief.reason}"
    yield from brief.remarks
    rows = [
        (row.name, f"{row.images:,}")
        + ((percent(row.estimate.value), _interval(row.estimate)) if row.estimate else ("-", "-"))
        for row in brief.accuracies
    ]
    yield table(("", "Images", "Accuracy, %", "95% interval"), rows)
    steps = [step.words + (f"\n    {step.command}" if step.command else "") for step in model.steps]
    parts = {"How sure this is": brief.certainty, "Not tested": brief.untested, "Next": steps}
    for title, lines in parts.items():
        yield from [f"{title}:", *(f"  {line}" for line in lines)] if lines else ()
    yield ""


def _side_by_side(comparison: "Comparison") -> RenderableType:
    first, *others = (model.origin.label for model in comparison.models)
    header = ["", "Images", first, *(cell for name in others for cell in (name, "Change"))]
    rows = []
    for row in comparison.rows:
        before, *after = row.accuracies
        cells = [" " * 2 * row.group + row.name, f"{before.images:,}", percent(before.value)]
        for accuracy, gain in zip(after, row.gains, strict=True):
            cells += [percent(accuracy.value), f"{100 * gain.value:+z.1f} ({_interval(gain)})"]
        rows.append(cells)
    return table(header, rows, f"Accuracy (%), and its change from {first} with a 95% interval")
