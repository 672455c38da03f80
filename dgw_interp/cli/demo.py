"""The `demo` command."""

from importlib.resources import as_file, files
from pathlib import Path

from dgw_interp.cli.reply import Reply, percent, table

_PRETRAINED = "pretrained-spatial"
_NOTE = (
    f"vanilla and dgw were trained just now on the embedded digits. {_PRETRAINED} was not: it "
    "ships with the package, trained on MNIST with a coloured square as the shortcut and without "
    "the digits that it is tested on here. It shows masks that locate things; its accuracy does "
    "not compare with theirs."
)
_COLUMNS = ("accuracy", "aligned_accuracy", "conflicting_accuracy")


def command(*, out: Path = Path("dgw-demo"), steps: int = 2000, device: str = "auto") -> Reply:
    """Train Vanilla and DGW on the embedded digits, analyse them, and write an audit page.

    Parameters
    ----------
    out
        The folder for checkpoints, figures and the page. Checkpoints there are reused.
    steps
        The length of each training run.
    device
        auto, cpu, cuda, cuda:N or mps.
    """
    from dgw_interp.checkpoint.store import state_path
    from dgw_interp.cli.progress import training_progress
    from dgw_interp.data import dataset
    from dgw_interp.files import write
    from dgw_interp.methods.configure import configure
    from dgw_interp.report.audit import audit
    from dgw_interp.training.loop import train
    from dgw_interp.training.process import keep_freed_memory

    keep_freed_memory()
    digits = dataset("cmnist-mini")
    data = {"vanilla": digits, "dgw": digits, _PRETRAINED: dataset("decoy-mini")}
    checkpoints = {name: out / f"{name}.safetensors" for name in data}
    for method in ("vanilla", "dgw"):
        config = configure(method, digits, recipe="fast", steps=steps)
        exists = checkpoints[method].exists() or state_path(checkpoints[method]).exists()
        with training_progress(config.label) as watch:
            train(config, digits, checkpoints[method], device=device, resume=exists, watch=watch)
    with as_file(files("dgw_interp") / "pretrained" / "decoy-spatial.safetensors") as packaged:
        write(checkpoints[_PRETRAINED], packaged.read_bytes())

    report = audit(list(checkpoints.values()), data)
    report.notes.append(_NOTE)
    figures = report.save_figures(out)
    page = report.save(out / "audit.html")

    scores = [model.results["eval"].to_dict() for model in report.models]
    rows = [
        [score["subject"], data[score["subject"]].name]
        + [percent(score[key]) for key in _COLUMNS]
        + [model.verdict.headline]
        for model, score in zip(report.models, scores, strict=True)
    ]
    header = ("Model", "Data", "All", "Aligned", "Conflicting", "Verdict")
    closing = f"\nThe figures are in {out}, each beside its numbers. Open {page} to see them all."
    return Reply(
        [score | model.to_dict() for model, score in zip(report.models, scores, strict=True)],
        [*checkpoints.values(), *figures, page],
        [table(header, rows, "Test accuracy (%)"), _NOTE, closing],
        lists_files=False,
    )
