"""Benchmarks time the compiled kernels, and not what stands in for them at first."""

import os

os.environ.setdefault("CVXNN_COMPILE_AT_ONCE", "1")
