"""One step of the interior-point method: Mehrotra's predictor and corrector (Wright, Primal-Dual
Interior-Point Methods, 1997, chapter 10).

Each pair of a slack s and its dual y has the linearised complementarity Δs = r − (s/y) Δy, where r = −s for
the predictor. A ReLU has two pairs: (off, a) and (on, 1 − a), with p = on − off. Holding its adjoint w fixed
during the step, and writing q = off/a + on/(1 − a), they leave

    Δa = (Δp + r_off − r_on) / q,       Δon = slope · Δp + constant,    slope = on / ((1 − a) q).

So the unit acts as a smooth one with that SLOPE and the CURVATURE w/q, and Newton's equations in x are

    (Σ_units (w/q) ∇p ∇pᵀ + Σ_rows (y/s) ∇row ∇rowᵀ + Σ_squares 2c ∇row ∇rowᵀ + diag Σ_bounds y/s) Δx = −g,
    g = ∇Lagrangian + Σ_units (w/q) (Δp₀ + r_off − r_on) ∇p + Σ_rows (y/s) (r + miss) ∇row ∓ Σ_bounds (y/s) r,

where Δp₀ is the change of p at Δx = 0. `dense.py` solves them for one network, and `band.py` for a chain.
"""

import numpy as np

from cvxnn._compiled.jit import lean_subroutine
from cvxnn._compiled.simd import WIDTH, if_less, item, least, load_first, span, spread, store_first
from cvxnn._compiled.vectors import clear
from cvxnn._core.arrays import Array
from cvxnn.program.evaluate import Work, layer_at
from cvxnn.program.products import add_rows
from cvxnn.program.program import Instance, Program
from cvxnn.solve.solvers.interior_point import band as band_form
from cvxnn.solve.solvers.interior_point import dense as dense_form
from cvxnn.solve.solvers.interior_point.band import Band
from cvxnn.solve.solvers.interior_point.dense import Dense
from cvxnn.solve.solvers.interior_point.iterate import (
    CURVATURE,
    DUAL,
    DUAL_STEP,
    GRADIENT,
    RATIO,
    RESIDUAL,
    SLACK,
    SLACK_STEP,
    SLOPE,
    STEP,
    WEIGHT,
    Interior,
)
from cvxnn.solve.solvers.interior_point.jacobians import Jacobians, layout_at, new_jacobians, set_slopes


def new_equations(program: Program) -> tuple[Jacobians, Band, Dense]:
    """Room for Newton's equations. One of their two forms stays empty."""
    if not dense_form.suits(program):
        return new_jacobians(program, 0), band_form.new_band(program), dense_form.NOT_DENSE
    dense = dense_form.new_dense(program)
    return new_jacobians(program, len(dense.rows)), band_form.NO_BAND, dense


@lean_subroutine
def linearise(
    program: Program, instance: Instance, state: Interior, jacobians: Jacobians, band: Band, dense: Dense
) -> None:
    """Set RATIO, SLOPE and CURVATURE, and factorise Newton's equations."""
    n, d, rows = len(program.leaks), len(program.lower), len(instance.limits)
    slacks, duals, weights, ratios = (
        state.pairs[SLACK],
        state.pairs[DUAL],
        state.pairs[WEIGHT],
        state.pairs[RATIO],
    )
    for k in range(len(slacks)):
        ratios[k] = slacks[k] / duals[k]
    slopes, curvatures, on_ratios, leaks = (
        state.nodes[SLOPE],
        state.nodes[CURVATURE],
        ratios[n:],
        program.leaks,
    )
    for j in range(n):
        stiffness = 1 / (ratios[j] + on_ratios[j])
        slopes[j], curvatures[j] = (
            leaks[j] + (1 - leaks[j]) * on_ratios[j] * stiffness,
            weights[j] * stiffness,
        )
    for i in range(d):
        curvatures[i] = 1 / ratios[i] + 1 / on_ratios[i] if weights[i] else np.inf
    for row in range(1, rows + len(program.curvatures)):
        curvatures[n + row] = 1 / ratios[2 * n + row] if row < rows else 2 * program.curvatures[row - rows]
    set_slopes(program, instance.tuning, slopes, jacobians)
    if len(dense.curvatures):
        dense_form.factorise(program, curvatures, jacobians, dense)
    else:
        band_form.factorise(program, curvatures, jacobians, band)


@lean_subroutine
def _longest_step(values: Array, steps: Array) -> float:
    """The multiple of `steps`, up to 1000, at which one of the positive `values` reaches zero."""
    worst = spread(-1e-3)
    for k in range(0, len(values), WIDTH):
        share = load_first(steps, k, len(values) - k) / load_first(values, k, len(values) - k)
        worst = if_less(share, worst, share, worst)
    return -1 / least(worst)


