"""Time and peak memory for reading and writing simulated tables: python -m benchmarks.tables [--rows N]."""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

_PROGRAM = """
import time
start = time.{clock}()
import pandas
from cvxnn.tables import read_log, read_table, write_table
imports = time.{clock}() - start
{before}
times = []
for _ in range({runs}):
    table, start = None, time.{clock}()
    table = {timed}
    times.append(time.{clock}() - start)
peak = int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]) / 1024
print(f"{{imports:7.2f}} {{times[0]:7.2f}} {{times[-1]:7.2f}} {{peak:7.0f}}")
"""
_NAMES = [f"x{i}" for i in range(20)]


def simulate(folder: Path, rows: int) -> None:
    """Write a log of 20 columns in several forms."""
    values = np.random.default_rng(0).normal(100, 30, size=(min(rows, 10_000), 20)).round(4)
    block = [",".join(map(repr, row)) + "\n" for row in values.tolist()]
    lines, header = [block[i % len(block)] for i in range(rows)], ",".join(_NAMES) + "\n"
    stamps = (np.datetime64("2024-01-01T00:00:00") + 60 * np.arange(rows)).astype(str).tolist()
    (folder / "small.csv").write_text(header + "".join(lines[:100]))
    (folder / "plain.csv").write_text(text := header + "".join(lines))
    (folder / "commas.csv").write_text(text.replace(",", ";").replace(".", ","))
    (folder / "dated.csv").write_text("time," + header + "".join(map("{},{}".format, stamps, lines)))
    readings = (f"x{i % 20},{stamps[i // 20]},{i % 997 / 8}\n" for i in range(rows))
    (folder / "long.csv").write_text("tag,time,value\n" + "".join(readings))
    pd.DataFrame(np.resize(values, (rows, 20)), columns=_NAMES).to_parquet(folder / "plain.parquet")


def main() -> None:
    """Run each case in a process of its own."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--only", nargs="+", default=[], help="words from the cases to run")
    parser.add_argument("--cpu", action="store_true", help="measure the process's CPU time, not the clock")
    arguments = parser.parse_args()
    plain = f"read_table('plain.csv', {_NAMES})"
    columns = f"import numpy; v = numpy.random.default_rng(0).normal(size=(20, {arguments.rows // 50}))"
    cases = {  # what runs before, what is timed, and how often
        "small (100 rows)": ("", f"read_table('small.csv', {_NAMES})", 2),
        "plain": ("", plain, 2),
        "plain, pandas alone": ("", "pandas.read_csv('plain.csv')", 2),
        "dates": ("", f"read_log('dated.csv', {_NAMES})", 2),
        "dates, pandas alone": ("", "pandas.read_csv('dated.csv', parse_dates=['time'])", 2),
        "decimal commas": ("", f"read_table('commas.csv', {_NAMES})", 2),
        "parquet": ("", f"read_table('plain.parquet', {_NAMES})", 2),
        "long": ("", f"read_log('long.csv', {_NAMES})", 2),
        "write beside": (f"t = {plain}", "write_table('out.csv', {'y': t.values[:, 0] / 3}, beside=t)", 1),
        "xlsx write, 1/50": (columns, f"write_table('book.xlsx', dict(zip({_NAMES}, v)))", 1),
        "xlsx read, 1/50": ("", f"read_table('book.xlsx', {_NAMES})", 1),
    }
    clock = "process_time" if arguments.cpu else "perf_counter"
    with tempfile.TemporaryDirectory() as folder:
        simulate(Path(folder), arguments.rows)
        print(f"{'seconds':20}imports   first    last      MB")
        for label, (before, timed, runs) in cases.items():
            if not arguments.only or any(word in label for word in arguments.only):
                print(f"{label:20}", end="", flush=True)
                before = f"import os; os.chdir({folder!r}); {before}"
                program = _PROGRAM.format(before=before, timed=timed, runs=runs, clock=clock)
                subprocess.run([sys.executable, "-c", program], check=True)


if __name__ == "__main__":
    main()
