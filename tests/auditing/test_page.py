"""The first screen, the list of actions, and the page in a browser."""

import csv
import html
import json
import os
import re
import shutil
import subprocess
import threading
from dataclasses import replace
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import cue_data as planted
import numpy as np
import pytest
from PIL import Image

import dgw_interp as dgw
from dgw_interp.auditing import discovery
from dgw_interp.auditing.data import checked
from dgw_interp.auditing.page import render
from dgw_interp.checking import check
from dgw_interp.checking.labels import Doubt, LabelCheck
from dgw_interp.discovery import locators

MARKUP = ("<script>document.title='ran'</script>", '"><img src="x"> {{ 7*7 }} ' + "w" * 60)
ANALYSES = ("data-check", "discover")
PARTS = {"train": (240, 0.95), "val": (120, 0.95), "test": (120, 0.5)}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """A stamp goes with the second class. One test image is a training image, saved again."""
    folder = tmp_path_factory.mktemp("secret place")
    with (folder / "pets.csv").open("w", newline="") as file:
        table = csv.writer(file)
        table.writerow(["path", "label", "split"])
        for seed, (part, shape) in enumerate(PARTS.items()):
            images, labels, _ = planted.split(planted.stamp, *shape, seed)
            for at, (image, label) in enumerate(zip(images, labels, strict=True)):
                Image.fromarray(image.transpose(1, 2, 0)).save(folder / f"secret-{part}-{at}.png")
                table.writerow([f"secret-{part}-{at}.png", MARKUP[1 - label], part])
        first = Image.open(folder / "secret-train-0.png")
        first.point(lambda level: level + 2).save(folder / "secret-copy.png")
        table.writerow(["secret-copy.png", MARKUP[1], "test"])
    return dgw.dataset(folder / "pets.csv")


def model(name, *weights):
    subject = dgw.wrap(planted.Reader(planted.stamp, *map(float, weights)), mean=0, std=1)
    subject.name = name
    return subject


@pytest.fixture(scope="module")
def both(data):
    return dgw.audit([model("<u>follower", 1, 0), model("honest", 0, 1)], data, analyses=ANALYSES)


def alone(report, at):
    return replace(report, models=[report.models[at]])


def text_of(page):
    return html.unescape(re.sub(r"<[^>]*>", "", page.partition("<body>")[2]))


def test_the_first_screen_gives_the_cue_its_cost_and_what_to_do(both):
    follower = both.models[0]
    labels, stamped = planted.split(planted.stamp, *PARTS["test"], 2)[1:]
    rows = {row.kind: row for row in follower.brief.accuracies}
    assert rows["disagrees"].images == (labels != stamped).sum()
    assert (rows["agrees"].estimate.value, rows["disagrees"].estimate.value) == (1, 0)
    first = alone(both, 0).html().partition("<summary>The evidence")[0]
    for words in ("Not ready to ship", "from 100% to 0%", "Collect more", "dgw_interp.repair("):
        assert words in text_of(first)
    assert "where it will be used" in text_of(first).partition("What was not tested")[2]
    assert 'class="wrong"><img' in first
    assert "holds some of your images" in first


def test_a_model_with_no_shortcut_raises_no_alarm_unless_its_data_does(both):
    honest = both.models[1]
    assert honest.brief.answer == "Check before you ship."
    assert "corner" in honest.brief.remarks[0]
    assert replace(honest, data_check=None).brief.tone == "nothing-found"
    assert honest.verdict.outcome == "inconclusive"


def test_a_repaired_model_is_compared_on_the_cue_of_the_original(both):
    (row,) = (row for row in both.comparison.rows if "wrong class" in row.name)
    assert row.accuracies[0].value == 0 and row.gains[0].low > 0.8


def test_a_cue_that_was_learnt_from_the_model_s_mistakes_makes_no_groups():
    balanced = planted.dataset(planted.tint, agreement=0.5)
    (made,) = dgw.audit(planted.Reader(planted.tint), balanced, analyses="discover").models
    assert discovery.from_mistakes(made.discovery, made.brief.suspect.id)
    assert [row.kind for row in made.brief.accuracies] == ["all", "worst group"]
    assert "own mistakes" in " ".join(made.brief.untested)


