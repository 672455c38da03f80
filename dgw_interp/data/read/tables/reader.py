"""Label tables: plain ones, and those of Waterbirds, SubpopBench, CelebA and Hugging Face."""

import posixpath
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path

import numpy as np

from dgw_interp.config.data import DataSpec
from dgw_interp.data import labelling
from dgw_interp.data.read import folders
from dgw_interp.data.read.rows import Listing, Row
from dgw_interp.data.read.tables import celeba, cells, columns, exports
from dgw_interp.data.read.tables.locating import Locator
from dgw_interp.data.read.tables.text import Table, key, read_table
from dgw_interp.data.sets import SPLIT_NAMES
from dgw_interp.data.split import UNLABELLED
from dgw_interp.errors import DGWError, unknown
from dgw_interp.files import undefused
from dgw_interp.messages import note, some
from dgw_interp.migrations import readings

_SUFFIXES = (".csv", ".tsv", ".jsonl")
_STEMS = ("metadata", "labels", "annotations", "_classes")
_NUMBERED = {"0": "train", "1": "validation", "2": "test"}
_USUAL = {*_NUMBERED, *SPLIT_NAMES, "training", "dev", "testing"}


class NoLabels(DGWError):
    """A table lists images, and nothing in it is known to be their class."""


def matches(path: Path) -> bool:
    """Whether `path` is a table, or a folder that holds its own. A file that no format claims is
    read as a table too."""
    if path.is_dir():
        return bool(tables_in(path))
    return path.is_file() and path.suffix.lower() in _SUFFIXES


def known_table(folder: Path) -> Path | None:
    """The table of Waterbirds or CelebA, which wins over whatever else its folder holds."""
    names = ("metadata.csv", "list_attr_celeba.txt", "list_attr_celeba.csv")
    paths = (*(folder / name for name in names), folder / "Anno" / names[1])
    return next(filter(Path.is_file, paths), None)


def tables_in(folder: Path) -> dict[str, Path]:
    """The table of each split, or under "" the one table, that a set's own folder holds."""
    if table := known_table(folder):
        return {"": table}

    def own(place: Path) -> Path | None:
        candidates = (place / f"{stem}{suffix}" for stem in _STEMS for suffix in _SUFFIXES)
        cvat = filter(exports.is_cvat, [place / "annotations.xml"])
        return next(filter(Path.is_file, chain(candidates, cvat)), None)

    if folders.has_class_folders(folder):
        return {}
    if table := own(folder):
        return {"": table}
    found = {
        part: table for part, at in folders.split_folders(folder).items() if (table := own(at))
    }
    for path in (Path(entry.path) for entry in folders.entries(folder) if entry.is_file()):
        if path.suffix.lower() in _SUFFIXES and (part := folders.split_named(path.stem)):
            found.setdefault(part, path)
    return found


def read(path: Path, recipe: DataSpec) -> Listing:
    """The images that a table lists, or that the tables of a folder's splits do."""
    found = tables_in(path) if path.is_dir() else {"": path}
    if path.is_dir():
        names = [table.relative_to(path).as_posix() for table in found.values()]
        note(f"Reading the labels of {path} from {some(names)}.")
    parts = {}
    for part, table in found.items():
        try:
            parts[part] = list_table(table, recipe, needs_labels=part == "test" and len(found) > 1)
        except NoLabels:
            if part != "test" or len(found) == 1:
                raise
            note(f"{table} has no labels, so its images are passed over.")
    alone = len(parts) == 1 and parts.keys() <= {"", "train"}
    listing = next(iter(parts.values())) if alone else _joined(parts, path, recipe)
    if readings.as_written(recipe):
        return listing
    rows = listing.rows
    labels = [row.label for row in rows]
    labels = labels if listing.class_names else cells.one_spelling(labels)
    bias = cells.one_spelling([row.bias for row in rows])
    if not readings.every_label_is_a_class(recipe):
        one = {
            label: labelling.listed(label) for label in set(labels) if label.endswith(("]", "}"))
        }
        labels = [one[label][0] if len(one.get(label, ())) == 1 else label for label in labels]
        labels = labels if listing.class_names else cells.one_case(labels, listing.source)
        bias = cells.one_case(bias, listing.source)
    every = readings.every_label_is_a_class(recipe) and not cells.numbers(labels)
    gaps = set() if every else cells.gaps_among(labels) | (set() if recipe.target else {"[]"})
    faults = {label: f"no label: it says {label}" for label in gaps}
    rows = [
        row._replace(label=label, bias=value, fault=row.fault or faults.get(label, ""))
        for row, label, value in zip(rows, labels, bias, strict=True)
    ]
    return replace(listing, rows=rows)


