"""What a run says about its device and its length, on a scripted clock."""

import logging
import warnings
from types import SimpleNamespace

import pytest
import torch
from tiny import tiny_config, tiny_data

import dgw_interp as dgw
from dgw_interp.training import forecast
from dgw_interp.training.stages import laid_out


def said(monkeypatch, caplog, first, later, steps, size=12, stages=None):
    """Each message, with the seconds since the first step ended."""
    clock, data, messages = SimpleNamespace(now=0.0), tiny_data(size), []
    monkeypatch.setattr(forecast, "time", SimpleNamespace(monotonic=lambda: clock.now))
    config, spans = (
        tiny_config("vanilla", data, steps=steps),
        laid_out(stages or [dgw.Stage()], steps, ""),
    )
    with (
        caplog.at_level(logging.INFO, "dgw_interp"),
        warnings.catch_warnings(record=True) as warned,
    ):
        warnings.simplefilter("always")
        timer = forecast.Forecast(config, data, torch.device("cpu"), scored=0)
        for step in range(1, min(steps, 200) + 1):
            caplog.clear()
            timer.start()
            clock.now += first if step == 1 else later
            timer.stop(step, torch.zeros(()), next(s for s in spans if step <= s.last))
            messages += [(clock.now - first, message) for message in caplog.messages]
    return messages, [str(each.message) for each in warned]


def test_a_slow_first_step_does_not_count(monkeypatch, caplog):
    ((when, message),), warned = said(monkeypatch, caplog, 40, 0.02, 30_000)
    assert when < 30 and "about 10 minutes" in message and not warned


@pytest.mark.parametrize(("seconds", "expected"), [(9, "25 hours"), (45, "125 hours")])
def test_a_long_run_on_photographs_names_the_faster_way(monkeypatch, caplog, seconds, expected):
    messages, (warning,) = said(monkeypatch, caplog, seconds, seconds, 10_000, size=48)
    assert messages[0][0] < 30 and expected in messages[0][1]
    assert expected in warning and "--tokens patch" in warning and "--backbone" in warning


def test_a_slow_fit_is_not_taken_for_the_pace_of_later_steps(monkeypatch, caplog):
    stages = [dgw.Stage("fit", 1, fit=print), dgw.Stage()]
    ((_, message),), warned = said(monkeypatch, caplog, 40, 0.02, 30_000, 48, stages)
    assert "about 10 minutes" in message and not warned


def test_other_runs_are_not_pointed_to_a_backbone(monkeypatch, caplog):
    assert not said(monkeypatch, caplog, 9, 9, 10_000)[1]
    assert not said(monkeypatch, caplog, 1, 1, 3_000, size=48)[1]


@pytest.mark.filterwarnings("ignore::dgw_interp.errors.DGWWarning")
@pytest.mark.parametrize(("steps", "words"), [(1, "Training took"), (12, "Expected time")])
def test_even_a_short_run_states_its_device_and_time(tmp_path, caplog, steps, words):
    with caplog.at_level(logging.INFO, "dgw_interp"):
        dgw.train(tiny_config("vanilla", steps=steps), tiny_data(), tmp_path / "m", device="cpu")
    assert "Training Vanilla on the CPU" in caplog.text
    assert caplog.text.count(words) == 1
