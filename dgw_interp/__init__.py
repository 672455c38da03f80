"""Show whether an image classifier leans on a shortcut, and train one that does not.

The names in `__all__` are the public interface. Each is imported on first use, so importing the
package loads neither torch nor matplotlib.
"""

from importlib import import_module as _import_module
from typing import TYPE_CHECKING

from dgw_interp._version import __version__
from dgw_interp.errors import DGWError, DGWWarning

_HOMES = {
    "analysis.attribution": ("attribute",),
    "analysis.calibration": ("CalibrationPanels", "calibration"),
    "analysis.checks": ("check_maps",),
    "analysis.cka": ("CKAPanels", "cka", "cka_panels"),
    "analysis.embedding": ("EmbeddingPanels", "embed"),
    "analysis.entry": ("Analysis", "Option"),
    "analysis.evaluation": ("evaluate",),
    "analysis.masks": ("masks",),
    "analysis.ranking": ("rank",),
    "analysis.registry": ("register_analysis",),
    "analysis.result": ("Origin", "Result"),
    "analysis.swapping": ("swap",),
    "config.base": ("Config",),
    "data": ("Dataset", "Split", "as_split", "dataset", "make_dataset"),
    "methods.base": ("Batch", "Method"),
    "methods.configure": ("configure",),
    "methods.registry": ("register_method",),
    "nn.encoders": ("register_encoder",),
    "report.audit": ("audit",),
    "study.metrics.registry": ("TableMetric", "register_table_metric"),
    "subject.base": ("Subject",),
    "subject.trained": ("load",),
    "subject.wrapped": ("wrap",),
    "training.loop": ("train",),
}

__all__ = [
    "Analysis",
    "Batch",
    "CKAPanels",
    "CalibrationPanels",
    "Config",
    "DGWError",
    "DGWWarning",
    "Dataset",
    "EmbeddingPanels",
    "Method",
    "Option",
    "Origin",
    "Result",
    "Split",
    "Subject",
    "TableMetric",
    "__version__",
    "as_split",
    "attribute",
    "audit",
    "calibration",
    "check_maps",
    "cka",
    "cka_panels",
    "configure",
    "dataset",
    "embed",
    "evaluate",
    "load",
    "make_dataset",
    "masks",
    "metrics",
    "rank",
    "register_analysis",
    "register_encoder",
    "register_method",
    "register_table_metric",
    "swap",
    "train",
    "wrap",
]

if TYPE_CHECKING:
    from dgw_interp import metrics
    from dgw_interp.analysis.attribution import attribute
    from dgw_interp.analysis.calibration import CalibrationPanels, calibration
    from dgw_interp.analysis.checks import check_maps
    from dgw_interp.analysis.cka import CKAPanels, cka, cka_panels
    from dgw_interp.analysis.embedding import EmbeddingPanels, embed
    from dgw_interp.analysis.entry import Analysis, Option
    from dgw_interp.analysis.evaluation import evaluate
    from dgw_interp.analysis.masks import masks
    from dgw_interp.analysis.ranking import rank
    from dgw_interp.analysis.registry import register_analysis
    from dgw_interp.analysis.result import Origin, Result
    from dgw_interp.analysis.swapping import swap
    from dgw_interp.config.base import Config
    from dgw_interp.data import Dataset, Split, as_split, dataset, make_dataset
    from dgw_interp.methods.base import Batch, Method
    from dgw_interp.methods.configure import configure
    from dgw_interp.methods.registry import register_method
    from dgw_interp.nn.encoders import register_encoder
    from dgw_interp.report.audit import audit
    from dgw_interp.study.metrics.registry import TableMetric, register_table_metric
    from dgw_interp.subject.base import Subject
    from dgw_interp.subject.trained import load
    from dgw_interp.subject.wrapped import wrap
    from dgw_interp.training.loop import train
else:

    def __getattr__(name: str) -> object:
        if name == "metrics":
            return _import_module("dgw_interp.metrics")
        for home, names in _HOMES.items():
            if name in names:
                return getattr(_import_module(f"dgw_interp.{home}"), name)
        raise AttributeError(f"module 'dgw_interp' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __all__