def _joined(parts: dict[str, Listing], folder: Path, recipe: DataSpec) -> Listing:
    """The tables of a folder's splits as one."""
    first, rows = next(iter(parts.values())), list[Row]()
    for part, one in parts.items():
        if one.attributes != first.attributes:
            raise DGWError(f"{one.source} and {first.source} differ in their columns. Match them.")
        inside = "" if recipe.image_root else one.folder.relative_to(folder).as_posix()
        for row in one.rows:
            file, mask = (
                name and posixpath.normpath(posixpath.join(inside, name))
                for name in (row.path, row.mask)
            )
            rows.append(row._replace(path=file, mask=mask, split=row.split or part, at=len(rows)))
    shared = [name for name in first.columns if all(name in one.columns for one in parts.values())]
    joined = {
        name: np.concatenate([one.columns[name] for one in parts.values()]) for name in shared
    }
    group = first.group if first.group in shared else ""
    listing = replace(first, source=str(folder), rows=rows, columns=joined, group=group)
    return replace(listing, folder=Path(recipe.image_root or folder), splits=(), class_names=())


def list_table(path: Path, recipe: DataSpec, *, needs_labels: bool = False) -> Listing:
    """The rows of a table. Every cell is text."""
    asked = columns.asked_for(recipe)

    def known(names: Sequence[str]) -> int:
        return columns.known(names, asked) + 4 * celeba.is_header(names, path)

    table = columns.with_row_names(read_table(path, known, recipe.encoding), asked)
    if recipe.reading is None:  # The tables that we write mark what could pass for a formula.
        table = replace(table, cells=np.frompyfunc(undefused, 1, 1)(table.cells))
    folder = Path(recipe.image_root) if recipe.image_root else path.parent
    if not folder.is_dir():
        raise DGWError(
            f"--image-root {folder} is not a folder. Name the one that holds the images."
        )
    is_celeba = celeba.is_header(table.names, path)
    files = None if is_celeba else Locator(folder, path.stem)
    if is_celeba:
        asked = celeba.COLUMNS | ({"label": recipe.target} if recipe.target else {}) | asked
    at = columns.choose(table, asked, files)
    listing = _listing(table, at, folder, recipe, needs_labels=needs_labels)
    if files is None:
        label = recipe.target or table.names[at["label"]]
        listing = celeba.in_words(listing, label, partitioned="split" in at)
    elif not any(map(files.exact, table.column(at["path"], 200))):
        listing = replace(listing, rows=_by_id(listing, files))
    rows = _with_splits(listing.rows, table.names[at["split"]] if "split" in at else "", recipe)
    only_train = {row.split for row in rows if not row.fault} == {"train"}
    return replace(listing, rows=rows, splits=("test",) if only_train else ())


def _listing(
    table: Table, at: dict[str, int], folder: Path, recipe: DataSpec, *, needs_labels: bool
) -> Listing:
    """The rows by the columns in `at`, to which those of splits and groups are added if found."""
    labels, class_names, used = _labels(table, at, recipe, needed=needs_labels)
    bias = [at[role] for role in at if role.startswith("bias")]
    free = columns.spare(table, (*at.values(), *used))
    found = {}
    if not ("split" in at or recipe.split_column or readings.only_named_columns(recipe)):
        found["split"] = columns.split_among(table, free)
    if not recipe.group_column:
        found["group"] = columns.group_among(table, free, labels, bias)
    for role, one in found.items():
        if one is not None:
            at[role] = one
            note(
                f"The {role} column of {table.path} is taken to be {table.names[one]!r}. "
                f"--{role}-column chooses another, or none."
            )
    free = [one for one in columns.spare(table, (*at.values(), *used)) if table.names[one]]
    if free and not bias:
        which = "it" if len(free) == 1 else "one of them"
        others = some([table.names[one] for one in free])
        note(f"{table.path} also has {others}. If {which} is the bias, pass --bias-column.")
    paths, masks, splits, values = (
        table.column(at.get(r)) for r in ("path", "mask", "split", "bias")
    )
    splits = ["test"] * len(splits) if class_names == UNLABELLED else splits
    rows = []
    for n, (line, beyond) in enumerate(zip(table.lines, table.column(-1), strict=True)):
        own = (paths[n].replace("\\", "/"), labels[n], values[n], splits[n])
        fault = "a line break inside a cell" * ("\n" in "".join(own))
        fault = "more cells than the header has" if beyond else fault
        rows.append(Row(*own, line, fault, masks[n].replace("\\", "/"), n))
    kept = [*free, *bias, *([at["group"]] if "group" in at else [])]
    return Listing(
        source=str(table.path),
        folder=folder,
        rows=rows,
        class_names=class_names,
        attributes=tuple(table.names[one] for one in bias),
        columns={table.names[one]: table.cells[:, one] for one in kept},
        group=table.names[at["group"]] if "group" in at else "",
    )


