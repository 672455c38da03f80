import pytest
import torch
from tiny import tiny_config, tiny_data

import dgw_interp as dgw
from dgw_interp.training.trainer import Trainer


def trainer(method="vanilla", **settings):
    config = tiny_config(method, **{"encoder": "conv"} | settings)
    return Trainer(config, tiny_data().train, torch.device("cpu"))


@pytest.mark.parametrize("method", ["vanilla", "lfa", "rebias"])
def test_bf16_rounds_the_encoders_training_passes_and_nothing_else(method):
    full, half = trainer(method), trainer(method, precision="bf16")
    images = torch.rand(4, 3, 12, 12)
    assert full.method.eval().logits(images).equal(half.method.eval().logits(images))
    exact, rounded = (run.step(1)["loss"] for run in (full, half) if run.method.train())
    assert rounded.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
    assert rounded != exact and rounded.item() == pytest.approx(exact.item(), rel=0.02)


@pytest.mark.parametrize("settings", [{"encoder": "mlp"}, {"method": "dgw", "tokens": "spatial"}])
def test_bf16_is_refused_where_it_would_do_nothing(settings):
    with pytest.raises(dgw.DGWError, match="convolutional encoder"):
        trainer(precision="bf16", **settings)
