"""Time every public feature through Python and the command line, and write the last part of
docs/benchmarks.md."""

# Only the standard library is imported here: a child's peak memory starts from this process's.
import argparse
import json
import os
import platform
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
# cvxnn is found first, since it may be another checkout's than these benchmarks.
_CHILD = (
    f"import sys, cvxnn; sys.path.insert(0, {str(ROOT)!r}); import benchmarks.timings.case as c; c.main()"
)
_HEADING = "## Every feature, timed\n"
_PAGE = """
`python -m benchmarks.timings` writes this part, in about {minutes} minutes on {machine}.
Name features to time only those; `--checkout` times another copy of cvxnn, and `--json` keeps the figures.

- Inputs are simulated, from a seed that no other benchmark uses. Each case has its own processes.
- **First** includes the imports, and loading the model and the cached kernels. **Repeated** is the median of
  the later calls; a call of over 7 s is not repeated. **Command** is the whole process, with reading and
  writing files. Memory is the process's peak.
- **Empty cache** is the very first run, with nothing compiled: of the command, or else of the Python call.
  Rows without it compile nothing, or mostly share the kernels of a row that has it.
- **Peer** is the repeated call of the fastest installed peer, and how many times as long it takes. The LP
  peers stay warm between solves, and their values must agree with cvxnn's. They and Gurobi's search have one
  thread, and so has cvxnn there. The free Gurobi takes only small problems; its search stops at 5 s.
- Some peers do less. `loadtxt` and pandas look for no titles, totals or decimal commas, `KMeans` makes hard
  clusters from one start, and normflows runs only its inverse iteration, in float32. The times of
  `KMeans` and normflows vary severalfold between runs, and those of cvxnn on two torch threads twofold.

| Feature | Size | First | Repeated | MB | Command | MB | Empty cache | Peer |
|---|---|--:|--:|--:|--:|--:|--:|---|
"""


class Runner:
    """Starts the timed processes in a scratch folder, which also holds their numba cache."""

    def __init__(self, scratch, checkout, cache):
        self.scratch, self.cache = scratch, cache or scratch / "cache"
        paths = [checkout, *os.environ.get("PYTHONPATH", "").split(os.pathsep), ROOT]
        self.path = os.pathsep.join(os.path.abspath(path) for path in paths if path)

    def run(self, arguments, folder="", cache=None):
        """The output, seconds and peak MB of one Python process."""
        environment = os.environ | {"PYTHONPATH": self.path, "NUMBA_CACHE_DIR": str(cache or self.cache)}
        environment["CVXNN_COMPILE_AT_ONCE"] = "0" if cache else "1"  # an empty cache is met as by a user
        with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
            began = time.perf_counter()
            with subprocess.Popen(
                [sys.executable, *arguments],
                cwd=self.scratch / folder,
                env=environment,
                stdout=output,
                stderr=errors,
            ) as process:
                _, status, usage = os.wait4(process.pid, 0)
            seconds = time.perf_counter() - began
            output.seek(0)
            errors.seek(0)
            if status:
                raise RuntimeError(errors.read()[-2000:])
            return output.read(), seconds, usage.ru_maxrss / 1024

    def child(self, arguments, *where):
        return json.loads(self.run(["-c", _CHILD, *arguments], *where)[0].splitlines()[-1])

    def warm(self, job):
        """The job's result, from a second run if the first had to compile."""
        kernels, result = set(self.cache.rglob("*.nbc")), job()
        return result if kernels == set(self.cache.rglob("*.nbc")) else job()

    def time(self, case, cold):
        folder, figures = f"{case['name']}-{case['n']}", {}

        def in_python(cache=None):
            return self.child(["measure", case["name"], str(case["n"])], folder, cache)

        def by_command(cache=None):
            _, seconds, mb = self.run(["-m", "cvxnn", *shlex.split(case["command"])], folder, cache)
            return {"command_seconds": seconds, "command_mb": mb}

        if cold and case["compiles"]:
            empty = self.scratch / f"cache-{folder}"
            empty.mkdir()
            run = by_command(empty)["command_seconds"] if case["command"] else in_python(empty)["first"]
            figures["empty_cache"] = run
            shutil.copytree(empty, self.cache, dirs_exist_ok=True)
        if case["in_python"]:
            figures |= self.warm(in_python)
        if case["command"]:
            figures |= self.warm(by_command)
        return figures


def _duration(seconds):
    if seconds is None:
        return ""
    number, unit = (seconds, "s") if seconds >= 0.0995 else (1000 * seconds, "ms")
    return f"{number:.{0 if number >= 9.95 else 1 if number >= 0.995 else 2}f} {unit}"


def _row(case):
    peer = ""
    if case.get("peers"):
        name, seconds = min(case["peers"].items(), key=lambda item: item[1])
        ratio = seconds / (case["repeated"] or case["first"])
        peer = f"{name} {_duration(seconds)}, {ratio:.{0 if ratio >= 10 else 1}f}×"
    cells = [
        _duration(case.get(key)) if not key.endswith("mb") else f"{case[key]:.0f}" if key in case else ""
        for key in ("first", "repeated", "mb", "command_seconds", "command_mb", "empty_cache")
    ]
    return (
        "| " + " | ".join([case["title"], case["size"], *cells, "failed" * ("error" in case) or peer]) + " |"
    )


def _machine():
    processor = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return (
        f"{len(os.sched_getaffinity(0))} cores ({processor[1] if processor else platform.machine()}, Linux, "
        f"Python {'.'.join(platform.python_version_tuple()[:2])})"
    )


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.timings", description=__doc__)
    parser.add_argument("features", nargs="*", metavar="FEATURE", help="such as read, solve or flow_fit")
    parser.add_argument("--checkout", type=Path, help="the folder that holds the cvxnn to time")
    parser.add_argument(
        "--out", type=Path, help="the page to write (default: docs/benchmarks.md, for a whole run)"
    )
    parser.add_argument("--json", type=Path, help="where to keep the figures")
    parser.add_argument("--cache", type=Path, help="a numba cache to reuse; skips the runs with an empty one")
    arguments, began = parser.parse_args(), time.perf_counter()
    with tempfile.TemporaryDirectory() as scratch:
        runner = Runner(Path(scratch), arguments.checkout, arguments.cache and arguments.cache.resolve())
        try:
            listing = runner.child(["prepare", *arguments.features])
        except RuntimeError as error:
            sys.exit(str(error))
        print(f"Timing {listing['package']}", file=sys.stderr)
        for case in listing["cases"]:
            try:
                case |= runner.time(case, cold=not arguments.cache)
            except RuntimeError as error:
                case["error"] = str(error)
                print(error, file=sys.stderr)
            case["elapsed"] = time.perf_counter() - began
            print(_row(case), flush=True)
    cases = listing["cases"]
    if arguments.json:
        arguments.json.write_text(json.dumps(cases, indent=1) + "\n")
    failed = any("error" in case for case in cases)
    whole = not (arguments.features or arguments.checkout or arguments.cache or failed)
    if out := arguments.out or (
        whole and Path(listing["package"]).parent == ROOT and ROOT / "docs/benchmarks.md"
    ):
        page = _PAGE.format(minutes=round((time.perf_counter() - began) / 60), machine=_machine())
        before = out.read_text(encoding="utf-8").partition(_HEADING)[0] if out.exists() else ""
        out.write_text(
            before + _HEADING + page + "".join(_row(case) + "\n" for case in cases), encoding="utf-8"
        )
    return int(failed)


if __name__ == "__main__":
    raise SystemExit(main())
