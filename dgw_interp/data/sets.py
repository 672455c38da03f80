"""A data set: three splits, the recipe that made them and a fingerprint of their content."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from dgw_interp.config.data import DataSpec
from dgw_interp.data.io.cache import digest
from dgw_interp.data.split import Split
from dgw_interp.errors import unknown

SPLITS = ("train", "validation", "test")
SPLIT_NAMES = {"val": "validation", "valid": "validation", **{name: name for name in SPLITS}}


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Dataset:
    """Training, validation and test images with the same classes and size.

    The images have the size that a model should see: nothing needs resizing later. BFFHQ, stored
    at 128 px, is enlarged to 224 px when it is decoded.
    """

    train: Split
    validation: Split
    test: Split
    recipe: DataSpec
    """What loads this set again, with defaults filled in."""
    fingerprint: str
    """A hash of the pixels, labels and bias labels of the three splits, in order."""
    family: str = "other"
    """Whose presets suit it: `cmnist`, `cifar10c`, `bffhq` or `other`."""

    def __repr__(self) -> str:
        sizes = ", ".join(f"{len(self.split(name))} {name}" for name in SPLITS)
        return f"Dataset({self.name!r}, {sizes})"

    @property
    def name(self) -> str:
        """A short name, such as `cmnist-0.5`."""
        return self.recipe.name

    def split(self, name: str) -> Split:
        """The split called train, validation (also val or valid) or test; or `all` three joined."""
        if name.lower() == "all":
            return self._joined()
        if name.lower() not in SPLIT_NAMES:
            raise unknown("split", name, (*SPLITS, "all"))
        return getattr(self, SPLIT_NAMES[name.lower()])

    def _joined(self) -> Split:
        parts = [self.split(name) for name in SPLITS]
        biases = [part.bias for part in parts if part.bias is not None]
        regions = [name for name in self.test.regions if all(name in p.regions for p in parts)]
        return replace(
            self.test,
            images=np.concatenate([part.images for part in parts]),
            labels=np.concatenate([part.labels for part in parts]),
            bias=np.concatenate(biases) if len(biases) == len(parts) else None,
            regions={name: np.concatenate([p.regions[name] for p in parts]) for name in regions},
            files=sum((p.files for p in parts), ()) if all(p.files for p in parts) else (),
            repaint=None,
            name=f"{self.name} (all splits)",
        )


def fingerprint(splits: Mapping[str, Split]) -> str:
    """A hash of the content alone: names, paths and file formats play no part."""
    hashed = hashlib.sha256()
    for split in (splits[name] for name in SPLITS):
        hashed.update(f"{split.images.shape}{digest(split.images)}".encode())
        for values in (split.labels, split.bias):
            hashed.update(b"-" if values is None else values.astype("<i8").tobytes())
    return hashed.hexdigest()[:16]
