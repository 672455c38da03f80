"""The checks that tie a map to the model: use, deletion and randomisation."""

import copy
from dataclasses import replace

import numpy as np
import torch
from torch import nn

from dgw_interp.analysis.maps.checks.finding import (
    Finding,
    Trial,
    background,
    class_scores,
    judge,
    not_applicable,
)
from dgw_interp.models.base import Subject
from dgw_interp.models.trained import BackboneSubject
from dgw_interp.nn.backbones import Backbone
from dgw_interp.stats import maps as statistics
from dgw_interp.stats.intervals import rate

MIN_CHANGED = 0.01
MIN_MATCH = 0.5
DELETED = (0.02, 0.05, 0.1, 0.2, 0.4)
"""The shares of the cells that deletion removes."""
MIN_FASTER = 0.1
REDRAWS = (10, 30)
"""The fewest and the most. A hard gate is often all or nothing, so it needs many."""
MIN_LOST = 0.5


def _logits(subject: Subject, branch: str, images: np.ndarray) -> np.ndarray:
    return subject.output("logits", images, branch)


def use(trial: Trial, branch: str) -> Finding:
    """Do the predictions of the branch's head change when attention is made uniform?"""
    subject, images = trial.subject, trial.split.images
    if not trial.attention:
        return not_applicable("the model does not read this map, so it cannot be made uniform")
    before, again = (_logits(subject, branch, images).argmax(axis=1) for _ in range(2))
    with subject.uniform_attention():
        changed = _logits(subject, branch, images).argmax(axis=1) != before
    control = float((again != before).mean())
    low, high = rate(changed, groups=trial.split.group_ids).interval
    interval = (low - control, high - control)
    evidence = f"uniform attention changes {changed.mean():.1%} of its head's predictions"
    if subject.path == "direct" and not changed.any():
        interval, evidence = (0.0, 0.0), "predictions on the direct path skip the workspace"
    used = judge(
        changed - control,
        interval=interval,
        needed=MIN_CHANGED,
        claim=("Is used by the prediction", "Is not used by the prediction"),
        evidence=evidence,
        value=float(changed.mean()),
        control=control,
    )
    if trial.cells is None:
        return used
    # An outline is used only through the cells that it stands for.
    cells = trial.cells[branch][:, 0]
    alike = statistics.correlation(
        statistics.pool(trial.maps[branch][:, 0], cells.shape[1:]), cells
    )
    match = judge(
        alike,
        groups=trial.split.group_ids,
        needed=MIN_MATCH,
        claim=("Matches the cells that are read", "Does not match the cells that are read"),
        evidence=f"r = {alike.mean():z.2f}",
        value=float(alike.mean()),
    )
    worse = min(used, match, key=lambda one: ("fail", "inconclusive", "pass").index(one.outcome))
    return replace(worse, summary=f"{used.summary} {match.summary}", parts={"cells": match})


def deletion(trial: Trial, branch: str) -> Finding:
    """Does removing the map's top cells lower its head's logit faster than random cells do?"""
    subject, split, maps = trial.subject, trial.split, trial.maps[branch]
    rng, cells = trial.rng("deletion"), maps[0, 0].size
    # An outline loses whole cells, cut to its edge. Scattered pixels would act as noise.
    maps = maps.round() if trial.cells else maps
    counts = sorted({max(1, round(share * cells)) for share in DELETED})
    # Blanking a colour would blank the shape too, so such a bias is repainted instead.
    repaint = split.repaint if branch == "bias" and "bias" not in split.regions else None
    blank = background(split.images)

    def falls(index: np.ndarray, rankings: list[np.ndarray]) -> list[np.ndarray]:
        """For each ranking of the cells, each image's mean fall in its predicted class's logit."""
        images, filler = split.source[index], blank
        if repaint and split.bias is not None:
            values = len(split.bias_names)
            other = (split.bias[index] + rng.integers(1, values, len(index))) % values
            filler = repaint(index, other)
        start = class_scores(_logits(subject, branch, images))
        predicted = np.arange(len(index)), start.argmax(axis=1)
        # A backbone is slow, so there each image takes one of the counts, which has the same mean.
        turns = np.resize(counts, len(index)).reshape(-1, 1, 1, 1)
        removals = [turns] if isinstance(subject, BackboneSubject) else counts
        found = []
        for ranking in rankings:
            flat = ranking.reshape(len(index), -1)
            ties = statistics.enlarge(rng.random((len(index), *trial.grid(branch))), maps.shape[2:])
            ranks = np.lexsort((ties.reshape(flat.shape), -flat)).argsort(axis=1)
            ranks = statistics.enlarge(ranks.reshape(ranking.shape), images.shape[2:])[:, None]
            left = [
                class_scores(_logits(subject, branch, np.where(ranks < count, filler, images)))
                for count in removals
            ]
            found.append((start - np.mean(left, axis=0, dtype=np.float64))[predicted])
        return found

    choosing, scored = trial.divide(branch, trial.sample)
    by_slot = falls(choosing, list(maps[choosing].swapaxes(0, 1))) if len(choosing) else []
    slot, number = trial.best_slot(branch, lambda slot: by_slot[slot].mean())
    top, random = falls(scored, [maps[scored, slot], np.zeros_like(maps[scored, slot])])
    value, control = float(top.mean()), float(random.mean())
    action = "repainting" if repaint else "removing"
    return judge(
        top - random,
        groups=trial.groups(scored),
        needed=MIN_FASTER * abs(control),
        claim=("Marks cells that matter", "Marks cells that matter little more than random ones"),
        evidence=f"{action} them lowers the logit by {value:z.2f}, random cells by {control:z.2f}",
        value=value,
        control=control,
        slot=number,
    )


