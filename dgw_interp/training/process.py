"""Process-wide state that a run borrows and gives back."""

import ctypes
import platform
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from dgw_interp.devices import flushing_denormals

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


@contextmanager
def training_numerics(device: torch.device) -> Iterator[None]:
    """Flush denormals, and leave the caller's random numbers as they were."""
    cuda = [device] if device.type == "cuda" else []
    with flushing_denormals(), torch.random.fork_rng(devices=cuda):
        yield


def keep_freed_memory() -> None:
    """Stop glibc from returning each step's buffers to the kernel, only to fault them in again.

    This cannot be undone, so only programs call it, never the library on a caller's behalf.
    """
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        mallopt(_M_TRIM_THRESHOLD, 512 << 20)


@contextmanager
def deferred_signals() -> Iterator[list[int]]:
    """Collect the first Ctrl-C or SIGTERM in a list, so the step can end and be saved.

    A second one acts at once.
    """
    received: list[int] = []
    if threading.current_thread() is not threading.main_thread():
        yield received
        return
    earlier = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}

    def put_back() -> None:
        for number, handler in earlier.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)

    def defer(number: int, _: object) -> None:
        received.append(number)
        put_back()

    for number in earlier:
        signal.signal(number, defer)
    try:
        yield received
    finally:
        put_back()
