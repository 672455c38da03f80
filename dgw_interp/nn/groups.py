"""Losses and sampling chances over groups of images."""

import torch
from jaxtyping import Float, Int64
from torch import Tensor, nn

Members = Int64[Tensor, " sample"]
"""Each sample's group."""


def group_means(values: Tensor, members: Members, count: int) -> Float[Tensor, " group"]:
    """The mean of each group's values, and 0 for a group with none."""
    inside = members[:, None] == torch.arange(count, device=members.device)
    return (values[:, None] * inside).sum(dim=0) / inside.sum(dim=0).clamp(min=1)


class RobustLoss(nn.Module):
    """GroupDRO's loss: the groups' mean losses, under weights q that rise with those losses.

    All that it holds is training state, and is left out of checkpoints.
    """

    members: Tensor
    chances: Tensor
    """For `Weighted`: they draw each non-empty group equally often."""
    margins: Tensor
    log_q: Tensor

    def __init__(self, samples: int, count: int, eta: float, adjustment: float = 0.0) -> None:
        super().__init__()
        self.eta, self.adjustment = eta, adjustment
        self.register_buffer("members", torch.zeros(samples, dtype=torch.long), persistent=False)
        for name, size in {"chances": samples, "margins": count, "log_q": count}.items():
            self.register_buffer(name, torch.zeros(size), persistent=False)

    def assign(self, members: Members) -> None:
        """Set each training sample's group, and make q uniform over those that are not empty."""
        sizes = torch.bincount(members.cpu(), minlength=len(self.log_q))
        self.members.copy_(members)
        self.chances.copy_(1 / sizes[members.cpu()])
        self.margins.copy_(self.adjustment / sizes.clamp(min=1).sqrt())
        self.log_q.copy_(torch.where(sizes > 0, 0.0, -torch.inf).log_softmax(dim=0))

    def forward(self, losses: Float[Tensor, " batch"], index: Int64[Tensor, " batch"]) -> Tensor:
        """Update q by the losses of the samples at `index`, and then weight them by it."""
        means = group_means(losses, self.members[index], len(self.log_q))
        raised = self.log_q + self.eta * (means.detach() + self.margins)
        self.log_q.copy_(raised.log_softmax(dim=0))
        return (means * self.log_q.exp()).sum()
