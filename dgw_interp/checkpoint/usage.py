"""Which data and bias labels went into a model, so that unlike ones are not compared unawares."""

from dataclasses import dataclass
from typing import Literal

from dgw_interp.config.base import Config
from dgw_interp.config.selection import rule_named
from dgw_interp.methods.registry import type_of

_Splits = tuple[Literal["train", "validation"], ...]


@dataclass(frozen=True, kw_only=True)
class Usage:
    """What training and the choice of step looked at."""

    training_splits: _Splits
    """The splits that weights were fitted to."""
    training_bias_labels: _Splits | None
    """Those whose bias labels were read. None for a plug-in that does not say."""
    selection_split: Literal["validation", "test"] | None
    selection_bias_labels: bool
    balanced_validation: bool = False
    """Whether the validation split was a planted set's balanced one."""

    @property
    def words(self) -> str:
        """Where bias labels were used, for a table's cell."""
        fitted = self.training_bias_labels
        training = "not declared for training" if fitted is None else "training" if fitted else ""
        if fitted and "validation" in fitted:
            training += f" ({' and '.join(fitted)} split)"
        parts = [training, "selection" if self.selection_bias_labels else ""]
        said = (" and " if fitted else "; ").join(filter(None, parts)) or "none"
        return said + ", balanced validation" * self.balanced_validation

    @property
    def sentence(self) -> str:
        """The same, for a reader of one checkpoint."""
        splits = {"train": "the training split's", "validation": "the validation split's"}
        splits["test"] = "the test split's"
        training = " and ".join(splits[name] for name in self.training_bias_labels or ()) or "none"
        if self.training_bias_labels is None:
            training = "not declared by the plug-in"
        split = self.selection_split if self.selection_bias_labels else None
        said = f"in training, {training}; in selection, {splits[split] if split else 'none'}."
        if self.balanced_validation:
            said += " The validation split was the balanced one."
        if "validation" in self.training_splits:
            said += " Weights were fitted to validation images, so their scores are not held out."
        return said


def asks_for_validation_labels(config: Config) -> bool:
    """Whether a run is built on validation bias labels, where the default rule only makes do with
    what there is. It then gets the balanced validation split of data that has one.
    """
    rule = rule_named(config.selection)
    named = config.selection != "validation" and rule.bias_labels and rule.split == "validation"
    return named or "validation" in type_of(config).bias_label_splits


def usage_of(config: Config, rule: str, *, labelled: bool = True, balanced: bool = False) -> Usage:
    """What a run of `config` uses under a selection rule, on data with or without bias labels."""
    kind, chosen = type_of(config), rule_named(rule)
    # Any method can read `batch.bias`, so a plug-in's silence promises nothing.
    declared = kind.__module__.startswith("dgw_interp.") or "bias_label_splits" in vars(kind)
    return Usage(
        training_splits=kind.training_splits,
        training_bias_labels=kind.bias_label_splits or (() if declared or not labelled else None),
        selection_split=chosen.split,
        selection_bias_labels=chosen.bias_labels,
        balanced_validation=balanced,
    )
