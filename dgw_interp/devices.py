"""Choosing where tensors live, and how the CPU treats them."""

from collections.abc import Iterator
from contextlib import contextmanager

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


def send(tensor: torch.Tensor, device: torch.device) -> torch.Tensor:
    """A CPU tensor on `device`, without waiting for it where that is safe.

    It is not on MPS, which may read the source after it has been freed (pytorch/pytorch#189690).
    """
    return tensor.to(device, non_blocking=device.type == "cuda")


@contextmanager
def flushing_denormals() -> Iterator[None]:
    """Adam's moments of dead units decay into denormals, on which a CPU is many times slower.

    Worker threads inherit the setting only when they start, so enter this before any torch work.
    """
    flushing = (torch.tensor(1e-30) * 1e-10).item() == 0
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(flushing)
