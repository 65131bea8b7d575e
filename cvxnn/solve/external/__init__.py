"""Programs and models for other solvers: through cvxpy, or as files."""
