"""Reading a study file: its runs, data and grids."""

import math
import os
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from dgw_interp.config.data import NAMED, DataSpec, name_or_path, parse_conflict
from dgw_interp.config.overrides import read_toml
from dgw_interp.errors import DGWError, unknown
from dgw_interp.files import safe_name
from dgw_interp.plugins import load_plugins
from dgw_interp.study.spec import section
from dgw_interp.study.spec.model import (
    Data,
    Figure,
    Grid,
    Point,
    Study,
    Style,
    Swept,
    Table,
    Variant,
    in_words,
)
from dgw_interp.study.spec.outputs import OutputReader, as_figure
from dgw_interp.study.spec.section import Distinct, Line, Many, Name, Section, Seeds, Text, located
from dgw_interp.validation import checked

MAX_RUNS = 10_000
_NO_SEED = "`seed` is not a setting here. List the seeds in a grid: seeds = [0, 1]."
_NO_METHOD = "`method` cannot be shared. Give it to a run, under [runs]."
_unseeded = section.rule(lambda values: "seed" not in dict(values), _NO_SEED.format)
_no_method = section.rule(lambda values: "method" not in values, _NO_METHOD.format)
_Shared = Annotated[dict[str, Any], _unseeded, _no_method, Field(default_factory=dict)]
_Ratio = Annotated[
    float,
    Field(ge=0, le=100),
    BeforeValidator(lambda value: parse_conflict(value) if isinstance(value, str) else value),
]


def _short_for(key: str) -> BeforeValidator:
    return BeforeValidator(lambda value: {key: value} if isinstance(value, str) else value)


class _Data(Section, extra="allow"):
    source: Text
    name: Name = ""
    label: Text = ""
    conflict: _Ratio | None = None
    root: Text = ""
    image_root: Text = ""
    scenes: Text = ""


class _Grid(Section):
    runs: Distinct[Name] = ()
    data: Many[Annotated[_Data, _short_for("source")]]
    ratios: Distinct[_Ratio | None] = (None,)
    seeds: Seeds = (0,)
    sweep: Annotated[dict[str, Many[Any]], _unseeded, _no_method] = Field({})
    settings: _Shared


class _Slurm(Section):
    partition: Line = ""
    account: Line = ""
    qos: Line = ""
    constraint: Line = ""
    gres: Line = ""
    minutes: int = Field(240, ge=5, le=10**6, serialization_alias="time")
    cpus: int = Field(2, ge=1, le=1024, serialization_alias="cpus_per_task")
    gpus: int = Field(0, ge=0, le=1, serialization_alias="gpus_per_node")
    memory_gb: int = Field(0, ge=1, le=10**5)
    parallel: int = Field(0, ge=1, le=MAX_RUNS, serialization_alias="array_parallelism")
    setup: Many[Line] = ()


class _File(Section):
    runs: dict[Name, Annotated[Variant, _short_for("method"), _unseeded]] = Field({})
    settings: _Shared
    grid: Many[_Grid] = ()
    table: Many[Table] = ()
    figure: Many[Annotated[Figure, BeforeValidator(as_figure)]] = ()
    style: Style = Field(default_factory=Style.model_construct)
    slurm: _Slurm = Field(default_factory=_Slurm.model_construct)


def read_study(file: Path) -> Study:
    """The study in a TOML file. Paths in it start from the file's folder."""
    values = read_toml(file)
    with located(str(file)):
        return parse_study(values, file.stem, file.absolute().parent)


def parse_study(values: dict[str, Any], title: str, folder: Path) -> Study:
    """The study that the parsed TOML `values` describe."""
    load_plugins()
    top = checked(_File, values, section.say)
    if not top.grid:
        raise DGWError('There is no grid. Add [[grid]] with runs = ["vanilla"], data = "cmnist".')
    reader = _GridReader(dict(top.runs), folder)
    grids = []
    for position, grid in enumerate(top.grid, 1):
        with located(f"grid {position}"):
            grids.append(reader.grid(grid))
    _refuse_twins("runs", list(reader.variants))
    with located("style"):
        top.style.look  # noqa: B018
    points = [point for grid in grids for point in grid.points]
    outputs = OutputReader(points, reader.swept, top.style, folder)
    made: dict[str, list[Any]] = {"table": [], "figure": []}
    for kind, make in (("table", outputs.table), ("figure", outputs.figure)):
        for position, output in enumerate(getattr(top, kind), 1):
            with located(f"{kind} {position}"):
                made[kind].append(make(output))
    _refuse_twins("tables or figures", [each.name for each in made["table"] + made["figure"]])
    return Study(
        name=title,
        folder=folder,
        data=reader.data,
        variants=reader.variants,
        swept=reader.swept,
        settings=top.settings,
        grids=tuple(grids),
        tables=tuple(made["table"]),
        figures=tuple(made["figure"]),
        slurm=top.slurm.model_dump(by_alias=True),
    )


