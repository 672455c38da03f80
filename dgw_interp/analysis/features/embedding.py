"""What each branch's features cluster by: the class, or the bias."""

import logging
from typing import Any

import numpy as np

from dgw_interp.analysis.features.embedding_result import (
    SCORE_NAMES,
    Embedding,
    EmbeddingPanels,
    Scores,
)
from dgw_interp.analysis.inputs import checked_seed, split_for
from dgw_interp.analysis.result import Origin
from dgw_interp.data import Split
from dgw_interp.errors import DGWError, warn
from dgw_interp.models.base import Subject
from dgw_interp.models.wrapped import Model, as_subject
from dgw_interp.stats.features.clustering import RESTARTS, chance_v_score, kmeans_clusters, v_score
from dgw_interp.stats.features.projection import Points, is_constant, project, projection_settings

__all__ = ["Embedding", "EmbeddingPanels", "embed"]


def embed(
    model: Model,
    data: Any,
    *,
    projection: str = "tsne",
    branch: str | None = None,
    perplexity: float = 30,
    neighbours: int = 15,
    seed: int = 0,
) -> Embedding:
    """t-SNE or UMAP of each branch's features, with V-scores against class and bias labels.

    Args:
        model: A subject, an `nn.Module` or the path of a checkpoint.
        data: A split, a data set (for its test split), or anything that `as_split` takes.
        projection: `tsne` or `umap`.
        branch: Embed only `intrinsic` or only `bias`.
        perplexity: For t-SNE. It is lowered to a third of the number of images.
        neighbours: For UMAP.
        seed: Seeds the projection and k-means.
    """
    subject, seed = as_subject(model), checked_seed(seed)
    if branch is not None and branch not in subject.branches:
        raise DGWError(
            f"{subject.name} has no {branch!r} branch. Choose from: {', '.join(subject.branches)}."
        )
    split = split_for(subject, data, needs_pairs=False)
    neighbourhood: dict[str, Any] = {"perplexity": perplexity, "neighbours": neighbours}
    settings = projection_settings(projection, len(split), **neighbourhood)
    labels, names = {"class": split.labels}, {"class": split.class_names}
    if split.bias is None:
        note = "%s has no bias labels, so features are coloured and scored by class only."
        logging.getLogger("dgw_interp").info(note, split.name)
    else:
        labels["bias"], names["bias"] = split.bias, split.bias_names
    features = subject.by_branch("features", split.source, exact=True)
    logging.getLogger("dgw_interp").info("Embedding %s images.", f"{len(split):,}")
    points: dict[str, Points | None] = {}
    scores, chance = {}, {}
    for name in [branch] if branch else subject.branches:
        points[name] = None
        if can_be_embedded(features[name], f"The {name} features of {subject.name}"):
            points[name] = project(features[name], projection, seed=seed, **neighbourhood)
        predictions = _predictions(subject, name, split)
        scores[name], chance[name] = _scores(
            features[name], points[name], predictions, labels, seed, split.group_ids
        )
    return Embedding(
        origin=Origin.of(subject, split, subject.exact_precision),
        points=points,
        scores=scores,
        labels=labels,
        names=names,
        projection=projection,
        settings=settings | {"seed": seed, "kmeans_restarts": RESTARTS},
        chance=chance,
        attribute=split.attribute,
    )


def can_be_embedded(features: np.ndarray, which: str) -> bool:
    """Whether the features vary. Those that are not finite are refused."""
    if not np.isfinite(features).all():
        raise DGWError(f"{which} hold NaN or infinity. Check its weights and its preprocessing.")
    if is_constant(features):
        warn(
            f"{which} are constant on these images, so there is nothing to embed. Its units may "
            "have died: train again with a lower learning rate, or choose another layer."
        )
        return False
    return True


def _predictions(subject: Subject, branch: str, split: Split) -> np.ndarray | None:
    """The head's classes, or None for a backbone or a classifier of other classes."""

    def logits(images: np.ndarray) -> np.ndarray:
        return subject.output("logits", images, branch, exact=True)

    try:
        width = logits(split.source[:2]).shape[1]
    except DGWError:
        return None
    if width != len(split.class_names):
        return None
    values = logits(split.images)
    return None if np.isnan(values).any() else values.argmax(axis=1)


def _scores(
    features: np.ndarray,
    points: Points | None,
    predictions: np.ndarray | None,
    labels: dict[str, np.ndarray],
    seed: int,
    groups: np.ndarray | None,
) -> list[dict[str, Scores]]:
    """The scores, and their chance levels."""
    counts = {kind: len(np.unique(values)) for kind, values in labels.items()}
    clusters: dict[int, list[np.ndarray | None]] = {}
    for k in set(counts.values()):
        if k < 2:
            clusters[k] = [None, None, None]
        elif points is None:
            clusters[k] = [None, None, predictions]
        else:
            clusters[k] = [*(kmeans_clusters(x, k, seed) for x in (features, points)), predictions]
    return [
        {
            kind: {
                key: None if found is None else measure(values, found)
                for key, found in zip(SCORE_NAMES, clusters[counts[kind]], strict=True)
            }
            for kind, values in labels.items()
        }
        for measure in (v_score, lambda values, found: chance_v_score(values, found, seed, groups))
    ]
