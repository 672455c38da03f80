"""Several models side by side, each against the first on the same images."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from dgw_interp.auditing.answers import Paired
from dgw_interp.auditing.model import ModelAudit
from dgw_interp.stats.intervals import Estimate, Flags

_GROUPS = 6
"""The most that are listed of each grouping. The least accurate are chosen."""


class Row(NamedTuple):
    """Every model on one set of images."""

    name: str
    accuracies: list[Estimate]
    gains: list[Estimate]
    """Of each model after the first, over the first."""
    group: bool = False
    """Whether the images are those of one group."""


@dataclass(frozen=True)
class Comparison:
    """The models that were audited on the first one's images."""

    models: Sequence[ModelAudit]
    rows: Sequence[Row]

    def to_dict(self) -> dict[str, Any]:
        """The table as JSON types."""
        return {
            "models": [model.origin.subject for model in self.models],
            "rows": [
                {
                    "images": row.name,
                    "accuracies": [each.to_dict() for each in row.accuracies],
                    "differences": [each.to_dict() for each in row.gains],
                }
                for row in self.rows
            ],
        }


def side_by_side(models: Sequence[ModelAudit]) -> Comparison | None:
    """None unless another model was given most of the first one's images."""
    keys = set(models[0].answers.keys)
    alike = [one for one in models if 2 * len(keys.intersection(one.answers.keys)) > len(keys)]
    paired = Paired.of([model.answers for model in alike])
    if len(alike) < 2 or not paired.right.size:
        return None
    rows = [_row(paired, "All images", paired.everything), *_rows(paired)]
    fields = [model.field_answers for model in alike if model.field_answers]
    if len(fields) == len(alike) and (field := Paired.of(fields)).right.size:
        rows += [_row(field, "In the field", field.everything), *_rows(field)]
    return Comparison(alike, rows)


def _row(paired: Paired, name: str, rows: Flags, *, group: bool = False) -> Row:
    models = range(len(paired.right))
    accuracies = [paired.accuracy(at, rows) for at in models]
    return Row(name, accuracies, [paired.gain(at, 0, rows) for at in models[1:]], group)


def _rows(paired: Paired) -> Iterator[Row]:
    for grouping in paired.groupings:
        for against in (False, True):
            if grouping.kind != "classes" and (rows := grouping.side(against=against)).any():
                yield _row(paired, grouping.side_name(against=against), rows)
        if grouping.kind == "classes" and len(paired.groupings) > 1:
            continue
        filled = np.flatnonzero(grouping.sizes)
        lowest = {at: paired.right[:, grouping.member == at].mean(axis=1).min() for at in filled}
        for at in sorted(filled, key=lambda at: (lowest[at], -grouping.sizes[at]))[:_GROUPS]:
            yield _row(paired, grouping.groups[at].name, grouping.member == at, group=True)
