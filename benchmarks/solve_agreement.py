"""Do the native methods and HiGHS or Clarabel agree on random problems, and is every "optimal" true?

python -m benchmarks.solve_agreement [--count 1000] [--first-seed 10000]
"""

import argparse
from collections import Counter
from dataclasses import replace

import numpy as np

import cvxnn
from tests.reference.random_problems import random_problem


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=1000)
    parser.add_argument("--first-seed", type=int, default=10_000)
    arguments = parser.parse_args()
    counts, worst = Counter(), 0.0
    for seed in range(arguments.first_seed, arguments.first_seed + arguments.count):
        model, options, cost, spread = random_problem(seed)
        problem = cvxnn.Problem(model, **options)
        fast = problem.minimize(linear_cost=cost)
        general = problem.minimize(
            linear_cost=cost, solver="CLARABEL" if "quadratic_cost" in options else "HIGHS"
        )
        difference = (fast.value - general.value) / spread
        worst = np.maximum(worst, abs(difference))
        counts[f"fast route: {fast.status}"] += 1
        counts[f"general solver: {general.status}"] += 1
        counts["handed over"] += fast.solver != "native"
        counts["false optimal"] += (fast.status == "optimal" and difference > 1e-7) or (
            general.status == "optimal" and difference < -1e-7
        )
        counts["false claims accepted"] += bool(cvxnn.check(replace(fast, value=fast.value - 1e-5 * spread)))
    for name, count in counts.items():
        print(f"{name}: {count}")
    print(f"worst difference, relative to the output's spread: {worst:.1e}")


if __name__ == "__main__":
    main()
