from dataclasses import dataclass, field

import pytest

from dgw_interp.errors import DGWError
from dgw_interp.validation import checked


@dataclass(frozen=True)
class Options:
    sizes: tuple[int, ...]
    share: float = field(default=0.5, metadata={"ge": 0, "le": 1})

    def __post_init__(self):
        if not self.sizes:
            raise DGWError("Give a size.")


def test_values_are_converted():
    assert checked(Options, {"sizes": [1, 2.0, 3]}) == Options((1, 2, 3))


@pytest.mark.parametrize(
    ("values", "words"),
    [
        ({}, "sizes is missing"),
        ({"sizes": [1, "x"]}, "sizes.1=x is impossible: it should be a valid integer"),
        ({"sizes": [1], "share": 2}, "share=2 .* less than or equal to 1"),
        ({"sizes": [1], "share": float("nan")}, "finite"),
        ({"sizes": [1], "other": 0}, "other=0"),
        ({"sizes": []}, "^Give a size.$"),
    ],
)
def test_errors_name_the_place_and_the_cause(values, words):
    with pytest.raises(DGWError, match=words):
        checked(Options, values, extra="forbid")
