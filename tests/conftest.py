import gc
import json
import os
import subprocess
import sys
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import pytest
from hypothesis import settings

os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("MPLBACKEND", "Agg")
os.environ["HF_HUB_OFFLINE"] = "1"
os.environ["DGW_INTERP_OFFLINE"] = "1"
os.environ.pop("DGW_INTERP_DATA", None)

gc.set_threshold(20_000, 10, 20)

settings.register_profile("quick", max_examples=30, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session", autouse=True)
def _quick_memory():
    """As the command line does. Scanning torch's objects and faulting pages in are slow."""
    from dgw_interp.training.process import keep_freed_memory

    keep_freed_memory()
    gc.freeze()


@pytest.fixture(scope="session", autouse=True)
def _private_cache(tmp_path_factory):
    os.environ["DGW_INTERP_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(autouse=True)
def _seeded():
    """A model that starts at random is the same in every run."""
    import torch

    torch.manual_seed(0)


@pytest.fixture(scope="session")
def material():
    """The folder of reference material: `data/`, `reference/` and `cases/`."""
    folder = os.environ.get("DGW_INTERP_TEST_MATERIAL")
    if not folder or not Path(folder).is_dir():
        pytest.skip("DGW_INTERP_TEST_MATERIAL does not name a folder")
    return Path(folder).resolve()


@cache
def _fetched(name, *files):
    online = {key: value for key, value in os.environ.items() if key != "HF_HUB_OFFLINE"}
    code = (
        "import sys, huggingface_hub as hub\n"
        "name, *files = sys.argv[1:]\n"
        "[hub.hf_hub_download(name, file) for file in files]"
        " or hub.snapshot_download(name, allow_patterns=['*.json', '*.safetensors'])"
    )
    try:
        command = [sys.executable, "-c", code, name, *files]
        subprocess.run(command, env=online, capture_output=True, timeout=180, check=True)
    except subprocess.SubprocessError:
        return False
    return True


@pytest.fixture(scope="session")
def hub_model():
    """Put a model from huggingface.co in its cache, or skip. Tests themselves stay offline."""

    def fetch(name, *files):
        if not _fetched(name, *files):
            pytest.skip(f"{name} cannot be downloaded")
        return name

    return fetch


@dataclass
class Ran:
    code: int
    out: str
    err: str

    @property
    def json(self):
        assert self.code == 0, self.err
        return json.loads(self.out, parse_constant=pytest.fail)

    def refused(self, *words):
        assert self.code == 2, self.out + self.err
        assert not self.out
        for word in words:
            assert word in self.err
        return True


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    """Run the command line in this process, in an empty folder."""
    from dgw_interp.cli.app import run

    monkeypatch.chdir(tmp_path)

    def call(*arguments):
        capsys.readouterr()
        code = run([str(argument) for argument in arguments])
        return Ran(code, *capsys.readouterr())

    return call
