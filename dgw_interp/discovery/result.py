"""What `discover` found, in numbers, in a sentence and as a figure."""

from dataclasses import dataclass
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from dgw_interp.analysis.result import Origin, Result, with_origin
from dgw_interp.config.look import DEFAULT
from dgw_interp.data import Dataset, Split
from dgw_interp.data.sets import SPLITS
from dgw_interp.data.split import Labels
from dgw_interp.discovery import groups, wording
from dgw_interp.discovery.candidate import Candidate
from dgw_interp.discovery.cue import Cue, Group
from dgw_interp.discovery.cues.concepts import Concept
from dgw_interp.discovery.division import Division
from dgw_interp.discovery.evidence import doubts
from dgw_interp.discovery.evidence.testing import Outcome
from dgw_interp.discovery.evidence.trial import HOSTS, THRESHOLD, smallest_pull
from dgw_interp.discovery.search import Search
from dgw_interp.errors import DGWError
from dgw_interp.files import spared
from dgw_interp.models.adapt.compatibility import prepare
from dgw_interp.models.base import Subject
from dgw_interp.outputs import check_folder
from dgw_interp.stats.intervals import Estimate, Flags, rate

if TYPE_CHECKING:
    from dgw_interp.plots.parts.style import Target

_ONE_SOURCE_EACH = 0.95


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Discovery(Result):
    """The cues that were tested, and what the model made of each."""

    origin: Origin
    search: Search
    outcome: Outcome
    division: Division
    predictions: Labels
    """For the testing images, unedited."""
    data: Dataset | Split
    subject: Subject

    @property
    def stem(self) -> str:
        return f"discover-{self.origin.subject}"

    @property
    def class_names(self) -> tuple[str, ...]:
        """In the order of the model's logits."""
        return self.division.testing.class_names

    @property
    def candidates(self) -> dict[str, Candidate]:
        """Every cue that was proposed, tested or not, by its id."""
        return {cue.id: cue for cue in self.search.candidates}

    @cached_property
    def cues(self) -> tuple[Cue, ...]:
        """The cues that were tested: first by edits and then by groups, each strongest first."""
        cues = map(self._cue, [*self.outcome.trials, *self.outcome.gaps])
        return tuple(sorted(cues, key=lambda cue: (cue.evidence != "edit", -cue.effect)))

    def _accuracy(self, rows: Flags) -> Estimate | None:
        right = self.predictions == self.search.hosts.labels
        return rate(right, groups=self.search.groups, where=rows) if rows.any() else None

    def _cue(self, name: str) -> Cue:
        cue, outcome, names = self.candidates[name], self.outcome, self.class_names
        if trial := outcome.trials.get(name):
            effect, against = trial.pull, cue.detector.disagrees(self.search.hosts)
            rows = np.ones_like(against)
        else:
            gap = outcome.gaps[name]
            effect, rows = gap.rise, gap.rows
            against = gap.shows != (self.search.hosts.labels == gap.label)
        return Cue(
            id=name,
            kind=cue.kind,
            description=wording.description(self, name, DEFAULT),
            classes=tuple(names[label] for label in cue.classes),
            evidence="edit" if trial else "groups",
            effect=effect.value,
            interval=effect.interval,
            images=effect.images if trial else int(rows.sum()),
            used=name in outcome.used,
            doubt=outcome.doubts[name],
            association=cue.detector.association,
            pull_by_class={names[k]: pull for k, pull in trial.by_class.items()} if trial else {},
            agreeing=self._accuracy(rows & ~against),
            disagreeing=self._accuracy(rows & against),
            centre=outcome.centres.get(name),
        )

    def compared(self, name: str) -> list[Group]:
        """The groups of real images that were compared for a concept."""
        gap, concept, hosts = (
            self.outcome.gaps[name],
            self.candidates[name].detector,
            self.search.hosts,
        )
        assert isinstance(concept, Concept)
        words = concept.words[self.outcome.phrases[name]]
        others = [other for other in concept.words if other != words]
        sides = {words: gap.shows, "anything else" if others[1:] else others[0]: ~gap.shows}
        return [
            Group(self.class_names[label], side, accuracy)
            for label in np.unique(hosts.labels[gap.rows])
            for side, rows in sides.items()
            if (accuracy := self._accuracy(gap.rows & rows & (hosts.labels == label)))
        ]

    @property
    def suspects(self) -> tuple[Cue, ...]:
        """The cues that look like shortcuts, strongest first."""
        return tuple(cue for cue in self.cues if cue.suspect)

    @property
    def borderline(self) -> tuple[Cue, ...]:
        """The cues about people that only the size of the effect keeps in doubt.

        Sound models follow a place or a background a little too, so those raise no alarm.
        """
        small = (cue for cue in self.cues if cue.doubt == doubts.SMALL)
        return tuple(cue for cue in small if self.candidates[cue.id].personal)

    @property
    def untested(self) -> dict[str, str]:
        """The cues that were proposed and not tested, each with the reason."""
        return self.outcome.untested

    @property
    def smallest_pull(self) -> float:
        """The least pull that the weakest of the tests would have shown, four times in five."""
        least = smallest_pull(min(len(self.search.testing), HOSTS), self.search.z)
        tested = ((self.candidates[name], one) for name, one in self.outcome.trials.items())
        rough = doubts.LEAST_INDIRECT - THRESHOLD
        sizes = (one.smallest + rough * (not cue.faithful) for cue, one in tested if cue.suspicious)
        return min(max([least, *sizes]), 1)

    @property
    def summary(self) -> str:
        """What was found, on what evidence, and what could not be tested, in one sentence."""
        return wording.summary(self, self.origin.label, DEFAULT)

    @property
    def remarks(self) -> list[str]:
        """What the sentence leaves out."""
        return wording.remarks(self)

    def to_dict(self) -> dict[str, Any]:
        return self.origin.to_dict() | {
            "summary": self.summary,
            "remarks": self.remarks,
            "compared": {
                name: [
                    row._asdict() | {"accuracy": row.accuracy.to_dict()}
                    for row in self.compared(name)
                ]
                for name in self.outcome.gaps
            },
            "cues": [cue.to_dict() for cue in self.cues],
            "untested": [
                {"id": name, "kind": self.candidates[name].kind, "reason": reason}
                for name, reason in self.untested.items()
            ],
            "smallest_pull": self.smallest_pull,
            "threshold": THRESHOLD,
            "proposing_images": self.search.proposing,
            "testing_images": len(self.search.hosts),
            "testing_images_from_train": int((~self.division.unseen).sum()),
            "objects_from": self.search.locator.name,
            "words_from": (describer := self.search.survey.describer) and describer.model.name,
            "not_tested": wording.not_tested(self),
            "file_differences": [one.description for one in self.search.survey.files],
            "seed": self.search.seed,
        }

    def _rows(self) -> list[dict[str, Any]]:
        names = "id kind description classes evidence effect pull images used suspect association"
        rows = [
            {name: getattr(cue, name) for name in names.split()}
            | dict(zip(("low", "high"), cue.interval, strict=True))
            for cue in self.cues
        ]
        return with_origin(self.origin, rows)

    def _names(self) -> set[str]:
        return self.origin.names | set(self.class_names) | set(self.candidates)

    def plot(self, ax: "Target" = None) -> Any:
        from dgw_interp.discovery.showing import strip
        from dgw_interp.plots import cues

        look, origin = self.look, self.origin.renamed(self.look)
        names = [look.name(name) for name in self.class_names]
        edited = [cue for cue in self.cues if cue.evidence == "edit"]
        followed = [cue for cue in edited if cue.finding in ("suspect", "used", "reversed")]
        pictured = sorted(followed, key=lambda cue: not cue.suspect)[:4]
        compared = [cue for cue in self.cues if cue.evidence == "groups" and cue.used][:2]
        if not pictured and not compared:
            pictured = sorted(edited, key=lambda cue: -cue.association)[:2]
        strips = [
            strip(
                self.candidates[cue.id],
                self.outcome.trials[cue.id],
                self.division,
                names,
                look.name(cue.id),
                of_mistakes=self.candidates[cue.id].detector.source
                is not self.search.survey.sample,
            )
            for cue in pictured
        ]
        pulls = [cues.Row(look.name(c.id), c.pull, c.interval, c.finding) for c in edited]
        accuracies = [
            cues.Row(
                f"{look.name(label)}, {side} ({right.images})",
                right.value,
                right.interval,
                cue.finding,
            )
            for cue in compared
            for label, side, right in self.compared(cue.id)
        ]
        method = (
            f"Cues were proposed from {self.search.proposing:,} images of {origin.data}, and each "
            f"was tested on up to {min(len(self.search.hosts), HOSTS):,} others."
        )
        title, summary = (
            say(self, origin.label, look) for say in (wording.headline, wording.summary)
        )
        return cues.draw(ax, look, strips, pulls, accuracies, THRESHOLD, title, summary, method)

    @property
    def obstacle(self) -> str | None:
        """Why no repair can be trusted: a model finds some way to tell two sources apart."""
        concerned = {k for cue in self.suspects for k in self.candidates[cue.id].classes}
        for one in self.search.survey.files:
            everywhere = 2 * len(one.classes) >= len(self.class_names)
            if one.strength >= _ONE_SOURCE_EACH and (everywhere or concerned & {*one.classes}):
                return (
                    f"No repair can be trusted. {one.description} So hardly any image shows a "
                    "class apart from its source. Collect images of each class from the other "
                    "source, for training and for testing; 100 of each measure an accuracy to "
                    "within 10 points. `repair --cue ID` tries a repair all the same."
                )
        return None

    @property
    def grouping(self) -> list[str]:
        """The ids of the cues that `save_groups` writes: the suspects, and a colour that is all
        that tells the classes apart. Nothing reads an edit, and guesses about people stay out."""
        followed = (c for c in self.cues if c.used and c.doubt in (None, doubts.ONLY_DIFFERENCE))
        read = (cue.id for cue in followed if cue.kind != "edit")
        return [name for name in read if not self.candidates[name].personal]

    @property
    def inputs(self) -> tuple[Path, ...]:
        split = self.data.test if isinstance(self.data, Dataset) else self.data
        return self.origin.inputs + split.read_from

    def _parts(self) -> dict[str, Split]:
        """Every split by name, as the model sees its images."""
        if not isinstance(data := self.data, Dataset):
            return {"": data}
        return {
            name: prepare(self.subject, part, data, needs_pairs=False, scored=False)
            for name in SPLITS
            if len(part := data.split(name))
        }

    def save_groups(self, path: str | PathLike[str], limit: int | None = groups.ROWS) -> Path:
        """Write a label table with a column for each suspect, which `--bias-column` reads.

        Images that have no files of their own are written to a folder beside it.
        """
        if not self.grouping:
            raise DGWError(
                "There are no groups to write: no suspect was found, or only an edit or a "
                "guess about people, which is not given for single images."
            )
        suspects = [self.candidates[name] for name in self.grouping]
        folder = check_folder(Path(path).parent, self.inputs)
        return groups.write(
            spared(folder / Path(path).name, self.inputs),
            self._parts(),
            self.search,
            suspects,
            self.class_names,
            limit,
        )
