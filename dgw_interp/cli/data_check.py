"""`data check`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from cyclopts import Parameter

from dgw_interp import outputs
from dgw_interp.cli.analysis_options import Format
from dgw_interp.cli.data_options import DataOptions
from dgw_interp.cli.figure_options import FigureOptions
from dgw_interp.cli.reply import Reply, table

if TYPE_CHECKING:
    from dgw_interp.checking.result import DataCheck

_NO_DATA, _NO_LOOK = DataOptions(), FigureOptions()
_SEVERAL = Parameter(consume_multiple=True, show_default=False)
_VIEWS, _COPIES = 20, 10


def check(
    *,
    data: DataOptions = _NO_DATA,
    split: str = "train",
    limit: int | None = None,
    seed: int = 0,
    backbone: str | None = None,
    device: str = "auto",
    out: Path = Path("dgw-out"),
    format: Annotated[tuple[Format, ...], _SEVERAL] = ("png",),
    figure: FigureOptions = _NO_LOOK,
) -> Reply:
    """Find what gives the class away that should not, copies, and likely wrong labels.

    Args:
        split: Where to seek confounds: train, validation, test or all. The rest is sought in all.
        limit: The most images to search, except for copies: 4,000, or 50 a class if that is more.
        seed: Chooses the figure's examples. No finding depends on it.
        backbone: The pretrained network whose features find wrong labels, or none. By default,
            DINOv2-small for images of over 64 pixels.
        device: Where it runs: auto, cpu, cuda, cuda:N or mps.
        out: The folder for the figures, their numbers and the tables.
        format: One or more figure formats; png by default.
    """
    figure.look()
    dataset = data.load()
    out = outputs.check_folder(out, dataset.recipe.inputs)
    from dgw_interp.checking.check import check_data

    result = check_data(
        dataset, split=split, limit=limit, seed=seed, backbone=backbone, device=device
    )
    return Reply([result.to_dict()], figure.save([result], out, format), _shown(result))


def _shown(result: "DataCheck") -> list[Any]:
    shown: list[Any] = [result.summary]
    if views := result.views[:_VIEWS]:
        rows = [(view.view, f"{view.strength:.2f}", view.limit, view.finding) for view in views]
        shown.append(table(("View", "Strength", "Limit", "Finding"), rows))
    if described := [f"{view.view}: {view.description}" for view in views if view.description]:
        shown += [*described, ""]
    shown.append(result.copies_summary)
    if copies := result.copies[:_COPIES]:
        listed = [(copy.path, copy.set, copy.kind, copy.split, copy.label) for copy in copies]
        shown.append(table(("Image", "Set", "Kind", "Split", "Label"), listed))
    shown.append(result.labels.summary)
    if suspects := result.labels.suspects[:_COPIES]:
        doubts = [(one.path, one.split, one.label, one.suggested) for one in suspects]
        shown.append(table(("Image", "Split", "Label", "Looks like"), doubts))
    if len(result.views) > _VIEWS or max(len(result.copies), len(result.labels.suspects)) > _COPIES:
        shown.append("Only the first rows are shown. The files hold them all.")
    return shown
