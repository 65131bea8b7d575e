"""Closed loops on the simulated building and on tclab's model, beside linear MPC, PI and an MLP."""

import argparse
import contextlib
import io
import itertools
import random

import numpy as np
import torch

from cvxnn import control
from cvxnn.control.building import thermostat
from cvxnn.nn.descent import descend
from cvxnn.nn.training import train

LAGS = 4


class MLP(torch.nn.Module):
    """An unconstrained network of the last rows, beside a linear path, trained on multi-step error."""

    def __init__(self, drives, outputs, ahead=16):
        super().__init__()
        torch.manual_seed(0)
        rows, self.ny = torch.tensor(np.hstack((drives, outputs)), dtype=torch.float32), outputs.shape[1]
        self.mean, self.spread, width = rows.mean(0), rows.std(0), LAGS * rows.shape[1]
        self.direct = torch.nn.Linear(width, self.ny)
        self.deep = torch.nn.Sequential(
            torch.nn.Linear(width, 64), torch.nn.Tanh(), torch.nn.Linear(64, self.ny)
        )
        windows = rows.unfold(0, LAGS + ahead, 1).transpose(1, 2)
        early, late = windows[: len(windows) * 3 // 4], windows[len(windows) * 3 // 4 :]

        def loss(part):
            found = self(
                part[:, : LAGS - 1], part[:, LAGS - 1, -self.ny :], part[:, LAGS - 1 : -1, : -self.ny]
            )
            return ((found - part[:, LAGS:, -self.ny :]) / self.spread[-self.ny :]).square().mean((1, 2))

        train(
            self,
            lambda i: loss(early[i]).mean(),
            len(early),
            held_out_loss=lambda: loss(late),
            steps=1500,
            batch_size=64,
        )
        self.requires_grad_(False)
        self.recent, self.offset, self.expected = rows[None, 1 - LAGS :], 0, None

    def forward(self, past, now, drives):
        ny, found = self.ny, []
        past, now = ((past - self.mean) / self.spread).flatten(1), (now - self.mean[-ny:]) / self.spread[-ny:]
        for drive in ((drives - self.mean[:-ny]) / self.spread[:-ny]).unbind(1):
            joined = torch.cat((past, drive, now), 1)
            now, past = now + 0.1 * (self.direct(joined) + self.deep(joined)), joined[:, len(self.mean) :]
            found.append(now)
        return torch.stack(found, 1) * self.spread[-ny:] + self.mean[-ny:]

    def policy(self, goal, move_weight=0.0, violation_cost=0.0, steps=40):
        """Gradient descent on the controller's own cost, from the shifted plan, with an offset correction."""
        plans = torch.tensor((goal.lower + goal.upper)[None] / 2, dtype=torch.float32)

        def tensor(array):
            return torch.tensor(array, dtype=torch.float32)

        def decide(measured, forecast, terms):
            nonlocal plans
            now, weather, last = (
                tensor(measured)[None],
                tensor(forecast)[None],
                self.recent[:, -1:, : plans.shape[2]],
            )
            if self.expected is not None:
                self.offset += 0.1 * (now - self.expected - self.offset)

            def cost(u):
                y = self(self.recent, now, torch.cat((u, weather), 2)) + self.offset
                total = (u * tensor(terms.input_cost)).sum() + (
                    move_weight * u.diff(dim=1, prepend=last) ** 2
                ).sum()
                if np.isfinite(terms.set_points).all():
                    return (total + (y - tensor(terms.set_points)).square().sum())[None]
                return (total + (violation_cost * (tensor(terms.soft_lower) - y).relu()).sum())[None]

            start = torch.cat((plans[:, 1:], plans[:, -1:]), 1)
            runs = descend(
                cost,
                goal.lower,
                goal.upper,
                starts=start,
                steps=steps,
                rates=(0.05, 0.005),
                dtype=torch.float32,
            )
            plans = tensor(runs.points)
            drive = torch.cat((plans, weather), 2)[:, :1]
            self.expected = self(self.recent, now, drive)[:, 0]
            self.recent = torch.cat((self.recent[:, 1:], torch.cat((drive, now[None]), 2)), 1)
            return plans[0, 0].numpy()

        return decide


def show(name, loop):
    print(f"{name}: energy {loop.inputs.sum():.1f}. {loop}", flush=True)


def building(days=4):
    plant = control.Building(seed=5)
    log, weather = plant.log(), plant.weather(48 * (days + 1))
    dynamics = control.fit_dynamics(
        {"power": log["power"]}, {"room": log["room"]}, {name: log[name] for name in weather}
    )
    mpc, linear = (
        control.MPC(one, 48, plant.input_bounds, soft_limits=(17, None), violation_cost=2)
        for one in (dynamics, dynamics.linear or dynamics)
    )
    mpc.step(measured=20, disturbances=weather)
    print(dynamics)
    show("cvxnn", plant.heat(mpc, weather, days, log))
    show("linear MPC", plant.heat(linear, weather, days, log))
    tunings = itertools.product((1, 2, 4, 8), (0.05, 0.2, 0.5), (2, 4, 8, 12))
    loops = [plant.heat(mpc, weather, days, log, thermostat(*tuning)) for tuning in tunings]
    show("PI, best of 48 on this run", min(loops, key=lambda loop: loop.cost + 2 * loop.violations.sum()))
    mlp = MLP(np.column_stack([log[name] for name in ("power", *weather)]), log["room"][:, None])
    show("MLP", plant.heat(mpc, weather, days, log, mlp.policy(mpc.goal, violation_cost=2)))


def laboratory(seconds=10, steps=240):
    from tclab import TCLabModel

    inputs = np.random.default_rng(0).uniform(0, 100, (30, 2)).repeat(20, axis=0)

    def after_experiment():
        random.seed(0)
        with contextlib.redirect_stdout(io.StringIO()):
            lab, clock = TCLabModel(synced=False), itertools.count(seconds, seconds)
        lab.tlast = 0

        def plant(heaters):
            lab.Q1(heaters[0]), lab.Q2(heaters[1]), lab.update(next(clock))
            return [lab.T1, lab.T2]

        return plant, np.array([[lab.T1, lab.T2], *map(plant, inputs)])

    outputs, aims = (
        after_experiment()[1],
        np.array([[50, 38], [60, 45], [42, 42], [55, 35.0]]).repeat(steps // 4, axis=0),
    )
    dynamics = control.fit_dynamics(inputs, outputs[:-1])
    mpc, linear = (
        control.MPC(one, 24, (0, 100), set_points=aims[0], move_weight=0.002)
        for one in (dynamics, dynamics.linear or dynamics)
    )

    def run(controller, policy=None):
        past = {"past_inputs": inputs[-50:], "past_outputs": outputs[-51:-1]}
        return control.run_closed_loop(
            controller, after_experiment()[0], steps, outputs[-1], policy=policy, set_points=aims, **past
        )

    def pi(gain, reset, early):
        integral = inputs[-1].copy()

        def decide(measured, _, terms):
            miss = terms.set_points[early] - measured
            integral[:] += reset * miss * (abs(integral + gain * miss - 50) < 50)
            return integral + gain * miss

        return decide

    print(dynamics)
    show("cvxnn", run(mpc))
    show("linear MPC", run(linear))
    loops = [run(mpc, pi(*tuning)) for tuning in itertools.product((5, 10, 20), (0.3, 1), (0, 5, 9))]
    show("PI, best of 18 on this run", min(loops, key=lambda loop: ((loop.outputs - aims) ** 2).sum()))
    show("MLP", run(mpc, MLP(inputs, outputs[:-1]).policy(mpc.goal, move_weight=0.002)))


def endurance(steps=10_000):
    """Noisy measurements, and every 200 steps a room that is suddenly 10 to 1,000 K off."""
    import resource

    plant, rng, marks = control.Building(seed=6, noise=0.1), np.random.default_rng(0), []
    log, weather = plant.log(), plant.weather(steps + 24)
    dynamics = control.fit_dynamics(
        {"power": log["power"]},
        {"room": log["room"]},
        {name: log[name] for name in weather},
        curvature="concave",
    )

    def shaken(inputs, disturbances):
        if plant.steps % 200 == 0:
            plant.air += rng.choice([-1, 1]) * 10 ** rng.uniform(1, 3)
            marks.append(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024)
        return plant(inputs, disturbances)

    mpc = control.MPC(dynamics, 24, plant.input_bounds, rate_limits=2, violation_cost=2)
    loop = control.run_closed_loop(
        mpc,
        shaken,
        steps,
        plant.measure(),
        weather,
        input_cost=plant.prices(steps),
        soft_limits=(plant.comfort(steps), None),
    )
    first, last = 1e3 * np.median(loop.seconds.reshape(10, -1), axis=1)[[0, -1]]
    print(
        f"{loop}\nMedian of the first and last tenth: {first:.2f}, {last:.2f} ms; peak memory "
        f"{marks[4]:.1f}, {marks[-1]:.1f} MB."
    )


if __name__ == "__main__":
    parts = {part.__name__: part for part in (building, laboratory, endurance)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=list(parts), default=list(parts))
    torch.set_num_threads(1)
    for name in parser.parse_args().parts:
        parts[name]()
