"""The flags that choose a data set, shared by every command that reads one."""

import logging
import os
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from cyclopts import Parameter

from dgw_interp.config.data import COLUMNS, DataSpec, name_or_path
from dgw_interp.config.sources import FORMATS, SOURCES
from dgw_interp.errors import DGWError

if TYPE_CHECKING:
    from dgw_interp.data import Dataset

_FIELDS = {"data": "source", "data_seed": "seed", "data_root": "root"}
_DATA_HELP = f"{', '.join(SOURCES)}; or a path that holds {', '.join(FORMATS)}."
_FIELD_HELP = (
    "Images from where the model will be used: a folder of class folders, a folder without labels, "
    "or a table with or without them."
)
FieldOption = Annotated[Path | None, Parameter(help=_FIELD_HELP, group="Data")]
"""`--field`, which `analysis.inputs.field_for` reads."""


@Parameter(name="*", group="Data")
@dataclass(frozen=True, kw_only=True)
class DataOptions:
    """What the user said about the data. None means that nothing was said."""

    data: Annotated[str | None, Parameter(help=_DATA_HELP)] = None
    conflict: str | None = None
    """Percentage of training images that contradict the bias: 0.5, or 5 for the mini sets,
    backgrounds and watermarks."""
    data_root: Path | None = None
    """Where a named set's files are. Also read from DGW_INTERP_DATA."""
    data_seed: int | None = None
    """Seeds planting and splitting (0), independently of --seed."""
    plant: str | None = None
    """Plant a bias in the images: colour, square, corruption, background or watermark."""
    scenes: Path | None = None
    """For --plant background: a folder with a subfolder of images for each kind of scene."""
    clutter: bool | None = None
    """Scatter grey stroke fragments around the object, beside a planted square."""
    without_embedded_test: bool | None = None
    """Leave the mini sets' test digits out of MNIST's training images."""
    corruptions: str | None = None
    """Which corruption goes with which class: printed (the default), type0 or type1."""
    level: int | None = None
    """Strength of the corruptions, from 1 to 5 (the default)."""
    image_size: int | None = None
    """Resize every image to this many pixels a side."""
    pixel_range: tuple[float, float] | None = None
    """The values in the image files that become black and white, such as 0 4095 for 12 bits."""
    path_column: str | None = None
    """A table's column of image paths."""
    label_column: str | None = None
    """A table's column of class labels, or none."""
    target: str | None = None
    """One label of a multi-label table and model, which is set against its absence."""
    bias_column: Annotated[tuple[str, ...] | None, Parameter(consume_multiple=True)] = None
    """A table's column of bias labels, or several. Training uses the first."""
    bias_bins: int | None = None
    """Cut numeric bias columns into this many quantiles; 0 keeps each number. By default, a
    continuous column is cut into 4."""
    split_column: str | None = None
    """A table's column of split names, or none. By default, one is looked for."""
    group_column: str | None = None
    """A table's column, such as the patient, whose rows stay together, or none. By default,
    one such as patient_id is looked for."""
    mask_column: str | None = None
    """A table's column of true object masks, for checks and for --plant background."""
    image_root: Path | None = None
    """The folder that a table's paths start from, if not the table's own."""
    skip_bad: bool | None = None
    """Leave out unreadable images and incomplete rows, which are otherwise refused."""
    encoding: str | None = None
    """A table's text encoding, such as cp932, if its names come out wrong."""

    def recipe(self, default: DataSpec | None = None) -> DataSpec:
        """The flags laid over `default`, which is a checkpoint's recipe.

        When --data names another source, the default's choices describe other data. Only where
        its files were, and how users' files were read, carry over. Data that has only moved
        keeps them all, or it would be split anew and test on its training images.
        """
        given = {
            _FIELDS.get(item.name, item.name): getattr(self, item.name)
            for item in fields(DataOptions)
            if getattr(self, item.name) is not None
        }
        if default is None and self.data is None:
            raise DGWError(
                "No data was named. Pass --data with a folder, a label table, or a set such as "
                "cmnist-mini, which needs no download."
            )
        if self.data is not None:
            given["source"] = name_or_path(self.data)
        inherited: dict[str, Any] = default.to_dict() if default else {}
        if default and self.data is not None:
            new = DataSpec(source=given["source"])
            if _has_moved(default, new):
                note = "%s is gone, so %s is read with the options that it was read with."
                logging.getLogger("dgw_interp").info(note, default.source, new.source)
                if not os.path.isdir(default.image_root or ""):  # noqa: PTH112
                    inherited.pop("image_root", None)
                if default.splits_of and default.splits_of.source == default.source:
                    moved = {"source": new.source, "image_root": inherited.get("image_root")}
                    inherited["splits_of"] |= moved
                default = DataSpec.from_dict(inherited | {"source": new.source})
            elif new.source != default.source:
                kept = ["root"]
                if new.is_path and default.is_path:
                    columns = (*COLUMNS, "bias_bins") if Path(new.source).is_file() else ()
                    kept += ["image_size", "pixel_range", "target", "reading", *columns]
                inherited = {name: inherited[name] for name in kept if name in inherited}
                inherited |= {"reading": 2} if "reading" in inherited else {}
        if given.get("plant", "background") != "background":
            inherited.pop("scenes", None)
        recipe = DataSpec.from_dict(inherited | given)
        if default and _draws_anew(default, recipe):
            return replace(recipe, splits_of=default.splits_of or default)
        return recipe

    def load(self, default: DataSpec | None = None, reading: Any = None) -> "Dataset":
        """The data set that the flags and `default` describe."""
        recipe = self.recipe(default)
        from dgw_interp.data import load_dataset

        return load_dataset(replace(recipe, reading=reading) if reading else recipe)


def _draws_anew(old: DataSpec, new: DataSpec) -> bool:
    """Whether `new` may read the images of `old`, and divide them in another way."""
    if old.source == new.source:
        drawn = old.is_path or (old.source in SOURCES and SOURCES[old.source].drawn)
        options = ("seed", "plant", "skip_bad", "target", "mask_column", *COLUMNS)
        return drawn and any(getattr(old, name) != getattr(new, name) for name in options)
    if not (old.is_path and new.is_path and Path(old.source).exists()):
        return False
    first, second = (
        Path(one.image_root or one.source).parent
        if Path(one.image_root or one.source).is_file()
        else Path(one.image_root or one.source)
        for one in (old, new)
    )
    return first.is_relative_to(second) or second.is_relative_to(first)


def _has_moved(old: DataSpec, new: DataSpec) -> bool:
    """Whether `new` has the name of a folder or table that is no longer where `old` says."""
    same_name = old.is_path and new.is_path and Path(old.source).name == Path(new.source).name
    return same_name and old.source != new.source and not os.path.exists(old.source)  # noqa: PTH110
