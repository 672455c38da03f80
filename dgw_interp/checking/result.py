"""The result of `check_data`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from dgw_interp import files, outputs
from dgw_interp.analysis.examples import named
from dgw_interp.analysis.result import Result
from dgw_interp.checking.labels import Doubt, LabelCheck
from dgw_interp.data import Split
from dgw_interp.messages import some
from dgw_interp.views.scoring import Difference, Scores, ViewScore

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from dgw_interp.plots.confounds import Example, Strip
    from dgw_interp.plots.parts.style import Target

_STRIPS, _BARS = 3, 16


class Copy(NamedTuple):
    """One image of a set of copies."""

    set: int
    kind: str
    """`first`; `copy`, with the pixels of an earlier image of its set; or `near copy`."""
    path: str
    split: str
    label: str
    row: int
    """Its position in the result's `whole`."""


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class DataCheck(Result):
    """What gives the classes of a data set away, its copies, and its likely wrong labels."""

    data: str
    images: int
    """How many were searched for copies."""
    scores: Scores
    copies: tuple[Copy, ...]
    labels: LabelCheck
    whole: Split
    """The images of all splits."""
    sample: Split
    """The images that were searched for confounds."""
    seed: int = 0

    @property
    def stem(self) -> str:
        return "data-check" if self.data == "data" else f"data-check-{self.data}"

    @property
    def inputs(self) -> tuple[Path, ...]:
        return self.sample.read_from

    @property
    def views(self) -> list[ViewScore]:
        """Every view that was scored, with the confounds first."""
        return list(self.scores.views)

    @property
    def confounds(self) -> list[ViewScore]:
        """The views that give a class away, strongest first."""
        return [view for view in self.views if view.flagged]

    @property
    def untested(self) -> dict[str, str]:
        """What was left out, with the reason."""
        return self.scores.untested

    @property
    def summary(self) -> str:
        """What was found, on what evidence, what was not tested, and what to do next."""
        if not self.views:
            return f"No confound could be sought: {some(list(self.untested.values()))}."
        names, count = some([x.view for x in self.confounds or self.views], 8), self.scores.images
        found = (
            f"In {count:,} images, the class is given away by {names}"
            if self.confounds
            else f"In {count:,} images, no confound was found in {names}"
        )
        described = (view for view in self.confounds or self.views if view.description)
        first = min(described, key=lambda view: view.may_be_class, default=None)
        if unclear := [view.view for view in self.views if view.finding == "unclear"]:
            found += f"; too near the limit to tell: {some(unclear)}"
        told = [f"{found}; not tested: {self._untested()}.", first.description if first else ""]
        return " ".join(filter(None, [*told, self._advice()]))

    def _untested(self) -> str:
        reasons: dict[str, list[str]] = {}
        for what, why in self.untested.items():
            reasons.setdefault(why, []).append(what)
        listed = [f"{some(what, 4)} ({why})" for why, what in reasons.items()]
        return ", ".join(["cues away from the edge of the picture", *listed])

    def _advice(self) -> str:
        discover = "run `dgw-interp discover` to see what a model follows"
        if not self.confounds:
            return f"Next, {discover}."
        if all(view.may_be_class for view in self.confounds):
            return f"Judge from the examples whether it is the class itself, and {discover}."
        return f"Collect each class under the same conditions as the others, and {discover}."

    @property
    def copy_counts(self) -> dict[str, int]:
        """The images that repeat another; those in another split; the sets whose labels differ."""
        sets = [list(members) for _, members in groupby(self.copies, lambda copy: copy.set)]
        return {
            "repeats": len(self.copies) - len(sets),
            "across_splits": sum(one.split != each[0].split for each in sets for one in each),
            "sets_with_several_labels": sum(len({x.label for x in each}) > 1 for each in sets),
        }

    @property
    def copies_summary(self) -> str:
        """The copies in words."""
        repeats, across, mixed = self.copy_counts.values()
        if not repeats:
            return f"No copies or near copies were found among {self.images:,} images."
        told = f"Copies and near copies: {repeats:,} of {self.images:,} images."
        if across:
            told += f" Across splits, where they make scores too high: {across:,}."
        if mixed:
            told += f" Sets of copies whose labels differ: {mixed:,}."
        return f"{told} Look through the list, and keep one of each image that is repeated."

    def to_dict(self) -> dict[str, Any]:
        return {
            "data": self.data,
            "images": self.images,
            "images_tested": self.scores.images,
            "summary": self.summary,
            "confounds": [view.to_dict() for view in self.confounds],
            "views": self._rows(),
            "untested": self.untested,
            "copy_counts": self.copy_counts,
            "copies": [copy._asdict() for copy in self.copies],
            "labels": self.labels.to_dict(),
        }

    def _rows(self) -> list[dict[str, Any]]:
        return [view.to_dict() for view in self.views]

    def _names(self) -> set[str]:
        return {self.data, *self.sample.class_names, *(view.view for view in self.views)}

    def save(
        self, folder: str | Path, formats: str | Sequence[str] = ("png",), **options: Any
    ) -> list[Path]:
        """Write the figures with their JSON, and any copies and doubted labels as CSV."""
        written = super().save(folder, formats, **options)
        lists = {
            "likely wrong": self.labels.suspects,
            "may contradict a shortcut": self.labels.rare,
        }
        tables = {
            "copies": [copy._asdict() for copy in self.copies],
            "labels": [x._asdict() | {"finding": key} for key in lists for x in lists[key]],
        }
        for kind, rows in tables.items():
            path = Path(folder).expanduser() / f"{files.safe_name(self.stem)}-{kind}.csv"
            listed = [{key: row[key] for key in row if key != "row"} for row in rows]
            if rows:
                written.append(files.write(path, files.to_csv(listed), self.inputs))
            else:
                outputs.set_aside([path], self.inputs)
        return written

    def drawings(self) -> dict[str, Callable[["Figure"], object]]:
        doubted = self.labels.suspects or self.labels.rare
        more = {f"{self.stem}-labels": self.plot_labels} if doubted else {}
        return {self.stem: self.plot, **more}

    def plot_labels(self, ax: "Target" = None) -> Any:
        """The likely wrong labels, over the images that may only contradict a shortcut."""
        from dgw_interp.plots.confounds import DOUBTS, Example, draw_doubts

        def example(doubt: Doubt) -> Example:
            one, name = self.whole.take(np.array([doubt.row])), self.look.name
            words = f"{name(doubt.label)}\n→ {name(doubt.suggested)}?"
            return Example(one.images[0].transpose(1, 2, 0), words, float(one.aspects[0]))

        lists = self.labels.suspects, self.labels.rare
        wrong, rare = (([*map(example, doubts[:DOUBTS])], len(doubts)) for doubts in lists)
        return draw_doubts(ax, self.look, wrong, rare, f"Labels of {self.look.name(self.data)}")

    def plot(self, ax: "Target" = None) -> Any:
        from dgw_interp.plots.confounds import Bar, draw

        pictured = self.confounds or [view for view in self.views if view.difference]
        rng = np.random.default_rng(self.seed)
        bars = [
            Bar(self.look.name(view.view), view.strength, view.limit, view.finding)
            for view in self.views[:_BARS]
        ]
        strips = [self._strip(x, x.difference, rng) for x in pictured[:_STRIPS] if x.difference]
        more = f" The first {_BARS} views are drawn." * (len(self.views) > _BARS)
        title = f"What gives the class away in {self.look.name(self.data)}"
        return draw(ax, self.look, strips, bars, title, more, self.scores.images)

    def _strip(self, view: ViewScore, difference: Difference, rng: np.random.Generator) -> "Strip":
        from dgw_interp.plots.confounds import EXAMPLES, Strip

        order = rng.permutation(len(self.sample))
        order = np.array([*dict.fromkeys([*named(self.sample, self.look.examples), *order])])
        classes = np.array(self.sample.class_names, object)[self.sample.labels[order]]
        these, others = (
            [self._example(view, row) for row in order[np.isin(classes, side)][:EXAMPLES]]
            for side in (difference.classes, difference.others)
        )
        told = difference.told(self.look.name) + " It may be the class itself." * view.may_be_class
        return Strip(self.look.name(view.view), told, these, others)

    def _example(self, view: ViewScore, row: int) -> "Example":
        from dgw_interp.plots.confounds import Example

        one = self.sample.take(np.array([row]))
        label = self.look.name(one.class_names[one.labels[0]])
        tile = one.images[0].transpose(1, 2, 0)
        words = "\n".join(filter(None, [label, view.shown.get(row)]))
        return Example(tile, words, float(one.aspects[0]))

    def __repr__(self) -> str:
        return f"{self.summary}\n{self.copies_summary}\n{self.labels.summary}"
