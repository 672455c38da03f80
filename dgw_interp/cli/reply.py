"""What a command hands back, and how it is printed."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from cyclopts import Parameter
from rich import box
from rich.console import Console, RenderableType
from rich.table import Table
from rich.text import Text

from dgw_interp.files import to_json
from dgw_interp.text import visible

SEVERAL = Parameter(consume_multiple=True, show_default=False)
"""Marks a flag that takes one or more values."""
FAILED = 3
"""The exit code of a command that ran to its end, and found the model unfit to ship."""


@dataclass(frozen=True)
class Reply:
    """A command's outcome: `results` and `files` for `--json`, `shown` for people."""

    results: Sequence[dict[str, Any]]
    files: Sequence[Path] = ()
    shown: Sequence[RenderableType] = field(default_factory=list)
    exit_code: int = 0
    lists_files: bool = True
    unlisted: Sequence[Path] = ()
    """More files, too many to print. The JSON has them."""
    closing: Sequence[str] = ()
    """Lines that come last. With `--json` they go to standard error."""


def console(*, stderr: bool = False) -> Console:
    """A console that reads no markup, so users' text stays text."""
    made = Console(stderr=stderr, markup=False, emoji=False, highlight=False)
    if not made.is_terminal:
        made.width = max(made.width, 160)
    return made


def text(value: object) -> Text:
    """Any value as literal text, with control characters made visible."""
    return Text(visible(str(value)))


def percent(rate: float | None) -> str:
    """A fraction as a percentage without its sign, or a dash."""
    return "-" if rate is None or rate != rate else f"{100 * rate:.1f}"


def table(header: Sequence[str], rows: Iterable[Sequence[object]], title: str = "") -> Table:
    """A table whose first column names each row."""
    made = Table(title=text(title) or None, title_justify="left", box=box.SIMPLE_HEAD)
    for position, name in enumerate(header):
        made.add_column(text(name), justify="right" if position else "left", overflow="fold")
    for row in rows:
        made.add_row(*map(text, row))
    return made


def left_aligned(made: Table, *columns: int) -> Table:
    """The table, with these columns set as text."""
    for column in columns:
        made.columns[column].justify = "left"
    return made


def show(reply: Reply, *, as_json: bool) -> None:
    """Print a reply on standard output."""
    out = console()
    if as_json:
        files = [*reply.files, *reply.unlisted]
        out.file.write(to_json({"results": reply.results, "files": files}))
        for line in reply.closing:
            console(stderr=True).print(text(line), soft_wrap=True)
        return
    for item in reply.shown:
        if isinstance(item, str):
            out.print(text(item), soft_wrap=True)
        else:
            out.print(item)
    for path in reply.files if reply.lists_files else ():
        out.print(text(f"Wrote {path}"), soft_wrap=True)
    for line in reply.closing:
        out.print(text(line), soft_wrap=True)
