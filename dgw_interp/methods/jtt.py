"""JTT (Liu et al. 2021): train briefly, then train afresh with that network's errors repeated."""

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from dgw_interp.config.groups import JTTConfig
from dgw_interp.data.split import Split
from dgw_interp.methods.auxiliary import another_network
from dgw_interp.methods.base import Batch, Descend, Images, Method, Task
from dgw_interp.methods.samplers import Weighted
from dgw_interp.methods.stages import Stage, Terms, Work


class JTT(Method):
    """The errors come from one pass in evaluation mode, without augmentation."""

    config: JTTConfig
    config_type = JTTConfig
    errors: Tensor
    chances: Tensor

    def __init__(self, config: JTTConfig, task: Task) -> None:
        super().__init__(config, task)
        self.register_buffer("errors", torch.zeros(()))

    def prepare(self, train: Split) -> None:
        self.first = another_network(self)
        self.register_buffer("chances", torch.ones(len(train)), persistent=False)

    def make_stages(self, train: Split) -> list[Stage]:
        steps, own = self.config.first_steps, [self.encoders, self.heads]
        return [
            Stage("identify", steps, parts=[self.first], step=self._step, end=self._find_errors),
            Stage("upweight", parts=own, sampler=Weighted(lambda: self.chances)),
        ]

    def _first_logits(self, images: Images) -> Tensor:
        return self.first(self.preprocess(images))

    def _step(self, batch: Batch, descend: Descend) -> Terms:
        descend(loss := cross_entropy(self._first_logits(batch.images), batch.labels))
        return {"loss": loss}

    def _find_errors(self, work: Work) -> None:
        labels = torch.tensor(work.split().labels, device=work.device)
        wrong = work.outputs(self._first_logits).argmax(dim=1) != labels
        self.errors.copy_(wrong.sum())
        self.chances.copy_(torch.where(wrong, self.config.upweight, 1.0))

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        loss = cross_entropy(self.logits(batch.images), batch.labels)
        return {"loss": loss, "errors": self.errors}

    def caveats(self) -> list[str]:
        if self.errors:
            return []
        return [
            "JTT's first network got every training image right, so none was upweighted and this "
            f"is plain training. Set first_steps below {self.config.first_steps}."
        ]
