import signal
from pathlib import Path

import dgw_interp as dgw
from dgw_interp.methods.vanilla import Vanilla


def test_demo(cli, monkeypatch):
    monkeypatch.setattr("dgw_interp.cli.demo._ANALYSES", ("eval",))
    ran = cli("demo", "--steps", 200, "--out", "here", "--json")
    reply = ran.json
    biased, repaired, pretrained = reply["results"]
    assert "Warning" not in ran.err
    assert biased["verdict"] == "shortcut"
    assert biased["conflicting_accuracy"] < 0.2 < 0.9 < biased["aligned_accuracy"]
    assert repaired["conflicting_accuracy"] > 0.8
    assert pretrained["conflicting_accuracy"] > 0.9
    assert all(Path(file).is_file() for file in reply["files"])
    assert "ships with the package" in Path("here/audit.html").read_text(encoding="utf-8")

    model = dgw.load("here/pretrained-spatial.safetensors")
    assert model.record.data.without_embedded_test
    checked = dgw.masks(model, dgw.dataset("decoy-mini").test, checks=("alignment",))
    masks = checked.checks["alignment"]
    assert masks["bias"].parts["bias"].value > 0.8
    assert masks["intrinsic"].parts["intrinsic"].value > 0.6
    assert masks["intrinsic"].parts["bias"].value < 0.1


def test_a_demo_stopped_before_its_first_checkpoint_goes_on(cli, monkeypatch):
    losses = Vanilla.losses

    def interrupt(self, batch):
        if batch.step % 2:
            signal.raise_signal(signal.SIGINT)
        return losses(self, batch)

    monkeypatch.setattr(Vanilla, "losses", interrupt)
    assert cli("demo").code == 130
    assert "Resuming from step 2" in cli("demo").err
