"""Label tables: plain ones, and those of Waterbirds, SubpopBench and CelebA."""

import csv
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from dgw_interp.config.data import DataSpec
from dgw_interp.data.formats.rows import Listing, Row
from dgw_interp.data.formats.text import DELIMITERS, clean, records
from dgw_interp.data.io import limits
from dgw_interp.data.io.progress import note, some
from dgw_interp.data.sets import SPLIT_NAMES
from dgw_interp.errors import DGWError, unknown
from dgw_interp.text import read_text

# The names that each column is known by, most specific first, in lower case without spaces.
COLUMNS = {
    "path": (
        *("path", "filepath", "imagepath", "imgpath", "imgfilename", "imagefilename", "filename"),
        *("file", "imagefile", "imagename", "image", "img", "imageid"),
    ),
    "label": ("label", "y", "class", "target", "classname", "category", "labels"),
    "bias": ("bias", "biaslabel", "place", "a", "attribute", "spurious", "confounder"),
    "split": ("split", "partition", "subset", "set"),
    "mask": (),
}
_SPLITS = {
    **SPLIT_NAMES,
    **{"training": "train", "dev": "validation", "testing": "test"},
    **{"0": "train", "1": "validation", "2": "test"},
    **{"0.0": "train", "1.0": "validation", "2.0": "test"},
}
_CELEBA = {"label": "Blond_Hair", "bias": "Male"}
_HEADER_LINES = 50


@dataclass(frozen=True)
class _Header:
    delimiter: str
    line: int
    names: list[str]
    celeba: bool


def matches(path: Path) -> bool:
    """Whether `path` is a table, or a folder that holds its own. A file that no format claims is
    read as a table too."""
    if path.is_dir():
        return table_in(path) is not None
    return path.is_file() and path.suffix.lower() in (".csv", ".tsv")


def read(path: Path, recipe: DataSpec) -> Listing:
    """The images that a table lists."""
    table = table_in(path) or path
    if table != path:
        note(f"Reading the labels of {path} from {table.name}.")
    return list_table(table, recipe)


def table_in(folder: Path) -> Path | None:
    """The table that a data set's own folder is known to hold."""
    names = ("metadata.csv", "list_attr_celeba.txt", "list_attr_celeba.csv")
    paths = (*(folder / name for name in names), folder / "Anno" / names[1])
    return next(filter(Path.is_file, paths), None)


def _key(name: str) -> str:
    return re.sub(r"[\s_.#'\"-]+", "", clean(name).casefold())


def list_table(path: Path, recipe: DataSpec) -> Listing:
    """The rows of a table. Every cell is text."""
    text = read_text(path, limits.TABLE_BYTES)
    limits.check(text.count("\n") - 1, limits.IMAGES, f"{path} has {{}} rows", "Use fewer.")
    asked = {role: name for role in COLUMNS if (name := getattr(recipe, f"{role}_column"))}
    asked |= {"bias": recipe.bias_columns[0]} if recipe.bias_columns else {}
    header = _find_header(text, path, asked)
    columns = _choose_columns(header, path, asked)
    rows = list(_rows(text, path, header, columns))
    folder = Path(recipe.image_root) if recipe.image_root else path.parent
    if not folder.is_dir():
        raise DGWError(
            f"--image-root {folder} is not a folder. Name the one that holds the images."
        )

    names: dict[str, tuple[str, ...]] = {}
    if header.celeba:
        for role in _CELEBA:
            name = header.names[columns[role]]
            names[role] = (f"not {name}", name)
        rows = _celeba_rows(rows, path, names, partitioned="split" in columns)
        folder = _celeba_images(folder, rows)
    named = {row.split for row in rows if row.split}
    if named:
        rows = [_with_split(row) for row in rows]
    if "bias" not in columns and (spare := len(header.names) - len(columns)):
        others = [name for at, name in enumerate(header.names) if at not in columns.values()]
        if any(others):
            which = "it" if spare == 1 else "one of them"
            note(f"{path} also has {some(others)}. If {which} is the bias, pass --bias-column.")
    only_train = {row.split for row in rows if not row.fault} == {"train"}
    return Listing(
        source=str(path),
        folder=folder,
        rows=rows,
        splits=("test",) if only_train else (),
        class_names=names.get("label", ()),
        bias_names=names.get("bias", ()),
    )