def test_a_hypothesis_of_one_s_own_is_always_tested(data):
    search = {"region": (0, 0, 0.25, 0.25)}
    (made,) = dgw.audit(model("follower", 1, 0), data, analyses=(), search=search).models
    assert "region" in [cue.kind for cue in made.discovery.suspects]
    with pytest.raises(dgw.DGWError, match="at least 80 images"):
        dgw.audit(model("follower", 1, 0), data, analyses=(), search=search, limit=20)


def test_a_search_that_lacked_its_network_passes_no_gate(data, monkeypatch):
    def unreachable(*_):
        raise dgw.DGWError("The hub cannot be reached.")

    gate = {"analyses": "discover", "fail_on": "shortcut"}
    assert dgw.audit(model("honest", 0, 1), data, **gate).checks[0].outcome == "passed"
    monkeypatch.setattr(locators, "backbone_for", lambda *_: "some/network")
    monkeypatch.setattr(locators, "Backbone", unreachable)
    with pytest.raises(dgw.DGWError, match="cut short, since some/network"):
        dgw.audit(model("honest", 0, 1), data, **gate)


def test_guesses_about_people_are_given_for_no_single_image(both, tmp_path):
    follower = both.models[0]
    *others, cue = follower.answers.groupings
    answers = replace(follower.answers, groupings=(*others, replace(cue, personal=True)))
    personal = replace(both, models=[replace(follower, answers=answers)])
    assert not any(each.shown for each in personal.models[0].actions if each.action == "collect")
    (tmp_path / "base.json").write_text(json.dumps(stored := personal.to_dict()))
    assert stored["results"][0]["answers"]["groupings"][-1]["member"] is None
    source, gate = follower.source, {"baseline": tmp_path / "base.json"}
    with pytest.raises(dgw.DGWError, match="discover did not make them again"):
        dgw.audit(source.subject, source.dataset, analyses=(), **gate)
    assert not dgw.audit(model("new", 0, 1), source.dataset, analyses="discover", **gate).failures


@pytest.mark.parametrize("labelled", [True, False])
def test_the_field_gives_a_drop_only_where_it_has_labels(data, labelled):
    images, labels, _ = planted.split(lambda *_: None, 100, 0.5, 5)
    field = dgw.as_split(images, labels=labels, class_names=MARKUP[::-1]) if labelled else images
    models = [model("follower", 1, 0), model("honest", 0, 1)][: 1 + labelled]
    analyses = () if labelled else "discover"
    report = dgw.audit(models, data, field=field, analyses=analyses, min_accuracy=0.51)
    brief, text = report.models[0].brief, text_of(report.html())
    assert report.models[0].field.summary in text
    if labelled:
        assert [row.estimate.value for row in brief.accuracies[-2:]] == [0.5, 0]
        assert "accuracy on 100 field images is 0.500, below" in report.failures[-1]
        (row,) = (row for row in report.comparison.rows if row.name == "In the field")
        assert row.gains[0].value == pytest.approx(0.5)
    else:
        assert brief.accuracies[-1].estimate is None and "field" not in "".join(report.failures)
        assert "in 0% of the field images" in brief.remarks[-1]
        assert "may do worse there" in brief.reason and "Label about 100" in text


def test_the_actions_are_a_table_with_paths_and_pictures_on_the_page(both, tmp_path):
    both.save_figures(tmp_path)
    rows = list(csv.DictReader((tmp_path / "audit-actions.csv").open()))
    assert [row["label"] for row in rows if row["action"] == "collect"] in (
        [*MARKUP],
        [*MARKUP[::-1]],
    )
    (copy,) = (row for row in rows if row["action"] == "remove")
    assert copy["path"].endswith("secret-copy.png") and "secret-train-0.png" in copy["detail"]
    gallery = both.html().partition('class="gallery remove"')[2].partition("</ul>")[0]
    assert gallery.count("<img") == 2


