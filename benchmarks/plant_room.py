"""How near is the advice to the true best on a simulated plant room, with models fitted to its log?

python -m benchmarks.plant_room [--chillers 3] [--rows 3000] [--first-seed 10] [--seeds 1]

The chillers share a supply temperature, and each has its own size, minimum load and curves. Warmer supply
water spares them, and makes the pumps move more of it. The log has 1% meter noise, and operators who vary
the staging. The true best comes from trying every staging and pump count on the plant's own equations.
"""

import argparse
import time
from itertools import product

import numpy as np
from scipy.optimize import minimize

import cvxnn

SUPPLY, WET_BULB, PUMPS = (5.0, 10.0), (12.0, 27.0), (1, 2, 3, 4)


class PlantRoom:
    """Loads are in tons, and power in kW."""

    def __init__(self, count, rng):
        self.sizes = np.round(rng.uniform(300, 900, count), -1)
        self.least = np.round(self.sizes * rng.uniform(0.2, 0.35, count))
        self.rated = self.sizes * rng.uniform(0.52, 0.68, count)
        self.idle, self.bend, self.lift = rng.uniform((0.12, 0.3, 0.018), (0.28, 0.6, 0.03), (count, 3)).T
        self.demands = 0.2 * self.sizes.sum(), 0.85 * self.sizes.sum()

    def chillers(self, loads, supply, wet_bulb):
        share, lift = loads / self.sizes, np.asarray(wet_bulb + 4 - supply - 20)[..., None]
        part_load = self.idle + (1 - self.idle - self.bend) * share + self.bend * share**2
        return self.rated * part_load * (1 + self.lift * lift + 4e-4 * lift**2) * (loads > 0)

    def pumps(self, count, supply, demand):
        flow = demand / self.sizes.sum() * 7 / (14 - supply)
        return 0.012 * self.sizes.sum() * (0.35 * count + 2.5 * flow**2 + 6 * flow**3 / count**1.2)

    def cost(self, loads, supply, count, wet_bulb, demand):
        return self.chillers(loads, supply, wet_bulb).sum(axis=-1) + self.pumps(count, supply, demand)

    def stagings(self, demand):
        every = map(np.array, product((False, True), repeat=len(self.sizes)))
        return [on for on in every if self.least @ on <= demand <= self.sizes @ on]

    def log(self, rows, rng):
        demand, wet_bulb, supply = (rng.uniform(*ends, rows) for ends in (self.demands, WET_BULB, SUPPLY))
        loads, pumps = np.zeros((rows, len(self.sizes))), rng.choice(PUMPS, rows)
        for row in range(rows):
            while not (options := self.stagings(demand[row])):
                demand[row] = rng.uniform(*self.demands)
            on = options[rng.integers(len(options))]
            leaning, shifts = rng.normal(0, 0.15, len(on)), np.linspace(-1, 2, 3001)[:, None]
            split = (self.sizes * (shifts + leaning)).clip(self.least, self.sizes) * on
            loads[row] = split[abs(split.sum(axis=1) - demand[row]).argmin()]
        power = np.c_[self.chillers(loads, supply, wet_bulb), self.pumps(pumps, supply, demand)]
        power *= 1 + 0.01 * rng.normal(size=power.shape)
        return loads, supply, pumps, wet_bulb, demand, power

    def least_cost(self, wet_bulb, demand):
        best = np.inf
        for on, count in product(self.stagings(demand), PUMPS):
            found = minimize(
                lambda z, count=count: self.cost(z[:-1] * self.sizes, z[-1], count, wet_bulb, demand) / 100,
                np.r_[on * demand / (self.sizes @ on), 7],
                method="SLSQP",
                bounds=[*zip(on * self.least / self.sizes, 1.0 * on, strict=True), SUPPLY],
                constraints={"type": "eq", "fun": lambda z: z[:-1] @ self.sizes / demand - 1},
                options={"ftol": 1e-9},
            )
            best = min(best, 100 * found.fun) if found.success else best
        return best


def fitted_problem(log, seed):
    """What a user would write: a default fit for each machine, on the whole log."""
    loads, supply, pumps, wet_bulb, demand, power = log
    options, numbers = {"seed": seed, "progress": False}, range(loads.shape[1])
    models = [
        cvxnn.fit(
            {f"q{k}": loads[:, k], "supply": supply},
            {f"kw{k}": power[:, k]},
            {"wet_bulb": wet_bulb},
            **options,
        )
        for k in numbers
    ]
    models.append(
        cvxnn.fit(
            {"supply": supply, "pumps": pumps}, {"pump_kw": power[:, -1]}, {"demand": demand}, **options
        )
    )
    served = cvxnn.Limit({f"q{k}": 1 for k in numbers}, at_least="demand", at_most="demand")
    return cvxnn.Problem(models, objective=1, limits=served, integers="pumps")


def run(chillers, rows, seed):
    rng = np.random.default_rng(seed)
    room = PlantRoom(chillers, rng)
    problem = fitted_problem(room.log(rows, rng), seed)
    loads, supply, pumps, wet_bulb, demand, _ = room.log(60, rng)
    wet_bulb, demand = (0.98 * own + 0.02 * own.mean() for own in (wet_bulb, demand))
    kept = np.array([bool(room.stagings(own)) for own in demand])
    contexts = np.c_[wet_bulb, demand][kept]
    problem.minimize(contexts[0])
    start = time.process_time()
    results = [problem.minimize(context, threads=1) for context in contexts]
    seconds = (time.process_time() - start) / len(contexts)
    best = np.array([room.least_cost(*context) for context in contexts])
    solved = np.array([result.status == "optimal" for result in results])
    settings = [result.settings for result in results if result.status == "optimal"]
    advised = np.array([[own[f"q{k}"] for k in range(chillers)] for own in settings])
    others = ([own[name] for own in settings] for name in ("supply", "pumps"))
    true = room.cost(advised, *map(np.array, others), *contexts[solved].T)
    promised, best = np.array([result.value for result in results])[solved], best[solved]
    today = room.cost(loads, supply, pumps, wet_bulb, demand)[kept][solved]
    print(
        f"{chillers} chillers, seed {seed}: {solved.sum()} of {len(results)} optimal, {1e3 * seconds:.2f} "
        "ms each. "
        f"True cost over the true best: {true.sum() / best.sum() - 1:.2%} in all, "
        f"{(true / best).max() - 1:.2%} at "
        f"worst; the operators' {today.sum() / best.sum() - 1:.1%}. Promise over truth: "
        f"{promised.sum() / true.sum() - 1:+.2%}. Under a minimum load: "
        f"{((advised > 0) & (advised < room.least - 1e-6)).sum()}."
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in (("--chillers", 3), ("--rows", 3000), ("--first-seed", 10), ("--seeds", 1)):
        parser.add_argument(name, type=int, default=default)
    arguments = parser.parse_args()
    for seed in range(arguments.first_seed, arguments.first_seed + arguments.seeds):
        run(arguments.chillers, arguments.rows, seed)


if __name__ == "__main__":
    main()
