"""The manual's examples run without misleading results, and its links lead somewhere."""

import re
import shlex
import subprocess
from pathlib import Path
from string import Template

import matplotlib.pyplot as plt
import pytest

from dgw_interp import DGWWarning
from dgw_interp.cli.app import build

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^(<!-- not run: .+? -->\n)?```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
COMMAND = re.compile(r"^(dgw-interp .*)$", re.MULTILINE)
EXPECTED = {"discover.md": ["discover-digits-groups has another fingerprint"]}
"""The only warnings that a page's examples may give."""


def examples(page):
    blocks = BLOCK.findall(page.read_text(encoding="utf-8"))
    return [(kind, code) for skip, kind, code in blocks if not skip and kind in ("bash", "python")]


@pytest.mark.parametrize(
    "page",
    # The example of a plug-in has a test of its own, in fresh processes.
    [page for page in PAGES if examples(page) and page.name != "extending.md"],
    ids=lambda page: page.name,
)
def test_examples(page, cli, recwarn):
    for folder in ("checkpoints", "analyses"):
        Path(folder).symlink_to(ROOT / folder)
    names, warned = {}, []
    for kind, code in examples(page):
        if kind == "python":
            exec(compile(code, str(page), "exec"), names)
            continue
        # Our own commands run in this process, which saves importing torch for each.
        for part in COMMAND.split(code.replace("\\\n", " ")):
            if COMMAND.fullmatch(part):
                ran = cli(*shlex.split(part, comments=True)[1:])
                assert ran.code == 0, f"{part}\n{ran.err}"
                warned += re.findall("^Warning: (.*)", ran.err, re.MULTILINE)
            elif part.strip():
                subprocess.run(["bash", "-ec", part], check=True, capture_output=True)
    plt.close("all")
    warned += [str(each.message) for each in recwarn if each.category is DGWWarning]
    expected = EXPECTED.get(page.name, ())
    assert [said for said in warned if not any(words in said for words in expected)] == []


def test_the_commands_that_cannot_run_here_have_valid_options():
    app, parsed = build(), 0
    for page in PAGES:
        blocks = BLOCK.findall(page.read_text(encoding="utf-8"))
        code = "".join(code for skip, kind, code in blocks if skip and kind == "bash")
        variables = dict(re.findall(r'^(\w+)="(.*)"', code, re.MULTILINE))
        for line in COMMAND.findall(code.replace("\\\n", " ")):
            words = shlex.split(Template(line).safe_substitute(variables), comments=True)[1:]
            app.parse_args([word for word in words if word != "--json"], exit_on_error=False)
            parsed += 1
    assert parsed > 15


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    prose = BLOCK.sub("", page.read_text(encoding="utf-8"))
    for link in re.findall(r'(?:\]\(|src=")(?!https?:)([^)"]+)', prose):
        file, _, anchor = link.partition("#")
        target = page.parent / file if file else page
        assert target.exists(), link
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_the_readmes_figures_are_those_of_the_pages_that_it_cites():
    results = (ROOT / "README.md").read_text(encoding="utf-8").split("\n## Results")[1]
    # A table belongs to the paragraph above it.
    claims = re.split(r"\n\n(?!\|)|\n(?=- )", results.split("\n## ")[0])
    checked = 0
    for claim in claims:
        cited = (ROOT / link for link in re.findall(r"\]\(([^)#]+)", claim))
        sources = " ".join(page.read_text(encoding="utf-8") for page in cited)
        for figure in re.findall(r"\d+\.\d+|\d+ of \d+", claim):
            assert re.search(rf"(?<![\d.]){re.escape(figure)}(?!\d)", sources), (figure, claim)
            checked += 1
    assert checked > 10
