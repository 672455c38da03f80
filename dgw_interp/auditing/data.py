"""The part that `data check` plays in an audit."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from dgw_interp.auditing.discovery import locator_of
from dgw_interp.auditing.model import ModelAudit
from dgw_interp.checking.check import check_data
from dgw_interp.checking.result import DataCheck
from dgw_interp.data import Split
from dgw_interp.errors import DGWError
from dgw_interp.messages import note, unsaid
from dgw_interp.models.adapt.compatibility import prepare
from dgw_interp.stats.intervals import Flags

_IMAGES = 2000


def checked(models: Sequence[ModelAudit], limit: int | None, seed: int) -> DataCheck:
    """The check of the data that these models share.

    Wrong labels are sought in the first one's features, most of which are known by now.
    """
    first = models[0]
    subject, data = first.source.subject, first.source.dataset or first.source.split
    note(f"Checking the images of {data.name}.")

    def features(split: Split) -> np.ndarray:
        return subject.output("features", _as_seen(first, split).source)

    try:
        usable = np.isfinite(features(first.source.split.sample(2))).all()
    except DGWError:
        usable = False
    backbone: Any = features if usable else "none"
    found = check_data(data, limit=limit or _IMAGES, seed=seed, backbone=backbone)
    if not (suspects := found.labels.suspects):
        return found
    doubted = found.whole.take(np.array([doubt.row for doubt in suspects]))
    rare, personal = np.any([_against_a_shortcut(model, doubted) for model in models], axis=0)
    labels = replace(
        found.labels,
        suspects=tuple(suspects[at] for at in np.flatnonzero(~rare & ~personal)),
        rare=(*(suspects[at] for at in np.flatnonzero(rare)), *found.labels.rare),
    )
    return replace(found, labels=labels)


def _as_seen(model: ModelAudit, split: Split) -> Split:
    source = model.source
    with unsaid():
        return prepare(source.subject, split, source.dataset, needs_pairs=False, scored=False)


def _against_a_shortcut(model: ModelAudit, split: Split) -> tuple[Flags, Flags]:
    """The images that contradict a shortcut of this model, and so look mislabelled to it.

    Those that only a guess about people singles out come second, since no list may name them.
    """
    against = np.zeros((2, len(split)), bool)
    for name, finding in model.attributes.items():
        if finding.verdict.outcome == "shortcut" and name in split.attributes:
            against[0] |= np.asarray(split.by(name).conflicting)
    if found := model.discovery:
        for cue in (found.candidates[each.id] for each in found.suspects):
            pieces = locator_of(found, cue).pieces(_as_seen(model, split))
            against[int(cue.personal)] |= np.concatenate([*map(cue.detector.disagrees, pieces)])
    return against[0], against[1]
