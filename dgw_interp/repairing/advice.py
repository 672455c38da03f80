"""What to do where no repair helped: which images to collect, and whether another model would."""

import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np

from dgw_interp.data import Split
from dgw_interp.data.split import Attribute, Labels
from dgw_interp.discovery.finding import predictor
from dgw_interp.discovery.locators import backbone_for
from dgw_interp.discovery.settings import Settings
from dgw_interp.errors import DGWError
from dgw_interp.messages import note, some
from dgw_interp.methods.configure import configure
from dgw_interp.models.trained import load
from dgw_interp.repairing.attempts import Repairer
from dgw_interp.repairing.judging import FEWEST_DISAGREEING, Comparison
from dgw_interp.repairing.result import Repair
from dgw_interp.repairing.shortcuts import Shortcut
from dgw_interp.training.loop import train as train_method

_ENOUGH = 100
"""So many images measure an accuracy to within 10 points."""


def after(
    made: Repair, repairer: Repairer, settings: Settings, *, try_dgw: bool
) -> tuple[str, ...]:
    """Nothing, unless there was something to repair and no repair is known to help."""
    if made.outcome in ("helped", "nothing to repair"):
        return ()
    if repairer.field:
        if made.outcome in ("harmed", "withheld"):
            return ("Add the field's images to the training set, and train the model again.",)
        count = 4 * len(repairer.field)
        return (f"Label more field images: {count:,} would halve the interval of the gain.",)
    shortcut, judged = repairer.shortcut, made.validation
    if made.found and [cue.kind for cue in made.found.suspects] == ["edit"]:
        return ()
    if shortcut and made.outcome == "not judged" and judged and judged.judgement == "helped":
        return (
            f"Validation images show a gain. To confirm it, test on about {_ENOUGH} unseen images "
            f"in which {shortcut.phrase} is as in another class.",
        )
    said = [_to_collect(shortcut, repairer.train) if shortcut else None]
    if backbone := backbone_for(repairer.train.sample(100).images, settings.backbone):
        if not (judged and judged.can_tell):
            said.append(
                "Whether patch DGW would do better cannot be told: that takes "
                f"{FEWEST_DISAGREEING} validation images that contradict the shortcut."
            )
        elif try_dgw:
            best = replace(judged, old=judged.new) if made.kept and judged.merit > 0 else judged
            said.append(_of_patch_dgw(replace(best, seen=False), repairer, backbone))
            said.append(
                "The original may know those images by heart." * (judged.seen and best is judged)
            )
    return tuple(filter(None, said))


def _to_collect(shortcut: Shortcut, train: Split) -> str | None:
    """The classes with the fewest training images that speak against the shortcut."""
    against = shortcut.disagrees(train)
    if against is None:
        return None
    counts = np.bincount(train.labels[against], minlength=len(train.class_names))
    rarest = [
        k
        for k in np.argsort(counts, kind="stable")
        if counts[k] < _ENOUGH or counts[k] == counts.min()
    ]
    wanted = [
        f"{max(_ENOUGH, counts[k])} of “{train.class_names[k]}” (training has {counts[k]})"
        for k in rarest
    ]
    return (
        f"Collect training images in which {shortcut.phrase} is as in another class: about "
        f"{some(wanted)}. Another {_ENOUGH} of each, for testing, measure an accuracy to within "
        "10 points."
    )


def _of_patch_dgw(best: Comparison, repairer: Repairer, backbone: str) -> str:
    """How it compares with the better of the original and its repair, by the same rule."""
    note("No repair clearly helped, so patch DGW is tried. --no-try-dgw leaves that out.")
    try:
        judged = replace(best, new=_predicted(repairer, backbone))
    except DGWError as error:
        return f"Patch DGW could not be tried. {error}"
    scores = (
        f"on the validation images, its worst group has {judged.after.worst_over_cue:.1%} against "
        f"{judged.before.worst_over_cue:.1%} for the best model here, and its mean over groups "
        f"{judged.after.mean_over_cue:.1%} against {judged.before.mean_over_cue:.1%}"
    )
    if judged.judgement != "helped":
        return f"Patch DGW does not clearly do better: {scores}."
    return (
        f"Patch DGW does better: {scores}. Train it with `dgw-interp train --method dgw --tokens "
        "patch`, and confirm that on your test images."
    )


def _predicted(repairer: Repairer, backbone: str) -> Labels:
    """By patch DGW, trained with no bias labels and no test images."""
    data = repairer.data
    train, validation = (
        replace(part, biases={"bias": Attribute()}) for part in (data.train, data.validation)
    )
    blind = replace(data, train=train, validation=validation, test=validation, balance=None)
    config = configure("dgw", blind, tokens="patch", backbone=backbone, seed=repairer.seed)
    with tempfile.TemporaryDirectory() as folder:
        file, device = Path(folder, "patch.safetensors"), str(repairer.subject.device)
        train_method(config, blind, file, device=device)
        found = predictor(load(file, device=device))(validation.images)
    numbers = dict(zip(validation.labels, repairer.validation.labels, strict=True))
    return np.array([numbers.get(label, -1) for label in found])
