"""The command of an analysis, made from its entry in the registry."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from cyclopts import Parameter

from dgw_interp.analysis.entry import Analysis, Function, Option, resolved
from dgw_interp.cli.analysis_options import AnalysisOptions, Case, open_cases, options_for
from dgw_interp.cli.data_options import FieldOption
from dgw_interp.cli.printed import PRINTED, single_values
from dgw_interp.cli.reply import Reply
from dgw_interp.files import safe_name
from dgw_interp.outputs import check_folder

if TYPE_CHECKING:
    from dgw_interp.analysis.result import Result


def _flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def _parameter(name: str, option: Option) -> inspect.Parameter:
    kind = tuple.__class_getitem__((option.type, ...)) if option.several else option.type
    negative = _flag(option.opposite or f"no_{name}") if option.type is bool else ()
    flag = Parameter(help=option.help, consume_multiple=option.several, negative=negative)
    annotation = Annotated[kind | None, flag]  # type: ignore[valid-type]
    return inspect.Parameter(
        name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation
    )


def _with_field(given: Mapping[str, Any], case: Case, options: AnalysisOptions) -> dict[str, Any]:
    """The options, with the images of --field in place of its path."""
    from dgw_interp.analysis.inputs import field_for

    field = field_for(case.subject, given["field"], case.dataset)
    check_folder(options.out, field.read_from)
    return {**given, "field": field.sample(options.limit, options.seed)}


def _fill(write: Function, cases: Sequence[Case], folder: Path) -> list[Path]:
    """The files of one of an entry's `folders`. Each of several models gets a folder inside it."""
    written = []
    for case in cases:
        own = folder / safe_name(case.subject.name) if cases[1:] else folder
        written += resolved(write)(case.subject, case.split, own)
    return written


def _results(
    entry: Analysis, cases: Sequence[Case], options: AnalysisOptions, given: Mapping[str, Any]
) -> tuple[Sequence["Result"], "Result | None"]:
    """Each model's or each pair's result, and the figure that sets them side by side."""
    from dgw_interp.analysis.result import SideBySide
    from dgw_interp.training.process import keep_freed_memory

    in_field = entry.takes_field and "field" in given
    if entry.trains:
        keep_freed_memory()
    results = [
        entry.run(
            case.subject,
            case.split,
            others=[other.subject for other in cases[1:]],
            dataset=case.dataset,
            part=options.split,
            limit=options.limit,
            seed=options.seed,
            examples=options.figure.look().examples,
            **(_with_field(given, case, options) if in_field else given),
        )
        for case in (cases[:1] if entry.compares else cases)
    ]
    if entry.compares and isinstance(results[0], SideBySide):
        return results[0].results, results[0]
    name = getattr(results[0], "projection", entry.name)
    return results, entry.joined(results, name=name) if entry.panels else None


def command_of(entry: Analysis) -> Callable[..., Reply]:
    """A command with the shared options and the entry's own."""
    flags = {name: o for name, o in entry.options.items() if name not in entry.panel_options}
    default = options_for(entry.split)()
    printed = PRINTED.get(entry.name) or partial(single_values, title=entry.title)

    def command(*, options: AnalysisOptions = default, **given: Any) -> Reply:
        given = {name: value for name, value in given.items() if value is not None}
        for name in (name for name in given if name in flags):
            flags[name].check(_flag(name), given[name])
        folders = {name: given.pop(name) for name in entry.folders if name in given}
        cases = open_cases(options, same_data=entry.compares)
        more = {name: _fill(entry.folders[name][1], cases, at) for name, at in folders.items()}
        results, together = _results(entry, cases, options, given)
        written = options.save([*results, together] if together and results[1:] else results)
        said = [f"Wrote {len(more[name]):,} {name} into {folders[name]}." for name in more]
        return Reply(
            [result.to_dict() for result in results],
            written,
            [*printed(results), *said],
            unlisted=[path for paths in more.values() for path in paths],
        )

    own = inspect.signature(command)
    parameters = [own.parameters["options"].replace(annotation=type(default))]
    parameters += [_parameter(*item) for item in flags.items()]
    parameters += [
        _parameter(name, Option(Path, about)) for name, (about, _) in entry.folders.items()
    ]
    if entry.takes_field:
        kind = inspect.Parameter.KEYWORD_ONLY
        parameters.append(inspect.Parameter("field", kind, default=None, annotation=FieldOption))
    command.__signature__ = own.replace(parameters=parameters)  # type: ignore[attr-defined]
    command.__annotations__ = {each.name: each.annotation for each in parameters}
    command.__doc__ = f"{entry.summary}\n\n{entry.about}".strip() or f"{entry.title}."
    return command
