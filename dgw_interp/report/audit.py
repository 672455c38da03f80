"""A verdict on each model, then every analysis that applies."""

import copy
import logging
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

from dgw_interp import files
from dgw_interp.analysis import shortcut
from dgw_interp.analysis.attribution import attribute
from dgw_interp.analysis.calibration import calibration
from dgw_interp.analysis.cka import cka_panels
from dgw_interp.analysis.embedding import embed
from dgw_interp.analysis.evaluation import evaluate
from dgw_interp.analysis.inputs import checked_seed, split_for
from dgw_interp.analysis.masks import masks
from dgw_interp.analysis.result import Origin, Result
from dgw_interp.data import Dataset, Split, load_dataset
from dgw_interp.errors import DGWError, unknown
from dgw_interp.report.notices import recorded_warnings
from dgw_interp.report.result import Audit, ModelAudit
from dgw_interp.report.sources import Source, commands
from dgw_interp.subject.base import Subject
from dgw_interp.subject.wrapped import Model, as_subject

ANALYSES = ("eval", "masks", "attribute", "embed", "calibration", "cka")
ON_REQUEST = ("swap", "rank")
PICTURED = 2000
"""Without a limit, the most images for masks, embed and cka."""

_log = logging.getLogger("dgw_interp")


def audit(
    models: Model | Sequence[Model],
    data: Any = None,
    *,
    analyses: str | Sequence[str] = ANALYSES,
    limit: int | None = None,
    images: int | None = None,
    seed: int = 0,
) -> Audit:
    """Say whether each model uses a shortcut, and run every analysis that applies.

    Args:
        models: One or several subjects, modules or paths of checkpoints.
        data: A split, a data set (for its test split), or anything that `as_split` takes; or a
            dictionary of them by model name. By default, each checkpoint's own test split.
        analyses: Of `eval`, `masks`, `attribute`, `embed`, `calibration` and `cka`, and on
            request `swap` and `rank`. With none, only the verdict is made.
        limit: The most images for anything. By default the verdict, `eval` and `calibration`
            use all of them, and `masks`, `embed` and `cka` 2,000.
        images: How many images `attribute` explains.
        seed: Seeds every random choice.
    """
    several = list(models) if isinstance(models, list | tuple) else [models]
    with recorded_warnings() as said:
        sources = list(_sources(several, data))
    return audit_sources(
        sources, analyses=analyses, limit=limit, images=images, seed=seed, warned=said
    )


def _sources(models: Sequence[Any], data: Any) -> Iterator[Source]:
    loaded: dict[object, Dataset] = {}
    stems: set[str] = set()
    subjects = [copy.copy(as_subject(model)) for model in models]
    names = [subject.name for subject in subjects]
    for key in data if isinstance(data, Mapping) else ():
        if key not in names:
            raise DGWError(
                f"{unknown('model', str(key), names)} A dictionary gives data by model name; "
                "pass a dictionary of images and labels through as_split."
            )
    for model, subject in zip(models, subjects, strict=True):
        name, number = subject.name, 1
        given = data.get(name) if isinstance(data, Mapping) else data
        while (stem := files.safe_name(subject.name)[:80].casefold()) in stems:
            number += 1
            subject.name = f"{name[:70]}-{number}"
        stems.add(stem)
        if given is None:
            if subject.record is None:
                raise DGWError(f"{name} has no data of its own. Call audit(model, data).")
            if (recipe := subject.record.data) not in loaded:
                loaded[recipe] = load_dataset(recipe)
            given = loaded[recipe]
        yield Source(
            subject=subject,
            split=split_for(subject, given),
            dataset=given if isinstance(given, Dataset) else None,
            reference=("--ckpt", str(model)) if isinstance(model, str | os.PathLike) else None,
        )


