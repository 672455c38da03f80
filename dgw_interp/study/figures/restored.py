"""Results rebuilt from the JSON beside their figures, for runs whose checkpoints are gone."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import fields, replace
from typing import Any

import numpy as np

from dgw_interp.analysis.features.cka import CKA, CKAPanels, Side
from dgw_interp.analysis.features.embedding import Embedding, EmbeddingPanels
from dgw_interp.analysis.maps.masks import Masks
from dgw_interp.analysis.result import Origin, Result
from dgw_interp.analysis.scores.calibration import Calibration, CalibrationPanels
from dgw_interp.data import Split
from dgw_interp.stats.calibration import Reliability

Json = Mapping[str, Any]
Images = Callable[[], Split]
"""Loads the images that were analysed."""


def _origin(values: Json, label: str) -> Origin:
    given = {each.name: values[each.name] for each in fields(Origin) if each.name in values}
    return replace(Origin(**given), subject=label)


def _embedding(values: Json, label: str) -> Embedding:
    points = values["points"].items()
    return Embedding(
        origin=_origin(values, label),
        points={branch: xy and np.column_stack([xy["x"], xy["y"]]) for branch, xy in points},
        scores=values["branches"],
        labels={kind: np.array(labels) for kind, labels in values["labels"].items()},
        names={kind: tuple(names) for kind, names in values["names"].items()},
        projection=values["projection"],
        settings=values["settings"],
        **{key: values[key] for key in ("chance", "attribute") if key in values},
    )


def _embed(values: Json, labels: Sequence[str], options: Json, _: Images) -> Result:
    results = [_embedding(*pair) for pair in zip(values["results"], labels, strict=True)]
    return EmbeddingPanels(results, branch=options.get("branch"), by=options.get("by"))


def _reliabilities(values: Json | None) -> dict[str, Reliability]:
    parts = {"all": values} | {
        name: (values or {}).get(name) for name in ("aligned", "conflicting")
    }
    return {name: _reliability(part) for name, part in parts.items() if part}


def _reliability(part: Json, key: str = "bins") -> Reliability:
    bins, finer = part[key], key == "bins" and "equal_mass_bins" in part
    scores = ("accuracy", "ece", *part["intervals"], *["ece_equal_mass"] * finer)
    return Reliability(
        scores={name: part[name] for name in scores},
        intervals={name: tuple(pair) for name, pair in part["intervals"].items()},
        counts=np.array(bins["count"]),
        effective_counts=np.array(bins.get("effective_count", bins["count"])),
        confidence=np.array(bins["confidence"], float),
        accuracy=np.array(bins["accuracy"], float),
        equal_mass=_reliability(part, "equal_mass_bins") if finer else None,
    )


def _calibration(values: Json, labels: Sequence[str], options: Json, _: Images) -> Result:
    results = [
        Calibration(
            origin=_origin(each, label),
            raw=_reliabilities(each),
            scaled=_reliabilities(each["scaled"]),
            temperature=each["temperature"],
            **each["settings"],
        )
        for each, label in zip(values["results"], labels, strict=True)
    ]
    return CalibrationPanels(results, subset=options.get("subset", "all"))


def _cka(values: Json, labels: Sequence[str], options: Json, _: Images) -> Result:
    panels = values["results"]
    # A panel is a branch of a model, and each model's panels begin with its intrinsic branch.
    starts = np.cumsum([each["branch"] == "intrinsic" for each in panels])
    owners = starts if len(labels) > 1 else starts * 0
    branched = {owner for owner in owners if (owners == owner).sum() > 1}
    branched |= {0 for each in panels if each["row_model"]["branch"] != "intrinsic"}

    def side(about: Json, owner: int, layers: Sequence[str]) -> Side:
        origin = _origin(about, labels[owner])
        return Side(
            origin=origin,
            branch=about["branch"],
            label=origin.label + f" ({about['branch']})" * (owner in branched),
            layers=tuple(layers),
            undefined=tuple(about["undefined"]),
            skipped=tuple(about["skipped"]),
        )

    results = [
        CKA(
            matrix=np.array(each["matrix"], float),
            first=side(each["row_model"], 0, each["rows"]),
            second=side(each["column_model"], owner, each["columns"]),
            **{key: each["settings"][key] for key in ("kernel", "batch_size", "seed")},
        )
        for each, owner in zip(panels, owners, strict=True)
    ]
    return CKAPanels(results)


def _masks(values: Json, labels: Sequence[str], options: Json, images: Images) -> Result:
    return Masks.from_record({**values, "subject": labels[0]}, images())


RESTORERS: dict[str, Callable[[Json, Sequence[str], Json, Images], Result]] = {
    "embed": _embed,
    "calibration": _calibration,
    "cka": _cka,
    "masks": _masks,
}
"""By kind of figure. Each takes its JSON, its runs' labels, its options and its images."""
