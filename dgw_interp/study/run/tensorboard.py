"""A run's history as a TensorBoard log."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from dgw_interp.checkpoint.record import Record
from dgw_interp.errors import DGWError


def require_tensorboard() -> None:
    """Refuse before any training if logs could not be written."""
    if find_spec("tensorboard") is None:
        raise DGWError("--tensorboard needs TensorBoard: pip install 'dgw-interp[tensorboard]'.")


@contextmanager
def board(folder: Path) -> Iterator[Callable[[Record], None]]:
    """A function that brings the log in `folder` up to date with a record.

    Its first evaluation starts the log afresh, so a resumed or changed run has each step once.
    """
    from torch.utils.tensorboard import SummaryWriter

    writer: Any = None
    written = 0

    def update(record: Record) -> None:
        nonlocal writer, written
        if len(record.history) == written:
            return
        if writer is None:
            for earlier in folder.glob("events.out.tfevents.*"):
                earlier.unlink(missing_ok=True)
            writer = stack.enter_context(SummaryWriter(str(folder)))
        for entry in record.history[written:]:
            for part in ("losses", "validation", "test"):
                for name, value in entry[part].items():
                    if value is not None:
                        writer.add_scalar(f"{part}/{name}", value, entry["step"])
        written = len(record.history)
        writer.flush()

    with ExitStack() as stack:
        yield update
