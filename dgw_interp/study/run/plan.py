"""From a study's grids to full configs, which needs its methods and its data."""

import os
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, fields, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

from dgw_interp.checkpoint.store import read_record
from dgw_interp.config.base import Config
from dgw_interp.config.data import DataSpec, absolute
from dgw_interp.data import Dataset, load_dataset
from dgw_interp.data.read import download
from dgw_interp.errors import DGWError, require, unknown, warn
from dgw_interp.files import safe_name
from dgw_interp.messages import note
from dgw_interp.methods.configure import configure
from dgw_interp.methods.registry import method_names, method_type, require_bias_labels, type_of
from dgw_interp.migrations import readings
from dgw_interp.study.folder import Entry
from dgw_interp.study.run.status import Run
from dgw_interp.study.spec.model import DATA_OPTIONS, Point, Study
from dgw_interp.study.spec.section import located
from dgw_interp.study.stored import Earlier, Kept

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
    settings: Mapping[Point, Mapping[str, Any]]
    """The method and the settings that the file gives."""
    earlier: Mapping[Point, Kept]
    """Those that an earlier rendering stored the numbers of."""

    def config(self, point: Point) -> Config | None:
        """A point's settings in full, unless that needs data that is absent."""
        found = self.runs.get(point) or self.earlier.get(point)
        return found.config if found else None

    def network(self, point: Point) -> str | None:
        """A point's encoder, and the frozen backbone under it."""
        return network(config) if (config := self.config(point)) else None

    def name(self, point: Point) -> str:
        """The name of a point's checkpoint, without its suffix."""
        return self.runs[point].name if point in self.runs else _stem(point.data, point)


def _stem(data: str, point: Point) -> str:
    return f"{safe_name(data)}-{point.run}-s{point.seed}"


def network(config: Config) -> str:
    """A run's encoder, and the frozen backbone under it."""
    return " on ".join(filter(None, (config.encoder, Path(config.backbone).name)))


def make_plan(
    study: Study,
    points: Sequence[Point],
    folder: Path,
    root: Path | None,
    earlier: Earlier | None = None,
    render_only: bool = False,
) -> Plan:
    """Resolve `points` into runs whose checkpoints lie in `folder`. `root` holds named sets.

    With `render_only`, a set is downloaded only if one of its checkpoints is there to be run.
    """
    settings, earlier = _settings(study), earlier or Earlier(folder, Entry())
    runs: dict[Point, Run] = {}
    absent = {}
    dataset_of.cache_clear()
    kept_on = earlier.fingerprints | _fingerprints(folder)
    for name in dict.fromkeys(point.data for point in points):
        data = study.data[name]
        recipe = replace(data.recipe, root=str(root)) if root else data.recipe
        files = (folder / f"{_stem(name, one)}.safetensors" for one in points if one.data == name)
        idle = render_only and not any(map(Path.exists, files))
        try:
            with download.forbidden_by("--render-only" if idle else ""):
                recipe = readings.as_stored(recipe, kept_on, lambda r: load_dataset(r).fingerprint)
                dataset = dataset_of(recipe)
        except DGWError as error:
            absent[name] = getattr(error, "remedy", "") or str(error)
            continue
        for point in (point for point in points if point.data == name):
            stem = _stem(name if data.renamed else dataset.recipe.name_in_studies, point)
            path = folder / f"{stem}.safetensors"
            runs[point] = _run(point, settings, dataset, recipe, path, study.folder)
    stored: dict[Point, Kept] = {}
    for point in points:
        if run := runs.get(point):
            kept = earlier.same_run(point, run.config, run.fingerprint)
        else:
            kept = earlier.same_request(point, settings[point], study.data[point.data].recipe)
        stored |= {point: kept} if kept else {}
    remedies = list(dict.fromkeys(absent.values()))
    if not runs and not stored:
        raise DGWError("\n".join(remedies))
    for remedy in remedies:
        names = [name for name in absent if absent[name] == remedy]
        whole = all(point in stored for point in points if point.data in names)
        fate = "have only their stored numbers" if whole else "are left out"
        say = note if whole and render_only else warn
        say(f"The runs on {', '.join(names)} {fate}. {remedy}")
    for stem, count in Counter(run.name.casefold() for run in runs.values()).items():
        if count > 1:
            raise DGWError(f"Two runs would share {stem}.safetensors. Rename a run or a data set.")
    in_order = {point: runs[point] for point in points if point in runs}
    configs = {point: kept.config for point, kept in stored.items()}
    configs |= {point: run.config for point, run in runs.items()}
    return Plan(study, points, in_order, _labels(study, configs), settings, stored)


def _fingerprints(folder: Path) -> set[str]:
    """Those of the data that the folder's checkpoints were trained on."""
    found = set()
    for path in folder.glob("*.safetensors*"):
        with suppress(DGWError):
            found.add(read_record(path).fingerprint)
    return found


def _run(
    point: Point,
    settings: Mapping[Point, Mapping[str, Any]],
    dataset: Dataset,
    recipe: DataSpec,
    path: Path,
    folder: Path,
) -> Run:
    with located(f"The run {point.run} on {point.data}"):
        own = dict(settings[point])
        if (backbone := own.get("backbone")) and os.path.isdir(local := f"{folder}/{backbone}"):  # noqa: PTH112
            own["backbone"] = absolute(local)
        config = configure(own.pop("method"), dataset, **own, seed=point.seed)
        splits = {"train": dataset.train, "validation": dataset.validation}
        require_bias_labels(type_of(config), config, splits)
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
            chosen[run] = {k: v for k, v in shared.items() if k in keys} | variant.settings
            chosen[run]["method"] = variant.method or run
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
    for figure in (figure for figure in study.figures if figure.kind == "sweep"):
        with located(f"The figure {figure.name}"):
            require("setting or data option", [figure.options["over"]], [*anywhere, *DATA_OPTIONS])
    return found


def _labels(study: Study, configs: Mapping[Point, Config]) -> dict[str, str]:
    """What tables call each run: its label, or its method's unless two runs would share that."""
    usual = defaultdict(set)
    for point, config in configs.items():
        usual[study.swept[point.run].run if point.run in study.swept else point.run].add(
            config.label
        )
    plain = {name: variant for name, variant in study.variants.items() if name not in study.swept}
    wanted = {
        name: variant.label or (min(usual[name]) if len(usual[name]) == 1 else name)
        for name, variant in plain.items()
    }
    counts = Counter(wanted.values())
    labels = {
        name: variant.label or (wanted[name] if counts[wanted[name]] == 1 else name)
        for name, variant in plain.items()
    }
    return labels | {name: f"{labels[s.run]}, {s.apart_from()}" for name, s in study.swept.items()}
