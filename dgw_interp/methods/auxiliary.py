"""Networks that guide training and take no part in predictions."""

from typing import Any

from torch import nn

from dgw_interp.methods.base import Method


class Auxiliary(nn.Sequential):
    """A network made in `prepare`. It is saved for resuming, and left out of the checkpoint."""

    def state_dict(self, *_: Any, destination: Any = None, **__: Any) -> Any:
        return {} if destination is None else destination


def another_network(method: Method) -> Auxiliary:
    """A fresh encoder and head like the method's own. It takes preprocessed images."""
    return Auxiliary(method.make_encoder("intrinsic"), method.make_head("intrinsic"))
