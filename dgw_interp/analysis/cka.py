"""How alike the layers of two networks are."""

import re
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import groupby
from typing import TYPE_CHECKING, Any
from zlib import crc32

import numpy as np
import torch
from jaxtyping import Float

from dgw_interp.analysis.batches import batches_for
from dgw_interp.analysis.inputs import checked_seed
from dgw_interp.analysis.result import Origin, Result, SideBySide
from dgw_interp.config.look import Look
from dgw_interp.errors import DGWError, unknown, warn
from dgw_interp.files import plain
from dgw_interp.metrics import hsic
from dgw_interp.subject.base import Subject
from dgw_interp.subject.grams import LayerGrams, listed
from dgw_interp.subject.wrapped import Model, as_subject

if TYPE_CHECKING:
    from dgw_interp.plots.heatmap import Heatmap
    from dgw_interp.plots.style import Target

BATCH_SIZE = 128
MAX_GRAM_VALUES = 2**28
"""Of all layers on one block: 2 GB."""
_PASS_IMAGES, _PASS_VALUES = 256, 2**22
Layers = str | Sequence[str] | None
_Network = tuple[Subject, str, tuple[str, ...] | None]
"""A subject, its branch and the layers asked for."""


@dataclass(frozen=True, kw_only=True)
class Side:
    """The network along one axis of a CKA matrix."""

    origin: Origin
    branch: str
    label: str
    layers: tuple[str, ...]
    """In running order. A module that runs twice is `name#1` and `name#2`."""
    undefined: tuple[str, ...]
    """Layers that are constant or not finite."""
    skipped: tuple[str, ...]
    """Layers that never run, or return no tensor for each image."""

    def to_dict(self) -> dict[str, Any]:
        """All but the layers, which the matrix lists."""
        own = {"branch": self.branch, "undefined": self.undefined, "skipped": self.skipped}
        return self.origin.to_dict() | own

    def called(self, look: Look, title: str | None = None) -> str:
        """The network's name on its axis."""
        if title:
            return title
        return self.origin.renamed(look).label + self.label.removeprefix(self.origin.label)

    def shown(self, look: Look) -> list[int]:
        """The positions of the layers that a figure shows."""
        wanted = "|".join(re.escape(name).replace(r"\*", "[^.]*") for name in look.layers) or ".*"
        found = [at for at, x in enumerate(self.layers) if re.fullmatch(rf"({wanted})(#\d+)?", x)]
        if not found:
            raise unknown(f"layer of {self.label}:", look.layers[0], self.layers)
        return found


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class CKA(Result):
    """The CKA of each layer of one network (rows) with each of another (columns)."""

    matrix: Float[np.ndarray, "row column"]
    """NaN where a layer is undefined. Small negative values are valid."""
    first: Side
    second: Side
    kernel: str
    batch_size: int
    seed: int

    @property
    def rows(self) -> list[str]:
        """The first network's layers."""
        return list(self.first.layers)

    @property
    def columns(self) -> list[str]:
        """The second network's layers."""
        return list(self.second.layers)

    @property
    def stem(self) -> str:
        sides = (self.first, self.second)
        return "cka-" + "-vs-".join(
            f"{_short(side.origin.subject)}-{side.branch}" for side in sides
        )

    def to_dict(self) -> dict[str, Any]:
        settings = {"kernel": self.kernel, "batch_size": self.batch_size, "seed": self.seed}
        numbers = {
            "branch": self.second.branch,
            "row_model": self.first.to_dict(),
            "column_model": self.second.to_dict(),
            "rows": self.rows,
            "columns": self.columns,
            "matrix": self.matrix,
            "settings": {"estimator": "unbiased HSIC, summed over blocks", **settings},
        }
        return plain(self.second.origin.to_dict() | numbers)

    def heatmap(self, title: str | None = None) -> "Heatmap":
        """The numbers of its panel."""
        from dgw_interp.plots.heatmap import Heatmap

        rows, columns = self.first.shown(self.look), self.second.shown(self.look)
        return Heatmap(
            self.matrix[np.ix_(rows, columns)],
            [self.rows[at] for at in rows],
            [self.columns[at] for at in columns],
            self.first.called(self.look),
            self.second.called(self.look, title),
        )

    def plot(self, ax: "Target" = None, **options: Any) -> Any:
        """A heatmap from 0 to 1, with the first layers at the bottom left."""
        return CKAPanels([self]).styled(self.look).plot(ax, **options)

    def _rows(self) -> list[dict[str, Any]]:
        models = {"row_model": self.first.label, "column_model": self.second.label}
        return [
            models | {"row": self.rows[row], "column": self.columns[column], "cka": float(value)}
            for (row, column), value in np.ndenumerate(self.matrix)
        ]

    def _names(self) -> set[str]:
        layers = [layer.split("#")[0].split(".") for layer in (*self.rows, *self.columns)]
        blocks = {".".join(x[:end][-2:]) for x in layers for end in range(1, len(x) + 1)}
        return {
            *self.first.origin.names,
            *self.second.origin.names,
            *self.rows,
            *self.columns,
        } | blocks


