"""A verdict on each model, then every analysis that applies."""

import copy
import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from dgw_interp import files
from dgw_interp.analysis import registry
from dgw_interp.analysis.entry import Analysis, resolved
from dgw_interp.analysis.inputs import checked_seed, field_for, split_for
from dgw_interp.analysis.result import Origin, Result
from dgw_interp.auditing import discovery
from dgw_interp.auditing.answers import Answers
from dgw_interp.auditing.data import checked
from dgw_interp.auditing.gate import baseline as baselines
from dgw_interp.auditing.gate.checks import checks, refuse_early
from dgw_interp.auditing.gate.limits import Limits
from dgw_interp.auditing.groupings import by_class, by_labels
from dgw_interp.auditing.model import AttributeVerdict, ModelAudit
from dgw_interp.auditing.notices import recorded_warnings, without_paths
from dgw_interp.auditing.result import Audit
from dgw_interp.auditing.sources import Source, commands
from dgw_interp.auditing.verdict import shortcut
from dgw_interp.auditing.verdict.rules import decide
from dgw_interp.checking.result import DataCheck
from dgw_interp.data import Dataset, load_dataset
from dgw_interp.discovery.locators import SMALL
from dgw_interp.errors import DGWError, require, unknown
from dgw_interp.messages import note, unsaid
from dgw_interp.models.adapt.compatibility import checked_logits
from dgw_interp.models.adapt.matching import match_classes
from dgw_interp.models.wrapped import Model, as_subject

DATA_CHECK = "data-check"
"""Its name among the analyses."""
_CKA_PHOTOGRAPHS = 128
_HYPOTHESES = ("concept", "edit", "region")
_SEARCH = (*_HYPOTHESES, "backbone", "words")


def audit(
    models: Model | Sequence[Model],
    data: Any = None,
    *,
    field: Any = None,
    analyses: str | Sequence[str] | None = None,
    limit: int | None = None,
    images: int | None = None,
    seed: int = 0,
    search: Mapping[str, Any] | None = None,
    private: bool = False,
    fail_on: str | Sequence[str] = (),
    min_accuracy: float | None = None,
    min_worst_group: float | None = None,
    baseline: str | os.PathLike[str] | None = None,
) -> Audit:
    """Say whether each model can ship: what it leans on, what that costs, and what to do.

    The result's `failures` has a line for each limit that a model misses. A limit that cannot be
    measured raises a `DGWError`.

    Args:
        models: One or several subjects, modules or paths of checkpoints.
        data: A split, a data set (for its test split), or anything that `as_split` takes; or a
            dictionary of them by model name. By default, each checkpoint's own test split.
        field: Images from where the models will be used, with or without labels: a folder, a
            table, a data set, or anything that `as_split` takes.
        analyses: The names of analyses. By default `data-check`, `discover`, `eval`, `masks`,
            `attribute`, `embed`, `calibration`, `cka` and any other that runs unasked. With none,
            only the verdict on the bias labels.
        limit: The most images for anything. By default the verdict, `eval` and `calibration`
            use all of them, and `masks`, `embed` and `cka` 2,000. For `cka`, 128 photographs.
        images: How many images `attribute` explains.
        seed: Seeds every random choice.
        search: Any of `discover`'s `concept`, `edit`, `region`, `backbone` and `words`, by name.
        private: Leave the images and their paths out of all that is written.
        fail_on: The verdicts that fail, such as `shortcut`.
        min_accuracy: The least accuracy that passes, as a fraction.
        min_worst_group: The same for the worst group. It needs bias labels.
        baseline: The JSON of an earlier audit of the same images. Falling behind it fails.
    """
    limits = Limits(
        fail_on=(fail_on,) if isinstance(fail_on, str) else tuple(fail_on),
        min_accuracy=min_accuracy,
        min_worst_group=min_worst_group,
        baseline=None if baseline is None else Path(baseline).expanduser(),
    )
    several = list(models) if isinstance(models, list | tuple) else [models]
    with recorded_warnings() as said:
        sources = [with_field(source, field) for source in _sources(several, data)]
    made = audit_sources(
        sources,
        analyses=analyses,
        limit=limit,
        images=images,
        seed=seed,
        search=search or {},
        private=private,
        limits=limits,
        warned=said,
    )
    made.require_measured()
    return made


def _sources(models: Sequence[Any], data: Any) -> Iterator[Source]:
    loaded: dict[object, Dataset] = {}
    subjects = [copy.copy(as_subject(model)) for model in models]
    names = [subject.name for subject in subjects]
    for key in data if isinstance(data, Mapping) else ():
        if key not in names:
            raise DGWError(
                f"{unknown('model', str(key), names)} A dictionary gives data by model name; "
                "pass a dictionary of images and labels through as_split."
            )
    for model, subject, own in zip(models, subjects, files.distinct(names), strict=True):
        name, subject.name = subject.name, own
        given = data.get(name) if isinstance(data, Mapping) else data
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
            named={"ckpt": model} if isinstance(model, str | os.PathLike) else {},
        )


