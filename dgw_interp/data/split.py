"""A split: decoded images with their labels."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
from jaxtyping import Bool, Int64, UInt8

Images = UInt8[np.ndarray, "image 3 height width"]
Labels = Int64[np.ndarray, " image"]


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Split:
    """Images, labels and, where they are known, bias labels and ground-truth regions."""

    images: Images
    """RGB, channels first. Large sets are read-only memory maps."""
    labels: Labels
    class_names: tuple[str, ...]
    bias: Labels | None = None
    bias_names: tuple[str, ...] = ()
    aligned_bias: tuple[int, ...] = ()
    """For each class, the bias value that goes with it in training."""
    regions: Mapping[str, UInt8[np.ndarray, "image height width"]] = field(default_factory=dict)
    """Where the class (`intrinsic`) and the shortcut (`bias`) lie, from 0 to 255."""
    files: tuple[str, ...] = ()
    """Each image's file name, if it came from one."""
    repaint: Callable[[Labels, Labels], Images] | None = None
    """For a planted bias: `repaint(index, bias)` gives those images with only the bias changed."""
    name: str = "data"

    def __len__(self) -> int:
        return len(self.labels)

    def __repr__(self) -> str:
        return f"Split({self.name!r}, {len(self)} images, {len(self.class_names)} classes)"

    @property
    def conflicting(self) -> Bool[np.ndarray, " image"] | None:
        """Which images contradict the shortcut, or None without bias labels."""
        if self.bias is None:
            return None
        return self.bias != np.asarray(self.aligned_bias)[self.labels]

    def take(self, index: np.ndarray) -> Self:
        """The images at the positions in `index`."""
        repaint = self.repaint
        return replace(
            self,
            images=self.images[index],
            labels=self.labels[index],
            bias=None if self.bias is None else self.bias[index],
            regions={name: region[index] for name, region in self.regions.items()},
            files=tuple(self.files[i] for i in index) if self.files else (),
            repaint=repaint and (lambda rows, bias: repaint(index[rows], bias)),
        )

    def sample(self, limit: int | None, seed: int = 0) -> Self:
        """At most `limit` images, drawn at random and kept in their order."""
        if limit is None or limit >= len(self):
            return self
        return self.take(np.sort(np.random.default_rng(seed).permutation(len(self))[:limit]))
