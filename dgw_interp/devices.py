"""Choosing where tensors live."""

import torch

from dgw_interp.errors import DGWError


def pick_device(name: str | torch.device = "auto") -> torch.device:
    """The named device, or for `auto` the first of CUDA, MPS and the CPU that is present."""
    present = {
        "cuda": torch.cuda.device_count() if torch.cuda.is_available() else 0,
        "mps": int(torch.backends.mps.is_available()),
        "cpu": 1,
    }
    if name == "auto":
        return torch.device(next(kind for kind, count in present.items() if count))
    kind, _, index = str(name).partition(":")
    if kind not in present or (index and not index.isdecimal()):
        raise DGWError(f"Unknown device {name!r}. Use --device auto, cpu, cuda, cuda:N or mps.")
    if int(index or 0) >= present[kind]:
        raise DGWError(
            f"Device {name} is not available: torch sees {present[kind]} {kind} device(s) here. "
            "Use --device cpu, or --device auto."
        )
    return torch.device(name)
