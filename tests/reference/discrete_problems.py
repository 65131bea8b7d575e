"""Seeded small problems with machines, whole numbers, categories and free networks, and their optima.

The reference shares no code with the package. It works in plain units, tries every staging of the machines,
and solves each by a big-M program through `scipy.optimize.milp`. The package gets the same problem in other
units, with offsets.
"""

from dataclasses import dataclass, replace
from itertools import product

import numpy as np
from scipy.optimize import Bounds, LinearConstraint, milp

import cvxnn
from cvxnn.model import ContextPath, Region
from cvxnn.model.kinds import Kinds

KINDS = ("machines", "shared", "regions", "whole plant", "integers", "category", "free", "wrong way", "mixed")
DISGUISES = ("plain", "units", "offsets", "wide", "tight")
LEVELS = ("a", "b", "c")


@dataclass
class Network:
    """`p[k] = A[k] x[reads] + W[k-1] z[k-1] + b[k] + C[k] context`. It is 0 where the input `switch` is."""

    reads: list
    A: list
    W: list
    b: list
    C: list
    leak: float
    curvature: str
    switch: int | None = None
    region: tuple | None = None
    """A normal over its inputs and the context, and the most that this sum may be either way."""

    def __call__(self, x, context):
        z = None
        for k, (A, b, C) in enumerate(zip(self.A, self.b, self.C, strict=True)):
            p = A @ x[self.reads] + b + C * context + (self.W[k - 1] @ z if k else 0)
            z = np.maximum(p, self.leak * p)
        return 0.0 if self.switch is not None and x[self.switch] == 0 else p[0]


def _network(rng, reads, curvature, switch=None):
    widths = [*rng.integers(1, 5, rng.integers(1, 3)), 1]
    W = [rng.normal(size=pair) / np.sqrt(pair[1]) for pair in zip(widths[1:], widths, strict=False)]
    b, C = ([rng.normal(size=width) * size for width in widths] for size in (1, 0.3 * rng.integers(2)))
    b[-1] = abs(b[-1]) * 2
    A = [rng.normal(size=(width, len(reads))) for width in widths]
    W = W if curvature == "free" else [abs(own) for own in W]
    return Network(reads, A, W, b, C, rng.choice([0, 0, 0.1]), curvature, switch)


