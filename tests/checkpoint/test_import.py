"""Files in the layout of the DGW authors' code."""

import shutil
from pathlib import Path

import pytest
import torch
import torchvision

import dgw_interp as dgw

DATA = ("--data", "cmnist-mini", "--conflict", "0.5")


def test_lfa_with_resnet18(cli):
    networks = {part: torchvision.models.resnet18().eval() for part in "lb"}
    for part, network in networks.items():
        network.fc = torch.nn.Linear(1024, 10)
        saved = {"steps": 7, "state_dict": network.state_dict(), "optimizer": {}}
        torch.save(saved, f"best_model_{part}.th")
    (result,) = cli("import", "best_model_b.th", *DATA, "--out", "m", "--json").json["results"]
    assert (result["method"], result["step"], result["selection"]) == ("lfa", 7, "oracle")

    images, head = torch.rand(2, 3, 28, 28), networks["l"].fc
    normalise = torchvision.transforms.Normalize((0.4914, 0.4822, 0.4465), (0.2023, 0.1994, 0.201))
    for network in networks.values():
        network.fc = torch.nn.Identity()
    wanted = head(torch.cat([network(normalise(images)) for network in networks.values()], 1))
    torch.testing.assert_close(dgw.load("m").logits(images), wanted, atol=1e-4, rtol=1e-4)


@pytest.fixture
def folder(material, tmp_path):
    (tmp_path / "run").mkdir()
    for file in (material / "reference/dgw").iterdir():
        shutil.copyfile(file, tmp_path / "run" / file.name)
    return tmp_path / "run"


def test_rounds_come_from_the_flag_or_the_matching_preset(cli, folder):
    guessed = cli("import", folder, "--data", "cmnist-mini", "--out", "a", "--json")
    assert guessed.json["results"][0]["config"]["rounds"] == 1
    assert "--rounds" in guessed.err
    given = cli("import", folder, *DATA, "--rounds", 3, "--out", "b", "--json")
    assert given.json["results"][0]["config"]["rounds"] == 3
    assert not given.err


def test_refusals(cli, folder):
    def attempt(*more):
        return cli("import", folder, *DATA, "--rounds", 1, "--out", "m", *more)

    assert attempt("--image-size", 32).refused("do not fit", "32 x 32")
    Path("m.resume").write_text("state of a run that is replaced")
    assert attempt("--force").code == 0
    assert not Path("m.resume").exists()
    Path("m").write_text("earlier work")
    assert attempt().refused("was kept", "--force")
    file = folder / "best_model_gw_2.th"
    file.write_bytes(file.read_bytes()[:5000])
    assert attempt("--force").refused(file.name, "truncated")
    file.unlink()
    assert attempt("--force").refused(file.name, "missing")
    assert Path("m").read_text() == "earlier work"
