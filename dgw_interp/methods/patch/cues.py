"""Finding a source or a concept that goes with the classes, and its value in each image."""

from typing import NamedTuple

import numpy as np
import torch

from dgw_interp.config.patch import PatchConfig
from dgw_interp.data.split import Split
from dgw_interp.errors import DGWError, warn
from dgw_interp.messages import note
from dgw_interp.stats.folds import first_of_each
from dgw_interp.stats.logistic import Features, Labels, fit_linear
from dgw_interp.views.scoring import score_views
from dgw_interp.words.association import NAMED, NEARLY_ALWAYS, Association
from dgw_interp.words.contrasts import own_contrast
from dgw_interp.words.describer import DESCRIBED, IN_CLASS, Describer
from dgw_interp.words.siglip import DEFAULT_WORDS, SigLIP

_SMALL_SIDE = 64
"""SigLIP is not asked about thumbnails, unless the user asks for it."""
_MOST_CLASSES = 20
_LEAST_Z = 3.0
_FAINTEST = 0.05
"""The least difference between classes in the share of images that show a user's concept."""
_DOUBTFUL = 200


class Found(NamedTuple):
    """A cue with a few values."""

    about: str
    values: Labels


def find_source(split: Split) -> Found | None:
    """The strongest confound that `data check` finds in the files or at the edges of the images."""
    views = score_views(split, ("edges", "files")).views
    sure = (one for one in views if one.flagged and one.difference and not one.may_be_class)
    if (view := next(sure, None)) is None:
        return None
    assert view.difference is not None
    if view.difference.share - view.difference.share_of_others >= NEARLY_ALWAYS:
        warn(
            f"{view.description} Too few training images break that rule to learn the classes "
            "without it, so the model may follow it. Add images that break it."
        )
        return None
    return Found(view.view, torch.from_numpy(np.isin(np.arange(len(split)), view.marked)).long())


def find_concept(
    split: Split, features: Features, config: PatchConfig, device: torch.device
) -> Found | None:
    """The user's contrast, or else the one about people that goes most with a class.

    Those about places are left to the background, which says the same with no words.
    """
    known, asked = np.unique(split.labels), config.cue == "concept"
    suits = max(split.size) > _SMALL_SIDE and 1 < len(known) <= _MOST_CLASSES
    if config.words == "none" or not (asked or suits):
        return None
    try:
        model = SigLIP(config.words, device, config.precision)
    except DGWError as error:
        if asked or config.words != DEFAULT_WORDS:
            raise
        note(f"{error} Training goes on without looking for a concept.")
        return None
    rows = first_of_each(split.labels, max(IN_CLASS, DESCRIBED // len(known)))
    images, labels = split.source[rows], split.labels[rows]
    if config.concept:
        best = Association(own_contrast(config.concept), model, images, labels, known, _LEAST_Z)
        if best.association < _FAINTEST:
            raise DGWError(
                f"The classes hardly differ in that concept, so training against it would change "
                f"nothing. SigLIP chooses “{best.words[best.value]}” for {best.share:.0%} of one "
                f"class and {best.share_of_others:.0%} of the rest. Reword it, and add --force."
            )
        return Found("the concept that was given", _values(best, split, features, rows))
    describer = Describer(model, images)
    contrasts = describer.contrasts if describer.are("person") else []
    tried = (
        Association(contrast, model, images, labels, known, _LEAST_Z)
        for contrast in contrasts
        if list(contrast.kinds) == ["person"]
    )
    associated = (one for one in tried if one.is_associated)
    for one in sorted(associated, key=lambda one: -one.association):
        doubt = one.doubt(split.class_names)
        if not doubt or (asked and doubt != NAMED):
            return Found(one.contrast.about, _values(one, split, features, rows))
        if doubt != NAMED:
            warn(
                f"The classes go with {one.contrast.about}, and the model may follow it. It is "
                f"left in, since {doubt}, and so may be the class itself. To train against it "
                "anyway, --set cue=concept."
            )
    return None


def _values(concept: Association, split: Split, features: Features, rows: np.ndarray) -> Labels:
    """Each image's phrase. SigLIP costs three passes of the backbone, so it reads only `rows` and
    then the images of which a linear reader of the backbone's features is least sure.
    """

    def read(rows: np.ndarray) -> tuple[Labels, torch.Tensor]:
        told = torch.from_numpy(concept.logits(split.take(rows).source).argmax(1))
        scores = fit_linear(features[rows], told, len(concept.words))(features).softmax(dim=1)
        sureness, values = scores.max(dim=1)
        values[rows], sureness[rows] = told, 2
        return values, sureness

    doubtful = read(rows)[1].argsort(stable=True)[:_DOUBTFUL].numpy()
    return read(np.union1d(rows, doubtful))[0]
