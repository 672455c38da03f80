"""LfF (Nam et al. 2020): learn most from the samples on which a biased twin fails."""

from torch import Tensor
from torch.nn.functional import cross_entropy

from dgw_interp.config.baselines import LfFConfig
from dgw_interp.data.split import Split
from dgw_interp.methods.base import Batch, Method
from dgw_interp.nn.losses import RelativeDifficulty, generalised


class LfF(Method):
    """Two independent networks. The intrinsic one is the paper's D, and the bias one its B."""

    config: LfFConfig
    config_type = LfFConfig
    branches = ("intrinsic", "bias")

    def prepare(self, train: Split) -> None:
        self.difficulty = RelativeDifficulty(train.labels, self.config.loss_decay)

    def sample_weights(self) -> Tensor:
        return self.difficulty.all_weights()

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        intrinsic, bias = (
            cross_entropy(self.heads[branch](features), batch.labels, reduction="none")
            for branch, features in self.features(batch.images).items()
        )
        terms = {
            "intrinsic": (self.difficulty(batch.index, intrinsic, bias) * intrinsic).mean(),
            "bias": generalised(bias, self.config.q).mean(),
        }
        return {"loss": terms["intrinsic"] + terms["bias"], **terms}
