"""Waterbirds (Sagawa et al. 2020), from its folder, its archive or a download."""

import gzip
import re
import shutil
import tarfile
import tempfile
import zlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from dgw_interp.config.data import DataSpec
from dgw_interp.data import cache
from dgw_interp.data.read import download
from dgw_interp.data.read.rows import Listing
from dgw_interp.data.read.tables.reader import list_table
from dgw_interp.data.split import Attribute
from dgw_interp.errors import DGWError, warn
from dgw_interp.messages import note, unsaid

NAME, TABLE = "waterbird_complete95_forest2water2", "metadata.csv"
# The addresses in the authors' group_DRO and in WILDS. Neither gives a checksum.
URLS = (
    f"https://nlp.stanford.edu/data/dro/{NAME}.tar.gz",
    "https://worksheets.codalab.org/rest/bundles/0x505056d5cdea4e4eaa0e242cbfe2daa4/contents/blob/",
)
CLASSES, PLACES = ("landbird", "waterbird"), ("land", "water")
SIZES = {
    "train": (3498, 184, 56, 1057),
    "validation": (467, 466, 133, 133),
    "test": (2255, 2255, 642, 642),
}
"""The official groups: landbirds on land and on water, then waterbirds likewise."""
MOST_BYTES = 2**31

_FOLDERS = (NAME, "waterbirds_v1.0", "")
_COLUMNS = {"path_column": "img_filename", "label_column": "y", "bias_column": "place"}
_MEMBER = re.compile(r"(?:^|/)(\d{3}\.\w+/\w[\w.-]*\.jpg|metadata\.csv)$")
"""What is unpacked, and where to. Nothing else in a member's name reaches the disk."""


def read_named(recipe: DataSpec, roots: Sequence[Path]) -> Listing:
    """The official splits. The class is the kind of bird, and the bias its background."""
    places = [root / inside for root in roots for inside in ("waterbirds", "cub/data", "")]
    folders = (place / name for place in places for name in _FOLDERS)
    folder = next(filter(_holds_table, folders), None) or _cached(places, roots)
    listing = _listing(folder)
    if fault := _unofficial(listing):
        warn(f"{folder / TABLE} {fault}, so its scores cannot be compared with published ones.")
    return listing


def _holds_table(folder: Path) -> bool:
    if not (folder / TABLE).is_file():
        return False
    with (folder / TABLE).open("rb") as file:
        return b"img_filename" in (header := file.readline(1024)) and b"place" in header


def _listing(folder: Path) -> Listing:
    recipe = DataSpec.from_dict({"source": folder, "group_column": "none", **_COLUMNS})
    with unsaid():
        listing = list_table(folder / TABLE, recipe)
    classes, places = (dict(zip("01", names, strict=True)) for names in (CLASSES, PLACES))
    rows = [
        row._replace(label=classes[row.label], bias=places[row.bias])
        if row.label in classes and row.bias in places
        else row._replace(fault=row.fault or "its y and place are not both 0 or 1")
        for row in listing.rows
    ]
    bias = Attribute(names=PLACES, aligned=(0, 1))
    return replace(listing, rows=rows, class_names=CLASSES, bias=bias, published=True)


def _unofficial(listing: Listing) -> str:
    """How the table's groups differ from the official ones, if they do."""
    counts = Counter((row.split, row.label, row.bias) for row in listing.rows)
    for part, official in SIZES.items():
        sizes = tuple(counts[part, label, place] for label in CLASSES for place in PLACES)
        if sizes != official:
            return f"has {part} groups of {sizes} images, not the official {official}"
    return ""


def _cached(places: Sequence[Path], roots: Sequence[Path]) -> Path:
    """The set in the cache, unpacked from the user's archive or a download if it is not there."""
    from filelock import FileLock

    folder = cache.folder() / "waterbirds"
    if folder.is_dir():
        return folder

    def take(url: str, downloader: download.Downloader) -> Path:
        note(f"Downloading Waterbirds, about 500 MB, from {url} into {folder}.")
        downloader(url, str(scratch / "archive"), None)
        return _unpack(scratch / "archive", scratch / "unpacked")

    archives = (place / f"{name or 'waterbirds'}.tar.gz" for place in places for name in _FOLDERS)
    own = next(filter(Path.is_file, archives), None)
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(folder.with_suffix(".lock")):
            for unfinished in folder.parent.glob(".waterbirds-*"):
                shutil.rmtree(unfinished)
            with tempfile.TemporaryDirectory(prefix=".waterbirds-", dir=folder.parent) as name:
                scratch = Path(name)
                if not folder.is_dir():
                    new = _unpack(own, scratch / "own") if own else download.first_of(URLS, take)
                    new.rename(folder)
    except download.Unavailable as error:
        if own:
            raise DGWError(f"Cannot use {own}: {error}. Download it again.") from error
        raise download.not_found("Waterbirds", roots, error, f"{URLS[0]} into DIR/") from error
    except OSError as error:
        raise cache.unwritable(error) from error
    return folder


def _unpack(archive: Path, folder: Path) -> Path:
    """Unpack the table and images, and refuse them unless they are the official set, whole."""
    shutil.rmtree(folder, ignore_errors=True)
    try:
        with gzip.open(archive) as stream, tarfile.open(fileobj=stream, mode="r|") as members:
            for member in members:
                if member.offset_data + member.size > MOST_BYTES:
                    raise download.Unavailable(f"it unpacks to over {MOST_BYTES:,} bytes")
                if member.isfile() and (name := _MEMBER.search(member.name)):
                    (folder / name[1]).parent.mkdir(parents=True, exist_ok=True)
                    with (folder / name[1]).open("wb") as file:
                        shutil.copyfileobj(members.extractfile(member), file)  # type: ignore[arg-type]
            stream.read(2**20)  # gzip checks its own checksum only at the end.
    except (EOFError, gzip.BadGzipFile, tarfile.TarError, zlib.error) as error:
        raise download.Unavailable(f"it is not a whole archive ({error})") from error
    if not _holds_table(folder):
        raise download.Unavailable(f"it lacks Waterbirds' {TABLE}")
    listing = _listing(folder)
    if fault := _unofficial(listing):
        raise download.Unavailable(f"it {fault}")
    if absent := sum(listing.find(row.path) is None for row in listing.rows):
        raise download.Unavailable(f"it lacks {absent:,} of the images")
    return folder
