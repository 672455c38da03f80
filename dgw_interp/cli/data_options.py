"""The flags that choose a data set, shared by every command that reads one."""

import logging
import os
from dataclasses import dataclass, fields
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from cyclopts import Parameter

from dgw_interp.config.data import COLUMNS, DataSpec
from dgw_interp.config.sources import FORMATS, SOURCES
from dgw_interp.errors import DGWError

if TYPE_CHECKING:
    from dgw_interp.data import Dataset

_FIELDS = {"data": "source", "data_seed": "seed", "data_root": "root"}
_DATA_HELP = f"{', '.join(SOURCES)}; or a path that holds {', '.join(FORMATS)}."


@Parameter(name="*", group="Data")
@dataclass(frozen=True, kw_only=True)
class DataOptions:
    """What the user said about the data. None means that nothing was said."""

    data: Annotated[str | None, Parameter(help=_DATA_HELP)] = None
    conflict: str | None = None
    """Percentage of training images that contradict the bias: 0.5, or 5 for the mini sets."""
    data_root: Path | None = None
    """Where a named set's files are. Also read from DGW_INTERP_DATA."""
    data_seed: int | None = None
    """Seeds planting and splitting (0), independently of --seed."""
    plant: str | None = None
    """Plant a bias in the images: colour, square or corruption."""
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
    path_column: str | None = None
    """A table's column of image paths."""
    label_column: str | None = None
    """A table's column of class labels."""
    bias_column: str | None = None
    """A table's column of bias labels."""
    split_column: str | None = None
    """A table's column of split names."""
    image_root: Path | None = None
    """The folder that a table's paths start from, if not the table's own."""
    skip_bad: bool | None = None
    """Leave out unreadable images and incomplete rows, which are otherwise refused."""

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
        inherited: dict[str, Any] = default.to_dict() if default else {}
        if default and self.data is not None:
            new = DataSpec(source=self.data)
            if _has_moved(default, new):
                note = "%s is gone, so %s is read with the options that it was read with."
                logging.getLogger("dgw_interp").info(note, default.source, new.source)
                if not os.path.isdir(default.image_root or ""):  # noqa: PTH112
                    inherited.pop("image_root", None)
            elif new.source != default.source:
                kept = ["root"]
                if new.is_path and default.is_path:
                    kept += ["image_size", *(COLUMNS if Path(new.source).is_file() else ())]
                inherited = {name: inherited[name] for name in kept if name in inherited}
        return DataSpec.from_dict(inherited | given)

    def load(self, default: DataSpec | None = None) -> "Dataset":
        """The data set that the flags and `default` describe."""
        recipe = self.recipe(default)
        from dgw_interp.data import load_dataset

        return load_dataset(recipe)


def _has_moved(old: DataSpec, new: DataSpec) -> bool:
    """Whether `new` has the name of a folder or table that is no longer where `old` says."""
    same_name = old.is_path and new.is_path and Path(old.source).name == Path(new.source).name
    return same_name and old.source != new.source and not os.path.exists(old.source)  # noqa: PTH110
