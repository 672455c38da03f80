"""The `discover` command."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from cyclopts import Parameter
from rich.console import RenderableType

from dgw_interp.cli.analysis_options import AnalysisOptions, open_cases
from dgw_interp.cli.reply import Reply, table
from dgw_interp.errors import DGWError
from dgw_interp.files import safe_name

if TYPE_CHECKING:
    from dgw_interp.analysis.discover.result import Discovery


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class DiscoverOptions(AnalysisOptions):
    """The shared flags, with the training and validation images as the default."""

    split: str = "train"
    """train, which includes the validation images; validation, test or all."""
    limit: int | None = None
    """About how many images to use, half to propose cues and half to test them (600)."""


_DEFAULTS = DiscoverOptions()


def command(
    *, options: DiscoverOptions = _DEFAULTS, backbone: str | None = None, groups: int = 5000
) -> Reply:
    """Find the cues that a model follows, with no bias labels.

    Parameters
    ----------
    backbone
        The vision transformer that locates objects, or none. By default facebook/dinov2-small,
        and none for small images and for objects on a blank ground.
    groups
        The most rows in the label table of the groups that the suspects imply; 0 writes none.
    """
    if groups < 0:
        raise DGWError(f"--groups must be 0 or more, not {groups}.")
    cases = open_cases(options)
    from dgw_interp.analysis.discover.finding import discover

    results, written = [], []
    shown: list[RenderableType] = []
    for case in cases:
        chosen = {"limit": options.limit, "backbone": backbone, "seed": options.seed}
        found = discover(case.subject, case.dataset, split=options.split, **chosen)  # type: ignore[arg-type]
        results.append(found.to_dict())
        written += options.save([found])
        shown += described(found)
        if found.suspects:
            ids = " ".join(cue.id for cue in found.suspects)
            shown.append(
                "Check the figure. To repair the model, run `dgw-interp repair` with the same "
                f"options and `--cue {ids} --out FILE.safetensors`."
            )
        if found.suspects and groups:
            path = options.out / f"{safe_name(found.stem)}-groups.csv"
            written.append(found.save_groups(path, groups))
            results[-1]["groups"] = str(path)
            shown.append(
                f"To compare the inferred groups, use `--data {path} --bias-column {ids}`."
            )
    return Reply(results, written, shown)


def described(found: "Discovery") -> list[RenderableType]:
    """The table of cues, those left untested, and the finding."""
    from dgw_interp.data.io.progress import some

    rows = [
        [
            cue.id,
            some(cue.classes, 3),
            f"{100 * cue.pull:z.1f}",
            "{:z.1f} to {:z.1f}".format(*(100 * end for end in cue.interval)),
            cue.images,
            cue.finding,
        ]
        for cue in found.cues
    ]
    header = ["Cue", "Goes with", "Pull", "95% interval", "Images", "Finding"]
    shown: list[RenderableType] = [table(header, rows, found.origin.label)] if rows else []
    for reason in dict.fromkeys(found.untested.values()):
        names = [name for name, why in found.untested.items() if why == reason]
        shown.append(f"Not tested, since {reason}: {some(names, 12)}.")
    return [*shown, found.summary, *(r for r in found.remarks if not r.startswith("The backg"))]
