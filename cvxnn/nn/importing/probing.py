"""Learning about a function by running it: the matrix of an affine one, and whether a copy agrees."""

from collections.abc import Callable

import numpy as np

from cvxnn._core.arrays import Array, probability
from cvxnn._core.errors import InputError
from cvxnn.model import ConvexModel

FAR = 2.0**80
"""For an affine f, the slope along d is (f(FAR·d) − f(0)) / FAR. So far out, f(0) costs it no digits."""

_AGREEMENT = 1e-9


def difference(model: ConvexModel, source: Callable[[Array], Array]) -> float:
    """Run both on new rows of inputs and context: near zero, far from it, and where the first layer bends.
    0 if they agree. A source with the logit link gives probabilities."""
    noise = np.random.default_rng(0).normal(size=(64, model.n_inputs + model.n_context))
    batches = [noise * spread for spread in (1e-2, 1.0, 1e2, 1e4)]
    if not model.n_context:
        first, reach = model.input_weights[0], abs(model.input_weights[0]).max(axis=0)
        reach = np.where(reach > 0, reach, 1.0)
        middle = model.input_center - np.linalg.lstsq(first / reach, model.biases[0])[0] / reach
        batches.append(middle + noise * (1 / reach + 1e-5 * abs(middle)))
    for rows in batches:
        theirs = np.reshape(source(rows), (len(rows), -1))
        ours = model.forward(*np.hsplit(rows, [model.n_inputs]))
        size = max(1.0, abs(ours).max())
        ours = probability(ours) if model.link == "logit" else ours
        miss = abs(theirs - ours).max() if theirs.shape == ours.shape else np.inf
        if not miss <= _AGREEMENT * size:
            return float(miss)
    return 0.0


def verified(model: ConvexModel, source: Callable[[Array], Array]) -> ConvexModel:
    """The model, once it has been seen to agree with its source."""
    if miss := difference(model, source):
        raise InputError(
            f"The copy differs from the network by {miss:g}. The network must give each row an output of "
            "its own, with nothing random and nothing taken from the other rows of the batch."
        )
    return model
