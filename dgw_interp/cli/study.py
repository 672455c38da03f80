"""The `study` command."""

import time
from collections import Counter
from collections.abc import Mapping
from contextlib import nullcontext
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from rich.console import RenderableType
from rich.progress import BarColumn, Progress, TaskID, TaskProgressColumn, TextColumn

from dgw_interp.cli.reply import SEVERAL, Reply, console, left_aligned, percent, table, text
from dgw_interp.errors import DGWError, warn
from dgw_interp.outputs import check_folder

if TYPE_CHECKING:
    from dgw_interp.study.render import Rendering
    from dgw_interp.study.run.plan import Plan
    from dgw_interp.study.run.runner import Statuses, Where
    from dgw_interp.study.spec.model import Point

_QUIET_SECONDS = 60


def command(
    file: Path,
    /,
    *,
    out: Path | None = None,
    runs: Path | None = None,
    dry_run: bool = False,
    render_only: bool = False,
    only: Annotated[tuple[str, ...], SEVERAL] = (),
    limit: int | None = None,
    width: str | None = None,
    device: Annotated[tuple[str, ...], SEVERAL] = (),
    workers: int | None = None,
    slurm: bool = False,
    tensorboard: bool = False,
    data_root: Path | None = None,
) -> Reply:
    """Train what is missing from a grid, then render its tables and figures.

    Parameters
    ----------
    file
        The study, as a TOML file.
    out
        The folder for tables and figures. By default, dgw-out/NAME for NAME.toml.
    runs
        The folder of checkpoints, which studies may share. By default, runs inside --out.
    dry_run
        List the runs with their state, and estimate their time.
    render_only
        Train nothing. Where checkpoints are gone, use the numbers stored in --out.
    only
        Make only these tables and figures, and train only what they need.
    limit
        Draw figures from at most this many images. Tables are not affected.
    width
        Draw every figure at this width: column, page or inches.
    device
        One or more of auto (every GPU), cpu, cuda, cuda:N and mps.
    workers
        Runs to train at once, shared among the devices. By default, one a device.
    slurm
        Train as a Slurm job array, set up by the study's slurm table.
    tensorboard
        Write a TensorBoard log of each run into the folder tensorboard, inside --runs.
    data_root
        Where the named sets' files are. Also read from DGW_INTERP_DATA.
    """
    from dgw_interp.config.look import Look
    from dgw_interp.study.folder import Entry, read_manifest
    from dgw_interp.study.spec.reader import read_study

    study = read_study(file.expanduser())
    out = (out or Path("dgw-out", study.name)).expanduser()
    runs = (runs or out / "runs").expanduser()
    inputs = [path for data in study.data.values() for path in data.recipe.inputs]
    if not dry_run:
        check_folder(out, inputs)
    if not (dry_run or render_only):
        check_folder(runs, inputs, "--runs")
    if dry_run and render_only:
        raise DGWError("--dry-run renders nothing and --render-only does. Give only one.")
    if slurm and (workers or len(device) > 1):
        raise DGWError(
            "Under --slurm each job trains one run on one device. Leave out --workers and all "
            "but one --device, and set `parallel` in the study's [slurm] table."
        )
    if limit is not None and limit < 10:
        raise DGWError(f"--limit must be at least 10, not {limit}.")
    Look(width=width)
    entry = read_manifest(out).get(study.name, Entry())

    from dgw_interp.study.finished import Finished
    from dgw_interp.study.render import render
    from dgw_interp.study.run import runner
    from dgw_interp.study.run.local import worker_devices
    from dgw_interp.study.run.plan import make_plan
    from dgw_interp.study.run.slurm import require_slurm
    from dgw_interp.study.run.tensorboard import require_tensorboard
    from dgw_interp.study.stored import Earlier

    outputs, points = runner.choose(study, only, width)
    training = not (dry_run or render_only)
    # A login node need not have the device that the jobs will get.
    here = worker_devices(() if slurm else device, workers)
    if slurm and training:
        require_slurm()
    if tensorboard:
        require_tensorboard()
    plan = make_plan(study, points, runs, data_root, Earlier(out, entry), render_only)
    statuses = runner.survey(plan)
    if dry_run:
        seconds = runner.estimates(plan, statuses, here[0])
        return _listing(plan, statuses, seconds, here[0])
    boards = runs / "tensorboard" if tensorboard else None
    if training:
        devices = (device or ("auto",)) if slurm else here
        _train(plan, statuses, runner.Where(devices=devices, slurm=slurm, boards=boards))
    if boards:
        runner.write_boards(plan, statuses, boards)
    runner.fall_back(plan, statuses)
    finished = Finished(plan, statuses, here[0])
    rendered = render(finished, outputs, out, limit)
    results = [
        finished.describe(p) | {"state": s.state, "detail": s.detail} for p, s in statuses.items()
    ]
    unfinished = training and len(finished.records) < len(plan.points)
    shown = _summary(plan, statuses, rendered)
    return Reply(results, rendered.files, shown, int(unfinished or bool(rendered.failures)))


