"""Seeded control problems, and their LP written apart from cvxnn's own, for the benchmarks and the tests."""

import numpy as np
from scipy import sparse

import cvxnn
from cvxnn import control
from tests.reference.random_problems import random_weights


def random_dynamics(seed, states=4, inputs=2, disturbances=1, hidden=(64, 64), leak=0.0):
    """Stable dynamics whose states are all convex, and rest near zero."""
    rng = np.random.default_rng(seed)
    width = states + inputs + disturbances
    A, W, b = random_weights(rng, width, hidden, states)
    for weights in A:
        weights[:, :states] = abs(weights[:, :states]) * 0.15
    A[-1][:, :states] += 0.5 * np.eye(states)
    A[-1][:, states:] = rng.normal(size=(states, width - states)) * 0.3
    b[-1] = b[-1] - cvxnn.ConvexModel.from_weights(A, W, b, leak=leak).predict(np.zeros((1, width)))[0]
    return control.Dynamics.from_model(cvxnn.ConvexModel.from_weights(A, W, b, leak=leak), states, inputs)


class HorizonLP:
    """Minimise `cost·v` with `matrix v ≥ sides` (equal where `equal`). Each stage's variables are the inputs,
    the hidden units, the next state and, with `soft`, the excess of each output over `ceiling`."""

    def __init__(self, dynamics, horizon, bounds, state_cost=0.0, ceiling=None, soft=None, rate=None):
        model, nx, nu = dynamics.model, dynamics.n_states, dynamics.n_inputs
        self.dynamics, self.horizon, self.ceiling, self.rate = dynamics, horizon, ceiling, rate
        ends = np.cumsum([nu, *model.hidden, nx, 0 if soft is None else len(dynamics.readout)])
        size, x = ends[-1], slice(ends[-3], ends[-2])
        now, before = np.eye(size)[nu : x.stop], np.zeros((x.stop - nu, size))
        self.A = np.vstack(model.input_weights)
        now[:, :nu], before[:, x] = -self.A[:, nx : nx + nu], -self.A[:, :nx]
        for k, W in enumerate(model.hidden_weights):
            now[ends[k + 1] - nu : ends[k + 2] - nu, ends[k] : ends[k + 1]] = -W
        if ceiling is not None:
            rows = np.eye(size)[x.stop :] if soft is not None else np.zeros((len(dynamics.readout), size))
            rows[:, x] = -dynamics.readout
            now, before = np.vstack((now, rows)), np.vstack((before, 0 * rows))
        if rate is not None:
            rows = np.vstack((np.eye(nu, size), -np.eye(nu, size)))
            now, before = np.vstack((now, rows)), np.vstack((before, -rows))
        self.matrix = sparse.csr_array(
            sparse.kron(sparse.eye(horizon), now) + sparse.kron(sparse.eye(horizon, k=-1), before)
        )
        self.matrix.eliminate_zeros()
        self.equal = np.tile(
            (np.arange(len(now)) >= x.start - nu) & (np.arange(len(now)) < x.stop - nu), horizon
        )
        lower, upper, self.cost = (
            np.zeros((horizon, size)),
            np.full((horizon, size), np.inf),
            np.zeros((horizon, size)),
        )
        lower[:, :nu], upper[:, :nu], lower[:, x] = *bounds, -np.inf
        self.cost[:, x], self.cost[:, x.stop :] = state_cost, soft or 0
        self.lower, self.upper = lower.ravel(), upper.ravel()

    def data(self, state, disturbances, prices, previous=None):
        """The cost and the sides of one step."""
        dynamics, model = self.dynamics, self.dynamics.model
        nx, nu = dynamics.n_states, dynamics.n_inputs
        cost = self.cost.copy()
        cost[:, :nu] = prices
        sides = [
            np.concatenate(model.biases) - self.A @ model.input_center + disturbances @ self.A[:, nx + nu :].T
        ]
        sides[0][0] += self.A[:, :nx] @ state
        if self.ceiling is not None:
            sides.append(np.zeros((self.horizon, 1)) + dynamics.baseline - self.ceiling)
        if self.rate is not None:
            sides.append(np.full((self.horizon, 2 * nu), -self.rate))
            sides[-1][0] += -1e6 if previous is None else np.r_[previous, -previous]
        return cost.ravel(), np.hstack(sides).ravel()
