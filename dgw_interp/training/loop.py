"""The training loop: steps, evaluation, selection and saving."""

import logging
import signal
import time
from collections.abc import Callable
from dataclasses import replace
from os import PathLike
from pathlib import Path

import torch
from torch import Tensor

from dgw_interp.checkpoint.record import Record
from dgw_interp.checkpoint.store import refuse_to_overwrite, snapshot, state_path
from dgw_interp.config.base import Config
from dgw_interp.data import Dataset
from dgw_interp.devices import pick_device
from dgw_interp.errors import DGWError, warn
from dgw_interp.training import saving
from dgw_interp.training.process import deferred_signals, training_numerics
from dgw_interp.training.selection import accuracies, merit, predict, usable_rule
from dgw_interp.training.trainer import Trainer

Watcher = Callable[[int, Record], None]
"""Called after each step with its number and the record as of the last evaluation."""

_CHECK_EVERY = 25
_SAVE_SECONDS = 120


class _Run:
    """One run's progress towards its checkpoint."""

    def __init__(self, record: Record, data: Dataset, out: Path, device: torch.device) -> None:
        self.record, self.out, self.device = record, out, device
        limit = record.config.eval_limit or None
        self.splits = {"validation": data.validation.sample(limit), "test": data.test.sample(limit)}
        self.trainer = Trainer(record.config, data.train, device)
        self.kept: dict[str, Tensor] = {}
        self.unchecked: list[Tensor] = []
        self.saved_at = time.monotonic()
        self.warned = False

    def advance(self, step: int, *, save: bool) -> None:
        """Take a step, and evaluate or save if it is time."""
        config = self.record.config
        terms = self.trainer.step(step)
        self.unchecked.append(terms["loss"])
        scoring = step % config.eval_every == 0 or step == config.steps
        save = save or scoring or time.monotonic() - self.saved_at > _SAVE_SECONDS
        if save or step % _CHECK_EVERY == 0:
            self._check_losses(step)
        if scoring:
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
            + f"Train again with --force and a rate below lr={self.record.config.lr:g}."
        )

    def _evaluate(self, step: int, terms: dict[str, Tensor]) -> None:
        record, method = self.record, self.trainer.method
        entry: dict = {"step": step, "losses": {n: float(f"{t:.6g}") for n, t in terms.items()}}
        for name, split in self.splits.items():
            predictions = predict(method, split, self.device)
            entry[name] = accuracies(predictions, split)
        if len(set(predictions)) == 1 < len(set(split.labels)) and not self.warned:
            self.warned = True
            warn(
                f"At step {step} the model predicts one class, "
                f"{split.class_names[predictions[0]]!r}, for every test image. "
                "If that lasts, train for longer or lower the learning rate."
            )
        history = (*record.history, entry)
        best = max(history, key=lambda each: merit(each, record.selection))
        if best is entry:
            self.kept = snapshot(method)
        self.record = replace(record, history=history, step=best["step"])

    def _save(self, step: int) -> None:
        state = self.trainer.state()
        if not all(parameter.isfinite().all() for parameter in self.trainer.method.parameters()):
            raise self._diverged("A weight", step)
        record = replace(self.record, trained_steps=step)
        saving.save(self.out, record, state, self.kept)
        self.record, self.saved_at = record, time.monotonic()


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
    out, device = Path(out).expanduser(), pick_device(device)
    height, width = data.train.images.shape[2:]
    record = Record(
        config=config,
        data=data.recipe,
        fingerprint=data.fingerprint,
        class_names=data.train.class_names,
        bias_names=data.train.bias_names,
        aligned_bias=data.train.aligned_bias if data.train.bias_names else (),
        image_size=(height, width),
        step=0,
        trained_steps=0,
        selection=usable_rule(config.selection, data.validation.sample(config.eval_limit or None)),
    )
    if resume and force:
        raise DGWError("--resume continues a run and --force replaces it. Give only one.")
    with training_numerics(device), saving.sole_writer(out):
        state: dict[str, Tensor] = {}
        kept: dict[str, Tensor] = {}
        if resume:
            record, state, kept = saving.find_state(out, record)
        elif not force:
            for path in (out, state_path(out)):
                refuse_to_overwrite(path, "Continue it with --resume, replace it with --force")
        if record.finished:
            if state:
                saving.save(out, record, state, kept)
            return record
        run = _Run(record, data, out, device)
        if state:
            run.trainer.load_state(state)
            run.kept = kept
        with deferred_signals() as received:
            for step in range(record.trained_steps + 1, record.config.steps + 1):
                stopping = bool(received)
                run.advance(step, save=stopping)
                if watch:
                    watch(step, run.record)
                if stopping:
                    break
    if received:
        logging.getLogger("dgw_interp").info("Saved step %d; go on with --resume.", step)
        signal.raise_signal(received[0])
        if not run.record.finished:
            raise KeyboardInterrupt
    return run.record
