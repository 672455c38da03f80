"""Any PyTorch classifier as a subject."""

import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor, nn

from dgw_interp.errors import DGWError
from dgw_interp.subject.base import Branch, Pixels, Subject
from dgw_interp.subject.preprocessing import Channels, Preprocessing, Size, preprocessing_for
from dgw_interp.subject.recording import Call, find_layers, tensors_in, watch

Model = Subject | nn.Module | str | os.PathLike[str]
"""A subject, a module that takes images in [0, 1], or the path of a checkpoint."""


class ModelError(DGWError, RuntimeError):
    """A user's module raised an error of its own."""


class Wrapped(Subject):
    """A user's module with its preprocessing. Made by `wrap`."""

    def __init__(
        self,
        module: nn.Module,
        *,
        name: str,
        preprocess: Callable[[Tensor], Tensor],
        features: str | None,
        layers: tuple[str, ...] | None,
        class_names: tuple[str, ...] | None,
        probabilities: bool,
    ) -> None:
        self.module, self.name, self.class_names = module, name, class_names
        self._preprocess = preprocess
        own = not isinstance(preprocess, Preprocessing)
        self.preprocessing = "the caller's own function" if own else str(preprocess)
        self._features, self._layers, self._probabilities = features, layers, probabilities

    def _run(self, images: Tensor) -> Any:
        try:
            inputs = self._preprocess(images)
            weights = next((p for p in self.module.parameters() if p.is_floating_point()), None)
            if weights is not None and inputs.is_floating_point():
                inputs = inputs.to(weights.dtype)
            return self.module(inputs)
        except DGWError:
            raise
        except Exception as error:
            raise ModelError(
                f"{self.name} failed on a batch of shape {tuple(images.shape)}: "
                f"{type(error).__name__}: {error}\nIf it expects other input, say so with "
                "wrap(module, size=..., grey=True) or wrap(module, preprocess=...)."
            ) from error

    def _output(self, images: Tensor) -> Tensor:
        output = self._run(images)
        if isinstance(output, Mapping) and "logits" in output:
            output = output["logits"]
        found = tensors_in(getattr(output, "logits", output))
        if not found or found[0].shape[:1] != images.shape[:1]:
            raise DGWError(
                f"{self.name} did not return one row for each image. It must return a tensor, "
                "a tuple that begins with one, or an object with `logits`."
            )
        return found[0]

    def logits(self, images: Pixels, branch: str = "intrinsic") -> Float[Tensor, "batch classes"]:
        self.branch(branch)
        output = self._output(images)
        if output.shape[2:].numel() != 1:
            raise DGWError(
                f"{self.name} returns shape {tuple(output.shape)}, not one logit for each image "
                "and class. Pass the whole classifier, with its pooling and head."
            )
        output = output.reshape(len(output), -1)
        output = output.to(torch.promote_types(output.dtype, torch.float32))
        if output.shape[1] == 1:
            other = 1 - output if self._probabilities else torch.zeros_like(output)
            output = torch.cat([other, output], 1)
        if not self._probabilities:
            return output
        if output.min() < 0 or (output.sum(1) - 1).abs().max() > 0.02:
            raise DGWError(f"{self.name} does not return probabilities; drop probabilities=True.")
        return output.clamp_min(torch.finfo(output.dtype).tiny).log()

    def features(self, images: Pixels) -> dict[str, Float[Tensor, "batch width"]]:
        found = self._head_input(images) if self._features is None else self._layer_output(images)
        if found.shape[:1] != images.shape[:1]:
            raise DGWError(
                f"The features of {self.name} have shape {tuple(found.shape)}, not one row for "
                "each image. Name another layer with wrap(module, features=...)."
            )
        if found.ndim > 2:
            found = found.mean(1) if found.ndim == 3 else found.flatten(2).mean(2)
        return {"intrinsic": found.reshape(len(found), -1)}

    def _head_input(self, images: Pixels) -> Tensor:
        """What the last linear map reads if that gives the logits, or else the module's output."""
        last: list[Any] = [None, None]

        def remember(module: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> None:
            last[:] = (output.shape[:2], inputs[0]) if inputs else (None, None)

        if isinstance(self.module, torch.jit.ScriptModule):
            raise DGWError(
                "The features of a TorchScript module cannot be recorded. "
                "Pass the nn.Module that it was made from."
            )
        maps = [m for m in self.module.modules() if isinstance(m, nn.Linear | nn.Conv2d)]
        hooks = [module.register_forward_hook(remember) for module in maps]
        try:
            output = self._output(images)
        finally:
            for hook in hooks:
                hook.remove()
        headless = getattr(self.module, "num_classes", None) == 0
        is_head = last[0] == (len(output), output[0].numel()) and not headless
        return last[1] if is_head else output

    def _layer_output(self, images: Pixels) -> Tensor:
        seen: list[Tensor] = []

        def keep(_call: Call, tensors: list[Tensor]) -> None:
            seen[:] = [tensor.clone() for tensor in tensors[:1]]

        with watch(self.module, [str(self._features)], keep):
            self._run(images)
        if not seen:
            raise DGWError(
                f"Layer {self._features!r} of {self.name} never runs or returns no tensor. "
                "Name another with wrap(module, features=...)."
            )
        return seen[0]

    def branch(self, name: str = "intrinsic") -> Branch:
        if name != "intrinsic":
            raise DGWError(f"{self.name} has only an intrinsic branch, and no {name!r} one.")
        return Branch(self.module, self._run, self._layers)


def wrap(
    module: nn.Module,
    *,
    name: str | None = None,
    mean: Channels = None,
    std: Channels = None,
    size: Size = None,
    grey: bool = False,
    preprocess: Callable[[Tensor], Tensor] | None = None,
    features: str | None = None,
    layers: str | Sequence[str] | None = None,
    class_names: Sequence[str] | None = None,
    probabilities: bool = False,
) -> Subject:
    """Make a PyTorch classifier a subject of every analysis. The module is not changed.

    Args:
        module: Returns logits, a tuple that begins with them, or an object with `logits`.
            A single logit is that of the second of two classes.
        name: For titles and file names.
        mean: With `std`, normalises images in [0, 1]. A timm model brings its own.
        size: Resizes images. A timm model brings its own; `"native"` turns that off.
        grey: Gives the module one channel.
        preprocess: Replaces the four above: from an RGB batch in [0, 1] to the module's input.
        features: The layer whose output `embed` reads, averaged over cells or tokens.
            By default, the input of the head.
        layers: The layers that `cka` compares; `*` stands for any text without a dot.
            By default, every leaf module.
        class_names: The class of each logit. Labels are then matched by name, not by position.
        probabilities: Says that the module ends in a softmax or a sigmoid.
    """
    if not isinstance(module, nn.Module):
        raise DGWError(f"wrap takes a torch.nn.Module, not a {type(module).__name__}.")
    module = getattr(module, "_orig_mod", module)  # Hooks do not fire inside compiled code.
    if isinstance(module, nn.DataParallel | nn.parallel.DistributedDataParallel):
        module = module.module
    config = getattr(module, "pretrained_cfg", None)
    name = name or (isinstance(config, dict) and config.get("architecture")) or None
    name = name or type(module).__name__
    if preprocess is None:
        preprocess = preprocessing_for(module, name, mean=mean, std=std, size=size, grey=grey)
    elif grey or any(setting is not None for setting in (mean, std, size)):
        raise DGWError("Give either preprocess, or mean, std, size and grey; not both.")
    if features is not None:
        features = find_layers(module, features)[-1]
    names = None if class_names is None else tuple(map(str, class_names))
    if names and len(set(names)) < len(names):
        raise DGWError("class_names holds a name twice. Give each logit its own name.")
    return Wrapped(
        module,
        name=name,
        preprocess=preprocess,
        features=features,
        layers=None if layers is None else tuple(find_layers(module, layers)),
        class_names=names,
        probabilities=probabilities,
    )


def as_subject(model: Model) -> Subject:
    """A subject as it is, a module wrapped with the defaults, or a checkpoint loaded."""
    if isinstance(model, Subject):
        return model
    if isinstance(model, nn.Module):
        return wrap(model)
    if isinstance(model, str | os.PathLike):
        from dgw_interp.subject.trained import load

        return load(os.fspath(model))
    raise DGWError(
        f"Cannot analyse a {type(model).__name__}. "
        "Pass a torch.nn.Module, the result of wrap or load, or the path of a checkpoint."
    )
