"""Well scaled problems with an independent answer, then disguised by what must not matter: units, offsets,
the width of the box, the size of a penalty and unused inputs. The references share no code with cvxnn."""

import time
from dataclasses import replace
from typing import NamedTuple

import clarabel
import numpy as np
from scipy import sparse

import cvxnn
from cvxnn import control
from tests.reference.random_problems import QUIRKS, random_weights

WIDTHS = (1e3, 1e6, 1e7, 1e9, 1e12, 1e15, 1e20, 1e100, np.inf, np.inf)
CLOSE = 2e-6
ROUGH = ", within the allowed gap"
"""In the units of the plain problem, and relative to its optimum where that is above 1."""


class Trial(NamedTuple):
    """`fault` is empty unless a claim was false or rough. With no `expected` status, the reference was
    unsure."""

    result: object
    expected: str
    fault: str
    seconds: float
    disguise: str


class Reference:
    """A QP over named blocks of variables, for Clarabel."""

    def __init__(self):
        self.size, self.rows, self.costs, self.squares = 0, {True: [], False: []}, [], []

    def variables(self, count):
        """An affine expression is a pair: its blocks by their first variable, and its constant."""
        self.size += count
        return {self.size - count: np.eye(count)}, np.zeros(count)

    def require(self, expression, equal=False):
        self.rows[equal].append(expression)

    def network(self, weights, leak, x):
        (A, W, b), z = weights, None
        for k in range(len(A)):
            p = combine([(A[k], x), *([(W[k - 1], z)] if k else [])], b[k])
            if k < len(W):
                z = self.variables(len(b[k]))
                self.require(combine([(1, p), (-1, z)]))
                self.require(combine([(leak, p), (-1, z)]))
        return p

    def _stack(self, expressions):
        rows, columns, entries, at = [[]], [[]], [[]], 0
        for blocks, constant in expressions:
            for first, block in blocks.items():
                i, j = np.nonzero(block)
                rows.append(at + i), columns.append(first + j), entries.append(block[i, j])
            at += len(constant)
        places = (np.concatenate(part).astype(int) for part in (rows, columns))
        matrix = sparse.csr_matrix((np.concatenate(entries), tuple(places)), shape=(at, self.size))
        return matrix, np.concatenate([[], *(constant for _, constant in expressions)])

    def solve(self):
        """The status, the least value and the variables."""
        (G, h), (C, c), (S, s) = map(
            self._stack, (self.rows[True] + self.rows[False], self.costs, self.squares)
        )
        equal, kept = sum(len(constant) for _, constant in self.rows[True]), np.isfinite(h)
        settings = clarabel.DefaultSettings()
        settings.verbose, settings.tol_gap_abs, settings.tol_gap_rel, settings.tol_feas = (
            False,
            1e-10,
            1e-10,
            1e-11,
        )
        cones = [clarabel.ZeroConeT(equal), clarabel.NonnegativeConeT(kept.sum() - equal)]
        parts = (
            sparse.triu(2 * S.T @ S).tocsc(),
            np.ravel(C.sum(axis=0)) + 2 * S.T @ s,
            G[kept].tocsc(),
            -h[kept],
        )
        found = clarabel.DefaultSolver(*parts, cones, settings).solve()
        words = {"Solved": "optimal", "PrimalInfeasible": "infeasible", "DualInfeasible": "unbounded"}
        return words.get(str(found.status), ""), found.obj_val + c.sum() + s @ s, np.array(found.x)


def combine(parts, constant=0.0):
    """The sum of some matrices, or numbers, times expressions."""
    blocks = {}
    for matrix, (own, offset) in parts:
        constant = constant + np.dot(matrix, offset)
        for first, block in own.items():
            blocks[first] = blocks.get(first, 0) + np.dot(matrix, block)
    return blocks, constant


def _widened(rng, lower, upper, reach):
    """A box whose open ends lie far beyond `reach`, or nowhere."""
    width = rng.choice(WIDTHS) if reach < np.inf else np.inf
    width = min(width * (1 + reach), 1e90) if width < np.inf else width
    return np.maximum(lower, -width), np.minimum(upper, width), width


