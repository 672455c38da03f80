"""Whether one method's lead over another is more than its seeds and test images could give."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import stdtrit

from dgw_interp.stats.intervals import TAIL

RESAMPLES = 200


@dataclass(frozen=True, eq=False)
class Measured:
    """One metric of one method."""

    values: np.ndarray
    """One for each seed."""
    resampled: np.ndarray | None = None
    """Their mean on each bootstrap resample of the test images. Methods share the resamples."""
    step: float = 0
    """How far one image can move it. A few images that all agree show no variance of their own."""
    units: float = np.inf
    """How many independent images, or groups of images, were resampled."""


def is_higher(first: Measured, second: Measured) -> bool:
    """Welch's test at 95%, two-sided, on the variance between seeds plus that between resamples.

    A method with one seed is taken to vary as much as the other does.
    """
    lead, pair = first.values.mean() - second.values.mean(), (first, second)
    seeded = [each.values for each in pair if len(each.values) > 1]
    parts = [(values.var(ddof=1) / len(values), len(values) - 1.0) for values in seeded]
    if len(seeded) == 1:
        parts = [(variance * (freedom + 2), freedom) for variance, freedom in parts]
    if first.resampled is not None and second.resampled is not None:
        leads = first.resampled - second.resampled
        leads, freedom = leads[np.isfinite(leads)], min(first.units, second.units, RESAMPLES) - 1
        if len(leads) < 2 or freedom < 1:
            return False
        variance = leads.var() * (1 + 1 / freedom) + first.step**2 + second.step**2
        parts.append((variance, freedom))
    variance = sum(part for part, _ in parts)
    if not variance > 0:
        return False
    freedom = 1 / sum((part / variance) ** 2 / own for part, own in parts)
    return bool(lead > stdtrit(freedom, 1 - TAIL) * np.sqrt(variance))


def clear_best(rivals: Sequence[Measured], *, higher_is_better: bool) -> int | None:
    """The position of the one that is ahead of every other beyond noise, if there is one."""
    if len(rivals) < 2:
        return None
    sign = 1 if higher_is_better else -1
    best = int(np.argmax([sign * each.values.mean() for each in rivals]))
    pairs = ((rivals[best], other)[::sign] for at, other in enumerate(rivals) if at != best)
    return best if all(is_higher(*pair) for pair in pairs) else None
