"""Every table metric, by name. It loads without torch."""

import re
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass

from dgw_interp.analysis.entry import Function
from dgw_interp.errors import DGWError, require
from dgw_interp.plugins import load_plugins


@dataclass(frozen=True)
class TableMetric:
    """A number that `table`, and a study's tables and sweeps, can show."""

    title: str
    compute: Function
    """Takes a subject and the test split. Returns the value, or several values by metric name."""
    _: KW_ONLY
    higher_is_better: bool | None
    """Which end of a row is marked as its best. With None, neither is."""
    percent: bool = True
    """Whether the value is a fraction, which is printed as a percentage."""
    decimals: int = 1
    note: str = ""
    """Printed under every table that holds it."""
    recorded: bool = False
    """Whether training stores it at every evaluation, which gives it curves and an oracle row."""

    @property
    def scale(self) -> int:
        """What a value is multiplied by for print."""
        return 100 if self.percent else 1

    @property
    def heading(self) -> str:
        """The title with its unit."""
        return f"{self.title} (%)" if self.percent else self.title

    @property
    def column(self) -> str:
        """The heading in brief, for the top of a column."""
        brief = self.heading.removeprefix("Top-label ")
        return brief.replace("-group", " group").replace(" accuracy", "")


_SCORES = "dgw_interp.study.metrics.scores"


def _accuracy(title: str) -> TableMetric:
    return TableMetric(title, f"{_SCORES}:accuracies", higher_is_better=True, recorded=True)


def _calibration(title: str, decimals: int, *, percent: bool, note: str = "") -> TableMetric:
    return TableMetric(
        title,
        f"{_SCORES}:calibration_scores",
        higher_is_better=False,
        decimals=decimals,
        percent=percent,
        note=note,
    )


BUILT_IN = {
    "accuracy": _accuracy("Accuracy"),
    "aligned_accuracy": _accuracy("Aligned accuracy"),
    "conflicting_accuracy": _accuracy("Conflicting accuracy"),
    "group_mean_accuracy": _accuracy("Group-mean accuracy"),
    "worst_group_accuracy": _accuracy("Worst-group accuracy"),
    "train_weighted_accuracy": TableMetric(
        "Train-weighted accuracy",
        f"{_SCORES}:train_weighted_accuracy",
        higher_is_better=True,
        note="Train-weighted accuracy weights each group by its share of the training images.",
    ),
    "ece": _calibration("Top-label ECE", 2, percent=True),
    "ece_pooled": _calibration(
        "Pooled ECE",
        2,
        percent=True,
        note="Pooled ECE bins the probabilities of all classes, not only the top one.",
    ),
    "ece_equal_mass": _calibration("Equal-mass ECE", 2, percent=True),
    "ece_classwise": _calibration("Class-wise ECE", 2, percent=True),
    "nll": _calibration("NLL", 2, percent=False),
    "brier": _calibration("Brier score", 3, percent=False),
    "v_score": TableMetric(
        "V-score",
        f"{_SCORES}:v_scores",
        higher_is_better=True,
        percent=False,
        decimals=3,
        note="The V-score compares the classes with k-means clusters of the features.",
    ),
    "live_features": TableMetric(
        "Live features",
        f"{_SCORES}:live_intrinsic_features",
        higher_is_better=None,
        percent=False,
        note="A live feature is an intrinsic one that varies on more than 1% of the test images.",
    ),
}
ACCURACIES = tuple(name for name, each in BUILT_IN.items() if each.recorded)
METRICS = dict(BUILT_IN)
"""The built-in metrics, and those that plug-ins have registered so far."""
USUAL = ("accuracy", "worst_group_accuracy", "conflicting_accuracy", "ece", "nll", "v_score")
"""The columns of `table`, unless others are asked for."""


def checked_metrics(names: str | Sequence[str]) -> tuple[str, ...]:
    """Each of these metrics once, refused if one is unknown."""
    names = tuple(dict.fromkeys([names] if isinstance(names, str) else names))
    if not names:
        raise DGWError(f"Name at least one metric, from: {', '.join(METRICS)}.")
    if set(names) - METRICS.keys():
        load_plugins()
    require("metric", names, METRICS)
    return names


def register_table_metric(name: str, metric: TableMetric) -> None:
    """Let `table` and study files name a metric of your own."""
    if not isinstance(metric, TableMetric) or metric.recorded:
        raise DGWError("register_table_metric takes a dgw_interp.TableMetric, without `recorded`.")
    if not re.fullmatch(r"[a-z][a-z0-9_]{0,39}", name):
        raise DGWError(f"Name the metric {name!r} with a-z, 0-9 and _.")
    if name in (*BUILT_IN, "loss", "source", "note"):
        raise DGWError(f"The name {name!r} is built in. Register yours under another.")
    METRICS[name] = metric
