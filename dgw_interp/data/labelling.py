"""What labels imply: which bias values go with each class, and what is refused."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from decimal import Decimal
from itertools import chain

import numpy as np

from dgw_interp.data.read import limits
from dgw_interp.data.sets import SPLITS
from dgw_interp.data.split import Attribute, Labels, Split
from dgw_interp.errors import DGWError, unknown, warn
from dgw_interp.messages import some

TRUTH = {
    **dict.fromkeys(("1", "1.0", "true", "yes"), True),
    **dict.fromkeys(("0", "0.0", "false", "no"), False),
}
_WHOLE, _NUMBER = re.compile(r"-?\d{1,18}"), re.compile(r"-?\d{1,18}([.,]\d+)?")


def ordered(names: Iterable[str], *, fractions: bool = True) -> tuple[str, ...]:
    """Distinct names: by value if all are numbers, and else as `sorted` has them."""
    distinct = sorted(set(names))
    if all(map((_NUMBER if fractions else _WHOLE).fullmatch, distinct)):
        distinct.sort(key=lambda name: Decimal(name.replace(",", ".")))
    return tuple(distinct)


def listed(cell: str, separators: str = "|;,") -> list[str]:
    """The labels in a cell such as `Edema|Mass` or `['Edema', 'Mass']`."""
    inside = re.fullmatch(r'(?:\{"choices": *)?\[(.*)\]\}?', cell)
    parts = (
        part.strip(" '\"") for part in re.split(f"[{separators}]", inside[1] if inside else cell)
    )
    return list(filter(None, parts))


def two_classes(target: str) -> tuple[str, str]:
    """The classes of one label against the rest."""
    return f"not {target}", target


def showing(labels: Collection[str], target: str, source: str) -> dict[str, bool]:
    """For each distinct label, whether it is `target` or lists it. Yes and no answer for it."""
    each = {label: {label, *listed(label)} for label in labels}
    known = {name for names in each.values() for name in names}
    for label in labels:
        if known.issuperset(words := listed(label, " +/&")):
            each[label].update(words)
    if target not in known and {label.lower() for label in labels} <= TRUTH.keys():
        return {label: TRUTH[label.lower()] for label in labels}
    meant = {name for name in known if name.casefold() == target.casefold()}
    if not meant and not set(labels) <= set(two_classes(target)):
        raise unknown(f"--target for {source},", target, sorted({*chain(*map(listed, labels))}))
    return {label: bool(names & ({target} & known or meant)) for label, names in each.items()}


def numbered(values: Sequence[str], names: Sequence[str]) -> Labels:
    """Each value's position in `names`, or -1."""
    position = {name: index for index, name in enumerate(names)}
    return np.array([position.get(value, -1) for value in values], dtype=np.int64)


def check_names(classes: Sequence[str], bias: Sequence[str], source: str) -> None:
    """Refuse more or longer names than the limits allow."""
    remedy = "Check that the labels are categories, and come from the right column."
    longest = max(map(len, (*classes, *bias)), default=0)
    limits.check(len(classes), limits.CLASSES, f"{source} has {{}} classes", remedy)
    limits.check(len(bias), limits.BIAS_VALUES, f"{source} has {{}} bias values", remedy)
    limits.check(len(classes) * len(bias), limits.GROUPS, f"{source} has {{}} groups", remedy)
    limits.check(longest, limits.NAME_LENGTH, f"{source} has a label of {{}} characters", remedy)


def check_classes(labels: Mapping[str, Labels], names: Sequence[str], source: str) -> None:
    """Refuse an empty split, a single class, and a class that training lacks.

    Data without training images may hold any classes.
    """
    for part, values in labels.items():
        if not len(values):
            raise DGWError(f"The {part} split of {source} is empty. Give it some images.")
    if "train" not in labels:
        return
    trained = np.unique(labels["train"])
    for part, values in labels.items():
        if unseen := [repr(names[index]) for index in np.setdiff1d(values, trained)]:
            raise DGWError(
                f"The {part} split of {source} has a class that training lacks: {some(unseen)}. "
                "Check its spelling, add training images of it, or remove it."
            )
    if len(trained) < 2:
        raise DGWError(
            f"{source} has only one class, {names[trained[0]]!r}. A classifier needs two or more."
        )


def group_counts(split: Split) -> np.ndarray:
    """How many images have each class (rows) and bias value (columns; one without labels)."""
    columns = len(split.bias_names) if split.bias is not None else 1
    groups = split.labels * columns + (0 if split.bias is None else split.bias)
    return np.bincount(groups, minlength=len(split.class_names) * columns).reshape(-1, columns)


def over_represented(split: Split) -> Split:
    """The split, told which bias values have a larger share of a class than of the others.

    Each class is aligned with the value of the largest excess. The table also holds every value
    whose excess is two standard errors or more.
    """
    counts = group_counts(split)
    own = counts.sum(axis=1, keepdims=True)
    rest = np.maximum(counts.sum() - own, 1)
    excess = counts / np.maximum(own, 1) - (counts.sum(axis=0) - counts) / rest
    pooled = counts.sum(axis=0) / counts.sum()
    error = np.sqrt(pooled * (1 - pooled) * (1 / np.maximum(own, 1) + 1 / rest))
    flat = (excess.max(axis=1) < 1e-9) & counts.any(axis=1)
    if names := [repr(split.class_names[index]) for index in np.flatnonzero(flat)]:
        warn(
            f"No bias value is more common for {some(names)} than for other classes in "
            f"{split.name}, so which of those images count as aligned is arbitrary. Rely on the "
            "accuracy of each group."
        )
    aligned = np.where(flat, most_common_bias(split), excess.argmax(axis=1))
    table = (excess > 1e-9) & (excess >= 2 * error) & (own < own.sum())
    return split.with_bias(aligned=tuple(aligned.tolist()), goes_with=table)


def most_common_bias(split: Split) -> tuple[int, ...]:
    """Each class's most common bias value. A tie goes to the value that others use least."""
    counts = group_counts(split)
    return tuple((counts + counts / (counts.sum(axis=0) + 1)).argmax(axis=1).tolist())


def pairing(split: Split, aligned: Sequence[int]) -> str:
    """Which bias value goes with which class, in words."""
    pairs = zip(split.class_names, aligned, strict=True)
    return some([f"{name!r} with {split.bias_names[value]!r}" for name, value in pairs])


def with_aligned_bias(splits: Mapping[str, Split], source: str) -> dict[str, Split]:
    """The splits, each told which value of each attribute goes with each class in training."""
    paired: dict[str, Attribute] = {}
    for part in (part for part in SPLITS if len(splits[part])):
        for name in (name for name in splits[part].attributes if name not in paired):
            first = replace(splits[part].by(name), name=f"the {part} split of {source}")
            paired[name] = (first if first.aligned_bias else over_represented(first)).biases[name]
            if part == "train":
                paired[name] = replace(paired[name], in_training=group_counts(first))
            elif not first.aligned_bias:
                warn(
                    f"The train split of {source} has no bias labels, so the aligned pairs come "
                    f"from its {part} split: {pairing(first, paired[name].aligned)}. Check that "
                    "training is skewed the same way."
                )

    def told(name: str, own: Attribute) -> Attribute:
        known = paired.get(name, own)
        return replace(
            own, aligned=known.aligned, goes_with=known.goes_with, in_training=known.in_training
        )

    return {
        part: replace(split, biases={name: told(name, one) for name, one in split.biases.items()})
        for part, split in splits.items()
    }
