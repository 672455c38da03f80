"""From a study's grids to full configs, which needs its methods and its data."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

from dgw_interp.config.data import DataSpec
from dgw_interp.data import Dataset, load_dataset
from dgw_interp.errors import DGWError, unknown, warn
from dgw_interp.files import safe_name
from dgw_interp.methods.configure import configure
from dgw_interp.methods.registry import method_names, method_type
from dgw_interp.study.run.status import Run
from dgw_interp.study.spec.model import Point, Study
from dgw_interp.study.spec.outputs import require
from dgw_interp.study.spec.section import located

dataset_of = lru_cache(maxsize=1)(load_dataset)
"""Runs mostly come data set by data set, so one in memory is enough."""


@dataclass(frozen=True)
class Plan:
    """The runs of a study."""

    study: Study
    points: Sequence[Point]
    runs: Mapping[Point, Run]
    """Without the points whose data is absent."""
    labels: Mapping[str, str]

    def name(self, point: Point) -> str:
        """The name of a point's checkpoint, without its suffix."""
        return self.runs[point].name if point in self.runs else _stem(point.data, point)


def _stem(data: str, point: Point) -> str:
    return f"{safe_name(data)}-{point.run}-s{point.seed}"


def make_plan(study: Study, points: Sequence[Point], folder: Path, root: Path | None) -> Plan:
    """Resolve `points` into runs whose checkpoints lie in `folder`. `root` holds named sets."""
    settings = _settings(study)
    runs: dict[Point, Run] = {}
    absent = {}
    dataset_of.cache_clear()
    for name in dict.fromkeys(point.data for point in points):
        data = study.data[name]
        recipe = replace(data.recipe, root=str(root)) if root else data.recipe
        try:
            dataset = dataset_of(recipe)
        except DGWError as error:
            absent[name] = getattr(error, "remedy", "") or str(error)
            continue
        for point in (point for point in points if point.data == name):
            stem = _stem(name if data.renamed else dataset.name, point)
            path = folder / f"{stem}.safetensors"
            runs[point] = _run(study, point, settings, dataset, recipe, path)
    remedies = list(dict.fromkeys(absent.values()))
    if not runs:
        raise DGWError("\n".join(remedies))
    for remedy in remedies:
        lacking = ", ".join(name for name in absent if absent[name] == remedy)
        warn(f"The runs on {lacking} are left out. {remedy}")
    for stem, count in Counter(run.name.casefold() for run in runs.values()).items():
        if count > 1:
            raise DGWError(f"Two runs would share {stem}.safetensors. Rename a run or a data set.")
    in_order = {point: runs[point] for point in points if point in runs}
    return Plan(study, points, in_order, _labels(study, runs))


def _run(
    study: Study,
    point: Point,
    settings: Mapping[Point, Mapping[str, Any]],
    dataset: Dataset,
    recipe: DataSpec,
    path: Path,
) -> Run:
    with located(f"The run {point.run} on {point.data}"):
        method = study.variants[point.run].method or point.run
        config = configure(method, dataset, **settings[point], seed=point.seed)
    return Run(path, config, recipe, dataset.fingerprint)


def _keys(study: Study, run: str, settings: Mapping[str, Any]) -> list[str]:
    """The settings that a run's method has."""
    method = study.variants[run].method or run
    if method == run and method not in method_names():
        others = [name for name in study.variants if name != run]
        error = unknown("run or method", run, dict.fromkeys([*others, *method_names()]))
        raise DGWError(f'{error} Under [runs], give it method = "..."; yours needs --plugin.')
    return [item.name for item in fields(method_type(method, settings).config_type)]


def _settings(study: Study) -> dict[Point, dict[str, Any]]:
    """Each point's settings. A shared one goes to the methods that have it, and some must."""
    found: dict[Point, dict[str, Any]] = {}
    anywhere: dict[str, None] = {}
    for position, grid in enumerate(study.grids, 1):
        shared = {**study.settings, **grid.settings}
        here: dict[str, None] = {}
        chosen = {}
        for run in dict.fromkeys(point.run for point in grid.points):
            variant = study.variants[run]
            with located(f"The run {run}"):
                keys = _keys(study, run, {**shared, **variant.settings})
                require(f"{variant.method or run} setting", variant.settings, [*keys, "label"])
            chosen[run] = {k: v for k, v in shared.items() if k in keys} | dict(variant.settings)
            here |= dict.fromkeys(keys)
        require(f"setting of grid {position}", grid.settings, here)
        anywhere |= here
        for point in grid.points:
            if found.setdefault(point, chosen[point.run]) != chosen[point.run]:
                raise DGWError(
                    f"Two grids train {_stem(point.data, point)} with different settings. "
                    "Give each its own run name under [runs]."
                )
    require("shared setting", study.settings, anywhere)
    return found


def _labels(study: Study, runs: Mapping[Point, Run]) -> dict[str, str]:
    """What tables call each run: its label, or its method's unless two runs would share that."""
    usual = {point.run: run.config.label for point, run in runs.items()}
    wanted = {name: v.label or usual.get(name, name) for name, v in study.variants.items()}
    counts = Counter(wanted.values())
    return {
        name: variant.label or (wanted[name] if counts[wanted[name]] == 1 else name)
        for name, variant in study.variants.items()
    }
