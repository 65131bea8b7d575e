"""Good networks without proof: Levenberg–Marquardt descent from many starts."""

import time
from contextlib import suppress

import numpy as np

from cvxnn._compiled.jit import lean_kernel, lean_subroutine
from cvxnn._core.arrays import Array
from cvxnn.landscape.cone.closed import fit_closed
from cvxnn.landscape.problem import Samples, TrainingProblem, WhitenedNetwork

_STEPS = 40
_BLOCK_CELLS = 2**16
_GRACE = 0.2  # seconds by which a step may overrun the deadline


@lean_subroutine
def forward(row: Array, signs: Array, theta: Array) -> float:
    """The network's output for one sample."""
    rank = len(row)
    output = theta[len(theta) - 1] if len(theta) > rank * len(signs) else 0.0
    for j in range(len(signs)):
        height = 0.0
        for k in range(rank):
            height += row[k] * theta[np.uint64(j * rank + k)]
        output += signs[j] * max(height, 0.0)
    return output


@lean_subroutine
def total_loss(samples: Samples, signs: Array, theta: Array) -> float:
    """The loss on the distinct samples, without their scatter."""
    total = 0.0
    for i in range(len(samples.rows)):
        total += samples.counts[i] * (forward(samples.rows[i], signs, theta) - samples.targets[i]) ** 2
    return total


@lean_subroutine
def _normal_equations(samples: Samples, signs: Array, theta: Array, gram: Array, row: Array) -> None:
    n, rank = len(theta), samples.rows.shape[1]
    for k in range(n):
        for column in range(n + 1):
            gram[k, column] = 0.0
    for i in range(len(samples.rows)):
        row[n - 1], row[n] = 1.0, samples.targets[i] - forward(samples.rows[i], signs, theta)
        for j in range(len(signs)):
            height = 0.0
            for k in range(rank):
                height += samples.rows[i, k] * theta[j * rank + k]
            for k in range(rank):
                row[j * rank + k] = signs[j] * samples.rows[i, k] if height > 0.0 else 0.0
        for k in range(n):
            entry = samples.counts[i] * row[k]
            if entry != 0.0:
                for column in range(np.uint64(k), np.uint64(n + 1)):
                    gram[k, column] += entry * row[column]


@lean_subroutine
def _damped_step(gram: Array, damping: float, system: Array, step: Array) -> None:
    n = len(gram)
    for k in range(n):
        for column in range(k, n + 1):
            system[k, column] = gram[k, column]
        system[k, k] += damping
    for k in range(n):
        for below in range(k + 1, n):
            ratio = system[k, below] / system[k, k]
            for column in range(np.uint64(below), np.uint64(n + 1)):
                system[below, column] -= ratio * system[k, column]
    for k in range(n - 1, -1, -1):
        entry = system[k, n]
        for column in range(k + 1, n):
            entry -= system[k, column] * step[column]
        step[k] = entry / system[k, k]


@lean_kernel
def _improve(
    samples: Samples, signs: Array, theta: Array, damping: float, steps: int, squares: Array, vectors: Array
) -> tuple[float, float]:
    """Take up to `steps` steps in place. Returns the loss, and the damping to go on with: 0 once stalled."""
    n, row, trial = len(theta), vectors[0], vectors[1, : len(theta)]
    loss = total_loss(samples, signs, theta)
    for _ in range(steps):
        _normal_equations(samples, signs, theta, squares[0], row)
        new = loss
        for _ in range(8):
            _damped_step(squares[0], damping, squares[1], trial)
            for k in range(n):
                trial[k] += theta[k]
            new = total_loss(samples, signs, trial)
            if new < loss:
                break
            damping *= 8.0
        if not new < loss:
            return loss, 0.0
        for k in range(n):
            theta[k] = trial[k]
        if new > (1.0 - 1e-6) * loss:
            return new, 0.0
        loss, damping = new, max(damping / 8.0, 1e-9)
    return loss, damping


