"""What a repair removes: cues that were discovered, or attributes that have labels."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np
import torch
from jaxtyping import Bool, Float
from torch import Tensor

from dgw_interp.data import Split
from dgw_interp.data.split import Images, Labels
from dgw_interp.discovery.candidate import Candidate, scrambled
from dgw_interp.discovery.detectors import penalty_for
from dgw_interp.discovery.evidence import trial
from dgw_interp.discovery.search import Search
from dgw_interp.repairing.crops import Crops, around, beside
from dgw_interp.stats.logistic import cross_fitted

Offsets = Float[Tensor, "image classes"]
Pairs = Iterator[tuple[np.ndarray, Images, Images]]
"""Rows of the training split, and two versions of each that differ in the shortcut alone."""

_PAIRS = 300
_FEWEST_PAIRS = 100
_BATCH = 50
_FLOOR = 1e-3
"""No cue is believed to rule a class out more surely than this."""


class Shortcut(ABC):
    """A shortcut, as it is in one training split."""

    names: tuple[str, ...]
    phrase: str
    """The same in words, such as "the background"."""
    source: str
    """`cues` or `bias labels`."""
    is_rough = False
    """Whether it cannot be cleanly cut from the object, so that its reader sees real evidence."""
    editable: bool
    """Whether `scramble` changes anything."""
    trainable: bool
    """Whether there is a sound way to train more than the last layer against it."""

    @property
    def crops(self) -> tuple[Crops, Crops] | None:
        """Where it is the background: crops of the objects, and of the backgrounds alone."""
        return None

    @abstractmethod
    def offsets(self, *, scrambled: bool = False) -> Offsets:
        """What the shortcut alone says of each training image's class, as log-probabilities.

        With `scrambled`, only what is left of it after `scramble`.
        """

    @abstractmethod
    def disagrees(self, split: Split) -> Bool[np.ndarray, " image"] | None:
        """Which images have a shortcut that speaks against their class, if that can be told."""

    @abstractmethod
    def pairs(self, rng: np.random.Generator) -> Pairs:
        """Some training images, each in two versions."""

    @abstractmethod
    def scramble(self, rows: np.ndarray, rng: np.random.Generator) -> Images:
        """These training images, with the shortcut drawn at random where an edit can do that."""


class Cues(Shortcut):
    """Cues from a search, read from each image and moved by their edits."""

    source = "cues"

    def __init__(self, search: Search, cues: Sequence[Candidate], train: Split) -> None:
        self.search, self.cues, self.train = search, cues, train
        self.locator, self.names = search.locator_for(cues), tuple(cue.id for cue in cues)
        self.phrase = " or ".join(dict.fromkeys(cue.phrase for cue in cues))
        self.editable = any(cue.faithful for cue in cues)
        self.is_rough = any(cue.edit and not cue.faithful for cue in cues)
        self._around_objects = not (self.locator.no_object or self.locator.blank) and any(
            cue.kind in ("background", "frame") for cue in cues
        )
        self.trainable = self.editable or self._around_objects
        self._read: dict[str, Offsets] = {}
        self._against: dict[Split, np.ndarray] = {}

    @cached_property
    def crops(self) -> tuple[Crops, Crops] | None:
        if not self._around_objects:
            return None
        objects = torch.cat([piece.object for piece in self.locator.pieces(self.train)])
        near, apart = around(objects), beside(objects)
        near[1::2] = apart[::2] = torch.nan  # One crop of each image is enough.
        return Crops.of(self.train.source, near), Crops.of(self.train.source, apart)

    def offsets(self, *, scrambled: bool = False) -> Offsets:
        cues = [cue for cue in self.cues if not (scrambled and cue.faithful)]
        if not cues:
            return torch.zeros(len(self.train), len(self.train.class_names))
        if not self._read:
            pieces = self.locator.pieces(self.train)
            evidence = zip(
                *([cue.detector.evidence(p) for cue in self.cues] for p in pieces), strict=True
            )
            for cue, parts in zip(self.cues, evidence, strict=True):
                self._read[cue.id] = self._crossed(torch.cat(parts))
        read = [self._read[cue.id] for cue in cues]
        # Cues that go together say the same thing, so their opinions are weighed and not added.
        return read[0] if len(read) == 1 else self._crossed(torch.cat(read, 1))

    def _crossed(self, evidence: Tensor) -> Offsets:
        labels, classes = torch.tensor(self.train.labels), len(self.train.class_names)
        options = {
            "seed": self.search.seed,
            "penalty": penalty_for(evidence),
            "groups": self.train.group_ids,
        }
        return (cross_fitted(evidence, labels, classes, **options).exp() + _FLOOR).log()  # type: ignore[arg-type]

    def disagrees(self, split: Split) -> Bool[np.ndarray, " image"]:
        if split not in self._against:
            pieces = self.locator.pieces(split)
            self._against[split] = np.concatenate(
                [np.any([c.detector.disagrees(p) for c in self.cues], 0) for p in pieces]
            )
        return self._against[split]

    def pairs(self, rng: np.random.Generator) -> Pairs:
        drawn = np.sort(rng.permutation(len(self.train))[: 2 * _PAIRS])
        hosts = self.locator.look(self.train.source[drawn], self.train.labels[drawn])
        most = max(_PAIRS // len(self.cues), _FEWEST_PAIRS)
        for cue in (cue for cue in self.cues if cue.edit):
            rows, targets = (values[:most] for values in trial.plan(cue, hosts, (), rng))
            for part, edited, control in trial.pairs(cue, hosts, rows, targets, (), rng):
                yield drawn[rows[part]], edited, control

    def scramble(self, rows: np.ndarray, rng: np.random.Generator) -> Images:
        images = self.train.source[rows]
        if self.editable:
            sample = self.locator.look(images, self.train.labels[rows])
            images = scrambled(sample, [cue for cue in self.cues if cue.faithful], rng)
        return images


class Labelled(Shortcut):
    """Every attribute that the training images have bias labels for."""

    source, trainable = "bias labels", True

    def __init__(self, train: Split) -> None:
        self.train, self.names = train, tuple(train.attributes)
        self.phrase = " or ".join(self.names)
        self.editable = train.repaint is not None

    def offsets(self, *, scrambled: bool = False) -> Offsets:
        train = self.train
        attributes = list(train.attributes.values())[scrambled and self.editable :]
        columns = (np.asarray(one.values) for one in attributes)
        values = np.column_stack([np.zeros(len(train), int), *columns])
        groups = np.unique(values, axis=0, return_inverse=True)[1].ravel()
        counts = np.full((groups.max() + 1, len(train.class_names)), 0.5)
        np.add.at(counts, (groups, train.labels), 1)
        return torch.tensor(np.log(counts / counts.sum(0))[groups]).float()

    def disagrees(self, split: Split) -> Bool[np.ndarray, " image"] | None:
        against = [split.by(name).conflicting for name in self.names if name in split.attributes]
        return np.any(np.array(against), axis=0) if against else None

    def pairs(self, rng: np.random.Generator) -> Pairs:
        train, count = self.train, len(self.train.bias_names)
        drawn = np.sort(rng.permutation(len(train))[:_PAIRS])
        for start in range(0, len(drawn) if count > 1 else 0, _BATCH):
            if train.repaint and train.bias is not None:
                rows = drawn[start : start + _BATCH]
                others: Labels = (train.bias[rows] + rng.integers(1, count, len(rows))) % count
                yield rows, train.repaint(rows, others), train.source[rows]

    def scramble(self, rows: np.ndarray, rng: np.random.Generator) -> Images:
        if self.train.repaint is None:
            return self.train.source[rows]
        return self.train.repaint(rows, rng.integers(len(self.train.bias_names), size=len(rows)))