def _judged(result, expected, best, plain, size, shift, seconds, disguise):
    """`plain` maps the point to its cost and its worst miss of a limit in the plain problem."""
    penalty = disguise["penalty"]
    disguise = ", ".join(f"{name} {value:.3g}" for name, value in disguise.items())
    fault, status, close = "", str(result.status), CLOSE * max(1, abs(best))
    if status == "optimal" and abs(result.value - shift) > 1e8 * size:  # beyond the reference's digits
        return Trial(
            result, "", "" if cvxnn.check(result, exact=True) else "fails the exact check", seconds, disguise
        )
    if expected and status in ("optimal", "infeasible", "unbounded") and status != expected:
        # A problem with no point can also have a ray, which is all that the reference may report.
        fault = f"{status}, but it is {expected}" * ((status, expected) != ("infeasible", "unbounded"))
    elif expected == "optimal" and result.point is not None:
        (cost, miss), noise = plain(result.x), 1e-15 * abs(shift / size)
        if miss > CLOSE and (status == "optimal" or not penalty):
            fault = f"misses a limit by {miss:.3g}"
        elif (result.bound - shift) / size > best + close + noise:
            fault = f"the bound is {(result.bound - shift) / size - best:.3g} too high"
        elif (
            status == "optimal"
            and max(abs(cost - best), abs((result.value - shift) / size - best) - noise) > close
        ):
            rough = max(abs(cost - best) * size, abs(result.value - shift - size * best))
            fault = f"optimal at {cost:.9g} for {best:.9g}"
            fault += ROUGH if rough <= cvxnn.check(result).allowed_gap else ""
    elif expected == "unbounded" and result.bound > -np.inf and status != "infeasible":
        fault = "a bound on an unbounded problem"
    return Trial(result, expected, fault, seconds, disguise)


def static_trial(seed, solver="auto"):
    """A network of up to 16 inputs, with limits and perhaps a quadratic cost."""
    rng = np.random.default_rng(seed)
    d, leak = int(np.exp(rng.uniform(0, np.log(17)))), rng.choice([0, 0, 0.1])
    hidden = tuple(rng.integers(d, 3 * d + 4, rng.integers(1, 3)))
    A, W, b = weights = random_weights(rng, d, hidden, 2, QUIRKS[seed % 5])
    lower, upper = np.where(
        rng.random((2, d)) < rng.choice([0, 0.5, 1]), np.inf, rng.uniform(0.3, 2, (2, d))
    ) * [[-1], [1]]
    cost, cap = 0.03 * rng.normal(size=d) * (rng.random() < 0.6), np.inf
    G = rng.normal(size=(rng.integers(0, d + 2) * (rng.random() < 0.5), d))
    h = rng.normal(0.5, 0.6, len(G))
    E = rng.normal(size=(int(d > 1 and rng.random() < 0.15), d))
    root = rng.integers(-2, 3, (rng.integers(1, d + 2) * (rng.random() < 0.25), d)) / 4
    root = np.diag(root[0]) if len(root) and rng.random() < 0.5 else root
    plain_model = cvxnn.ConvexModel.from_weights(A, W, b, leak=leak)
    if rng.random() < 0.25:
        cap = plain_model.predict(np.zeros((1, d)))[0, 1] + rng.normal(0.1, 0.1)

    reference = Reference()
    x = reference.variables(d)
    y = reference.network(weights, leak, x)
    for matrix, expression, side in (
        (1, x, upper),
        (-1, x, -lower),
        (G, x, h),
        ([[0, 1]], y, np.array([cap])),
    ):
        reference.require(combine([(matrix, expression)], -side))
    reference.require(combine([(E, x)]), True)
    reference.costs.append(combine([([[1, 0]], y), (cost[None], x)]))
    reference.squares.append(combine([(root, x)]))
    expected, best, where = reference.solve()

    # Powers of two keep a singular quadratic cost exactly singular.
    units = 2.0 ** np.round(
        rng.uniform(-13, 20, d if rng.random() < 0.5 else 1) * (rng.random() < 0.7)
    ) * np.ones(d)
    units, size = (
        units * (1 if len(root) else rng.uniform(1, 2)),
        2.0 ** round(rng.uniform(-13, 20) * (rng.random() < 0.7)),
    )
    middle = units * np.round(rng.normal(size=d) * rng.choice([0, 0, 1e3, 1e3 if len(root) else 1e6]))
    shift, unused = size * rng.choice([0, 0, 1e3, 1e9]), rng.integers(0, 3) * (rng.random() < 0.3)
    reach = {"optimal": abs(where[:d]).max(), "infeasible": 0.0}.get(expected, np.inf)
    low, high, width = _widened(rng, lower, upper, reach)
    penalty = (
        rng.choice([1e6, 1e9, 1e12])
        if expected == "optimal" and len(G) and rng.random() < 0.5 and not leak
        else 0
    )
    if penalty:  # the first row becomes an exact penalty
        last, A, W, b = len(hidden) - 1, list(A), list(W), list(b)
        A[last], b[last] = np.vstack((A[last], G[0])), np.append(b[last], -h[0])
        W[-1] = np.column_stack((W[-1], [penalty, 0]))
        W[: last and 1] = [np.vstack((W[0], 0 * W[0][0]))] * last

    def wide(matrix):
        return np.pad(matrix / units, [(0, 0)] * (np.ndim(matrix) - 1) + [(0, unused)])

    scales, centred = [1] * len(hidden) + [size], rng.random() < 0.5
    biases = [
        scale * (bias - (0 if centred else a / units @ middle))
        for a, bias, scale in zip(A, b, scales, strict=True)
    ]
    biases[-1] = biases[-1] + [shift, 0]
    layers = [scale * wide(a) for a, scale in zip(A, scales, strict=True)], [*W[:-1], size * W[-1]], biases
    model = cvxnn.ConvexModel.from_weights(*layers, leak=leak)
    origin, far = np.pad(middle, (0, unused)), rng.choice([1.7e15, -3e9, 0], unused)
    model = replace(model, input_center=origin * centred)
    bounds = (
        np.r_[middle + units * low, far],
        np.r_[middle + units * high, far + rng.choice([3600, 1e20, np.inf], unused)],
    )
    quadratic, first = size * wide(root).T @ wide(root), int(bool(penalty))
    options = {
        "quadratic_cost": quadratic,
        "limits": [cvxnn.Limit("y2", at_most=size * cap)] if cap < np.inf else [],
    }
    options["inequalities"] = (wide(G)[first:], (h + wide(G) @ origin)[first:]) if len(G) > first else None
    options["equalities"] = (wide(E), wide(E) @ origin) if len(E) else None
    prices = size * wide(cost) - 2 * quadratic @ origin
    shift += size * wide(cost) @ origin - origin @ quadratic @ origin

    def plain(point):
        x = (point[:d] - middle) / units
        y = plain_model.predict(x[None])[0]
        misses = np.r_[G @ x - h, abs(E @ x), y[1] - cap, lower - x, x - upper]
        return y[0] + cost @ x + (root @ x) @ (root @ x), misses.max() / (1 + abs(x).max())

    start = time.process_time()
    result = cvxnn.minimize(model, bounds, objective="y1", linear_cost=prices, solver=solver, **options)
    disguise = {"inputs": d, "width": width, "offset": abs(middle / units).max(), "size": size}
    disguise |= {"shift": shift / size, "penalty": penalty, "squares": len(root)}
    # Units with no price can drift off in the reference. It then claims less than its own point costs.
    if expected == "optimal" and abs(where).max() > 1e8:
        own = plain(middle + units * where[:d])[0]
        expected = "optimal" if own - best <= CLOSE * max(1, abs(best)) else ""
    return _judged(result, expected, best, plain, size, shift, time.process_time() - start, disguise)


