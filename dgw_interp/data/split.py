"""A split: images with their labels."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
from jaxtyping import Bool, Int64, UInt8
from PIL import Image

from dgw_interp.data import cache, lazy
from dgw_interp.data.lazy import Source
from dgw_interp.errors import DGWError, unknown

Images = UInt8[np.ndarray, "image 3 height width"]
Labels = Int64[np.ndarray, " image"]
Repaint = Callable[[Labels, Labels], Images]
UNLABELLED = ("unlabelled",)
"""The class names of a split that was made from images alone."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Attribute:
    """One way in which a split's images differ that may be a shortcut, such as their hospital."""

    values: Labels | None = None
    """None where only the data set's other splits are labelled."""
    names: tuple[str, ...] = ()
    aligned: tuple[int, ...] = ()
    """For each class, the value that goes with it most in training."""
    goes_with: Bool[np.ndarray, "class value"] | None = None
    """All the values that go with each class, if those are not just `aligned`."""
    in_training: Int64[np.ndarray, "class value"] | None = None
    """How many of the data set's training images each group has, if they are labelled."""
    repaint: Repaint | None = None
    """For a planted bias: `repaint(index, values)` gives those images with only it changed."""

    def take(self, index: np.ndarray) -> Self:
        """The attribute of the images at the positions in `index`."""
        paint = self.repaint
        values = None if self.values is None else self.values[index]
        taken = paint and (lambda rows, new: paint(index[rows], new))
        return replace(self, values=values, repaint=taken)


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Split:
    """Images, labels and, where they are known, bias labels and ground-truth regions."""

    source: Source
    """The images, which may still be in their files. Indexing it reads only those asked for."""
    labels: Labels
    class_names: tuple[str, ...]
    biases: Mapping[str, Attribute] = field(default_factory=lambda: {"bias": Attribute()})
    """Each attribute, by the name of its column. The first is the split's `bias`."""
    regions: Mapping[str, UInt8[np.ndarray, "image height width"]] = field(default_factory=dict)
    """Where the class (`intrinsic`) and the shortcut (`bias`) lie, from 0 to 255."""
    columns: Mapping[str, np.ndarray] = field(default_factory=dict)
    """The text in a table's columns, other than those of paths, classes, splits and masks."""
    files: tuple[str, ...] = ()
    """Each image's file name, if it came from one."""
    name: str = "data"
    paths: tuple[str, ...] = ()
    """Each image's absolute path, if `images` holds those files with nothing planted in them."""
    original_sizes: Source | None = None
    """Each file's height and width, upright, before it was stretched to the size of `images`."""
    group_ids: Labels | None = None
    """Images that share a number show one patient or animal, and are not independent."""
    part: str | None = None
    """train, validation, test or all, if the split belongs to a data set."""
    drawn: bool = False
    """Whether it was drawn from images that their source does not mark as held out."""
    read_from: tuple[Path, ...] = ()
    """The folder or table that it was read from, which output must spare."""

    def __len__(self) -> int:
        return len(self.labels)

    def __repr__(self) -> str:
        return f"Split({self.name!r}, {len(self)} images, {len(self.class_names)} classes)"

    @property
    def images(self) -> Images:
        """All the images as one array: RGB, channels first. A large one is a read-only map."""
        return lazy.whole(self.source)

    @property
    def size(self) -> tuple[int, int]:
        """The images' height and width."""
        return self.source.shape[2], self.source.shape[3]

    @property
    def attribute(self) -> str:
        """What `bias` describes, such as the name of its column."""
        return next(iter(self.biases))

    @property
    def bias(self) -> Labels | None:
        """Each image's bias value, or None without bias labels."""
        return self.biases[self.attribute].values

    @property
    def bias_names(self) -> tuple[str, ...]:
        """The names of the bias values."""
        return self.biases[self.attribute].names

    @property
    def aligned_bias(self) -> tuple[int, ...]:
        """For each class, the bias value that goes with it most in training."""
        return self.biases[self.attribute].aligned

    @property
    def repaint(self) -> Repaint | None:
        """For a planted bias: `repaint(index, bias)` gives those images with only it changed."""
        return self.biases[self.attribute].repaint

    @property
    def conflicting(self) -> Bool[np.ndarray, " image"] | None:
        """Which images contradict the shortcut, or None without bias labels."""
        if self.bias is None:
            return None
        other = self.bias != np.asarray(self.aligned_bias)[self.labels]
        table = self.biases[self.attribute].goes_with
        return other if table is None else other & ~table[self.labels, self.bias]

    @property
    def goes_with(self) -> Bool[np.ndarray, "class value"]:
        """Which bias values go with which class in training. A class may have several, or none."""
        if (table := self.biases[self.attribute].goes_with) is None:
            table = np.zeros((len(self.class_names), len(self.bias_names)), bool)
            table[np.arange(len(self.aligned_bias)), list(self.aligned_bias)] = True
        return table

    @property
    def aspects(self) -> np.ndarray:
        """For each image, the width over the height at which it looks undistorted."""
        sizes = self.original_sizes
        sizes = np.tile(self.size, (len(self), 1)) if sizes is None else sizes[:]
        return sizes[:, 1] / sizes[:, 0]

    @property
    def attributes(self) -> dict[str, Attribute]:
        """Those of `biases` that these images have labels for."""
        return {name: one for name, one in self.biases.items() if one.values is not None}

    def by(self, name: str) -> Self:
        """The same images, with the attribute `name` as their `bias`."""
        known = self.attributes
        if not known:
            raise DGWError(f"{self.name} has no bias labels. Name them with --bias-column.")
        if name not in known:
            raise unknown("bias attribute", name, known)
        return replace(self, biases={name: known[name], **known})

    def with_bias(self, **changes: Any) -> Self:
        """The same images, with those fields of their first `Attribute` changed."""
        if "aligned" in changes:
            changes = {"goes_with": None, "in_training": None, **changes}
        first = replace(self.biases[self.attribute], **changes)
        return replace(self, biases={**self.biases, self.attribute: first})

    def with_classes(self, names: Sequence[str], positions: Sequence[int] | np.ndarray) -> Self:
        """The same images among the classes `names`, where class `c` is now `positions[c]`.

        A class with no images is dropped if its position is -1.
        """
        new = np.asarray(positions, dtype=np.int64)

        def moved(old: np.ndarray) -> np.ndarray:
            rows = np.zeros((len(names), *old.shape[1:]), old.dtype)
            rows[new[new >= 0]] = old[new >= 0]
            return rows

        biases = {
            name: replace(
                one,
                aligned=one.aligned and tuple(moved(np.array(one.aligned)).tolist()),
                goes_with=None if one.goes_with is None else moved(one.goes_with),
                in_training=None
                if one.in_training is None or one.in_training[new < 0].any()
                else moved(one.in_training),
            )
            for name, one in self.biases.items()
        }
        return replace(self, labels=new[self.labels], class_names=tuple(names), biases=biases)

    def take(self, index: np.ndarray) -> Self:
        """The images at the positions in `index`. None is decoded."""
        sizes = self.original_sizes
        return replace(
            self,
            source=lazy.chosen([self.source], index),
            labels=self.labels[index],
            biases={name: one.take(index) for name, one in self.biases.items()},
            regions={name: region[index] for name, region in self.regions.items()},
            columns={name: column[index] for name, column in self.columns.items()},
            files=tuple(self.files[i] for i in index) if self.files else (),
            paths=tuple(self.paths[i] for i in index) if self.paths else (),
            original_sizes=None if sizes is None else lazy.chosen([sizes], index),
            group_ids=None if self.group_ids is None else self.group_ids[index],
        )

    def viewed(
        self, function: Callable[[Image.Image], np.ndarray], size: Sequence[int], key: str | None
    ) -> Self:
        """The same images, each as `function` makes it from the upright RGB picture in its file.

        It gives uint8 pixels of `size`, channels first, and `key` names it in caches. Images that
        are in no file go through it as they are.
        """
        view, paint = lazy.View.of(function, size, key), self.repaint
        if isinstance(self.source, lazy.LazyImages) and self.source.view == view:
            return self
        sizes = self.original_sizes if self.paths else None

        def region(masks: np.ndarray) -> np.ndarray:
            def seen(rows: np.ndarray) -> list[np.ndarray]:
                shapes = [self.size] * len(rows) if sizes is None else sizes[rows].tolist()
                return [
                    view.of_mask(masks[at], shape) for at, shape in zip(rows, shapes, strict=True)
                ]

            of = (masks, view.key, self.paths)
            return cache.derived((len(masks), *view.size), lambda at: np.array(seen(at)), of=of)

        regions = {name: region(masks) for name, masks in self.regions.items()}
        split = replace(self, source=lazy.viewed(self.source, view), regions=regions)
        return split.with_bias(repaint=paint and (lambda rows, bias: view(paint(rows, bias))))

    def sample(self, limit: int | None, seed: int = 0) -> Self:
        """At most `limit` images, drawn at random and kept in their order."""
        if limit is None or limit >= len(self):
            return self
        return self.take(sampled(len(self), limit, seed))


def sampled(count: int, limit: int | None, seed: int) -> np.ndarray:
    """At most `limit` of the positions below `count`, drawn at random and sorted."""
    return np.sort(np.random.default_rng(seed).permutation(count)[:limit])


def turns(labels: Labels) -> np.ndarray:
    """For each label, how many equal ones come before it."""
    order, before = np.argsort(labels, kind="stable"), np.empty_like(labels)
    before[order] = np.arange(len(labels)) - np.searchsorted(labels[order], labels[order])
    return before


def evenly(rows: np.ndarray, labels: Labels, most: int) -> np.ndarray:
    """At most so many of `rows`, shared evenly among the classes. Each gives its first ones."""
    return rows[np.sort(np.argsort(turns(labels[rows]), kind="stable")[:most])]
