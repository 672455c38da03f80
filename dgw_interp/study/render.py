"""Writing a study's tables and figures, and `study.json`."""

import re
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

from dgw_interp.errors import DGWError
from dgw_interp.messages import note
from dgw_interp.outputs import figure_files, set_aside
from dgw_interp.study.figures.pictures import picture
from dgw_interp.study.finished import Finished
from dgw_interp.study.folder import Entry, read_manifest, sole_renderer, write_manifest
from dgw_interp.study.spec.model import Figure, Output, Point, Table
from dgw_interp.study.spec.outputs import panels
from dgw_interp.study.stored import NotStoredError
from dgw_interp.study.tables import formats
from dgw_interp.study.tables.cells import cells_of
from dgw_interp.study.tables.layout import Sheet, sheet_of


@dataclass
class Rendering:
    """What was written, and what was not."""

    files: list[Path] = field(default_factory=list)
    sheets: list[Sheet] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)
    """Figures whose runs are not done."""
    unchanged: dict[str, str] = field(default_factory=dict)
    """Figures that the stored numbers cannot give, with what each needs."""
    failures: dict[str, str] = field(default_factory=dict)


def _table(table: Table, finished: Finished, out: Path, rendered: Rendering) -> list[Path]:
    cells = cells_of(table, finished)
    sheet = sheet_of(table, cells, finished.plan)
    numbers = {
        "name": table.name,
        "caption": sheet.caption,
        "spread": table.spread,
        "quoted_from": table.quoted and table.quoted.source,
        "notes": sheet.notes,
        "cells": [vars(cell) for cell in cells],
    }
    rendered.sheets.append(sheet)
    return formats.save(sheet, cells, numbers, out)


def _jobs(
    output: Output, finished: Finished, out: Path, limit: int | None, rendered: Rendering
) -> Iterator[tuple[str, Callable[[], list[Path]]]]:
    """The parts of an output that can fail one by one."""

    def draw(figure: Figure, stem: str, points: Sequence[Point]) -> list[Path]:
        if all(point in finished.kept for point in points):
            note(f"Drawing {stem}.")
        if made := picture(figure, stem, points, finished, limit, out):
            return made.save(out, figure.formats)
        rendered.skipped.append(stem)
        return []

    if isinstance(output, Table):
        yield output.name, partial(_table, output, finished, out, rendered)
    elif isinstance(output, Figure):
        for stem, points in panels(output, finished.plan.study.points).items():
            yield stem, partial(draw, output, stem, points)


def _replaced(earlier: Entry, runs: dict[str, dict[str, Any]]) -> list[dict[str, Any]]:
    def key(run: dict[str, Any]) -> str:
        return str([run.get(part) for part in ("name", "fingerprint", "kept_step", "accuracy")])

    before = {key(run): run for run in (*earlier.replaced, *earlier.runs.values())}
    now = set(map(key, runs.values()))
    return [run for name, run in before.items() if run.get("state") == "done" and name not in now]


def _belongs_to(stem: str, file: str) -> bool:
    return bool(re.match(rf"{re.escape(stem)}(\.|-by-)", file))


def _set_aside(names: Collection[str], out: Path, current: Collection[str] = ()) -> list[Path]:
    """These files, and the unlisted captions of figures that go whole."""
    stems = [name.removesuffix(".json") for name in names if name.endswith(".json")]
    beside = [path for stem in stems for path in figure_files(out, stem)]
    return set_aside(p for p in (*(out / name for name in names), *beside) if p.name not in current)


def _updated(earlier: Entry, finished: Finished, written: dict[str, list[str]], out: Path) -> Entry:
    """A study's entry. What only an earlier rendering wrote is set aside, and listed as stale."""
    study = finished.plan.study
    names = [output.name for output in (*study.tables, *study.figures)]
    known = earlier.outputs | written
    outputs = {name: known[name] for name in names if name in known}
    current = {file for files in outputs.values() for file in files}
    before = dict.fromkeys(chain(earlier.stale, *earlier.outputs.values()))
    left = [file for file in before if file not in current]
    stale = [path.name for path in _set_aside(left, out, current)]
    runs = {finished.plan.name(point): finished.entry(point) for point in finished.plan.points}
    if len(written) < len(names):
        runs = earlier.runs | runs
    return Entry(runs=runs, outputs=outputs, stale=stale, replaced=_replaced(earlier, runs))


def render(
    finished: Finished, outputs: Sequence[Output], out: Path, limit: int | None
) -> Rendering:
    """Write `outputs` into `out`. One that fails does not stop the others."""
    rendered, name = Rendering(), finished.plan.study.name
    written: dict[str, list[str]] = {}
    with sole_renderer(out):
        studies = read_manifest(out)
        for output in outputs:
            files: list[Path] = []
            left: list[str] = []
            for stem, job in _jobs(output, finished, out, limit, rendered):
                for other in studies.keys() - {name}:  # Another study's files make way.
                    for theirs in studies[other].outputs.values():
                        _set_aside([file for file in theirs if _belongs_to(stem, file)], out)
                        theirs[:] = [file for file in theirs if not _belongs_to(stem, file)]
                try:
                    files += job()
                except NotStoredError as error:
                    rendered.unchanged[stem] = str(error)
                    earlier = studies.get(name, Entry()).outputs.get(output.name, ())
                    left += [file for file in earlier if _belongs_to(stem, file)]
                except DGWError as error:
                    rendered.failures[stem] = str(error)
            written[output.name] = [*(file.name for file in files), *left]
            rendered.files += files
        studies[name] = _updated(studies.get(name, Entry()), finished, written, out)
        rendered.files.append(write_manifest(out, studies))
    return rendered
