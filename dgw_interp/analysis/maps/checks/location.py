"""The checks of what a map depends on: alignment, shift and selectivity."""

from dataclasses import replace

import numpy as np

from dgw_interp.analysis.maps.checks.finding import (
    Finding,
    Trial,
    background,
    judge,
    not_applicable,
)
from dgw_interp.stats import maps as statistics

MARGIN = 0.1
"""On many images even a meaningless margin is significant, so a pass needs this much."""
MIN_CONFLICTING = 0.1
MIN_PER_LABEL = 5
_REGIONS = {
    "intrinsic": "the object",
    "bias": "the shortcut's region",
    "background": "the background",
}
_LABELS = {"class": "the class", "bias": "the bias label"}
_DIRECTIONS = ((0, 1), (1, 0), (0, -1), (-1, 0))


def alignment(trial: Trial, branch: str) -> Finding:
    """Does the map correlate with this image's region more than with other images' regions?"""
    regions = trial.split.regions
    if not regions:
        return not_applicable(f"{trial.split.name} has no ground-truth regions")
    # A colour has no region of its own: it lies on the object.
    claimed: tuple[str, ...] = (branch, "intrinsic")
    if trial.attention and branch == "bias" and trial.subject.masks_background:
        claimed = ("background",)
        if "intrinsic" in regions:
            regions = {**regions, "background": 255 - regions["intrinsic"]}
    parts = {name: _alignment_with(trial, branch, name, regions[name]) for name in regions}
    own = next((name for name in claimed if name in parts), None)
    if own is None:
        return not_applicable(f"{trial.split.name} has no region for the object", parts=parts)
    summary = " ".join(parts[name].summary for name in sorted(parts, key=lambda n: n != own))
    return replace(parts[own], summary=summary, parts=parts)


def _as_drawn(trial: Trial, maps: np.ndarray) -> np.ndarray:
    """Correlation ignores scale, so a mask that is drawn as flat must not score by its ripples."""
    if not trial.attention:
        return maps
    return maps * (np.ptp(maps, axis=(2, 3), keepdims=True) >= statistics.FLAT)


def _alignment_with(trial: Trial, branch: str, name: str, pixels: np.ndarray) -> Finding:
    maps = _as_drawn(trial, trial.maps[branch])
    regions = statistics.pool(pixels, maps.shape[2:])
    choosing, scored = trial.divide(branch)
    slot, number = trial.best_slot(
        branch, lambda slot: statistics.alignment(maps[choosing, slot], regions[choosing])[1].mean()
    )
    own, terms = statistics.alignment(maps[scored, slot], regions[scored])
    value, control = float(own.mean()), float(own.mean() - terms.mean())
    region = _REGIONS.get(name, f"the region {name!r}")
    return judge(
        terms,
        groups=trial.groups(scored),
        needed=MARGIN,
        claim=(f"Locates {region}", f"Does not locate {region}"),
        evidence=f"r = {value:z.2f}, against {control:z.2f} with another image's",
        value=value,
        control=control,
        slot=number,
    )


def shift(trial: Trial) -> dict[str, Finding]:
    """When the image moves by one cell, is the new map like the moved map or the unmoved one?"""
    split = trial.split
    findings: dict[str, Finding] = {}
    for grid in set(map(trial.grid, trial.maps)):
        branches = [branch for branch in trial.maps if trial.grid(branch) == grid]
        cell = np.divide(split.size, grid)
        if min(grid) < 3 or cell.min() < 1:
            reason = f"a {grid[0]} x {grid[1]} grid cannot be moved by one cell on these images"
            findings |= dict.fromkeys(branches, not_applicable(reason))
            continue
        steps = np.rint(cell * _DIRECTIONS).astype(int)
        ways, fill = _directions(trial, steps), background(split.images)
        scores = {b: np.zeros((2, *trial.maps[b].shape[:2])) for b in branches}
        for way, direction in enumerate(_DIRECTIONS):
            chosen = np.flatnonzero(ways == way)
            if not len(chosen):
                continue
            source, target = _windows(steps[way])
            moved = np.empty((len(chosen), *split.source.shape[1:]), np.uint8)
            moved[:] = fill
            moved[target] = split.source[chosen][source]
            after = trial.mapper(trial.subject, moved)
            source, target = _windows(steps[way] if trial.cells else direction)
            for branch in branches:
                before = _as_drawn(trial, trial.maps[branch][chosen])
                now = _as_drawn(trial, after[branch])[target]
                scores[branch][0, chosen] = statistics.correlation(now, before[source])
                scores[branch][1, chosen] = statistics.correlation(now, before[target])
        findings |= {branch: _judge_shift(trial, branch, *scores[branch]) for branch in branches}
    return {branch: findings[branch] for branch in trial.maps}