class Incumbent:
    """The best network seen so far, and ways to find a better one."""

    def __init__(self, problem: TrainingProblem, rng: np.random.Generator, deadline: float) -> None:
        self.problem, self.rng, self.deadline = problem, rng, deadline
        self.best = problem.zero()
        self.loss = problem.total
        size = problem.size
        self.step_effort = size * size * (len(problem.samples.rows) + size) // 4 + 40 * len(
            problem.samples.rows
        )
        self._scratch = np.empty((2, size, size + 1)), np.empty((2, size + 1))

    def offer(self, candidate: WhitenedNetwork, loss: float | None = None) -> None:
        """Keep a copy of the candidate if it is the best yet."""
        loss = self.problem.loss(candidate) if loss is None else loss
        if loss < self.loss:
            self.best, self.loss = WhitenedNetwork(candidate.signs.copy(), candidate.theta.copy()), loss

    def descend(self, start: WhitenedNetwork) -> None:
        """Descend from a network until it stalls or time is up."""
        theta, damping = start.theta.copy(), 0.01 * len(self.problem.y)
        steps = min(max(20_000_000 // self.step_effort, 1), _STEPS)
        for _ in range(0, _STEPS, steps):
            if 1e-9 * self.step_effort > max(self.deadline - time.perf_counter(), _GRACE):
                return self._descend_lightly(WhitenedNetwork(start.signs, theta))
            loss, damping = _improve(self.problem.samples, start.signs, theta, damping, steps, *self._scratch)
            self.offer(WhitenedNetwork(start.signs, theta), loss + self.problem.scatter)
            if not damping or time.perf_counter() > self.deadline:
                break

    def _descend_lightly(self, start: WhitenedNetwork) -> None:
        """L-BFGS, for a network so large that one Levenberg–Marquardt step would outlast the deadline."""
        from scipy.optimize import minimize

        problem, samples, signs = self.problem, self.problem.samples, start.signs

        def loss_and_gradient(theta: Array) -> tuple[float, Array]:
            loss, gradient, block = 0.0, np.zeros_like(theta), _BLOCK_CELLS // problem.neurons
            for first in range(0, len(samples.rows), block):
                part = slice(first, first + block)
                active = np.maximum(samples.rows[part] @ problem.hidden(theta).T, 0.0)
                misses = active @ signs + theta[-1] * problem.output_bias - samples.targets[part]
                pulls = 2 * samples.counts[part] * misses
                loss += pulls @ misses / 2
                problem.hidden(gradient)[:] += ((samples.rows[part].T * pulls) @ np.sign(active) * signs).T
                gradient[-1] += pulls.sum() * problem.output_bias
            self.offer(WhitenedNetwork(signs, theta), loss + problem.scatter)
            if time.perf_counter() > self.deadline:
                raise TimeoutError
            return loss, gradient

        with suppress(TimeoutError):
            minimize(loss_and_gradient, start.theta, jac=True, method="L-BFGS-B")

    def restart(self) -> int:
        """Descend from new neurons: all of them, or one of the best network's. Returns the effort."""
        problem, rng = self.problem, self.rng
        signs, theta = self.best.signs.copy(), self.best.theta.copy()
        new = np.arange(problem.neurons)
        if self.loss < problem.total and rng.random() < 0.5:
            new = rng.integers(problem.neurons, size=1)
        hidden = rng.normal(size=(len(new), problem.rank)) * (0.3 / np.sqrt(problem.rank))
        if problem.inputs.bias and problem.rank > 1:
            through = problem.samples.rows[rng.integers(len(problem.samples.rows), size=len(new))]
            hidden[:, -1] -= np.sum(hidden * through, axis=1)
        problem.hidden(theta)[new] = hidden
        signs[new] = 2.0 * rng.integers(2, size=len(new)) - 1.0
        self.descend(WhitenedNetwork(signs, theta))
        return 30_000 + 20 * self.step_effort

    def settle(self) -> None:
        """Polish where descent stalls on kinks: solve the cell, cross the binding walls, and repeat."""
        problem, samples = self.problem, self.problem.samples
        if problem.size**2 * (len(samples.rows) + problem.size * problem.neurons) > 1e8:
            return
        signs, before = self.best.signs, np.inf
        pattern = np.ascontiguousarray(samples.rows @ problem.hidden(self.best.theta).T > 0)
        grace = max(self.deadline, time.perf_counter()) + 0.05
        for _ in range(20):
            fit = fit_closed(samples, pattern, signs, problem.output_bias)
            self.offer(WhitenedNetwork(signs, fit.theta))
            if not len(fit.binding) or self.loss > (1 - 1e-12) * before or time.perf_counter() > grace:
                break
            pattern.ravel()[fit.binding] ^= True
            before = self.loss
