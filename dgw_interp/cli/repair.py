"""The `repair` command."""

from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from cyclopts import Parameter
from rich.console import RenderableType

from dgw_interp import outputs
from dgw_interp.cli.analysis_options import DEFAULTS, AnalysisOptions, open_cases
from dgw_interp.cli.data_options import FieldOption
from dgw_interp.cli.discover import SEARCH, SearchOptions
from dgw_interp.cli.reply import FAILED, Reply, percent, table
from dgw_interp.errors import DGWError
from dgw_interp.files import safe_name
from dgw_interp.flags import command_line

if TYPE_CHECKING:
    from dgw_interp.repairing.judging import Comparison
    from dgw_interp.repairing.result import Repair


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class RepairOptions(AnalysisOptions):
    """The shared flags, with a file for `--out`."""

    split: str = "test"
    """The images that before and after are reported on. Only test will do."""
    limit: int | None = None
    """About how many images to find the cues with (600). The repair trains on all."""
    out: Path = Path("repaired.safetensors")
    """The file for the repaired model. Its figure and numbers go beside it."""


_DEFAULTS = RepairOptions()


def command(
    *,
    options: RepairOptions = _DEFAULTS,
    cue: Annotated[tuple[str, ...], Parameter(consume_multiple=True, show_default=False)] = (),
    bias_labels: Annotated[bool, Parameter(negative="--no-bias-labels")] = True,
    field: FieldOption = None,
    layers: Literal["auto", "last", "stages", "all"] = "auto",
    steps: int | None = None,
    lr: float | None = None,
    try_dgw: Annotated[bool, Parameter(negative="--no-try-dgw")] = True,
    search: SearchOptions = SEARCH,
    force: bool = False,
) -> Reply:
    """Write a copy of a model that no longer follows its shortcut, and compare the two.

    Parameters
    ----------
    cue
        The ids or kinds of the cues to remove, as discover lists them. By default, its suspects.
    bias_labels
        Remove the labelled bias, if there is one and no --cue. --no-bias-labels discovers instead.
    layers
        Refit the last layer, or fine-tune the last stages or all. auto goes as deep as is needed.
    steps
        Of fine-tuning. By default they suit the model's size.
    lr
        The learning rate of fine-tuning.
    try_dgw
        Where no repair helps on photographs, train patch DGW and say whether it does better.
    force
        Replace an existing file, unless it is the model's own.
    """
    _check(options)
    from dgw_interp.repairing.saving import check_target
    from dgw_interp.repairing.steps import repair

    (case,) = open_cases(options, whole=True, check=partial(check_target, force=force))
    beside = options.out.expanduser().parent
    beside = outputs.check_folder(DEFAULTS.out if outputs.input_holding(beside, ()) else beside)
    made = repair(
        case.subject,
        case.dataset,
        cues=cue,
        bias_labels=bias_labels,
        field=field,
        layers=layers,
        steps=steps,
        lr=lr,
        try_dgw=try_dgw,
        limit=options.limit,
        **vars(search),
        seed=options.seed,
        out=options.out,
        force=force,
    )
    written = [made.file] if made.file else []
    if made.attempts:
        written += replace(options, out=beside).save([made])
    else:
        outputs.set_aside(outputs.figure_files(beside, safe_name(made.stem)))
    unfit, shown = made.outcome in ("harmed", "withheld", "impossible"), _described(made)
    if made.file and made.outcome == "helped":
        shown.append(f"To ship it:\n  {_export_line(options, made)}")
    elif made.file and not unfit:
        shown.append("Keep the original until images that it has not seen show this one is better.")
    return Reply([made.to_dict()], written, shown, FAILED if unfit else 0)


def _export_line(options: RepairOptions, made: "Repair") -> str:
    """The file holds the preprocessing that was given, but a model may have none that resizes."""
    assert made.file is not None
    flags: dict[str, object] = {"ckpt": made.file}
    if options.model:
        flags = {"model": options.model, "weights": made.file}
        if not getattr(getattr(made.attempt, "preprocess", None), "size", None):
            flags["input_size"] = made.test.split.size
    return command_line("export", flags, {"out": made.file.with_suffix(".pt2")})


def _check(options: RepairOptions) -> None:
    if len(options.ckpt) + len(options.model) > 1 or len(options.own.weights) > 1:
        raise DGWError("repair takes one model. Pass --ckpt FILE, or --model and its --weights.")
    if options.split != "test":
        raise DGWError("repair trains on train and reports on test. Leave out --split.")


def _described(made: "Repair") -> list[RenderableType]:
    if not made.attempts:
        return [made.summary, *(made.found.remarks if made.found else ()), *made.advice]
    shown: list[RenderableType] = [_accuracies(made)]
    if made.found and made.again:
        again = {cue.id: cue for cue in made.again.cues}
        pulls = [
            [cue.id, *(f"{100 * one.effect:z.1f} ({one.finding})" for one in (cue, again[cue.id]))]
            for cue in made.found.cues
            if cue.id in again
        ]
        shown += [table(["Pull or gap (points)", "Before", "After"], pulls)] if pulls else []
    return [*shown, made.summary, *made.remarks]


def _accuracies(made: "Repair") -> RenderableType:
    """With an interval for each gain that the judgement rests on."""

    def row(name: str, of: "Comparison", key: str, images: object = "") -> list[object]:
        gain = of.gains.get(key)
        change = (
            gain and f"{100 * gain.value:+z.1f} ({100 * gain.low:z.1f} to {100 * gain.high:z.1f})"
        )
        return [
            name,
            images,
            *(percent(getattr(s, key)) for s in (of.before, of.after)),
            change or "",
        ]

    test, images, against = made.test, made.before.images, made.before.disagreeing_images
    rows = [row("All", test, "accuracy", images)]
    if 0 < against < images:
        rows.append(row("Cue agrees with class", test, "agreeing", images - against))
        rows.append(row("Cue disagrees", test, "disagreeing", against))
    rows += [row("Mean of classes", test, "mean_class"), row("Worst class", test, "worst_class")]
    if against:
        rows.append(row("Mean of groups", test, "mean_over_cue"))
        rows.append(row("Worst group", test, "worst_over_cue"))
    if made.before.worst_group is not None:
        rows.append(row("Worst labelled group", test, "worst_group"))
    if field := made.field:
        rows.append(row("Field, mean of classes", field, "mean_class", len(field.split)))
    columns = ["Test accuracy", "Images", "Before", "After", "Gain (95% interval)"]
    return table(columns, rows, made.origin.label)
