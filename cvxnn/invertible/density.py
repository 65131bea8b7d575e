"""A density over the rows of a table, in the table's own units."""

import math
from collections.abc import Callable, Sequence
from dataclasses import asdict, astuple, dataclass, replace
from functools import partial
from typing import Self

import numpy as np
import torch
from numpy.typing import ArrayLike
from scipy.linalg import solve_triangular
from torch import Tensor

from cvxnn._core.arrays import Array, as_count, as_matrix
from cvxnn._core.files import FilePath, read_archive, write_archive
from cvxnn._core.limits import check_seed
from cvxnn._core.progress import progress_bar
from cvxnn.invertible.bijection import MAX_DRAWS
from cvxnn.invertible.network import InvertibleResNet
from cvxnn.invertible.saving import restore, state_arrays
from cvxnn.invertible.support import Support

_VERSION = 2
_PART_CELLS = 2**18  # between updates of the progress bar
_FAR = 1e15  # standard deviations; their squares must fit in float32


@dataclass(frozen=True)
class DensityReport:
    """How a fit went. Log-likelihoods are means in nats a row, in the table's units."""

    rows: int  # that were complete, and so used
    held_out_rows: int
    log_likelihood: float  # on the held-out rows, which also chose when to stop
    gaussian_log_likelihood: float  # on the same rows, of a Gaussian fitted to the others
    steps: Sequence[int]  # after which the held-out rows were checked
    history: Sequence[float]  # their log-likelihood at those steps, with extreme rows capped
    best_step: int  # whose weights were kept; 0 if no step beat the Gaussian


@dataclass(frozen=True, eq=False)
class Density:
    """`x = center + factor @ flow.inverse(z)` for standard normal `z`. Made by `fit_density`."""

    flow: InvertibleResNet
    names: tuple[str, ...]
    center: Array
    factor: Array  # the Cholesky factor of the covariance
    report: DensityReport
    support: Support  # to which samples are moved

    def log_prob(self, X: ArrayLike, *, progress: bool | None = False) -> Array:
        """The exact log-density of each row in nats, shape (n,). Named columns are matched by name."""
        white = whiten(as_matrix(X, "X", self.names), self.center, self.factor)
        near = (np.abs(white) < _FAR).all(axis=1)
        values = np.full(len(white), -np.inf)
        values[near] = _by_parts(
            partial(self.flow.log_prob, method="exact"), white[near], "Scoring", progress
        )
        return values - log_volume(self.factor)

    def gaussian_log_prob(self, X: ArrayLike) -> Array:
        """`log_prob` under the Gaussian with the training rows' mean and covariance, for comparison."""
        return gaussian_log_prob(as_matrix(X, "X", self.names), self.center, self.factor)

    def sample(self, n: int, seed: int | None = None, *, progress: bool | None = False) -> Array:
        """Draw `n` rows, shape (n, columns), within `support`. The same seed gives the same rows."""
        n = as_count(n, "The number of rows", 0, MAX_DRAWS // len(self.names))
        random = np.random.default_rng(None if seed is None else check_seed(seed))
        white = _by_parts(
            self.flow.inverse, random.standard_normal((n, len(self.names))), "Sampling", progress
        )
        return self.support.nearest(self.center + white @ self.factor.T)

    def save(self, path: FilePath) -> None:
        """Write the density to one file, atomically."""
        header = {"settings": self.flow.settings, "names": self.names, "report": asdict(self.report)}
        arrays = {"center": self.center, "factor": self.factor, **state_arrays(self.flow)}
        arrays["support"] = np.array(astuple(self.support))
        write_archive(path, "density", _VERSION, header, arrays)

    @classmethod
    def load(cls, path: FilePath) -> Self:
        """Read what `save` wrote."""
        with read_archive(path, "density", _VERSION) as (header, arrays):
            flow = restore(lambda: InvertibleResNet(**header["settings"]), arrays)
            (size,), names = flow.shape, tuple(map(str, header["names"]))
            center, factor = arrays["center"].reshape(size), arrays["factor"].reshape(size, size)
            if (
                len(names) != size
                or not math.isfinite(center.sum() + factor.sum())
                or min(np.diag(factor)) <= 0
            ):
                raise ValueError("its names or its scaling do not fit its network")
            support = Support.everywhere(size)
            if header["version"] > 1:
                support = Support(*arrays["support"].reshape(4, size))
            sound = np.isfinite(support.origin + support.step) & (support.step >= 0)
            if not np.all(sound & (support.low < support.high)):
                raise ValueError("its columns have no values to take")
            report = DensityReport(**header["report"])
            report = replace(report, log_likelihood=float(report.log_likelihood))
            return cls(flow, names, center, factor, report, support)

    def __repr__(self) -> str:
        return f"Density(columns={list(self.names)}, log_likelihood={self.report.log_likelihood:.4g})"


def whiten(rows: Array, center: Array, factor: Array) -> Array:
    """Rows with mean 0 and unit covariance."""
    return solve_triangular(factor, (rows - center).T, lower=True, check_finite=False).T


def log_volume(factor: Array) -> float:
    """What whitening adds to a log-density."""
    return float(np.log(np.diag(factor)).sum())


def gaussian_log_prob(rows: Array, center: Array, factor: Array) -> Array:
    """The log-density of the Gaussian that whitening turns into the standard one."""
    squares = np.square(whiten(rows, center, factor)).sum(axis=1)
    return -(squares + len(center) * math.log(2 * math.pi)) / 2 - log_volume(factor)


@torch.no_grad()
def _by_parts(function: Callable[[Tensor], Tensor], rows: Array, label: str, progress: bool | None) -> Array:
    results = []
    with progress_bar(label, len(rows), progress, "row") as bar:
        for part in torch.from_numpy(rows).split(_PART_CELLS // rows.shape[1]):
            results.append(function(part).numpy(force=True))
            bar.update(len(part))
    return np.concatenate(results)
