"""`repair`: choose what to remove, make attempts, judge the best, and test the cues again."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any, get_args

import numpy as np

from dgw_interp.analysis.inputs import field_for
from dgw_interp.analysis.result import Origin
from dgw_interp.data import Dataset, Split, make_dataset
from dgw_interp.data.split import UNLABELLED
from dgw_interp.discovery import finding
from dgw_interp.discovery.result import Discovery
from dgw_interp.discovery.settings import Settings
from dgw_interp.errors import DGWError, unknown
from dgw_interp.files import unused
from dgw_interp.messages import note, some
from dgw_interp.models.adapt.compatibility import checked_logits, prepare
from dgw_interp.models.base import Subject
from dgw_interp.models.seen import drawn_blindly, image_keys, repaired_on, unseen, why_seen
from dgw_interp.models.wrapped import Model, as_subject
from dgw_interp.outputs import existing, set_aside
from dgw_interp.repairing import advice, choice, saving
from dgw_interp.repairing.attempts import Layers, Repairer, old_head
from dgw_interp.repairing.finetune import has_stages
from dgw_interp.repairing.judging import FEWEST_DISAGREEING
from dgw_interp.repairing.result import Repair
from dgw_interp.repairing.shortcuts import Cues, Labelled, Shortcut
from dgw_interp.stats.folds import stratified_folds


def repair(
    model: Model,
    data: Any,
    found: Discovery | None = None,
    *,
    cues: Sequence[str] | str = (),
    bias_labels: bool = True,
    field: Any = None,
    layers: Layers = "auto",
    steps: int | None = None,
    lr: float | None = None,
    try_dgw: bool = True,
    limit: int | None = None,
    backbone: str | None = None,
    words: str | None = None,
    concept: Sequence[str] = (),
    edit: Callable[[Any], Any] | str | None = None,
    region: Sequence[float] = (),
    seed: int = 0,
    out: str | PathLike[str] | None = None,
    force: bool = False,
) -> Repair:
    """Make a copy of a model that does not follow its shortcut. The model itself is not changed.

    Args:
        model: A subject, a module that takes images in [0, 1], or the path of a checkpoint.
        data: A data set, or images with their classes, which are then split into three.
        found: What `discover` found in this data. Its suspects are removed.
        cues: The ids or kinds of the cues to remove, in place of the suspects.
        bias_labels: Without `found` or `cues`, whether to remove the attributes that the training
            images have labels for. Otherwise, or if there are none, it discovers first.
        field: Labelled images from where the model will be used, as a path or a data set. They
            join the repair, and each is judged by a repair that was made without it.
        layers: `last` refits the last layer, `stages` fine-tunes the last stages, and `all` the
            whole model. `auto` does the first, and goes deeper if that is not enough.
        steps: With `lr`, of fine-tuning. By default they suit the model's size.
        try_dgw: Where no repair helps on photographs, whether to train patch DGW and say if it does
            better on the validation images.
        limit: With `backbone`, `words`, `concept`, `edit`, `region` and `seed`, as for `discover`.
            The repair uses every training image.
        out: A `.safetensors` file for a model that is fit to ship. `force` replaces one.
    """
    subject = as_subject(model)
    settings = Settings(
        limit=limit,
        backbone=backbone,
        words=words,
        concept=concept,
        edit=edit,
        region=region,
        seed=seed,
    )
    _check(layers, steps, lr)
    data = data if isinstance(data, Dataset) else make_dataset(data, seed=seed)
    inputs = subject.read_from + data.train.read_from + existing([backbone, words])
    if out is not None:
        saving.check_target(out, inputs, force=force)
    data.check_trainable()
    data = _held_out(subject, data, seed, halve=found is None)
    train, validation, test = (
        prepare(subject, part, data, scored=False) if len(part) else part
        for part in (data.train, data.validation, data.test)
    )
    checked_logits(subject, train.sample(8))
    _check_classes(subject, train)
    outside = None if field is None else _checked_field(field_for(subject, field, data))
    inputs += outside.read_from if outside else ()
    target = None if out is None else saving.check_target(out, inputs, force=force)
    head = old_head(subject, train)
    if layers == "last" and isinstance(head, str):
        raise DGWError(f"{head} Here, pass --layers all.")
    if layers == "stages" and not has_stages(subject):
        raise DGWError(f"{subject.name} has no stages to train apart. Pass --layers last or all.")

    named = (cues,) if isinstance(cues, str) else tuple(cues)
    if why := drawn_blindly(subject, test):
        note(
            f"{why} They are held back from the repair, and can show whether removing the cue "
            "helps, but not whether the model stays as good on new images. If you have unseen "
            "images, put them in validation and test splits."
        )
    shortcut: Shortcut | None
    obstacle = None
    own = bool(concept or edit or region)
    if found is None and not (named or own) and bias_labels and train.bias is not None:
        shortcut = Labelled(train)
    else:
        found, chosen = choice.discovered(subject, data, found, named, settings)
        obstacle = None if named else found.obstacle
        shortcut = Cues(found.search, chosen, train) if chosen and not obstacle else None

    repairer = Repairer(
        subject=subject,
        head=None if isinstance(head, str) else head,
        shortcut=shortcut,
        named=bool(named or own) or isinstance(shortcut, Labelled),
        data=data,
        train=train,
        validation=validation,
        field=outside,
        steps=steps,
        lr=lr,
        seed=seed,
    )
    attempts, best = repairer.attempts(layers) if shortcut or outside else ([], None)
    fixed, source = best.subject if best else subject, shortcut.source if shortcut else "cues"
    if best:
        fixed.name, fixed.sample_weights = f"{subject.name}-repaired", None
        fixed.field_keys = repaired_on(subject) | set(image_keys(outside) if outside else ())
        fixed.record = saving.repaired_record(subject.record, source)
        note("Comparing the two models on the test images")
    tested = repairer.compared(test, fixed)
    assert tested is not None
    made = Repair(
        origin=Origin.of(subject, test),
        original=subject,
        attempt=fixed,
        attempts=tuple(attempts),
        removed=shortcut.names if shortcut and best and best.fit.strength else (),
        source=source,
        layers=best.layers if best else "none",
        validation=best.validation if best else repairer.compared(validation, subject),
        test=tested,
        field=repairer.in_field(best) if best else None,
        found=found,
        again=finding.retested(found, fixed) if found and best else None,
        caveats=_caveats(subject, data, found, outside, best.layers) if best else (),
        obstacle=obstacle,
    )
    made = _delivered(made, target) if target else made
    return replace(made, advice=advice.after(made, repairer, settings, try_dgw=try_dgw))


def _held_out(subject: Subject, data: Dataset, seed: int, *, halve: bool) -> Dataset:
    """With validation and test images that the model and the search for cues have not used."""
    validation, test = (unseen(subject, part, data) for part in (data.validation, data.test))
    if not (halve and data.validation_as_test and len(test) > 1):
        return replace(data, validation=validation, test=test)
    note("There is no test split, so half of the validation images are kept for testing.")
    folds = stratified_folds(test.labels, 2, seed, test.group_ids)
    halves = [test.take(np.flatnonzero(folds == fold)) for fold in (0, 1)]
    if not all(map(len, halves)):
        return data
    validation = replace(halves[0], part="validation", name=validation.name)
    return replace(data, validation=validation, test=halves[1], validation_as_test=False)


def _delivered(made: Repair, target: Path) -> Repair:
    """Only a model that is fit to ship is left at `target`, where a script would take it up."""
    if made.outcome == "harmed" or not made.kept:
        set_aside([target])
        target = unused(target.with_name(f"harmed-{target.name}"))
    return replace(made, file=made.save_model(target, force=True)) if made.kept else made


def _check(layers: str, steps: int | None, lr: float | None) -> None:
    if layers not in get_args(Layers):
        raise unknown("choice of layers", layers, get_args(Layers))
    if (steps is not None and not 1 <= steps <= 10**7) or (lr is not None and not 0 < lr <= 10):
        raise DGWError("--steps must lie from 1 to 10,000,000, and --lr above 0 and at most 10.")


def _checked_field(field: Split) -> Split:
    if field.class_names == UNLABELLED:
        raise DGWError(
            f"The images of {field.name} have no labels, and a repair needs them. Label about 20 "
            "of each class, or see how they differ from your own with `dgw-interp eval --field`."
        )
    units = len(field) if field.group_ids is None else len(np.unique(field.group_ids))
    if units < FEWEST_DISAGREEING:
        raise DGWError(
            f"{field.name} has {units} independent images, and it takes {FEWEST_DISAGREEING} for "
            "some to join a repair while others judge it. Label about 20 of each class."
        )
    return field


def _check_classes(subject: Subject, train: Split) -> None:
    absent = np.setdiff1d(np.arange(len(train.class_names)), train.labels)
    if len(absent):
        raise DGWError(
            f"{train.name} has no images of {len(absent):,} of the {len(train.class_names):,} "
            f"classes of {subject.name} ({some([train.class_names[k] for k in absent], 3)}), and a "
            "repair would make it forget those. Add images of them, or repair a model of your "
            "classes alone; `dgw-interp train --backbone` makes one."
        )


def _caveats(
    subject: Subject, data: Dataset, found: Discovery | None, field: Split | None, layers: str
) -> tuple[str, ...]:
    """What the test and field images cannot show."""
    remedy = "To judge the repair, put images that it has not seen in a test split."
    said = [f"{why} {remedy}"] if (why := why_seen(subject, data.test, data)) else []
    if field and (absent := [n for k, n in enumerate(field.class_names) if k not in field.labels]):
        said.append(
            f"The field images have no {some(absent)}, so nothing shows how that fares there."
        )
    if layers != "last" and (label := getattr(subject, "label", None)) and label.target:
        said.append("Fine-tuning moved the model's other labels too, and they were not judged.")
    if found is not None and any(cue.kind == "edit" for cue in found.suspects):
        said.append("No real image is known to show what your edit does, so none can judge that.")
    if found is not None:
        searched = (*found.division.proposing.images, *found.division.testing.images)
        used = {hash(image.tobytes()) for image in searched}
        if shared := sum(hash(image.tobytes()) in used for image in data.test.images):
            said.append(
                f"{shared:,} of the {len(data.test):,} test images also served to find the cues, "
                "so they do not judge the repair fairly. Give the data a test split of its own, "
                "and keep copies of those images out of the others."
            )
    return tuple(said)
