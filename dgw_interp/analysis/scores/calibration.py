"""Whether a model's confidence matches its accuracy."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from dgw_interp.analysis.inputs import checked_seed, split_for
from dgw_interp.analysis.result import Origin, Result, SideBySide, with_origin
from dgw_interp.data import Dataset, Split
from dgw_interp.errors import DGWError, require
from dgw_interp.files import plain
from dgw_interp.models.adapt.compatibility import checked_logits
from dgw_interp.models.base import Subject
from dgw_interp.models.wrapped import Model, as_subject
from dgw_interp.stats.calibration import (
    Reliability,
    checked_settings,
    cross_fitted_temperatures,
    fit_temperature,
    reliability,
)
from dgw_interp.stats.probabilities import Predictions

if TYPE_CHECKING:
    from dgw_interp.plots.parts.style import Target
    from dgw_interp.plots.reliability import Diagram

_log = logging.getLogger("dgw_interp")
BINNINGS = ("auto", "equal-width", "equal-mass")


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Calibration(Result):
    """Calibration metrics for `all` images and, if there are any, `aligned` and `conflicting`."""

    origin: Origin
    raw: dict[str, Reliability]
    """Of the model's own logits, by subset."""
    scaled: dict[str, Reliability]
    """Of the logits divided by `temperature`. Empty if there is none."""
    temperature: float | None
    validation: str | None
    """The images on which the temperature was fitted."""
    bins: int
    resamples: int
    seed: int
    binning: str = "auto"
    """The bins of its diagrams."""

    @property
    def ece(self) -> float:
        """Top-label ECE of all images."""
        return self.raw["all"].scores["ece"]

    @property
    def ece_pooled(self) -> float:
        """The pooled ECE of all images, which is the one to set beside the DGW paper's."""
        return self.raw["all"].scores["ece_pooled"]

    @property
    def nll(self) -> float:
        """The negative log-likelihood of all images."""
        return self.raw["all"].scores["nll"]

    @property
    def stem(self) -> str:
        return f"calibration-{self.origin.subject}"

    def to_dict(self) -> dict[str, Any]:
        rest = {
            "temperature": self.temperature,
            "scaled": _subsets(self.scaled) if self.scaled else None,
            "settings": {
                "bins": self.bins,
                "binning": self.binning,
                "resamples": self.resamples,
                "seed": self.seed,
                "validation": self.validation,
            },
        }
        return plain(self.origin.to_dict() | _subsets(self.raw) | rest)

    def diagram(self, subset: str, title: str | None = None) -> "Diagram":
        """The numbers of one reliability diagram."""
        from dgw_interp.plots.reliability import Diagram

        if subset not in self.raw:
            raise DGWError(
                f"{self.origin.data} has no {subset!r} images. Choose from: {', '.join(self.raw)}."
            )
        shown = {"As trained": self.raw[subset]}
        if self.temperature is not None:
            shown["Temperature-scaled"] = self.scaled[subset]
        return Diagram(title or self.origin.renamed(self.look).label, shown, self.binning)

    def plot(self, ax: "Target" = None, *, subset: str | None = None, **options: Any) -> Any:
        """A reliability diagram of each subset; on a single axes, of `subset` or all images."""
        from matplotlib.axes import Axes

        from dgw_interp.plots.reliability import draw

        styled = self.styled(**options)
        subsets = [subset or "all"] if subset or isinstance(ax, Axes) else list(self.raw)
        alone = subsets == ["all"]
        diagrams = [styled.diagram(name, None if alone else name.capitalize()) for name in subsets]
        label = self.origin.renamed(styled.look).label
        caption = _caption([(styled, label)], subsets, diagrams)
        return draw(ax, styled.look, diagrams, "" if alone else label, caption)

    def _rows(self) -> list[dict[str, Any]]:
        rows = [
            {"subset": subset, "temperature": temperature, "images": int(part.counts.sum())}
            | part.scores
            | {"ece_chance": part.ece_chance}
            for temperature, parts in ((1.0, self.raw), (self.temperature, self.scaled))
            for subset, part in parts.items()
        ]
        return with_origin(self.origin, rows)

    def _names(self) -> set[str]:
        return self.origin.names


@dataclass(frozen=True, eq=False, repr=False)
class CalibrationPanels(SideBySide[Calibration]):
    """Several models' reliability diagrams in one figure."""

    name: str = "calibration"
    subset: str = "all"

    def plot(self, ax: "Target" = None, **options: Any) -> Any:
        from dgw_interp.plots.reliability import draw

        styled = self.styled(**options)
        named = [(r, title or r.origin.renamed(r.look).label) for r, title in styled.titled()]
        diagrams = [result.diagram(self.subset, title) for result, title in named]
        return draw(ax, styled.look, diagrams, "", _caption(named, [self.subset], diagrams))