@dataclass(frozen=True, eq=False, repr=False)
class CKAPanels(SideBySide[CKA]):
    """Several CKA heatmaps on one colour scale."""

    name: str = "cka"

    def _model(self, result: CKA) -> str:
        return result.second.origin.subject

    def plot(self, ax: "Target" = None, **options: Any) -> Any:
        from dgw_interp.plots.heatmap import draw

        styled = self.styled(**options)
        heatmaps = [result.heatmap(title) for result, title in styled.titled()]
        kinds = dict.fromkeys(
            f"{'RBF' if result.kernel == 'rbf' else 'Linear'} CKA between layers on "
            f"{result.first.origin.renamed(styled.look).sample}, with the unbiased HSIC in batches "
            f"of up to {result.batch_size}."
            for result in self.results
        )
        caption = " ".join(kinds) + " Layers are in running order, from the bottom left."
        if sum(each.matrix.size for each in heatmaps) < sum(r.matrix.size for r in self.results):
            caption += " Only chosen layers are shown."
        if any(np.isnan(each.matrix).any() for each in heatmaps):
            caption += " Hatched layers are constant or not finite, so their CKA is undefined."
        if any((each.matrix < 0).any() for each in heatmaps):
            caption += " Negative estimates are drawn as 0."
        return draw(ax, styled.look, heatmaps, caption)


def cka(
    first: Model,
    second: Model | None = None,
    data: Any = None,
    *,
    branch: str | tuple[str, str] = "intrinsic",
    layers: Layers = None,
    second_layers: Layers = None,
    kernel: str = "linear",
    batch_size: int = BATCH_SIZE,
    seed: int = 0,
) -> CKA:
    """The CKA of every layer of `first` with every layer of `second`, or of itself.

    Args:
        first: A subject, an `nn.Module` or the path of a checkpoint. Likewise `second`.
        data: A split, an array or tensor, or a torch Dataset or DataLoader. No labels are needed.
            uint8 values are divided by 255. Others are preprocessed, but never normalised twice.
        branch: `intrinsic` or `bias`, or one for each model. A model with one branch uses that.
        layers: Names as in `named_modules()`, where `*` stands for any text without a dot.
            They apply to both models unless `second_layers` is given. By default, every leaf.
        kernel: `linear` or `rbf`.
        batch_size: The largest block of images. Memory grows with it, and the variance falls.
        seed: Seeds which images share a block.
    """
    if data is None:
        raise DGWError("cka needs images. Call it as cka(first, second, data=images).")
    a = as_subject(first)
    b = a if second is None or second is first else as_subject(second)
    if isinstance(branch, str):
        if branch not in (*a.branches, *b.branches):
            raise unknown("branch", branch, dict.fromkeys((*a.branches, *b.branches)))
        branch = _or_intrinsic(a, branch), _or_intrinsic(b, branch)
    theirs = layers if second_layers is None else second_layers
    pair = (a, branch[0], _frozen(layers)), (b, branch[1], _frozen(theirs))
    return _compare([pair], data, kernel, batch_size, seed)[0]


def cka_panels(
    first: Model,
    others: Sequence[Model] = (),
    data: Any = None,
    *,
    first_branch: str | None = None,
    layers: Layers = None,
    kernel: str = "linear",
    batch_size: int = BATCH_SIZE,
    seed: int = 0,
) -> CKAPanels:
    """`first` against each branch of each other model, or of itself, in one pass of each branch.

    Vanilla against LFA and DGW gives the paper's four panels. The rows are the branch of `first`
    with the same name as the columns', if it has one, unless `first_branch` names one for all.
    The other arguments are those of `cka`.
    """
    if data is None:
        raise DGWError("cka_panels needs images. Pass them as data=images.")
    a, chosen = as_subject(first), _frozen(layers)
    pairs = [
        ((a, first_branch or _or_intrinsic(a, branch), chosen), (b, branch, chosen))
        for b in [as_subject(other) for other in others] or [a]
        for branch in b.branches
    ]
    return CKAPanels(_compare(pairs, data, kernel, batch_size, seed))


