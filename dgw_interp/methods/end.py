"""EnD (Tartaglione et al. 2021): a regulariser on the features' cosines, from bias labels."""

from jaxtyping import Float, Int64
from torch import Tensor
from torch.nn.functional import cross_entropy, normalize

from dgw_interp.config.baselines import EnDConfig
from dgw_interp.methods.base import Batch, Method

Labels = Int64[Tensor, " batch"]


def regularisers(
    features: Float[Tensor, "batch width"], labels: Labels, bias: Labels
) -> tuple[Tensor, Tensor]:
    """The disentangling and the entangling term. One that has no pairs in the batch is 0."""
    unit = normalize(features, dim=1)
    same_bias = (bias[:, None] == bias).to(unit.dtype)
    sizes = same_bias.sum(dim=1)
    # Each row gets its bias group's sum of cosines over ordered pairs of distinct samples.
    totals = (same_bias @ unit).square().sum(dim=1) - same_bias @ unit.square().sum(dim=1)
    orthogonal = (totals.abs() * (sizes > 1) / sizes).sum() / (sizes - 1).sum().clamp(min=1)

    crossing = (labels[:, None] == labels) * (1 - same_bias)
    pairs = crossing.sum()
    parallel = (pairs - (crossing @ unit * unit).sum()) / (2 * pairs.clamp(min=1))
    return orthogonal, parallel


class EnD(Method):
    """One encoder and a linear head. Features are normalised only inside the regulariser."""

    config: EnDConfig
    config_type = EnDConfig
    bias_label_splits = ("train",)

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        assert batch.bias is not None
        features = self.encode(batch.images)
        error = cross_entropy(self.heads["intrinsic"](features), batch.labels)
        orthogonal, parallel = regularisers(features, batch.labels, batch.bias)
        loss = error.add(orthogonal, alpha=self.config.alpha).add(parallel, alpha=self.config.beta)
        return {"loss": loss, "orthogonal": orthogonal, "parallel": parallel}
