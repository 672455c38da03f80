"""From images in [0, 1] to what a user's module reads."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from torch import Tensor, nn
from torch.nn import functional

from dgw_interp.errors import DGWError, warn

Size = int | tuple[int, int] | Literal["native"] | None
Channels = float | Sequence[float] | None
MAX_SIDE = 4096


@dataclass(frozen=True)
class Preprocessing:
    """Resize, turn grey and normalise. Nothing is cropped, since a shortcut may lie at the edge."""

    size: tuple[int, int] | None = None
    interpolation: str = "bilinear"
    grey: bool = False
    mean: tuple[float, ...] = (0.0,)
    std: tuple[float, ...] = (1.0,)

    def __post_init__(self) -> None:
        if self.size and (len(self.size) != 2 or not all(0 < s <= MAX_SIDE for s in self.size)):
            raise DGWError(f"size must be a side or (height, width), each from 1 to {MAX_SIDE}.")
        lengths = {1} if self.grey else {1, 3}
        if not {len(self.mean), len(self.std)} <= lengths or min(self.std) <= 0:
            raise DGWError(
                f"Cannot normalise with mean {self.mean} and std {self.std}. "
                "Give one number, or one for each channel, with std above 0."
            )
        if max(self.mean) > 2:
            warn(f"mean {self.mean} is applied to images in [0, 1]; divide mean and std by 255.")

    @property
    def normalises(self) -> bool:
        """Whether mean and std change anything."""
        return any(self.mean) or set(self.std) != {1}

    def __call__(self, images: Tensor) -> Tensor:
        if self.size and images.shape[-2:] != self.size:
            shrinks = self.size[0] < images.shape[-2] or self.size[1] < images.shape[-1]
            images = functional.interpolate(
                images, self.size, mode=self.interpolation, antialias=shrinks
            ).clamp(0, 1)
        if self.grey and images.shape[1] == 3:
            luma = images.new_tensor((0.299, 0.587, 0.114)).view(3, 1, 1)
            images = (images * luma).sum(1, keepdim=True)
        if self.normalises:
            mean, std = (images.new_tensor(v).view(-1, 1, 1) for v in (self.mean, self.std))
            images = (images - mean) / std
        return images

    def __str__(self) -> str:
        steps = ["images in [0, 1]"]
        if self.size:
            steps.append(f"resized to {self.size[0]} x {self.size[1]} ({self.interpolation})")
        if self.grey:
            steps.append("grey")
        if self.normalises:
            steps.append(f"normalised with mean {list(self.mean)} and std {list(self.std)}")
        return ", ".join(steps)


def preprocessing_for(
    module: nn.Module, name: str, *, mean: Channels, std: Channels, size: Size, grey: bool
) -> Preprocessing:
    """The given settings, completed from a timm model's `pretrained_cfg`."""
    config = getattr(module, "pretrained_cfg", None)
    config = config if isinstance(config, dict) else {}
    if mean is None and std is None and type(module).__module__.startswith("torchvision.models"):
        warn(
            f"{name} gets images in [0, 1], but torchvision's weights expect normalised ones. "
            "Use wrap(module, mean=..., std=...); mean=0, std=1 says that none is needed."
        )
    if not grey:
        mean = config.get("mean") if mean is None else mean
        std = config.get("std") if std is None else std
    if size is None and config:
        # A transformer built for another size keeps the original one in its pretrained_cfg.
        built_for = getattr(getattr(module, "patch_embed", None), "img_size", None)
        size = tuple(built_for or config.get("input_size", ())[-2:])  # type: ignore[assignment]
    if isinstance(size, str) and size != "native":
        raise DGWError(f"size must be a side, (height, width) or 'native', not {size!r}.")
    sides = (size, size) if isinstance(size, int) else size
    made = Preprocessing(
        size=None if not sides or isinstance(sides, str) else tuple(sides),  # type: ignore[arg-type]
        interpolation="bicubic" if config.get("interpolation") == "bicubic" else "bilinear",
        grey=grey,
        mean=_channels(mean, 0),
        std=_channels(std, 1),
    )
    if config:
        logging.getLogger("dgw_interp").info("%s takes %s.", name, made)
    return made


def _channels(values: Channels, default: float) -> tuple[float, ...]:
    if values is None:
        return (float(default),)
    return (float(values),) if isinstance(values, int | float) else tuple(map(float, values))
