"""`discover`: from a model and class-labelled images to the cues that the model follows."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from dgw_interp.analysis.inputs import split_for
from dgw_interp.analysis.result import Origin
from dgw_interp.data import Dataset, Split
from dgw_interp.data.split import Images
from dgw_interp.discovery.cues import own_edit
from dgw_interp.discovery.division import FEWEST_IN_CLASS, MOST_CLASSES, Division, divide
from dgw_interp.discovery.evidence.gaps import Answers
from dgw_interp.discovery.evidence.testing import Outcome, Tester
from dgw_interp.discovery.evidence.trial import Predict, rivals_of
from dgw_interp.discovery.locators import SMALL, backbone_for, locator_for
from dgw_interp.discovery.result import Discovery
from dgw_interp.discovery.search import Search, propose
from dgw_interp.discovery.settings import Settings
from dgw_interp.discovery.survey import FileDifference, Survey
from dgw_interp.discovery.words.describer import Describer
from dgw_interp.discovery.words.siglip import DEFAULT_WORDS, SigLIP
from dgw_interp.errors import DGWError
from dgw_interp.messages import note, some
from dgw_interp.models.adapt.compatibility import checked_logits, prepare
from dgw_interp.models.base import Subject
from dgw_interp.models.seen import drawn_blindly
from dgw_interp.models.wrapped import Model, as_subject
from dgw_interp.views.scoring import score_views


def discover(
    model: Model,
    data: Any,
    *,
    split: str = "train",
    limit: int | None = None,
    backbone: str | None = None,
    words: str | None = None,
    concept: Sequence[str] = (),
    edit: Callable[[Any], Any] | str | None = None,
    region: Sequence[float] = (),
    seed: int = 0,
) -> Discovery:
    """Find the cues that a model follows. Bias labels are not needed, and are never read.

    Args:
        model: A subject, a module that takes images in [0, 1], or the path of a checkpoint.
        data: A data set, or images with their classes in any form that `as_split` takes.
        split: The part of a data set to draw on. `train` includes the validation images, which
            are the first to be kept for testing the cues.
        limit: About how many images to use, half to propose cues and half to test them: 600.
        backbone: The vision transformer that locates objects, or `none`. By default
            facebook/dinov2-small, and none for small images and for objects on a blank ground.
        words: The SigLIP model that describes images, or `none`. By default
            google/siglip-base-patch16-224, for photographs and wherever a concept is given.
        concept: Two or more phrases to test as a contrast, such as `["a man", "a woman"]`.
        edit: A change that should not matter to the class, from a PIL image to another.
        region: An area to test, as fractions of the image: left, top, right and bottom.
        seed: Seeds the choice of images and of edits.
    """
    settings = Settings(
        limit=limit,
        backbone=backbone,
        words=words,
        concept=concept,
        edit=edit,
        region=region,
        seed=seed,
    )
    return discovered(as_subject(model), data, settings, split)


def discovered(subject: Subject, data: Any, settings: Settings, split: str = "train") -> Discovery:
    """`discover`, with its arguments gathered."""
    splits = splits_for(subject, data, split)
    checked_logits(subject, splits[-1].sample(8))
    search, division = searched(splits, subject, settings)
    return tested(search, division, data if isinstance(data, Dataset) else splits[-1], subject)


def splits_for(subject: Subject, data: Any, split: str) -> list[Split]:
    """The images to draw on, numbered as the subject's logits are, with unseen ones first."""
    if not isinstance(data, Dataset):
        return [split_for(subject, data, needs_pairs=False)]
    if split == "train" and not len(data.train):
        split = "test"  # Data that holds nothing else.
    held_out = ("test", "validation") if data.validation_as_test else ("validation",)
    names = (*held_out, "train") if split == "train" else (split,)
    parts = [part for name in names if len(part := data.split(name)) or name == split]
    return [prepare(subject, part, data, needs_pairs=False, scored=False) for part in parts]


