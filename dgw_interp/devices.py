"""Choosing where tensors live, and how the CPU treats them."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from dgw_interp.errors import DGWError, warn


def pick_device(name: str | torch.device = "auto") -> torch.device:
    """The named device, or for `auto` the first of CUDA, MPS and the CPU that is present."""
    present = {
        "cuda": torch.cuda.device_count() if torch.cuda.is_available() else 0,
        "mps": int(torch.backends.mps.is_available()),
        "cpu": 1,
    }
    if name == "auto":
        name = next(kind for kind, count in present.items() if count)
        if name == "cpu" and shutil.which("nvidia-smi"):
            cause = "cannot start its driver" if torch.version.cuda else "was built without CUDA"
            warn(
                f"Running on the CPU, although NVIDIA's driver is installed: this torch {cause}, "
                "or no GPU is visible. Check `nvidia-smi`, or pass --device cpu."
            )
    kind, _, index = str(name).partition(":")
    if kind not in present or (index and not index.isdecimal()):
        raise DGWError(f"Unknown device {name!r}. Use --device auto, cpu, cuda, cuda:N or mps.")
    if int(index or 0) >= present[kind]:
        raise DGWError(
            f"Device {name} is not available: torch sees {present[kind]} {kind} device(s) here. "
            "Use --device cpu, or --device auto."
        )
    if kind == "cuda":
        _try_out(torch.device(name))
    return torch.device(name)


def _try_out(device: torch.device) -> None:
    """torch counts a GPU that its build has no kernels for, and fails only at the first one."""
    try:
        torch.ones(1, device=device).add(1).item()
    except RuntimeError as error:
        raise DGWError(
            f"torch {torch.__version__} cannot run on {device} "
            f"({torch.cuda.get_device_name(device)}): {str(error).splitlines()[0]}. An older card, "
            "such as a V100 or P100, needs torch's CUDA 12.6 build. Or use --device cpu."
        ) from error


def memory_format(device: torch.device) -> torch.memory_format:
    """The layout for convolutions. Before torch 2.14, batch norm's backward pass on MPS is wrong
    for channels-last tensors (pytorch/pytorch#175189).
    """
    return torch.contiguous_format if device.type == "mps" else torch.channels_last


def precise(values: torch.Tensor) -> torch.Tensor:
    """In double precision, or in single on MPS, which lacks double."""
    return values.float() if values.device.type == "mps" else values.double()


def place(module: torch.nn.Module, device: torch.device) -> None:
    """Move a module to `device`, in a layout that is safe there."""
    module.to(device)
    if memory_format(device) == torch.contiguous_format:
        for parameter in module.parameters():
            parameter.data = parameter.data.contiguous()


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
