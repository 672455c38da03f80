"""Show whether an image classifier leans on a shortcut, and train one that does not."""

from dgw_interp._version import __version__

__all__ = ["__version__"]
