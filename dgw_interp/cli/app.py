"""The `dgw-interp` command: parse, call, print."""

import atexit
import gc
import io
import logging
import os
import sys
import warnings
from argparse import ArgumentParser
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, redirect_stdout
from dataclasses import is_dataclass
from importlib import import_module
from pathlib import Path
from typing import Annotated, Any

from cyclopts import App, CycloptsError, Parameter

from dgw_interp._version import __version__
from dgw_interp.analysis.registry import analyses
from dgw_interp.cli.generated import command_of
from dgw_interp.cli.reply import Reply, show, text
from dgw_interp.errors import DGWError, DGWWarning
from dgw_interp.files import protecting
from dgw_interp.outputs import existing, is_model_folder
from dgw_interp.plugins import plugged_in

# Each command is the function `command` of a module in this package that imports torch late.
# The analyses come from their registry, and are listed before `audit`.
COMMANDS: dict[str, str] = {
    "demo": "demo",
    "train": "train",
    "info": "info",
    "import": "import_files",
    "data": "data",
    "audit": "audit",
    "repair": "repair",
    "export": "export",
    "table": "table",
    "study": "study",
}


_NOT_READ = ("out", "runs", "data_root", "image_root")
"""Options whose folder may hold much besides what is read."""


def _add_commands(app: App, *, plugins: bool) -> None:
    """Give `app` those that it lacks."""
    for order, (name, module) in enumerate(COMMANDS.items()):
        if name in app:
            continue
        command = import_module(f"dgw_interp.cli.{module}").command
        if isinstance(command, App):
            command.sort_key = (order, 0)
            app.command(command)
        else:
            app.command(command, name=name, sort_key=(order, 0))
    before = list(COMMANDS).index("audit") - 1
    for order, entry in enumerate(analyses(plugins=plugins).values(), 1):
        if entry.name not in app:
            command = import_module(entry.command).command if entry.command else command_of(entry)
            app.command(command, name=[entry.name, *entry.aliases], sort_key=(before, order))


def _named_files(arguments: Mapping[str, Any]) -> Iterator[Path]:
    """Every file and model folder that a command's options name, other than as its output."""
    for name, value in arguments.items():
        if is_dataclass(value) or isinstance(value, dict):
            yield from _named_files(value if isinstance(value, dict) else vars(value))
        elif name not in _NOT_READ:
            named = existing(value if isinstance(value, list | tuple) else [value])
            yield from (path for path in named if path.is_file() or is_model_folder(path))


def build() -> App:
    """The parser of every command."""
    app = App(
        name="dgw-interp",
        help="Show whether an image classifier leans on a shortcut, and train one that does not.",
        version=__version__,
        default_parameter=Parameter(negative=()),
        result_action="return_value",
        suppress_keyboard_interrupt=False,
    )
    _add_commands(app, plugins=False)
    app.meta.suppress_keyboard_interrupt = False  # It does not inherit this.

    @app.meta.default
    def launch(
        *tokens: Annotated[str, Parameter(show=False, allow_leading_hyphen=True)],
        json: Annotated[bool, Parameter(help="Print one JSON object and nothing else.")] = False,
        plugin: Annotated[
            list[str] | None,
            Parameter(help="A FILE.py or module that adds methods or analyses. Repeatable."),
        ] = None,
    ) -> int:
        if not tokens:
            app.help_print()
            return 0
        command, bound, _ = app.parse_args(tokens, exit_on_error=False, print_error=False)
        # Users' model files may print, and standard output belongs to the reply.
        with redirect_stdout(sys.stderr), protecting(_named_files(bound.arguments)):
            reply = command(*bound.args, **bound.kwargs)
        if not isinstance(reply, Reply):
            return 0
        show(reply, as_json=json)
        return reply.exit_code

    return app


def _say(message: str) -> None:
    # A progress bar takes over `sys.stderr` to keep lines above itself. A new console would not.
    if sys.stderr:
        sys.stderr.write(f"{text(message).plain}\n")


class _Notes(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        _say(record.getMessage())


@contextmanager
def _messages_on_stderr() -> Iterator[None]:
    """Print the library's notes and warnings as plain lines, each warning once."""
    said: set[str] = set()

    def show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
        if str(message) not in said:
            said.add(str(message))
            _say(f"Warning: {message}")

    logger, handler = logging.getLogger("dgw_interp"), _Notes()
    level = logger.level
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("always", DGWWarning)
            warnings.showwarning = show_warning
            yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)


def _out_of_memory(error: Exception) -> bool:
    """torch reports it as a RuntimeError, in words that differ between devices."""
    words = ("out of memory", "can't allocate memory", "not enough memory")
    return isinstance(error, MemoryError) or any(word in str(error) for word in words)


def _plugins_in(arguments: Sequence[str]) -> list[str]:
    parser = ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--plugin", action="append", nargs="?", default=[])
    return list(filter(None, parser.parse_known_args(arguments)[0].plugin))


def run(arguments: Sequence[str]) -> int:
    """Run one command line and return its exit code."""
    if isinstance(sys.stdout, io.TextIOWrapper) and sys.stdout.errors != "backslashreplace":
        # A pipe on Windows cannot encode every class name.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with _messages_on_stderr(), ExitStack() as stack:
            app = build()
            with redirect_stdout(sys.stderr):
                # Plug-ins load before parsing, since they may bring the command.
                stack.enter_context(plugged_in(_plugins_in(arguments)))
                _add_commands(app, plugins=bool(arguments) and arguments[0] not in app)
            return app.meta(list(arguments), exit_on_error=False, print_error=False) or 0
    except CycloptsError as error:
        _say(f"Error: {error} Run the command with --help for its options.")
    except DGWError as error:
        _say(f"Error: {error}")
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except KeyboardInterrupt:
        _say("Interrupted.")
        return 130
    except OSError as error:
        _say(f"Error: {error}. Check the path, its permissions and the free disk space.")
    except (MemoryError, RuntimeError) as error:
        if not _out_of_memory(error):
            raise
        _say(
            "Error: Ran out of memory. Use a smaller --image-size, --limit or batch size, "
            "or a device with more memory."
        )
    return 2


def main() -> None:
    """The console script."""
    # Imports make a million objects that last, and searching them for garbage takes two seconds.
    gc.set_threshold(*gc.get_threshold()[:2], 1000)
    atexit.register(gc.freeze)
    sys.exit(run(sys.argv[1:]))
