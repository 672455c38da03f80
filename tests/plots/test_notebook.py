"""The example notebook runs, and its results show themselves."""

import os
from pathlib import Path

import nbformat
from nbclient import NotebookClient

ROOT = Path(__file__).parents[2]


def test_the_tour_runs(tmp_path, monkeypatch):
    (tmp_path / "checkpoints").symlink_to(ROOT / "checkpoints")
    monkeypatch.setenv("PYTHONPATH", str(ROOT), prepend=os.pathsep)
    monkeypatch.delenv("MPLBACKEND")
    notebook = nbformat.read(ROOT / "examples/tour.ipynb", as_version=4)
    place = {"metadata": {"path": str(tmp_path)}}
    NotebookClient(notebook, timeout=600, startup_timeout=300, resources=place).execute()
    shown = [
        out["data"] for cell in notebook.cells for out in cell.get("outputs", ()) if "data" in out
    ]
    accuracy, table, similarity, own_axes, files = shown
    assert "data:image/png" in accuracy["text/html"] and "Wilson" in accuracy["text/html"]
    assert "<table" in table["text/html"]
    assert "Linear CKA" in similarity["text/html"]
    assert "image/png" in own_axes
    assert "cka.tex" in files["text/plain"]
