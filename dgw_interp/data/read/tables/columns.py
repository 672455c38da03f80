"""Which column of a table holds what."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from dgw_interp.config.data import DataSpec
from dgw_interp.data.labelling import TRUTH, two_classes
from dgw_interp.data.read import folders
from dgw_interp.data.read.images import is_image
from dgw_interp.data.read.tables.cells import GAPS
from dgw_interp.data.read.tables.locating import Locator
from dgw_interp.data.read.tables.text import Table, key
from dgw_interp.errors import DGWError, unknown
from dgw_interp.messages import note, some

# The names that each column is known by, most specific first, in lower case without spaces.
ALIASES = {
    "path": (
        *("path", "filepath", "imagepath", "imgpath", "imgfilename", "imagefilename", "filename"),
        *("file", "imagefile", "imagename", "image", "img", "imageid"),
    ),
    "label": ("label", "y", "class", "target", "classname", "category", "labels", "choice"),
    "bias": ("bias", "biaslabel", "place", "a", "attribute", "spurious", "confounder"),
    "split": ("split", "partition", "subset", "set"),
    "mask": (),
    "group": (),
}
_GROUPS = (
    *("patient", "subject", "participant", "person", "individual", "identity", "animal", "case"),
    *("study", "eye", "lesion", "specimen", "slide", "video", "sequence", "seq", "group"),
)
"""What makes images belong together. The earlier ones usually contain the later."""
_NAMED_ALONE = ("patient", "participant", "subject", "lesion", "identity", "video", "group")
NONE = "none"
"""As the name of a group, split or label column, it asks that none be looked for."""
_INDEX = re.compile(r"|index|unnamed:\d+")
_SAMPLE = 40


def asked_for(recipe: DataSpec) -> dict[str, str]:
    """The column that the user named for each role. Further bias columns are `bias1` and so on."""
    asked = {role: getattr(recipe, f"{role}_column") for role in ALIASES if role != "bias"}
    asked |= {f"bias{at or ''}": name for at, name in enumerate(recipe.bias_columns)}
    return {role: name for role, name in asked.items() if name}


def known(names: Sequence[str], asked: dict[str, str]) -> int:
    """How many roles a line's cells name."""
    keys = set(map(key, names))
    return sum(
        key(asked[role]) in keys if role in asked else not keys.isdisjoint(aliases)
        for role, aliases in ALIASES.items()
    )


def with_row_names(table: Table, asked: dict[str, str]) -> Table:
    """The table with a heading for its first column, which R and CelebA leave without one."""
    if not table.lines or not all(table.column(-1, _SAMPLE)):
        return table
    paths = (key(asked["path"]),) if "path" in asked else ALIASES["path"]
    names_paths = any(key(name) in paths for name in table.names)
    if names_paths and not all(map(str.isdecimal, table.column(0, _SAMPLE))):
        return table
    cells = np.pad(table.cells, ((0, 0), (0, 1)), constant_values="")
    return replace(table, names=["" if names_paths else "filename", *table.names], cells=cells)


def choose(table: Table, asked: dict[str, str], files: Locator | None) -> dict[str, int]:
    """The position of each role's column, where the table has one."""
    keys, path = [key(name) for name in table.names], table.path
    columns = {}
    optional = ("group", "split", "label")
    unwanted = [role for role in optional if asked.get(role) == NONE and NONE not in keys]
    for role, name in ((role, name) for role, name in asked.items() if role not in unwanted):
        if key(name) not in keys:
            raise unknown(f"--{role.rstrip('0123456789')}-column for {path},", name, table.names)
        columns[role] = table.names.index(name) if name in table.names else keys.index(key(name))
    for role, aliases in ALIASES.items():
        found = [keys.index(alias) for alias in aliases if alias in keys]
        found = [at for at in found if at not in columns.values()]
        if role == "path" and role not in columns and files:
            found = _naming_files(table, found, spare(table, columns.values()), files) or found
        if role == "label" and not table.headed:
            found = spare(table, columns.values())
        if role in (*columns, *unwanted) or not found:
            continue
        columns[role] = found[0]
        if len(found) > 1:
            note(
                f"The {role} column of {path} is taken to be {table.names[found[0]]!r}, not "
                f"{table.names[found[1]]!r}. --{role}-column chooses another."
            )
    if "path" not in columns:
        raise lacking(table, "path")
    for role, at in columns.items():
        if role in asked and table.lines and not any(table.column(at)):
            raise DGWError(f"The column {table.names[at]!r} of {path} is empty. Name another.")
        same = table.names.count(table.names[at]) if role in asked else keys.count(keys[at])
        if same > 1:
            raise DGWError(f"{path} has two columns called {table.names[at]!r}. Rename one.")
    return columns


def lacking(table: Table, role: str) -> DGWError:
    """The error for a column that was not found."""
    return DGWError(
        f"{table.path} has no {role} column among {some(list(map(repr, table.names)), 12)}. "
        f"Name it with --{role}-column, or add a header such as path,label,bias,split."
    )


def spare(table: Table, used: Iterable[int]) -> list[int]:
    """The positions of the other columns."""
    return sorted(set(range(len(table.names))) - set(used))


