"""Reading a user's torch module: proving it convex where that is asked, and checking the copy."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace

import numpy as np
import torch
from torch import nn

from cvxnn._core.arrays import Array, as_count
from cvxnn._core.errors import CvxnnError, InputError, NotConvexError
from cvxnn.model import ConvexModel
from cvxnn.model.curves import RELU
from cvxnn.model.trainable import TorchModel, to_numpy
from cvxnn.nn.importing.blocks import falls, named_as, to_model
from cvxnn.nn.importing.copying import InDouble, double_copy, named_tensors, tensors_in
from cvxnn.nn.importing.probing import difference, verified
from cvxnn.nn.importing.tracing import Tracer
from cvxnn.nn.modules.networks import ICNN
from cvxnn.nn.options import MAX_COLUMNS


def from_torch(
    module: nn.Module,
    n_inputs: int | None = None,
    *,
    input_names: Sequence[str] | None = None,
    output_names: Sequence[str] | None = None,
) -> ConvexModel:
    """A float64 copy of a module that maps (rows, n_inputs) to (rows,) or (rows, outputs), proven convex.

    The module may be written in any way from linear layers, sums, ReLU, leaky ReLU, abs, max, squares,
    softplus and ELU, and may do anything to its weights. It is read in evaluation mode, with its hooks, and
    left unchanged. Concave outputs are recognised. `n_inputs` is needed only where the weights do not tell
    it.

    Raises:
        NotConvexError: Names the layer that breaks a rule of convexity.

    >>> module = nn.Sequential(nn.Linear(2, 8), nn.ReLU(), nn.Linear(8, 1))
    >>> _ = module[2].weight.data.abs_()
    >>> from_torch(module, n_inputs=2)
    ConvexModel(inputs=['x1', 'x2'], outputs={'y': 'convex'}, hidden=(8,))
    """
    return named_as(read_torch(module, n_inputs, convex=True), input_names, output_names)


@torch.inference_mode(False)
@torch.enable_grad()
def read_torch(module: object, n_inputs: int | None, convex: bool) -> ConvexModel:
    """The model of a module. With `convex`, one that cannot be proven convex or concave is refused."""
    if isinstance(module, torch.jit.ScriptModule):
        raise InputError(
            "TorchScript cannot be read. Give the module that it was made from, or an ONNX file."
        )
    if not isinstance(module, nn.Module):
        raise InputError(f"A torch.nn.Module is needed; got {type(module).__name__}.")
    try:
        copy = double_copy(getattr(module, "_orig_mod", module))  # torch.compile wraps the module
    except (TypeError, RuntimeError) as error:
        raise InputError(f"The module cannot be copied: {error}. Remove that part of it.") from error
    own = copy.freeze() if type(copy).forward in (ICNN.forward, TorchModel.forward) else None  # type: ignore[operator]
    if n_inputs is None:
        n_inputs = own.n_inputs if own else _count_inputs(copy)
    n_inputs = as_count(n_inputs, "n_inputs", 1, MAX_COLUMNS)
    try:
        return own if own and _is_whole(own, copy, n_inputs) else _traced(copy, n_inputs, convex)
    except CvxnnError:
        raise
    except Exception as error:  # the user's forward pass may raise anything
        raise InputError(
            f"The module does not run on a tensor of shape (rows, {n_inputs}): {error}. Check n_inputs, and "
            "that forward takes that one tensor."
        ) from error


def _is_whole(model: ConvexModel, module: nn.Module, n_inputs: int) -> bool:
    """cvxnn's own networks know their weights, unless a hook or a subclass changes what they compute."""
    if model.n_inputs != n_inputs:
        raise InputError(f"n_inputs is {n_inputs}, but the module takes {model.n_inputs}.")
    with _watching_hooks(module) as changed:
        miss = difference(replace(model, link="identity"), _runner(module, n_inputs))
    if (miss or any(changed)) and model.n_context:
        raise InputError(
            f"A hook or a subclass changes what this {type(module).__name__} computes, and a model with "
            "a context cannot hold that. Remove it, or wrap the module in one that holds the context fixed."
        )
    return not (miss or any(changed))


def _traced(module: nn.Module, n_inputs: int, convex: bool) -> ConvexModel:
    tracer = Tracer(module, n_inputs, convex)
    blocks = tracer.units.blocks
    smooth = any(block.curve != RELU for block in blocks)
    for fall in falls(blocks) if convex or smooth else ():
        otherwise = (
            "Smooth units are solved only in a convex network." if smooth else "Or use import_network."
        )
        raise NotConvexError(
            f"A hidden unit gets the negative weight {fall.weight:g} from {tracer.blame(fall)}, so the "
            "module "
            "may not be convex. Clamp those weights at 0 after every training step, or pass them through "
            f"softplus or exp. {otherwise}"
        )
    model = replace(to_model(blocks), link="logit" if tracer.sigmoid else "identity")
    return verified(model, _runner(module, n_inputs))


@contextmanager
def _watching_hooks(module: nn.Module) -> Iterator[list[bool]]:
    """For each run of a layer's hooks, whether they replaced a tensor or wrote to it. Rows drawn at random
    would miss a hook that acts only on some inputs."""
    before, changed = list[list[tuple[int, int]]](), list[bool]()

    def marks(values: object) -> list[tuple[int, int]]:
        return [(id(tensor), tensor._version) for tensor in tensors_in(values)]

    with ExitStack() as hooks:
        for layer in module.modules():
            for register in (layer.register_forward_pre_hook, layer.register_forward_hook):
                hooks.enter_context(register(lambda _, *seen: before.append(marks(seen)), prepend=True))
                hooks.enter_context(register(lambda _, *seen: changed.append(before.pop() != marks(seen))))
        yield changed


def _runner(module: nn.Module, n_inputs: int) -> Callable[[Array], Array]:
    """The module as a function of rows that hold the inputs and then any context."""

    def run(rows: Array) -> Array:
        given = [torch.tensor(part) for part in np.hsplit(rows, [n_inputs]) if part.size]
        with torch.no_grad(), InDouble():
            return to_numpy(module(*given))

    return run


def _count_inputs(module: nn.Module) -> int:
    """The one size among its tensors' on which the module runs. A single column may run by broadcasting."""
    sizes = {1, *(size for _, tensor in named_tensors(module) for size in tensor.shape)}
    runs = []
    for size in (*sorted(sizes), max(sizes) + 1, max(sizes) + 2):
        with suppress(Exception):  # the user's forward pass may raise anything
            _runner(module, size)(np.zeros((3, size)))
            runs.append(size)
    if len(runs) not in (1, 1 + (1 in runs)):
        raise InputError("The module's weights do not tell how many inputs it takes. Give n_inputs.")
    return runs[-1]
