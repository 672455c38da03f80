"""Which models are seeds of one method, and what a table calls each method and data set."""

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import chain, count
from pathlib import Path
from typing import Any, TypeVar

from dgw_interp.checkpoint.record import Record
from dgw_interp.config.data import IN_MEMORY, DataSpec
from dgw_interp.files import folders_apart
from dgw_interp.messages import note, some
from dgw_interp.models.base import Subject
from dgw_interp.study.spec.model import in_words

Item = TypeVar("Item")
_SEED = re.compile(r"(?i)(?<![a-z])seed[-_= ]?\d+")
_SAME_IMAGES = ("root", "image_root", "reading", "splits_of", "image_size", "encoding")
"""Options that a checkpoint may bring along, and that do not make another data set."""
_MOST_SETTINGS = 2


def grouped(items: Iterable[Item], key: Callable[[Item], Hashable]) -> dict[Any, list[Item]]:
    """The items by key, in the order in which the keys first occur."""
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return dict(groups)


def _differences(options: Sequence[Mapping[str, Any]]) -> list[list[str]]:
    """In words, each one's values of the options that are not the same in all."""
    keys = dict.fromkeys(key for each in options for key in each)
    varying = [key for key in keys if any(each.get(key) != options[0].get(key) for each in options)]
    return [
        [f"{key} = {in_words(each[key])}" for key in varying if key in each] for each in options
    ]


def data_names(recipes: Sequence[DataSpec]) -> list[str]:
    """Each set's usual name. Where two sets share one, it is joined by what tells them apart."""
    names = {}
    for name, same in grouped(recipes, lambda recipe: recipe.name).items():
        options = [{k: v for k, v in r.to_dict().items() if k not in _SAME_IMAGES} for r in same]
        paths = folders_apart([Path(each.pop("source")) for each in options])
        for recipe, parts, words in zip(same, paths, _differences(options), strict=True):
            names[recipe] = ", ".join(["/".join([*parts[:-1], name]), *words])
    return [names[recipe] for recipe in recipes]


def _trained(subject: Subject) -> Record | None:
    """Its record, if that tells how its weights were made. An imported or repaired one does not."""
    return subject.record if subject.record and subject.record.history else None


def _settings(subjects: Sequence[Subject]) -> dict[Subject, dict[str, Any]]:
    """All that seeds of one method share. Each may have its own draw of the data."""
    records = [subject.record for subject in subjects if subject.record]
    sets = data_names([replace(record.data, seed=0) for record in records])
    found = {}
    for subject, record, data in zip(subjects, records, sets, strict=True):
        settings = record.config.to_dict() | {"selection": record.rule, "path": subject.path}
        del settings["seed"]
        stopped = {} if record.finished else {"trained steps": record.trained_steps}
        content = f" {record.fingerprint[:8]}" if record.data.source == IN_MEMORY else ""
        found[subject] = settings | stopped | {"training data": data + content}
    return found


def _checkpoint_names(subjects: Sequence[Subject]) -> dict[Subject, str]:
    """For checkpoints whose methods have one label."""
    names: dict[Subject, str] = {}
    settings = _settings(subjects)
    methods = list(grouped(subjects, lambda subject: repr(settings[subject])).values())
    differences = _differences([settings[seeds[0]] for seeds in methods])
    for seeds, words in zip(methods, differences, strict=True):
        records = [subject.record for subject in seeds if subject.record]
        if len({record.config.seed for record in records}) < len(seeds):
            listed = some([subject.name for subject in seeds])
            note(f"{listed} have the same settings and repeat a seed, so each has its own row.")
        elif len(words) <= _MOST_SETTINGS:
            names |= dict.fromkeys(seeds, ", ".join([records[0].config.label, *words]))
        else:
            names |= dict.fromkeys(seeds, _unused(seeds[0].name, set(names.values())))
    return names


def method_names(subjects: Sequence[Subject]) -> list[str]:
    """The row of each model on one data set. Seeds of one method get the same name.

    Those are checkpoints whose settings differ only in the seed, and other models whose names
    differ only in a part such as `seed3`.
    """
    names: dict[Subject, str] = {}
    by_label = grouped(subjects, lambda s: record.config.label if (record := _trained(s)) else None)
    others = by_label.pop(None, [])
    for same in by_label.values():
        names |= _checkpoint_names(same)
    taken = set(names.values())
    patterns = grouped(others, lambda s: _SEED.sub("\0", s.name))
    for pattern, seeds in patterns.items():
        if len({subject.name for subject in seeds}) == len(seeds) > 1:
            bare = re.sub(r"[-_./ ]?\0", "", pattern).strip("-_./ ") or "model"
            names |= dict.fromkeys(seeds, _unused(bare, taken))
    return [names.get(subject) or _unused(subject.name, taken) for subject in subjects]


def _unused(name: str, taken: set[str]) -> str:
    numbered = (f"{name} ({number})" for number in count(2))
    taken.add(name := next(each for each in chain([name], numbered) if each not in taken))
    return name
