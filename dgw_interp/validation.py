"""Checking values against their annotations. pydantic does the work, and is imported late."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

from dgw_interp.errors import DGWError

_CONFIG = {"allow_inf_nan": False, "arbitrary_types_allowed": True, "use_enum_values": True}


@dataclass(frozen=True)
class Problem:
    """The first thing wrong with a value. As text, it is a whole sentence."""

    path: tuple[str | int, ...]
    """The keys and positions that lead to it."""
    value: Any
    kind: str
    """pydantic's name for the error, such as `missing` or `greater_than_equal`."""
    cause: str
    """Such as "it should be a valid integer"."""

    def __str__(self) -> str:
        name = ".".join(map(str, self.path))
        if self.kind == "missing":
            return f"{name} is missing."
        return f"{name}={self.value!s:.80} is impossible: {self.cause}."


@cache
def _adapter(kind: Any) -> Any:
    from pydantic import TypeAdapter

    # pydantic takes a config only for a type that cannot have its own, so the value is boxed.
    return TypeAdapter(tuple[kind], config=_CONFIG)  # type: ignore[arg-type]


def checked(kind: Any, value: Any, say: Callable[[Problem], str] = str, **options: Any) -> Any:
    """`value` as the type `kind`, or a `DGWError` in the words of `say`.

    `options` are those of pydantic's `validate_python`, such as `strict` and `extra`.
    """
    from pydantic import ValidationError

    try:
        return _adapter(kind).validate_python((value,), **options)[0]
    except ValidationError as failure:
        error = failure.errors()[0]
        if isinstance(own := error.get("ctx", {}).get("error"), DGWError):
            raise own from None
        cause = error["msg"].replace("Input should", "it should")
        problem = Problem(error["loc"][1:], error["input"], error["type"], cause)
        raise DGWError(say(problem)) from None
