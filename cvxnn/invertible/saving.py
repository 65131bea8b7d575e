"""A module's weights as the arrays of a saved file, and back."""

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from cvxnn._core.errors import InputError
from cvxnn.invertible.seeding import seeded

M = TypeVar("M", bound=nn.Module)

FORMAT_VERSION = 1
_PREFIX = "state/"


def state_arrays(module: nn.Module) -> dict[str, NDArray[Any]]:
    """The module's state, in its own precision."""
    arrays = {_PREFIX + name: value.numpy(force=True) for name, value in module.state_dict().items()}
    if not all(np.isfinite(array).all() for array in arrays.values()):
        raise InputError("The network's weights are not finite. Train again with a lower learning rate.")
    return arrays


def restore(build: Callable[[], M], arrays: Mapping[str, NDArray[Any]]) -> M:
    """Build a module on the CPU and give it a saved state. torch's random numbers are left as they were."""
    state = {
        name.removeprefix(_PREFIX): torch.from_numpy(array)
        for name, array in arrays.items()
        if name.startswith(_PREFIX)
    }
    if not all(value.isfinite().all() for value in state.values()):
        raise ValueError("its weights are not finite")
    with seeded(0):
        module = build().to(next(iter(state.values())).dtype)
    if {name: value.shape for name, value in module.state_dict().items()} != {
        name: value.shape for name, value in state.items()
    }:
        raise ValueError("its weights do not fit its settings")
    module.load_state_dict(state)
    return module
