"""Time per step along a receding horizon, certificate included, beside warm highspy and gurobipy."""

import argparse
import time
import tracemalloc

import numpy as np

from cvxnn import control
from tests.reference.control_problems import HorizonLP, random_dynamics
from tests.reference.lp_peers import _gurobi_environment

STATE_COST, CEILING, VIOLATION_COST, RATE = 1.0, 0.2, 20.0, 0.5
FREE_GUROBI = 2000


class Highs:
    def __init__(self, lp):
        import highspy

        self.lp, self.solver = lp, highspy.Highs()
        self.solver.setOptionValue("output_flag", False)
        self.solver.addVars(len(lp.lower), lp.lower, lp.upper)
        self.rows, self.columns = (np.arange(count, dtype=np.int32) for count in lp.matrix.shape)
        matrix, zeros = lp.matrix, np.zeros(len(self.rows))
        self.solver.addRows(
            len(zeros), zeros, zeros, matrix.nnz, matrix.indptr[:-1], matrix.indices, matrix.data
        )

    def solve(self, cost, sides):
        self.solver.changeColsCost(len(cost), self.columns, cost)
        self.solver.changeRowsBounds(len(sides), self.rows, sides, np.where(self.lp.equal, sides, np.inf))
        self.solver.run()
        return self.solver.getObjectiveValue()


class Gurobi:
    def __init__(self, lp):
        import gurobipy

        self.solver = gurobipy.Model(env=_gurobi_environment())
        variables = self.solver.addMVar(len(lp.lower), lb=lp.lower, ub=lp.upper)
        rows = self.solver.addMConstr(
            lp.matrix, variables, np.where(lp.equal, "=", ">"), np.zeros(len(lp.equal))
        )
        self.variables, self.rows = variables.tolist(), rows.tolist()

    def solve(self, cost, sides):
        self.solver.setAttr("Obj", self.variables, cost.tolist())
        self.solver.setAttr("RHS", self.rows, sides.tolist())
        self.solver.optimize()
        return self.solver.ObjVal


def make(kind, horizon, hidden, seed):
    """A controller and the same LP: with a cost on the states, or with soft limits on them and rate
    limits."""
    dynamics = random_dynamics(seed, hidden=hidden)
    if kind == "cost":
        ours, theirs = {"state_cost": STATE_COST}, {"state_cost": STATE_COST}
    else:
        ours = {"soft_limits": (None, CEILING), "violation_cost": VIOLATION_COST, "rate_limits": RATE}
        theirs = {"ceiling": CEILING, "soft": VIOLATION_COST, "rate": RATE}
    return control.MPC(dynamics, horizon, (-1, 1), **ours), lambda: HorizonLP(
        dynamics, horizon, (-1, 1), **theirs
    )


def drive(mpc, steps, seed, clock=time.perf_counter):
    """Run on the model itself with noise, as daily prices and weather slide by. Yields each step's data, plan
    and time."""
    rng, horizon = np.random.default_rng(seed), mpc.horizon
    hours = np.arange(steps + horizon)[:, None] * 2 * np.pi / 24
    weather = 0.5 * np.sin(hours) + 0.1 * rng.normal(size=hours.shape)
    prices = 0.3 * np.sin(hours + np.array([1, 3])) + 0.1 * rng.normal(size=(len(hours), 2))
    state, previous = np.zeros(4), None
    for k in range(steps):
        data = state, weather[k : k + horizon], prices[k : k + horizon]
        started = clock()
        plan = mpc.step(*data)
        yield (*data, previous), plan, clock() - started
        previous = plan.x[0]
        state = plan.states[0] + 0.05 * rng.normal(size=4)


def compare(kind, horizon, hidden, seed, steps, patience):
    mpc, build = make(kind, horizon, hidden, seed)
    data, plans, seconds = zip(*drive(mpc, steps, seed), strict=True)
    assert all(plan.status == "optimal" for plan in plans)
    ours, lp = 1e3 * np.array(seconds[1:]), build()
    line = (
        f"{kind} {hidden} H={horizon}: cvxnn {np.median(ours):.2f} ms (worst "
        f"{ours.max():.2f}, {np.mean([plan.iterations for plan in plans]):.1f} its)"
    )
    for peer in (Highs, Gurobi) if max(lp.matrix.shape) <= FREE_GUROBI else (Highs,):
        solver, times, miss = peer(lp), [], 0.0
        for step, plan in zip(data, plans, strict=True):
            arrays, started = lp.data(*step), time.perf_counter()
            miss = max(miss, abs(solver.solve(*arrays) - plan.value))
            times.append(1e3 * (time.perf_counter() - started))
            if len(times) > 2 and sum(times) > 1e3 * patience:
                break
        warm = times[1:]
        line += (
            f"; {peer.__name__} {np.median(warm):.2f} (worst {max(warm):.1f}, {len(warm)} "
            "steps, values within "
            f"{miss:.0e}): {np.median(warm) / np.median(ours):.1f}×"
        )
    print(line, flush=True)


def growth(kind, seed):
    figures = []
    for horizon in (24, 240):
        median = np.median([step[2] for step in drive(make(kind, horizon, (64, 64), seed)[0], 30, seed)])
        tracemalloc.start()
        for _ in drive(make(kind, horizon, (64, 64), seed)[0], 3, seed):
            pass
        figures.append((1e3 * median, tracemalloc.get_traced_memory()[1] / 1e6))
        tracemalloc.stop()
    (short, small), (long, large) = figures
    print(
        f"{kind}, 24 to 240: {short:.2f} to {long:.1f} ms ({long / short:.1f}×), {small:.1f} to "
        f"{large:.1f} MB ({large / small:.1f}×)"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kinds", nargs="+", default=["cost", "soft"])
    parser.add_argument("--horizons", nargs="*", type=int, default=[12, 24, 96])
    parser.add_argument("--hidden", nargs="+", type=int, default=[64, 64])
    parser.add_argument("--seed", type=int, default=7)
    parser.add_argument("--steps", type=int, default=100)
    parser.add_argument(
        "--patience", type=float, default=3, help="seconds after which a peer's run is cut short"
    )
    parser.add_argument("--growth", action="store_true", help="also measure from horizon 24 to 240")
    arguments = parser.parse_args()
    list(drive(make("cost", 2, (2,), 0)[0], 2, 0))  # the first two steps of a process load the kernels
    for kind in arguments.kinds:
        for horizon in arguments.horizons:
            compare(
                kind, horizon, tuple(arguments.hidden), arguments.seed, arguments.steps, arguments.patience
            )
        if arguments.growth:
            growth(kind, arguments.seed)


if __name__ == "__main__":
    main()
