"""A model's answers, with its features kept, so that a new head costs no second pass."""

import hashlib

import numpy as np
import torch
from torch import Tensor, nn

from dgw_interp.analysis.discover.finding import predictor
from dgw_interp.analysis.discover.trial import Predict
from dgw_interp.data.io.progress import counted
from dgw_interp.data.split import Images
from dgw_interp.errors import DGWError
from dgw_interp.subject.base import Subject

_PIECE = 128


class Outputs:
    """What a subject's last layer reads, for every image that has been asked about."""

    def __init__(self, subject: Subject, examples: Images) -> None:
        self.subject, self.examples = subject, subject.pixels(examples[:3])
        self._seen: dict[bytes, np.ndarray] = {}
        self.head: nn.Linear | None = None
        self.why_no_head = ""
        try:
            self.head = subject.head(self.examples)
        except DGWError as error:
            self.why_no_head = str(error)

    def features(self, images: Images) -> Tensor:
        """The input of the last layer."""
        rows = []
        pieces = (images[at : at + _PIECE] for at in range(0, len(images), _PIECE))
        for piece in counted(pieces, len(images), f"Running {self.subject.name} on"):
            keys = [hashlib.sha256(image.tobytes()).digest()[:16] for image in piece]
            if new := [at for at, key in enumerate(keys) if key not in self._seen]:
                values = self.subject.collect(self.subject.head_input, piece[new])
                self._seen.update(zip((keys[at] for at in new), values, strict=True))
            rows += [self._seen[key] for key in keys]
        return torch.from_numpy(np.stack(rows))

    def predictor(self, head: nn.Linear | None = None) -> Predict:
        """The subject's classes, or those that it would give with another last layer."""
        if (layer := head or self.head) is None:
            return predictor(self.subject)
        return lambda images: layer(self.features(images)).argmax(1).numpy()
