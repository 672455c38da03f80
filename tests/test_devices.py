from pathlib import Path
from unittest.mock import Mock

import pytest
import torch

from dgw_interp.devices import pick_device, send
from dgw_interp.errors import DGWError, DGWWarning
from dgw_interp.files import write


@pytest.mark.parametrize(("name", "waits"), [("cuda:1", False), ("mps", True)])
def test_only_cuda_copies_without_waiting(name, waits):
    tensor, device = Mock(), torch.device(name)
    send(tensor, device)
    tensor.to.assert_called_once_with(device, non_blocking=not waits)


def test_the_cpu_is_not_picked_in_silence_beside_an_nvidia_driver(monkeypatch):
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    monkeypatch.setattr("torch.backends.mps.is_available", lambda: False)
    monkeypatch.setattr("shutil.which", lambda name: name)
    with pytest.warns(DGWWarning, match="Running on the CPU") as warned:
        assert pick_device("auto") == pick_device("cpu")
    assert len(warned) == 1


def test_a_card_without_kernels_is_named(monkeypatch):
    monkeypatch.setattr("torch.cuda.is_available", lambda: True)
    monkeypatch.setattr("torch.cuda.device_count", lambda: 1)
    monkeypatch.setattr("torch.cuda.get_device_name", lambda _: "Tesla P100")
    monkeypatch.setattr("torch.ones", Mock(side_effect=RuntimeError("no kernel image\nmore")))
    with pytest.raises(DGWError, match=r"Tesla P100.*no kernel image.*CUDA 12\.6"):
        pick_device("auto")


@pytest.mark.parametrize("refusals", [2, 99])
def test_a_file_that_another_process_holds_is_waited_for(tmp_path, monkeypatch, refusals):
    file, replace, waits = write(tmp_path / "file", "old"), Path.replace, []

    def held(scratch, target):
        if len(waits) < refusals:
            raise PermissionError(13, "Access is denied")
        return replace(scratch, target)

    monkeypatch.setattr(Path, "replace", held)
    monkeypatch.setattr("time.sleep", waits.append)
    if refusals == 2:
        assert write(file, "new").read_text() == "new"
    else:
        with pytest.raises(DGWError, match="in use"):
            write(file, "new")
        assert [each.read_text() for each in tmp_path.iterdir()] == ["old"]
