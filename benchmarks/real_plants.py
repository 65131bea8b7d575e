"""The main job on the chiller and concrete files, through Python and as whole processes.

python -m benchmarks.real_plants --data DIR
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import cvxnn
from cvxnn.tables import read_table

CHILLER_INPUTS = ["Chilled Water Rate (L/sec)", "Cooling Water Temperature (C)"]
CHILLER_CONTEXT = ["Building Load (RT)", "Outside Temperature (F)", "Dew Point (F)", "Humidity (%)"]
CONCRETE_INPUTS = [
    "Cement",
    "BlastFurnaceSlag",
    "FlyAsh",
    "Water",
    "Superplasticizer",
    "CoarseAggregate",
    "FineAggregate",
]


def command(label, *arguments, repeats=1, show=False):
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        call = [sys.executable, "-m", "cvxnn", *map(str, arguments)]
        done = subprocess.run(call, capture_output=True, text=True, check=True)
        times.append(time.perf_counter() - start)
    print(f"{label}: {np.median(times):.2f} s\n" + (done.stderr + done.stdout) * show, end="", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    data = parser.parse_args().data
    log = data / "chiller_singapore.csv"
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        chiller, concrete = folder / "chiller", folder / "concrete"
        columns = [
            "--target",
            "Chiller Energy Consumption (kWh)",
            "--inputs",
            *CHILLER_INPUTS,
            "--context",
            *CHILLER_CONTEXT,
        ]
        command("fit the chiller", "fit", log, *columns, "--out", chiller, show=True)
        columns = [
            "--target",
            "ConcreteCompressiveStrength",
            "--inputs",
            *CONCRETE_INPUTS,
            "--context",
            "Age",
        ]
        command(
            "fit concrete",
            "fit",
            data / "concrete.csv",
            *columns,
            "--curvature",
            "concave",
            "--out",
            concrete,
        )

        model, table = cvxnn.load(chiller), read_table(log, CHILLER_INPUTS + CHILLER_CONTEXT)
        logged, contexts = np.hsplit(table.values, [2])
        problem = cvxnn.Problem(model)
        problem.minimize(contexts[0])
        for threads in (1, 2):
            times = []
            for _ in range(5):
                start = time.perf_counter()
                results = problem.minimize_batch(contexts, threads=threads)
                times.append(time.perf_counter() - start)
            print(f"batch of {len(results):,} on {threads} threads: {np.median(times):.3f} s")
        advice = results.advise(logged)
        optimal = results.statuses.count("optimal")
        print(
            f"optimal: {optimal:,}; worst gap {max(result.gap for result in results):.1e}. {advice.summary}"
        )

        command("solve the whole log", "solve", chiller, "--contexts", log, "--out", folder / "best.csv")
        command("solve concrete", "solve", concrete, "--maximize", "--set", "Age=28", repeats=5, show=True)


if __name__ == "__main__":
    main()
