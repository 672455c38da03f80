"""GroupDRO (Sagawa et al. 2020): minimise the loss of the worst group."""

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from dgw_interp.config.groups import GroupDROConfig
from dgw_interp.data.split import Split
from dgw_interp.methods.base import Batch
from dgw_interp.methods.resample import Resample, group_numbers
from dgw_interp.nn.groups import RobustLoss


class GroupDRO(Resample):
    """Group-balanced batches, with more weight on the groups whose loss stays high."""

    config: GroupDROConfig
    config_type = GroupDROConfig

    def prepare(self, train: Split) -> None:
        config = self.config
        members = torch.from_numpy(group_numbers(train, config.groups))
        self.robust = RobustLoss(len(train), int(members.max()) + 1, config.eta, config.adjustment)
        self.robust.assign(members)

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        losses = cross_entropy(self.logits(batch.images), batch.labels, reduction="none")
        return {
            "loss": self.robust(losses, batch.index),
            "largest_q": self.robust.log_q.max().exp(),
        }
