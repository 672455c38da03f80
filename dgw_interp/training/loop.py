"""The training loop: steps, evaluation, selection and saving."""

import logging
import signal
import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from dgw_interp.checkpoint.record import FORMAT_VERSION, Record
from dgw_interp.checkpoint.store import as_trained, snapshot, state_path
from dgw_interp.checkpoint.usage import asks_for_validation_labels, usage_of
from dgw_interp.config.base import Config
from dgw_interp.config.selection import PAIRED, rule_named
from dgw_interp.data import Dataset
from dgw_interp.data.labelling import most_common_bias
from dgw_interp.data.split import Split
from dgw_interp.devices import pick_device
from dgw_interp.errors import RUN_NOTES, DGWError, warn
from dgw_interp.messages import note
from dgw_interp.methods.registry import require_bias_labels, type_of
from dgw_interp.migrations.checkpoints import began_without_groups
from dgw_interp.nn.backbones import Backbone
from dgw_interp.outputs import check_file, existing
from dgw_interp.training import saving, selection
from dgw_interp.training.batches import stored_inputs
from dgw_interp.training.forecast import Forecast
from dgw_interp.training.precision import precision_in
from dgw_interp.training.process import deferred_signals, training_numerics
from dgw_interp.training.stages import check_continues
from dgw_interp.training.trainer import Trainer

Watcher = Callable[[int, Record], None]
"""Called after each step with its number and the record as of the last evaluation."""

_CHECK_EVERY = 25
_SAVE_SECONDS = 120
_GROUPS = "inferred_groups"


class _Run:
    """One run's progress towards its checkpoint."""

    def __init__(
        self,
        progress: saving.Progress,
        data: Dataset,
        splits: Mapping[str, Split],
        out: Path,
        device: torch.device,
    ) -> None:
        self.progress, self.splits, self.out, self.device = progress, splits, out, device
        saved, config = progress.record, progress.record.config
        scored = list(splits.values())
        self.forecast = Forecast(config, data, device, scored=sum(map(len, scored)))
        train = data.train
        if began_without_groups(config.method, progress.state):
            train = replace(train, group_ids=None)
        opened = None
        if progress.state and saved.backbone:
            opened = as_trained(Backbone(config.backbone, config.input_size), saved.backbone)
        self.trainer = trainer = Trainer(
            config, train, device, data.validation, scored=scored, backbone=opened
        )
        self.forecast.plan(trainer.spans, saved.trained_steps)
        backbone = trainer.method.backbone_identity()
        self.groups: np.ndarray | None = None
        if progress.state:
            check_continues(saved, trainer.spans)
            if (backbone and backbone.sha256) != (saved.backbone and saved.backbone.sha256):
                raise DGWError(
                    f"Cannot resume {out}: the weights of the backbone {config.backbone} "
                    "have changed. Restore them, or start again with --force in place of --resume."
                )
            trainer.load_state(progress.state, saved.trained_steps)
            if _GROUPS in progress.state:
                self.groups = progress.state[_GROUPS].numpy()
        if saved.rule == PAIRED and not saved.aligned_bias:
            saved = replace(saved, aligned_bias=most_common_bias(data.train))
        if config.precision == "auto":
            saved = replace(saved, config=replace(config, precision=precision_in(trainer.method)))
        stages = tuple(span.length for span in trainer.spans)
        self.record = replace(
            saved, stages=stages, backbone=backbone, format_version=FORMAT_VERSION
        )
        final = trainer.spans[-1].stage
        if final.fit and final.steps == 1:  # A single fit leaves nothing to choose from.
            usage = replace(saved.usage, selection_split=None, selection_bias_labels=False)
            if "validation" not in usage.training_splits:
                usage = replace(usage, balanced_validation=False)
            self.record = replace(self.record, selection="last", rule="last", usage=usage)
        elif saved.selection != config.selection:
            logging.getLogger(RUN_NOTES).info(
                "The validation data has no %s, so the last step's weights will be kept.",
                "bias labels" if data.validation.bias is None else "conflicting images",
            )
        self.inputs = {n: stored_inputs(trainer.method, s, device) for n, s in splits.items()}
        self.unchecked: list[Tensor] = []
        self.saved_at = time.monotonic()
        self.only_class: str | None = None
        """The one class that the kept weights predict for every test image, if they do."""

    def advance(self, step: int, *, save: bool) -> None:
        """Take a step, and evaluate or save if it is time."""
        self.forecast.start()
        terms, span = self.trainer.step(step), self.trainer.span
        self.forecast.stop(step, terms["loss"], span)
        self.unchecked.append(terms["loss"])
        every = span.stage.eval_every or self.record.config.eval_every
        due = (step - span.before) % every == 0 or step == span.last
        save = save or due or time.monotonic() - self.saved_at > _SAVE_SECONDS
        if save or step % _CHECK_EVERY == 0:
            self._check_losses(step)
        if due and span is self.trainer.spans[-1]:
            self._evaluate(step, terms)
        if save:
            self._save(step)

    def _check_losses(self, step: int) -> None:
        finite = torch.stack(self.unchecked).isfinite().tolist()
        self.unchecked.clear()
        if not all(finite):
            raise self._diverged("The loss", step - len(finite) + 1 + finite.index(False))

    def _diverged(self, what: str, step: int) -> DGWError:
        saved = self.record.trained_steps
        return DGWError(
            f"{what} turned NaN or infinite at step {step}. "
            + (f"The last good state, of step {saved}, stays beside {self.out}. " if saved else "")
            + f"Train again with --force and a learning rate below lr={self.record.config.lr:g}."
        )

    def _evaluate(self, step: int, terms: dict[str, Tensor]) -> None:
        record, method = self.record, self.trainer.method
        entry: dict = {"step": step, "losses": {n: float(f"{t:.6g}") for n, t in terms.items()}}
        rule = rule_named(record.rule)
        if rule.infers_groups and self.groups is None:
            validation = self.splits["validation"], self.inputs["validation"]
            self.groups = selection.inferred_groups(self.trainer, *validation)
        if rule.split:
            smallest = selection.smallest_group(rule, self.splits[rule.split], self.groups)
            record = replace(record, smallest_group=smallest)
        pairs = record.aligned_bias if rule.name == PAIRED else ()
        for name, split in self.splits.items():
            predictions = selection.predict(method, split, self.device, self.inputs[name])
            groups = self.groups if name == "validation" else None
            entry[name] = selection.accuracies(predictions, split, groups, pairs)
        history = (*record.history, entry)
        best = max(history, key=lambda each: selection.merit(each, record.rule))
        if best is entry:
            self.progress.kept = snapshot(method)
            constant = len(set(predictions)) == 1 < len(set(split.labels))
            self.only_class = split.class_names[predictions[0]] if constant else None
        self.record = replace(record, history=history, step=best["step"])

    def _save(self, step: int) -> None:
        progress = self.progress
        if not self.trainer.is_finite():
            raise self._diverged("A weight", step)
        progress.record = replace(self.record, trained_steps=step)
        progress.state = self.trainer.state()
        if self.groups is not None:
            progress.state[_GROUPS] = torch.from_numpy(self.groups)
        saving.save(self.out, progress)
        self.record, self.saved_at = progress.record, time.monotonic()


