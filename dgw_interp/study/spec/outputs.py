"""Reading the tables and figures of a study file."""

from collections.abc import Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from dgw_interp.config.overrides import read_toml
from dgw_interp.errors import DGWError, unknown
from dgw_interp.study.spec.model import ACCURACIES, METRICS, PATHS, Figure, Point, Quoted, Table
from dgw_interp.study.spec.section import (
    Check,
    Section,
    choice,
    flag,
    located,
    mapping,
    name,
    number,
    several,
    text,
    wrong,
)

SEEDS = several(number(0, 2**32 - 1))

_SHARED = ("name", "caption", "data", "runs", "seeds")
_METRICS = several(choice("metric", METRICS))
_BRANCH = choice("branch", ("intrinsic", "bias"))
_CHECKS = ("alignment", "shift", "selectivity", "use", "deletion", "randomisation")
_IMAGES: dict[str, Check] = {
    "split": choice("split", ("train", "validation", "test")),
    "limit": number(10, 10**9),
    "path": choice("path", PATHS),
}
KINDS: dict[str, dict[str, Check]] = {
    "masks": {
        **_IMAGES,
        "by": several(choice("grouping", ("slot", "class", "bias"))),
        "slots": several(number(1, 128)),
        "checks": several(choice("check", _CHECKS)),
    },
    "embed": {
        **_IMAGES,
        "projection": choice("projection", ("tsne", "umap")),
        "branch": _BRANCH,
        "by": choice("kind of label", ("class", "bias")),
        "perplexity": number(2, 1000, whole=False),
        "neighbours": number(2, 1000),
    },
    "cka": {
        **_IMAGES,
        "layers": several(text),
        "first_branch": _BRANCH,
        "kernel": choice("kernel", ("linear", "rbf")),
        "batch_size": number(4, 4096),
    },
    "calibration": {
        **_IMAGES,
        "subset": choice("subset", ("all", "aligned", "conflicting")),
        "bins": number(2, 1000),
    },
    "swap": {
        **_IMAGES,
        "steps": number(1, 10**7),
        "decoder": choice("decoder", ("auto", "mlp", "conv")),
        "repaint": flag,
    },
    "rank": {**_IMAGES, "images": number(1, 400), "one_pass": flag},
    "curves": {
        "split": choice("split", ("validation", "test")),
        "metrics": several(choice("metric", (*ACCURACIES, "loss"))),
    },
}
"""The options of each kind of figure."""
ONE_MODEL = ("masks", "swap", "rank")


