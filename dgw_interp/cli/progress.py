"""Training progress on standard error."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import TYPE_CHECKING

from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn

from dgw_interp.cli.reply import console, percent, text

if TYPE_CHECKING:
    from dgw_interp.checkpoint.record import Record
    from dgw_interp.training.loop import Watcher


@contextmanager
def training_progress(label: str) -> Iterator["Watcher"]:
    """A bar with the time left; where standard error is a file, a line for each save."""
    out = console(stderr=True)
    bar = Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        MofNCompleteColumn(),
        TextColumn("{task.fields[status]}", markup=False),
        console=out,
        transient=True,
        refresh_per_second=2,
    )
    task = bar.add_task(label, total=None, status="")
    first: list[tuple[int, float]] = []

    def watch(step: int, record: "Record") -> None:
        if not first:
            first.append((step, time.monotonic()))
        total, (began, then) = record.config.steps, first[0]
        left = (time.monotonic() - then) / max(1, step - began) * (total - step)
        status = f"{timedelta(seconds=round(left))} left"
        latest = record.history[-1] if record.history else None
        if latest:
            status += f", validation accuracy {percent(latest['validation']['accuracy'])}%"
            if (rate := latest["validation"]["conflicting_accuracy"]) is not None:
                status += f" ({percent(rate)}% on conflicting)"
        if out.is_terminal:
            bar.update(task, completed=step, total=total, status=status)
        elif record.trained_steps == step:
            out.print(text(f"{label}: step {step}/{total}, {status}"), soft_wrap=True)

    passing = [time.monotonic()]

    def watch_backbone(done: int, total: int) -> None:
        if not done:
            passing[0] = time.monotonic()
        left = (time.monotonic() - passing[0]) / max(1, done) * (total - done)
        status = "images through the backbone"
        status += f", {timedelta(seconds=round(left))} left" if done else ""
        bar.update(task, completed=done, total=total, status=status)

    from dgw_interp.tokens.cache import progress

    earlier = progress.set(watch_backbone if out.is_terminal else None)
    if out.is_terminal:
        bar.start()
    try:
        yield watch
    finally:
        progress.reset(earlier)
        if out.is_terminal:
            bar.stop()
