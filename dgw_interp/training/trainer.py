"""A method with its optimiser and batches: everything that one step changes."""

from collections.abc import Iterable, Iterator, Mapping

import torch
from torch import Tensor

from dgw_interp.config.base import Config
from dgw_interp.data.split import Split
from dgw_interp.methods.base import Task
from dgw_interp.methods.registry import build_method
from dgw_interp.training.batches import Batches, seed_torch


class Trainer:
    """Takes training steps. It neither evaluates nor saves."""

    def __init__(self, config: Config, train: Split, device: torch.device) -> None:
        self.config = config
        self.batches = Batches(train, config, device)
        seed_torch(config.seed, device)
        height, width = train.images.shape[2:]
        task = Task(classes=len(train.class_names), image_size=(height, width))
        self.method = build_method(config, task)
        self.method.prepare(train)
        self.method.to(device).train()
        self.optimiser = torch.optim.Adam(
            self.method.parameter_groups(),
            lr=config.lr,
            weight_decay=config.weight_decay,
            fused=device.type == "cpu" or None,
        )
        self._rates = [group["lr"] for group in self.optimiser.param_groups]
        self._parameters = dict(self.method.named_parameters())

    def step(self, step: int) -> dict[str, Tensor]:
        """Take `step`, counted from 1, and return its loss terms without waiting for the device."""
        factor = self.config.rate_factor(step)
        for group, rate in zip(self.optimiser.param_groups, self._rates, strict=True):
            group["lr"] = rate * factor
        terms = self.method.step(self.batches.at(step), self._descend)
        return {name: term.detach() for name, term in terms.items()}

    def _descend(self, loss: Tensor, only: Iterable[Tensor] | None = None) -> None:
        for parameter in self._parameters.values():
            parameter.grad = None
        loss.backward(inputs=None if only is None else list(only))
        self.optimiser.step()

    def _own_tensors(self) -> Iterator[tuple[str, Tensor]]:
        yield from self._parameters.items()
        yield from self.method.named_buffers()

    def state(self) -> dict[str, Tensor]:
        """Every tensor that later steps depend on."""
        state = {f"method/{name}": tensor for name, tensor in self._own_tensors()}
        for name, parameter in self._parameters.items():
            for key, tensor in self.optimiser.state.get(parameter, {}).items():
                state[f"adam/{key}/{name}"] = tensor
        return state

    @torch.no_grad()
    def load_state(self, state: Mapping[str, Tensor]) -> None:
        """Put back what `state` returned."""
        for name, tensor in self._own_tensors():
            tensor.copy_(state[f"method/{name}"])
        for name, parameter in self._parameters.items():
            if f"adam/step/{name}" in state:
                # Fused Adam walks raw memory, so moments must be laid out as their parameter is.
                self.optimiser.state[parameter] = {
                    key: torch.empty_like(parameter).copy_(state[f"adam/{key}/{name}"])
                    for key in ("exp_avg", "exp_avg_sq")
                } | {"step": state[f"adam/step/{name}"]}
