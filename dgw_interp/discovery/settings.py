"""What a search is asked to do, checked before any work."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, fields
from typing import Any

from dgw_interp.analysis.inputs import checked_seed
from dgw_interp.errors import DGWError
from dgw_interp.models.load.model_file import defined_in
from dgw_interp.words.contrasts import own_contrast


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The arguments that `discover` and `repair` share."""

    limit: int | None = None
    backbone: str | None = None
    words: str | None = None
    concept: Sequence[str] = ()
    edit: Callable[[Any], Any] | str | None = None
    region: Sequence[float] = ()
    seed: int = 0
    function: Callable[[Any], Any] | None = field(init=False)
    """`edit`, loaded."""

    def __post_init__(self) -> None:
        checked_seed(self.seed)
        if self.concept:
            own_contrast([self.concept] if isinstance(self.concept, str) else self.concept)
        if self.concept and self.words == "none":
            raise DGWError("--concept needs a model that reads words. Leave out --words none.")
        if self.region and not _is_box(*self.region):
            raise DGWError(
                "--region takes four fractions of the image from 0 to 1: its left, top, right and "
                "bottom edges. The top left corner, for one, is --region 0 0 0.25 0.25."
            )
        function = defined_in(self.edit, "--edit") if isinstance(self.edit, str) else self.edit
        if function is not None and not callable(function):
            raise DGWError("edit must be a function from a PIL image to another, or file.py:name.")
        object.__setattr__(self, "function", function)

    def flags(self) -> dict[str, Any]:
        """The options that ask a command for the same search."""
        given = {item.name: getattr(self, item.name) for item in fields(self) if item.init}
        return {name: value for name, value in given.items() if not callable(value)}


def _is_box(*edges: float) -> bool:
    return len(edges) == 4 and 0 <= edges[0] < edges[2] <= 1 and 0 <= edges[1] < edges[3] <= 1