def _find_header(text: str, path: Path, asked: dict[str, str]) -> _Header:
    """The line near the top, and the delimiter, that give the most known column names."""
    best, best_score = None, (-1, 0)
    for number, line in enumerate(text[: 2**20].split("\n", _HEADER_LINES)[:_HEADER_LINES], 1):
        for delimiter in DELIMITERS:
            cells = csv.reader(
                [line[: 2**16].strip(" ")], delimiter=delimiter, skipinitialspace=True
            )
            names = list(map(clean, next(cells)))
            keys = set(map(_key, names))
            celeba = {"5oclockshadow", *map(_key, _CELEBA.values())} <= keys or (
                "list_attr_celeba" in path.name.lower() and "male" in keys
            )
            known = sum(
                _key(asked[role]) in keys if role in asked else not keys.isdisjoint(aliases)
                for role, aliases in COLUMNS.items()
            )
            # The words of a title must not pass for a header that is separated by spaces.
            score = (known + 4 * celeba, 0 if delimiter == " " else min(len(names), 2))
            if any(names) and score > best_score:
                best, best_score = _Header(delimiter, number, names, celeba), score
    if best is None:
        raise DGWError(f"{path} is empty. A table needs a header, such as path,label,bias,split.")
    first = next(records(text, best.delimiter, path, best.line), (0, []))[1]
    if best.celeba and any(first[len(best.names) :]):
        # CelebA's own file has no name for its first column.
        return _Header(best.delimiter, best.line, ["filename", *best.names], celeba=True)
    return best


def _choose_columns(header: _Header, path: Path, asked: dict[str, str]) -> dict[str, int]:
    keys = [_key(name) for name in header.names]
    columns = {}
    asked = _CELEBA | asked if header.celeba else asked
    for role, name in asked.items():
        if _key(name) not in keys:
            raise unknown(f"--{role}-column for {path},", name, header.names)
        exact = name in header.names
        columns[role] = header.names.index(name) if exact else keys.index(_key(name))
    for role, aliases in COLUMNS.items():
        found = [keys.index(key) for key in aliases if key in keys]
        found = [at for at in found if at not in columns.values()]
        if role in columns or not found:
            continue
        columns[role] = found[0]
        if len(found) > 1:
            note(
                f"The {role} column of {path} is taken to be {header.names[found[0]]!r}, not "
                f"{header.names[found[1]]!r}. --{role}-column chooses another."
            )
    for role in ("path", "label"):
        if role not in columns:
            raise DGWError(
                f"{path} has no {role} column among {some(list(map(repr, header.names)), 12)}. "
                f"Name it with --{role}-column, or add a header such as path,label,bias,split."
            )
    for role, at in columns.items():
        same = header.names.count(header.names[at]) if role in asked else keys.count(keys[at])
        if same > 1:
            raise DGWError(f"{path} has two columns called {header.names[at]!r}. Rename one.")
    return columns


def _rows(text: str, path: Path, header: _Header, columns: dict[str, int]) -> Iterator[Row]:
    positions = [columns.get(role) for role in COLUMNS]
    titles = ["" if at is None else header.names[at] for at in positions]
    for line, cells in records(text, header.delimiter, path, header.line):
        values = ["" if at is None or at >= len(cells) else clean(cells[at]) for at in positions]
        comment = cells[0].startswith(("#", "```")) and not any(values[1:])
        if comment or values == titles:
            continue
        fault = ""
        if any(map(clean, cells[len(header.names) :])):
            fault = "more cells than the header has"
        elif any("\n" in value for value in values):
            fault = "a line break inside a cell"
        file, label, bias, split, mask = values
        yield Row(file.replace("\\", "/"), label, bias, split, line, fault, mask.replace("\\", "/"))


def _with_split(row: Row) -> Row:
    if split := _SPLITS.get(row.split.lower()):
        return row if split == row.split else row._replace(split=split)
    fault = f"its split is {row.split[:40]!r}, not train, validation or test, or 0, 1 or 2"
    return row._replace(fault=row.fault or fault)


def _celeba_rows(
    rows: list[Row], path: Path, names: dict[str, tuple[str, ...]], *, partitioned: bool
) -> list[Row]:
    """Rows with words for 1 and -1, and with the splits of the partition file."""
    places = (path.parent, path.parent.parent / "Eval")
    suffixes = (path.suffix, ".txt", ".csv")
    files = [place / f"list_eval_partition{suffix}" for place in places for suffix in suffixes]
    splits = {}
    if not partitioned and (file := next(filter(Path.is_file, files), None)):
        text = read_text(file, limits.TABLE_BYTES)
        lines = (re.split(r"[\s,;\"]+", clean(line).strip('"')) for line in text.split("\n"))
        splits = {cells[0]: cells[1] for cells in lines if len(cells) > 1}
    label, bias = ({"-1": no, "0": no, "1": yes} for no, yes in (names["label"], names["bias"]))
    return [
        Row(
            row.path,
            label.get(row.label, ""),
            bias.get(row.bias, ""),
            splits.get(row.path, row.split),
            row.line,
            row.fault,
        )
        for row in rows
    ]


def _celeba_images(folder: Path, rows: list[Row]) -> Path:
    """The folder of images in the original, torchvision's or Kaggle's copy."""
    name = "img_align_celeba"
    places = (folder, folder / name, folder / name / name, folder.parent / "Img" / name)
    holding = (place for place in places if any((place / row.path).is_file() for row in rows[:20]))
    return next(holding, folder)
