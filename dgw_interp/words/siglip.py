"""How well phrases fit images, according to SigLIP (Zhai et al. 2023)."""

from collections.abc import Collection, Sequence
from typing import Any, cast

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor
from torch.nn.functional import interpolate, normalize

from dgw_interp import inference
from dgw_interp.data import cache
from dgw_interp.data.lazy import Source
from dgw_interp.errors import DGWError
from dgw_interp.nn.pretrained import hub, zoo

DEFAULT_WORDS = "google/siglip-base-patch16-224"
_CELLS = 10
"""Along a side. Half of the usual 196 cells are enough for plain contrasts."""


class SigLIP(inference.Runnable):
    """The image tower, which the engine runs and caches, with the text tower beside it."""

    option = "--set words="
    """How the user names another."""
    main_outputs = ("embedding",)
    incidental = (*inference.Runnable.incidental, "_whole", "_found", "_vocabulary")

    def __init__(self, name: str, device: torch.device, precision: str = "auto") -> None:
        self.name, self.precision, self._found = name, precision, hub.find(name)
        if self._found.config.get("model_type") != "siglip":
            raise DGWError(
                f"{name} is not a SigLIP model. Pass {self.option}{DEFAULT_WORDS}, or none."
            )
        self._vocabulary = hub.file_of(self._found, "spiece.model")
        whole = cast(Any, zoo.build(self._found, head=False).requires_grad_(False))
        self._whole, self.module = whole, whole.vision_model.to(device)
        sizes = whole.config.vision_config
        self.side: int = min(sizes.image_size, _CELLS * sizes.patch_size)

    def area(self, images: Source) -> int:
        return self.side**2

    def read(self, images: Tensor, names: Collection[str]) -> dict[str, Tensor]:
        pixels = interpolate(images.float(), self.side, mode="bilinear", antialias=True) * 2 - 1
        return {"embedding": self.module(pixels, interpolate_pos_encoding=True).pooler_output}

    def logits(self, images: Source, phrases: Sequence[str]) -> Float[np.ndarray, "image phrase"]:
        """The log-odds that each phrase is each image's caption."""
        seen = torch.from_numpy(inference.outputs(self, images, "embedding")["embedding"])
        cosines = normalize(seen) @ normalize(torch.tensor(self._embedded(list(phrases)))).T
        return (cosines * self._whole.logit_scale.exp() + self._whole.logit_bias).numpy()

    def _embedded(self, phrases: list[str]) -> np.ndarray:
        def make(_: object) -> list[np.ndarray]:
            text = self._whole.text_model
            # It was trained on padded text, and reads its last token.
            tokens = self._tokenizer()(
                phrases,
                padding="max_length",
                truncation=True,
                max_length=text.config.max_position_embeddings,
                return_tensors="pt",
            )
            return [text(part).pooler_output.numpy() for part in tokens["input_ids"].split(16)]

        stamps = [(str(file.resolve()), file.stat().st_mtime_ns) for file in self._found.files]
        shape = len(phrases), self._whole.config.text_config.projection_size
        return cache.stored(cache.hashed(stamps, phrases), shape, make, np.float32)[0]

    def _tokenizer(self) -> Any:
        from transformers import SiglipTokenizer

        return SiglipTokenizer(str(self._vocabulary))
