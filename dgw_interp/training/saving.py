"""The two files of a run: the checkpoint, and beside it the state for `--resume`."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from filelock import FileLock, Timeout
from torch import Tensor

from dgw_interp.checkpoint.record import Record
from dgw_interp.checkpoint.store import read_checkpoint, read_record, state_path, write_checkpoint
from dgw_interp.errors import DGWError

_KEPT = "kept/"
_SCHEDULE = ("steps", "decay_every", "eval_every", "swap_start")
_log = logging.getLogger("dgw_interp")


@contextmanager
def sole_writer(out: Path) -> Iterator[None]:
    """Keep other runs off `out`, and clear away what a killed one left half written."""
    if out.is_dir():
        raise DGWError(f"{out} is a folder. Give --out a file name, as in model.safetensors.")
    lock = out.with_name(f".{out.name}.lock")
    with ExitStack() as stack:
        try:
            out.parent.mkdir(parents=True, exist_ok=True)
            stack.enter_context(FileLock(lock, timeout=0))
        except Timeout as error:
            raise DGWError(
                f"Another run is writing {out}. Wait for it, or choose another --out."
            ) from error
        except OSError as error:
            raise DGWError(
                f"Cannot write {out}: {error.strerror}. Choose another place with --out."
            ) from error
        for file in out.parent.glob(".*.partial"):
            if file.name.rsplit(".", 2)[0] in (f".{out.name}", f".{state_path(out).name}"):
                file.unlink(missing_ok=True)
        try:
            yield
        finally:
            with suppress(OSError):
                lock.unlink()


def save(
    out: Path, record: Record, state: Mapping[str, Tensor], kept: Mapping[str, Tensor]
) -> None:
    """Write both files. The state goes first and holds the kept weights too, so it suffices."""
    both = {**state, **{_KEPT + name: tensor for name, tensor in kept.items()}}
    write_checkpoint(state_path(out), record, both)
    if kept:
        write_checkpoint(out, record, kept)


def find_state(out: Path, wanted: Record) -> tuple[Record, dict[str, Tensor], dict[str, Tensor]]:
    """The record, trainer state and kept weights to go on from: `wanted` and none, if new."""
    if state_path(out).exists():
        saved, tensors = read_checkpoint(state_path(out))
        record = _continued(saved, wanted, out)
        _log.info("Resuming from step %d.", record.trained_steps)
        kept = {n.removeprefix(_KEPT): t for n, t in tensors.items() if n.startswith(_KEPT)}
        return record, tensors, kept
    if out.exists():
        saved = read_record(out)
        if _continued(saved, wanted, out).finished:
            _log.info("%s already holds all %d steps.", out, saved.trained_steps)
            return saved, {}, {}
        if saved.finished:
            raise DGWError(
                f"{out} is a finished run, and it cannot be lengthened without "
                f"{state_path(out).name}. Choose another --out, or replace it with --force."
            )
    _log.info("Found no state to resume beside %s; starting afresh.", out)
    return wanted, {}, {}


def _continued(saved: Record, wanted: Record, out: Path) -> Record:
    """`saved` with the wanted length, if it is otherwise the same run."""
    steps = wanted.config.steps
    longer = steps != saved.config.steps and steps >= saved.trained_steps
    changes = [
        f"{key} was {old} and is now {new}"
        for key, (old, new) in wanted.config.changes_from(saved.config).items()
        if not (longer and key in _SCHEDULE)
    ]
    if saved.fingerprint != wanted.fingerprint:
        changes.insert(0, f"the data was {saved.data.name} with another fingerprint")
    if changes:
        raise DGWError(
            f"Cannot resume {out}: {'; '.join(changes[:4])}. "
            "Repeat the original settings, or start again with --force in place of --resume."
        )
    if longer:
        _log.info("Training to step %d on the schedule that the run began with.", steps)
    # The same images may have moved, and the checkpoint should find them where they are now.
    return replace(
        saved,
        config=replace(saved.config, steps=steps),
        data=wanted.data,
        class_names=wanted.class_names,
        bias_names=wanted.bias_names,
        aligned_bias=wanted.aligned_bias,
    )