def with_field(source: Source, field: Any) -> Source:
    """The source with these field images, as its model sees them."""
    if field is None:
        return source
    images = field_for(source.subject, field, source.dataset or source.split)
    path = Path(field) if isinstance(field, str | os.PathLike) else None
    return replace(source, field_images=images, field_path=path)


def audit_sources(
    sources: Sequence[Source],
    *,
    analyses: str | Sequence[str] | None,
    limit: int | None,
    images: int | None,
    seed: int,
    search: Mapping[str, Any],
    private: bool,
    limits: Limits,
    warned: Sequence[str] = (),
) -> Audit:
    """`audit`, for models that are already paired with their data."""
    if not sources:
        raise DGWError("There is no model to audit. Pass at least one.")
    if any(count is not None and count < 1 for count in (limit, images)):
        raise DGWError("--limit and --images must be at least 1.")
    entries = {name: entry for name, entry in registry.analyses().items() if entry.in_audit}
    named = _named(analyses, [DATA_CHECK, *entries])
    require("search option", search, _SEARCH)
    search = {name: value for name, value in search.items() if value}
    plan = _Plan(entries, named, limit, images, checked_seed(seed), search, private, limits)
    refuse_early(limits, sources)
    names = [source.subject.name for source in sources]
    before = baselines.read(limits.baseline, names) if limits.baseline else [None] * len(names)
    with recorded_warnings() as said:
        models = [_audit_one(*each, plan) for each in zip(sources, before, strict=True)]
        models = [
            replace(model, checks=list(checks(model, limits, baseline)))
            for model, baseline in zip(_with_data_checks(models, plan), before, strict=True)
        ]
    with recorded_warnings() as noticed:
        compared = _compare(sources, models, plan)

    # A comparison shows every model the first one's images, so its warnings are not about verdicts.
    aside = [f"In comparing the models only: {w}" for w in noticed if w not in [*warned, *said]]
    chosen = (DATA_CHECK,) * any(model.data_check for model in models) + tuple(
        name for name, entry in entries.items() if any(plan.wants(entry, s) for s in sources)
    )
    return Audit(
        models=models,
        compared=compared,
        commands=[] if private else _commands(sources, models, compared, plan),
        warnings=list(dict.fromkeys(map(plan.told, [*warned, *said, *aside]))),
        baseline=limits.baseline,
        settings={"analyses": chosen, "limit": limit, "images": images, "seed": plan.seed},
    )


def _named(analyses: str | Sequence[str] | None, known: Collection[str]) -> tuple[str, ...] | None:
    if analyses is None:
        return None
    names = [analyses] if isinstance(analyses, str) else analyses
    require("analysis", names, known)
    return tuple(name for name in known if name in names)


@dataclass(frozen=True)
class _Plan:
    entries: Mapping[str, Analysis]
    named: tuple[str, ...] | None
    """None where the caller left the choice to the audit."""
    limit: int | None
    images: int | None
    seed: int
    search: Mapping[str, Any]
    private: bool
    limits: Limits

    def told(self, message: str) -> str:
        return without_paths(message) if self.private else message

    def hides(self, entry: Analysis) -> bool:
        """A search is needed for the verdict, so only its figure is left out."""
        return self.private and entry.shows_images and entry.name != "discover"

    def needs(self, entry: Analysis, source: Source) -> bool:
        """Whether an option asks for it, so that it cannot be left out."""
        if entry.name == "discover":
            return any(name in self.search for name in _HYPOTHESES)
        return entry.name == "eval" and bool(source.field_images)

    def wants(self, entry: Analysis, source: Source) -> bool:
        if self.needs(entry, source):
            return True
        if self.named is None:
            return not (self.hides(entry) or entry.unasked(source.subject, source.split))
        return entry.name in self.named and not self.hides(entry)

    def most(self, entry: Analysis, source: Source) -> int | None:
        """CKA passes every image again and keeps every layer, so it gets few photographs."""
        costly = entry.name == "cka" and max(source.split.size) > SMALL
        return self.limit or (_CKA_PHOTOGRAPHS if costly else entry.limit)

    def options(self, entry: Analysis) -> dict[str, Any]:
        if entry.name == "discover":
            return dict(self.search)
        return {"images": self.images} if entry.name == "attribute" and self.images else {}

    def run(self, entry: Analysis, source: Source, others: Sequence[Source] = ()) -> Result:
        """As its command would: on its own default split, unless the audit names another."""
        note(f"  {entry.name}")
        part, split = source.part, source.split
        if part == "test" and entry.split != part and source.dataset:
            part, split = entry.split, source.dataset.split(entry.split)
        options = self.options(entry)
        if entry.takes_field and source.field_images:
            options["field"] = source.field_images.sample(self.limit, self.seed)
        return entry.run(
            source.subject,
            split,
            others=[other.subject for other in others],
            dataset=source.dataset,
            part=part,
            limit=self.most(entry, source),
            seed=self.seed,
            **options,
        )


