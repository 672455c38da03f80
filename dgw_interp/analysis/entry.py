"""What the command line, the audit and studies know about an analysis, without importing it."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from dgw_interp.errors import DGWError

if TYPE_CHECKING:
    from dgw_interp.analysis.result import Result
    from dgw_interp.data import Dataset, Split
    from dgw_interp.models.base import Subject

Function = str | Callable[..., Any]
"""A function, or `"module:name"`, which is imported when it is first called."""
Objection = Callable[["Subject", "Split"], str | None]
"""Gives a reason not to run, in a sentence or two, or None."""


def resolved(function: Function) -> Callable[..., Any]:
    """The function itself."""
    return resolve_name(function) if isinstance(function, str) else function


def accepted(function: Callable[..., Any], values: Mapping[str, Any]) -> dict[str, Any]:
    """Those of the values that the function has a parameter for."""
    names = inspect.signature(function).parameters
    return {name: value for name, value in values.items() if name in names}


@dataclass(frozen=True)
class Option:
    """One keyword argument that users may set. Its default is the function's own."""

    type: Any
    """`int`, `float`, `bool`, `str` or a `Literal` of words."""
    help: str
    _: KW_ONLY
    low: float | None = None
    high: float | None = None
    several: bool = False
    """Whether it takes a list of such values."""
    opposite: str = ""
    """The name of the flag that makes a `bool` false, if that is not `no_` and its own."""

    def check(self, name: str, value: Any) -> None:
        """Refuse a number past the limits."""
        for one in value if self.several else [value]:
            if self.low is not None and not one >= self.low:
                raise DGWError(f"{name} must be at least {self.low:,}, not {one}.")
            if self.high is not None and not one <= self.high:
                raise DGWError(f"{name} must be at most {self.high:,}, not {one}.")


@dataclass(frozen=True, kw_only=True)
class Analysis:
    """An analysis as a command, a section of the audit and a kind of figure in studies."""

    name: str
    title: str
    function: Function
    """Takes a subject, a split and the options, and returns a `Result`.

    It is also given whichever of `seed`, `examples`, `validation` and `train` it has a parameter
    for. With `split` and `limit`, it is given the whole data set, to take its own images from.
    """
    summary: str = ""
    """Its line in the list of commands."""
    about: str = ""
    """What it shows, for `--help` and the audit page."""
    options: Mapping[str, Option] = field(default_factory=dict)
    command: str | None = None
    """A module with a `command` of its own. Without one, the command is made from this entry."""
    aliases: tuple[str, ...] = ()
    split: str = "test"
    limit: int | None = None
    """The most images that the audit gives it, unless told a limit."""
    compares: bool = False
    """Whether the function takes the first subject, a list of the others, and then the split."""
    panels: Function | None = None
    """Makes one figure of a list of results, with those of the options that it accepts."""
    panel_options: tuple[str, ...] = ()
    """The options that only `panels` takes."""
    applies: Objection = lambda subject, split: None
    """Why it cannot run on this subject."""
    unasked: Objection = lambda subject, split: None
    """Why the audit runs it only when it is named."""
    verdict: Function | None = None
    """Turns its result into a `Verdict`, which joins the audit's own."""
    takes_field: bool = False
    """Whether its command has `--field`, whose images the function gets as `field`."""
    folders: Mapping[str, tuple[str, Function]] = field(default_factory=dict)
    """Flags of its command that name a folder for a file an image: the help of each, and a function
    that takes a subject, a split and the folder, and returns the files that it wrote."""
    trains: bool = False
    """Whether it trains a network of its own."""
    shows_images: bool = True
    """Whether its figures or its JSON may hold the user's images or their paths."""
    in_audit: bool = True
    in_study: bool = True

    @property
    def one_model(self) -> bool:
        """Whether each of its figures shows a single model."""
        return not self.compares and self.panels is None

    def run(
        self,
        subject: "Subject",
        split: "Split",
        /,
        *,
        others: Sequence["Subject"] = (),
        dataset: "Dataset | None" = None,
        part: str = "test",
        limit: int | None = None,
        seed: int = 0,
        examples: Sequence[int | str] = (),
        **options: Any,
    ) -> "Result":
        """Its result on at most `limit` images of `split`, which is that `part` of `dataset`."""
        function = resolved(self.function)
        given: dict[str, Any] = {"seed": seed, "examples": examples}
        own = accepted(function, {"split": part, "limit": limit})
        data: Any = (dataset or split) if len(own) == 2 else split.sample(limit, seed)
        if len(own) == 2:
            given |= own
        if dataset is not None:
            given["train"] = dataset
            if accepted(function, {"validation": None}) and len(dataset.validation):
                given["validation"] = dataset.validation.sample(limit, seed)
        models = (subject, list(others)) if self.compares else (subject,)
        return function(*models, data, **accepted(function, given) | options)

    def figure(self, subjects: Sequence["Subject"], split: "Split", /, **options: Any) -> "Result":
        """One figure of all the subjects. The options are those of `run`, and of `panels`."""
        if self.panels is None:
            return self.run(subjects[0], split, others=subjects[1:], **options)
        results = []
        for subject in subjects:
            own = {key: value for key, value in options.items() if key not in self.panel_options}
            if own.get("branch", subject.branches[0]) not in subject.branches:
                del own["branch"]  # Its panel shows the branch that it has.
            results.append(self.run(subject, split, **own))
        return self.joined(results, **options)

    def joined(self, results: Sequence["Result"], **options: Any) -> "Result":
        """One figure of several of its results."""
        assert self.panels is not None
        panels = resolved(self.panels)
        return panels(results, **accepted(panels, options))
