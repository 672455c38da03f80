"""The registries of named data sets and of formats. They name their readers, and import none."""

from dataclasses import dataclass

_HERE = "dgw_interp.data.read."


@dataclass(frozen=True)
class Source:
    """A set that `--data` knows by name."""

    reader: str
    """A module whose `read_named(recipe, roots)` finds or downloads the set, and returns a `Found`
    or a `Listing`. If it can do neither, it raises `MissingDataError`."""
    family: str = "other"
    """Whose presets suit it."""
    base: str | None = None
    """For a generated set, the plain set that `plant` is planted in."""
    plant: str | None = None
    conflict: float = 0.5
    """The default percentage of conflicting images."""
    drawn: bool = False
    """Whether it lacks a split, which is then drawn as for a folder."""
    yields: bool = False
    """Whether a file or folder of the same name is meant, where there is one."""


SOURCES = {
    "cmnist": Source(_HERE + "published.mnist", "cmnist", "mnist", "colour"),
    "cmnist-mini": Source(_HERE + "published.mnist", "cmnist", "mnist-mini", "colour", conflict=5),
    "decoy-mnist": Source(_HERE + "published.mnist", "cmnist", "mnist", "square"),
    "decoy-mini": Source(_HERE + "published.mnist", "cmnist", "mnist-mini", "square", conflict=5),
    "cifar10c": Source(_HERE + "published.cifar", "cifar10c", "cifar10", "corruption"),
    "bffhq": Source(_HERE + "published.release", "bffhq"),
    "mnist": Source(_HERE + "published.mnist", "cmnist"),
    "mnist-mini": Source(_HERE + "published.mnist", "cmnist", conflict=5),
    "fashion-mnist": Source(_HERE + "published.mnist", "cmnist"),
    "cifar10": Source(_HERE + "published.cifar", "cifar10c"),
    "bar": Source(_HERE + "published.named_files", drawn=True, yields=True),
    "waterbirds": Source(_HERE + "published.waterbirds", yields=True),
}

FORMATS = {
    "LFA's release": _HERE + "published.release",
    "IDX files": _HERE + "published.mnist",
    "CIFAR's batches": _HERE + "published.cifar",
    "LfF's arrays": _HERE + "published.lff",
    "a label table": _HERE + "tables.reader",
    "files named by class": _HERE + "published.named_files",
    "class folders": _HERE + "folders",
}
"""What a path may hold, and a module with `matches(path)` and `read(path, recipe)`, which returns
a `Found` or a `Listing` of image files. The first that matches reads it."""