def randomisation(trial: Trial) -> dict[str, Finding]:
    """Does the map change when the weights are redrawn?

    Each redraw gets its own images, so the interval over redraws covers both sources of noise.
    """
    subject = trial.subject
    try:
        twin = copy.deepcopy(subject, {id(subject.record): subject.record})
    except (TypeError, RuntimeError, copy.Error) as error:
        reason = f"{subject.name} cannot be copied to redraw its weights ({str(error)[:80]})"
        return dict.fromkeys(trial.maps, not_applicable(reason))
    rng = trial.rng("randomisation")
    order = rng.permutation(trial.independent)[: trial.sample]
    scores: dict[str, list[tuple[float, float]]] = {branch: [] for branch in trial.maps}
    for index in np.array_split(order, int(np.clip(len(order) // 10, *REDRAWS))):
        redraw(twin.module.cpu(), int(rng.integers(2**63)))
        after = trial.mapper(twin.to(subject.device), trial.split.source[index])
        for branch, maps in trial.maps.items():
            if not np.isfinite(after[branch]).all():
                return dict.fromkeys(trial.maps, not_applicable("redrawn weights give NaN maps"))
            before = maps[index]
            scores[branch].append((_likeness(before, after[branch]), _likeness(before, before)))
    findings = {}
    for branch, pairs in scores.items():
        redrawn, kept = np.transpose(pairs)
        value, control = float(redrawn.mean()), float(kept.mean())
        findings[branch] = judge(
            kept - redrawn,
            needed=MIN_LOST,
            claim=("Depends on the learned weights", "Depends little on the learned weights"),
            evidence=f"|r| = {value:.2f} after redrawing them, and {control:.2f} with them kept",
            value=value,
            control=control,
            images=len(order),
        )
    return findings


def _likeness(first: np.ndarray, second: np.ndarray) -> float:
    """The size of each slot's mean correlation with its nearest match, averaged over slots.

    A redrawn model may give the same picture in another slot, or with the opposite sign.
    """
    pairs = np.einsum("isc,itc->st", statistics.standardise(first), statistics.standardise(second))
    return float(np.abs(pairs).max(axis=1).mean() / len(first))


def redraw(module: nn.Module, seed: int) -> None:
    """Give a module on the CPU untrained weights, leaving torch's own generator as it was.

    A frozen backbone is kept. That is the harder test, since its tokens alone outline objects.
    """
    backbones = [part for part in module.modules() if isinstance(part, Backbone)]
    frozen = {id(x) for each in backbones for x in (*each.modules(), *each.parameters())}
    with torch.random.fork_rng(devices=[]), torch.no_grad():
        torch.default_generator.manual_seed(seed)
        # Bare parameters, such as slots, have no initialiser to call: they keep only their scale.
        for parameter in module.parameters():
            if parameter.is_floating_point() and parameter.numel() and id(parameter) not in frozen:
                scale = parameter.float().square().mean().sqrt()
                parameter.copy_(torch.randn(parameter.shape) * scale)
        for part in module.modules():
            if id(part) not in frozen and callable(
                reset := getattr(part, "reset_parameters", None)
            ):
                reset()
