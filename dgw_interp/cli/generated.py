"""The command of an analysis that has no module of its own here."""

import inspect
from collections.abc import Callable
from dataclasses import replace
from typing import Annotated, Any

from cyclopts import Parameter

from dgw_interp.analysis.entry import Analysis, Option
from dgw_interp.cli.analysis_options import DEFAULTS, AnalysisOptions, open_cases
from dgw_interp.cli.reply import Reply, table


def _parameter(name: str, option: Option) -> inspect.Parameter:
    kind = tuple.__class_getitem__((option.type, ...)) if option.several else option.type
    flag = Parameter(
        help=option.help,
        consume_multiple=option.several,
        negative=f"--no-{name.replace('_', '-')}" if option.type is bool else (),
    )
    annotation = Annotated[kind | None, flag]  # type: ignore[valid-type]
    return inspect.Parameter(
        name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation
    )


def _row(result: dict[str, Any]) -> dict[str, str]:
    """The single numbers and words of a result."""
    return {
        key: f"{value:.4g}" if isinstance(value, float) else str(value)
        for key, value in result.items()
        if isinstance(value, int | float | str) and key not in ("path", "preprocessing")
    }


def command_of(entry: Analysis) -> Callable[..., Reply]:
    """A command with the shared options and the entry's own."""
    flags = {name: o for name, o in entry.options.items() if name not in entry.panel_options}
    shared = replace(DEFAULTS, split=entry.split)

    def command(*, options: AnalysisOptions = shared, **given: Any) -> Reply:
        given = {name: value for name, value in given.items() if value is not None}
        for name, value in given.items():
            flags[name].check(f"--{name.replace('_', '-')}", value)
        # The analysis draws its own sample, from the whole split.
        cases = open_cases(replace(options, limit=None), same_data=entry.compares)
        results = [
            entry.run(
                case.subject,
                case.split,
                others=[other.subject for other in cases[1:]],
                dataset=case.dataset,
                part=options.split,
                limit=options.limit,
                seed=options.seed,
                **given,
            )
            for case in (cases[:1] if entry.compares else cases)
        ]
        numbers = [result.to_dict() for result in results]
        rows = list(map(_row, numbers))
        header = list(dict.fromkeys(key for row in rows for key in row))
        shown = table(header, [[row.get(key, "-") for key in header] for row in rows], entry.title)
        return Reply(numbers, options.save(results), [shown])

    own = inspect.signature(command)
    parameters = [own.parameters["options"], *(_parameter(*item) for item in flags.items())]
    command.__signature__ = own.replace(parameters=parameters)  # type: ignore[attr-defined]
    command.__annotations__ = {each.name: each.annotation for each in parameters}
    command.__doc__ = entry.about or f"{entry.title}."
    return command