def _new_record(
    config: Config, data: Dataset, splits: Mapping[str, Split], *, balanced: bool
) -> Record:
    """The record of a run that has not begun. It refuses data that cannot serve the run."""
    train, conflicting = data.train, splits["test"].conflicting
    require_bias_labels(type_of(config), config, {"train": train, "validation": data.validation})
    faces = data.family == "bffhq" and conflicting is not None and conflicting.any()
    headline: Literal["accuracy", "conflicting_accuracy"]
    headline = "conflicting_accuracy" if faces else "accuracy"
    chosen, rule = selection.choose_rule(config.selection, splits, headline)
    height, width = train.size
    return Record(
        config=config,
        data=data.recipe,
        fingerprint=data.fingerprint,
        class_names=train.class_names,
        bias_names=train.bias_names,
        aligned_bias=train.aligned_bias if train.bias_names else (),
        attributes=tuple(train.attributes),
        image_size=(height, width),
        step=0,
        trained_steps=0,
        selection=chosen,
        rule=rule,
        usage=usage_of(config, rule, labelled=train.bias is not None, balanced=balanced),
        headline=headline,
    )


def train(
    config: Config,
    data: Dataset,
    out: str | PathLike[str],
    *,
    device: str | torch.device = "auto",
    resume: bool = False,
    force: bool = False,
    watch: Watcher | None = None,
) -> Record:
    """Train, keep the selected step's weights at `out`, and return that checkpoint's record.

    An existing file is kept unless `resume` continues it or `force` replaces it. Ctrl-C and
    SIGTERM take effect once the current step has been saved.
    """
    inputs = data.recipe.inputs + existing([config.backbone])
    out, device = check_file(out, inputs, force=True), pick_device(device)
    data.check_trainable()
    balanced = data.balanced_validation if asks_for_validation_labels(config) else None
    data = replace(data, validation=balanced) if balanced else data
    splits = selection.scored_splits(config, data)
    record = _new_record(config, data, splits, balanced=bool(balanced))
    if resume and force:
        raise DGWError("--resume continues a run and --force replaces it. Give only one.")
    with training_numerics(device), saving.sole_writer(out):
        if not resume and not force:
            for path in (out, state_path(out)):
                if path.exists():
                    raise DGWError(
                        f"{path} exists and was kept. Continue it with --resume, replace it with "
                        "--force, or choose another --out."
                    )
        if resume:
            progress = saving.find_state(out, record)
        else:
            progress = saving.Progress(record, replaces=saving.digest(out))
        record = progress.record
        # Cutting a run short may move the ends of its stages, which only the method can tell.
        cut = len(record.stages) > 1 and sum(s.steps for s in record.stages) != record.config.steps
        if record.finished and not cut:
            if progress.state and not saving.is_saved(out, record):
                saving.save(out, progress)
            return record
        run = _Run(progress, data, splits, out, device)
        if record.finished:
            saving.save(out, replace(progress, record=run.record))
            return run.record
        with deferred_signals() as received:
            for step in range(record.trained_steps + 1, record.config.steps + 1):
                stopping = bool(received)
                run.advance(step, save=stopping)
                if watch:
                    watch(step, run.record)
                if stopping:
                    break
    if received:
        note(f"Saved step {step}; go on with --resume.")
        signal.raise_signal(received[0])
        if not run.record.finished:
            raise KeyboardInterrupt
    if run.only_class:
        warn(
            f"At the kept step the model predicts one class, {run.only_class!r}, for every test "
            "image. Train for longer or lower the learning rate."
        )
    for caveat in run.trainer.method.caveats():
        warn(caveat)
    return run.record
