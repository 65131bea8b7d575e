"""Flats: sets of many samples that span few dimensions, such as those that share their switches' settings.

On a flat of rank r, a network acts as one with r weights a neuron, however many inputs it has. So its tree
there is as small as for a table of r columns, the bias included. Being near one another is no such help to
samples: the weights are free, so a network fits a small cluster as easily as the same cluster magnified.
"""

import time

import numpy as np

from cvxnn._core.arrays import Array
from cvxnn.landscape.problem import Indices, TrainingProblem, unit_rows

_SEEDS, _SEED_ROWS, _MISSES = 12, 12_000, 2


def find_flats(
    problem: TrainingProblem, rank: int, rng: np.random.Generator, deadline: float
) -> list[Indices]:
    """Disjoint flats, each with more distinct samples than a network has unknowns there. Found greedily."""
    normals, tolerance = problem.samples.normals, problem.samples.tolerance
    X, left = problem.inputs.X[problem.inputs.first], np.arange(len(normals))
    flats, misses, unknowns = [], 0, problem.unknowns(rank)
    while len(left) > unknowns and misses < _MISSES and time.perf_counter() < deadline:
        seeds = rng.permutation(len(left))[: np.clip(_SEED_ROWS // len(left), 1, _SEEDS)]
        grown = (_grow(normals[left], X[left], seed, rank, tolerance, rng) for seed in seeds)
        if len(flat := max(grown, key=len)) > unknowns:
            flats.append(left[flat])
            left, misses = np.delete(left, flat), 0
        else:
            misses += 1
    return flats


def _grow(rest: Array, X: Array, seed: int, rank: int, tolerance: float, rng: np.random.Generator) -> Indices:
    """Add one direction at a time to a sample's span: one that brings many samples and varies few columns.

    `rest` begins as the normals, and the span is projected out of it.
    """
    differs, chosen = X[seed] != X, seed
    for step in range(1, rank + 1):
        direction = rest[chosen] / (np.linalg.norm(rest[chosen]) or 1.0)
        rest = rest - np.outer(rest @ direction, direction)
        inside = np.linalg.norm(rest, axis=1) <= tolerance
        if step == rank or inside.all():
            break
        differs, outside = differs & ~differs[chosen], np.flatnonzero(~inside)
        # Samples whose remainders are parallel join the span together.
        keys = np.round(np.abs(unit_rows(rest[outside]) @ rng.normal(size=rest.shape[1])), 8)
        _, groups, sizes = np.unique(keys, return_inverse=True, return_counts=True)
        chosen = outside[np.argmax(sizes[groups] / (1 + differs[outside].sum(axis=1)))]
    return np.flatnonzero(inside)
