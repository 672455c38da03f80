"""What every analysis returns."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from dgw_interp import files
from dgw_interp.errors import DGWError

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from dgw_interp.data.split import Split
    from dgw_interp.plots.style import Target
    from dgw_interp.subject.base import Subject


@dataclass(frozen=True, kw_only=True)
class Origin:
    """Which model gave a result, and on which images."""

    subject: str
    path: str
    """`direct` or `workspace`."""
    data: str
    images: int
    preprocessing: str | None = None
    """What a wrapped module was given."""

    @classmethod
    def of(cls, subject: "Subject", split: "Split") -> "Origin":
        """The origin of a result of `subject` on `split`."""
        return cls.on(subject, split.name, len(split))

    @classmethod
    def on(cls, subject: "Subject", data: str, images: int) -> "Origin":
        """The origin of a result on so many images of the named data."""
        return cls(
            subject=subject.name,
            path=subject.path,
            data=data,
            images=images,
            preprocessing=getattr(subject, "preprocessing", None),
        )

    @property
    def label(self) -> str:
        """The model's name for a title, with its path unless that is the direct one."""
        return self.subject if self.path == "direct" else f"{self.subject} ({self.path} path)"

    @property
    def sample(self) -> str:
        """The images in words, for a caption. Those passed as arrays have no name."""
        return f"{self.images:,} images" + ("" if self.data == "data" else f" of {self.data}")

    def to_dict(self) -> dict[str, Any]:
        """The keys with which a result's JSON begins."""
        return {key: value for key, value in vars(self).items() if value is not None}


class Result(ABC):
    """Numbers that can draw and save themselves. Subclasses are frozen dataclasses."""

    @property
    @abstractmethod
    def stem(self) -> str:
        """The name of its files, without a suffix: `calibration-vanilla`, for one."""

    @abstractmethod
    def to_dict(self) -> dict[str, Any]:
        """Its numbers and settings as JSON types, with the subject's name and path."""

    @abstractmethod
    def plot(self, ax: "Target" = None) -> Any:
        """Draw on `ax`, or on a new pyplot figure, and return the axes.

        `ax` may be one axes, one for each panel, or an empty figure: `style.panels` takes all.
        """

    def drawings(self) -> dict[str, Callable[["Figure"], object]]:
        """Every figure that `save` writes, by file stem."""
        return {self.stem: self.plot}

    def record(self) -> dict[str, Any]:
        """The JSON beside a figure: `to_dict()`, and plotted data too bulky for a summary."""
        return self.to_dict()

    def save(self, folder: str | Path, formats: str | Sequence[str] = ("png",)) -> list[Path]:
        """Write each figure in each format, beside its JSON, and return the files."""
        from dgw_interp.plots.style import render

        written, numbers = [], files.to_json(self.record()).encode()
        for stem, draw in self.drawings().items():
            for suffix, content in (render(draw, formats) | {"json": numbers}).items():
                path = Path(folder).expanduser() / f"{files.safe_name(stem)}.{suffix}"
                written.append(files.write(path, content))
        return written

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.stem!r})"


Part = TypeVar("Part", bound=Result)


@dataclass(frozen=True, eq=False, repr=False)
class SideBySide(Result, Generic[Part]):
    """Several results of one kind, drawn as one figure."""

    results: Sequence[Part]
    titles: Sequence[str] | None = None
    """One for each result, in place of its model's name."""
    name: str = "comparison"
    """The stem of its files."""

    def __post_init__(self) -> None:
        if not self.results or (self.titles and len(self.titles) != len(self.results)):
            raise DGWError("Give at least one result, and either no titles or one for each.")

    @property
    def stem(self) -> str:
        return self.name

    def titled(self) -> list[tuple[Part, str | None]]:
        """Each result with its title, if it was given one."""
        titles: Sequence[str | None] = self.titles or [None] * len(self.results)
        return list(zip(self.results, titles, strict=True))

    def to_dict(self) -> dict[str, Any]:
        return {"results": [result.to_dict() for result in self.results]}

    def record(self) -> dict[str, Any]:
        return {"results": [result.record() for result in self.results]}
