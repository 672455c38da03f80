"""The contrasts that are put to the images: those that ship with the package, and the user's."""

import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib.resources import files

from dgw_interp.errors import DGWError

MOST_PHRASES, LONGEST_PHRASE = 20, 200


@dataclass(frozen=True, kw_only=True)
class Contrast:
    """Phrases of which each image takes the nearest."""

    name: str
    about: str
    values: Mapping[str, str]
    """From the words that a sentence uses to the phrase that the model reads."""
    kinds: Sequence[str] = ()
    """The kinds of picture that it applies to. The user's own has none, and is always tested."""
    describes: Sequence[str] = ()
    """The kinds of cue that it can put into words."""


_LISTED = tomllib.loads((files(__package__) / "contrasts.toml").read_text("utf-8"))
KINDS: Mapping[str, Sequence[str]] = _LISTED["kinds"]
CONTRASTS = tuple(Contrast(name=name, **one) for name, one in _LISTED["contrasts"].items())


def own_contrast(phrases: Sequence[str]) -> Contrast:
    """The contrast of `--concept`."""
    distinct = list(dict.fromkeys(" ".join(phrase.split()) for phrase in phrases))
    if not 2 <= len(distinct) <= MOST_PHRASES or not all(distinct):
        raise DGWError(
            f"--concept takes from 2 to {MOST_PHRASES} different phrases, of which each image "
            'takes the nearest. Give the opposite too, as in --concept "a ruler" "no ruler".'
        )
    if max(map(len, distinct)) > LONGEST_PHRASE:
        raise DGWError(f"Shorten each phrase of --concept to at most {LONGEST_PHRASE} characters.")
    quoted = {f"“{phrase}”": phrase for phrase in distinct}
    return Contrast(name="own", about=f"whether it sees {' or '.join(quoted)}", values=quoted)
