"""What an audit holds, and how it is saved."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from dgw_interp import files, outputs
from dgw_interp.analysis.result import Result, write_figures
from dgw_interp.auditing.actions import Action
from dgw_interp.auditing.comparison import Comparison, side_by_side
from dgw_interp.auditing.gate.limits import Check
from dgw_interp.auditing.model import ModelAudit
from dgw_interp.auditing.page.render import page
from dgw_interp.checking.result import DataCheck
from dgw_interp.config.look import DEFAULT, Look
from dgw_interp.errors import DGWError, warn
from dgw_interp.messages import some
from dgw_interp.plots.parts.style import Rendered, checked_formats

_ACTIONS = "audit-actions.csv"


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Audit:
    """Verdicts and analyses that can save themselves as one page, or as separate files."""

    models: Sequence[ModelAudit]
    compared: Mapping[str, Result]
    """By analysis, the results that take all the models at once."""
    commands: Sequence[str]
    """Command lines that reproduce it. Empty if a model or its data exists only in Python."""
    warnings: Sequence[str]
    settings: Mapping[str, Any]
    notes: list[str] = field(default_factory=list)
    """Your own sentences for the top of the page. Append to it before saving."""
    look: Look = DEFAULT
    """How its figures are presented."""
    baseline: Path | None = None

    @property
    def checks(self) -> list[Check]:
        """How each model fared against each limit of the gate."""
        return [check for model in self.models for check in model.checks]

    @property
    def failures(self) -> list[str]:
        """A line for each reason that a model fails the gate."""
        return [check.reason for check in self.checks if check.outcome == "failed"]

    def require_measured(self) -> None:
        """Refuse a gate that has a limit with no evidence."""
        if lacking := [check.reason for check in self.checks if check.outcome == "not measured"]:
            raise DGWError("\n".join([*lacking, *self.failures]))

    @cached_property
    def comparison(self) -> Comparison | None:
        """The models side by side, each against the first, if they were given the same images."""
        return side_by_side(self.models)

    @property
    def private(self) -> bool:
        """Whether all that it writes leaves out the images and their paths."""
        return any(model.private for model in self.models)

    @property
    def cka(self) -> Result | None:
        """The first model's layers against each other one's, or against its own."""
        return self.compared.get("cka")

    @property
    def results(self) -> list[Result]:
        """The results that have figures. Those of a private audit show no image."""
        found: list[Result] = []
        for model in self.models:
            own = dict(model.results)
            if model.field:
                own["eval"] = replace(own["eval"], field=None)
            if self.private:
                own.pop("discover", None)
            else:
                own["field"] = model.field
            found += filter(None, own.values())
        return [*found, *(() if self.private else self.data_checks), *self.compared.values()]

    @property
    def data_checks(self) -> list[DataCheck]:
        """One for each data set that was checked."""
        return list(dict.fromkeys(model.data_check for model in self.models if model.data_check))

    @property
    def inputs(self) -> list[Path]:
        """The files and folders of its models, data and baseline."""
        read = (each for model in self.models for each in (model.origin, model.field) if each)
        return [*(path for each in read for path in each.inputs), *filter(None, [self.baseline])]

    @cached_property
    def _figures(self) -> dict[str, Rendered]:
        """They are drawn once, for the page and the files."""
        made = (result.styled(self.look).rendered(notes=False) for result in self.results)
        return {stem: figure for figures in made for stem, figure in figures.items()}

    def to_dict(self) -> dict[str, Any]:
        """Everything on the page but the pictures, as JSON types."""
        compared = {name: result.to_dict() for name, result in self.compared.items()}
        return {
            "results": [model.to_dict() for model in self.models],
            "cka": compared.pop("cka", {}).get("results"),
            "compared": compared,
            "comparison": self.comparison and self.comparison.to_dict(),
            "failures": self.failures,
            **files.plain({k: getattr(self, k) for k in ("commands", "warnings", "settings")}),
        }

    def html(self) -> str:
        """The page, with its styles and pictures inside it."""
        return page(self, self._figures)

    @property
    def listed_actions(self) -> list[Action]:
        """The actions of all the models that may be written out, each once."""
        every = (action for model in self.models for action in model.listed_actions)
        return list({tuple(action.to_dict().values()): action for action in every}.values())

    @property
    def actions(self) -> list[dict[str, str]]:
        """What to collect, remove and relabel: the rows of `audit-actions.csv`."""
        return [action.to_dict() for action in self.listed_actions]

    def save(self, file: str | os.PathLike[str] = "audit.html") -> Path:
        """Write the page. A folder gets `audit.html`."""
        path = Path(file).expanduser()
        path = path / "audit.html" if path.is_dir() else path
        return files.write(outputs.check_file(path, self.inputs, force=True), self.html())

    def save_figures(
        self, folder: str | os.PathLike[str], formats: str | Sequence[str] = ("png",)
    ) -> list[Path]:
        """Write `audit.json`, `audit-actions.csv`, and each figure beside its JSON."""
        folder, formats = outputs.check_folder(folder, self.inputs), checked_formats(formats)
        written = [files.write(folder / "audit.json", files.to_json(self.to_dict()), self.inputs)]
        if rows := self.actions:
            written.append(files.write(folder / _ACTIONS, files.to_csv(rows), self.inputs))
        else:
            outputs.set_aside([folder / _ACTIONS], self.inputs)
        as_on_page = list(formats) == ["png"] and not self.look.width
        for result in (result.styled(self.look) for result in self.results):
            if as_on_page:
                drawn = {stem: self._figures[stem] for stem in result.drawings()}
                written += write_figures(result, drawn, folder)
            else:
                written += result.save(folder, formats)
        if self.private:
            _warn_of_others(folder, written)
        return written

    def __repr__(self) -> str:
        verdicts = (f"{m.origin.subject}: {m.verdict.outcome}" for m in self.models)
        return f"Audit({', '.join(verdicts)})"


def _warn_of_others(folder: Path, written: Sequence[Path]) -> None:
    own = {"", "audit", *(path.name.partition(".")[0] for path in written)}
    if others := [path.name for path in folder.iterdir() if path.name.partition(".")[0] not in own]:
        warn(
            f"{folder} also holds {some(sorted(others), 3)}, which this audit did not write and "
            "which may show images. Share only the new files, or choose an empty --out."
        )
