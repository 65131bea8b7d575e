"""What advice delivers on simulated plants, beside a quadratic surface and a Gaussian process.

    python -m benchmarks.advice randomised | passive | explore | unlogged [--seeds 3] [--plants Grid Pumps]

Grid, WindFarm and Pumps need the `bench` extra. A share is of the saving that the true optimum would give.
"""

import argparse
from collections import defaultdict
from pathlib import Path

import numpy as np

import cvxnn
from benchmarks.advice import peers, plants, simulators
from cvxnn.advice import measure, schedule

PLANTS = {
    plant.__name__: plant
    for plant in (
        simulators.Grid,
        simulators.Pumps,
        simulators.WindFarm,
        plants.Furnace,
        plants.Compressors,
        plants.Exchanger,
        plants.Reactor,
    )
}
CONTEXTS = 30
ROUNDS, TRIALS = 5, 60


class Judge:
    """Fresh contexts of one plant, with today's cost and the least possible."""

    def __init__(self, name, cache):
        self.name, self.plant, self.cache = name, PLANTS[name](), cache
        self.contexts = self.plant.draw_contexts(CONTEXTS, np.random.default_rng(1), inset=0.05)
        self.current = self.plant.rule(self.contexts)
        self.today = self.plant.outputs(self.current, self.contexts)[:, 0]
        least = self.kept("optima", lambda: np.array([self.plant.least_cost(c) for c in self.contexts]))
        self.possible = (self.today - least).sum()

    def kept(self, key, compute):
        """An array that is slow to compute, and does not depend on cvxnn's fit."""
        if self.cache is None:
            return compute()
        if not (path := self.cache / f"{self.name} {key}.npy").exists():
            np.save(path, compute())
        return np.load(path)

    def problem(self, X, Y, C, seed):
        """What a user would write: a default fit, the equipment's bounds, and the limits."""
        model, plant = cvxnn.fit(X, Y, C, seed=seed), self.plant
        cost, *others = model.output_names
        limits = [cvxnn.Limit(name, at_most=cap) for name, cap in zip(others, plant.caps, strict=True)]
        return cvxnn.Problem(model, (plant.lower, plant.upper), objective=cost, limits=limits)

    def delivered(self, points):
        """Each row's true saving, and whether it breaks a limit. A row of NaN keeps today's settings."""
        outputs = self.plant.outputs(np.where(np.isnan(points), self.current, points), self.contexts)
        return self.today - outputs[:, 0], (outputs[:, 1:] > self.plant.caps).any(axis=1)

    def figures(self, label, points):
        savings, broken = self.delivered(points)
        return {f"{label} share": savings.sum() / self.possible, f"{label} broken": broken.mean()}

    def one_log(self, kind, rows, seed, with_peers):
        log = self.plant.log(kind, rows, np.random.default_rng(seed))
        problem = self.problem(*log, seed)
        results = problem.minimize_batch(self.contexts, threads=1)
        advice = results.advise(self.current)
        savings = self.delivered(advice.points)[0]
        figures = self.figures("advice", advice.points) | {
            "promised": advice.total.expected / self.possible,
            "rows above low": (savings >= advice.low).mean(),
            "total above low": float(savings.sum() >= advice.total.low),
        }
        figures |= self.figures("optimum", results.points)
        for label, fit in peers.PEERS.items() if with_peers else ():
            key = f"{kind} {rows} {seed} {label}"
            points = self.kept(
                key, lambda fit=fit: peers.optima(fit, problem, self.plant.caps, log, self.contexts)
            )
            figures |= self.figures(label, points)
        return figures


def randomised(judge, seed, with_peers):
    for rows in (500, 5000):
        yield f"randomised, {rows:,} rows", judge.one_log("randomised", rows, seed, with_peers)


def passive(judge, seed, with_peers):
    for kind, rows in (("operators", 500), ("rule", 2000), ("placebo", 500)):
        yield f"{kind}, {rows:,} rows", judge.one_log(kind, rows, seed, with_peers and kind != "placebo")


