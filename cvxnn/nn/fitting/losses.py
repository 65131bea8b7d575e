"""The three losses, each as a training objective and as a reported error."""

from collections.abc import Callable

import numpy as np
from torch import Tensor
from torch.nn import functional

from cvxnn._core.arrays import Array, Mask

OBJECTIVES: dict[str, Callable[..., Tensor]] = {
    "squared": functional.mse_loss,
    "absolute": functional.l1_loss,
    "logistic": functional.binary_cross_entropy_with_logits,
}
METRICS = {"squared": "RMSE", "absolute": "MAE", "logistic": "log loss"}


def row_losses(loss: str, predicted: Array, targets: Array) -> Array:
    """The loss of each row and output."""
    if loss == "logistic":
        return np.logaddexp(0, predicted * (1 - 2 * targets))
    return (predicted - targets) ** 2 if loss == "squared" else abs(predicted - targets)


def error(loss: str, losses: Array) -> Array:
    """Row losses summed up as the metric of each output."""
    return np.sqrt(losses.mean(axis=0)) if loss == "squared" else losses.mean(axis=0)


def capped(losses: Array) -> Array:
    """Row losses with the worst 1 in 200 cut down to the next, so that no freak row picks the model."""
    rank = len(losses) - 1 - len(losses) // 200
    return np.minimum(losses, np.partition(losses, rank, axis=0)[rank])


def score(losses: Array) -> Array:
    """The figure of each output by which models are compared."""
    return capped(losses).mean(axis=0)


def is_better(loss: str, losses: Array, rival: Array, surely: float, possibly: float) -> Mask:
    """For each output, whether the error is under `surely` times the rival's, or under `possibly` times it
    and lower by two standard errors."""
    mine, theirs, gains = error(loss, score(losses)[None]), error(loss, score(rival)[None]), rival - losses
    significant = gains.mean(axis=0) > 2 * gains.std(axis=0) / np.sqrt(len(gains))
    return (mine < surely * theirs) | ((mine < possibly * theirs) & significant)
