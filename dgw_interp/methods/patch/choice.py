"""What a trained patch DGW model reads, as its checkpoint keeps it."""

import json
from dataclasses import asdict, dataclass
from typing import Literal, Self

import torch
from torch import Tensor

from dgw_interp.errors import DGWError
from dgw_interp.validation import checked

STORED_BYTES = 256
Reads = Literal["object", "image"]
Kind = Literal["background", "source", "concept", "none"]


@dataclass(frozen=True)
class Choice:
    """What each head reads."""

    reads: Reads = "object"
    cue: Kind = "background"
    about: str = ""
    """For a source, the view that tells it. For a concept, what its contrast is about."""
    precaution: bool = False
    """Whether no cue was found, and the background is given up only since that is free."""

    @property
    def place(self) -> str:
        """Where A^b lies: on the `background`, the `corners` or the `border`, or else nowhere."""
        if self.cue == "background" or (self.cue, self.reads) == ("none", "object"):
            return "background"
        return self.about if self.cue == "source" and self.about in ("corners", "border") else ""

    @property
    def named(self) -> str:
        """The cue in words."""
        source = f"the images' source, as told by their {self.about}"
        return {"background": "the background", "source": source}.get(self.cue, self.about)

    @property
    def sentence(self) -> str:
        """All this, for the user."""
        read = "each image's main object" if self.reads == "object" else "the whole image"
        if self.precaution:
            return f"It reads {read}. No cue was found, but it discounts the background anyway."
        if self.cue != "none":
            return f"It reads {read}, and was trained not to follow {self.named}."
        plain = ", as a plain linear probe does" * (self.reads == "image")
        return f"It reads {read}{plain}, and was trained against no cue."

    @property
    def fixed_masks(self) -> dict[str, str]:
        """Why a branch's mask is the same for every image, for each branch whose mask is."""
        found = (
            {"intrinsic": "the prediction reads the whole image"} if self.reads == "image" else {}
        )
        if self.place == "background":
            return found
        if self.place:
            return found | {"bias": f"the cue lies at the {self.place} of every image"}
        nowhere = f"the cue, {self.named}, has no place in the image"
        return found | {"bias": "the model was given no cue" if self.cue == "none" else nowhere}

    def stored(self) -> Tensor:
        """As JSON, padded with spaces."""
        text = json.dumps(asdict(self)).ljust(STORED_BYTES)
        return torch.tensor(list(text.encode()), dtype=torch.uint8)

    @classmethod
    def from_stored(cls, stored: Tensor) -> Self:
        """What `stored` gave."""
        damaged = "The checkpoint is damaged: it does not say what its heads read. Train again."
        try:
            values = json.loads(bytes(stored.tolist()))
        except (ValueError, TypeError) as error:
            raise DGWError(damaged) from error
        return checked(cls, values, lambda _: damaged)
