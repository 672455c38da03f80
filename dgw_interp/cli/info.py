"""The `info` command."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from cyclopts import Parameter
from rich.table import Table

from dgw_interp.cli.reply import Reply, percent, text

if TYPE_CHECKING:
    from dgw_interp.checkpoint.record import Record

_METRICS = ("accuracy", "aligned_accuracy", "conflicting_accuracy", "worst_group_accuracy")


def describe(file: Path, record: "Record") -> dict[str, Any]:
    """A checkpoint's record with its headline numbers, as `--json` gives it."""
    config = record.config
    return {
        "checkpoint": file,
        "method": config.method,
        "seed": config.seed,
        "path": getattr(config, "path", "direct"),
        **{metric: record.selected(metric) for metric in _METRICS},
        "oracle_accuracy": record.oracle(),
        **record.to_dict(),
    }


def _listing(record: "Record", result: dict[str, Any]) -> Table:
    def pairs(values: dict[str, Any], form: str = "") -> str:
        return ", ".join(f"{key}={value:{form}}" for key, value in values.items())

    def names(values: tuple[str, ...]) -> str:
        more = f" and {len(values) - 20} more" if len(values) > 20 else ""
        return ", ".join(values[:20]) + more or "none"

    config, (height, width) = record.config, record.image_size
    rows = {
        "Checkpoint": result["checkpoint"],
        "Method": f"{config.label}, encoder {config.encoder}, seed {config.seed}",
        "Data": f"{record.data.name}, {height} x {width}, "
        f"fingerprint {record.fingerprint or 'unknown (imported)'}",
        "Classes": names(record.class_names),
        "Bias values": names(record.bias_names),
        "Step": f"{record.step} of {record.trained_steps} trained (rule: {record.selection})",
        "Test accuracy": f"{percent(record.selected())}% on the {result['path']} path; oracle "
        f"(the best step, chosen on test data) {percent(record.oracle())}%"
        + (f"; of at most {config.eval_limit:,} images" if config.eval_limit else "")
        if record.history
        else "not recorded; run `dgw-interp eval`",
        "Parameters": pairs(result["parameters"], ","),
        "Settings": pairs(config.to_dict()),
        "Format": f"{result['format_version']}, written by dgw-interp {record.package_version}",
    }
    listing = Table.grid(padding=(0, 2))
    listing.add_column(style="bold")
    listing.add_column(overflow="fold")
    for name, value in rows.items():
        listing.add_row(name, text(value))
    listing.add_row()
    return listing


def command(*, ckpt: Annotated[list[Path], Parameter(consume_multiple=True)]) -> Reply:
    """Show what a checkpoint holds.

    Parameters
    ----------
    ckpt
        One or more checkpoints.
    """
    from dgw_interp.subject.trained import load

    results, shown = [], []
    for file in ckpt:
        subject = load(file)
        assert subject.record is not None
        counts = {"total": 0}
        for name, parameter in subject.module.named_parameters():
            for part in ("total", name.split(".")[0]):
                counts[part] = counts.get(part, 0) + parameter.numel()
        results.append(describe(file, subject.record) | {"parameters": counts})
        shown.append(_listing(subject.record, results[-1]))
    return Reply(results, shown=shown)
