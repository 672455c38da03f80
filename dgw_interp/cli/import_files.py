"""The `import` command."""

from pathlib import Path

from dgw_interp.cli.data_options import DataOptions
from dgw_interp.cli.info import describe
from dgw_interp.cli.reply import Reply


def command(
    path: Path,
    /,
    *,
    out: Path,
    data: DataOptions = DataOptions(),  # noqa: B008
    rounds: int | None = None,
    force: bool = False,
) -> Reply:
    """Convert the DGW authors' Vanilla, LFA or DGW files into a checkpoint.

    Parameters
    ----------
    path
        The folder of .th files, or any one of them.
    out
        The checkpoint to write.
    rounds
        DGW's rounds of slot attention, which the files do not record.
    force
        Replace an existing checkpoint.
    """
    from dgw_interp.checkpoint.authors import convert

    record = convert(path, data.load(), out, rounds=rounds, force=force)
    summary = f"Converted {record.config.label} ({record.config.encoder}, step {record.step})."
    return Reply([describe(out, record)], [out], [summary])
