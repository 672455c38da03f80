"""A table's other columns, and bias labels, as views."""

import re

import numpy as np
import pandas

from dgw_interp.data import Split
from dgw_interp.views.measures import Measure, View, categories

_FEW_VALUES = 20
_LABEL_WORDS = {"label", "labels", "class", "classes", "target", "category", "y"}


def column_views(split: Split) -> tuple[list[View], dict[str, str]]:
    """A view for each column that can be a confound, and why each other one is left out."""
    columns = dict(split.columns)
    columns |= {key: np.array(one.names)[one.values] for key, one in split.attributes.items()}
    views, left_out = [], {}
    for key, cells in columns.items():
        name, values = f"column {key}", np.asarray(cells, str)
        numbers = pandas.to_numeric(values.astype(object), errors="coerce").astype(float)
        known = np.isfinite(numbers)
        numeric = known.any() and len(set(values[~known])) <= 2  # Such as "" and "NA".
        declared = key in split.attributes
        if not declared and _is_label(key, values, split):
            left_out[name] = "it restates the label"
        elif not declared and _is_id(key, values, numbers if numeric else None):
            left_out[name] = "it is an id"
        else:
            graded = numeric and len(set(numbers[known])) > _FEW_VALUES
            caution = "" if declared else _caution(values, split.labels)
            measures = _graded(key, numbers) if graded else _levels(key, values)
            views.append(View(name, measures, shown=values.tolist(), caution=caution))
    return views, left_out


def _words(name: str) -> list[str]:
    return re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())


def _decides(first: np.ndarray, second: np.ndarray) -> bool:
    """Whether each value of `first` goes with just one value of `second`."""
    return len(set(zip(first, second, strict=True))) == len(set(first))


def _is_label(key: str, values: np.ndarray, split: Split) -> bool:
    """A hospital can match the classes exactly too, so the name or the values must also say so."""
    if not (_decides(values, split.labels) or _decides(split.labels, values)):
        return False
    classes = [name.lower() for name in split.class_names]
    if _LABEL_WORDS & set(_words(key)) or key.lower().removeprefix("is_") in classes:
        return True
    pairs = set(zip(values, split.labels, strict=True))
    return all(
        not classes[label].isdecimal() and _words(classes[label]) == _words(value)
        for value, label in pairs
    )


def _is_id(key: str, values: np.ndarray, numbers: np.ndarray | None) -> bool:
    count = len(set(values))
    if count <= _FEW_VALUES:
        return False
    if _words(key)[-1:] == ["id"]:
        return count > len(values) / 10
    if numbers is None:
        return count > len(values) / 2
    return count == len(values) and bool((numbers % 1 == 0).all())


def _caution(values: np.ndarray, labels: np.ndarray) -> str:
    if _decides(values, labels) and len(set(values)) <= len(values) / 2:
        return (
            "Each value occurs in one class only, so the column may be the label under another "
            "name, a finer label or an id."
        )
    if _decides(labels, values):
        return "Each class has one value only, so the column may be a coarser label."
    return ""


def _levels(key: str, values: np.ndarray) -> list[Measure]:
    cells = [value or "(empty)" for value in values.tolist()]
    return categories(cells, f"have {key} = {{}}", f"do not have {key} = {{}}")


def _graded(key: str, numbers: np.ndarray) -> list[Measure]:
    known, literal = np.isfinite(numbers), key.replace("{", "{{").replace("}", "}}")
    # Missing numbers take the least value, so that all that is said of the high side is true.
    filled = np.where(known, numbers, numbers[known].min())
    low = f"have {literal} at most {{}}" + ("" if known.all() else " or missing")
    return [
        Measure(filled, low, f"have {literal} over {{}}"),
        Measure(known, f"have no {key}", f"have a value for {key}", 0.05),
    ]
