"""A plug-in whose method halts, crashes or raises on cue."""

import os
import signal
import socket
from dataclasses import dataclass
from pathlib import Path

from dgw_interp.config.base import Config
from dgw_interp.methods.registry import register_method
from dgw_interp.methods.vanilla import Vanilla

HALT_AT = 13


@dataclass(frozen=True, kw_only=True)
class TroubledConfig(Config):
    trouble: str = "halt"


def halt(marker):
    """Write this process's id, and wait for a signal."""
    reader, writer = socket.socketpair()
    with reader, writer:
        writer.setblocking(False)
        signal.set_wakeup_fd(writer.fileno())
        marker.with_suffix(".new").write_text(str(os.getpid()))
        marker.with_suffix(".new").rename(marker)
        reader.recv(1)
        signal.set_wakeup_fd(-1)


class Troubled(Vanilla):
    config_type = TroubledConfig

    def losses(self, batch):
        if batch.step == HALT_AT and self.config.trouble == "raise":
            raise KeyError("mislaid")
        if batch.step == HALT_AT and self.config.trouble == "crash":
            os.kill(os.getpid(), signal.SIGKILL)
        if (folder := os.environ.get("HALT_IN")) and self.config.seed == 1:
            with Path(folder, "steps").open("a") as steps:
                print(batch.step, file=steps)
            if batch.step == HALT_AT and not Path(folder, "halted").exists():
                halt(Path(folder, "halted"))
        return super().losses(batch)


register_method("troubled", Troubled)
