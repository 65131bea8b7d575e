"""The kernels' cache, their bounds checks and their plain forms."""

import importlib
import inspect
import json
import os
import pkgutil
import subprocess
import sys
from pathlib import Path

import numba
import numpy as np
import pytest

import cvxnn
from cvxnn._compiled import cache
from cvxnn._compiled.jit import lean_kernel
from tests import small_jobs

ROOT = Path(cvxnn.__file__).parents[1]


def python(*arguments, **environment):
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("NUMBA_")}
    environment = inherited | {"PYTHONPATH": str(ROOT)} | environment
    return subprocess.Popen([sys.executable, *arguments], stdout=subprocess.PIPE, text=True, env=environment)


def output(process):
    text = process.communicate()[0]
    assert process.returncode == 0
    return json.loads(text)


@pytest.fixture
def new_kernel(tmp_path, monkeypatch):
    """Makes one kernel anew, as a later process would, with its cache in `tmp_path`."""
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))

    def double(x):
        return 2 * x

    return lambda: lean_kernel(double)


def hits(kernel):
    assert kernel(21) == 42
    return sum(kernel.stats.cache_hits.values())


@pytest.mark.parametrize(
    "damage",
    [
        lambda _: b"",
        lambda entry: entry[: len(entry) // 2],
        lambda entry: entry[:200] + bytes(99) + entry[299:],
    ],
)
def test_a_damaged_entry_costs_one_recompile(new_kernel, tmp_path, damage):
    assert [hits(new_kernel()) for _ in range(2)] == [0, 1]
    (entry,) = tmp_path.glob("*/*")
    entry.write_bytes(damage(entry.read_bytes()))
    assert [hits(new_kernel()) for _ in range(2)] == [0, 1]


def test_a_cache_that_cannot_be_written_costs_a_recompile(new_kernel, tmp_path):
    kernel = new_kernel()
    assert hits(new_kernel()) == 0
    (entry,) = tmp_path.glob("*/*")
    entry.unlink()
    entry.mkdir()
    assert [hits(new_kernel()) for _ in range(2)] == [0, 0]
    entry.rmdir()
    entry.parent.rmdir()
    entry.parent.write_text("in the folder's place")
    assert hits(kernel) == 0


def test_a_cache_is_read_by_a_user_who_can_write_nowhere(new_kernel, monkeypatch):
    assert hits(new_kernel()) == 0

    def refuse(_):
        raise PermissionError

    monkeypatch.setattr(numba.core.caching._CacheLocator, "ensure_cache_path", refuse)
    assert hits(new_kernel()) == 1


SCRIPT = """
import json, sys
import numpy as np
from cvxnn._compiled.jit import lean_kernel
from cvxnn._compiled.simd import load_first, total

@lean_kernel
def element(array, index):
    return array[index]

@lean_kernel
def head(array, count):
    return total(load_first(array, 0, count))

def attempt(kernel, *arguments):
    try:
        return float(kernel(*arguments))
    except IndexError:
        return None

found = [attempt(element, np.arange(8, dtype=kind)[:4], 5) for kind in sys.argv[1:]]
found.append(attempt(head, np.arange(8.0)[:4], 5))
print(json.dumps([found, sum(element.stats.cache_hits.values())]))
"""


def test_processes_that_compile_at_once_share_a_cache_that_bounds_checks_do_not_use(tmp_path):
    script = tmp_path / "script.py"
    script.write_text(SCRIPT)
    for process in [python(script, "f8", "i4"), python(script, "i4", "f8")]:
        assert output(process)[0] == [5, 5, 10]
    assert output(python(script, "f8", "i4")) == [[5, 5, 10], 2]
    assert output(python(script, "f8", NUMBA_BOUNDSCHECK="1")) == [[None, None], 0]


def test_a_change_to_a_callee_in_another_folder_recompiles(new_kernel, monkeypatch):
    callee, read = ROOT / "cvxnn" / "_core" / "errors.py", cache._read
    assert hits(new_kernel()) == 0
    monkeypatch.setattr(cache, "_read", lambda file: (b"new", []) if file == callee else read(file))
    assert [hits(new_kernel()) for _ in range(2)] == [0, 1]


def reachable_files(function, seen):
    """The package's files behind every name that a function's code uses, and so on through its callees."""
    for name in function.__code__.co_names:
        value = function.__globals__.get(name)
        value = getattr(value, "py_func", getattr(value, "_defn", value))
        module = inspect.getmodule(value) if callable(value) or inspect.ismodule(value) else None
        if module and module.__name__.startswith("cvxnn") and value not in seen:
            seen.add(value)
            yield Path(module.__file__)
            yield from reachable_files(value, seen) if inspect.isfunction(value) else ()


def test_every_kernel_is_stamped_with_all_that_it_can_call():
    names = [each.name for each in pkgutil.walk_packages(cvxnn.__path__, "cvxnn.")]
    files = {name: ROOT.joinpath(*name.split(".")).with_suffix(".py") for name in names}
    crossings = 0
    for name, file in files.items():
        if file.exists() and "_compiled.jit import" in file.read_text(encoding="utf-8"):
            for kernel in filter(numba.extending.is_jitted, vars(importlib.import_module(name)).values()):
                home = Path(kernel.py_func.__code__.co_filename)
                called = set(reachable_files(kernel.py_func, set()))
                assert called <= set(cache.sources(home)), kernel
                crossings += any(each.parent != home.parent for each in called)
    assert crossings >= 5


def test_plain_python_gives_the_kernels_answers():
    plain = output(python("-W", "error", small_jobs.__file__, NUMBA_DISABLE_JIT="1"))
    compiled = small_jobs.answers()
    assert plain.keys() == compiled.keys()
    np.testing.assert_allclose(list(plain.values()), list(compiled.values()), rtol=2e-6)
