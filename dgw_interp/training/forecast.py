"""Telling the user, early in a run, where it trains and how long it will take."""

import logging
import time

import torch
from torch import Tensor

from dgw_interp.config.base import Config
from dgw_interp.data import Dataset
from dgw_interp.errors import warn
from dgw_interp.training.stages import Span

_log = logging.getLogger("dgw_interp")
_SECONDS, _STEPS = 3, 100
"""Timing ends at whichever comes first."""
_SLOW_START, _NOTABLE, _HOUR = 15, 60, 3600


def duration(seconds: float) -> str:
    """A length of time, no more exactly than an estimate deserves."""
    for unit, size, limit in (("second", 1, 90), ("minute", 60, 90), ("hour", _HOUR, 200)):
        if (count := max(1, round(seconds / size))) < limit:
            return f"{count} {unit}{'s' * (count > 1)}"
    return f"{round(seconds / _HOUR / 24):,} days"


def device_name(device: torch.device) -> str:
    """The device, as a user would recognise it."""
    if device.type == "cpu":
        threads = torch.get_num_threads()
        return f"the CPU ({threads} thread{'s' * (threads > 1)})"
    return (
        f"{device} ({torch.cuda.get_device_name(device)})" if device.type == "cuda" else str(device)
    )


class Forecast:
    """Times the first steps of a run, and of each later stage, and states the time left."""

    def __init__(self, config: Config, data: Dataset, device: torch.device, scored: int) -> None:
        self.config, self.stage = config, -1
        self.timing, self.stated, self.warned = True, False, False
        digits = data.family in ("cmnist", "cifar10c")
        self.photographs = not digits and max(data.train.images.shape[2:]) > 32
        # Scoring an image costs about a third of what training on it does.
        self.overhead = 1 + scored / 3 / (min(config.eval_every, config.steps) * config.batch_size)
        self.times: list[float] = []
        self.created = self.began = time.monotonic()
        _log.info("Training %s on %s.", config.label, device_name(device))

    def start(self) -> None:
        """A step begins."""
        self.began = time.monotonic()

    def stop(self, step: int, loss: Tensor, span: Span) -> None:
        """A step has ended. A stage's first may compile and allocate, so the next ones count."""
        if span.number != self.stage:
            self.stage, self.times, self.timing = span.number, [], True
        if not self.timing:
            return
        loss.item()  # Wait for the device.
        self.times.append(time.monotonic() - self.began)
        # A fit says nothing about the pace of other stages.
        left = (span.last if span.stage.fit else self.config.steps) - step
        timed = self.times[1:] or self.times
        seconds = sum(timed) / len(timed) * left * (1 if span.stage.fit else self.overhead)
        enough = sum(timed) >= _SECONDS or len(timed) >= min(_STEPS, span.last - step)
        if left and len(self.times) > 1 and enough:
            self.timing = False
            if not self.stated or seconds > _NOTABLE:
                self._say(f"about {duration(seconds)}", left, seconds)
        elif left and sum(self.times) > _SLOW_START and self.photographs:
            self._say(f"up to {duration(seconds)}, judging by the first step,", left, seconds)
        elif step == self.config.steps and not self.stated:
            _log.info("Training took about %s.", duration(time.monotonic() - self.created))

    def _say(self, expected: str, left: int, seconds: float) -> None:
        self.stated = True
        steps = f"{left:,} step{'s' * (left != 1)}"
        _log.info("Expected time: %s for the next %s.", expected, steps)
        slow = seconds > _HOUR and self.photographs and not self.config.package_setting("backbone")
        if slow and not self.warned:
            self.warned = True
            warn(
                f"This run will take about {duration(seconds)}. On photographs, a frozen "
                "pretrained backbone takes minutes: use --method dgw --tokens patch, or add "
                "--backbone facebook/dinov2-small."
            )
