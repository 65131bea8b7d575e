"""The objective, defined once for NumPy, torch and the compiled kernels."""

from typing import Any

from cvxnn._compiled.jit import subroutine


@subroutine
def entry_cost(membership: Any, squared_distance: Any, gamma: float) -> Any:
    """What one point pays to one cluster: s·d² + γ·s². Works on numbers, arrays and tensors."""
    return membership * (squared_distance + gamma * membership)


def total_cost(memberships: Any, squared_distances: Any, gamma: float, weights: Any) -> Any:
    """Σ_i w_i Σ_j (s_ij·d²_ij + γ·s_ij²), from two (..., n, Z) arrays or tensors and (n,) weights."""
    return (weights @ entry_cost(memberships, squared_distances, gamma)).sum(-1)