def _refuse_twins(kind: str, names: list[str]) -> None:
    """Some file systems ignore case."""
    seen = set()
    for each in names:
        if each.casefold() in seen:
            raise DGWError(f"Two {kind} are called {each!r}. Rename one.")
        seen.add(each.casefold())


class _GridReader:
    """Collects the data sets and runs that the grids name."""

    def __init__(self, variants: dict[str, Variant], folder: Path) -> None:
        self.variants, self.declared, self.folder = variants, tuple(variants), folder
        self.data: dict[str, Data] = {}
        self.swept: dict[str, Swept] = {}
        self.size = 0

    def grid(self, grid: _Grid) -> Grid:
        if not (runs := grid.runs or self.declared):
            raise DGWError("`runs` is missing. Add a line runs = ...")
        lists = (runs, grid.data, grid.ratios, grid.seeds, *grid.sweep.values())
        self.size += math.prod(map(len, lists))
        if self.size > MAX_RUNS:
            raise DGWError(
                f"The grids reach {self.size:,} runs, over the limit of {MAX_RUNS:,}. "
                "Split the study into several files."
            )
        for run in runs:
            self.variants.setdefault(run, Variant())
        if grid.sweep:
            combinations = [
                dict(zip(grid.sweep, each, strict=True)) for each in product(*grid.sweep.values())
            ]
            with located("sweep"):
                runs = tuple(self._swept(Swept(*pair)) for pair in product(runs, combinations))
                _refuse_twins("values", list(runs))
        with located("data"):
            names = dict.fromkeys(self._add(*pair) for pair in product(grid.data, grid.ratios))
        # Seed by seed, so that a study cut short has tried every method.
        points = (Point(data, run, seed) for data, seed, run in product(names, grid.seeds, runs))
        return Grid(tuple(points), grid.settings)

    def _swept(self, swept: Swept) -> str:
        """The name of a new variant, such as `lfa-lr-0.01`."""
        parts = (f"{key}-{in_words(value)}" for key, value in swept.values.items())
        name, base = safe_name("-".join([swept.run, *parts])), self.variants[swept.run]
        if name in self.variants and self.swept.get(name) != swept:
            raise DGWError(f"Two runs would be called {name!r}. Rename the one under [runs].")
        self.swept[name] = swept
        self.variants[name] = base.model_copy(
            update={**swept.values, "method": base.method or swept.run}
        )
        return name

    def _add(self, given: _Data, ratio: float | None) -> str:
        source, own, label = given.source, given.name, given.label
        options = given.model_dump(exclude_unset=True, exclude={"name", "label"})
        named = name_or_path(source, self.folder) in NAMED
        for key in ("root", "image_root", "scenes", *(() if named else ("source",))):
            if path := options.get(key):
                options[key] = self.folder / os.path.expanduser(path)  # noqa: PTH111
        bare = source not in NAMED and not set(source) & set("/\\.")
        if bare and not os.path.exists(self.folder / source):  # noqa: PTH110
            raise DGWError(f"{unknown('data set', source, NAMED)} Or give a folder or a table.")
        recipe = DataSpec.from_dict({"conflict": ratio} | options).resolved()
        suffix = "" if recipe.conflict is None else f"{recipe.conflict:g}"
        stem = own or recipe.name_in_studies.removesuffix(f"-{suffix}")
        data = Data(
            name=f"{stem}-{suffix}" if suffix else stem,
            label=f"{label or stem} {suffix}%" if suffix else label or stem,
            family=label or stem,
            recipe=recipe,
            renamed=bool(own),
        )
        known = self.data.setdefault(data.name, data)
        if known.recipe != recipe:
            raise DGWError(
                f'Two different data sets are called {data.name!r}. Give one a name = "...".'
            )
        if label:
            self.data[data.name] = replace(known, label=data.label, family=label)
        return data.name
