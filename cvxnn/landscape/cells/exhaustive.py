"""The readable reference: try every way to give each neuron a cell."""

import math
import time
from collections.abc import Iterator
from itertools import combinations_with_replacement, product

import numpy as np

from cvxnn._core.arrays import Array
from cvxnn._core.errors import InputError
from cvxnn._core.progress import progress_bar
from cvxnn.landscape.cells.arrangement import ALTERNATIVES, Arrangement, rough
from cvxnn.landscape.cone.closed import design_matrix, fit_closed
from cvxnn.landscape.heuristics.incumbent import Incumbent
from cvxnn.landscape.problem import Mask, TrainingProblem, WhitenedNetwork

MAX_TUPLES = 1_000_000


def cell_tuples(problem: TrainingProblem, most: int, progress: bool | None) -> Iterator[Mask]:
    """Each choice of a cell for each neuron, up to their order, as a pattern (distinct samples, neurons)."""
    arrangement, neurons = Arrangement(problem.inputs, distinct=True), problem.neurons
    # Degenerate samples have fewer cells than estimated, so count them if that is quick.
    cells = arrangement.patterns() if arrangement.estimate <= 20_000 else None
    tuples = math.comb((arrangement.estimate if cells is None else len(cells)) + neurons - 1, neurons)
    if tuples > most or tuples * (2**neurons + len(problem.samples.rows)) > 100 * most:
        raise InputError(
            f"{arrangement.describe()}, and {neurons} neuron(s) can take them in {rough(tuples)} ways: "
            f"too many to try one by one. {ALTERNATIVES}"
        )
    cells = arrangement.patterns() if cells is None else cells
    with progress_bar("Trying cells", tuples, progress, "cell") as bar:
        for chosen in combinations_with_replacement(range(len(cells)), neurons):
            yield cells[list(chosen)].T
            bar.update()


def sign_choices(neurons: int) -> Iterator[Array]:
    """Every choice of signs for the output weights."""
    return map(np.array, product((1.0, -1.0), repeat=neurons))


def walk_all(incumbent: Incumbent, progress: bool | None) -> tuple[float | None, int]:
    """Leave the best network in `incumbent`. Returns the bound, None if stopped, and the tuples tried."""
    problem, samples = incumbent.problem, incumbent.problem.samples
    roots, bound, tried = np.sqrt(samples.counts), math.inf, 0
    targets = roots * samples.targets
    try:
        for tried, pattern in enumerate(cell_tuples(problem, MAX_TUPLES, progress), 1):
            if time.perf_counter() > incumbent.deadline:
                return None, tried
            # The pseudoinverse ignores the cell's walls, so it bounds the loss for all signs at once.
            design = design_matrix(samples.rows, pattern, np.ones(problem.neurons), problem.output_bias)
            design *= roots[:, None]
            errors = design @ np.linalg.lstsq(design, targets, 1e-12)[0] - targets
            if (free := problem.scatter + float(errors @ errors)) >= incumbent.loss:
                bound = min(bound, free)
                continue
            for signs in sign_choices(problem.neurons):
                fit = fit_closed(samples, pattern, signs, problem.output_bias)
                bound = min(bound, problem.scatter + fit.bound)
                incumbent.offer(WhitenedNetwork(signs, fit.theta))
    except KeyboardInterrupt:
        return None, tried
    return float(bound), tried
