"""A study's figures: each is an analysis of finished runs, and says which runs those were."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

from dgw_interp.analysis.calibration import CalibrationPanels, calibration
from dgw_interp.analysis.cka import cka_panels
from dgw_interp.analysis.embedding import EmbeddingPanels, embed
from dgw_interp.analysis.masks import masks
from dgw_interp.analysis.ranking import rank
from dgw_interp.analysis.result import Result
from dgw_interp.analysis.swapping import swap
from dgw_interp.data import Dataset, Split
from dgw_interp.plots import style
from dgw_interp.study.figures.curves import Curves
from dgw_interp.study.finished import Finished, rule_of
from dgw_interp.study.spec.model import Figure, Point
from dgw_interp.study.tables.layout import RULES
from dgw_interp.subject.base import Subject

if TYPE_CHECKING:
    from matplotlib.figure import Figure as Canvas


@dataclass(frozen=True)
class _Inputs:
    subjects: Sequence[Subject]
    dataset: Dataset
    part: str
    split: Split
    """The images of `part`, within the limit."""
    limit: int | None


def _masks(given: _Inputs, **options: Any) -> Result:
    return masks(given.subjects[0], given.split, **options)


def _embed(given: _Inputs, by: str | None = None, **options: Any) -> Result:
    branch = options.pop("branch", None)
    results = [
        embed(each, given.split, branch=branch if branch in each.branches else None, **options)
        for each in given.subjects
    ]
    return EmbeddingPanels(results, branch=branch, by=by)


def _cka(given: _Inputs, **options: Any) -> Result:
    return cka_panels(given.subjects[0], given.subjects[1:], given.split, **options)


def _calibration(given: _Inputs, subset: str = "all", **options: Any) -> Result:
    validation = given.dataset.validation.sample(given.limit)
    options["validation"] = validation if len(validation) else None
    results = [calibration(subject, given.split, **options) for subject in given.subjects]
    return CalibrationPanels(results, subset=subset)


def _swap(given: _Inputs, **options: Any) -> Result:
    return swap(given.subjects[0], given.split, train=given.dataset.train, **options)


def _rank(given: _Inputs, **options: Any) -> Result:
    return rank(given.subjects[0], given.dataset, split=given.part, limit=given.limit, **options)


_ANALYSES: dict[str, Callable[..., Result]] = {
    "masks": _masks,
    "embed": _embed,
    "cka": _cka,
    "calibration": _calibration,
    "swap": _swap,
    "rank": _rank,
}


@dataclass(frozen=True, eq=False, repr=False)
class Picture(Result):
    """An analysis under the study's name for it, with its runs in its caption and its JSON."""

    result: Result
    name: str
    caption: str
    runs: Sequence[dict[str, Any]]

    @property
    def stem(self) -> str:
        return self.name

    def to_dict(self) -> dict[str, Any]:
        return {"caption": self.caption, "runs": self.runs} | self.result.record()

    def plot(self, ax: "style.Target" = None) -> Any:
        return self.result.plot(ax)

    def drawings(self) -> dict[str, Callable[["Canvas"], object]]:
        drawings = list(self.result.drawings().values())
        layouts = getattr(self.result, "layouts", None)
        ends = [f"-by-{by}" for by in layouts] if layouts else []
        ends = ends or [f"-{number}" for number in range(1, len(drawings) + 1)]
        return {
            self.name + end * (len(drawings) > 1): partial(self._captioned, draw)
            for end, draw in zip(ends, drawings, strict=True)
        }

    def _captioned(self, draw: Callable[["Canvas"], object], canvas: "Canvas") -> None:
        draw(canvas)
        own = canvas.get_supxlabel()
        style.caption(canvas, self.caption)
        added = canvas.get_supxlabel()
        for label in canvas.texts:
            if label.get_text() == added:
                label.set_text(f"{own}\n{added}" if own else added)


def _provenance(points: Sequence[Point], finished: Finished) -> str:
    def about(point: Point) -> str:
        record = finished.records[point]
        return (
            f"{finished.plan.labels[point.run]} ({record.config.encoder}), step {record.step:,} "
            f"of {record.trained_steps:,}, {RULES[rule_of(record)]}"
        )

    return f"Seed {points[0].seed}: {'; '.join(map(about, points))}."


def _curves(figure: Figure, points: Sequence[Point], finished: Finished) -> tuple[Result, str]:
    plan, done = finished.plan, [point for point in points if point in finished.records]
    curves = Curves(
        data=plan.study.data[points[0].data].label,
        records={run: [finished.records[p] for p in done if p.run == run] for run in figure.runs},
        labels=plan.labels,
        metrics=figure.options.get("metrics", ("accuracy",)),
        split=figure.options.get("split", "test"),
    )
    lacking = [f"{plan.labels[p.run]} seed {p.seed}" for p in points if p not in done]
    return curves, f"Not done, and left out: {', '.join(lacking)}." if lacking else ""


def picture(
    figure: Figure, stem: str, points: Sequence[Point], finished: Finished, limit: int | None
) -> Picture | None:
    """One picture of `figure` on at most `limit` images, or None if its runs are not done."""
    done = [point for point in points if point in finished.records]
    if not done or (len(done) < len(points) and figure.kind != "curves"):
        return None
    if figure.kind == "curves":
        result, note = _curves(figure, points, finished)
    else:
        options = figure.options
        limit = min(filter(None, (limit, options.pop("limit", None))), default=None)
        part = options.pop("split", "train" if figure.kind == "rank" else "test")
        dataset, path = finished.dataset(points[0]), options.pop("path", None)
        subjects = [finished.subject(point, path) for point in points]
        given = _Inputs(subjects, dataset, part, dataset.split(part).sample(limit), limit)
        result = _ANALYSES[figure.kind](given, **options)
        note = _provenance(points, finished)
    caption = f"{figure.caption} {note}".strip()
    return Picture(result, stem, caption, [finished.describe(point) for point in done])
