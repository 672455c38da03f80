"""The types of a study file's values, and errors that say where they are."""

import re
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import Annotated, Any, TypeVar

from pydantic import AfterValidator, BaseModel, BeforeValidator, Field, model_validator

from dgw_interp.errors import DGWError, unknown
from dgw_interp.validation import Problem


@contextmanager
def located(where: str) -> Iterator[None]:
    """Put `where` before the message of any error."""
    try:
        yield
    except DGWError as error:
        raise DGWError(f"{where}: {error}") from error


def rule(holds: Any, remedy: Any) -> AfterValidator:
    """Refuse a value for which `holds` is false, in the words that `remedy` has for it."""

    def check(value: Any) -> Any:
        if not holds(value):
            raise ValueError(str(remedy(value)))
        return value

    return AfterValidator(check)


def choice(kind: str, options: Collection[str]) -> AfterValidator:
    """One of some names. A wrong one is answered with the nearest."""
    return rule(options.__contains__, lambda value: unknown(kind, value, options))


T = TypeVar("T")
Text = Annotated[str, Field(max_length=2000, pattern=r"^[^\x00]*$")]
Line = Annotated[Text, rule(str.isprintable, "{!r:.60} is not one line of text.".format)]
_NAME = "{!r:.60} is impossible here. Give a name of up to 64 letters, digits and _ . + -.".format
Name = Annotated[str, rule(re.compile(r"[A-Za-z0-9][A-Za-z0-9_.+-]{0,63}").fullmatch, _NAME)]
Many = Annotated[
    tuple[T, ...],
    Field(min_length=1, max_length=1000),
    BeforeValidator(lambda value: value if isinstance(value, list | tuple) else [value]),
]
"""A list, where one value stands for a list of it."""
Distinct = Annotated[
    Many[T],
    rule(
        lambda items: len(set(items)) == len(items),
        lambda items: f"{Counter(items).most_common(1)[0][0]!r:.60} is listed twice. Take one out.",
    ),
]
Seeds = Distinct[Annotated[int, Field(ge=0, lt=2**32)]]


class Section(BaseModel, allow_inf_nan=False, defer_build=True):
    """A TOML table that may hold only its own keys, unless it declares how to treat others."""

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, values: Any) -> Any:
        for key in values if isinstance(values, dict) and "extra" not in cls.model_config else ():
            if key not in cls.model_fields:
                raise ValueError(str(unknown("key", key, cls.model_fields)))
        return values


def say(problem: Problem) -> str:
    """Where in the file a mistake is, what it is and what to write."""
    keys = [part for part in problem.path if isinstance(part, str) and part != "[key]"]
    if len(problem.path) > 1 and keys[0] in ("grid", "table", "figure"):
        keys[0] += f" {int(problem.path[1]) + 1}"
    cause = problem.cause.removeprefix("Value error, ")
    if problem.kind == "missing":
        cause = "`{0}` is missing. Add a line {0} = ...".format(keys.pop())
    elif problem.kind != "value_error":
        cause = re.sub(r"^\w+ should| after validation.*| or instance of.*", "", cause)
        cause = f"{problem.value!r:.60} is impossible here: it should{cause}."
    return ": ".join([*keys, cause.replace("valid dictionary", "table of key = value")])
