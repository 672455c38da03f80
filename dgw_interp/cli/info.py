"""The `info` command."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from cyclopts import Parameter
from rich.table import Table

from dgw_interp.cli.reply import Reply, percent, text
from dgw_interp.messages import some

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
        "oracle_conflicting_accuracy": record.oracle("conflicting_accuracy"),
        **record.to_dict(),
    }


def headline_name(record: "Record") -> str:
    """What `record.headline` is called."""
    return "Test accuracy" if record.headline == "accuracy" else "Conflicting test accuracy"


def rule_in_words(record: "Record") -> str:
    """The selection rule, with how few images it may have rested on."""
    words = record.selection + (f", by {record.rule}" if record.rule != record.selection else "")
    if count := record.smallest_group if record.usage.selection_split == "validation" else None:
        words += f"; its smallest group has {count:,} image{'s' * (count > 1)}"
    return words


def _listing(record: "Record", result: dict[str, Any]) -> Table:
    def pairs(values: dict[str, Any], form: str = "") -> str:
        return ", ".join(f"{key}={value:{form}}" for key, value in values.items())

    config, (height, width) = record.config, record.image_size
    rows = {
        "Checkpoint": result["checkpoint"],
        "Method": f"{config.label}, encoder {config.encoder}, seed {config.seed}",
        "Backbone": record.backbone and f"{record.backbone.name}, SHA-256 {record.backbone.sha256}",
        "Data": f"{record.data.name}, {height} x {width}, "
        f"fingerprint {record.fingerprint or 'unknown (imported)'}",
        "Classes": some(record.class_names, 20),
        "Bias values": some(record.bias_names, 20) or "none",
        "Bias labels used": record.usage.sentence,
        "Chosen": result["chosen"],
        "Stages": pairs({stage.name: stage.steps for stage in record.stages}, ",")
        if len(record.stages) > 1
        else "",
        "Step": f"{record.step} of {record.trained_steps} trained (rule: {rule_in_words(record)})",
        headline_name(record): f"{percent(record.selected(record.headline))}% on the "
        f"{result['path']} path; oracle (the best step, chosen on test data) "
        f"{percent(record.oracle(record.headline))}%"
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
        if value:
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
    from dgw_interp.models.trained import TrainedSubject, load

    results, shown = [], []
    for file in ckpt:
        subject = load(file)
        assert subject.record is not None
        counts = {"total": 0}
        for name, parameter in subject.module.named_parameters():
            for part in ("total", name.split(".")[0]):
                counts[part] = counts.get(part, 0) + parameter.numel()
        chosen = subject.module.summary() if isinstance(subject, TrainedSubject) else ""
        results.append(describe(file, subject.record) | {"parameters": counts, "chosen": chosen})
        shown.append(_listing(subject.record, results[-1]))
    return Reply(results, shown=shown)