def plan_trial(seed, longest=100):
    """A linear plant, often unstable, or a stable convex one; with tracking or prices, and limits."""
    rng = np.random.default_rng(seed)
    nx, nu, steps = rng.integers(1, 4), rng.integers(1, 3), int(np.exp(rng.uniform(1, np.log(longest))))
    curved, F = rng.random() < 0.2, rng.normal(size=(nx, nx))
    F = abs(F) if curved else F
    pole = rng.choice([0.5, 0.9, 0.99] if curved else [0.5, 0.9, 0.99, 1, 1.05, 1.2, 1.5])
    F, B = F * pole / abs(np.linalg.eigvals(F)).max(), rng.normal(size=(nx, nu))
    weights = [np.hstack((F, B))], [], [np.zeros(nx)]
    if curved:
        units = np.hstack((np.zeros((4, nx)), rng.normal(size=(4, nu))))
        weights = [units, *weights[0]], [0.3 * rng.random((nx, 4))], [rng.normal(size=4) - 1, np.zeros(nx)]
    state, previous = rng.normal(size=nx) * 0.5, rng.uniform(-0.5, 0.5, nu)
    tracked, limited = not curved and rng.random() < 0.65, rng.random() < 0.5
    aim, prices = (
        rng.normal(size=nx) * 0.3 * rng.integers(2),
        rng.uniform(0.5, 1.5, (steps, nu)) * (not tracked),
    )
    effort, damping = rng.choice([0, 0.1]) * (tracked or rng.random() < 0.3), rng.choice([0, 0.3]) * tracked
    rate, band = (
        rng.choice([np.inf, np.inf, 2.0]),
        (rng.uniform(0.8, 3) if limited or not tracked else np.inf),
    )
    floor = -np.inf if curved else -band
    lower, upper = np.where(
        rng.random((2, nu)) < rng.choice([0, 0.5, 1]), np.inf, rng.uniform(2, 6, (2, nu))
    ) * [[-1], [1]]

    reference, x, u = Reference(), ({}, state), ({}, previous)
    for t in range(steps):
        last, before, u, x = u, x, reference.variables(nu), reference.variables(nx)
        joined = combine([(np.eye(nx + nu, nx), before), (np.eye(nx + nu, nu, -nx), u)])
        reference.require(combine([(1, reference.network(weights, 0, joined)), (-1, x)]), not curved)
        move = combine([(1, u), (-1, last)])
        for sign, expression, side in (
            (1, u, upper),
            (-1, u, -lower),
            (1, move, rate),
            (-1, move, rate),
            (1, x, band),
            (-1, x, -floor),
        ):
            reference.require(combine([(sign, expression)], -side))
        reference.costs.append(combine([(prices[t : t + 1], u), (np.full((1, nx), 0.1 * curved), x)]))
        reference.squares += [combine([(1, x)], -aim)] * tracked + [
            combine([(effort**0.5, u)]),
            combine([(damping**0.5, move)]),
        ]
    expected, best, where = reference.solve()
    # A plant that runs away is beyond the reference's digits, even where it reports that there is no plan.
    if (expected == "optimal" and abs(where).max() > 1e4) or (expected == "infeasible" and band == np.inf):
        expected = ""

    xs, us = (10 ** (rng.uniform(-3, 4, n) * (rng.random() < 0.6)) for n in (nx, nu))
    size, origin = 10 ** (rng.uniform(-3, 5) * (rng.random() < 0.6)), xs * rng.choice([0, 0, 300, 1e6])
    reach = {"optimal": abs(where).max(), "infeasible": 0.0}.get(expected, np.inf)
    low, high, width = _widened(rng, lower, upper, reach)
    penalty = (
        rng.choice([1e6, 1e9, 1e12]) if expected == "optimal" and band < np.inf and rng.random() < 0.5 else 0
    )
    (*first, last), sums, (*inner, _) = weights
    last = xs[:, None] * last / np.r_[xs, us]
    layers = [*(a / np.r_[xs, us] for a in first), last], [xs[:, None] * w for w in sums]
    model = cvxnn.ConvexModel.from_weights(*layers, [*inner, origin - last[:, :nx] @ origin])
    goal = {"input_cost": size * prices / us, "rate_limits": rate * us, "input_weight": size * effort / us**2}
    goal |= {
        "move_weight": size * damping / us**2,
        "tracking_weight": size / xs**2,
        "state_cost": size * 0.1 * curved / xs,
    }
    goal |= {"set_points": origin + xs * aim} if tracked else {}
    goal["soft_limits" if penalty else "output_limits"] = origin + xs * floor, origin + xs * band
    start = time.process_time()
    mpc = control.MPC(
        control.Dynamics.from_model(model, nx, nu),
        steps,
        (us * low, us * high),
        violation_cost=size * penalty / xs,
        **goal,
    )
    plan = mpc.step(origin + xs * state, previous_input=us * previous)

    def plain(inputs):
        """The plan's own states are taken, and each must follow from the one before."""
        u, x = inputs / us, (plan.states - origin) / xs
        moves, before = np.diff(u, axis=0, prepend=[previous]), np.vstack((state, x[:-1]))
        defects = (
            cvxnn.ConvexModel.from_weights(*weights).predict(np.hstack((before, u))).reshape(x.shape) - x
        )
        misses = [abs(defects), abs(moves) - rate, x - band, floor - x, lower - u, u - upper]
        squares = tracked * ((x - aim) ** 2).sum() + effort * (u**2).sum() + damping * (moves**2).sum()
        return (prices * u).sum() + 0.1 * curved * x.sum() + squares, max(map(np.max, misses)) / (
            1 + abs(u).max()
        )

    disguise = {
        "states": nx,
        "inputs": nu,
        "steps": steps,
        "pole": pole,
        "curved": curved,
        "tracked": tracked,
    }
    disguise |= {"width": width, "offset": origin[0] / xs[0], "size": size, "penalty": penalty}
    shift = size * 0.1 * curved * steps * (origin / xs).sum()
    return _judged(plan, expected, best, plain, size, shift, time.process_time() - start, disguise)
