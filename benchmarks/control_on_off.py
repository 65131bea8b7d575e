"""The simulated heat pump with an on/off compressor and a minimum run time, in closed loop.

Gurobi gets the same fitted model, estimate and forecast, in the turn-on/turn-off formulation. Its program is
built once, and each step starts from the last plan. A curved model is linearised along that plan, as ours is.
Rounding plans a continuous compressor, runs it if that asks for half its power, and keeps the minimum run
time.
"""

import argparse
import time
from dataclasses import replace
from pathlib import Path

import gurobipy as gp
import numpy as np

from benchmarks import control_plants as plants
from benchmarks.control_identify import default_controller
from benchmarks.control_steps import fit, run
from cvxnn.control.observer import Observer


def steps_on(inputs, power):
    """For how many steps the compressor has been running."""
    return next(k for k, u in enumerate([*inputs[::-1], [0]]) if u[0] < power / 2)


def rounded(plant, dynamics, min_run):
    planner, power = default_controller(plant, dynamics), plant.bounds[1]
    return lambda view: [
        power * (planner(view)[0] >= power / 2 or 0 < steps_on(view.inputs, power) < min_run)
    ]


class Gurobi:
    """minimise Σ price·power·on + violation·slack, with x[t] = A[t] x[t − 1] + b[t] on[t] + c[t]."""

    def __init__(self, plant, dynamics, min_run, gap):
        self.dynamics, self.min_run, self.power, task = dynamics, min_run, plant.bounds[1], plant.task
        self.band, self.observer, self.plan, self.slopes = task.band, None, np.full(task.horizon, 0.4), None
        steps, nx = task.horizon, dynamics.n_states
        model = self.model = gp.Model(env=gp.Env(params={"OutputFlag": 0, "Threads": 1, "MIPGap": gap}))
        on, starts = model.addMVar(steps, vtype="B"), model.addMVar(steps, ub=1)
        x, slack = model.addMVar((steps, nx), lb=-np.inf), model.addMVar(steps, obj=task.violation)
        self.on, self.x = on, x
        self.motion = model.addConstr(x == 0)
        outputs = x @ dynamics.readout[0]
        self.floor, self.ceiling = (
            model.addConstr(outputs + slack >= 0),
            model.addConstr(outputs - slack <= 0),
        )
        self.first = model.addConstr(on[0] - starts[0] <= 0)
        model.addConstr(on[1:] - on[:-1] <= starts[1:])
        model.addConstr((np.tri(steps) - np.tri(steps, k=-min_run)) @ starts <= on)
        model.update()

    def linearised(self, state, drift, weather):
        """The slopes in (x, on) and the offsets along the last plan, by differences of the model."""
        dynamics, nx, points = self.dynamics, self.dynamics.n_states, []
        for on, forecast in zip(self.plan, weather, strict=True):
            points.append(np.append(state, on))
            if dynamics.model.hidden:
                state = dynamics.advance(state, np.array([on * self.power]), forecast) + drift
        points = np.array(points)
        near = points[:, None] + 1e-4 * np.eye(nx + 2, nx + 1, -1)
        forecasts = weather[:, None].repeat(nx + 2, axis=1)
        later = dynamics.advance(near[..., :nx], near[..., nx:] * self.power, forecasts) + drift
        slopes = (later[:, 1:] - later[:, :1]).swapaxes(1, 2) / 1e-4
        return slopes, later[:, 0] - (slopes @ points[..., None])[..., 0]

    def __call__(self, view):
        if self.observer is None:
            past = np.array(view.inputs), np.array(view.outputs), view.past_weather
            self.observer = Observer.after(self.dynamics, *past, offset_gain=0.1)
        else:
            self.observer = self.observer.next(view.inputs[-1], self.weather, view.outputs[-1])
        state, (drift, shift), self.weather = (
            self.observer.state,
            self.observer.corrections(),
            view.weather[0],
        )
        slopes, offsets = self.linearised(state, drift, view.weather)
        if self.slopes is None or self.dynamics.model.hidden:
            self.slopes, rows, x, on = slopes, self.motion.tolist(), self.x.tolist(), self.on.tolist()
            for t, table in enumerate(slopes.tolist()):
                for row, own in zip(rows[t], table, strict=True):
                    for variable, slope in zip([*x[t - 1], on[t]], own, strict=True):
                        if t or variable is on[t]:
                            self.model.chgCoeff(row, variable, -slope)
        offsets[0] += slopes[0, :, :-1] @ state
        level, age = (self.dynamics.baseline + shift)[0], steps_on(view.inputs, self.power)
        self.motion.RHS, self.floor.RHS, self.ceiling.RHS = (
            offsets,
            self.band[0] - level,
            self.band[1] - level,
        )
        self.first.RHS, self.on.Obj = float(age > 0), self.power * view.prices[:, 0]
        self.on.LB = 1.0 * (np.arange(len(self.plan)) < (age and self.min_run - age))
        self.on.Start = np.append(self.plan[:-1].round(), gp.GRB.UNDEFINED)
        self.model.optimize()
        plan = self.on.X.round()
        self.plan = np.append(plan[1:], plan[-1])
        return [self.power * plan[0]]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=5)
    parser.add_argument("--min-run", type=int, default=4, help="in half hours")
    parser.add_argument("--steps", type=int, default=240)
    parser.add_argument("--forms", nargs="+", default=["linear", "fitted"], choices=["linear", "fitted"])
    parser.add_argument("--gaps", type=float, nargs="*", default=[1e-4], help="Gurobi's; 1e-4 is its own")
    parser.add_argument("--fits", type=Path, help="a folder that keeps the fitted dynamics")
    parser.add_argument("--cpu", action="store_true", help="count CPU time, on a machine that is not idle")
    arguments = parser.parse_args()
    clock, min_run = time.thread_time if arguments.cpu else time.perf_counter, arguments.min_run
    plant = plants.heat_pump()
    plant = replace(plant, task=replace(plant.task, set_points=np.zeros((arguments.steps, 1))))
    fitted = fit(plant, "heat_pump", arguments.seed, arguments.fits)
    on_off = {"levels": [0, plant.bounds[1]], "min_run": min_run}
    for form in arguments.forms:
        dynamics = fitted if form == "fitted" else fitted.linear or fitted
        warm_up = replace(plant, task=replace(plant.task, set_points=np.zeros((4, 1))))
        run(warm_up, default_controller(plant, dynamics, **on_off), clock)  # loads the kernels
        controllers = {
            "cvxnn": default_controller(plant, dynamics, **on_off),
            **{f"Gurobi, gap {gap:g}": Gurobi(plant, dynamics, min_run, gap) for gap in arguments.gaps},
            "rounding": rounded(plant, dynamics, min_run),
            "continuous": default_controller(plant, dynamics),
        }
        print(f"The {form} model: {dynamics.n_states} states, {sum(dynamics.model.hidden)} units")
        for name, controller in controllers.items():
            cost, ms = run(plant, controller, clock, skip=0)
            print(
                f"  {name:20} cost {cost:6.2f}; ms a step: median {np.median(ms):7.1f}, mean "
                f"{ms.mean():7.1f}, "
                f"worst {ms.max():7.1f}",
                flush=True,
            )


if __name__ == "__main__":
    main()