def searched(splits: list[Split], subject: Subject, settings: Settings) -> tuple[Search, Division]:
    """Divide the images, locate their objects, and propose cues. The subject is not run."""
    unseen = [one.part != "train" and not drawn_blindly(subject, one) for one in splits]
    division = divide(splits, unseen, settings.limit, np.random.default_rng(settings.seed))
    proposing, testing = division.proposing, division.testing
    if division.left_out:
        names = some([testing.class_names[label] for label in division.left_out])
        note(
            f"These classes are not searched: {names}. A class needs {FEWEST_IN_CLASS} images, "
            f"and at most {MOST_CLASSES} are searched."
        )
    note(f"Proposing cues from {len(proposing):,} images, to test on {len(testing):,} others")
    name = _words_for(proposing.images, settings)
    words = _loaded(name, subject, settings) if name else None
    locator = locator_for(proposing.images, settings.backbone, subject, settings.seed)
    sample = locator.look(proposing.images, proposing.labels)
    survey = Survey(
        sample=sample,
        class_names=proposing.class_names,
        locator=locator,
        settings=settings,
        groups=proposing.group_ids,
        describer=Describer(words, sample) if words else None,
        words=name,
        files=_file_differences(proposing),
    )
    return propose(survey, testing), division


def _words_for(images: Images, settings: Settings) -> str | None:
    """The model that describes these images, if any."""
    photographs = backbone_for(images, settings.backbone) and max(images.shape[2:]) > SMALL
    wanted = settings.words != "none" and (settings.words or settings.concept or photographs)
    return (settings.words or DEFAULT_WORDS) if wanted else None


def _loaded(name: str, subject: Subject, settings: Settings) -> SigLIP | None:
    """The search goes on without a model that the user did not ask for."""
    try:
        return SigLIP(name, subject.device, subject.precision)
    except DGWError as error:
        if settings.words or settings.concept:
            raise
        note(f"{error} The search goes on without words.")
        return None


def _file_differences(split: Split) -> tuple[FileDifference, ...]:
    """File size is left out, since a detailed subject makes a large file."""
    return tuple(
        FileDifference(
            one.view, [*map(split.class_names.index, one.classes)], one.description, one.strength
        )
        for one in score_views(split, ["files"]).views
        if one.flagged and not one.may_be_class
    )


def tested(
    search: Search, division: Division, data: Dataset | Split, subject: Subject
) -> Discovery:
    """Try the search's cues on a model. One search serves any number of models."""
    logits = _logits(subject, division.proposing.images)
    search = search.with_mistakes(logits.argmax(axis=1))
    proposed = dict(search.proposed)
    if edit := search.survey.settings.function:
        proposed["edit"] = [own_edit.candidate(edit, search.survey, predictor(subject))]
    search = replace(search, proposed=proposed, rivals=rivals_of(logits, division.proposing.labels))
    return _tried(search, division, data, subject)


def retested(found: Discovery, subject: Subject) -> Discovery:
    """The same cues, by the same edits of the same images, on another model."""
    return _tried(found.search, found.division, found.data, subject, found.outcome)


def _tried(
    search: Search,
    division: Division,
    data: Dataset | Split,
    subject: Subject,
    like: Outcome | None = None,
) -> Discovery:
    testing = division.testing
    answers = Answers(
        logits=_logits(subject, testing.images),
        labels=testing.labels,
        unseen=division.unseen,
        groups=testing.group_ids,
    )
    return Discovery(
        outcome=Tester(search, predictor(subject), answers, like).run(),
        origin=Origin.on(subject, testing.name, search.proposing + len(testing)),
        search=search,
        division=division,
        predictions=answers.predictions,
        data=data,
        subject=subject,
    )


def predictor(subject: Subject) -> Predict:
    """The subject's class for each image."""
    return lambda images: _logits(subject, images).argmax(axis=1)


def _logits(subject: Subject, images: Images) -> np.ndarray:
    logits = subject.output("logits", images)
    if np.isnan(logits).any():
        raise DGWError(f"{subject.name} gives NaN logits. Check its weights and preprocessing.")
    return logits
