"""The rows that `fit` holds out, and whether it takes them for a time series."""

from collections.abc import Sequence
from numbers import Real
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from cvxnn._core.arrays import Array, Columns, Mask
from cvxnn._core.errors import InputError
from cvxnn._core.holdout import Indices, hold_out, likeness, row_groups
from cvxnn._core.limits import check_seed
from cvxnn.nn.fitting.data import MIN_ROWS, Rows, read_rows
from cvxnn.nn.fitting.kinds import with_kinds
from cvxnn.nn.fitting.linear import linear_fit, with_products
from cvxnn.nn.modules.scaling import Scaling

_FEW_SETTINGS = 50
_LATER = 0.2
_LEAST_SERIES, _MOST_SERIES = 100, 20_000
_BLOCKS = 12
_SLOW = 0.85  # the correlation of neighbouring rows


class Split(NamedTuple):
    """`held` rows are kept from the network. A time series is also measured on its `later` rows."""

    held: Mask
    later: Mask | None
    time_series: bool


def split(rows: Rows, validation: float | ArrayLike | None, time_series: bool | None, seed: int) -> Split:
    """`validation` and `time_series` are as for `fit`."""
    if time_series not in (None, True, False):
        raise InputError(f"time_series must be True, False or None (judge by the rows); got {time_series!r}.")
    usual = float(np.clip(4.5 / np.sqrt(len(rows.points)), 0.05, 0.2))
    groups = _groups(rows) if validation is None or isinstance(validation, Real) else None

    def choose(share: float | ArrayLike, later: bool) -> Mask:
        numbers = np.arange(len(rows.points)) if groups is None else groups
        # Spread over the first target, so that both parts span its range and hold both classes.
        strata = rows.targets[:, 0]
        return hold_out(
            numbers, rows.used, share, seed, least_training=MIN_ROWS // 2, strata=strata, later=later
        )

    held = choose(usual if validation is None else validation, False)
    if time_series is None:
        judged = ~held if groups is None else slice(None)
        time_series = is_time_series(
            rows.points[judged], rows.targets[judged], len(rows.input_names), rows.indicators < 0
        )
    if time_series and groups is not None:
        return Split(choose(usual, False), choose(_LATER if validation is None else validation, True), True)
    return Split(held, None, bool(time_series))


def _groups(rows: Rows) -> Indices:
    """Rows with the same inputs and context stay together."""
    groups = row_groups(rows.points)
    if (settings := groups.max() + 1) == 1:
        raise InputError("Every row has the same inputs and context. Give rows in which they vary.")
    if settings < _FEW_SETTINGS and row_groups(rows.points, rows.targets).max() + 1 >= 1.5 * settings:
        # A few settings measured again and again: each repeat is news, and no setting can be spared.
        return np.arange(len(groups))
    if settings < MIN_ROWS:
        raise InputError(
            f"fit needs at least {MIN_ROWS} different rows; these {len(groups):,} repeat only {settings} "
            "settings. Give more."
        )
    if rows.kinds:  # a state such as "all off" repeats by its nature, and training cannot spare it whole
        common = np.bincount(groups)[groups] >= MIN_ROWS
        groups = np.unique(np.where(common, settings + np.arange(len(groups)), groups), return_inverse=True)[
            1
        ]
    return groups


def is_time_series(
    points: Array, targets: Array, n_inputs: int, measured: Mask | slice = slice(None)
) -> bool:
    """Whether some column changes slowly, or the errors of a quadratic fit do. Batches of related rows are no
    series, and nor is a table that is sorted by an input or a target, such as a grid. Only the `measured`
    columns can be slow: a table is often grouped by a category."""
    if len(points) < _LEAST_SERIES:
        return False
    for column in (*points.T[:n_inputs], *targets.T):
        if (steps := np.diff(column)).any() and (steps.min() >= 0 or steps.max() <= 0):
            return False
    latest = np.hstack((points[-_MOST_SERIES:, measured], targets[-_MOST_SERIES:]))
    if (likeness(Scaling.of(latest)(latest)) > _SLOW).any():
        return True
    every = -(-len(points) // _MOST_SERIES)
    points, targets = (Scaling.of(part[::every])(part[::every]) for part in (points, targets))
    design = with_products(points, len(points))
    line = linear_fit(design, targets, "squared")
    errors = targets - design @ line[:-1] - line[-1]
    errors = errors[:, errors.std(axis=0) > 1e-6]
    means = np.array([block.mean(axis=0) for block in np.array_split(errors, _BLOCKS)])
    wander = means.var(axis=0, ddof=1) * len(errors) / _BLOCKS / errors.var(axis=0)  # Fisher's F
    return bool((((wander > 3.5) & (likeness(means) > 0.2)) | (likeness(errors) > _SLOW**3)).any())


def held_out_rows(
    X: Columns,
    y: Columns,
    context: Columns | None = None,
    *,
    weights: ArrayLike | None = None,
    validation: float | ArrayLike | None = None,
    time_series: bool | None = None,
    seed: int = 0,
    categories: Sequence[str] | str = (),
    continuous: Sequence[str] | str | bool = False,
    loss: str = "squared",
) -> Mask:
    """True for each given row on which `fit`, with the same arguments, reports its error. Rows with gaps, and
    those in which the machine is off, are False.

    >>> x = np.arange(40.0)
    >>> int(held_out_rows(x, x**2).sum())
    8
    """
    rows = with_kinds(read_rows(X, y, context, weights=weights, categories=categories), (), continuous, loss)
    held, parts = np.zeros_like(rows.used), split(rows, validation, time_series, check_seed(seed))
    held[rows.used] = parts.held if parts.later is None else parts.later
    return held
