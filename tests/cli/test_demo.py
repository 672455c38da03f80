from pathlib import Path

import dgw_interp as dgw
from dgw_interp.report import audit


def test_demo(cli, monkeypatch):
    full = audit.audit
    quick = {"analyses": ("eval", "masks"), "limit": 300}
    monkeypatch.setattr(audit, "audit", lambda *arguments: full(*arguments, **quick))
    reply = cli("demo", "--steps", 10, "--out", "here", "--json").json
    vanilla, _, pretrained = reply["results"]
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
