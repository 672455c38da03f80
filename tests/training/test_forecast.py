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


def said(monkeypatch, caplog, first, later, steps, size=12, stages=None, done=0):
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
        timer.plan(spans, done)
        for step in range(done + 1, min(steps, 200) + 1):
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


def test_the_time_is_that_of_the_whole_run(monkeypatch, caplog):
    ((_, message),), _ = said(monkeypatch, caplog, 1, 1, 20)
    assert "about 16 seconds more, or 20 seconds for the whole run of 20 steps." in message
    ((_, message),), _ = said(monkeypatch, caplog, 1, 1, 20, done=10)
    assert "about 6 seconds more, to finish the run of 20 steps." in message


def test_a_staged_run_says_which_stages_its_time_covers(monkeypatch, caplog):
    ((_, message),), _ = said(
        monkeypatch, caplog, 1, 1, 50, stages=[dgw.Stage("a", 9), dgw.Stage()]
    )
    assert "50 seconds for the whole run" in message and "stage 1 of 2 ('a')" in message
    stages = [dgw.Stage("plain", 20), dgw.Stage("reweight", fit=print)]
    ((_, message), *_), _ = said(monkeypatch, caplog, 1, 1, 5000, stages=stages)
    assert "about 16 seconds more, and then 'reweight', which cannot be timed yet." in message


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
