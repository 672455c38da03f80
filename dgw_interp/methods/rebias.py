"""ReBias (Bahng et al. 2020): make f independent of a network g that can see only the bias."""

from itertools import chain

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor
from torch.func import functional_call
from torch.nn.functional import cross_entropy

from dgw_interp.config.baselines import ReBiasConfig
from dgw_interp.data.split import Split
from dgw_interp.methods.base import Batch, Descend, Method

Features = Float[Tensor, "batch width"]
Kernel = Float[Tensor, "batch batch"]


def squared_distances(features: Features) -> Kernel:
    """Between every two rows."""
    centred = features - features.mean(dim=0)
    norms = centred.square().sum(dim=1)
    return torch.addmm(norms[:, None] + norms, centred, centred.T, alpha=-2).clamp(min=0)


def gaussian_kernel(features: Features, variance: Tensor | float) -> Kernel:
    """exp(-distance^2 / (2 variance)), with a zero diagonal."""
    off_diagonal = 1 - torch.eye(len(features), dtype=features.dtype, device=features.device)
    return (squared_distances(features) / (-2 * variance)).exp() * off_diagonal


def hsic(first: Kernel, second: Kernel) -> Tensor:
    """The unbiased estimator (Song et al. 2012), from kernels with zero diagonals."""
    n = len(first)
    rows, columns = first.sum(dim=1), second.sum(dim=1)
    means = rows.sum() * columns.sum() / ((n - 1) * (n - 2))
    return ((first * second).sum() + means - 2 * (rows @ columns) / (n - 2)) / (n * (n - 3))


class ReBias(Method):
    """The intrinsic branch is the paper's f, and the bias branch its g."""

    config: ReBiasConfig
    config_type = ReBiasConfig
    on_backbone = None
    branches = ("intrinsic", "bias")
    variances: Tensor
    """Each branch's sigma squared."""

    def prepare(self, train: Split) -> None:
        self.train_images = train.images
        self.register_buffer("variances", torch.full((2,), self.config.sigma**2), persistent=False)

    @torch.no_grad()
    def _measure_variances(self, rng: np.random.Generator) -> None:
        """Take the median squared distance within batches, over a quarter of an epoch."""
        size, total = self.config.batch_size, len(self.train_images)
        batches = rng.permutation(total)[: max(1, total // size // 4) * size].reshape(-1, size)
        rows, columns = torch.triu_indices(size, size, 1)
        for position, encoder in enumerate(self.encoders.values()):
            # Batch norm must use batch statistics, as it will in the steps, yet keep no record.
            scratch = {name: buffer.clone() for name, buffer in encoder.named_buffers()}
            distances = []
            for index in batches:
                images = torch.from_numpy(self.train_images[index]).to(self.variances) / 255
                features = functional_call(encoder, scratch, self.preprocess(images))
                distances.append(squared_distances(features).cpu()[rows, columns])
            self.variances[position] = torch.cat(distances).median().clamp(min=1e-12)

    def _descend(self, descend: Descend, loss: Tensor, branch: str) -> None:
        descend(loss, chain(self.encoders[branch].parameters(), self.heads[branch].parameters()))

    def step(self, batch: Batch, descend: Descend) -> dict[str, Tensor]:
        config = self.config
        epoch = len(self.train_images) // config.batch_size
        if not config.sigma and (batch.step - 1) % epoch == 0:
            self._measure_variances(batch.rng)
        # g's step leaves f as it was, so one pass through f serves both steps.
        f, g = self.features(batch.images).values()
        kernel = gaussian_kernel(f, self.variances[0])
        pulled = hsic(kernel.detach(), gaussian_kernel(g, self.variances[1]))
        bias = cross_entropy(self.heads["bias"](g), batch.labels) - config.lambda_g * pulled
        self._descend(descend, bias, "bias")

        with torch.no_grad():
            moved = gaussian_kernel(self.encode(batch.images, "bias"), self.variances[1])
        pushed = hsic(kernel, moved)
        loss = cross_entropy(self.heads["intrinsic"](f), batch.labels) + config.lambda_f * pushed
        self._descend(descend, loss, "intrinsic")
        return {"loss": loss, "bias": bias, "hsic": pushed}
