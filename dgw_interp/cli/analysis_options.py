"""The flags that every analysis shares, and the models and images that they name."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import zip_longest
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from cyclopts import Parameter

from dgw_interp.auditing.sources import Source
from dgw_interp.cli.data_options import DataOptions
from dgw_interp.cli.figure_options import FigureOptions
from dgw_interp.cli.model_options import NO_MODEL, ModelOptions
from dgw_interp.cli.reply import SEVERAL
from dgw_interp.config.data import DataSpec
from dgw_interp.errors import DGWError, warn
from dgw_interp.files import distinct, file_key, folders_apart
from dgw_interp.outputs import check_folder

if TYPE_CHECKING:
    from dgw_interp.analysis.result import Result
    from dgw_interp.data import Dataset, Split
    from dgw_interp.models.base import Subject

Format = Literal["png", "pdf", "svg"]


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class AnalysisOptions:
    """Which models, which images, and where the figures go."""

    ckpt: Annotated[tuple[Path, ...], SEVERAL] = ()
    """One or more checkpoints. Each finds its own data unless --data is given."""
    model: Annotated[tuple[str, ...], SEVERAL] = ()
    """One or more of hf:NAME, timm:NAME, torchvision:NAME, a Hugging Face folder, or
    file.py:function, where the function returns your own module."""
    own: ModelOptions = field(default_factory=ModelOptions)
    data: DataOptions = field(default_factory=DataOptions)
    split: str = "test"
    """train, validation or test; or all, for images that the model has never seen."""
    limit: int | None = None
    """Use at most this many images, drawn at random."""
    device: str = "auto"
    """auto, cpu, cuda, cuda:N or mps."""
    precision: Literal["auto", "float32", "bf16"] = "auto"
    """Of passes without gradients. auto runs a large model in bf16 where that is faster and agrees
    with float32, except for predict, calibration, embed and swap."""
    seed: int = 0
    """Seeds every random choice of the analysis."""
    out: Path = Path("dgw-out")
    """The folder for figures and their numbers."""
    format: Annotated[tuple[Format, ...], SEVERAL] = ("png",)
    """One or more figure formats; png by default."""
    path: Literal["direct", "workspace"] | None = None
    """Whether DGW predicts without its workspaces or through them. By default, as it was tested."""
    figure: FigureOptions = field(default_factory=FigureOptions)

    def save(self, results: Iterable["Result"]) -> list[Path]:
        """Write the results' figures and numbers into `out`."""
        return self.figure.save(results, self.out, self.format)


DEFAULTS = AnalysisOptions()


def options_for(default_split: str) -> type[AnalysisOptions]:
    """The shared flags, with another default for `--split`."""

    @Parameter(name="*")
    @dataclass(frozen=True, kw_only=True)
    class Options(AnalysisOptions):
        split: str = default_split

    return AnalysisOptions if default_split == DEFAULTS.split else Options


@dataclass(frozen=True, kw_only=True, eq=False)
class Case(Source):
    """What the flags name. The labels of `split` are numbered as the subject's logits are."""

    dataset: "Dataset"


def open_cases(
    options: AnalysisOptions,
    *,
    same_data: bool = False,
    whole: bool = False,
    check: Callable[[Path, Iterable[Path]], object] = check_folder,
) -> list[Case]:
    """Load each checkpoint, then each --model, and the data of each; shared data loads once.

    A --model without --data uses the first checkpoint's data. With `same_data`, all do.
    With `whole`, the caller applies --limit. `check` refuses an --out that would not do.
    """
    check(options.out, ())
    subjects = open_subjects(options)
    from dgw_interp.data import load_dataset
    from dgw_interp.models.adapt.compatibility import prepare

    recipes = [subject.record.data if subject.record else None for subject in subjects]
    loaded: dict[DataSpec, tuple[Dataset, Split]] = {}
    cases, limit = [], None if whole else options.limit
    for subject, own, naming in zip(subjects, recipes, _namings(options), strict=True):
        recipe = options.data.recipe(recipes[0] if same_data else own or recipes[0]).resolved()
        if recipe not in loaded:
            dataset = load_dataset(recipe)
            loaded[recipe] = dataset, dataset.split(options.split, limit, options.seed)
        dataset, split = loaded[recipe]
        check(options.out, subject.read_from + split.read_from)
        _warn_about_training(subject, dataset, options.split)
        split = prepare(subject, split, dataset)
        cases.append(Case(subject=subject, dataset=dataset, split=split, **naming))
    return cases


def _namings(options: AnalysisOptions) -> Iterator[dict[str, Any]]:
    """How a command names each model again."""
    described, models = dict(vars(options.own)), options.model
    weights = described.pop("weights")
    for file in options.ckpt:
        yield {"part": options.split, "named": {"ckpt": file}}
    for model, file in zip_longest(models, weights):
        named = {"model": model or models[0]} | ({"weights": file} if file else {})
        yield {"part": options.split, "named": named, "described": described}


def _warn_about_training(subject: "Subject", dataset: "Dataset", split: str) -> None:
    record = subject.record
    if record is None or not record.fingerprint:
        return
    if not record.finished:
        warn(
            f"{subject.name} has trained {record.trained_steps:,} of its {record.config.steps:,} "
            "steps. Finish it with `dgw-interp train --resume`."
        )
    if split.lower() == "all" and dataset.trained(record.fingerprint):
        warn(f"--split all includes the images that {subject.name} was trained on.")


def _check(options: AnalysisOptions) -> None:
    if not options.ckpt and not options.model:
        raise DGWError(NO_MODEL)
    options.own.check(options.model)
    if options.limit is not None and options.limit < 1:
        raise DGWError(f"--limit must be at least 1, not {options.limit}.")
    if not 0 <= options.seed < 2**32:
        raise DGWError(f"--seed must lie within the limits of 0 and {2**32 - 1}.")
    options.figure.look()
    if not options.format:
        raise DGWError("--format needs a value: png, pdf or svg.")
    if options.path == "workspace" and not options.ckpt:
        raise DGWError("--path workspace applies to DGW checkpoints, not to --model. Leave it out.")


def open_subjects(options: AnalysisOptions) -> list["Subject"]:
    """Load each checkpoint, then each --model, under names that differ."""
    _check(options)
    from dgw_interp.devices import pick_device

    device = str(pick_device(options.device))
    subjects: list[Subject] = []
    if options.ckpt:
        from dgw_interp.models.trained import load

        subjects += [load(file, device=device, path_taken=options.path) for file in options.ckpt]
    files = list(options.ckpt)
    for subject, file in options.own.load(options.model, options.data.target):
        subjects.append(subject.to(device))
        files.append(file)
    names = _distinct([subject.name for subject in subjects], files)
    for subject, name in zip(subjects, names, strict=True):
        subject.name, subject.precision = name, options.precision
    return subjects


def _distinct(names: Sequence[str], files: Sequence[Path]) -> list[str]:
    """Names that differ even as file names: by folder where that helps, or else by number."""
    longer = list(names)
    for key in set(map(file_key, names)):
        rivals = [at for at, name in enumerate(names) if file_key(name) == key]
        apart = folders_apart([files[at].absolute().parent for at in rivals])
        for at, folders in zip(rivals, apart, strict=True):
            longer[at] = "/".join([*folders, names[at]])
    return distinct(longer)
