"""Which way each state and output bends as a function of the whole sequence of inputs."""

import numpy as np
from numpy.typing import NDArray

from cvxnn._core.arrays import Array
from cvxnn.model import ConvexModel

AFFINE, CONVEX, CONCAVE, NEITHER = range(4)
"""One bit for a part that bends up, and one for a part that bends down."""
WORDS = ("affine", "convex", "concave", "neither")
Bends = NDArray[np.int64]


def bends_through(matrix: Array, bends: Bends) -> Bends:
    """The bends of `matrix @ values`: a negative weight turns a bend over."""
    up, down, plus, minus = bends & CONVEX > 0, bends & CONCAVE > 0, matrix > 0, matrix < 0
    return CONVEX * (plus @ up | minus @ down) + CONCAVE * (plus @ down | minus @ up)


def next_bends(model: ConvexModel, states: Bends) -> Bends:
    """One step on. A ReLU bends up, and keeps the bends of what it reads, since it never decreases."""
    bends = states
    for k, weights in enumerate(model.input_weights):
        own = bends_through(weights[:, : len(states)], states)
        bends = own | bends_through(model.hidden_weights[k - 1], bends | CONVEX) if k else own
    return bends


def bends_over(model: ConvexModel, readout: Array, steps: int) -> tuple[Bends, Bends]:
    """Every bend that each state, and each output, has within some steps of a known state."""
    states = now = np.zeros(model.n_outputs, np.int64)
    seen = set()
    for _ in range(steps):
        now = next_bends(model, now)
        if now.tobytes() in seen:
            break
        seen.add(now.tobytes())
        states = states | now
    return states, bends_through(readout, states)


def broken_rule(model: ConvexModel) -> str:
    """The first sign rule that the model breaks, as a clause."""
    count, names = model.n_outputs, model.input_names
    states = np.zeros(count, np.int64)
    for _ in range(4 * count):
        after = states | next_bends(model, states)
        for j in np.flatnonzero(states):
            alone = next_bends(model, np.where(np.arange(count) == j, states, AFFINE))
            for i in np.flatnonzero(after == NEITHER):
                sense = "non-decreasing" if (states[i] or CONVEX) == states[j] else "non-increasing"
                if alone[i] | states[i] == NEITHER:
                    return (
                        f"{names[j]!r} is {WORDS[states[j]]} and is fed back, so the next "
                        f"{names[i]!r} must be "
                        f"{sense} in it along every path of weights, and it is not"
                    )
        if (after == NEITHER).any():
            return f"{names[int(np.argmax(after))]!r} adds up a convex and a concave part"
        states = after
    return "it adds up convex and concave states"
