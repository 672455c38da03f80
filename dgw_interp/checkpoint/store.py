"""Reading and writing checkpoints: one safetensors file, with its record as metadata."""

import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from dgw_interp.checkpoint.budget import Outgrown, parameter_budget
from dgw_interp.checkpoint.record import FORMAT_VERSION, Record
from dgw_interp.config.base import BackboneId
from dgw_interp.errors import DGWError
from dgw_interp.files import write
from dgw_interp.methods.base import Method, Task
from dgw_interp.methods.registry import build_method
from dgw_interp.migrations.backbones import settings_used
from dgw_interp.migrations.checkpoints import upgraded_weights
from dgw_interp.nn.backbones import Backbone
from dgw_interp.nn.pretrained import hub
from dgw_interp.nn.pretrained.colours import Colours

KEY = "dgw_interp"
SAMPLE_WEIGHTS = "sample_weights"
MAX_METADATA_BYTES = 32 << 20
_SPARE = 1 << 24
"""Parameters that building may make and then drop, as with a classifier's own head."""

_IMPORT = "Convert the DGW authors' files with `dgw-interp import`"
_OWN = "analyse a model of your own with --model file.py:function"


def state_path(checkpoint: Path) -> Path:
    """Where the state for `--resume` lives."""
    return checkpoint.with_name(checkpoint.name + ".resume")


def write_checkpoint(
    path: Path, record: Record, tensors: Mapping[str, Tensor], **notes: str
) -> Path:
    """Write the file atomically. `notes` are further metadata."""
    values = record.to_dict() | {"format_version": FORMAT_VERSION}
    metadata = json.dumps(values, separators=(",", ":"), allow_nan=False)
    stored = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    content = save(stored, {KEY: metadata, **notes})
    if int.from_bytes(content[:8], "little") > MAX_METADATA_BYTES:
        raise DGWError(
            f"The history in {path} would pass the limit of 32 MiB of metadata. Any earlier file "
            "there is unchanged. Train again with a larger eval_every."
        )
    return write(path, content)


def snapshot(method: Method, *, sample_weights: bool = True) -> dict[str, Tensor]:
    """A copy of the tensors that a checkpoint of `method` holds."""
    tensors = dict(method.state_dict())
    if sample_weights and (weights := method.sample_weights()) is not None:
        tensors[SAMPLE_WEIGHTS] = weights
    return {name: tensor.detach().to("cpu", copy=True) for name, tensor in tensors.items()}


def _check_header(path: Path) -> None:
    if path.is_dir():
        raise DGWError(f"{path} is a folder. Name a .safetensors file in it. {_IMPORT}.")
    try:
        with path.open("rb") as file:
            start = file.read(9)
    except OSError as error:
        raise DGWError(
            f"Cannot open the checkpoint {path}: {error.strerror}. "
            "Check the path, or make one with `dgw-interp train`."
        ) from error
    if len(start) == 9 and start[8:] != b"{":
        pickled = start.startswith((b"PK", b"\x80"))
        kind = "a PyTorch pickle, which is never run" if pickled else "not a checkpoint"
        raise DGWError(f"{path} is {kind}. {_IMPORT}, or {_OWN}.")
    if int.from_bytes(start[:8], "little") > MAX_METADATA_BYTES:
        raise DGWError(
            f"{path} is damaged, or its metadata is over the limit of 32 MiB. "
            "Restore it from a copy, or train again with a larger eval_every."
        )


@contextmanager
def _opened(path: Path) -> Iterator[tuple[Record, Any]]:
    _check_header(path)
    try:
        with safe_open(path, framework="pt") as file:
            metadata = (file.metadata() or {}).get(KEY)
            if metadata is None:
                raise DGWError(f"It was not written by dgw-interp. Instead, {_OWN}.")
            yield Record.from_json(metadata), file
    except SafetensorError as error:
        raise DGWError(
            f"The checkpoint {path} is truncated or damaged ({error}). "
            "Copy it again, or train again."
        ) from error
    except DGWError as error:
        raise DGWError(f"Cannot open the checkpoint {path}. {error}") from error


