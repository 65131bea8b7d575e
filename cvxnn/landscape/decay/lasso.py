"""Weight decay with free width: one convex program over all activation patterns.

With each neuron balanced, ‖w‖² + z² = 2|z|·‖w‖, so the problem is a lasso over all unit neurons
(Pilanci and Ergen, 2020). Its dual is max 2u·y - u·u subject to |Σ_i u_i relu(w·x_i)| ≤ decay for all unit w.
"""

import time
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from cvxnn._core.arrays import Array
from cvxnn._core.limits import as_generator, check_time_limit
from cvxnn._core.progress import progress_bar
from cvxnn._core.result import Check, Result, Status
from cvxnn.landscape.cells.arrangement import Arrangement
from cvxnn.landscape.decay.pricing import CellPricer, Correlations, climb, loose_reach
from cvxnn.landscape.network import NetworkResult, ReluNetwork, as_targets, from_hidden
from cvxnn.landscape.problem import GAP, Inputs, as_gap, as_positive, refuse_exact, unit_rows

_ADDED = 40


def weight_decay_optimum(
    X: ArrayLike,
    y: ArrayLike,
    decay: float,
    *,
    bias: bool = True,
    output_bias: bool = False,
    time_limit: float | None = 60,
    gap: float = GAP,
    seed: int = 0,
    progress: bool | None = None,
) -> NetworkResult:
    """Minimise Σ_i (y_i - f(x_i))² + decay·Σ_j (‖w_j‖² + b_j² + z_j²) over networks of any width.

    Neurons from the most violated patterns are added until the duality gap closes. The output bias is not
    penalised. If the cells are too many to walk, patterns come from ascent, and the gap usually stays open.
    The other arguments are those of `global_optimum`.

    >>> result = weight_decay_optimum([0, 1, 2], [-1, 2, 2], decay=0.1)
    >>> str(result.status)
    'optimal'
    """
    inputs, rng = Inputs(X, bias), as_generator(seed)
    y, decay, gap = as_targets(y, len(inputs.X)), as_positive(decay, "decay", 1e100), as_gap(gap)
    seconds = check_time_limit(time_limit)
    lasso, arrangement = _Lasso(inputs.augmented, y, decay, bool(output_bias)), Arrangement(inputs)
    # A walk cannot be used until it ends, so it is begun only if it should end in good time.
    quick = arrangement.estimate * (5e-6 + 2e-8 * len(arrangement.normals)) < max(seconds / 2, 1.0)
    pricer = CellPricer(inputs, arrangement, progress) if arrangement.walkable and quick else None
    deadline, status = time.perf_counter() + seconds, Status.LIMIT
    bound, duals, rounds, full, stalls = 0.0, 0 * y, 0, True, 0
    with progress_bar("Adding patterns", None, progress, "round") as bar:
        try:
            while (
                lasso.value - bound > gap * lasso.value / 2 + 2 * lasso.rounding
                and time.perf_counter() < deadline
            ):
                if pricer:
                    prices = pricer.price(lasso.residuals, decay, full)
                else:
                    fresh = unit_rows(rng.normal(size=(32, lasso.rows.shape[1])))
                    prices = climb(lasso.rows, lasso.residuals, decay, np.vstack([lasso.directions, fresh]))
                if (dual := lasso.dual(prices.bound) - lasso.rounding) > bound:
                    bound, duals = dual, lasso.residuals
                before = lasso.value
                excess = np.abs(prices.values).max(initial=decay) / decay - 1
                lasso.add(_spread_out(prices))
                stalls = stalls + 1 if before - lasso.value <= (1e-15 if pricer else 1e-5) * before else 0
                if stalls > 8:
                    status = Status.FEASIBLE
                    break
                full = not pricer or excess < gap / 2 or rounds % 6 == 5 or stalls > 4
                rounds += 1
                bar.set_postfix_str(f"value {lasso.value:.7g}, bound {bound:.7g}", refresh=False)
                bar.update()
        except KeyboardInterrupt:
            pass
    hidden, outputs = lasso.neurons()
    constant = float(np.mean(y - np.maximum(lasso.rows @ hidden.T, 0) @ outputs)) if output_bias else None
    network = from_hidden(hidden, outputs, inputs.bias, constant)
    certificate = DecayCertificate(inputs.X.copy(), y.copy(), network, decay, gap, duals, pricer is not None)
    value = certificate.objective(network)
    if value - bound <= gap * value + 20 * lasso.rounding:
        status, message = Status.OPTIMAL, ""
    elif not pricer:
        message = f"{arrangement.describe()}, too many to price in the time. The bound holds, but is loose."
    elif status == Status.LIMIT:
        message = "Stopped before the gap closed; the bound holds. Allow more time."
    else:
        message = "Rounding keeps the gap open. Standardise X, or allow a larger gap."
    return NetworkResult(
        status,
        network.parameters,
        value,
        min(bound, value),
        "pattern generation",
        message=message,
        certificate=certificate,
        iterations=rounds,
        network=network,
    )


