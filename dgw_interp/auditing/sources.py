"""A model with its images, and the commands that name them again."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from dgw_interp.config.data import IN_MEMORY
from dgw_interp.flags import command_line

if TYPE_CHECKING:
    from dgw_interp.data import Dataset, Split
    from dgw_interp.models.base import Subject


@dataclass(frozen=True, kw_only=True, eq=False)
class Source:
    """One model with the images that it may be analysed on."""

    subject: "Subject"
    split: "Split"
    dataset: "Dataset | None" = None
    part: str = "test"
    """The name of `split` in `dataset`."""
    named: Mapping[str, object] = field(default_factory=dict)
    """Its `ckpt`, or its `model` and `weights`, if a command can name it."""
    described: Mapping[str, object] = field(default_factory=dict)
    """The other flags that describe a `--model`."""
    field_images: "Split | None" = None
    """Images from where the model will be used."""
    field_path: Path | None = None

    def flags(self) -> dict[str, Any] | None:
        """The flags that choose its data and path, or None if it exists only in Python."""
        if not (self.named and self.dataset) or self.dataset.recipe.source == IN_MEMORY:
            return None
        record, recipe = self.subject.record, self.dataset.recipe
        own = record.data.resolved().to_dict() if record else {}
        flags = {} if recipe.to_dict() == own else recipe.flags()
        if self.part != "test":
            flags["split"] = self.part
        if record and self.subject.path != getattr(record.config, "path", self.subject.path):
            flags["path"] = self.subject.path
        if self.subject.precision != "auto":
            flags["precision"] = self.subject.precision
        return flags


def commands(
    name: str, sources: Sequence[Source], options: Mapping[str, object], *, together: bool = False
) -> list[str]:
    """The command lines of one analysis: one for each group of models with the same flags.

    With `together`, one line in which every model takes the first one's data.
    """
    groups: dict[str, tuple[dict[str, Any], dict[str, Any]]] = {}
    for source in sources:
        flags = (sources[0] if together else source).flags()
        if flags is None or not source.named:
            return []
        models, _ = groups.setdefault(repr(flags), ({}, flags))
        for key, value in source.named.items():
            models.setdefault(key, []).append(value)
        models |= source.described
    given = {key: value for key, value in options.items() if value}
    return [command_line(name, *group, given) for group in groups.values()]