def _windows(step: np.ndarray | tuple[int, int]) -> tuple[tuple, tuple]:
    """The part of the frame that stays inside it on a move, and where that part lands."""

    def kept(by: int) -> slice:
        return slice(max(-by, 0), -by if by > 0 else None)

    return (..., kept(step[0]), kept(step[1])), (..., kept(-step[0]), kept(-step[1]))


def _directions(trial: Trial, steps: np.ndarray) -> np.ndarray:
    """For each image, a random one of the directions that keep most of its regions in frame."""
    kept = trial.rng("shift").random((len(steps), len(trial.split))) * 1e-9
    for region in trial.split.regions.values():
        whole = np.maximum(region.sum(axis=(1, 2)), 1)
        kept += [region[_windows(step)[0]].sum(axis=(1, 2)) / whole for step in steps]
    return kept.argmax(axis=0)


def _judge_shift(trial: Trial, branch: str, moved: np.ndarray, unmoved: np.ndarray) -> Finding:
    choosing, scored = trial.divide(branch)
    terms = moved - unmoved
    slot, number = trial.best_slot(branch, lambda slot: terms[choosing, slot].mean())
    value, control = float(moved[scored, slot].mean()), float(unmoved[scored, slot].mean())
    return judge(
        terms[scored, slot],
        groups=trial.groups(scored),
        needed=MARGIN,
        claim=("Moves with the image", "Does not move with the image"),
        evidence=f"r = {value:z.2f} with the moved map, and {control:z.2f} with the unmoved",
        value=value,
        control=control,
        slot=number,
    )


def selectivity(trial: Trial, branch: str) -> Finding:
    """Does the branch's own kind of label explain more of the maps' variance than the other?

    Its control shuffles labels among independent images, so it takes one image of each group.
    """
    rows = trial.independent
    units = "images" if len(rows) == len(trial.split) else "groups of images"
    split, parts, excess, shares = trial.split, {}, {}, []
    bias = None if split.bias is None else split.bias[rows]
    for kind, labels in (("class", split.labels[rows]), ("bias", bias)):
        if labels is None or len(np.unique(labels)) < 2:
            continue
        if len(labels) < MIN_PER_LABEL * len(np.unique(labels)):
            return not_applicable(f"it needs {MIN_PER_LABEL} {units} for each value of a label")
        terms, shuffled = statistics.explained_variance(trial.maps[branch][rows], labels)
        excess[kind] = terms - shuffled
        shares.append(f"{_LABELS[kind]} explains {terms.mean():z.0%}")
        parts[kind] = judge(
            excess[kind],
            needed=0,
            claim=(f"Varies with {_LABELS[kind]}", f"Does not vary with {_LABELS[kind]}"),
            evidence=f"{terms.mean():z.1%} of its variance, and {shuffled:.1%} when shuffled",
            value=float(terms.mean()),
            control=shuffled,
        )
    evidence = f"of its variance, {' and '.join(shares)}"
    conflicting = split.conflicting
    if conflicting is None or len(parts) < 2:
        lacks = "has no bias labels" if conflicting is None else "has only one class or bias value"
        aside = f" ({evidence})" if parts else ""
        return not_applicable(f"{split.name} {lacks}{aside}", parts=parts)
    if conflicting.mean() < MIN_CONFLICTING:
        reason = f"class and bias label nearly always agree in {split.name} ({evidence})"
        return not_applicable(reason, parts=parts)
    own, other = ("bias", "class") if branch == "bias" else ("class", "bias")
    than = f"more with {_LABELS[own]} than with {_LABELS[other]}"
    return judge(
        excess[own] - excess[other],
        needed=0.01,
        claim=(f"Varies {than}", f"Does not vary {than}"),
        evidence=evidence,
        value=parts[own].value,
        control=parts[other].value,
        parts=parts,
    )