def explore(judge, seed, _):
    """Rounds of trials from an operators' log, with a new fit after each."""
    plant, random, figures, broken = judge.plant, np.random.default_rng(seed), {}, []
    log = plant.log("operators", 500, random)
    for done in range(ROUNDS + 1):
        problem = judge.problem(*log, seed)
        advice = problem.advise(judge.contexts, current=judge.current, threads=1)
        figures[f"round {done}"] = judge.figures("", advice.points)[" share"]
        if done < ROUNDS:
            C = plant.draw_contexts(TRIALS, random)
            X = problem.explore(C, seed=seed + done)
            X = np.where(np.isnan(X), plant.rule(C), X)
            broken.append((plant.outputs(X, C)[:, 1:] > plant.caps).any(axis=1))
            log = [np.vstack(pair) for pair in zip(log, (X, plant.measure(X, C, random), C), strict=True)]
    yield f"{ROUNDS} rounds of {TRIALS} trials", figures | {"trials broken": np.mean(broken)}


def unlogged(judge, seed, _):
    """The first condition is not logged. Operators follow it, so their settings seem to cause what it
    costs."""
    plant, random = judge.plant, np.random.default_rng(seed)
    X, Y, C = plant.log("operators", 2000, random)
    problem, C = judge.problem(X, Y, C[:, 1:], seed), plant.draw_contexts(600, random)
    current, use = plant.rule(C), schedule(len(C), seed=seed)
    advice = problem.advise(C[:, 1:], current=current, threads=1)
    measured = plant.measure(np.where(use[:, None], advice.points, current), C, random)[:, 0]
    found, today = measure(measured, use, C[:, 1:]), plant.outputs(current, C)[:, 0]
    truth, promised = (today - plant.outputs(advice.points, C)[:, 0]).mean(), advice.savings.mean()
    sizes = {
        "promised": promised,
        "true": truth,
        "measured": found.saving,
        "low": found.low,
        "high": found.high,
    }
    verdicts = {"exposed": float(promised > found.high), "covered": float(found.low <= truth <= found.high)}
    yield (
        "an unlogged condition, in shares of today's cost",
        {name: size / abs(today.mean()) for name, size in sizes.items()} | verdicts,
    )


def print_table(title, by_plant):
    """Percentages: the mean over the seeds for each plant, and over all."""
    names = list(next(iter(by_plant.values()))[0])
    means = {plant: np.mean([list(run.values()) for run in runs], axis=0) for plant, runs in by_plant.items()}
    print(f"\n| {title} | {' | '.join(names)} |\n|{'---|' * (len(names) + 1)}")
    for plant, row in (means | {"Mean": np.mean(list(means.values()), axis=0)}).items():
        print(f"| {plant} | {' | '.join(f'{100 * value:.1f}' for value in row)} |")


def main():
    parts = {part.__name__: part for part in (randomised, passive, explore, unlogged)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="+", choices=parts)
    parser.add_argument("--plants", nargs="+", choices=PLANTS, default=list(PLANTS))
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--peers", action=argparse.BooleanOptionalAction, default=True)
    parser.add_argument(
        "--cache", type=Path, help="a folder that keeps the true optima and the peers' answers"
    )
    args = parser.parse_args()
    judges, tables = [Judge(name, args.cache) for name in args.plants], defaultdict(lambda: defaultdict(list))
    for part in args.parts:
        for seed in range(args.first_seed, args.first_seed + args.seeds):
            for judge in judges:
                for title, figures in parts[part](judge, seed, args.peers):
                    tables[title][judge.name].append(figures)
                    print(
                        f"{judge.name}, {title}, seed {seed}:",
                        *(f"{value:.3f}" for value in figures.values()),
                        flush=True,
                    )
    for title, by_plant in tables.items():
        print_table(title, by_plant)


if __name__ == "__main__":
    main()