def test_an_image_against_the_shortcut_is_never_listed_as_a_wrong_label(both, monkeypatch):
    def doubting_all(split, features):
        assert features.shape == (len(split), 2)
        doubts = tuple(Doubt(row, "", "", "", "", 1) for row in range(len(split)))
        return LabelCheck(split=split, suspects=doubts, ranking=np.arange(len(split)))

    monkeypatch.setattr(check, "wrong_labels", doubting_all)
    made = replace(both.models[0], data_check=checked(both.models, 60, 0))
    for kind, agrees in (("check label", True), ("keep", False)):
        shown = [action.shown[0] for action in made.actions if action.action == kind]
        # The stamp's pixels are the only black or white ones, and its class sorts second.
        stamped = [np.ptp(whole.source[row][0, :8, :8]) > 240 for whole, row in shown]
        labels = [whole.labels[row] for whole, row in shown]
        assert set(np.equal(stamped, labels)) == {agrees}


def test_a_private_audit_writes_no_image_and_no_path(data, tmp_path):
    (tmp_path / "earlier.png").touch()
    analyses = (*ANALYSES, "eval", "embed", "calibration", "attribute")
    made = dgw.audit(
        model("follower", 1, 0), data, field=data.test, analyses=analyses, private=True
    )
    with pytest.warns(dgw.DGWWarning, match="also holds earlier.png"):
        written = [*made.save_figures(tmp_path), made.save(tmp_path)]
    figures = [file.stem.partition("-")[0] for file in written if file.suffix == ".png"]
    assert {*figures} == {"eval", "tsne", "calibration"}
    assert not any(b"secret" in file.read_bytes() for file in written)
    page = written[-1].read_text()
    assert page.count("<img") == len(figures)
    assert "from 100% to 0%" in page and "Remove 1 image" in page


def test_pictures_give_way_to_the_limit_on_size_and_the_first_screen_last(both, monkeypatch):
    whole = both.html()
    monkeypatch.setattr(render, "MAX_BYTES", limit := len(whole) // 2)
    page = both.html()
    assert len(page.encode()) <= limit
    assert "to keep this page small" in page and 'class="wrong"><img' in page


MEASURE = """<body><iframe src="audit.html" width=1280 height=800></iframe>
<iframe src="audit.html" width=360 height=740></iframe><script>onload = () => {
  document.body.textContent = JSON.stringify([...document.querySelectorAll("iframe")].map(frame => {
    const page = frame.contentDocument, bottom = q => page.querySelector(q).getBoundingClientRect().bottom;
    const first = {lead: bottom(".lead"), panels: bottom(".panels h3")};
    page.querySelectorAll("details").forEach(each => each.open = true);
    return {...first, overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
      scripts: page.scripts.length, text: page.body.innerText,
      widths: [...page.images].map(each => Math.min(each.naturalWidth, each.width))};
  }));
}</script>"""  # noqa: E501


def test_a_browser_shows_it_wide_and_narrow_and_asks_for_nothing_else(both, tmp_path):
    if not (browser := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("Chromium is not installed")
    asked = set()

    class Handler(SimpleHTTPRequestHandler):
        def log_request(self, *_):
            asked.add(self.path)

    alone(both, 0).save(tmp_path)
    (tmp_path / "index.html").write_text(MEASURE)
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-sync --dump-dom"
    flags += " --disable-background-networking --disable-component-update"
    flags += " --no-sandbox" * (hasattr(os, "geteuid") and os.geteuid() == 0)
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}/"
        command = [browser, *flags.split(), f"--user-data-dir={tmp_path / 'profile'}", address]
        shown = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True)
        server.shutdown()
    wide, narrow = json.loads(text_of(shown.stdout))
    assert asked - {"/favicon.ico"} == {"/", "/audit.html"}
    assert wide["panels"] < 800 and narrow["lead"] < 740
    for view in (wide, narrow):
        assert (view["overflow"], view["scripts"]) == (0, 0)
        assert all(text in view["text"] for text in (*MARKUP, "<u>follower"))
        assert np.min(view["widths"]) >= 28
