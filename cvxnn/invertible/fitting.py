"""Fitting a density to a table."""

import copy
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike

from cvxnn._core.arrays import Array, as_matrix, column_names, list_names
from cvxnn._core.errors import InputError
from cvxnn._core.holdout import hold_out, row_groups
from cvxnn._core.limits import check_seed
from cvxnn.invertible.density import Density, DensityReport, gaussian_log_prob, log_volume, whiten
from cvxnn.invertible.layers import ResidualBlock
from cvxnn.invertible.network import InvertibleResNet
from cvxnn.invertible.seeding import seeded
from cvxnn.invertible.support import Support
from cvxnn.model.convex import default_names
from cvxnn.nn import train
from cvxnn.nn.fitting.data import Mask
from cvxnn.nn.options import as_device, as_names

MAX_COLUMNS = 256
MIN_ROWS = 20
_MOST_HELD_OUT = 5000
_DEPENDENT = 1e-7  # the share of a column's spread that must be left once the earlier ones are known


def fit_density(
    X: ArrayLike,
    *,
    names: Sequence[str] | None = None,
    steps: int | None = None,
    batch_size: int = 256,
    learning_rate: float = 0.02,
    validation: float | ArrayLike = 0.15,
    seed: int = 0,
    device: str | torch.device = "cpu",
    progress: bool | None = None,
    **network: Any,
) -> Density:
    """Fit an invertible network to the rows of `X`, shape (n, columns), by maximum likelihood.

    Rows with NaN are left out. A share `validation` of the rest, at most about 5,000, is held out, and the
    weights that do best on it are kept; or give True or False for each row of `X`, to choose them yourself.
    `steps` defaults to half the number of rows, within 100 to 1,500.
    Other keywords, such as `blocks`, `hidden` and `lipschitz`, go to `InvertibleResNet`.

    >>> x = np.random.default_rng(0).exponential(size=(500, 2))
    >>> density = fit_density(x, steps=20)
    >>> density.log_prob(x).shape, density.sample(3).shape
    ((500,), (3, 2))
    """
    rows, complete, names = _complete_rows(X, names)
    device = as_device(device)
    held = _hold_out(rows, complete, validation, check_seed(seed))
    _gaussian(rows[~held], names)  # refuses constant and dependent columns, which jitter would hide
    support = Support.of(rows)
    jittered = support.jittered(rows[~held], np.random.default_rng(seed))
    center, factor = _gaussian(jittered, names)
    training, held_out = (
        torch.from_numpy(whiten(part, center, factor)).float().to(device) for part in (jittered, rows[held])
    )
    gaussian, volume = gaussian_log_prob(rows[held], center, factor), log_volume(factor)

    network.setdefault("hidden", (max(64, len(names)),))
    with seeded(seed):
        flow = InvertibleResNet(len(names), **network).float().to(device)
    probes, check = torch.Generator(device).manual_seed(seed), _HeldOutCheck(flow, held_out, seed)
    history = train(
        flow,
        lambda batch: -flow.log_prob(training[batch], generator=probes).mean(),
        len(training),
        held_out_loss=check,
        steps=min(max(len(rows) // 2, 100), 1500) if steps is None else steps,
        batch_size=batch_size,
        learning_rate=learning_rate,
        seed=seed,
        progress=progress,
        label="Fitting the density",
    )
    flow.load_state_dict(check.best_state)
    with torch.no_grad():
        scores = flow.log_prob(held_out, method="exact").cpu().double().numpy() - volume
        best_step, floor = history.steps[check.best_index], check.floor - volume
        if not scores.clip(floor).mean() > gaussian.clip(floor).mean():
            _make_identity(flow)
            scores, best_step = gaussian, 0
    report = DensityReport(
        rows=len(rows),
        held_out_rows=len(held_out),
        log_likelihood=float(scores.mean()),
        gaussian_log_likelihood=float(gaussian.mean()),
        steps=list(history.steps),
        history=[-loss - volume for loss in history.held_out_loss],
        best_step=best_step,
    )
    return Density(flow, names, center, factor, report, support)


class _HeldOutCheck:
    """The held-out loss, and the weights at its lowest.

    The training loop counts losses within a share of each other as a tie, but a log-likelihood has no
    natural zero: in 64 dimensions that share would be several nats. Each row counts as no worse than
    `floor`, some 14 standard deviations out, so that one faulty reading cannot choose the weights.
    """

    def __init__(self, flow: InvertibleResNet, rows: torch.Tensor, seed: int) -> None:
        self.flow, self.rows, self.seed = flow, rows, seed
        self.floor = -100 - 1.5 * rows.shape[1]
        self.count, self.best_index, self.lowest = 0, 0, math.inf
        self.best_state = copy.deepcopy(flow.state_dict())

    def __call__(self) -> float:
        # The same probes every time, so that estimates differ only by the weights.
        probes = torch.Generator(self.rows.device).manual_seed(self.seed)
        scores = self.flow.log_prob(self.rows, generator=probes)
        if not scores.isfinite().all():
            raise InputError(
                "The held-out rows have no finite density. Remove values that lie absurdly far from the "
                "rest, such as codes for a gap, or lower the learning rate."
            )
        loss = -float(scores.clamp(min=self.floor).mean())
        if loss < self.lowest:
            self.best_index, self.lowest = self.count, loss
            self.best_state = copy.deepcopy(self.flow.state_dict())
        self.count += 1
        return loss


def _complete_rows(X: ArrayLike, names: Sequence[str] | None) -> tuple[Array, Mask, tuple[str, ...]]:
    rows = as_matrix(X, "X", gaps=True)
    if not 1 <= rows.shape[1] <= MAX_COLUMNS:
        raise InputError(f"A density takes 1 to {MAX_COLUMNS} columns; got {rows.shape[1]}. Choose some.")
    names = as_names(names, "names", column_names(X) or default_names("x", rows.shape[1]))
    if repeated := [name for name in dict.fromkeys(names) if names.count(name) > 1]:
        raise InputError(f"{list_names(repeated)} names more than one column. Use each column once.")
    complete = np.asarray(~np.isnan(rows).any(axis=1))
    rows = rows[complete]
    for name, size in zip(names, np.abs(rows).max(axis=0, initial=0), strict=True):
        if size > 1e100 or 0 < size < 1e-100:
            raise InputError(
                f"{name!r} has values of size {size:g}, outside 1e-100 to 1e100. Change its unit."
            )
    return rows, complete, names


def _hold_out(rows: Array, complete: Mask, validation: float | ArrayLike, seed: int) -> Mask:
    groups = row_groups(rows)
    least = max(MIN_ROWS, 2 * rows.shape[1] + 4)
    if (distinct := groups.max(initial=-1) + 1) < least:
        raise InputError(
            f"A density over {rows.shape[1]} columns needs at least {least} different rows without gaps; got "
            f"{distinct}. Give more rows, or fewer columns."
        )
    return hold_out(groups, complete, validation, seed, least_training=least // 2, most=_MOST_HELD_OUT)


def _gaussian(rows: Array, names: Sequence[str]) -> tuple[Array, Array]:
    """The mean, and the Cholesky factor of the covariance."""
    for name, width in zip(names, np.ptp(rows, axis=0), strict=True):
        if width == 0:
            raise InputError(
                f"{name!r} has one value in every training row, so it has no density. Leave it out."
            )
    center, spread = rows.mean(axis=0), rows.std(axis=0)
    upper = np.asarray(np.linalg.qr((rows - center) / spread, mode="r")) / math.sqrt(len(rows))
    for name, left in zip(names, np.diag(upper), strict=True):
        if abs(left) < _DEPENDENT:
            raise InputError(
                f"{name!r} is a linear combination of the columns before it, so together they have no "
                "density. Leave it out."
            )
    return center, spread[:, None] * upper.T * np.sign(np.diag(upper))


def _make_identity(flow: InvertibleResNet) -> None:
    for layer in flow.layers:
        last = layer.layers[-1] if isinstance(layer, ResidualBlock) else layer
        for parameter in last.parameters():
            parameter.zero_()