class OutputReader:
    """Reads tables and figures, and checks that the grids hold what they name."""

    def __init__(self, points: Sequence[Point], folder: Path) -> None:
        self.points, self.folder = points, folder
        self.data = list(dict.fromkeys(point.data for point in points))
        self.runs = list(dict.fromkeys(point.run for point in points))

    def _matching(self, pattern: Any) -> list[str]:
        if text(pattern) in self.data:
            return [pattern]
        if found := [data for data in self.data if fnmatchcase(data, pattern.replace("[", "[[]"))]:
            return found
        raise unknown("data set of the grids", pattern, self.data)

    def _shared(self, section: Section) -> dict[str, Any]:
        title = section.need("name", name)
        if title.casefold() == "study":
            raise DGWError("The name 'study' is taken by study.json. Choose another.")
        runs = section.get("runs", several(choice("run of the grids", self.runs)))
        matches = section.get("data", several(self._matching, distinct=False), ())
        data = tuple(dict.fromkeys(each for match in matches for each in match))
        seeds = section.get("seeds", SEEDS, ())
        wanted = set(runs or self.runs), set(data or self.data)
        points = [
            point
            for point in self.points
            if point.run in wanted[0] and point.data in wanted[1]
            if not seeds or point.seed in seeds
        ]
        if not points or set(seeds) - {point.seed for point in points}:
            raise DGWError("No grid has these runs on this data with these seeds. Add one.")
        return {
            "name": title,
            "caption": section.get("caption", text, ""),
            "data": data or tuple(dict.fromkeys(point.data for point in points)),
            "runs": runs or tuple(dict.fromkeys(point.run for point in points)),
            "seeds": seeds,
        }

    def table(self, values: Any) -> Table:
        """One [[table]]."""
        own = ("metrics", "metrics_for", "paths", "oracle", "spread", "quoted")
        section = Section(values, (*_SHARED, *own))
        shared = self._shared(section)
        metrics = dict.fromkeys(shared["data"], section.get("metrics", _METRICS, ("accuracy",)))
        for pattern, chosen in section.get("metrics_for", mapping, {}).items():
            with located("metrics_for"):
                metrics |= dict.fromkeys(self._matching(pattern), _METRICS(chosen))
        return Table(
            **shared,
            metrics=metrics,
            paths=section.get("paths", several(choice("path", PATHS)), ()),
            oracle=section.get("oracle", flag, True),
            spread=section.get("spread", choice("spread", ("sd", "ci95")), "sd"),
            quoted=section.get("quoted", self._quoted),
        )

    def _quoted(self, value: Any) -> Quoted:
        """A file of values may serve many studies, so only inline ones must all be in the grids."""
        if not isinstance(value, str):
            quoted = _read_quoted(value)
            for _, data, run in quoted.values:
                choice("data set of the grids", self.data)(data)
                choice("run of the grids", self.runs)(run)
            return quoted
        values = read_toml(self.folder / text(value))
        with located(value):
            quoted = _read_quoted(values)
            if not any(data in self.data and run in self.runs for _, data, run in quoted.values):
                raise DGWError("It names none of the grids' runs on their data. Use their names.")
        return quoted

    def figure(self, values: Any) -> Figure:
        """One [[figure]]."""
        every = dict.fromkeys(key for options in KINDS.values() for key in options)
        common = (*_SHARED, "kind", "formats")
        kind = Section(values, (*common, *every)).need("kind", choice("kind of figure", KINDS))
        with located(kind):
            section = Section(values, (*common, *KINDS[kind]))
        if kind in ONE_MODEL:
            section.need("runs", several(name))
        shared, options = self._shared(section), section.given(KINDS[kind])
        formats = several(choice("format", ("png", "pdf", "svg")))
        figure = Figure(
            **shared,
            kind=kind,
            formats=section.get("formats", formats, ("png",)),
            split=options.pop("split", "train" if kind == "rank" else "test"),
            limit=options.pop("limit", None),
            path=options.pop("path", None),
            options=options,
        )
        if kind != "curves":
            panels(figure, self.points)
        return figure


def panels(figure: Figure, points: Sequence[Point]) -> dict[str, list[Point]]:
    """The points of each picture that a figure stands for, by file stem.

    There is a picture for each data set. Curves show all seeds; other kinds make a picture for
    each chosen seed, by default the first that all their runs have.
    """
    pictures = {}
    used = list(dict.fromkeys(filter(figure.uses, points)))
    apart = figure.kind in ONE_MODEL and len(figure.runs) > 1
    for data in figure.data:
        stem = figure.name + f"-{data}" * (len(figure.data) > 1)
        here = [point for point in used if point.data == data]
        if figure.kind == "curves":
            pictures[stem] = sorted(here, key=lambda point: figure.runs.index(point.run))
            continue
        have = set(here)
        common = [p.seed for p in here if all(Point(data, r, p.seed) in have for r in figure.runs)]
        if not common or set(figure.seeds) - set(common):
            raise DGWError(
                f"The grids do not train all of {', '.join(figure.runs)} on {data} with the same "
                "seeds. Choose `runs`, `data` and `seeds` that they do."
            )
        for seed in figure.seeds or common[:1]:
            end = f"-s{seed}" * (len(figure.seeds) > 1)
            for runs in [[run] for run in figure.runs] if apart else [list(figure.runs)]:
                pictures[stem + f"-{runs[0]}" * apart + end] = [Point(data, r, seed) for r in runs]
    return pictures


def _read_quoted(values: Any) -> Quoted:
    section = Section(values, ("source", "note", *METRICS))
    found = {}
    for metric, about in METRICS.items():
        for data, row in section.get(metric, mapping, {}).items():
            with located(f'{metric}."{data}"'):
                for run, value in mapping(row).items():
                    found[metric, data, run] = _with_spread(value, 100 if about.rate else 10**9)
    return Quoted(section.need("source", text), section.get("note", text, ""), found)


def _with_spread(value: Any, highest: float) -> tuple[float, float | None]:
    if isinstance(value, dict):
        raise DGWError('Put quotes around a name with a dot in it, as in "cmnist-0.5".')
    numbers = several(number(0, highest, whole=False), distinct=False)(value)
    if len(numbers) > 2:
        raise wrong(value, "a number, or [number, spread]")
    return numbers[0], numbers[1] if len(numbers) == 2 else None