@lean_subroutine
def direct(
    program: Program,
    instance: Instance,
    state: Interior,
    jacobians: Jacobians,
    band: Band,
    dense: Dense,
    work: Work,
) -> tuple[float, float]:
    """The steps that follow from RESIDUAL, and how much of the primal and of the dual one stays inside."""
    n, d, pairs, nodes = len(program.leaks), len(program.lower), state.pairs, state.nodes
    ratios, residuals, slack_steps, dual_steps = (
        pairs[RATIO],
        pairs[RESIDUAL],
        pairs[SLACK_STEP],
        pairs[DUAL_STEP],
    )
    slopes, curvatures, gradients, moves, passed = (
        nodes[SLOPE],
        nodes[CURVATURE],
        nodes[GRADIENT],
        nodes[STEP],
        work.amounts,
    )
    # First how each network's nodes move if its inputs stay.
    clear(moves)
    clear(gradients)
    for index in range(len(program.layers)):
        weight, _, sources, node, width, tune = layer_at(program, index)
        inputs, leak = layout_at(jacobians, index)[0], item(program.leaks, node)
        hidden = span(program.weights, weight + inputs * width, (sources - inputs) * width)
        add_rows(
            span(moves, node, width), passed, span(jacobians.counting, 0, sources - inputs), hidden, False
        )
        for j in range(0, width if leak < 1 else 0, WIDTH):
            at, left = node + j, width - j
            move, slope = load_first(moves, at, left), load_first(slopes, at, left)
            off, on = load_first(residuals, at, left), load_first(residuals, n + at, left)
            store_first(gradients, at, left, load_first(curvatures, at, left) * (move + off - on))
            gate = load_first(instance.tuning, tune + sources + width + inputs + j, left)
            store_first(passed, j, left, gate * (slope * move + (slope - leak) * off + (1.0 - slope) * on))
    for i in range(d):
        low, high = (
            pairs[DUAL, i] + residuals[i] / ratios[i],
            pairs[DUAL, n + i] + residuals[n + i] / ratios[n + i],
        )
        gradients[i] = work.adjoints[i] - low + high
    for row in range(1, len(instance.limits)):
        k = 2 * n + row
        gradients[n + row] = (residuals[k] + state.misses[row]) / ratios[k]
    if len(dense.curvatures):
        dense_form.add_newton_step(program, gradients, curvatures, moves, jacobians, dense)
    else:
        band_form.add_newton_step(program, gradients, moves, jacobians, band)

    on_ratios, on_residuals, on_slacks, on_duals = ratios[n:], residuals[n:], slack_steps[n:], dual_steps[n:]
    zero, one = spread(0.0), spread(1.0)
    for j in range(0, n, WIDTH):
        left = n - j
        off, on = load_first(residuals, j, left), load_first(residuals, n + j, left)
        off_ratio, on_ratio = load_first(ratios, j, left), load_first(ratios, n + j, left)
        change = (load_first(moves, j, left) + off - on) / (off_ratio + on_ratio)
        leaks = load_first(program.leaks, j, left)
        store_first(dual_steps, j, left, if_less(leaks, one, change, zero))
        store_first(dual_steps, n + j, left, if_less(leaks, one, zero - change, zero))
        store_first(slack_steps, j, left, if_less(leaks, one, off - off_ratio * change, zero))
        store_first(slack_steps, n + j, left, if_less(leaks, one, on + on_ratio * change, zero))
    for i in range(d):
        if pairs[WEIGHT, i]:
            slack_steps[i], on_slacks[i] = moves[i], -moves[i]
            dual_steps[i], on_duals[i] = (
                (residuals[i] - moves[i]) / ratios[i],
                (on_residuals[i] + moves[i]) / on_ratios[i],
            )
    for row in range(len(instance.limits)):
        k = 2 * n + row
        slack_steps[k] = -state.misses[row] - moves[n + row] if row else 0.0
        dual_steps[k] = (residuals[k] - slack_steps[k]) / ratios[k] if row else 0.0

    return _longest_step(pairs[SLACK], slack_steps), _longest_step(pairs[DUAL], dual_steps)


@lean_subroutine
def aim(
    program: Program, state: Interior, primal: float, dual: float, products: float, count: float
) -> float:
    """Set RESIDUAL for the corrector, given how far the predictor could go. Returns the share of the gap it
    left."""
    n, d, pairs = len(program.leaks), len(program.lower), state.pairs
    slacks, duals, weights, residuals = pairs[SLACK], pairs[DUAL], pairs[WEIGHT], pairs[RESIDUAL]
    slack_steps, dual_steps = pairs[SLACK_STEP], pairs[DUAL_STEP]
    predicted = 0.0
    for k in range(len(slacks)):
        predicted += weights[k] * (slacks[k] + primal * slack_steps[k]) * (duals[k] + dual * dual_steps[k])
        residuals[k] = np.inf
    target, trust = products / count * (predicted / products) ** 3, min(1.0, 2 * primal, 2 * dual)
    # A ReLU that hardly matters is left as smooth as it is, and not smoothed further.
    off, on, off_duals, on_duals = slacks[d:], slacks[n + d :], duals[d:], duals[n + d :]
    off_residuals, on_residuals = residuals[d:], residuals[n + d :]
    for j in range(n - d):
        off_residuals[j] = on_residuals[j] = (off[j] * off_duals[j] + on[j] * on_duals[j]) / 2
    for k in range(len(slacks)):
        wanted = target / weights[k] if target < residuals[k] * weights[k] else residuals[k]
        residual = (wanted - trust * slack_steps[k] * dual_steps[k]) / duals[k] - slacks[k]
        residuals[k] = residual if weights[k] > 0 else 0.0
    return max(predicted / products, 1e-4)
