"""Write figures/README.md, which shows all that the studies have rendered into figures/.

It needs only Python: `python analyses/appendix.py`. A table or figure answers the item of a paper
that its caption in the study file names, as in "Table A-1 of the DGW paper".
"""

import json
import re
import tomllib
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby, takewhile
from pathlib import Path

ROOT = Path(__file__).parents[1]
ITEM = re.compile(
    r"(Table|Figure)s? ((?:A-)?\d+(?:(?:,| and| to) (?:A-)?\d+)*) of the (DGW paper|LFA supplement)"
)
PIXELS_AN_INCH, DPI = 120, 400
OPENING = """\
# Appendix: every table and figure

These are our results for each table and figure of *Debiasing Global Workspace* (Hong et al. 2024),
followed by those of our own studies. A row marked *quoted* holds the paper's values, and all others
were measured. [Results](../docs/results.md) says where the two agree.

Each command runs from the project's root, and first trains the runs that it lacks. With
`--render-only` it uses the [stored numbers](../docs/studies.md#drawing-again-without-checkpoints).
`make figures` runs every study and writes this page; `make appendix` only writes the page.
"""


@dataclass(frozen=True)
class Output:
    """One table or figure of a study file."""

    study: str
    name: str
    caption: str
    files: list[str]
    """Empty if it has not been rendered."""

    @property
    def item(self) -> str:
        """What it answers, or nothing."""
        return found[0] if (found := ITEM.search(self.caption)) else ""

    @property
    def place(self) -> tuple:
        """Where that stands: the main text first, and tables before figures."""
        kind, numbers, paper = ITEM.findall(self.caption)[0]
        first = int(re.findall(r"\d+", numbers)[0])
        return paper, numbers.startswith("A-"), kind != "Table", first, self.item

    @property
    def command(self) -> str:
        """The command that makes it."""
        folders = f"--out figures/{self.study} --runs runs"
        return f"dgw-interp study analyses/{self.study}.toml {folders} --only {self.name}"


def outputs(root: Path) -> Iterator[Output]:
    """Those of every study but the smoke test."""
    for file in sorted((root / "analyses").glob("*.toml")):
        if file.stem == "smoke":
            continue
        study, written = tomllib.loads(read(file)), {}
        if (manifest := root / "figures" / file.stem / "study.json").exists():
            written = json.loads(read(manifest))["studies"].get(file.stem, {}).get("outputs", {})
        for each in (*study.get("table", ()), *study.get("figure", ())):
            name = each["name"]
            yield Output(file.stem, name, each.get("caption", ""), written.get(name, []))


def read(file: Path) -> str:
    """Its text."""
    return file.read_text(encoding="utf-8").strip()


def literal(text: str) -> str:
    """A caption as Markdown, with the masks' superscripts."""
    return re.sub(r"A\^([ib])", r"A<sup>\1</sup>", re.sub(r"[\\`*_\[\]<>&|$~#]", r"\\\g<0>", text))


def purpose(file: Path) -> str:
    """The first paragraph of the comment that opens a study file."""
    lines = takewhile(lambda line: line.startswith("# "), read(file).splitlines())
    return literal(" ".join(line[2:] for line in lines))


def shown(output: Output, root: Path) -> Iterator[str]:
    """Its tables or pictures, each with its caption and its other files, and then its command."""
    folder = root / "figures" / output.study
    for file in (folder / name for name in output.files):
        if file.suffix == ".md":
            yield read(file)
        elif file.suffix == ".png":
            width = round(int.from_bytes(file.read_bytes()[16:20]) / DPI * PIXELS_AN_INCH)
            caption = file.with_suffix(".caption.txt")
            yield f'<img src="{output.study}/{file.name}" width="{width}" alt="{file.stem}">'
            yield literal(read(caption) if caption.exists() else output.caption)
    others = (name for name in output.files if name.endswith((".tex", ".pdf", ".csv", ".json")))
    links = ", ".join(f"[{name}]({output.study}/{name})" for name in others)
    yield f"Files: {links}.\n\n```bash\n{output.command}\n```"


def page(root: Path = ROOT) -> str:
    """The whole appendix."""
    every = list(outputs(root))
    answers = sorted((each for each in every if each.item), key=lambda each: each.place)
    parts = []
    for item, same in groupby((each for each in answers if each.files), lambda each: each.item):
        parts += [f"### {item}", *(part for each in same for part in shown(each, root))]
    parts = ["## The paper's tables and figures", *parts, "## Beyond the paper"]
    own = (each for each in every if each.files and not each.item)
    for study, same in groupby(own, lambda each: each.study):
        parts += [f"### The study {study}", purpose(root / "analyses" / f"{study}.toml")]
        parts += [part for each in same for part in shown(each, root)]
    if waiting := [each for each in answers if not each.files]:
        rows = (f"| {each.item} | `{each.command}` |" for each in waiting)
        parts += [
            "## Not run at full size",
            "These commands make the papers' items as published, with every data set, ratio and "
            "seed. Most need a GPU, and their results are not in this folder.",
            "\n".join(["| Item | Command |", "|---|---|", *rows]),
        ]
    headings = (part.partition(" ") for part in parts if re.match("#+ ", part))
    contents = (
        f"{'  ' * (len(level) - 2)}- [{title}](#{anchor(title)})" for level, _, title in headings
    )
    return "\n\n".join([OPENING.strip(), "\n".join(contents), *parts]) + "\n"


def anchor(title: str) -> str:
    """A heading's address on GitHub."""
    return re.sub(r"[^\w -]", "", title).lower().replace(" ", "-")


if __name__ == "__main__":
    (ROOT / "figures/README.md").write_text(page(), encoding="utf-8", newline="\n")
