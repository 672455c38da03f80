"""One table from models that exist already: scoring them, and folding their seeds."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any
from zlib import crc32

import numpy as np

from dgw_interp.analysis.entry import accepted, resolved
from dgw_interp.analysis.inputs import checked_seed, split_for
from dgw_interp.analysis.result import Origin
from dgw_interp.config.look import DEFAULT, Look
from dgw_interp.data import Dataset, Split, load_dataset
from dgw_interp.errors import DGWError, unknown, warn, whole_number
from dgw_interp.messages import note
from dgw_interp.models.base import Subject
from dgw_interp.models.wrapped import Model, as_subject
from dgw_interp.stats.intervals import resampled_counts
from dgw_interp.study.metrics.noise import RESAMPLES, Measured, clear_best
from dgw_interp.study.metrics.registry import METRICS, USUAL, checked_metrics
from dgw_interp.study.metrics.scores import Scores, v_scores
from dgw_interp.study.run.plan import network
from dgw_interp.study.stored import Kept
from dgw_interp.study.tables.cells import Cell, chosen_by, filled, printed
from dgw_interp.study.tables.comparison import Comparison, Method
from dgw_interp.study.tables.layout import listed
from dgw_interp.study.tables.naming import data_names, grouped, method_names


@dataclass(frozen=True, eq=False)
class Entry:
    """One model on one data set. The labels of `split` are numbered as its logits are."""

    subject: Subject
    split: Split
    data: str
    method: str = ""
    """The name of its row, if the caller chose one."""


class _Scored:
    """An entry's metrics, and the same on resamples of its images."""

    def __init__(self, entry: Entry, metrics: Sequence[str], seed: int) -> None:
        self.entry, self.seed = entry, seed
        self.refusals: list[str] = []
        note(f"Scoring {entry.subject.name} on {entry.split.name}.")
        computes = dict.fromkeys(METRICS[metric].compute for metric in metrics)
        found = {compute: self._computed(resolved(compute)) for compute in computes}
        self.found = {metric: found[METRICS[metric].compute] for metric in metrics}
        self._resampled: dict[Any, list[Mapping[str, Any]]] = {}

    def _computed(self, compute: Any) -> Any:
        given = accepted(compute, {"seed": self.seed})
        try:
            return compute(self.entry.subject, self.entry.split, **given)
        except DGWError as error:
            if compute is not v_scores:
                raise
            self.refusals.append(str(error))  # An exported model has logits and no features.
            return None

    def value(self, metric: str) -> float | None:
        found = self.found[metric]
        return found[metric] if isinstance(found, Mapping) else found

    @property
    def groups(self) -> np.ndarray:
        split = self.entry.split
        return np.arange(len(split)) if split.group_ids is None else split.group_ids

    def resampled(self, metric: str) -> np.ndarray:
        """Models that were scored on the same images get the same resamples."""
        if (compute := METRICS[metric].compute) not in self._resampled:
            images = crc32(repr((len(self.groups), self.entry.split.files)).encode())
            draws = resampled_counts(self.groups, RESAMPLES, (self.seed, images))
            self._resampled[compute] = list(map(self.found[metric].resampled, draws))
        return np.array([each[metric] for each in self._resampled[compute]], float)


def _measured(seeds: Sequence[_Scored], metric: str) -> Measured:
    values = np.array([each.value(metric) for each in seeds], float)
    if not all(isinstance(each.found[metric], Scores) for each in seeds):
        return Measured(values)
    return Measured(
        values,
        np.mean([each.resampled(metric) for each in seeds], axis=0),
        max(each.found[metric].steps.get(metric, 0) for each in seeds),
        min(len(np.unique(each.groups)) for each in seeds),
    )


def _method(data: str, label: str, seeds: Sequence[_Scored], metrics: Sequence[str]) -> Method:
    subjects = [each.entry.subject for each in seeds]
    runs = [Kept.of(subject.record) for subject in subjects if subject.record]
    cell = Cell(data=data, run=label, label=label, metric="", selection="", path=subjects[0].path)
    if len(runs) == len(seeds):
        numbers, config = tuple(run.config.seed for run in runs), runs[0].config
        cell = replace(cell, seeds=numbers, steps=config.steps, encoder=network(config))
        cell = replace(cell, **chosen_by(runs))
    cells = {
        metric: filled(replace(cell, metric=metric), [each.value(metric) for each in seeds])
        for metric in metrics
    }
    origins = [Origin.of(each.entry.subject, each.entry.split) for each in seeds]
    return Method(data=data, label=label, origins=origins, runs=runs, cells=cells)


def _mark_best(methods: Sequence[tuple[Method, Sequence[_Scored]]], metric: str) -> None:
    higher = METRICS[metric].higher_is_better
    rivals = [(m, s) for m, s in methods if m.cells[metric].mean is not None and not m.oracle]
    if higher is None or len(rivals) < 2:
        return
    best = clear_best([_measured(seeds, metric) for _, seeds in rivals], higher_is_better=higher)
    shown = [printed(method.cells[metric].mean or 0, metric) for method, _ in rivals]
    if best is not None and shown.count(shown[best]) == 1:
        cells = rivals[best][0].cells
        cells[metric] = replace(cells[metric], rank=1)