@dataclass(frozen=True, eq=False)
class DecayCertificate:
    """A dual vector u, up to its scale. `priced` says whether its bound comes from pricing every cell."""

    X: Array
    y: Array
    network: ReluNetwork
    decay: float
    gap: float
    duals: Array
    priced: bool

    def objective(self, network: ReluNetwork) -> float:
        """The loss with its penalty."""
        penalty = float(np.sum(network.hidden**2) + np.sum(network.output_weights**2))
        return network.loss(self.X, self.y) + self.decay * penalty

    def verify(self, result: Result, *, exact: bool = False, tolerance: float | None = None) -> Check:
        """What `cvxnn.check` calls: scale u until no neuron breaks the dual's constraint."""
        refuse_exact(exact)
        inputs, centred = (
            Inputs(self.X, self.network.biases is not None),
            self.network.output_bias is not None,
        )
        lasso = _Lasso(inputs.augmented, self.y, self.decay, centred)
        lasso.residuals = self.duals - self.duals.mean() * centred
        lasso.value = self.objective(self.network.with_parameters(result.x))
        reach = loose_reach(lasso.rows, lasso.residuals)
        if self.priced:
            reach = (
                CellPricer(inputs, Arrangement(inputs), False).price(lasso.residuals, self.decay, True).bound
            )
        bound = max(lasso.dual(reach) - lasso.rounding, 0.0)
        allowed = (self.gap if tolerance is None else as_gap(tolerance)) * lasso.value + 20 * lasso.rounding
        status = Status.OPTIMAL if lasso.value - bound <= allowed else Status.FEASIBLE
        return Check.of(result, status, lasso.value, bound, allowed)


def _spread_out(prices: Correlations) -> Array:
    """The most violated neurons, skipping near copies. Each row is a unit direction, then its sign."""
    order = np.argsort(-np.abs(prices.values))[:4000]
    atoms = np.column_stack([prices.directions[order], np.sign(prices.values[order])])
    chosen: list[Array] = []
    while len(atoms) and len(chosen) < _ADDED:
        chosen.append(atoms[0])
        atoms = atoms[1:][atoms[1:] @ atoms[0] < 2 - 2e-3]
    return np.reshape(chosen, (-1, atoms.shape[1]))


class _Lasso:
    """The best non-negative mix of the signed unit neurons found so far."""

    def __init__(self, rows: Array, y: Array, decay: float, centred: bool) -> None:
        self.rows, self.decay, self.centred = rows, decay, centred
        self.y, self._length = y - y.mean() if centred else y, float(np.linalg.norm(y))
        self.atoms, self.sizes = np.zeros((0, rows.shape[1] + 1)), np.zeros(0)
        self.residuals, self.value = self.y, float(self.y @ self.y)

    @property
    def directions(self) -> Array:
        return self.atoms[:, :-1]

    @property
    def rounding(self) -> float:
        """An allowance for rounding in the primal and dual values."""
        return 5e-14 * self.value**0.5 * self._length

    def dual(self, reach: float) -> float:
        """The dual value of the residuals, scaled so that no neuron's correlation exceeds the decay."""
        along, square = float(self.residuals @ self.y), float(self.residuals @ self.residuals)
        scale = min(max(along, 0.0) / square, self.decay / reach if reach else np.inf) if square else 0.0
        return scale * (2 * along - scale * square)

    def _merged(self) -> tuple[Array, Array]:
        """Neurons of one sign in one closed cell add up to one with the same outputs and less decay."""
        heights = self.rows @ self.directions.T
        noise = 1e-12 * np.linalg.norm(self.rows, axis=1, keepdims=True)
        on, off = (heights > noise) * 1.0, (heights < -noise) * 1.0
        apart = (on.T @ off + off.T @ on > 0) | (self.atoms[:, -1:] != self.atoms[:, -1])
        left, sums, signs = np.ones(len(self.atoms), bool), [], []
        for first in range(len(left)):
            if left[first]:
                group = [first]
                for other in np.flatnonzero(left & ~apart[first]):
                    if other != first and not apart[other, group].any():
                        group.append(int(other))
                left[group] = False
                sums.append(self.sizes[group] @ self.directions[group])
                signs.append(self.atoms[first, -1])
        return np.reshape(sums, (-1, self.rows.shape[1])), np.array(signs)

    def neurons(self) -> tuple[Array, Array]:
        """Balanced hidden and output weights; one zero neuron if the best network has none."""
        sums, signs = self._merged()
        roots = np.sqrt(np.linalg.norm(sums, axis=1))
        return (sums / roots[:, None], signs * roots) if len(sums) else (self.rows[:1] * 0.0, np.zeros(1))

    def add(self, new: Array) -> None:
        """Solve again with more neurons, and keep those in use."""
        from scipy.optimize import nnls

        sums, signs = self._merged()
        merged = np.column_stack([unit_rows(sums), signs])[: len(sums) * (len(sums) < len(self.atoms))]
        atoms = np.vstack([self.atoms, merged, new])
        if not len(atoms):
            return
        outputs = np.maximum(self.rows @ atoms[:, :-1].T, 0) * atoms[:, -1]
        outputs -= outputs.mean(axis=0) * self.centred
        # The dual projects y onto a polyhedron; Lawson and Hanson turn that into non-negative least squares.
        length = np.linalg.norm(self.y)
        excess = (self.y @ outputs - self.decay) / length
        system = np.vstack([np.linalg.qr(outputs, "r") if len(outputs) > len(atoms) else outputs, excess])
        lengths = np.maximum(np.linalg.norm(system, axis=0), 1e-300)
        weights = nnls(system / lengths, np.eye(1, len(system), len(system) - 1)[0], maxiter=50 * len(atoms))[
            0
        ]
        weights /= lengths
        sizes = length * weights / (1 - excess @ weights)
        residuals = self.y - outputs @ sizes
        value = float(residuals @ residuals + 2 * self.decay * sizes.sum())
        if value <= self.value * (1 + 1e-12):
            used = sizes > 0
            self.atoms, self.sizes, self.residuals, self.value = atoms[used], sizes[used], residuals, value
