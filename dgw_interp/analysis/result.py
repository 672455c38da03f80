"""What every analysis returns."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from dgw_interp import files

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

    @classmethod
    def of(cls, subject: "Subject", split: "Split") -> "Origin":
        """The origin of a result of `subject` on `split`."""
        return cls(subject=subject.name, path=subject.path, data=split.name, images=len(split))

    @property
    def label(self) -> str:
        """The model's name for a title, with its path unless that is the direct one."""
        return self.subject if self.path == "direct" else f"{self.subject} ({self.path} path)"

    def to_dict(self) -> dict[str, Any]:
        """The keys with which a result's JSON begins."""
        return dict(vars(self))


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
