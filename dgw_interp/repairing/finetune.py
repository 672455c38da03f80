"""Training the last stages of a copy of a model, or all of it, against a shortcut."""

import copy
import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy
from torch.nn.modules.batchnorm import _BatchNorm
from torch.nn.modules.dropout import _DropoutNd

from dgw_interp.data.split import Images
from dgw_interp.errors import DGWError
from dgw_interp.inference.precision import is_faster
from dgw_interp.messages import note, occasional_notes
from dgw_interp.methods.samplers import Shuffled
from dgw_interp.models.base import Subject
from dgw_interp.repairing.examples import Examples
from dgw_interp.repairing.frozen import FrozenPart
from dgw_interp.training.batches import seed_torch
from dgw_interp.training.process import training_numerics

SMALL_MODEL = 1_000_000
"""A model with fewer weights can learn anew in a minute. A larger one has much to lose."""
_WARM_UP = 0.05
_LAST_STAGES = 0.4
"""The share of the stages that train: two of a ResNet's five, or five of a ViT's twelve blocks."""
_RELATIVE_RATE = 0.0025
"""Adam moves each weight by about its learning rate, so that is set by the size of the weights,
which differs tenfold between recipes of training."""
_EPOCHS = 2


def is_small(subject: Subject) -> bool:
    """Whether it is cheap and safe to train for long at a high learning rate."""
    return sum(parameter.numel() for parameter in subject.module.parameters()) < SMALL_MODEL


def has_stages(subject: Subject) -> bool:
    """Whether some stages can train while others stay as they are."""
    return len(subject.blocks) > 2 and not _on_backbone(subject)


def _on_backbone(subject: Subject) -> bool:
    """Its checkpoint only names a frozen backbone, and could not hold a changed one."""
    return subject.record is not None and subject.record.backbone is not None


def finetuned(
    subject: Subject,
    examples: Examples,
    layers: str,
    steps: int | None,
    lr: float | None,
    seed: int,
) -> Subject:
    """A trained copy. Its precision, training flags and frozen weights are the original's."""
    small, twin = is_small(subject), copy.deepcopy(subject, {id(subject.record): subject.record})
    batch = min(64 if small else 32, len(examples))
    steps = steps or (1500 if small else int(np.clip(_EPOCHS * len(examples) // batch, 100, 1500)))
    with training_numerics(twin.device), _restored(twin, subject), torch.enable_grad():
        seed_torch(seed, twin.device)
        weights, logits = (_all if layers == "all" else _last_stages)(twin, len(examples))
        if not weights:
            raise DGWError(
                f"{subject.name} has no weights to train. Pass the nn.Module that holds them."
            )
        if lr is None and layers == "stages":
            sizes = (weight.detach().square().mean() for weight in weights if weight.ndim > 1)
            lr = _RELATIVE_RATE * float(torch.stack(list(sizes)).median().sqrt())
        fused = twin.device.type in ("cpu", "cuda")
        optimiser = torch.optim.Adam(weights, lr or (5e-3 if small else 1e-4), fused=fused or None)
        rounded = not small and subject.precision != "float32" and is_faster(twin.device)
        draw, rng = Shuffled(np.arange(len(examples))), np.random.default_rng(seed)
        which = "every layer" if layers == "all" else "the last stages"
        note(f"Fine-tuning {which} for {steps:,} steps")
        for step in _scheduled(optimiser, steps):
            rows = draw(step, batch, lambda epoch: np.random.default_rng([seed, epoch])).numpy()
            with (
                torch.autocast(twin.device.type, torch.bfloat16) if rounded else torch.enable_grad()
            ):
                found = logits(rows, partial(examples.images, rows, rng))
            loss = _loss(found.float(), examples, rows)
            if (step % 50 == 0 or step == steps) and not loss.isfinite():
                raise DGWError(
                    f"Fine-tuning {subject.name} diverged by step {step}. Pass a lower --lr."
                )
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
    return twin


Logits = Callable[[np.ndarray, Callable[[], Images]], Tensor]


def _all(twin: Subject, count: int) -> tuple[list[Tensor], Logits]:
    """Only norms and dropout are put in training mode, where many models return other outputs."""
    for part in twin.module.modules():
        if isinstance(part, _BatchNorm | _DropoutNd):
            part.train()
    weights = [weight for weight in twin.module.parameters() if weight.is_floating_point()]
    if _on_backbone(twin):
        weights = [weight for weight in weights if weight.requires_grad]
    return (
        [weight.requires_grad_(True) for weight in weights],
        lambda _, read: twin.logits(twin.pixels(read())),
    )


def _last_stages(twin: Subject, count: int) -> tuple[list[Tensor], Logits]:
    """Batch norms keep their statistics, since crops are not like the images that will be seen."""
    blocks, module = twin.blocks, twin.module.requires_grad_(False)
    trained = blocks[-max(1, round(_LAST_STAGES * len(blocks))) :]
    parts = nn.ModuleList(module.get_submodule(name) for one in trained for name in one.layers)
    first, cut = (module.get_submodule(block.name) for block in (blocks[0], trained[0]))
    weights = [weight for weight in parts.parameters() if weight.is_floating_point()]
    return [w.requires_grad_(True) for w in weights], FrozenPart(twin, first, cut, count).logits


def _loss(logits: Tensor, examples: Examples, rows: np.ndarray) -> Tensor:
    offsets, targets, shares = (
        values[rows].to(logits.device)
        for values in (examples.offsets, examples.targets, examples.weights)
    )
    return cross_entropy(logits + offsets, targets, reduction="none") @ shares / shares.sum()


def _scheduled(optimiser: torch.optim.Optimizer, steps: int) -> Iterator[int]:
    """The steps, with the rate warmed up and then lowered along a cosine, and with progress."""
    (group,), start, say = optimiser.param_groups, time.monotonic(), occasional_notes()
    highest = group["lr"]
    for step in range(1, steps + 1):
        done = step / (steps + 1)
        group["lr"] = highest * min(done / _WARM_UP, (1 + math.cos(math.pi * done)) / 2)
        yield step
        left = (time.monotonic() - start) * (steps - step) / step
        say(f"Fine-tuning: step {step:,} of {steps:,}, about {left:,.0f} s left")


@contextmanager
def _restored(twin: Subject, original: Subject) -> Iterator[None]:
    """The copy in float32 and evaluation mode, and afterwards as the original is."""
    twin.module.float()
    with twin.evaluating():
        yield
    twin.module.zero_grad()
    tensors = ([*one.module.parameters(), *one.module.buffers()] for one in (twin, original))
    for new, old in zip(*tensors, strict=True):
        new.data = new.data.to(old.dtype)
        new.requires_grad_(old.requires_grad)
