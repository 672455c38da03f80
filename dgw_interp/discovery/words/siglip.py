"""SigLIP, as a search's options name it."""

from dgw_interp.words import siglip

DEFAULT_WORDS = siglip.DEFAULT_WORDS


class SigLIP(siglip.SigLIP):
    """The model of `--words`."""

    option = "--words "