def _naming_files(table: Table, named: list[int], free: list[int], files: Locator) -> list[int]:
    """The columns that name files: by path before by id, and under a known heading first."""
    keys = [key(name) for name in table.names]
    others = [at for at in free if at not in named and "mask" not in keys[at]]
    samples = {at: table.column(at, _SAMPLE) for at in (*named, *others)}

    def named_file(cell: str) -> bool:
        return is_image(cell.partition("?")[0]) or is_image(cell)

    for test in (files.exact, lambda c: named_file(c) and files.by_id(c), named_file, files.by_id):
        fits = {at: sum(map(bool, map(test, set(cells)))) for at, cells in samples.items()}
        found = [at for at in named if fits[at]]
        if test is named_file and any(files.by_id(c) for at in named for c in samples[at]):
            continue
        if found := found or [at for at in others if 2 * fits[at] > len(samples[at])]:
            break
    if test == files.by_id and not set(found) & set(named):
        # Where files are numbered, any column of numbers may fit, and pair them wrongly.
        found = [at for at in found if not _INDEX.fullmatch(keys[at])] or found
        if len({tuple(samples[at]) for at in found}) > 1:
            raise DGWError(
                f"The columns {some([repr(table.names[at]) for at in found])} of {table.path} "
                "all fit the names of its images. Choose one with --path-column."
            )
    return found


def one_hot(table: Table, free: Sequence[int]) -> tuple[list[str], list[int]] | None:
    """The labels in a run of columns of which each row marks exactly one, and those columns."""
    cells = {at: [TRUTH.get(cell.lower()) for cell in table.column(at)] for at in free}
    marks = {at: np.array(column, int) for at, column in cells.items() if None not in column}
    if len(marks) < 2 or not table.lines:
        return None
    for start in marks:
        run: list[int] = []
        total = np.zeros(len(table.lines), int)
        while (at := start + len(run)) in marks and (total + marks[at]).max() <= 1:
            run.append(at)
            total += marks[at]
        if len(run) > 1 and total.all():
            chosen = np.stack([marks[at] for at in run]).argmax(axis=0)
            names = [table.names[at] for at in run]
            note(f"The classes of {table.path} are its columns {some(names)}.")
            return [names[at] for at in chosen], run
    raise DGWError(
        f"{table.path} has no label column, and its rows mark several labels, or none, among "
        f"{some([repr(table.names[at]) for at in marks])}. Each image needs one class: name one of "
        "those with --target to set it against the rest."
    )


def marking(table: Table, at: int, target: str) -> list[str]:
    """The classes in a column that says whether each image has the label `target`.

    A row is left without one if it is empty or -1 in a column that has other ways to say no.
    """
    cells = [cell.lower() for cell in table.column(at)]
    truth = {**TRUTH, "x": True}
    if False not in map(truth.get, set(cells)):
        truth |= dict.fromkeys({"-1", "-1.0"} & set(cells) or {""}, False)
    if odd := set(cells) - {*truth, "-1", "-1.0", "", *GAPS}:
        raise DGWError(
            f"--target needs a column of 1 and 0, but {table.names[at]!r} of {table.path} holds "
            f"{some(sorted(odd))}. If those are the classes, name it with --label-column."
        )
    return [two_classes(target)[truth[cell]] if cell in truth else "" for cell in cells]


def group_among(
    table: Table, free: Sequence[int], labels: list[str], bias: list[int]
) -> int | None:
    """The column whose heading says that it identifies a patient, a lesion or the like.

    One that has too few values to fill the splits identifies nothing. Nor does one that repeats
    the class, or a `group` that repeats the class and bias, as in studies of fairness.
    """
    keys = {key(table.names[at]): at for at in reversed(free)}
    for word in _GROUPS:
        endings = (
            "id",
            "uid",
            "instanceuid",
            "name",
            "number",
            "no",
            *[""] * (word in _NAMED_ALONE),
        )
        for at in (keys[word + ending] for ending in endings if word + ending in keys):
            least, known = (
                (10, [labels, *map(table.column, bias)]) if word == "group" else (3, [labels])
            )
            cells, kinds = table.column(at), list(zip(*known, strict=True))
            repeats = len(set(zip(kinds, cells, strict=True))) == len(set(kinds))
            if len(set(cells) - {""}) >= least and not repeats:
                return at
    return None


def split_among(table: Table, free: Sequence[int]) -> int | None:
    """The column whose cells are the names of splits, or that flags one as `is_valid` does."""
    found = {}
    for at in free:
        if len(set(table.column(at, _SAMPLE))) > 4:
            continue
        marks = Counter(cell.lower() for cell in table.column(at) if cell)
        named, part = [*map(folders.split_named, [*marks][:4])], flagged(table.names[at])
        if part and marks.keys() <= TRUTH.keys():
            # Most images are for training. A `valid` that most have means something else.
            share = sum(count for mark, count in marks.items() if TRUTH[mark]) / max(
                1, marks.total()
            )
            fits = 0 < (1 - share if part == "train" else share) <= 0.5
        else:
            fits = "train" in named and None not in named and len(set(named)) == len(named) > 1
        if fits:
            found[tuple(table.column(at))] = at
    if len(found) > 1:
        raise DGWError(
            f"The columns {some([repr(table.names[at]) for at in found.values()])} of {table.path} "
            "all seem to mark splits. Choose one with --split-column, or pass --split-column none."
        )
    return next(iter(found.values()), None)


def flagged(heading: str) -> str | None:
    """The split that a heading such as `is_valid` marks."""
    return folders.split_named(key(heading).removeprefix("is").removesuffix("image"))
