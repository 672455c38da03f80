"""Training takes the steps that it took when the traces were recorded."""

import json

import numpy as np
import pytest
from loss_traces import RECORDED, VARIANTS, trace


@pytest.mark.parametrize("variant", VARIANTS)
def test_losses_follow_the_recorded_trace(variant):
    recorded, now = json.loads(RECORDED.read_text())[variant], trace(variant)
    assert now.keys() == recorded.keys()
    for term, values in recorded.items():
        # Processors round differently, and training amplifies that from step to step.
        found, wanted = np.array(now[term], float), np.array(values, float)
        np.testing.assert_allclose(found[:8], wanted[:8], rtol=5e-4, atol=1e-5, err_msg=term)
        np.testing.assert_allclose(found, wanted, rtol=5e-3, atol=1e-4, err_msg=term)
