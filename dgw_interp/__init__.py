"""Show whether an image classifier leans on a shortcut, and train one that does not.

`__init__.pyi` lists the public names. Each is imported on first use, so importing the package
loads neither torch nor matplotlib.
"""

import lazy_loader as _lazy

__getattr__, __dir__, __all__ = _lazy.attach_stub(__name__, __file__)