def _labels(
    table: Table, at: dict[str, int], recipe: DataSpec, *, needed: bool
) -> tuple[list[str], tuple[str, ...], list[int]]:
    """Each row's label, the classes if the table orders them, and the further columns used."""
    keys = {key(table.names[one]): one for one in columns.spare(table, at.values())}
    if recipe.target and key(recipe.target) in keys:
        own = keys[key(recipe.target)]
        return columns.marking(table, own, recipe.target), (), [own]
    if "label" in at:
        return table.column(at["label"]), (), []
    if recipe.label_column == columns.NONE:
        return [UNLABELLED[0]] * len(table.lines), UNLABELLED, []
    if recipe.target and keys:
        raise NoLabels(str(unknown(f"--target for {table.path},", recipe.target, table.names)))
    if found := columns.one_hot(table, columns.spare(table, at.values())):
        labels, run = found
        names = dict.fromkeys(table.names[one] for one in run)
        return labels, tuple(filter(set(labels).__contains__, names)), run
    if needed or len(table.names) > 1:
        raise NoLabels(str(columns.lacking(table, "label")))
    note(f"{table.path} has only a column of paths, so its images have no labels.")
    return [UNLABELLED[0]] * len(table.lines), UNLABELLED, []


def _by_id(listing: Listing, files: Locator) -> list[Row]:
    """Rows whose cells are ids, or paths on another machine, with the one file that each fits."""
    fitting = {cell: files.by_id(cell) for cell in dict.fromkeys(row.path for row in listing.rows)}
    claims = Counter(found[0] for found in fitting.values() if len(found) == 1)
    rows = []
    for row in listing.rows:
        found = fitting[row.path]
        if len(found) > 1:
            row = row._replace(fault=row.fault or f"it fits several files: {some(found, 2)}")
        elif found and claims[found[0]] > 1:
            row = row._replace(fault=row.fault or f"it fits {found[0]}, as another path does")
        rows.append(row._replace(path=found[0]) if found and not row.fault else row)
    if example := next((f"{cell} is {one[0]}" for cell, one in fitting.items() if one), None):
        note(f"The images of {listing.source} are found by their names: {example}.")
    return [_with_mask(row, files) if row.mask else row for row in rows]


def _with_mask(row: Row, files: Locator) -> Row:
    found = [] if files.exact(row.mask) else files.by_id(row.mask, masks=True)
    return row._replace(mask=found[0]) if len(found) == 1 and found[0] != row.path else row


def _with_splits(rows: list[Row], heading: str, recipe: DataSpec) -> list[Row]:
    """Rows whose splits have their usual names."""
    marks = {row.split for row in rows}
    if not any(marks):
        return rows
    meant = {m: _NUMBERED.get(m.removesuffix(".0")) or folders.split_named(m) for m in marks}
    # `id_test` beside `ood_test`, or `not_train` beside `train`, is not that split spelt anew.
    spellings = Counter(part for _, part in {(key(mark), part) for mark, part in meant.items()})
    alone = (
        set()
        if readings.as_written(recipe)
        else {part for part in spellings if spellings[part] == 1}
    )
    names = {
        mark: part if part in alone or mark.lower().removesuffix(".0") in _USUAL else None
        for mark, part in meant.items()
    }
    part = None if readings.as_written(recipe) else columns.flagged(heading)
    if part and {m.lower() for m in marks} <= {*labelling.TRUTH, ""}:
        other = "test" if part == "train" else "train"
        names = {m: m and (part if labelling.TRUTH[m.lower()] else other) for m in marks}
    fault = "its split is {!r}, not train, validation or test, or 0, 1 or 2"
    return [
        row._replace(split=name)
        if (name := names[row.split])
        else row._replace(fault=row.fault or fault.format(row.split[:40]))
        for row in rows
    ]