def compared(
    entries: Sequence[Entry],
    metrics: Sequence[str],
    *,
    seed: int = 0,
    look: Look = DEFAULT,
    caption: str = "",
) -> Comparison:
    """The table of these entries. Those to which `look` gives one name count as seeds."""
    blocks: dict[str, dict[str, list[Entry]]] = {}
    known = {name for entry in entries for name in (entry.data, entry.subject.name)}
    for data, here in grouped(entries, lambda entry: look.name(entry.data)).items():
        unnamed = [entry for entry in here if not entry.method]
        usual = dict(zip(unnamed, method_names([e.subject for e in unnamed]), strict=True))
        for entry in here:
            known.add(method := entry.method or usual[entry])
            label = look.names.get(entry.subject.name) or look.name(method)
            blocks.setdefault(data, {}).setdefault(label, []).append(entry)
    for name in look.unmatched(known):
        warn(f"{unknown('name', name, sorted(known))} It is ignored.")
    order = Look(order=[look.name(name) for name in look.order])
    methods, refusals = [], []
    for data in sorted(blocks, key=order.rank):
        block = []
        for label in sorted(blocks[data], key=order.rank):
            seeds = [_Scored(entry, metrics, seed) for entry in blocks[data][label]]
            block.append((_method(data, label, seeds, metrics), seeds))
            refusals += [said for each in seeds for said in each.refusals]
        for metric in metrics:
            _mark_best(block, metric)
        methods += [method for method, _ in block]
    for said in dict.fromkeys(refusals):
        warn(f"A V-score is left empty. {said}")
    result = Comparison(methods, tuple(metrics), caption, look.inches)
    if lacking := result.undefined():
        unlabelled = all(entry.split.bias is None for entry in entries)
        cause = " Accuracies by group need bias labels (--bias-column)." * unlabelled
        note(f"No row has a value of {listed(lacking)}, so the table leaves that out.{cause}")
    return result


def _listed(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]


def _data_sets(data: Any) -> dict[str, Any]:
    """By name. A pair of images and labels is one data set."""
    if isinstance(data, Mapping):
        return {str(name): each for name, each in data.items()}
    several = all(isinstance(each, Dataset | Split) for each in _listed(data))
    sets = _listed(data) if several else [data]
    if all(isinstance(each, Dataset) for each in sets):
        names = data_names([each.recipe for each in sets])
    else:
        names = [each.name if several else "data" for each in sets]
    if len(set(names)) < len(names):
        raise DGWError('Two data sets have one name. Name each, as in {"A": first, "B": second}.')
    return dict(zip(names, sets, strict=True))


def _own_data(subjects: Sequence[Subject]) -> list[dict[str, Any]]:
    """Each checkpoint's data set. Any other model takes the first checkpoint's."""
    own = [subject.record and subject.record.data.resolved() for subject in subjects]
    if not (first := next(filter(None, own), None)):
        raise DGWError("Only a checkpoint knows its data. Pass `data` as well.")
    recipes = [recipe or first for recipe in own]
    loaded = {recipe: load_dataset(recipe) for recipe in dict.fromkeys(recipes)}
    return [{name: loaded[r]} for name, r in zip(data_names(recipes), recipes, strict=True)]


def table(
    models: Model | Sequence[Model] | Mapping[str, Model | Sequence[Model]],
    data: Any = None,
    *,
    metrics: str | Sequence[str] = USUAL,
    limit: int | None = None,
    seed: int = 0,
    caption: str = "",
    names: Mapping[str, str] | None = None,
    order: str | Sequence[str] = (),
    width: str | float | None = None,
) -> Comparison:
    """A results table, with a row for each method on each data set and a column for each metric.

    Args:
        models: Subjects, modules or checkpoints' paths. Checkpoints that differ only in their seed
            share a row. A dictionary names each row, and gives its model or a list of its seeds.
        data: What `evaluate` takes, a list of data sets or splits, or a dictionary of them by name.
            By default, each checkpoint is scored on its own data.
        metrics: The columns, by the names that a study's tables use.
        limit: Score at most this many images of each data set, drawn at random.
        seed: Seeds that draw, k-means and the bootstrap.
        caption: Replaces the usual one.
        names: New names for models, rows and data sets. Models with one new name share a row.
        order: The rows and data sets to put first.
        width: `column`, or `page` for a LaTeX table that spans both. By default, as it needs.
    """
    metrics, seed = checked_metrics(metrics), checked_seed(seed)
    limit = None if limit is None else whole_number("limit", limit, 1, 10**9)
    look = Look(names=names or {}, order=order, width=width)
    rows: Mapping[str, Any] = models if isinstance(models, Mapping) else {"": models}
    named = [(str(name), as_subject(model)) for name, row in rows.items() for model in _listed(row)]
    if not named or (data is not None and not _data_sets(data)):
        raise DGWError("A table needs at least one model and one data set.")
    sets = _own_data([s for _, s in named]) if data is None else [_data_sets(data)] * len(named)
    entries = [
        Entry(subject, split_for(subject, images).sample(limit, seed), name, method)
        for (method, subject), own in zip(named, sets, strict=True)
        for name, images in own.items()
    ]
    return compared(entries, metrics, seed=seed, look=look, caption=caption)
