"""Reading a study file: its runs, data and grids."""

import os
from dataclasses import fields, replace
from itertools import product
from pathlib import Path
from typing import Any

from dgw_interp.config.data import NAMED, DataSpec, parse_conflict
from dgw_interp.config.overrides import read_toml
from dgw_interp.errors import DGWError, unknown
from dgw_interp.study.spec.model import Data, Grid, Point, Study, Variant
from dgw_interp.study.spec.outputs import SEEDS, OutputReader
from dgw_interp.study.spec.section import (
    Check,
    Section,
    located,
    mapping,
    name,
    number,
    several,
    text,
    wrong,
)

MAX_RUNS = 10_000
_TABLES = several(mapping, distinct=False)
_DATA_KEYS = (*(item.name for item in fields(DataSpec)), "name", "label")


def _line(value: Any) -> str:
    if not text(value).isprintable():
        raise wrong(value, "one line of text")
    return value


_SLURM: dict[str, Check] = {
    **dict.fromkeys(("partition", "account", "qos", "constraint", "gres"), _line),
    "minutes": number(5, 10**6),
    "cpus": number(1, 1024),
    "gpus": number(0, 1),
    "memory_gb": number(1, 10**5),
    "parallel": number(1, MAX_RUNS),
    "setup": several(_line, distinct=False),
}


def read_study(file: Path) -> Study:
    """The study in a TOML file. Paths in it start from the file's folder."""
    values = read_toml(file)
    with located(str(file)):
        return parse_study(values, file.stem, file.absolute().parent)


def parse_study(values: dict[str, Any], title: str, folder: Path) -> Study:
    """The study that the parsed TOML `values` describe."""
    top = Section(values, ("runs", "settings", "grid", "table", "figure", "slurm"))
    if "grid" not in values:
        raise DGWError('There is no grid. Add [[grid]] with runs = ["vanilla"], data = "cmnist".')
    reader = _GridReader(top.get("runs", _variants, {}), folder)
    grids = []
    for position, grid in enumerate(top.need("grid", _TABLES), 1):
        with located(f"grid {position}"):
            grids.append(reader.grid(grid))
    _refuse_twins("runs", list(reader.variants))
    outputs = OutputReader([point for grid in grids for point in grid.points], folder)
    made: dict[str, list[Any]] = {"table": [], "figure": []}
    for kind, read in (("table", outputs.table), ("figure", outputs.figure)):
        for position, output in enumerate(top.get(kind, _TABLES, ()), 1):
            with located(f"{kind} {position}"):
                made[kind].append(read(output))
    _refuse_twins("tables or figures", [each.name for each in made["table"] + made["figure"]])
    return Study(
        name=title,
        data=reader.data,
        variants=reader.variants,
        settings=top.get("settings", _settings, {}),
        grids=tuple(grids),
        tables=tuple(made["table"]),
        figures=tuple(made["figure"]),
        slurm=top.get("slurm", lambda value: Section(value, _SLURM).given(_SLURM), {}),
    )


def _refuse_twins(kind: str, names: list[str]) -> None:
    """Some file systems ignore case."""
    seen = set()
    for each in names:
        if each.casefold() in seen:
            raise DGWError(f"Two {kind} are called {each!r}. Rename one.")
        seen.add(each.casefold())


def _settings(value: Any) -> dict[str, Any]:
    if "seed" in mapping(value):
        raise DGWError("`seed` is not a setting here. List the seeds in a grid: seeds = [0, 1].")
    if "method" in value:
        raise DGWError("`method` cannot be shared. Give it to a run, under [runs].")
    return value


def _variants(value: Any) -> dict[str, Variant]:
    variants = {}
    for key, entry in mapping(value).items():
        with located(name(key)):
            settings = {"method": entry} if isinstance(entry, str) else dict(mapping(entry))
            method, label = text(settings.pop("method", key)), text(settings.pop("label", ""))
            variants[key] = Variant(key, method, label, _settings(settings))
    return variants


def _ratio(value: Any) -> float:
    if isinstance(value, str):
        return parse_conflict(value)
    return number(0, 100, whole=False)(value)


class _GridReader:
    """Collects the data sets and runs that the grids name."""

    def __init__(self, variants: dict[str, Variant], folder: Path) -> None:
        self.variants, self.declared, self.folder = variants, tuple(variants), folder
        self.data: dict[str, Data] = {}
        self.size = 0

    def grid(self, values: Any) -> Grid:
        section = Section(values, ("runs", "data", "ratios", "seeds", "settings"))
        runs = section.get("runs", several(name)) or self.declared or section.need("runs", name)
        entries = section.need("data", several(lambda entry: entry, distinct=False))
        ratios = section.get("ratios", several(_ratio), (None,))
        seeds = section.get("seeds", SEEDS, (0,))
        self.size += len(runs) * len(entries) * len(ratios) * len(seeds)
        if self.size > MAX_RUNS:
            raise DGWError(
                f"The grids reach {self.size:,} runs, over the limit of {MAX_RUNS:,}. "
                "Split the study into several files."
            )
        for run in runs:
            self.variants.setdefault(run, Variant(run, run))
        with located("data"):
            names = dict.fromkeys(self._add(*pair) for pair in product(entries, ratios))
        # Seed by seed, so that a study cut short has tried every method.
        points = (Point(data, run, seed) for data, seed, run in product(names, seeds, runs))
        return Grid(tuple(points), section.get("settings", _settings, {}))

    def _add(self, entry: Any, ratio: float | None) -> str:
        section = Section({"source": entry} if isinstance(entry, str) else entry, _DATA_KEYS)
        options = {k: v for k, v in section.values.items() if k not in ("name", "label")}
        source = section.need("source", text)
        for key in ("root", "image_root", *(() if source in NAMED else ("source",))):
            if path := section.get(key, text):
                options[key] = self.folder / os.path.expanduser(path)  # noqa: PTH111
        bare = source not in NAMED and not set(source) & set("/\\.")
        if bare and not os.path.exists(self.folder / source):  # noqa: PTH110
            raise DGWError(f"{unknown('data set', source, NAMED)} Or give a folder or a table.")
        options["conflict"] = section.get("conflict", _ratio, ratio)
        recipe = DataSpec.from_dict(options).resolved()
        suffix = "" if recipe.conflict is None else f"{recipe.conflict:g}"
        own = section.get("name", name)
        stem = own or recipe.name.removesuffix(f"-{suffix}")
        label = section.get("label", text)
        data = Data(
            name=f"{stem}-{suffix}" if suffix else stem,
            label=f"{label or stem} {suffix}%" if suffix else label or stem,
            recipe=recipe,
            renamed=bool(own),
        )
        known = self.data.setdefault(data.name, data)
        if known.recipe != recipe:
            raise DGWError(
                f'Two different data sets are called {data.name!r}. Give one a name = "...".'
            )
        if label:
            self.data[data.name] = replace(known, label=data.label)
        return data.name
