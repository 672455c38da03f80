"""Training curves from the histories that checkpoints hold."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from dgw_interp.analysis.result import Result
from dgw_interp.checkpoint.record import Record
from dgw_interp.files import plain
from dgw_interp.study.metrics.registry import METRICS

if TYPE_CHECKING:
    from dgw_interp.plots.style import Target


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Curves(Result):
    """Some runs' metrics at each evaluation, on one data set."""

    data: str
    records: Mapping[str, Sequence[Record]]
    """By run, one for each finished seed. A run may have none."""
    labels: Mapping[str, str]
    metrics: Sequence[str]
    split: str

    @property
    def stem(self) -> str:
        return "curves"

    def _by_step(self, record: Record, metric: str) -> dict[int, float | None]:
        part = "losses" if metric == "loss" else self.split
        return {entry["step"]: entry[part].get(metric) for entry in record.history}

    def _steps(self, run: str) -> list[int]:
        """Those at which every seed was scored. A run that was lengthened may have one more."""
        scored = ({entry["step"] for entry in record.history} for record in self.records[run])
        return sorted(set.intersection(*scored))

    def _values(self, run: str, metric: str) -> np.ndarray:
        steps, seeds = self._steps(run), (self._by_step(r, metric) for r in self.records[run])
        return np.array([[values[step] for step in steps] for values in seeds], dtype=float)

    def _kept(self, run: str, metric: str) -> np.ndarray:
        pairs = [(r.step, self._by_step(r, metric)[r.step]) for r in self.records[run]]
        return np.array(pairs, dtype=float)

    def to_dict(self) -> dict[str, Any]:
        curves = [
            {
                "run": run,
                "label": self.labels[run],
                "seeds": [record.config.seed for record in records],
                "steps": self._steps(run),
                **{metric: self._values(run, metric) for metric in self.metrics},
            }
            for run, records in self.records.items()
            if records
        ]
        return plain({"data": self.data, "split": self.split, "curves": curves})

    def plot(self, ax: "Target" = None) -> Any:
        from dgw_interp.plots.curves import Chart, Curve, draw

        def chart(metric: str) -> Chart:
            curves = [
                Curve(
                    label=f"{self.labels[run]} (n = {len(records)})",
                    index=index,
                    steps=self._steps(run),
                    values=self._values(run, metric),
                    kept=self._kept(run, metric),
                )
                for index, (run, records) in enumerate(self.records.items())
                if records
            ]
            if metric == "loss":
                return Chart("Loss on one training batch", curves, percent=False)
            heading = f"{self.split.capitalize()} {METRICS[metric].heading.lower()}"
            return Chart(heading, curves, percent=True)

        caption = (
            "Lines are means over n seeds, and bands run from the lowest seed to the highest. "
            "A dot marks the step whose weights a seed kept."
        )
        if "loss" in self.metrics:
            caption += " Each method has its own loss, so their levels do not compare."
        return draw(ax, [*map(chart, self.metrics)], f"Training on {self.data}", caption)
