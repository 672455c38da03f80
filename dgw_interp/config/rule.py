"""What a selection rule is. `selection.py` lists them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

if TYPE_CHECKING:
    from dgw_interp.data.split import Split

Entry = Mapping[str, Any]
"""One evaluation: `step`, `losses`, and accuracies under `validation` and `test`."""


@dataclass(frozen=True, kw_only=True)
class SelectionRule:
    """A way to rank the evaluations of a run."""

    name: str
    label: str
    """What a table calls the scores of steps kept this way."""
    note: str
    """The sentence under such a table."""
    merit: Callable[[Entry], float | tuple[float, ...]]
    """Higher is better. Later values of a tuple break ties, and then the later step wins."""
    split: Literal["validation", "test"] | None = "validation"
    """The split that `merit` reads."""
    bias_labels: bool = False
    """Whether it reads that split's bias labels."""
    infers_groups: bool = False
    """Whether the evaluations must hold accuracies over inferred groups."""
    usable: Callable[["Split"], bool] = lambda split: True
    """Whether that split, beyond having bias labels, can tell a good step from a bad one."""
    needs: str = "what this rule needs"
    """What a split that is not `usable` lacks."""

    def lack(self, split: "Split") -> str | None:
        """What `split` lacks for this rule, if anything."""
        if self.bias_labels and split.bias is None:
            return "bias labels"
        return None if self.usable(split) else self.needs