def _short(name: str) -> str:
    """At most 40 characters. Names that differ only beyond those must not share a file."""
    return name if len(name) <= 40 else f"{name[:31]}-{crc32(name.encode(errors='replace')):08x}"


def _or_intrinsic(subject: Subject, branch: str) -> str:
    return branch if branch in subject.branches else "intrinsic"


def _frozen(layers: Layers) -> tuple[str, ...] | None:
    return None if layers is None else (layers,) if isinstance(layers, str) else tuple(layers)


def _compare(
    pairs: Sequence[tuple[_Network, _Network]], data: Any, kernel: str, batch_size: int, seed: int
) -> list[CKA]:
    if kernel not in hsic.KERNELS:
        raise unknown("kernel", kernel, hsic.KERNELS)
    if batch_size < 4:
        raise DGWError(f"The batch size of {batch_size} is under the limit of 4. Raise it.")
    networks = list(dict.fromkeys(network for pair in pairs for network in pair))
    positions = [(networks.index(a), networks.index(b)) for a, b in pairs]
    subjects = list(dict.fromkeys(subject for subject, _, _ in networks))
    batches = batches_for(subjects, data)
    if batches.count < 4:
        raise DGWError(f"CKA needs at least 4 images, but got {batches.count}. Give it more.")
    with ExitStack() as modes, torch.no_grad():
        for subject in subjects:
            modes.enter_context(subject.evaluating())
        sample = batches[np.arange(3)]
        readers = [LayerGrams(*one, batches.given_to(one[0], sample)) for one in networks]
        totals = hsic.Totals([len(reader.names) for reader in readers], positions)
        for blocks in _passes(hsic.blocks(batches.count, batch_size, checked_seed(seed)), readers):
            batch = batches[np.concatenate(blocks)]
            given = ((reader, batches.given_to(reader.subject, batch)) for reader in readers)
            totals.add([_vectors(*pair, len(blocks), kernel) for pair in given])
    sides = [
        _side(reader, branch, Origin.on(subject, batches.name, batches.count), totals.undefined(i))
        for i, (reader, (subject, branch, _)) in enumerate(zip(readers, networks, strict=True))
    ]
    settings: dict[str, Any] = {"kernel": kernel, "batch_size": batch_size, "seed": seed}
    return [
        CKA(matrix=totals.cka(a, b), first=sides[a], second=sides[b], **settings)
        for a, b in positions
    ]


def _vectors(reader: LayerGrams, batch: torch.Tensor, blocks: int, kernel: str) -> torch.Tensor:
    grams = reader(batch, blocks)
    return hsic.u_centred(hsic.rbf(grams) if kernel == "rbf" else grams).view(len(reader.names), -1)


def _passes(blocks: list[np.ndarray], readers: Sequence[LayerGrams]) -> list[list[np.ndarray]]:
    """The equal blocks of each forward pass. Small networks run faster on several at once."""
    size, layers = len(blocks[0]), sum(len(reader.names) for reader in readers)
    if layers * size**2 > MAX_GRAM_VALUES:
        most = int((MAX_GRAM_VALUES / layers) ** 0.5)
        raise DGWError(f"With {layers} layers, the limit of the batch size is {most}. Lower it.")
    images = min(_PASS_IMAGES, _PASS_VALUES // max(reader.largest for reader in readers))
    step = max(images // size, 1)
    alike = [list(group) for _, group in groupby(blocks, len)]
    return [group[start : start + step] for group in alike for start in range(0, len(group), step)]


def _side(reader: LayerGrams, branch: str, origin: Origin, undefined: np.ndarray) -> Side:
    label = f"{origin.label} ({branch})" if len(reader.subject.branches) > 1 else origin.label
    names = tuple(name for name, bad in zip(reader.names, undefined, strict=True) if bad)
    if names:
        warn(
            f"CKA is undefined for these layers of {label}, which are constant or not finite on "
            f"these images: {listed(names)}."
        )
    return Side(
        origin=origin,
        branch=branch,
        label=label,
        layers=reader.names,
        undefined=names,
        skipped=reader.skipped,
    )