class Case:
    """One problem. `rows` are `(weights on the inputs, weights on the networks, side)`."""

    def __init__(self, seed):
        rng = self.rng = np.random.default_rng(seed)
        self.kind, self.disguise = KINDS[seed % len(KINDS)], DISGUISES[seed // len(KINDS) % len(DISGUISES)]
        kind, self.context = self.kind, rng.uniform(-1, 1)
        self.sign = int(rng.choice([1, -1])) if kind in ("free", "wrong way") else 1
        machines = rng.integers(1, 5) * (kind in ("machines", "shared", "regions", "whole plant", "mixed"))
        others = 0 if kind == "machines" else rng.integers(1, 3 if machines else 4)
        self.levels = list(range(machines + others, machines + others + 3 * (kind in ("category", "mixed"))))
        d = machines + others + len(self.levels)
        self.switchable, self.whole = np.arange(d) < machines, np.zeros(d, bool)
        self.lower = np.where(self.switchable, rng.uniform(0.2, 1, d), rng.uniform(-2, 0, d))
        self.upper = self.lower + rng.uniform(1, 3, d)
        if kind in ("integers", "mixed", "free"):
            self.whole = rng.random(d) < (0.3 if kind == "free" else 0.6)
        if self.disguise == "wide":
            self.lower[machines:], self.upper[machines:] = np.outer(
                [-1, 1], 10 ** rng.uniform(1, 4, d - machines)
            )
        self.whole[self.levels], self.lower[self.levels], self.upper[self.levels] = True, 0, 1

        def shape():
            return "free" if kind == "free" or (kind == "mixed" and rng.random() < 0.5) else "convex"

        if machines and kind != "whole plant":
            self.networks = [_network(rng, [i, *range(machines, d)], shape(), i) for i in range(machines)]
        else:
            self.networks = [_network(rng, list(range(d)), shape()) for _ in range(rng.integers(1, 3))]
        for network in self.networks if kind == "regions" else ():
            network.region = rng.normal(size=len(network.reads) + 1), rng.uniform(0.5, 3)
        count = len(self.networks)
        self.weights, self.cost = rng.uniform(0.5, 2, count), rng.normal(size=d) * 0.3 * rng.integers(2)
        self.rows, slack = [], (-1 if self.disguise == "tight" else 0.3) * rng.random()
        inside = np.where(self.whole, np.round(x := rng.uniform(self.lower, self.upper)), x)
        inside[self.levels] = np.eye(3)[0, : len(self.levels)]
        if machines:
            demand = (inside * self.switchable * (rng.random(d) < 0.7)).sum() + 2 * (slack < 0) * rng.random()
            self.rows.append((-1.0 * self.switchable, np.zeros(count), -demand))
            self.rows += [(1.0 * self.switchable, np.zeros(count), demand)] * (rng.random() < 0.4)
        if rng.random() < 0.5 or slack < 0:
            self.rows.append((normal := rng.normal(size=d), np.zeros(count), normal @ inside + 3 * slack))
        if rng.random() < 0.5 or kind == "wrong way":
            sense = -1 if kind == "wrong way" else 1
            level = sense * self.networks[-1](inside, self.context)
            self.rows.append((np.zeros(d), sense * np.eye(count)[-1], level + 3 * slack))

    def value(self, x):
        """The objective, and the most by which x breaks a rule."""
        outputs = np.array([network(x, self.context) for network in self.networks])
        misses = [G @ x + H @ outputs - side for G, H, side in self.rows]
        misses += [*np.where(self.switchable & (x == 0), 0, np.maximum(self.lower - x, x - self.upper))]
        misses += [*abs(x - np.round(x))[self.whole], abs(x[self.levels].sum() - 1) * bool(self.levels)]
        for network in self.networks:
            if network.region and x[network.switch] != 0:
                misses.append(abs(network.region[0] @ [*x[network.reads], self.context]) - network.region[1])
        return self.weights @ outputs + self.sign * self.cost @ x, max(misses)

    def optimum(self):
        """The best point, or None."""
        best, least = None, np.inf
        for on in product(*([True, False] if own else [True] for own in self.switchable)):
            if (x := self._staged(np.array(on))) is not None and self.sign * self.value(x)[0] < least:
                best, least = x, self.sign * self.value(x)[0]
        return best

    def _staged(self, on):
        d, size = len(on), len(on) + 2 * sum(len(b) for network in self.networks for b in network.b)
        unit, low, high, whole = np.eye(size), np.zeros(size), np.zeros(size), np.zeros(size)
        low[:d], high[:d], whole[:d], used = self.lower * on, self.upper * on, self.whole, d
        low[:d], high[:d] = np.where(self.whole, (np.ceil(low[:d]), np.floor(high[:d])), (low[:d], high[:d]))
        rows, outputs = (
            [(unit[self.levels].sum(axis=0), *[1.0 * bool(self.levels)] * 2)],
            np.zeros((len(self.networks), size)),
        )
        for output, network in zip(outputs, self.networks, strict=True):
            if network.switch is not None and not on[network.switch]:
                continue
            if network.region:
                (*normal, shift), most = network.region
                rows.append((normal @ unit[network.reads], *(np.array([-most, most]) - shift * self.context)))
            before = []
            for k, biases in enumerate(network.b):
                layer = []
                for j, bias in enumerate(biases + network.C[k] * self.context):
                    p = network.A[k][j] @ unit[network.reads] + (
                        network.W[k - 1][j] @ unit[before] if k else 0
                    )
                    least, most = (bias + pick(p * low, p * high).sum() for pick in (np.minimum, np.maximum))
                    z, binary, leak = used, used + 1, network.leak if k < len(network.W) else 1
                    low[z], high[z], used = max(least, leak * least), max(most, leak * most), used + 2
                    high[binary] = whole[binary] = leak < 1
                    down, up = (1 - leak) * min(least, 0), (1 - leak) * max(most, 0)
                    rows += [(unit[z] - p, bias, np.inf), (unit[z] - leak * p, leak * bias, np.inf)]
                    rows += [(unit[z] - p - down * unit[binary], -np.inf, bias - down)]
                    rows += [(unit[z] - leak * p - up * unit[binary], -np.inf, leak * bias)]
                    layer.append(z)
                before = layer
            output[before] = 1
        rows += [(G @ unit[:d] + H @ outputs, -np.inf, side) for G, H, side in self.rows]
        cost = self.sign * self.weights @ outputs + self.cost @ unit[:d]
        limits = LinearConstraint(*map(np.array, zip(*rows, strict=True)))
        found = milp(
            cost,
            constraints=limits,
            integrality=whole,
            bounds=Bounds(low, high),
            options={"mip_rel_gap": 1e-9},
        )
        return None if found.x is None else np.where(self.whole, np.round(found.x[:d]), found.x[:d]) * on

    def for_the_package(self):
        """A `Problem`, the arguments of its solve, and functions that take its point and value back."""
        rng, d, scaled = self.rng, len(self.lower), self.disguise == "units"
        units = np.where(self.whole, 1, 10 ** rng.uniform(-6, 6, d) if scaled else 1)
        origin = np.round(10 ** rng.uniform(2, 6, d)) * ~self.switchable * (self.disguise == "offsets")
        origin[self.levels], size = 0, 10 ** rng.uniform(-6, 6) if scaled else 1.0
        names = [f"mode={LEVELS[self.levels.index(i)]}" if i in self.levels else f"x{i}" for i in range(d)]
        models = [self._model(k, names, units, origin, size) for k in range(len(self.networks))]
        outputs = [model.output_names[0] for model in models]
        limits = []
        for G, H, side in self.rows:
            unit = size if H.any() else 1
            weights = dict(zip([*names, *outputs], [*G / units, *H], strict=True))
            limits.append(cvxnn.Limit(weights, at_most=unit * (side + G / units @ origin)))
        ends = zip(origin + units * self.lower, origin + units * self.upper, strict=True)
        switches = {
            names[i]: [own for own, net in zip(outputs, self.networks, strict=True) if net.switch == i]
            for i in np.flatnonzero(self.switchable)
        }
        problem = cvxnn.Problem(
            models,
            {name: pair for name, pair in zip(names, ends, strict=True) if "=" not in name},
            objective=dict(zip(outputs, self.weights, strict=True)),
            limits=limits,
            switchable=switches,
            integers=[names[i] for i in np.flatnonzero(self.whole) if i not in self.levels],
            method="global" if self.kind == "wrong way" else "auto",
            time_limit=2,
        )
        order, prices = [problem.input_names.index(name) for name in names], size * self.cost / units
        arguments = {
            "context": {"c": self.context} if problem.context_names else None,
            "linear_cost": dict(zip(names, prices, strict=True)),
        }
        return (
            problem,
            arguments,
            lambda x: (x[order] - origin) / units,
            lambda value: (value - self.sign * prices @ origin) / size,
        )

    def _model(self, k, names, units, origin, size):
        network, reads = self.networks[k], self.networks[k].reads
        A, W, b, C = (list(own) for own in (network.A, network.W, network.b, network.C))
        A[-1], W[-1], b[-1], C[-1] = (own[-1] * size for own in (A, W, b, C))
        model = cvxnn.ConvexModel.from_weights(
            [own / units[reads] for own in A],
            W,
            b,
            curvature=network.curvature,
            leak=network.leak,
            input_names=[names[i] for i in reads],
            output_names=[f"y{k}"],
        )
        model = replace(
            model, input_center=origin[reads], kinds=Kinds(categories={"mode": LEVELS} if self.levels else {})
        )
        if network.region or C[0].any():
            change = np.zeros((model.base_tuning.size, 1))
            for (_, _, biases), own in zip(model.tuning_slices, C, strict=True):
                change[biases, 0] = own
            path = ContextPath(np.zeros(1), np.ones(1), (change,), (0 * change[:, 0],))
            model = replace(model, context_names=("c",), context_path=path)
        if network.region:
            (normal, most), center, scales = (
                network.region,
                np.append(origin[reads], 0),
                np.append(units[reads], 1),
            )
            box = (
                center + scales * np.append(end[reads], side)
                for end, side in ((self.lower, -1), (self.upper, 1))
            )
            model = replace(
                model,
                region=Region(*box, center, (normal / scales)[None], np.array([-most]), np.array([most])),
            )
        return model


def disagreement(case, solver="auto", exact=False):
    """The package's result, and what is wrong with it, if anything."""
    problem, arguments, plain_point, plain_value = case.for_the_package()
    result = (problem.minimize if case.sign > 0 else problem.maximize)(**arguments, solver=solver, threads=1)
    best, checked = case.optimum(), cvxnn.check(result, exact=exact)
    reference, broken = (np.nan, np.inf) if best is None else case.value(best)
    if result.point is None:
        wrong = result.status == "infeasible" and broken <= 1e-9
        return result, "false infeasible" if wrong else "" if checked else "unproven"
    value, miss = case.value(plain_point(result.x))
    scale = max(1.0, abs(value), abs(plain_value(result.value) - plain_value(0.0)) * 1e-3)
    if (
        miss > 1e-6 * max(1, abs(plain_point(result.x)).max())
        or abs(value - plain_value(result.value)) > 1e-7 * scale
    ):
        return result, "false point"
    if broken <= 1e-7 and case.sign * (plain_value(result.bound) - reference) > 1e-6 * scale:
        return result, "false bound"
    if broken <= 1e-7 and result.status == "optimal" and case.sign * (value - reference) > 1e-4 * scale:
        return result, "false optimal"
    if not checked or result.status not in (checked.status, "limit"):
        return result, "not checked again"
    if result.status != "optimal":
        return result, "unproven"
    return result, "better than the reference" if not case.sign * (reference - value) <= 1e-4 * scale else ""
