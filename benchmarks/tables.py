"""Time and peak memory for reading and writing simulated tables: python -m benchmarks.tables [--rows N]."""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

_PROGRAM = """
import resource, time
start = time.perf_counter()
from cvxnn.tables import read_table, write_table
{before}
{timed}
print(f"{{time.perf_counter() - start:6.2f}} s {{resource.getrusage(0).ru_maxrss / 1024:6.0f}} MB")
"""
_NAMES = [f"x{i}" for i in range(20)]


def simulate(folder: Path, rows: int) -> None:
    """Write a log of 20 columns in several forms."""
    values = np.random.default_rng(0).normal(100, 30, size=(min(rows, 10_000), 20)).round(4)
    block = [",".join(map(repr, row)) + "\n" for row in values.tolist()]
    header = ",".join(_NAMES) + "\n"
    (folder / "small.csv").write_text(header + "".join(block[:100]))
    with (
        open(folder / "plain.csv", "w") as plain,
        open(folder / "commas.csv", "w") as commas,
        open(folder / "dated.csv", "w") as dated,
    ):
        plain.write(header)
        commas.write(header.replace(",", ";"))
        dated.write("time," + header)
        for start in range(0, rows, len(block)):
            text = "".join(block[: rows - start])
            plain.write(text)
            commas.write(text.replace(",", ";").replace(".", ","))
            stamps = (np.datetime64("2024-01-01T00:00:00") + 60 * (start + np.arange(len(block)))).astype(str)
            for i, line in enumerate(block[: rows - start]):
                dated.write(f"{stamps[i]},{line[line.index(',') :] if i % 100 == 0 else line}")


def main() -> None:
    """Run each case in a process of its own, imports included."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--only", nargs="+", default=[], help="words from the cases to run")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        simulate(folder, arguments.rows)
        read = {
            stem: f"table = read_table({str(folder / f'{stem}.csv')!r}, {_NAMES}{extra})"
            for stem, extra in [("small", ""), ("plain", ""), ("commas", ""), ("dated", ", time='time'")]
        }
        write = f"write_table({str(folder / 'out.csv')!r}, {{'y': table.values[:, 0] / 3}}, beside=table)"
        book = str(folder / "book.xlsx")
        columns = f"import numpy; v = numpy.random.default_rng(0).normal(size=(20, {arguments.rows // 50}))"
        restart = "; start = time.perf_counter()"
        cases = {
            "small (100 rows)": ("", read["small"]),
            "plain": ("", read["plain"]),
            "decimal commas": ("", read["commas"]),
            "dates and gaps": ("", read["dated"]),
            "write beside": (read["plain"] + restart, write),
            "xlsx write, 1/50": (columns, f"write_table({book!r}, dict(zip({_NAMES}, v)))"),
            "xlsx read, 1/50": ("", f"read_table({book!r}, {_NAMES})"),
        }
        for label, (before, timed) in cases.items():
            if not arguments.only or any(word in label for word in arguments.only):
                print(f"{label:18}", end="", flush=True)
                subprocess.run(
                    [sys.executable, "-c", _PROGRAM.format(before=before, timed=timed)], check=True
                )


if __name__ == "__main__":
    main()
