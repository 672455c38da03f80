"""figures/README.md shows what is in figures/."""

import re
import runpy
import shlex
from pathlib import Path

from dgw_interp.cli.app import build
from dgw_interp.study.spec.reader import read_study

ROOT = Path(__file__).parents[2]
PAGE = (ROOT / "figures/README.md").read_text(encoding="utf-8")


def test_the_page_is_up_to_date():
    assert runpy.run_path(str(ROOT / "analyses/appendix.py"))["page"]() == PAGE, "Run make appendix"


def test_it_shows_every_picture_and_table_and_links_only_to_what_exists():
    for file in (ROOT / "figures").glob("*/*"):
        if file.suffix == ".png":
            assert f'src="{file.parent.name}/{file.name}"' in PAGE
        elif file.suffix == ".md":
            assert file.read_text(encoding="utf-8").strip() in PAGE
    for link in re.findall(r'(?:\]\(|src=")([^)"#]+)', PAGE):
        assert (ROOT / "figures" / link).exists(), link


def test_each_command_names_a_table_or_figure_of_its_study():
    lines, app = re.findall(r"dgw-interp (study [^`\n]+)", PAGE), build()
    for line in {line.split()[1]: line for line in lines}.values():
        given = app.parse_args(shlex.split(line), exit_on_error=False)[1].arguments
        study = read_study(ROOT / given["file"])
        assert given["only"][0] in [each.name for each in (*study.tables, *study.figures)]
    assert len(lines) > 30
