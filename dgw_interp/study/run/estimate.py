"""How long the rest of a run will take, from a few timed steps."""

import time
from collections.abc import Callable
from dataclasses import dataclass

import torch

from dgw_interp.config.base import Config
from dgw_interp.data import Dataset
from dgw_interp.training.process import training_numerics
from dgw_interp.training.selection import predict
from dgw_interp.training.trainer import Trainer

_SECONDS = 0.25
_SCORED = 256


@dataclass(frozen=True)
class Pace:
    """Seconds for a step before and after swapping starts, and for an evaluation."""

    early: float
    late: float
    evaluation: float

    def seconds(self, config: Config, reached: int) -> float:
        """The time from step `reached` to the end."""
        left = config.steps - reached
        early = min(left, max(0, getattr(config, "swap_start", 0) - reached))
        evaluations = -(-config.steps // config.eval_every) - reached // config.eval_every
        return early * self.early + (left - early) * self.late + evaluations * self.evaluation


def _timed(work: Callable[[], object]) -> float:
    """The mean time of a call. The first, which may compile and allocate, does not count."""
    work()
    calls, began = 0, time.perf_counter()
    while not calls or (calls < 50 and time.perf_counter() - began < _SECONDS):
        work()
        calls += 1
    return (time.perf_counter() - began) / calls


def pace(config: Config, data: Dataset, device: torch.device) -> Pace:
    """Time a throwaway model of this config."""
    with training_numerics(device):
        trainer = Trainer(config, data.train, device, data.validation)

        def step(number: int) -> float:
            return _timed(lambda: trainer.step(number)["loss"].item())

        early = step(1)
        late = step(config.steps) if hasattr(config, "swap_start") else early
        sample = data.test.sample(_SCORED)
        each = _timed(lambda: predict(trainer.method, sample, device)) / len(sample)
    sizes = (len(data.validation), len(data.test))
    return Pace(early, late, each * sum(min(size, config.eval_limit or size) for size in sizes))
