"""A program as a sparse LP or QP, with integers if need be: the one form for other solvers and files."""

import numpy as np
from scipy import sparse

from cvxnn._core.arrays import Array
from cvxnn.model.curves import require_piecewise_linear
from cvxnn.program.checker.tolerances import objective_spread
from cvxnn.program.intervals import node_ranges, pressed_upward
from cvxnn.program.matrices import Matrices
from cvxnn.program.program import Candidate, Instance


class StandardForm:
    """Each ReLU `z = max(p, leak·p)` relaxed to `z ≥ p` and `z ≥ leak·p`, which the sign rules make exact:

        minimise    slopes·y + ‖squares y + shifts‖² + constant
        subject to  matrix y ≤ sides,  with equality where `equal`;    lower ≤ y ≤ upper

    The objective is in units of `scale`, and `nodes = middles + units ∘ y`. All are near 1, since solvers
    drop small entries and their tolerances are absolute. The rows are `p − z` for each node after the
    variables, `leak·p − z` for each leaky one, and the limits.

    With `mixed` it is exact for any program with a finite box. The columns that are `whole` are then the
    program's integers, in their own units, and after the nodes a binary for each ReLU that needs one.
    """

    def __init__(self, matrices: Matrices, instance: Instance, mixed: bool = False) -> None:
        self.program = program = matrices.program
        require_piecewise_linear(program.curves, "An LP or MPS file", "Use cvxnn.to_cvxpy, which has cones.")
        d, count, leaks = len(program.lower), len(instance.limits), program.leaks
        middles, radii, sizes = program.ranges
        self.middles = middles = np.where(leaks == 0, 0.0, middles)
        units = np.where(radii > 0, radii, np.where(sizes > 0, sizes, 1.0))
        self.units = units = np.where(leaks == 0, np.maximum(units, 1e-3 * sizes), units)
        self.whole = np.zeros(len(leaks), bool)
        if mixed:
            self.whole[program.integers], middles[program.integers], units[program.integers] = True, 0, 1
        self.lower, self.upper = np.where(leaks == 0, 0, -np.inf), np.full(len(leaks), np.inf)
        self.lower[:d], self.upper[:d] = (np.array([program.lower, program.upper]) - middles[:d]) / units[:d]

        network, rows = matrices.matrix(instance.tuning), matrices.rows
        sums, levels = network @ middles + matrices.offsets(instance.tuning), rows @ middles
        self.owners = owners = np.concatenate(
            (np.arange(d, len(leaks)), np.flatnonzero((leaks > 0) & (leaks < 1)))
        )
        """The node of each row before the limits."""
        self._shares = shares = np.concatenate((np.ones(len(leaks) - d), leaks[owners[len(leaks) - d :]]))
        self._row_units = np.concatenate(
            (units[owners], np.where(program.row_scales > 0, program.row_scales, 1)[1:])
        )
        own = sparse.eye_array(len(leaks), format="csr")[owners]
        matrix = sparse.vstack((network[owners] * shares[:, None] - own, rows[1:count]))
        self.matrix = sparse.csr_array(matrix * units / self._row_units[:, None])
        sides = middles[owners] - shares * sums[owners], (instance.limits - levels[:count])[1:]
        self.sides = np.concatenate(sides) / self._row_units
        self.equal = np.concatenate((leaks[owners] == 1, np.zeros(count - 1, bool)))

        self.scale = float(objective_spread(program, instance.cost)) or 1.0
        objective = slice(program.row_starts[1])
        slopes = np.bincount(program.row_nodes[objective], program.row_weights[objective], len(leaks))
        self.slopes = (slopes + np.pad(instance.cost, (0, len(leaks) - d))) * units / self.scale
        self.constant = (levels[0] + instance.cost @ middles[:d]) / self.scale
        roots = np.sqrt(program.curvatures / self.scale)
        self.squares = sparse.csr_array(rows[count:] * units * roots[:, None])
        self.shifts = roots * (levels[count:] - instance.targets)
        if mixed:
            self._add_binaries(instance.tuning)

    def _add_binaries(self, tuning: Array) -> None:
        """Close the epigraph of each ReLU that some row presses upward, with p from `least` to `most`:

            z ≤ p − (1 − leak) · least · (1 − on),      z ≤ leak · p + (1 − leak) · most · on

        Where p keeps one sign, an equation or a bound does instead.
        """
        program, d, n = self.program, len(self.program.lower), len(self.units)
        pressed, (least, most) = pressed_upward(program, tuning), node_ranges(program, tuning)
        pressed &= program.leaks < 1
        never, always = pressed & (most <= 0), pressed & (least >= 0) & (most > 0)
        self.equal[: len(self.owners)] |= np.where(self._shares == 1, always[self.owners], never[self.owners])
        self.upper[never & (program.leaks == 0)] = 0
        picks = np.flatnonzero(pressed & ~never & ~always)
        leaks, units, count = program.leaks[picks], self.units[picks], len(picks)
        lacks, sides = self.matrix[picks - d], self.sides[picks - d]  # p − z = lacks y − sides
        down, up = (1 - leaks) * least[picks] / units, (1 - leaks) * most[picks] / units
        own = sparse.eye_array(n, format="csr")[picks] * (1 - leaks)[:, None]
        blocks = [
            [self.matrix, sparse.csr_array((len(self.sides), count))],
            [-lacks, sparse.diags_array(-down)],
            [own - lacks * leaks[:, None], sparse.diags_array(-up)],
        ]
        self.matrix = sparse.block_array(blocks, format="csr")
        self.sides = np.r_[
            self.sides, -sides - down, -leaks * sides - (1 - leaks) * self.middles[picks] / units
        ]
        self.equal, self.whole = np.pad(self.equal, (0, 2 * count)), np.r_[self.whole, np.ones(count, bool)]
        self.lower, self.upper = np.pad(self.lower, (0, count)), np.r_[self.upper, np.ones(count)]
        self.slopes = np.pad(self.slopes, (0, count))
        self.squares.resize((len(self.shifts), n + count))

    def quadratic_form(self) -> tuple[sparse.csc_array, Array, float]:
        """The objective as `½ y·hessian·y + slopes·y + constant`."""
        hessian = sparse.csc_array(2 * self.squares.T @ self.squares)
        return (
            hessian,
            self.slopes + 2 * self.squares.T @ self.shifts,
            self.constant + self.shifts @ self.shifts,
        )

    def point(self, y: Array) -> Array:
        """The variables in their own units."""
        program, d = self.program, len(self.program.lower)
        y = np.where(self.whole, np.round(y) + 0.0, y)
        inside = np.clip(self.middles[:d] + self.units[:d] * y[:d], program.lower, program.upper)
        return np.select(
            [y[:d] <= self.lower[:d], y[:d] >= self.upper[:d]], [program.lower, program.upper], inside
        )

    def candidate(self, y: Array, duals: Array) -> Candidate:
        """A solution, with a multiplier for each row that is positive where it binds, in the program's
        terms."""
        duals, count = self.scale * duals / self._row_units, len(self.owners)
        node_duals = np.bincount(self.owners, self._shares * duals[:count], len(self.units)).astype(float)
        return Candidate(self.point(y), node_duals, np.append(0.0, duals[count:]))