def read_record(path: Path) -> Record:
    """What a checkpoint says about itself, without reading its weights."""
    with _opened(path) as (record, _):
        return record


def read_checkpoint(path: Path) -> tuple[Record, dict[str, Tensor]]:
    """A checkpoint's record and tensors."""
    with _opened(path) as (record, file):
        return record, {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118


def restore(record: Record, weights: Mapping[str, Tensor], origin: Path) -> Method:
    """The method that `record` describes, with these weights, in evaluation mode."""
    weights = upgraded_weights(record.config, weights)
    task = replace(record.task, opened=_backbone(record, origin))
    try:
        with parameter_budget(sum(tensor.numel() for tensor in weights.values()) + _SPARE):
            method = _build(record, task, origin)
    except (Outgrown, RuntimeError):
        # A few bytes of metadata can describe a huge model. The meta device gives its shapes
        # without allocating it, but takes seconds to start, so it serves only here.
        with torch.device("meta"):
            _check_shapes(_build(record, task, origin), record, weights, origin)
        method = _build(record, task, origin)
    _check_shapes(method, record, weights, origin)
    for name, tensor in weights.items():
        if not tensor.double().isfinite().all():
            raise DGWError(f"{name} in {origin} is not finite. Use an earlier checkpoint.")
    method.load_state_dict(weights)
    return method.eval()


def _backbone(record: Record, origin: Path) -> Backbone | None:
    """The frozen backbone that a checkpoint names, with the very weights that it trained on."""
    if record.backbone is None:
        return None
    name = os.environ.get("DGW_INTERP_BACKBONE") or record.backbone.name
    remedy = "To use a copy in another folder, set DGW_INTERP_BACKBONE to that folder."
    try:
        backbone = Backbone(name, record.config.input_size)
    except DGWError as error:
        raise DGWError(f"{origin} needs its backbone. {error} {remedy}") from error
    if backbone.sha256 != record.backbone.sha256:
        raise DGWError(
            f"The weights of {backbone.name} are not those that {origin} was trained on: their "
            f"hash begins {backbone.sha256[:12]}, not {record.backbone.sha256[:12]}. Restore the "
            f"original weights, or train again. {remedy}"
        )
    return as_trained(backbone, record.backbone)


def as_trained(backbone: Backbone, trained: BackboneId) -> Backbone:
    """With the normalisation of its training, whatever its processor says now."""
    if not trained.mean:
        found = hub.find(backbone.name, weights=False)
        if found.folder:
            found = replace(found, processor=settings_used(found.folder, hub.read_settings))
        backbone.use(Colours(found.mean, found.std))
    elif {len(trained.mean), len(trained.std)} <= {1, 3} and min(trained.std) > 0:
        backbone.use(Colours(trained.mean, trained.std, trained.bgr))
    else:
        raise DGWError("The checkpoint is damaged: its backbone's normalisation cannot be used.")
    return backbone


def _build(record: Record, task: Task, origin: Path) -> Method:
    try:
        with torch.random.fork_rng(devices=[]):
            return build_method(record.config, task)
    except DGWError as error:
        raise DGWError(f"Cannot build the model in {origin}. {error}") from error


def _check_shapes(
    method: Method, record: Record, weights: Mapping[str, Tensor], origin: Path
) -> None:
    wanted = {name: tuple(tensor.shape) for name, tensor in method.state_dict().items()}
    found = {name: tuple(tensor.shape) for name, tensor in weights.items()}
    for name in wanted | found:
        if wanted.get(name) != found.get(name):
            raise DGWError(
                f"The weights in {origin} do not fit {record.config.label} with the encoder "
                f"{record.config.encoder}, {len(record.class_names)} classes and "
                f"{record.image_size[0]} x {record.image_size[1]} images: {name} is "
                f"{found.get(name, 'absent')} but should be {wanted.get(name, 'absent')}. "
                "Check the file, and that the data or plug-in is the one it was trained with."
            )
