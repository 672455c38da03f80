"""Writing a repaired model: a checkpoint if it came from one, and else its own state dict."""

import json
from collections.abc import Iterable
from dataclasses import replace
from os import PathLike
from pathlib import Path

from safetensors.torch import save
from torch import Tensor

from dgw_interp import files
from dgw_interp.checkpoint.record import Record
from dgw_interp.checkpoint.store import write_checkpoint
from dgw_interp.errors import DGWError
from dgw_interp.models.base import Subject
from dgw_interp.models.load.settings import BUILT, SETTINGS
from dgw_interp.models.seen import FIELD_KEYS
from dgw_interp.models.user import Wrapped
from dgw_interp.outputs import check_file


def check_target(out: str | PathLike[str], inputs: Iterable[Path] = (), *, force: bool) -> Path:
    """The file to write, refused before any work is done if it would not do."""
    if Path(out).suffix != ".safetensors":
        raise DGWError(f"--out {out} must name a file that ends in .safetensors.")
    return check_file(out, inputs, force=force)


def repaired_record(record: Record | None, source: str) -> Record | None:
    """A checkpoint's record without its scores, which were those of other weights."""
    if record is None:
        return None
    usage = record.usage
    if source == "bias labels" and usage.training_bias_labels is not None:
        splits = tuple(dict.fromkeys(("train", *usage.training_bias_labels)))
        usage = replace(usage, training_bias_labels=splits)  # type: ignore[arg-type]
    return replace(record, history=(), usage=usage)


def write(subject: Subject, class_names: tuple[str, ...], path: Path) -> Path:
    """Write the subject's weights atomically."""
    state = subject.module.state_dict()
    if other := next((key for key, value in state.items() if not isinstance(value, Tensor)), None):
        raise DGWError(
            f"{other} in the state dict of {subject.name} is not a tensor, which safetensors "
            "cannot hold. Call repair from Python, and save `.subject.module` in your own way."
        )
    # Copies, since safetensors refuses weights that are tied together.
    tensors = {key: value.detach().cpu().contiguous().clone() for key, value in state.items()}
    field = {FIELD_KEYS: " ".join(sorted(subject.field_keys))} if subject.field_keys else {}
    if subject.record is not None:
        return write_checkpoint(path, subject.record, tensors, **field)
    assert isinstance(subject, Wrapped)
    names = subject.label.names if subject.label and subject.label.target else class_names
    notes = {"class_names": names, SETTINGS: subject.settings()}
    notes[BUILT] = getattr(subject.module, BUILT, {})
    metadata = {key: json.dumps(files.plain(value)) for key, value in notes.items()}
    return files.write(path, save(tensors, {"format": "pt", **metadata, **field}))
