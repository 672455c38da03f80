"""Decoding many image files once, in parallel, into the cache."""

import hashlib
import os
import stat
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from dgw_interp.data.io import cache, images
from dgw_interp.data.io.images import Size
from dgw_interp.data.io.progress import counted
from dgw_interp.data.split import Images

KEPT_SIDE = 256
"""Images of one size are left as they are up to this many pixels a side."""
DEFAULT_SIDE = 224
PROCESSES_FROM = 10_000
"""Fewer images than this do not repay starting processes, and are decoded by threads."""
_SAMPLE, _WORKERS = 64, 16


@dataclass(frozen=True, slots=True)
class File:
    """An image file, and a stamp that changes whenever the file does."""

    path: str
    stamp: str


def find_file(path: str) -> File | None:
    """The regular file at `path`, whichever way its accents are composed."""
    forms = () if path.isascii() else ("NFC", "NFD")
    for spelling in (path, *(unicodedata.normalize(form, path) for form in forms)):  # type: ignore[arg-type]
        try:
            info = os.stat(spelling)  # noqa: PTH116
        except (OSError, ValueError):
            continue
        if stat.S_ISREG(info.st_mode):
            return File(spelling, f"{info.st_size} {info.st_mtime_ns} {info.st_ctime_ns}")
    return None


def choose_size(files: Sequence[File]) -> tuple[Size, bool]:
    """A size for all the images, from a sample, and whether it is the one most of them have."""
    positions = np.unique(np.linspace(0, len(files) - 1, _SAMPLE).astype(int))
    with images.quietly():
        sizes = [size for at in positions if (size := images.stored_size(files[at].path))]
    if not sizes:
        return (DEFAULT_SIDE, DEFAULT_SIDE), False
    common, count = Counter(sizes).most_common(1)[0]
    if 2 * count > len(sizes) and max(common) <= KEPT_SIDE:
        return common, True
    typical = round(float(np.median(np.sqrt(np.prod(sizes, axis=1)))))
    side = min(DEFAULT_SIDE, max(8, typical))
    return (side, side), False


def decode(files: Sequence[File], size: Size, slot: str) -> tuple[Images, dict[int, str], int]:
    """The readable images, the faults of the others by position, and how many were resized."""
    key = hashlib.sha256()
    for file in files:
        key.update(f"{file.path}\0{file.stamp}\0".encode(errors="surrogatepass"))

    def make(notes: cache.Notes) -> Iterator[Images]:
        notes.update(faults=[], resized=0)
        done = 0
        for pixels, faults, resized in _in_parallel([file.path for file in files], size):
            notes["faults"] += [(done + position, fault) for position, fault in faults]
            notes["resized"] += resized
            done += len(pixels) + len(faults)
            yield pixels

    pixels, notes = cache.stored(
        cache.hashed(slot, size),
        key.hexdigest()[:24],
        (len(files), 3, *size),
        lambda notes: counted(make(notes), len(files), "Decoding"),
    )
    return pixels, dict(notes["faults"]), notes["resized"]


def _in_parallel(paths: list[str], size: Size) -> Iterator[tuple[Images, list, int]]:
    step = max(1, min(256, 2**23 // (3 * size[0] * size[1])))
    jobs = [paths[start : start + step] for start in range(0, len(paths), step)]
    if len(jobs) <= 1:
        yield from (_read_quietly(job, size) for job in jobs)
        return
    import joblib

    # Small images spend their time in Python, where threads would take turns.
    many = len(paths) >= PROCESSES_FROM
    pool = joblib.Parallel(
        n_jobs=min(joblib.cpu_count(), _WORKERS, len(jobs)),
        backend="loky" if many else "threading",
        return_as="generator",
        batch_size=1,
    )
    read = joblib.delayed(_read_quietly if many else images.read_images)
    with images.quietly():
        yield from pool(read(job, size) for job in jobs)


def _read_quietly(paths: list[str], size: Size) -> tuple[Images, list, int]:
    with images.quietly():
        return images.read_images(paths, size)
