"""Draw masks.png, and paper*.png: each kind of figure at both widths on two-column pages.

Needs MNIST, pdflatex and pdftoppm: `python docs/images/figures.py [FOLDER]`, from the project's
root. FOLDER keeps the figures and paper.pdf.
"""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

import dgw_interp as dgw
from dgw_interp.data import load_dataset
from dgw_interp.study.figures.curves import Curves, History

HERE = Path(__file__).parent
NAMES = {"cmnist-0.5": "Colored MNIST", "decoy-mnist-0.5": "Decoy MNIST"}
NAMES |= {"cmnist-0.5-vanilla": "Vanilla", "cmnist-0.5-lfa": "LFA", "cmnist-0.5-dgw": "DGW"}
NAMES |= {"decoy-mnist-0.5-dgw-spatial": "spatial DGW"}
PREAMBLE = r"""\documentclass[10pt,twocolumn]{article}
\usepackage[letterpaper,textwidth=6.75in,textheight=10.6in,columnsep=0.25in]{geometry}
\usepackage{mathptmx,graphicx}
\pagestyle{empty}
\makeatletter
% Nothing floats, so that the pages need no filling text.
\renewenvironment{figure}[1][]{\noindent\minipage{\linewidth}\def\@captype{figure}}
  {\endminipage\par\bigskip}
\renewenvironment{figure*}{\figure}{\endfigure}
\raggedbottom
\renewcommand{\@makecaption}[2]{\vskip 4pt{\small #1. #2\par}}\makeatother
\begin{document}
"""


def stored_curves():
    """The curves of the Colored MNIST study."""
    stored = json.loads(Path("figures/cmnist-cpu/curves.json").read_text())

    def history(index, curve):
        steps = [run["kept_step"] for run in stored["runs"] if run["run"] == curve["run"]]
        values = np.array(curve.pop("accuracy"))
        kept = [(at, row[curve["steps"].index(at)]) for at, row in zip(steps, values, strict=True)]
        return History(
            index=index, values={"accuracy": values}, kept={"accuracy": np.array(kept)}, **curve
        )

    histories = [history(*each) for each in enumerate(stored["curves"])]
    return Curves(data="cmnist-0.5", histories=histories, metrics=["accuracy"], split="test")


def results():
    models = [
        dgw.load(f"checkpoints/cmnist-0.5-{m}.safetensors") for m in ("vanilla", "lfa", "dgw")
    ]
    spatial = dgw.load("checkpoints/decoy-mnist-0.5-dgw-spatial.safetensors")
    colours, squares = (load_dataset(m.record.data.resolved()) for m in (models[0], spatial))
    some = colours.test.sample(1200)
    return {
        "masks": dgw.masks(spatial, squares.test.sample(500), by="slot", sample=200),
        "tsne": dgw.EmbeddingPanels([dgw.embed(model, some) for model in models]),
        "cka": dgw.cka_panels(models[0], models[1:], some),
        "reliability": dgw.CalibrationPanels(
            [dgw.calibration(model, colours, resamples=0) for model in models]
        ),
        "curves": stored_curves(),
        "swap": dgw.swap(models[2], colours, steps=1000),
        "attribution": dgw.attribute(spatial, squares, images=10, methods=METHODS, checks=()),
        "latent": dgw.masks(models[2], some.sample(300), by="bias", sample=100),
    }


METHODS = ("integrated-gradients", "occlusion")
PAGES = [
    ("masks", "tsne curves cka reliability"),
    ("reliability", "swap attribution"),
    ("attribution curves", ""),
    ("swap cka", ""),
    ("tsne", "latent masks"),
]
"""On each page, the figures as wide as the page, and those as wide as a column."""


def typeset(found, folder):
    def snippet(name, width):
        files = found[name].styled(dgw.Look(width=width, names=NAMES)).save(folder / width, "pdf")
        source = next(path for path in files if path.suffix == ".tex").read_text()
        return source.replace("graphics{", f"graphics{{{width}/")

    body = []
    for wide, narrow in PAGES:
        body += [r"\twocolumn[{", *(snippet(name, "page") for name in wide.split()), "}]\n"]
        body += [snippet(name, "column") for name in narrow.split()] or [r"\null"]
    (folder / "paper.tex").write_text(PREAMBLE + "".join(body) + "\\end{document}\n")
    for command in (
        "pdflatex -interaction=nonstopmode paper.tex",
        "pdftoppm -r 390 paper.pdf p",
    ):
        subprocess.run(command.split(), cwd=folder, check=True, capture_output=True)
    for number, name in enumerate(["paper", *(f"paper-{n}" for n in range(2, len(PAGES) + 1))], 1):
        page = Image.open(folder / f"p-{number}.ppm").reduce(3)  # Fine gaps stay even.
        page = ImageOps.expand(page.crop(ImageOps.invert(page).getbbox()), 40, "white")
        page.save(HERE / f"{name}.png", optimize=True)
    (masks,) = found["masks"].styled(width="page").rendered().values()
    (HERE / "masks.png").write_bytes(masks.files["png"])


if __name__ == "__main__":
    typeset(results(), Path(sys.argv[1] if len(sys.argv) > 1 else "dgw-out/paper"))
