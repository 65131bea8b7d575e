"""The tests run in two processes, so each keeps to one thread. They exercise the compiled kernels."""

import os
import sys

import pytest

for name in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"):
    os.environ.setdefault(name, "1")
os.environ.setdefault("CVXNN_COMPILE_AT_ONCE", "1")


@pytest.fixture(autouse=True)
def _seed():
    """Every test and doctest meets the same random weights, whatever ran before it."""
    if torch := sys.modules.get("torch"):
        torch.manual_seed(0)
