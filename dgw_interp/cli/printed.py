"""What the command of each analysis prints for people."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from rich.console import RenderableType

from dgw_interp.cli.reply import left_aligned, percent, table

if TYPE_CHECKING:
    from dgw_interp.analysis.features.cka import CKA
    from dgw_interp.analysis.features.embedding import Embedding
    from dgw_interp.analysis.features.swap_result import Swap
    from dgw_interp.analysis.field.result import FieldComparison
    from dgw_interp.analysis.maps.attribution_result import Attribution
    from dgw_interp.analysis.maps.masks import Masks
    from dgw_interp.analysis.result import Result
    from dgw_interp.analysis.scores.calibration import Calibration
    from dgw_interp.analysis.scores.evaluation import Evaluation
    from dgw_interp.analysis.scores.ranking import Ranking
    from dgw_interp.stats.intervals import Estimate

Printed = Iterator[RenderableType]
_ROWS, _SHIFTS = 12, 4


def _score(value: float | None) -> str:
    return "-" if value is None or math.isnan(value) else f"{value:.3f}"


def _eval(results: Sequence["Evaluation"]) -> Printed:
    header = ["Model", "Data", "All", "Aligned", "Conflicting", "Group mean", "Worst group"]
    scored = [one for x in results for one in (x, x.field and x.field.evaluation) if one]
    rows = [
        [by.origin.label, by.origin.data + (name and f", by {name}")]
        + [percent(score) for score in by.scores.values()]
        for result in scored
        for name, by in (result.attributes or {"": result}).items()
    ]
    yield table(header, rows, "Accuracy (%)")
    weighted = [
        f"{percent(by.train_weighted_accuracy)} for {by.origin.label}" + (name and f", by {name}")
        for result in results
        for name, by in (result.attributes or {"": result}).items()
        if by.train_weighted_accuracy is not None
    ]
    if weighted:
        yield f"With groups weighted as in the training split: {'; '.join(weighted)}."
    for result in scored:
        yield from _detection(result)
    for result in results:
        yield from _field(result.field) if result.field else ()


def _estimate(found: "Estimate | None") -> str:
    if found is None:
        return "-"
    return f"{100 * found.value:z.1f} ({100 * found.low:z.0f} to {100 * found.high:z.0f})"


def _detection(result: "Evaluation") -> Printed:
    """The rows of all groups if they are few, or else the least sensitive classes."""
    found = list(result.detection)
    if len(found) > _ROWS:
        found = [row for row in found if row.group is None]
    if len(found) > _ROWS:
        found = sorted(found, key=lambda row: row.sensitivity.value if row.sensitivity else 1)
    rows = [
        [
            row.label + (f", {row.attribute} = {row.group}" if row.attribute else ""),
            *(f"{count:,}" for count in (row.positives, row.negatives)),
            *map(_estimate, row[-4:]),
        ]
        for row in found[:_ROWS]
    ]
    title = f"{result.origin.label} on {result.origin.data}: each class against the rest"
    title += " (%, with 95% intervals)"
    if result.threshold not in (None, 0.5):
        title += (
            f". {result.class_names[1]} is predicted from a probability of {result.threshold:g}"
        )
    header = ["Class", "Positive", "Negative", "Sensitivity", "Specificity", "ROC area"]
    if rows:
        yield table([*header, "Average precision"], rows, title)
    if len(rows) < len(result.detection):
        yield f"{len(rows)} of {len(result.detection):,} rows are shown. The JSON has them all.\n"


def _field(field: "FieldComparison") -> Printed:
    title = f"{field.origin.label} in the field: "
    if field.labelled:
        classes = [one for one in field.drops if one.kind == "class"][:_ROWS]
        rows = [["All", *map(_estimate, (field.expected, field.accuracy, field.drop)), ""]]
        rows += [
            [one.where, *map(_estimate, (one.before, one.after, one.drop)), one.mistaken_for or ""]
            for one in classes + [one for one in field.drops if one.kind != "class"][:_SHIFTS]
        ]
        header = ["Images", "Test", "Field", "Drop", "Mistaken for"]
        title += "accuracy (%), against test images with the same mix of classes"
    else:
        rows = [[one.words, *map(_estimate, one[1:])] for one in field.predicted[:_ROWS]]
        header = ["Prediction", "Test", "Field", "Change"]
        title += "the share of each prediction (%)"
    yield table(header, rows, title)
    yield field.summary
    if others := field.shifts[1 : 1 + _SHIFTS]:
        yield "\nOther shifts:"
        yield from (f"  {shift.view}: {shift.headline}" for shift in others)
    yield ""


def _calibration(results: Sequence["Calibration"]) -> Printed:
    header = ["Images", "T", "Accuracy", "ECE", "95% interval", "Pooled ECE", "NLL", "Brier"]
    for result in results:
        rows = [
            [
                subset,
                f"{temperature:.4g}",
                percent(part.scores["accuracy"]),
                f"{100 * part.scores['ece']:.2f}",
                " to ".join(map(percent, part.intervals.get("ece") or ())) or "-",
                f"{100 * part.scores['ece_pooled']:.2f}",
                _score(part.scores["nll"]),
                _score(part.scores["brier"]),
            ]
            for temperature, parts in ((1, result.raw), (result.temperature, result.scaled))
            for subset, part in parts.items()
        ]
        yield table(header, rows, f"{result.origin.label} on {result.origin.data}")
    yield (
        "Accuracy and ECEs are percentages. ECE is top-label; pooled ECE is the one to set beside "
        "the DGW paper's. A T other than 1 is fitted on validation data."
    )


def _embed(results: Sequence["Embedding"]) -> Printed:
    scored = ["k-means, features", "k-means, 2-D", "Predictions", "Chance, features"]
    rows = [
        [result.origin.label, name, kind]
        + [_score(value) for value in (*scores.values(), result.chance_of(name, kind))]
        for result in results
        for name, kinds in result.scores.items()
        for kind, scores in kinds.items()
    ]
    yield table(["Model", "Branch", "Labels", *scored], rows, "V-scores")


def _cka(results: Sequence["CKA"]) -> Printed:
    def row(result: "CKA") -> list[str]:
        defined = [value for value in result.matrix.flat if not math.isnan(value)]
        values = [sum(defined) / len(defined) if defined else None, result.matrix[-1, -1]]
        size = f"{len(result.rows)} x {len(result.columns)}"
        return [result.first.label, result.second.label, size, *map(_score, values)]

    yield table(["Rows", "Columns", "Layers", "Mean", "Last layers"], map(row, results), "CKA")


def _masks(results: Sequence["Masks"]) -> Printed:
    from dgw_interp.analysis.maps.masks import MAP_NAMES

    for result in results:
        yield f"{result.origin.label} on {result.origin.data}. {result.note}\n"
        for branch in result.maps:
            rows = []
            for check, found in result.checks.items():
                finding, margin = found[branch], "-"
                if finding.interval:
                    low, high = finding.interval
                    margin = f"{finding.margin:z.2f} ({low:z.2f} to {high:z.2f})"
                rows.append([check, finding.outcome, margin, finding.summary])
            title = f"{MAP_NAMES[branch]}. {result.checks.verdict(branch)[1]}"
            header = ["Check", "Outcome", "Margin (95%)", "Finding"]
            yield left_aligned(table(header, rows, title), 1, 3)


def _attribute(results: Sequence["Attribution"]) -> Printed:
    from dgw_interp.analysis.maps.attribution import METHODS

    for result in results:
        rows = [
            [METHODS[name], head, *(found[head].outcome for found in method.checks.values())]
            for name, method in result.methods.items()
            for head in method.maps
        ]
        checks = map(str.capitalize, next(iter(result.methods.values())).checks)
        title = f"{result.origin.label} on {result.origin.sample}"
        yield table(["Method", "Branch", *checks], rows, title)
        yield from result.remarks()


def _swap(results: Sequence["Swap"]) -> Printed:
    for result in results:
        rows = [[kind, *map(percent, heads.values())] for kind, heads in result.accuracies.items()]
        yield table(["Features", "Intrinsic head, %", "Bias head, %"], rows, result.origin.label)
        yield result.summary


def _rank(results: Sequence["Ranking"]) -> Printed:
    for result in results:
        top = [row | {"weight": f"{row['weight']:.4f}"} for row in result.rows(10)]
        header, rows = [name.capitalize() for name in top[0]], [list(row.values()) for row in top]
        yield table(header, rows, result.origin.label)
        yield result.summary


PRINTED: dict[str, Callable[[Sequence[Any]], Printed]] = {
    "eval": _eval,
    "calibration": _calibration,
    "embed": _embed,
    "cka": _cka,
    "masks": _masks,
    "attribute": _attribute,
    "swap": _swap,
    "rank": _rank,
}


def single_values(results: Sequence["Result"], title: str) -> Printed:
    """For any other analysis, a table of the single numbers and words in its JSON."""
    rows = [
        {
            key: f"{value:.4g}" if isinstance(value, float) else value
            for key, value in result.to_dict().items()
            if isinstance(value, int | float | str)
            and key not in ("path", "preprocessing", "precision")
        }
        for result in results
    ]
    header = list(dict.fromkeys(key for row in rows for key in row))
    yield table(header, [[row.get(key, "-") for key in header] for row in rows], title)
