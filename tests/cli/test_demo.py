import signal
from pathlib import Path

import dgw_interp as dgw
from dgw_interp.methods.vanilla import Vanilla
from dgw_interp.report import audit


def test_demo(cli, monkeypatch):
    full = audit.audit
    quick = {"analyses": ("eval", "masks"), "limit": 300}
    monkeypatch.setattr(audit, "audit", lambda *arguments: full(*arguments, **quick))
    reply = cli("demo", "--steps", 150, "--out", "here", "--json").json
    vanilla, trained, pretrained = reply["results"]
    assert min(vanilla["aligned_accuracy"], trained["aligned_accuracy"]) > 0.7
    assert vanilla["verdict"] == "shortcut"
    assert vanilla["conflicting_accuracy"] < 0.5 < 0.9 < pretrained["conflicting_accuracy"]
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
