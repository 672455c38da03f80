"""Vanilla: plain cross-entropy, with no debiasing."""

from torch import Tensor
from torch.nn.functional import cross_entropy

from dgw_interp.methods.base import Batch, Method


class Vanilla(Method):
    """One encoder and a linear head."""

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        return {"loss": cross_entropy(self.logits(batch.images), batch.labels)}