def audit_sources(
    sources: Sequence[Source],
    *,
    analyses: str | Sequence[str],
    limit: int | None,
    images: int | None,
    seed: int,
    warned: Sequence[str] = (),
) -> Audit:
    """`audit`, for models that are already paired with their data."""
    names = [analyses] if isinstance(analyses, str) else analyses
    for name in names:
        if name not in ANALYSES + ON_REQUEST:
            raise unknown("analysis", name, ANALYSES + ON_REQUEST)
    if not sources:
        raise DGWError("There is no model to audit. Pass at least one.")
    if any(count is not None and count < 1 for count in (limit, images)):
        raise DGWError("--limit and --images must be at least 1.")
    chosen, seed = tuple(n for n in ANALYSES + ON_REQUEST if n in names), checked_seed(seed)
    limits = dict.fromkeys(("masks", "embed", "cka"), limit or PICTURED)
    cka = None
    with recorded_warnings() as said:
        models = [_audit_one(source, chosen, limit, limits, images, seed) for source in sources]
    with recorded_warnings() as compared:
        if "cka" in chosen:
            _log.info("Comparing layers.")
            first, *others = (source.subject for source in sources)
            shared = sources[0].split.sample(limits["cka"], seed)
            try:
                cka = cka_panels(first, others, shared, seed=seed)
            except DGWError as error:
                for model in models:
                    model.left_out["cka"] = str(error)

    # CKA shows every model the first one's images, so its warnings are not about the verdicts.
    aside = [f"In the layer comparison only: {w}" for w in compared if w not in [*warned, *said]]
    subset = None if chosen == ANALYSES else chosen or ("none",)
    options: dict[str, object] = {"limit": limit, "seed": seed}
    lines = commands("audit", sources, options | {"images": images, "analyses": subset})
    for name in chosen if lines else ():
        ran = [m.source for m in models if name in m.results or (name == "cka" and cka)]
        most = limits.get(name, limit)
        own = options | {"limit": most if most and any(len(s.split) > most for s in ran) else limit}
        own |= {"images": images} if name == "attribute" else {}
        lines += commands(name, ran, own, together=name == "cka")
    return Audit(
        models=models,
        cka=cka,
        commands=lines,
        warnings=list(dict.fromkeys([*warned, *said])) + aside,
        settings={"analyses": chosen, "limit": limit, "images": images, "seed": seed},
    )


def _audit_one(
    source: Source,
    chosen: Sequence[str],
    limit: int | None,
    limits: Mapping[str, int],
    images: int | None,
    seed: int,
) -> ModelAudit:
    subject, split = source.subject, source.split.sample(limit, seed)
    validation = source.dataset.validation.sample(limit, seed) if source.dataset else None
    held_out = validation if validation and len(validation) else None
    analyses: dict[str, Callable[[Subject, Split], Result]] = {
        "eval": evaluate,
        "masks": lambda *pair: masks(*pair, seed=seed),
        "attribute": lambda *pair: attribute(*pair, images=images, seed=seed),
        "embed": lambda *pair: embed(*pair, seed=seed),
        "calibration": lambda *pair: calibration(*pair, validation=held_out, seed=seed),
        "swap": lambda _, part: _swap(source, part, seed),
        "rank": lambda *_: _rank(source, limit, seed),
    }
    _log.info("Auditing %s on %s images of %s.", subject.name, f"{len(split):,}", split.name)
    evidence = shortcut.gather(subject, split, seed)
    results, left_out = {}, {name: "Not asked for." for name in ANALYSES if name not in chosen}
    left_out |= {n: why for n, why in _on_request(subject, split).items() if n not in chosen}
    for name in (name for name in chosen if name in analyses):
        if name == "masks" and subject.tokens is None:
            left_out[name] = "Only DGW has attention masks."
            continue
        _log.info("  %s", name)
        try:
            results[name] = analyses[name](
                subject, source.split.sample(limits.get(name, limit), seed)
            )
        except DGWError as error:
            left_out[name] = str(error)
    return ModelAudit(
        origin=Origin.of(subject, split),
        verdict=shortcut.decide(evidence),
        evidence=evidence,
        results=results,
        left_out=left_out,
        source=source,
    )


def _rank(source: Source, limit: int | None, seed: int) -> Result:
    """As the command would: the training images, unless the audit is of another named split."""
    from dgw_interp.analysis.ranking import rank

    part = "train" if source.part == "test" else source.part
    return rank(source.subject, source.dataset or source.split, split=part, limit=limit, seed=seed)


def _swap(source: Source, split: Split, seed: int) -> Result:
    from dgw_interp.analysis.swapping import swap

    return swap(source.subject, split, train=source.dataset, seed=seed)


def _on_request(subject: Subject, split: Split) -> dict[str, str]:
    """Those of `ON_REQUEST` that suit the subject, and why they are not run by default."""
    found = {}
    with suppress(DGWError):
        subject.collect(lambda x: subject.classify(subject.features(x)), split.images[:1])
        found["swap"] = "It trains a decoder first. Add swap to --analyses to include it."
    if "bias" in subject.branches:
        found["rank"] = "It shows training images. Add rank to --analyses to include it."
    return found
