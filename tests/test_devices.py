from unittest.mock import Mock

import pytest
import torch

from dgw_interp.devices import send


@pytest.mark.parametrize(("name", "waits"), [("cuda:1", False), ("mps", True)])
def test_only_cuda_copies_without_waiting(name, waits):
    tensor, device = Mock(), torch.device(name)
    send(tensor, device)
    tensor.to.assert_called_once_with(device, non_blocking=not waits)
