"""What margins add to a solve, beside a warm HiGHS that is handed the same LP with its margins already known.

python -m benchmarks.advice.speed
"""

import tempfile
import time
from pathlib import Path

import highspy
import numpy as np

import cvxnn
from benchmarks.advice.plants import Compressors


def main():
    plant, random = Compressors(), np.random.default_rng(0)
    model = cvxnn.fit(*plant.log("randomised", 2000, random))
    context, costs = np.array([2.6, 25.0]), random.normal(0, 10, (500, 4))
    contexts, current = plant.draw_contexts(2000, random, 0.05), plant.rule(context[None])
    for confidence in (None, 0.95):
        limit = cvxnn.Limit("y2", at_most=plant.caps[0], confidence=confidence)
        problem = cvxnn.Problem(model, objective="y1", limits=limit)
        problem.minimize(context)
        jobs = {
            "new cost": (len(costs), lambda p=problem: [p.minimize(context, cost) for cost in costs]),
            "new context": (len(contexts), lambda p=problem: [p.minimize(row) for row in contexts]),
            "batch": (len(contexts), lambda p=problem: p.minimize_batch(contexts, threads=1)),
            "advise": (len(contexts), lambda p=problem: p.advise(contexts, current=current, threads=1)),
        }
        for name, (count, job) in jobs.items():
            print(f"confidence {confidence}, {name}: {milliseconds(job) / count:.3f} ms a row")

    highs = highspy.Highs()
    highs.silent()
    with tempfile.TemporaryDirectory() as folder:
        names = problem.export(path := Path(folder, "problem.lp"), context)
        highs.readModel(str(path))
    highs.run()
    columns = np.array([highs.getColByName(name)[1] for name in names.values()], np.int32)
    base = np.array(highs.getLp().col_cost_)[columns]

    def peer():
        for cost in costs:
            highs.changeColsCost(len(columns), columns, base + cost)
            highs.run()

    print(f"highspy, new cost: {milliseconds(peer) / len(costs):.3f} ms a row")


def milliseconds(job):
    start = time.process_time()
    job()
    return 1000 * (time.process_time() - start)


if __name__ == "__main__":
    main()