def _with_data_checks(models: Sequence[ModelAudit], plan: _Plan) -> list[ModelAudit]:
    """One for each data set. A planted bias is known, so by default its data is not checked."""
    sharing: dict[object, list[ModelAudit]] = {}
    for model in models:
        source = model.source
        if not source.split.repaint if plan.named is None else DATA_CHECK in plan.named:
            sharing.setdefault(source.dataset or model.answers.keys, []).append(model)
    found: dict[ModelAudit, DataCheck] = {}
    for alike in sharing.values():
        found |= dict.fromkeys(alike, checked(alike, plan.limit, plan.seed))
    return [replace(model, data_check=found.get(model)) for model in models]


def _audit_one(source: Source, baseline: baselines.Baseline | None, plan: _Plan) -> ModelAudit:
    subject, split = source.subject, source.split.sample(plan.limit, plan.seed)
    note(f"Auditing {subject.name} on {len(split):,} images of {split.name}.")
    evidence = shortcut.gather(subject, split, plan.seed, source.dataset)
    results: dict[str, Any] = {}
    left_out = {}
    for name, entry in plan.entries.items():
        objection = entry.applies(subject, split)
        if not plan.wants(entry, source):
            if plan.hides(entry):
                left_out[name] = "It shows images, and this audit is private."
            elif not (why := entry.unasked(subject, split)):
                left_out[name] = "Not asked for."
            elif not objection:
                left_out[name] = f"{why} Add {name} to --analyses to include it."
        elif objection:
            left_out[name] = objection
        elif not entry.compares:
            try:
                results[name] = plan.run(entry, source)
            except DGWError as error:
                if plan.needs(entry, source):
                    raise
                left_out[name] = plan.told(str(error))
    with unsaid():
        train = source.dataset and source.dataset.train
        train = match_classes(subject, train, positional=False) if train else None
    groupings = [by_class(split), *by_labels(split, train)]
    if found := results.get("discover"):
        also = baseline.unstored if baseline else ()
        groupings += discovery.groupings(found, split, plan.limit, also)
    field = results["eval"].field if source.field_images else None
    return ModelAudit(
        origin=Origin.of(subject, split),
        findings=[AttributeVerdict(decide(each), each) for each in evidence],
        found_otherwise=[
            resolved(judge)(result)
            for name, result in results.items()
            if (judge := plan.entries[name].verdict)
        ],
        results=results,
        left_out=left_out,
        source=replace(source, split=split),
        answers=Answers.of(split, checked_logits(subject, split).argmax(axis=1), groupings),
        field_answers=Answers.of(field.split, field.predictions, [by_class(field.split)])
        if field and field.labelled
        else None,
        cue_shift=discovery.cue_shift(found, split, field.split) if found and field else None,
        private=plan.private,
    )


def _compare(
    sources: Sequence[Source], models: Sequence[ModelAudit], plan: _Plan
) -> dict[str, Result]:
    found = {}
    for name, entry in plan.entries.items():
        able = {
            source: model
            for source, model in zip(sources, models, strict=True)
            if plan.wants(entry, source) and name not in model.left_out
        }
        if entry.compares and able:
            first, *others = able
            try:
                found[name] = plan.run(entry, first, others)
            except DGWError as error:
                for model in able.values():
                    model.left_out[name] = plan.told(str(error))
    return found


def _commands(
    sources: Sequence[Source], models: Sequence[ModelAudit], compared: Collection[str], plan: _Plan
) -> list[str]:
    """The command of the audit, then those of its sections."""
    shared: dict[str, object] = {"limit": plan.limit, "seed": plan.seed}
    subset = None if plan.named is None else plan.named or ("none",)
    own = {"images": plan.images, "analyses": subset} | vars(plan.limits)
    field = {"field": sources[0].field_path}
    lines = commands("audit", sources, shared | own | field | dict(plan.search))
    if callable(plan.search.get("edit")) or (sources[0].field_images and not field["field"]):
        return []
    for name, entry in plan.entries.items() if lines else ():
        ran = [
            source
            for source, model in zip(sources, models, strict=True)
            if name in model.results or (name in compared and name not in model.left_out)
        ]
        most = plan.most(entry, ran[0]) if ran else None
        capped = {"limit": most} if most and any(len(each.split) > most for each in ran) else {}
        options = shared | capped | plan.options(entry) | (field if entry.takes_field else {})
        lines += commands(name, ran, options, together=entry.compares)
    return lines
