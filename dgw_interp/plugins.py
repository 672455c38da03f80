"""Finding methods and encoders that other code registers."""

import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache, lru_cache
from hashlib import sha256
from importlib import import_module, util
from pathlib import Path

from dgw_interp.errors import DGWError

VARIABLE = "DGW_INTERP_PLUGINS"


@cache
def _load(name: str) -> None:
    try:
        if not name.endswith(".py"):
            import_module(name)
            return
        module_name = f"dgw_plugin_{sha256(name.encode()).hexdigest()[:12]}"
        spec = util.spec_from_file_location(module_name, name)
        assert spec is not None and spec.loader is not None
        sys.modules[module_name] = module = util.module_from_spec(spec)
        spec.loader.exec_module(module)
    except Exception as error:
        raise DGWError(
            f"The plug-in {name} failed to load: {type(error).__name__}: {error}. "
            f"Mend it, or take it out of --plugin and {VARIABLE}."
        ) from error


@lru_cache(maxsize=1)
def _installed(folders: tuple[tuple[Path, int], ...]) -> list[str]:
    """The search reads every package, so it is repeated only when one of these folders changes."""
    from importlib.metadata import entry_points  # Slow to import, and --help needs none.

    return [point.module for point in entry_points(group="dgw_interp.plugins")]


def load_plugins() -> None:
    """Import, once each, installed plug-ins and the files and modules in `DGW_INTERP_PLUGINS`.

    A checkpoint never names code to run: the user does.
    """
    folders = map(Path, filter(os.path.exists, sys.path))
    for module in _installed(tuple((folder, folder.stat().st_mtime_ns) for folder in folders)):
        _load(module)
    for name in filter(None, os.environ.get(VARIABLE, "").split(os.pathsep)):
        _load(str(Path(name).resolve()) if name.endswith(".py") else name)


@contextmanager
def plugged_in(names: Sequence[str]) -> Iterator[None]:
    """Load these plug-ins, and list them in the environment meanwhile for worker processes."""
    if not names:
        yield
        return
    added = [str(Path(n).expanduser().resolve()) if n.endswith(".py") else n for n in names]
    for name in added:
        if os.pathsep in name:
            raise DGWError(
                f"The plug-in {name} has {os.pathsep!r} in its path, which separates plug-ins. "
                "Give one --plugin for each, or move the file."
            )
    earlier = os.environ.get(VARIABLE)
    os.environ[VARIABLE] = os.pathsep.join([earlier, *added] if earlier else added)
    try:
        load_plugins()
        yield
    finally:
        if earlier is None:
            os.environ.pop(VARIABLE, None)
        else:
            os.environ[VARIABLE] = earlier