def _train(plan: "Plan", statuses: "Statuses", where: "Where") -> None:
    """Train, with a bar for each run in a terminal, and otherwise a line a minute."""
    from dgw_interp.study.run.runner import train_missing

    out = console(stderr=True)
    totals = {r.name: r.config.steps for p, r in plan.runs.items() if statuses[p].state != "done"}
    columns = TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn()
    bars = Progress(*columns, console=out, transient=True, refresh_per_second=2)
    tasks: dict[str, TaskID] = {}
    said: dict[str, float] = {}

    def say(line: str) -> None:
        out.print(text(line), soft_wrap=True)

    def progress(name: str, step: int) -> None:
        if name not in tasks:
            tasks[name] = bars.add_task(name, total=totals[name])
        bars.update(tasks[name], completed=step)
        if not out.is_terminal and time.monotonic() - said.get(name, -1e9) > _QUIET_SECONDS:
            said[name] = time.monotonic()
            say(f"{name}: step {step}/{totals[name]}")

    say(f"Training {len(totals)} of {len(plan.points)} runs.")
    with bars if out.is_terminal else nullcontext():
        for count, point in enumerate(train_missing(plan, statuses, where, progress), 1):
            name, found = plan.name(point), statuses[point]
            if name in tasks:
                bars.remove_task(tasks.pop(name))
            ending = f"failed. {found.detail}"
            if found.state == "done" and found.record:
                ending = f"done, test accuracy {percent(found.record.selected())}%."
            say(f"[{count}/{len(totals)}] {name} {ending}")


def _tally(statuses: "Statuses") -> str:
    counts = Counter(found.state for found in statuses.values())
    return f"{len(statuses)} runs: " + ", ".join(f"{n} {state}" for state, n in counts.items())


def _listing(
    plan: "Plan", statuses: "Statuses", seconds: Mapping["Point", float], device: str
) -> Reply:
    from dgw_interp.study.finished import Finished

    finished = Finished(plan, statuses, device)
    results: list[dict[str, Any]] = [
        finished.describe(point) | {"detail": found.detail, "seconds": seconds.get(point)}
        for point, found in statuses.items()
    ]
    rows = [
        [
            result["name"],
            result["state"],
            f"{result['steps']:,}" if "steps" in result else "",
            "" if result["seconds"] is None else _duration(result["seconds"]),
            result["detail"],
        ]
        for result in results
    ]
    total = f"{_tally(statuses)}."
    if seconds:
        total += (
            f" Training the rest one by one on {device} would take about "
            f"{_duration(sum(seconds.values()))}, estimated from a few timed steps."
        )
    made = left_aligned(table(["Run", "State", "Steps", "Time left", ""], rows), 1, 4)
    return Reply(results, shown=[made, total])


def _duration(seconds: float) -> str:
    return str(timedelta(seconds=max(1, round(seconds))))


def _summary(plan: "Plan", statuses: "Statuses", rendered: "Rendering") -> list[RenderableType]:
    from dgw_interp.messages import some

    shown: list[RenderableType] = []
    for sheet in rendered.sheets:
        made = left_aligned(table(sheet.header, sheet.rows, sheet.name), 1)
        made.columns[1].min_width = len("validation-selected")
        shown += [made, " ".join(sheet.notes) + "\n"]
    if lacking := [
        f"{plan.name(point)} ({found.state})"
        for point, found in statuses.items()
        if found.state not in ("done", "stored")
    ]:
        warn(f"These runs are not done, so their cells are empty: {some(lacking, 20)}.")
    if rendered.skipped:
        warn(f"These figures wait for their runs: {some(rendered.skipped, 20)}.")
    for name, need in rendered.unchanged.items():
        warn(f"{name} was not drawn again, and any earlier files of it are unchanged. {need}")
    for name, failure in rendered.failures.items():
        warn(f"{name} could not be made. {failure}")
    return [*shown, f"{_tally(statuses)}."]
