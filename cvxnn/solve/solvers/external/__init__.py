"""Solvers from other libraries: HiGHS and Clarabel directly, and any other through cvxpy."""
