"""Adjust: logit correction (Liu et al. 2023) and resampling, from a guesser of local appearance."""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from dgw_interp.config.adjust import AdjustConfig
from dgw_interp.data.split import Split
from dgw_interp.methods.auxiliary import Auxiliary
from dgw_interp.methods.base import Batch, Descend, Images, Method
from dgw_interp.methods.samplers import Weighted
from dgw_interp.methods.stages import Stage, Terms, Work
from dgw_interp.nn.appearance import LocalGuesser, restyle, shifted
from dgw_interp.nn.losses import generalised

_GUESSER_LR = 0.02


class Adjust(Method):
    """A guesser learns what colour and texture say of the class, and is then fixed.

    The network draws more often the images that the guesser gets wrong, and trains with the
    guesser's log-probabilities added to its logits, so that repeating them earns less.
    """

    config: AdjustConfig
    config_type = AdjustConfig
    on_backbone = None
    offsets: Tensor
    chances: Tensor

    def prepare(self, train: Split) -> None:
        self.guesser = Auxiliary(LocalGuesser(self.task.classes))
        self.register_buffer(
            "offsets", torch.zeros(len(train), self.task.classes), persistent=False
        )
        self.register_buffer("chances", torch.ones(len(train)), persistent=False)

    def make_stages(self, train: Split) -> list[Stage]:
        config = self.config
        first, last = config.first_steps, config.evaluated_steps
        before = config.steps - first - last
        guess = Stage(
            "guess",
            first,
            parts=[self.guesser],
            step=self._step,
            optimiser=lambda groups: torch.optim.Adam(groups, _GUESSER_LR),
            rate_factor=lambda step: 1 - (step - 1) / first,
            eval_every=first,
            end=self._correct,
        )
        shared: dict[str, Any] = {"parts": [self.encoders, self.heads]}
        shared["sampler"] = Weighted(lambda: self.chances)
        finish = Stage("finish", rate_factor=lambda n: config.rate_factor(before + n), **shared)
        bulk = [Stage("train", before, eval_every=before, **shared)] if before else []
        return [guess, *bulk, finish]

    def _step(self, batch: Batch, descend: Descend) -> Terms:
        losses = cross_entropy(self.guesser(batch.images), batch.labels, reduction="none")
        descend(loss := generalised(losses, self.config.q).mean())
        return {"loss": loss}

    def _correct(self, work: Work) -> None:
        config, labels = self.config, torch.tensor(work.split().labels, device=work.device)
        logs = (work.outputs(self.guesser).softmax(dim=1) + config.floor).log()
        self.offsets.copy_(config.offset * logs)
        self.chances.copy_((-config.power * logs.gather(1, labels[:, None])[:, 0]).softmax(dim=0))

    def infer_groups(self, images: Images, labels: Tensor) -> Tensor:
        return self.guesser(images).argmax(dim=1)

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        images = shifted(batch.images, self.config.shift, batch.rng)
        images = restyle(images, batch.rng) if self.config.restyle else images
        logits = self.logits(images) + self.offsets[batch.index]
        return {"loss": cross_entropy(logits, batch.labels)}
