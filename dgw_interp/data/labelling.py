"""What labels imply: the three splits, each class's aligned bias, and what is refused."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from dgw_interp.data.draws import Draws
from dgw_interp.data.io import limits
from dgw_interp.data.io.progress import note, some
from dgw_interp.data.sets import SPLITS
from dgw_interp.data.split import Labels, Split
from dgw_interp.errors import DGWError, warn


def ordered(names: Sequence[str]) -> tuple[str, ...]:
    """Distinct names: by value if all are whole numbers, and else as `sorted` has them."""
    distinct = sorted(set(names))
    if all(name.removeprefix("-").isdecimal() and len(name) < 19 for name in distinct):
        distinct.sort(key=int)
    return tuple(distinct)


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
    """Refuse an empty split, a single class, and a class that training lacks."""
    for part, values in labels.items():
        if not len(values):
            raise DGWError(f"The {part} split of {source} is empty. Give it some images.")
    if "train" not in labels:
        raise DGWError(
            f"The train split of {source} is empty. Add training images, or name no splits at "
            "all and they will be drawn at random."
        )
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


def three_splits(
    rows: Mapping[str, np.ndarray], labels: Labels, bias: Labels | None, seed: int, source: str
) -> dict[str, np.ndarray]:
    """The rows of train, validation and test, given those of the splits that the source has."""
    rows = dict(rows)
    if set(rows) == {"train"}:
        rows["train"], rows["test"] = _draw(rows["train"], labels, bias, 0.2, Draws(seed, "test"))
        share, told = 1 / 8, "names no splits: 70% train, 10% validation and 20% test were drawn"
    else:
        share, told = 0.1, "has no validation split: 10% of its training images were set aside"
    if "test" not in rows:
        warn(f"{source} has no test split, so its validation split is used as the test split.")
        rows["test"] = rows.pop("validation")
        told = "needs another validation split: 10% of its training images were set aside"
    if "validation" not in rows:
        draws = Draws(seed, "validation")
        rows["train"], rows["validation"] = _draw(rows["train"], labels, bias, share, draws)
        note(f"{source} {told}, from each class, with --data-seed {seed}.")
    for part in SPLITS:
        if not len(rows[part]):
            raise DGWError(f"{source} has too few images to fill a {part} split. Add more.")
    return {part: rows[part] for part in SPLITS}


def _draw(
    rows: np.ndarray, labels: Labels, bias: Labels | None, share: float, draws: Draws
) -> tuple[np.ndarray, np.ndarray]:
    """The rows that stay and those drawn: a share of each class, spread over its bias values."""
    order = rows[draws.order(len(rows))]
    order = order[np.lexsort((labels[order],) if bias is None else (bias[order], labels[order]))]
    drawn = []
    for members in np.split(order, np.flatnonzero(np.diff(labels[order])) + 1):
        count = min(max(1, round(share * len(members))), len(members) - 1)
        drawn.append(members[(2 * np.arange(count) + 1) * len(members) // max(1, 2 * count)])
    chosen = np.sort(np.concatenate(drawn))
    return np.setdiff1d(rows, chosen), chosen


def group_counts(split: Split) -> np.ndarray:
    """How many images have each class (rows) and bias value (columns; one without labels)."""
    columns = len(split.bias_names) if split.bias is not None else 1
    groups = split.labels * columns + (0 if split.bias is None else split.bias)
    return np.bincount(groups, minlength=len(split.class_names) * columns).reshape(-1, columns)


def most_common_bias(split: Split) -> tuple[int, ...]:
    """Each class's most common bias value. A tie goes to the value that others use least."""
    counts = group_counts(split)
    tied = ((counts == counts.max(axis=1, keepdims=True)) & (counts > 0)).sum(axis=1) > 1
    if names := [repr(split.class_names[index]) for index in np.flatnonzero(tied)]:
        warn(
            f"No one bias value is the most common for {some(names)} in {split.name}, so which of "
            "those images count as aligned is arbitrary. Rely on the accuracy of each group."
        )
    aligned = (counts + counts / (counts.sum(axis=0) + 1)).argmax(axis=1)
    common = aligned[counts.any(axis=1)]
    if len(common) > 1 and np.ptp(common) == 0 and not tied.any():
        warn(
            f"{split.bias_names[common[0]]!r} is the most common bias value of every class in "
            f"{split.name}, so all other images count as conflicting, even those that the shortcut "
            "gets right. Rely on the worst group, not on conflicting accuracy."
        )
    return tuple(aligned.tolist())


def pairing(split: Split, aligned: Sequence[int]) -> str:
    """Which bias value goes with which class, in words."""
    pairs = zip(split.class_names, aligned, strict=True)
    return some([f"{name!r} with {split.bias_names[value]!r}" for name, value in pairs])


def with_aligned_bias(splits: Mapping[str, Split], source: str) -> dict[str, Split]:
    """The splits, each told which bias value goes with each class in training."""
    labelled = [part for part in SPLITS if splits[part].bias is not None]
    if not labelled:
        return dict(splits)
    first = splits[labelled[0]]
    aligned = first.aligned_bias
    if not aligned:
        aligned = most_common_bias(replace(first, name=f"the {labelled[0]} split of {source}"))
        if labelled[0] != "train":
            warn(
                f"The train split of {source} has no bias labels, so the aligned pairs come from "
                f"its {labelled[0]} split: {pairing(first, aligned)}. Check that training is "
                "skewed the same way."
            )
    return {part: replace(split, aligned_bias=aligned) for part, split in splits.items()}
