import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from safetensors import safe_open
from torch import nn

from dgw_interp.config import selection
from dgw_interp.errors import DGWError
from dgw_interp.methods import registry
from dgw_interp.methods.base import Method
from dgw_interp.methods.registry import register_method
from dgw_interp.nn.encoders import register_encoder
from dgw_interp.plugins import VARIABLE, load_plugins

PAGE = Path(__file__).parents[2] / "docs" / "extending.md"


def test_the_documented_example_trains_and_is_analysed_in_fresh_processes(cli, tmp_path):
    script = "".join(re.findall(r"^```bash\n(.*?)^```", PAGE.read_text(), re.S | re.M))
    command = f'dgw-interp() {{ "{sys.executable}" -m dgw_interp "$@"; }}\n'
    ran = subprocess.run(["bash", "-ec", command + script], capture_output=True, text=True)
    assert ran.returncode == 0, ran.stderr
    with safe_open(tmp_path / "quiet.safetensors", "pt") as file:
        record = json.loads(file.metadata()["dgw_interp"])
    assert (record["config"]["penalty"], record["config"]["encoder"]) == (0.1, "small-cnn")
    assert "size" in record["history"][-1]["losses"]
    audit = json.loads((tmp_path / "dgw-out" / "audit.json").read_text())
    (result,) = audit["results"]
    assert set(result["analyses"]) == {"eval", "attribute", "embed", "calibration"}
    assert list(result["left_out"]) == ["discover", "masks"] and audit["cka"]
    assert cli("eval", "--ckpt", "quiet.safetensors").refused("'quiet'", "--plugin")


@pytest.mark.filterwarnings("ignore::dgw_interp.errors.DGWWarning")
def test_the_documented_stages_and_rule_work_together(cli, monkeypatch):
    monkeypatch.setattr(registry, "_registered", {})
    monkeypatch.setattr(selection, "_RULES", dict(selection._RULES))
    exec("".join(re.findall(r"^```python\n(.*?)^```", PAGE.read_text(), re.S | re.M)), {})
    line = "train --method hard-head --data cmnist-mini --steps 12 --set selection=accuracy --out m"
    assert "in training, none; in selection, none" in cli(*line.split()).out
    assert "plain=2, head=10" in cli("info", "--ckpt", "m").out


def test_a_setting_picks_among_variants(monkeypatch):
    monkeypatch.setattr(registry, "_registered", {})
    small, large = (type(name, (Method,), {}) for name in ("Small", "Large"))
    register_method("mine", registry.Variants("kind", {"small": small, "large": large}))
    assert [registry.method_type("mine", s) for s in ({}, {"kind": "large"})] == [small, large]
    with pytest.raises(DGWError, match="Did you mean 'large'"):
        registry.method_type("mine", {"kind": "larg"})


@pytest.mark.parametrize("earlier", [None, "json"])
def test_the_flag_repeats_reaches_workers_and_is_undone(cli, tmp_path, monkeypatch, earlier):
    monkeypatch.delenv(VARIABLE, raising=False)
    if earlier:
        monkeypatch.setenv(VARIABLE, earlier)
    (tmp_path / "my file.py").write_text(f"import os\nprint(os.environ['{VARIABLE}'])\n")
    ran = cli("--plugin", "my file.py", "info", "--plugin", "csv", "--ckpt", "absent")
    wanted = filter(None, [earlier, str(tmp_path.resolve() / "my file.py"), "csv"])
    assert ran.refused(os.pathsep.join(wanted), "Cannot open the checkpoint")
    assert os.environ.get(VARIABLE) == earlier


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("absent.py", "No such file"),
        ("broken.py", "ZeroDivisionError"),
        ("no_such_module", "No module named"),
        (f"a.py{os.pathsep}b.py", "one --plugin for each"),
    ],
)
def test_a_plugin_that_does_not_load_is_refused(cli, tmp_path, name, words):
    (tmp_path / "broken.py").write_text("1 / 0\n")
    assert cli("info", "--plugin", name, "--ckpt", "absent").refused(words)
    assert VARIABLE not in os.environ


def test_a_package_installed_meanwhile_is_found_by_its_entry_point(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    os.utime(tmp_path, (0, 0))
    load_plugins()
    (tmp_path / "late_plugin.py").touch()
    (about := tmp_path / "late_plugin-1.dist-info").mkdir()
    (about / "METADATA").write_text("Name: late-plugin\nVersion: 1\n")
    (about / "entry_points.txt").write_text("[dgw_interp.plugins]\nlate = late_plugin\n")
    assert "late_plugin" not in sys.modules
    load_plugins()
    assert "late_plugin" in sys.modules


def test_built_in_names_and_other_classes_are_refused():
    for name in registry._BUILT_IN:
        with pytest.raises(DGWError, match="built in"):
            register_method(name, Method)
    for name in ("convnet7", "coarse"):
        with pytest.raises(DGWError, match="built in"):
            register_encoder(name, lambda _: nn.Flatten())
    with pytest.raises(DGWError, match="subclass"):
        register_method("mine", nn.Linear)
