"""A plug-in's override works or is refused, and a function of its own is left to it."""

import runpy
import warnings

import pytest
import torch
from tiny import tiny_config, tiny_data

from dgw_interp.errors import DGWError, DGWWarning
from dgw_interp.methods.base import Task
from dgw_interp.training.trainer import Trainer

PLUGIN = """
import torch
from dgw_interp.methods.vanilla import Vanilla

class Mine(Vanilla):
    {}

{}
"""
SGD = "return torch.optim.SGD(self.parameters(), 0.1)"


@pytest.fixture
def optimiser(tmp_path):
    def used(body, rest=""):
        (path := tmp_path / "plugin.py").write_text(PLUGIN.format("\n    ".join(body), rest))
        config = tiny_config("vanilla")
        method = runpy.run_path(path)["Mine"](config, Task(classes=3, image_size=(12, 12)))
        return type(
            Trainer(config, tiny_data().train, torch.device("cpu"), method=method).optimiser
        )

    return used


@pytest.mark.parametrize(
    "body",
    [
        [f"def make_optimiser(self, params): {SGD}"],
        [f"def make_optimiser(self, *args, **options): {SGD}"],
        ["@torch.no_grad()", f"def make_optimiser(self, _, lr=1): {SGD}"],
        ["@staticmethod", "def make_optimiser(params): return torch.optim.SGD(params, 0.1)"],
        ["def make_optimiser(self, p):", "    super().make_optimiser(p)", f"    {SGD}"],
        [f"def make_optimiser(self, groups): {SGD}", "def aside(self): self.make_optimiser([])"],
    ],
)
def test_an_override_works_whatever_its_parameters_are_called(optimiser, body):
    with warnings.catch_warnings():
        warnings.simplefilter("error", DGWWarning)
        assert optimiser(body) is torch.optim.SGD


def test_an_override_that_cannot_take_the_arguments_is_refused(optimiser):
    with pytest.raises(DGWError, match=r"Mine.make_stages\(\).*make_stages\(self, train\)"):
        optimiser(["def make_stages(self): return []"])


def test_a_function_that_the_plugin_calls_stays_its_own(optimiser):
    script = "def main(model): model.make_optimiser()"
    assert optimiser([f"def make_optimiser(self): {SGD}"], script) is torch.optim.Adam
    assert optimiser(["make_optimiser = 3", "make_sampler = property(id)"]) is torch.optim.Adam
    with pytest.warns(DGWWarning, match=r"does not use Mine.make_optimiser\(rate\)"):
        own = [f"def make_optimiser(self, rate): {SGD}", "def aside(self): self.make_optimiser(1)"]
        assert optimiser(own) is torch.optim.Adam
