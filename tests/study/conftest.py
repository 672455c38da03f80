import runpy
from contextlib import contextmanager

import pytest
from studies import PLUGIN, TROUBLED

from dgw_interp.cli.app import run
from dgw_interp.methods import registry
from dgw_interp.study.run import plan, runner


def _train_here(tasks, devices, progress):
    for task in tasks:
        yield task, task.attempt(devices[0], lambda *_: None).failure


def stay_in_process(patch):
    """Spare a test the seconds that a worker takes to import torch."""
    patch.setattr(runner, "train_locally", _train_here)


@pytest.fixture(autouse=True)
def _data_loads_once(monkeypatch):
    monkeypatch.setattr(plan.dataset_of, "cache_clear", lambda: None)


@pytest.fixture
def in_process(monkeypatch):
    stay_in_process(monkeypatch)


@contextmanager
def _troubled():
    """Registered only meanwhile, so that the tests of every method do not meet it."""
    runpy.run_path(str(PLUGIN))
    try:
        yield
    finally:
        registry._registered.pop("troubled", None)


@pytest.fixture
def troubled_method():
    with _troubled():
        yield


@pytest.fixture(scope="session")
def undisturbed(tmp_path_factory):
    """The results of TROUBLED, when nothing interrupts it."""
    folder = tmp_path_factory.mktemp("undisturbed")
    (folder / "s.toml").write_text(TROUBLED)
    with _troubled(), pytest.MonkeyPatch.context() as patch:
        stay_in_process(patch)
        assert run(["study", str(folder / "s.toml"), "--out", str(folder), "--device", "cpu"]) == 0
    return folder
