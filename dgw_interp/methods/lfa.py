"""LFA (Lee et al. 2021): disentangled features, augmented by swapping the bias half."""

from collections.abc import Mapping

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from dgw_interp.config.disentangled import LFAConfig
from dgw_interp.data.split import Split
from dgw_interp.devices import send
from dgw_interp.methods.base import Batch, Images, Method
from dgw_interp.nn.losses import RelativeDifficulty, generalised

Views = Float[Tensor, "view batch width"]
"""Joined features: the plain view first and, once swapping starts, the swapped view."""


class LFA(Method):
    """Both heads read both encoders, but each trains only its own."""

    config: LFAConfig
    config_type = LFAConfig
    branches = ("intrinsic", "bias")
    can_classify = True

    def make_head(self, branch: str) -> nn.Module:
        return nn.Linear(sum(self.widths.values()), self.task.classes)

    def classify(self, features: Mapping[str, Tensor], branch: str = "intrinsic") -> Tensor:
        """One head's logits from intrinsic and bias features, which may be of different images."""
        return self.heads[branch](torch.cat([features["intrinsic"], features["bias"]], dim=-1))

    def logits(self, images: Images, branch: str = "intrinsic") -> Tensor:
        return self.classify(self.features(images), branch)

    def prepare(self, train: Split) -> None:
        self.difficulty = RelativeDifficulty(train.labels, self.config.loss_decay)

    def sample_weights(self) -> Tensor:
        return self.difficulty.all_weights()

    def refine(
        self, views: Views, branch: str, rng: np.random.Generator
    ) -> tuple[Views, Tensor | None]:
        """What a head reads in training, and any penalty on it. DGW puts its workspaces here."""
        return views, None

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        return self.swap_losses(batch, self.features(batch.images))

    def swap_losses(self, batch: Batch, features: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """L_rel + lambda_swap * L_swap, with both views passing through each module together."""
        config = self.config
        orders = [np.arange(len(batch.labels))]
        if batch.step > config.swap_start:
            orders.append(batch.rng.permutation(len(batch.labels)))
        order = send(torch.from_numpy(np.stack(orders)), batch.labels.device)
        z_i = features["intrinsic"].expand(len(order), -1, -1)
        z_b = features["bias"].index_select(0, order.flatten()).unflatten(0, order.shape)

        errors, penalties = {}, []
        for branch, halves, labels in (
            ("intrinsic", [z_i, z_b.detach()], batch.labels.expand_as(order)),
            ("bias", [z_i.detach(), z_b], batch.labels[order]),
        ):
            views, penalty = self.refine(torch.cat(halves, dim=-1), branch, batch.rng)
            logits = self.heads[branch](views)
            errors[branch] = cross_entropy(logits.mT, labels, reduction="none")
            penalties += [] if penalty is None else [penalty]

        weights = self.difficulty(batch.index, errors["intrinsic"][0], errors["bias"][0])
        intrinsic = (weights * errors["intrinsic"]).mean(dim=1).unbind()
        bias = generalised(errors["bias"], config.q).mean(dim=1).unbind()
        terms = {"relative": intrinsic[0].add(bias[0], alpha=config.lambda_rel)}
        loss = terms["relative"]
        if len(order) > 1:
            terms["swap"] = intrinsic[1].add(bias[1], alpha=config.lambda_swap_bias)
            loss = loss.add(terms["swap"], alpha=config.lambda_swap)
        if penalties:
            terms["penalty"] = penalties[0] + penalties[1]
            loss = loss + terms["penalty"]
        return {"loss": loss, **terms}
