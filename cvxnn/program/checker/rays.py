"""Checking a ray along which the objective falls for ever."""

import numpy as np

from cvxnn._core.arrays import Array
from cvxnn.program.builder import probes
from cvxnn.program.checker.kernel import judge
from cvxnn.program.derived import recession
from cvxnn.program.evaluate import new_work
from cvxnn.program.matrices import Matrices
from cvxnn.program.program import Instance, dual_zeros

_ROUGHNESS = 1e-11  # of each entry of a ray


def falls_along(matrices: Matrices, instance: Instance, ray: Array) -> bool:
    """Whether the objective falls while no row rises and no square moves, by more than the ray's last digits
    account for. Far along a ray, every node changes at the rate that a forward pass with no constants
    gives."""
    cone, instance = recession(matrices.program, instance)
    work, rows, count = new_work(cone), matrices.rows, len(matrices.program.row_scales)
    rates = []
    for direction in (*(ray * (1 + _ROUGHNESS * probes(len(ray))[2:7])), ray):
        judge(cone, instance, True, direction, *dual_zeros(cone), 0.0, work)
        rates.append(rows @ work.values[: matrices.size])
    own, terms = rates[-1], abs(rows) @ work.sizes[: matrices.size]
    # Along a chain a row also answers to earlier entries, which counts unless an unstable one magnifies them.
    noise = _ROUGHNESS * terms + np.minimum(
        abs(rates - own).max(axis=0), _ROUGHNESS * terms[1:].max(initial=0)
    )
    rises = np.concatenate((np.where(instance.limits[:count] < np.inf, own[:count], 0), abs(own[count:])))
    fall, least = -own[0] - instance.cost @ ray, 100 * (noise[0] + _ROUGHNESS * abs(instance.cost) @ abs(ray))
    inside = ((cone.lower <= ray) & (ray <= cone.upper)).all()
    return bool(inside and fall > least and (rises <= noise)[1:].all())
