"""The finished runs of a study, as tables and figures read them."""

from collections.abc import Callable, Mapping
from typing import Any

from dgw_interp.analysis.entry import resolved
from dgw_interp.checkpoint.record import Record
from dgw_interp.data import Dataset
from dgw_interp.errors import DGWError
from dgw_interp.files import plain
from dgw_interp.models.base import Subject
from dgw_interp.models.trained import load
from dgw_interp.study.metrics.registry import ACCURACIES, METRICS
from dgw_interp.study.run.plan import Plan, dataset_of
from dgw_interp.study.run.status import Status
from dgw_interp.study.spec.model import Point
from dgw_interp.study.stored import Kept, NotStoredError, portable


class Finished:
    """Models and numbers by point. A run whose checkpoint is gone has only its stored numbers."""

    def __init__(self, plan: Plan, statuses: Mapping[Point, Status], device: str) -> None:
        self.plan, self.statuses, self.device = plan, statuses, device
        self.records = {
            point: status.record
            for point, status in statuses.items()
            if status.state == "done" and status.record
        }
        self.kept = {p: kept for p, kept in plan.earlier.items() if statuses[p].state == "stored"}
        for point, record in self.records.items():
            self.kept[point] = kept = Kept.of(record)
            if (earlier := plan.earlier.get(point)) and earlier.identity == kept.identity:
                kept.numbers.update(earlier.numbers | kept.numbers)
        self._scores: dict[tuple[Point, str, Any], Any] = {}

    def dataset(self, point: Point) -> Dataset:
        """The data that a run was trained on."""
        if point not in self.plan.runs:
            raise NotStoredError(f"It needs the images of {point.data}.")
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

    def number(self, point: Point, key: str, read: Callable[[Record], Any] | None = None) -> Any:
        """One of a run's `Kept.numbers`: from its checkpoint if that is there, or as stored."""
        numbers = self.kept[point].numbers
        if read and point in self.records:
            numbers[key] = plain(read(self.records[point]))
        if key not in numbers:
            raise NotStoredError(
                f"It needs the checkpoint of {self.plan.name(point)}, since {key} is not stored."
            )
        return numbers[key]

    def score(self, point: Point, metric: str, path: str | None = None) -> float | None:
        """A test metric of the kept weights, by default on the run's own path."""
        about, own = METRICS[metric], self.kept[point].paths[0]
        path = path or own

        def compute(record: Record) -> Any:
            if (key := (point, path, about.compute)) not in self._scores:
                # Both paths are scored on the images that training scored.
                limit = record.config.eval_limit if about.recorded else None
                test = self.dataset(point).test.sample(limit or None)
                made = resolved(about.compute)(self.subject(point, path), test)
                # Only the numbers are kept, and not the model that could resample them.
                self._scores[key] = dict(made) if isinstance(made, Mapping) else made
            found = self._scores[key]
            return found[metric] if isinstance(found, Mapping) else found

        recorded = about.recorded and path == own
        return self.number(point, f"{path}/{metric}", None if recorded else compute)

    def curve(self, point: Point, part: str, metric: str) -> dict[int, float | None]:
        """By step, one of the `losses`, or a metric on `validation` or `test` data."""

        def column(record: Record) -> list[float | None]:
            return [entry[part].get(metric) for entry in record.history]

        steps = self.number(point, "curve/steps", lambda r: [entry["step"] for entry in r.history])
        values = self.number(point, f"curve/{part}/{metric}", column)
        if len(steps) != len(values):
            raise NotStoredError(f"The stored curves of {self.plan.name(point)} are incomplete.")
        return dict(zip(steps, values, strict=True))

    def describe(self, point: Point) -> dict[str, Any]:
        """A run's state and, if it is done, its headline numbers. It holds no path."""
        status, config = self.statuses[point], self.plan.config(point)
        about: dict[str, Any] = {"name": self.plan.name(point), **vars(point)}
        about |= {"state": status.state, "trained_steps": status.steps}
        if config:
            about |= {"steps": config.steps, "encoder": config.encoder}
        if kept := self.kept.get(point):
            about |= {"state": "done", "trained_steps": kept.trained_steps}
            about |= {"selection": kept.selection, "rule": kept.rule, "kept_step": kept.kept_step}
            about |= {name: kept.numbers.get(f"{kept.paths[0]}/{name}") for name in ACCURACIES}
            about |= {"oracle_accuracy": kept.numbers.get("oracle/accuracy")}
            about |= {"fingerprint": kept.fingerprint, "bias_labels": kept.usage.words}
        return about

    def entry(self, point: Point) -> dict[str, Any]:
        """All that `study.json` keeps of a run."""
        entry = self.describe(point)
        if config := self.plan.config(point):
            entry["recipe"] = portable(self.plan.study.data[point.data].recipe)
            entry |= {"settings": self.plan.settings[point], "config": portable(config)}
        return plain(entry | (self.kept[point].to_entry() if point in self.kept else {}))
