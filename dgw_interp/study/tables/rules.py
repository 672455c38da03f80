"""How tables and captions name the rule that chose a run's step."""

from collections.abc import Collection, Iterable

from dgw_interp.config.selection import rule_named
from dgw_interp.study.stored import Kept

ORACLE = "Oracle: the best test value of any evaluation, so it is chosen on test data."

Choice = tuple[str, str]
"""A run's `selection`, and the exact rule that it stood for."""


def labels(choices: Collection[Choice]) -> dict[str, str]:
    """By rule. Each has the name of its setting, unless that stood for two of these rules."""
    found = {}
    for selection, rule in choices:
        shared = any(other != rule and setting == selection for setting, other in choices)
        found[rule] = rule_named(rule if shared else selection).label
    if len(set(found.values())) < len(found):
        return {rule: rule_named(rule).label for rule in found}
    return found


def note(rule: str, label: str) -> str:
    """What a rule does, under the label that a table gives it."""
    about = rule_named(rule)
    if label != about.label and about.note.startswith(about.label.capitalize()):
        return label.capitalize() + about.note[len(about.label) :]
    return about.note


def described(runs: Iterable[Kept]) -> str:
    """The rules of some runs, in a few words."""
    choices = dict.fromkeys((kept.selection, kept.rule) for kept in runs)
    return " or ".join(labels(choices).values())
