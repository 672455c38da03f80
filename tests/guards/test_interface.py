"""The interface may grow, but all that a release offered is still there."""

import json
from pathlib import Path

import public_interface
import pytest
from public_interface import REQUIRED

RELEASES = sorted(Path(__file__).parent.glob("interface-*.json"))
pytestmark = pytest.mark.parametrize("release", RELEASES, ids=lambda file: file.stem)


def released(release, part):
    entries = ((*key.split(": "), value) for key, value in json.loads(release.read_text()).items())
    found = {name: value for kind, name, value in entries if kind == part}
    assert found
    return found


def test_signatures(release):
    now = public_interface.signatures()
    for name, parameters in released(release, "signatures").items():
        assert name in now
        for parameter, (position, kind, default) in parameters.items():
            where = f"{name}({parameter})"
            assert parameter in now[name], where
            at, how, value = now[name][parameter]
            assert position is None or at == position, where
            assert how in (kind, "POSITIONAL_OR_KEYWORD"), where
            assert default in (REQUIRED, value), where
        for added in now[name].keys() - parameters.keys() if parameters else ():
            _, how, value = now[name][added]
            assert value != REQUIRED or how.startswith("VAR"), f"{name}({added})"


def test_flags(release):
    now = public_interface.flags()
    for command, flags in released(release, "flags").items():
        for flag, (default, choices) in flags.items():
            where = f"{command} {flag}"
            assert flag in now[command], where
            value, allowed = now[command][flag]
            assert default in (REQUIRED, value), where
            assert not allowed or (choices and set(choices) <= set(allowed)), where
        for added in now[command].keys() - flags.keys():
            assert now[command][added][0] != REQUIRED, f"{command} {added}"


@pytest.mark.filterwarnings("ignore::dgw_interp.DGWWarning")
def test_json_keys_and_files(release):
    now = public_interface.replies()
    lost = {
        command: sorted(set(keys) - set(now[command]))
        for command, keys in released(release, "replies").items()
    }
    assert not {command: keys for command, keys in lost.items() if keys}
