"""Checkpoints and resume states of earlier formats."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Annotated, Any, Literal

import torch
from pydantic import PlainValidator
from torch import Tensor

from dgw_interp.config.base import Config
from dgw_interp.config.data import DataSpec
from dgw_interp.config.selection import PAIRED
from dgw_interp.migrations import readings
from dgw_interp.validation import Problem, checked


@dataclass(frozen=True)
class _Format1:
    data: Annotated[DataSpec, PlainValidator(DataSpec.from_dict)]
    selection: Literal["validation", "last", "oracle"]
    bias_names: tuple[str, ...]


def rule_of_format_1(selection: str) -> str:
    """The rule that a `selection` stood for."""
    return PAIRED if selection == "validation" else selection


def upgraded_record(
    values: dict[str, Any], usage_of: Callable[..., Any], say: Callable[[Problem], str]
) -> dict[str, Any]:
    """Add what older formats implied. `usage_of` is that of the run's config."""
    values = values | {"data": readings.upgraded(values.get("data"), values["format_version"])}
    if values["format_version"] > 1:
        return values
    old: _Format1 = checked(_Format1, values, say)
    rule = rule_of_format_1(old.selection)
    faces = old.data.name.startswith("bffhq") and bool(old.bias_names)
    return values | {
        "rule": rule,
        "usage": usage_of(rule, labelled=bool(old.bias_names)),
        "headline": "conflicting_accuracy" if faces else "accuracy",
    }


def upgraded_settings(config: dict[str, Any]) -> dict[str, Any]:
    """Patch DGW once had a single look, and always read the object against the background."""
    if (config["method"], config.get("tokens")) != ("dgw", "patch") or "looks" in config:
        return config
    return config | {"looks": 1, "reads": "object", "cue": "background"}


def upgraded_weights(config: Config, weights: Mapping[str, Tensor]) -> Mapping[str, Tensor]:
    """Format 1 kept Inception's side head, which was never trained."""
    if "inception_v3" not in (config.encoder, getattr(config, "bias_encoder", "")):
        return weights
    return {name: tensor for name, tensor in weights.items() if ".AuxLogits." not in name}


def upgraded_state(
    version: int, tensors: dict[str, Tensor], checkpoint_hash: Tensor | None
) -> dict[str, Tensor]:
    """A resume state as format 2 holds it. `checkpoint_hash` is that of the file beside it."""
    if version > 1:
        return tensors
    added: dict[str, Tensor] = {}
    moments: dict[str, Any] = {}
    for path in tensors:  # It knew only Adam.
        if path.startswith("adam/"):
            _, key, name = path.split("/", 2)
            moments.setdefault(name, {})[key] = {"tensor named": path}
    if moments:
        layout = json.dumps({"state": moments, "groups": []}).encode()
        added["optimiser/layout"] = torch.frombuffer(bytearray(layout), dtype=torch.uint8)
    # It marked nothing, but only a forced run has a checkpoint before it keeps weights.
    if checkpoint_hash is not None and not any(name.startswith("kept/") for name in tensors):
        added["replaces"] = checkpoint_hash
    return added | tensors


def began_without_groups(method: str, state: Mapping[str, Tensor]) -> bool:
    """Whether this is the state of an AFR run that held out single images, not whole groups."""
    return method == "afr" and bool(state) and "method/by_group" not in state
