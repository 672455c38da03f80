"""Holding a model to its limits. Evidence that is missing never lets it pass."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from dgw_interp.auditing.answers import Answers, Paired
from dgw_interp.auditing.gate import baseline as baselines
from dgw_interp.auditing.gate.limits import Check, Limits
from dgw_interp.auditing.groupings import Grouping
from dgw_interp.auditing.model import ModelAudit
from dgw_interp.auditing.sources import Source
from dgw_interp.auditing.verdict.evidence import Evidence, of_table
from dgw_interp.auditing.verdict.rules import MIN_SKILL, decide
from dgw_interp.errors import DGWError
from dgw_interp.messages import some
from dgw_interp.stats.groups import Groups

_MOST_REASONS = 10
_UNSEEN = "Audit images that it was not trained on, or pass --split all if it has seen none."


def refuse_early(limits: Limits, sources: Sequence[Source]) -> None:
    """Raise what is known before any model runs."""
    for source in sources:
        if limits.min_worst_group is not None and not source.split.attributes:
            raise DGWError(
                f"--min-worst-group cannot be measured: {source.split.name} has no bias labels. "
                "Name them with --bias-column. `dgw-interp discover` writes a table of such "
                "labels for the cues that it finds."
            )


def checks(
    model: ModelAudit, limits: Limits, baseline: baselines.Baseline | None
) -> Iterator[Check]:
    """The outcome of each limit that is set."""
    if limits.fail_on:
        yield _verdict(model, limits.fail_on)
    if limits.min_accuracy is not None:
        yield _accuracy(model, model.answers, limits.min_accuracy)
        if model.field_answers:
            yield _accuracy(model, model.field_answers, limits.min_accuracy)
    if limits.min_worst_group is not None:
        yield _worst_group(model, model.answers, limits.min_worst_group)
        if model.field_answers:
            yield _worst_group(model, model.field_answers, limits.min_worst_group)
    if baseline:
        yield from _against(model, baseline)


def _check(model: ModelAudit, limit: str, *, failed: bool, said: str, lack: str | None) -> Check:
    """A failure stands whatever evidence is lacking, and a pass does not."""
    name = model.origin.subject
    if lack and not failed:
        return Check(limit, "not measured", f"{name}: {limit} cannot be measured: {lack}")
    return Check(limit, "failed" if failed else "passed", f"{name}: {said}")


def _seen(model: ModelAudit) -> str | None:
    return model.seen and f"the images may not be new to it. {model.seen} {_UNSEEN}"


def _verdict(model: ModelAudit, listed: Sequence[str]) -> Check:
    verdict = model.verdict
    lack = _blind(model) if "shortcut" in listed else None
    failed = verdict.outcome in listed
    said = f"the verdict is {verdict.outcome}, which --fail-on {'' if failed else 'does not '}list"
    said += f"{'s' * failed}. {verdict.title}."
    return _check(model, "--fail-on", failed=failed, said=said, lack=lack)


def _blind(model: ModelAudit) -> str | None:
    """Why a shortcut could have gone unseen."""
    for name, finding in model.attributes.items():
        if finding.verdict.outcome == "inconclusive" and not _can_show(finding.evidence):
            return _seen(model) or (
                f"nothing here could have shown a shortcut on “{name}”. Add images of each class "
                "with each of its values."
            )
    if not (model.attributes or model.found_otherwise):
        return (
            "nothing here could have shown a shortcut. That takes bias labels, or discover, which "
            f"did not run. {model.left_out.get('discover', '')}"
        )
    if model.evidence.skill < MIN_SKILL:
        return (
            "it does little better than guessing, so its answers show nothing. Check its classes "
            "and preprocessing."
        )
    if model.discovery and (names := model.discovery.search.survey.not_loaded):
        return (
            f"the search was cut short, since {some(names)} could not be loaded. Download what "
            "is missing, or choose to do without it with --backbone none or --words none."
        )
    return _seen(model)


def _can_show(evidence: Evidence) -> bool:
    """Whether these images would have exposed a model that loses half where the bias disagrees."""
    if evidence.groups is None or evidence.pairs is None:
        return False
    if evidence.repainting:
        return evidence.repainting.flip_rate.images >= baselines.FEWEST
    sizes, names = evidence.groups.sizes, (evidence.class_names, evidence.bias_names)
    pairs = evidence.pairs
    if not pairs.any():  # In balanced data, any pairing will do.
        pairs = np.arange(len(sizes))[:, None] % sizes.shape[1] == np.arange(sizes.shape[1])
    follower = Groups(sizes * np.where(pairs, 1, 0.5), sizes)
    imagined = of_table(follower, pairs, *names, accuracy=evidence.accuracy, skill=1)
    return not evidence.seen and decide(imagined).outcome == "shortcut"


def images_needed(limit: float) -> int:
    """So many that a model below the limit gets them all right less than one time in twenty."""
    return math.ceil(math.log(0.05) / math.log(min(limit, 0.99))) if limit else 1


def _too_few(count: float, limit: float, where: str) -> str | None:
    if count >= (needed := images_needed(limit)):
        return None
    return (
        f"a limit of {limit:g} takes {needed:,} independent images, and {where} count as "
        f"{math.floor(count):,}. Add images."
    )


def _compared(value: float, limit: float, flag: str) -> str:
    """With as many digits as it takes to tell the two apart."""
    digits = next((n for n in range(3, 9) if round(value, n) != round(limit, n)), 3)
    return f"{value:.{digits}f}, {'below' if value < limit else 'which meets'} {flag} {limit:g}."


def _accuracy(model: ModelAudit, answers: Answers, limit: float) -> Check:
    value, rows = float(answers.right.mean()), np.ones_like(answers.right)
    in_field, flag = answers is model.field_answers, "--min-accuracy"
    images = f"{len(rows):,} {'field ' * in_field}images"
    return _check(
        model,
        flag,
        failed=value < limit,
        said=f"accuracy on {images} is {_compared(value, limit, flag)}",
        lack=(None if in_field else _seen(model))
        or _too_few(answers.independent(rows), limit, f"the {images}"),
    )


def _worst_group(model: ModelAudit, answers: Answers, limit: float) -> Check:
    """In the field, the groups are the classes that occur there."""
    in_field, flag = answers is model.field_answers, "--min-worst-group"
    groupings = [each for each in answers.groupings if in_field or each.kind == "labels"]
    groups = [
        (float(answers.right[rows].mean()), -int(rows.sum()), answers.independent(rows), group.name)
        for grouping in groupings
        for group, rows in grouping.filled()
    ]
    value, images, _, name = min(groups)
    *_, count, smallest = min(groups, key=lambda group: group[2])
    absent = [group for each in groupings if not in_field for group in _absent(each)]
    lack = f"there are no {some(absent, 3)}. Add such images." if absent else None
    where = " in the field" * in_field
    said = f"accuracy on the worst group{where}, the {-images:,} {name}, is "
    return _check(
        model,
        flag,
        failed=value < limit,
        said=said + _compared(value, limit, flag),
        lack=(None if in_field else _seen(model) or lack)
        or _too_few(count, limit, f"the {smallest}{where}"),
    )


def _absent(grouping: Grouping) -> list[str]:
    """The empty groups that cannot be passed over.

    Those are the groups that occur in training, and those of a class that has only one value here.
    """
    sizes = grouping.sizes
    values = {group.label: 0 for group in grouping.groups}
    for group, size in zip(grouping.groups, sizes, strict=True):
        values[group.label] += bool(size)
    if len(values) == len(grouping.groups):
        return [f"images with a second value of {grouping.about}"]
    return [
        group.name
        for group, size in zip(grouping.groups, sizes, strict=True)
        if not size and (group.in_training or values[group.label] <= 1)
    ]


def _against(model: ModelAudit, baseline: baselines.Baseline) -> Iterator[Check]:
    flag = "--baseline"
    if lack := baselines.obstacle(model.answers, baseline):
        yield _check(model, flag, failed=False, said="", lack=lack)
        return
    paired = Paired.of([model.answers, baseline.answers])
    losses = baselines.losses(paired)
    if found := losses.counted:
        more = f"{len(found) - _MOST_REASONS:,} more groups fell behind the baseline."
        for said in found[:_MOST_REASONS] + [more] * (len(found) > _MOST_REASONS):
            yield _check(model, flag, failed=True, said=said, lack=None)
    else:
        said = "no loss against the baseline was shown, overall or in any group."
        if excused := losses.excused:
            said = f"its worst group gained on the baseline, which excuses that {excused[0]}"
            said += f" {len(excused) - 1} more such groups fell." * (len(excused) > 1)
        if small := baselines.small_groups(paired):
            said += f" Too few images to show much: {some(small, 3)}."
        lack = _seen(model) or baselines.too_few_against(paired)
        yield _check(model, flag, failed=False, said=said, lack=lack)
