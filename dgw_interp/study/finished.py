"""The finished runs of a study, as tables and figures read them."""

from collections.abc import Mapping
from typing import Any

from dgw_interp.analysis.entry import resolved
from dgw_interp.checkpoint.record import Record
from dgw_interp.data import Dataset
from dgw_interp.errors import DGWError
from dgw_interp.study.metrics.registry import ACCURACIES, METRICS
from dgw_interp.study.run.plan import Plan, dataset_of
from dgw_interp.study.run.status import Status
from dgw_interp.study.spec.model import Point
from dgw_interp.subject.base import Subject
from dgw_interp.subject.trained import load


def own_path(record: Record) -> str:
    """The test path of the accuracies that training recorded."""
    return getattr(record.config, "path", "direct")


def rule_of(record: Record) -> str:
    """The rule that kept a step. `oracle` alone is reserved for a metric's own best value."""
    return "oracle-selected" if record.selection == "oracle" else record.selection


def has_path(record: Record, path: str) -> bool:
    """Only DGW with latent tokens can predict by either path."""
    return path == own_path(record) or getattr(record.config, "tokens", None) == "latent"


class Finished:
    """Records, models and scores by point. A run that is not done has none."""

    def __init__(self, plan: Plan, statuses: Mapping[Point, Status], device: str) -> None:
        self.plan, self.statuses, self.device = plan, statuses, device
        self.records = {
            point: status.record
            for point, status in statuses.items()
            if status.state == "done" and status.record
        }
        self._scores: dict[tuple[Point, str, Any], Any] = {}

    def dataset(self, point: Point) -> Dataset:
        """The data that a run was trained on."""
        return dataset_of(self.plan.runs[point].recipe)

    def subject(self, point: Point, path: str | None = None) -> Subject:
        """A run's model, under its label."""
        file = self.statuses[point].path
        assert file is not None
        subject = load(file, self.device, path)
        if subject.record is None or not self.plan.runs[point].is_done_in(subject.record):
            raise DGWError(f"Another process has replaced {file}. Run the study again.")
        subject.name = self.plan.labels[point.run]
        return subject

    def score(self, point: Point, metric: str, path: str) -> float | None:
        """A test metric of the kept weights."""
        record, about = self.records[point], METRICS[metric]
        if about.recorded and path == own_path(record):
            return record.selected(metric)
        if (key := (point, path, about.compute)) not in self._scores:
            # Both paths are scored on the images that training scored.
            limit = record.config.eval_limit if about.recorded else None
            test = self.dataset(point).test.sample(limit or None)
            self._scores[key] = resolved(about.compute)(self.subject(point, path), test)
        found = self._scores[key]
        value = found[metric] if isinstance(found, Mapping) else found
        return value.item() if hasattr(value, "item") else value

    def describe(self, point: Point) -> dict[str, Any]:
        """A run's state and, if it is done, its headline numbers. It holds no path."""
        status, run = self.statuses[point], self.plan.runs.get(point)
        about: dict[str, Any] = {"name": self.plan.name(point), **vars(point)}
        about |= {"state": status.state, "trained_steps": status.steps}
        if run:
            about |= {"steps": run.config.steps, "encoder": run.config.encoder}
        if record := self.records.get(point):
            about |= {"selection": record.selection, "kept_step": record.step}
            about |= {metric: record.selected(metric) for metric in ACCURACIES}
            about |= {"oracle_accuracy": record.oracle(), "fingerprint": record.fingerprint}
        return about
