"""The `dgw-interp` command: parse, call, print."""

import logging
import os
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from importlib import import_module
from typing import Annotated, Any

from cyclopts import App, CycloptsError, Parameter

from dgw_interp._version import __version__
from dgw_interp.cli.reply import Reply, console, show, text
from dgw_interp.errors import DGWError, DGWWarning
from dgw_interp.plugins import plugged_in

# Each command is the function `command` of a module in this package that imports torch late.
COMMANDS: dict[str, str] = {
    "demo": "demo",
    "train": "train",
    "info": "info",
    "import": "import_files",
    "data": "data",
    "eval": "eval",
    "masks": "masks",
    "embed tsne": "embed",
    "cka": "cka",
    "calibration": "calibration",
    "attribute": "attribute",
    "swap": "swap",
    "rank": "rank",
    "audit": "audit",
    "study": "study",
}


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
    for order, (name, module) in enumerate(COMMANDS.items()):
        command = import_module(f"dgw_interp.cli.{module}").command
        if isinstance(command, App):
            command.sort_key = order
            app.command(command)
        else:
            app.command(command, name=name.split(), sort_key=order)

    app.meta.suppress_keyboard_interrupt = False  # It does not inherit this.

    @app.meta.default
    def launch(
        *tokens: Annotated[str, Parameter(show=False, allow_leading_hyphen=True)],
        json: Annotated[bool, Parameter(help="Print one JSON object and nothing else.")] = False,
        plugin: Annotated[
            list[str] | None,
            Parameter(help="A FILE.py or module that registers methods or encoders. Repeatable."),
        ] = None,
    ) -> int:
        if not tokens:
            app.help_print()
            return 0
        command, bound, _ = app.parse_args(tokens, exit_on_error=False, print_error=False)
        # Users' model files may print, and standard output belongs to the reply.
        with redirect_stdout(sys.stderr), plugged_in(plugin or ()):
            reply = command(*bound.args, **bound.kwargs)
        if not isinstance(reply, Reply):
            return 0
        show(reply, as_json=json)
        return reply.exit_code

    return app


def _say(message: str) -> None:
    console(stderr=True).print(text(message), soft_wrap=True)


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


def run(arguments: Sequence[str]) -> int:
    """Run one command line and return its exit code."""
    try:
        with _messages_on_stderr():
            return build().meta(list(arguments), exit_on_error=False, print_error=False) or 0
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
    sys.exit(run(sys.argv[1:]))
