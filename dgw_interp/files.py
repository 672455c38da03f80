"""Writing files so that a crash or a full disk never leaves half of one."""

import csv
import io
import json
import math
import os
import re
import secrets
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from itertools import chain, count
from pathlib import Path
from typing import Any

from dgw_interp.errors import DGWError
from dgw_interp.messages import note

_FORMULA = re.compile(r"(?![-+](\d+\.?\d*|\.\d+)([eE][-+]?\d+)?\Z)'*\s*[-+=@]")
"""The start of a formula, unless it is a number. One with apostrophes gets another, so that
taking one away always restores a cell."""
OUTPUT_MARK = ".dgw-output"
"""Lies in each folder that we create, so that it is never read as a class of images."""
_INPUTS: ContextVar[set[Path] | None] = ContextVar("inputs", default=None)


@contextmanager
def protecting(inputs: Iterable[Path]) -> Iterator[None]:
    """Until the block ends, write over neither these nor any input that is named meanwhile."""
    earlier = _INPUTS.set(set(inputs))
    try:
        yield
    finally:
        _INPUTS.reset(earlier)


def protected(inputs: Iterable[Path] = ()) -> set[Path]:
    """These inputs, with all those of the running command."""
    known = set() if (scope := _INPUTS.get()) is None else scope
    known.update(inputs)
    return known


def is_among(path: Path, others: Iterable[Path]) -> bool:
    """Whether it is one of these files, under any name."""
    return path.exists() and any(each.exists() and path.samefile(each) for each in others)


def unused(path: Path) -> Path:
    """`path`, numbered if that name is taken."""
    numbered = (path.with_stem(f"{path.stem}-{number}") for number in count(2))
    return next(each for each in chain([path], numbered) if not each.exists())


def spared(path: Path, inputs: Iterable[Path] = ()) -> Path:
    """`path`, or a new name if that is an input, so that neither it nor the output is lost."""
    if not is_among(path, protected(inputs)):
        return path
    note(f"{path} is an input and is kept, so the new file is {(other := unused(path)).name}.")
    return other


def holds_output(folder: Path) -> bool:
    """Whether we made this folder for output."""
    return folder.name == "dgw-out" or (folder / OUTPUT_MARK).exists()


def make_folder(folder: Path) -> None:
    """Create what is missing of a folder for output, and mark it as such."""
    new = [each for each in (folder, *folder.parents) if not each.exists()]
    folder.mkdir(parents=True, exist_ok=True)
    for each in new:
        if not holds_output(each):
            (each / OUTPUT_MARK).touch()


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a scratch path that replaces `path` only if the block ends without an error."""
    scratch = path.with_name(f".{path.name}.{secrets.token_hex(4)}.partial")
    try:
        make_folder(path.parent)
        yield scratch
        with scratch.open("rb+") as written:
            os.fsync(written.fileno())
        _replace(scratch, path)
    except OSError as error:
        raise DGWError(
            f"Cannot write {path}: {error.strerror or error}. Any earlier file there is unchanged. "
            "Free some disk space or choose another place with --out."
        ) from error
    finally:
        with suppress(OSError):
            scratch.unlink()


def _replace(scratch: Path, path: Path) -> None:
    """Windows refuses while another process reads `path`, which is usually brief."""
    for wait in (0.05, 0.2, 0.75, 2, None):
        try:
            scratch.replace(path)
            return
        except PermissionError as error:
            if wait is None:
                raise DGWError(
                    f"Cannot replace {path}: it is in use, or protected. The file there is "
                    "unchanged. Close whatever has it open, or choose another place with --out."
                ) from error
            time.sleep(wait)


def write(path: Path, content: str | bytes, inputs: Iterable[Path] = ()) -> Path:
    """Write bytes, or text as UTF-8, atomically, and return the file. It is never an input."""
    path = spared(path, inputs)
    with atomic(path) as scratch:
        scratch.write_bytes(
            content.encode(errors="replace") if isinstance(content, str) else content
        )
    return path


def plain(value: Any) -> Any:
    """Nested data as JSON types. Arrays become lists; NaN and infinity become None."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return str(value) if isinstance(value, Path) else value


def to_json(value: Any) -> str:
    """Strict JSON, with lists of numbers kept on one line."""
    text = json.dumps(plain(value), indent=1, allow_nan=False)
    numbers = re.compile(r"\[\n((?: *(?:[-+.\deE]+|null),?\n)+) *\]")
    return numbers.sub(lambda found: f"[{' '.join(found[1].split())}]", text) + "\n"


def to_csv(rows: Sequence[Mapping[str, Any]]) -> str:
    """Rows with the same keys. Text that a spreadsheet would run gets an apostrophe in front."""

    def cell(value: object) -> object:
        if isinstance(value, str) and _FORMULA.match(value):
            return f"'{value}"
        return f"{value:.9g}" if isinstance(value, float) else value

    writer = csv.writer(text := io.StringIO(), lineterminator="\n")
    writer.writerow(map(cell, rows[0]))
    writer.writerows(map(cell, row.values()) for row in rows)
    return text.getvalue()


def undefused(cell: str) -> str:
    """A cell of `to_csv`, as it was given."""
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell


def safe_name(text: str) -> str:
    """`text` as part of a file name that every system accepts."""
    return re.sub(r"[^\w.+-]+", "-", text).strip("-.")[:120] or "unnamed"


def file_key(name: str) -> str:
    """What two names share if they would be one file's, where case is ignored."""
    return safe_name(name)[:80].casefold()


def folders_apart(paths: Sequence[Path]) -> list[tuple[str, ...]]:
    """The fewest last folders of each path that tell all the different ones apart."""
    parts = [path.parts for path in paths]
    depth = 0
    while len({each[max(len(each) - depth, 0) :] for each in parts}) < len(set(parts)):
        depth += 1
    return [each[max(len(each) - depth, 0) :] for each in parts]


def distinct(names: Iterable[str]) -> list[str]:
    """The names, numbered where that is needed for them to differ as file names."""
    chosen: dict[str, str] = {}
    for name in names:
        candidate, number = name, 1
        while file_key(candidate) in chosen:
            number += 1
            candidate = f"{name[:70]}-{number}"
        chosen[file_key(candidate)] = candidate
    return list(chosen.values())