def _caption(
    named: Sequence[tuple[Calibration, str]], subsets: Sequence[str], diagrams: Sequence["Diagram"]
) -> str:
    from dgw_interp.plots.reliability import FEW, by_mass

    results, first = [result for result, _ in named], named[0][0]
    data = ", ".join(dict.fromkeys(r.origin.renamed(r.look).sample for r in results))
    counts = [f"{first.raw[name].counts.sum():,} {name}" for name in subsets if name != "all"]
    if counts:
        data += f" ({', '.join(counts)})" if len(subsets) > 1 else f", the {subsets[0]} ones only"
    whose = f" of {named[0][1]}" if len(named) == 1 else ""
    mass = by_mass(diagrams)
    said = [
        f"Top-label calibration{whose} on {data}.",
        f"Points are equal-{'mass' if mass else 'width'} bins with 95% Wilson intervals, larger "
        "for more images.",
        f"Equal confidences share a bin, and bins of under {FEW} images are joined. Under them is "
        "a histogram of the confidences, on a log scale."
        if mass
        else "Under them are the bins' sizes, on a log scale.",
    ]
    parts = [p[name] for r in results for p in (r.raw, r.scaled) if p for name in subsets]
    if mass:
        parts = [part.equal_mass or part for part in parts]
    elif any(((part.counts > 0) & (part.counts < FEW)).any() for part in parts):
        said.append(f"Faint bins hold under {FEW} images.")
    if fitted := [(r, name) for r, name in named if r.temperature is not None]:
        values = ", ".join(
            f"{float(f'{r.temperature:.3g}'):g}" + f" for {name}" * (len(named) > 1)
            for r, name in fitted
        )
        sets = (r.origin.with_data_renamed(str(r.validation), r.look) for r, _ in fitted)
        held = ", ".join(dict.fromkeys(sets))
        said.append(
            f"ECE is given before → after scaling by a temperature fitted on {held}: {values}."
        )
    floor = max(part.ece_chance for part in parts)
    said.append(f"Sampling alone gives a calibrated model a mean ECE of up to {floor:.1%} here.")
    return " ".join(said)


def _subsets(parts: dict[str, Reliability]) -> dict[str, Any]:
    def bins(part: Reliability) -> dict[str, Any]:
        found = {"count": part.counts, "confidence": part.confidence, "accuracy": part.accuracy}
        return found | {"effective_count": part.effective_counts}

    def numbers(part: Reliability) -> dict[str, Any]:
        return {
            "images": part.counts.sum(),
            **part.scores,
            "ece_chance": part.ece_chance,
            "intervals": part.intervals,
            "bins": bins(part),
        } | ({"equal_mass_bins": bins(part.equal_mass)} if part.equal_mass else {})

    others = {name: parts.get(name) for name in ("aligned", "conflicting")}
    return numbers(parts["all"]) | {name: part and numbers(part) for name, part in others.items()}


def calibration(
    model: Model,
    data: Any,
    *,
    validation: Any = None,
    bins: int = 15,
    binning: str = "auto",
    resamples: int = 1000,
    seed: int = 0,
) -> Calibration:
    """ECE, NLL and reliability diagrams, before and after temperature scaling.

    Args:
        model: A subject, an `nn.Module` or the path of a checkpoint.
        data: A split, a data set (for its test split), or anything that `as_split` takes.
        validation: The images to fit a temperature on. A data set brings its own.
        bins: For every ECE but the pooled one, which always has 10.
        binning: The bins of the diagrams, `equal-width` or `equal-mass`. `auto` takes equal mass
            where bins of equal width would give little more than one dot.
        resamples: For the bootstrap intervals; 0 leaves them out.
        seed: Seeds the bootstrap.
    """
    require("binning", [binning], BINNINGS)
    settings = checked_settings(bins, resamples) | {"seed": checked_seed(seed)}
    subject = as_subject(model)
    split = split_for(subject, data)
    logits = own_logits(subject, split)
    ids, subsets = split.group_ids, {"all": np.ones(len(split), dtype=bool)}
    if (conflicting := split.conflicting) is not None:
        subsets |= {"aligned": ~conflicting, "conflicting": conflicting}

    def score(values: np.ndarray) -> dict[str, Reliability]:
        return {
            name: reliability(
                Predictions.of(split.labels[rows], values[rows]),
                None if ids is None else ids[rows],
                **settings,
            )
            for name, rows in subsets.items()
            if rows.any()
        }

    source = data if validation is None and isinstance(data, Dataset) else validation
    source = source.validation if isinstance(source, Dataset) else source
    held_out = None if source is None else split_for(subject, source, needs_pairs=False)
    temperature, scaled, fitted_on = None, {}, None
    if held_out is not None:
        temperature = _temperature(subject, held_out)
        fitted_on = Origin.of(subject, held_out).sample
        if temperature is not None and _same(held_out, split):
            scaled = score(logits / cross_fitted_temperatures(logits, split.labels, ids, seed))
            fitted_on += ", with cross-validation"
        elif temperature is not None:
            scaled = score(logits / temperature)
    return Calibration(
        origin=Origin.of(subject, split, subject.exact_precision),
        raw=score(logits),
        scaled=scaled,
        temperature=temperature,
        validation=fitted_on,
        binning=binning,
        **settings,
    )


def _same(first: Split, second: Split) -> bool:
    same_labels = np.array_equal(first.labels, second.labels)
    return same_labels and np.array_equal(first.images, second.images)


def own_logits(subject: Subject, split: Split) -> np.ndarray:
    """A threshold changes what is predicted, but not the model's probabilities."""
    logits = checked_logits(subject, split, exact=True).astype(np.float64)
    logits[:, 1] += subject.offset
    return logits


def _temperature(subject: Subject, validation: Split) -> float | None:
    temperature = fit_temperature(logits=own_logits(subject, validation), labels=validation.labels)
    if temperature is None:
        _log.info(
            "No temperature fits %s on %s: its predictions there are all right, or no better "
            "than chance. Scaled metrics are left out.",
            subject.name,
            validation.name,
        )
    return temperature
