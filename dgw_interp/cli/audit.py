"""The `audit` command."""

from dataclasses import replace
from typing import Annotated

from dgw_interp.analysis.registry import USUAL, analysis
from dgw_interp.cli.analysis_options import DEFAULTS, AnalysisOptions, open_cases
from dgw_interp.cli.masks import SEVERAL
from dgw_interp.cli.reply import Reply
from dgw_interp.errors import DGWError


def command(
    *,
    options: AnalysisOptions = DEFAULTS,
    analyses: Annotated[tuple[str, ...], SEVERAL] = USUAL,
    images: int | None = None,
) -> Reply:
    """Whether each model uses a shortcut, with every analysis that applies, as one HTML page.

    The page goes into --out with its figures. If --out ends in .html, only the page is written.

    Args:
        analyses: The commands to run after the verdict, or none. By default eval, masks,
            attribute, embed, calibration and cka.
        images: How many images `attribute` explains.
    """
    from dgw_interp.report.notices import recorded_warnings

    if analyses is not USUAL:
        analyses = tuple(analysis(name).name for name in analyses if name != "none")
    alone = options.out.suffix.lower() in (".html", ".htm")
    if alone and options.out.is_dir():
        raise DGWError(f"--out {options.out} is a folder. Give the page another name.")
    with recorded_warnings() as said:
        # Each analysis draws its own sample from the whole split, as its own command would.
        folder = options.out.parent if alone else options.out
        cases = open_cases(replace(options, limit=None, out=folder))
    from dgw_interp.report.audit import audit_sources
    from dgw_interp.report.sources import Source

    references = [("--ckpt", str(file)) for file in options.ckpt]
    references += [("--model", model) for model in options.model]
    sources = [
        Source(**vars(case), part=options.split, reference=reference)
        for case, reference in zip(cases, references, strict=True)
    ]
    audit = audit_sources(
        sources,
        analyses=analyses,
        limit=options.limit,
        images=images,
        seed=options.seed,
        warned=said,
    )
    written = [] if alone else audit.save_figures(options.out, options.format)
    written.append(audit.save(options.out if alone else options.out / "audit.html"))
    shown = []
    for model in audit.models:
        for verdict in model.verdicts:
            several = verdict.cue and len(model.verdicts) > 1 and verdict.title == verdict.headline
            who = model.origin.label + (f", on {verdict.cue}" if several else "")
            shown.append(f"{who}: {verdict.title}.\n{verdict.reason}\n")
    return Reply([model.to_dict() for model in audit.models], written, shown)
