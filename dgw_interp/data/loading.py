"""From a recipe to a data set."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

from dgw_interp.config.data import DataRecipe
from dgw_interp.data import mnist
from dgw_interp.data.planting import plant
from dgw_interp.data.sets import Dataset, fingerprint
from dgw_interp.errors import DGWError


def dataset(
    source: str | os.PathLike[str],
    *,
    conflict: float | str | None = None,
    root: str | os.PathLike[str] | None = None,
    **options: Any,
) -> Dataset:
    """Load a named set, a folder or a label table. `options` are fields of `DataRecipe`."""
    values = {"source": source, "conflict": conflict, "root": root, **options}
    return load_dataset(DataRecipe.from_dict(values))


def load_dataset(recipe: DataRecipe, root: str | os.PathLike[str] | None = None) -> Dataset:
    """The data set of a recipe. `root` says where a named set's files are."""
    recipe = (replace(recipe, root=os.fspath(root)) if root else recipe).resolved()
    roots = [Path(r) for r in (recipe.root, os.environ.get("DGW_INTERP_DATA")) if r]
    if recipe.base == "mnist-mini":
        splits = mnist.read_embedded()
    elif recipe.base in ("mnist", "fashion-mnist"):
        splits = mnist.read(recipe, roots)
    else:
        raise DGWError(f"Cannot read {recipe.source}.")
    if recipe.planted:
        splits = {part: plant(split, part, recipe) for part, split in splits.items()}
    splits = {part: replace(split, name=f"{recipe.name} {part}") for part, split in splits.items()}
    return Dataset(**splits, recipe=recipe, fingerprint=fingerprint(splits), family="cmnist")
