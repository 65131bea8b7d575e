"""One feature at one size, and what the process that times it does."""

import json
import math
import re
import statistics
import sys
import time
from contextlib import chdir, suppress
from pathlib import Path

import numpy as np

import cvxnn

SEED = 8_041  # no other benchmark or test uses it
FEATURES = {}
CALLS = 200
_LONG, _ENOUGH = 7.0, 0.4


class Case:
    """It runs in a folder of its own. `python` and each peer return a function of the call's number."""

    size, unit = None, ""  # the usual size, and its name
    command = None
    python = None
    peers = ()
    compiles = False  # whether to time it with an empty numba cache too
    tolerance = None  # how closely a peer's values must agree, if it solves the same problem

    def __init_subclass__(cls):
        if cls.__doc__:
            FEATURES[cls.__name__.lower()] = cls

    def __init__(self, n):
        self.n, self.rng = n, np.random.default_rng(SEED)
        vars(self).update({path.stem: np.load(path) for path in Path().glob("*.npy")})

    def prepare(self):
        """Write the inputs, in another process than the timed one."""

    def keep(self, **arrays):
        """Make arrays attributes of the case in the timed process."""
        for name, array in arrays.items():
            np.save(name, array)


def prepare(names):
    """Write each case's inputs, and list the cases."""
    if unknown := set(names) - set(FEATURES):
        sys.exit(f"There is no feature {', '.join(sorted(unknown))}. Choose from {', '.join(FEATURES)}.")
    cases = []
    for name in names or FEATURES:
        feature = FEATURES[name]
        for n in [feature.size, 10 * feature.size] if feature.size else [0]:
            folder = Path(f"{name}-{n}")
            folder.mkdir(exist_ok=True)
            with chdir(folder):
                case = feature(n)
                case.prepare()
            cases.append(
                {
                    "name": name,
                    "n": n,
                    "title": feature.__doc__.removesuffix("."),
                    "size": f"{n:,} {feature.unit}" if n else "",
                    "command": case.command and case.command.format(n=n),
                    "in_python": bool(feature.python),
                    "compiles": feature.compiles and n == (feature.size or 0),
                }
            )
    return {"package": str(Path(cvxnn.__file__).parent), "cases": cases}


def _repeat(build, patience=math.inf):
    """The seconds of `build` with the first call, the median of the later calls, and each call's value."""
    began = time.perf_counter()
    call = build()
    values, later = [call(0)], []
    first = time.perf_counter() - began
    while first < patience and sum(later) < _ENOUGH and len(values) < CALLS:
        began = time.perf_counter()
        values.append(call(len(values)))
        later.append(time.perf_counter() - began)
    return first, statistics.median(later) if later else None, values


def measure(name, n):
    case = FEATURES[name](int(n))
    first, repeated, values = _repeat(case.python, _LONG)
    peak = int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024
    peers = {}
    for peer in case.peers:
        with suppress(ModuleNotFoundError):
            _, peers[peer], theirs = _repeat(getattr(case, peer))
            for one, other in zip(values, theirs, strict=False) if case.tolerance else ():
                np.testing.assert_allclose(one, other, rtol=case.tolerance, atol=case.tolerance, err_msg=peer)
    return {"first": first, "repeated": repeated, "mb": peak, "peers": peers}


def main():
    from benchmarks.timings import features  # noqa: F401

    job, *arguments = sys.argv[1:]
    print("\n" + json.dumps(prepare(arguments) if job == "prepare" else measure(*arguments)))
