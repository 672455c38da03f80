"""A study's figures: each is an analysis of finished runs, and says which runs those were."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

from dgw_interp.analysis.registry import analysis
from dgw_interp.analysis.result import Result
from dgw_interp.plots import style
from dgw_interp.study.figures.curves import Curves
from dgw_interp.study.finished import Finished, rule_of
from dgw_interp.study.spec.model import Figure, Point
from dgw_interp.study.tables.layout import RULES

if TYPE_CHECKING:
    from matplotlib.figure import Figure as Canvas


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
        style.add_caption(canvas, self.caption)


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
        entry, options = analysis(figure.kind), figure.options
        limit = min(filter(None, (limit, options.pop("limit", None))), default=None)
        part = options.pop("split", entry.split)
        dataset, path = finished.dataset(points[0]), options.pop("path", None)
        subjects = [finished.subject(point, path) for point in points]
        options |= {"dataset": dataset, "part": part, "limit": limit}
        result = entry.figure(subjects, dataset.split(part), **options)
        note = _provenance(points, finished)
    caption = f"{figure.caption} {note}".strip()
    return Picture(result, stem, caption, [finished.describe(point) for point in done])
