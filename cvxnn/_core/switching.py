"""Columns that are switched: 0 for part of a log, and otherwise clearly above it."""

import numpy as np

from cvxnn._core.arrays import Array

_LEAST_LOAD = 0.05
"""The share of its highest value that a running column stays above."""
_CLEAR = 2.5
"""How many times wider the gap above 0 is than any between the ten lowest levels."""
_STARTING = 0.02
"""The share of the running rows that may have caught a start or a stop, and so lie in that gap."""


def running_range(values: Array) -> tuple[float, float] | None:
    """A switched column's lowest and highest value when on, or None for any other column. NaN is skipped.

    >>> running_range(np.array([0, 100, 100, 0])), running_range(np.array([0, 42, 0, 55, 47, 60]))
    ((100.0, 100.0), (42.0, 60.0))

    Not switched are two levels of which neither is 0, a grid of levels, and a column that only saturates at
    0:

    >>> [running_range(np.array(v)) for v in ([20, 60], [-1, 1], [0, 25, 50, 75], [0, 0, 0.1, 0.4, 2.2])]
    [None, None, None, None]
    """
    values = values[~np.isnan(values)]
    on = np.sort(values[abs(values) > 1e-9 * abs(values).max(initial=0)])
    if not 0 < len(on) < len(values) or on[0] < 0:
        return None
    strays = int(min(_STARTING * len(on), (len(values) - len(on)) / 4))
    on = on[on >= on[strays] - 3 * (on[2 * strays] - on[strays])]
    widest = np.diff(np.unique(on)[:10]).max(initial=0)
    return (float(on[0]), float(on[-1])) if on[0] >= max(_LEAST_LOAD * on[-1], _CLEAR * widest) else None
