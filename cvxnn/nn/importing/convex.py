"""From a user's torch module to a frozen model: proving it convex, laying it out, checking the copy."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace

import numpy as np
import torch
from torch import nn

from cvxnn._core.arrays import as_count
from cvxnn._core.errors import CvxnnError, InputError, NotConvexError
from cvxnn.model import ConvexModel
from cvxnn.model.trainable import TorchModel
from cvxnn.nn.importing.copying import InDouble, double_copy, tensors_in
from cvxnn.nn.importing.tracing import TracedBlock, Tracer
from cvxnn.nn.modules.layers import to_numpy
from cvxnn.nn.modules.networks import ICNN
from cvxnn.nn.options import MAX_COLUMNS, as_names

_AGREEMENT = 1e-9


@torch.inference_mode(False)
@torch.enable_grad()
def from_torch(
    module: nn.Module,
    n_inputs: int,
    *,
    input_names: Sequence[str] | None = None,
    output_names: Sequence[str] | None = None,
) -> ConvexModel:
    """A float64 copy of a module that maps (rows, n_inputs) to (rows,) or (rows, outputs), proven convex.

    The module may be written in any way from linear layers, sums, ReLU, leaky ReLU, abs and max, and may do
    anything to its weights. It is read in evaluation mode, with its hooks, and left unchanged. Concave
    outputs are recognised.

    Raises:
        NotConvexError: Names the layer that breaks a rule of convexity.

    >>> module = nn.Sequential(nn.Linear(2, 8), nn.ReLU(), nn.Linear(8, 1))
    >>> _ = module[2].weight.data.abs_()
    >>> from_torch(module, n_inputs=2)
    ConvexModel(inputs=['x1', 'x2'], outputs={'y': 'convex'}, hidden=(8,))
    """
    if not isinstance(module, nn.Module) or isinstance(module, torch.jit.ScriptModule):
        raise InputError(f"A plain torch.nn.Module is needed; got {type(module).__name__}.")
    n_inputs = as_count(n_inputs, "n_inputs", 1, MAX_COLUMNS)
    try:
        model = _read(double_copy(module), n_inputs)
    except CvxnnError:
        raise
    except Exception as error:  # the user's forward pass may raise anything
        raise InputError(
            f"The module does not run on a tensor of shape (rows, {n_inputs}): {error}. Check n_inputs, and "
            "that forward takes that one tensor."
        ) from error
    return replace(
        model,
        input_names=as_names(input_names, "input_names", model.input_names),
        output_names=as_names(output_names, "output_names", model.output_names),
    )


def _read(module: nn.Module, n_inputs: int) -> ConvexModel:
    """cvxnn's own networks know their weights, unless a hook or a subclass changes what they compute."""
    if type(module).forward in (ICNN.forward, TorchModel.forward):
        model: ConvexModel = module.freeze()  # type: ignore[operator]
        if model.n_inputs != n_inputs:
            raise InputError(f"n_inputs is {n_inputs}, but the module takes {model.n_inputs}.")
        with _watching_hooks(module) as changed:
            miss = _difference(model, module)
        if not (miss or any(changed)):
            return model
        if model.n_context:
            raise InputError(
                f"A hook or a subclass changes what this {type(module).__name__} computes, and a model with "
                "a context cannot hold that. Remove it, or wrap the module in one that holds the context "
                "fixed."
            )
    tracer = Tracer(module, n_inputs)
    model = _laid_out(_with_one_leak(tracer.blocks), _curvature(tracer))
    if miss := _difference(model, module):
        raise InputError(
            f"The copy differs from the module by {miss:g}. The module must give each row an output of "
            "its own, with nothing random and nothing taken from the other rows of the batch."
        )
    return model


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


def _curvature(tracer: Tracer) -> list[str]:
    """Each output's curvature. Units must rise with earlier ones, but a concave output falls with all."""
    last = len(tracer.blocks) - 1
    concave = torch.zeros(len(tracer.blocks[last].bias), dtype=torch.bool)
    if hidden := [matrix for source, matrix in tracer.blocks[last].weights.items() if source]:
        concave = (torch.cat(hidden, dim=1) <= 0).all(dim=1) & torch.cat(hidden, dim=1).any(dim=1)
    for index, block in enumerate(tracer.blocks):
        for source, matrix in block.weights.items():
            signed = matrix * ~concave[:, None] if index == last else matrix
            if source and signed.min() < 0:
                unit, column = divmod(int(signed.argmin()), signed.shape[1])
                raise NotConvexError(
                    f"A hidden unit gets the negative weight {float(signed.min()):g} from "
                    f"{tracer.blame(index, unit, source, column)}, so the module may not be convex. Clamp "
                    "those weights at 0 after every training step, or pass them through softplus or exp."
                )
    return ["concave" if falls else "convex" for falls in concave]


def _levels(blocks: list[TracedBlock]) -> list[int]:
    """The earliest layer in which each block can stand. The inputs are at −1, and the outputs come last."""
    levels = [-1]
    for block in blocks[1:-1]:
        levels.append(1 + max((levels[source] for source in block.weights), default=-1))
    return [*levels, max(levels) + 1]


def _with_one_leak(blocks: list[TracedBlock]) -> list[TracedBlock]:
    """The same function in plain ReLUs, unless all units share one leak and none skips a layer."""
    levels, leaks = _levels(blocks), {leak for block in blocks[1:-1] for leak in block.leak.tolist()}
    skips = any(s and levels[s] < levels[k] - 1 for k, block in enumerate(blocks) for s in block.weights)
    if len(leaks) <= 1 and 1 not in leaks and not skips:
        return blocks
    plain = blocks[:1]
    for block in blocks[1:]:  # max(p, leak·p) = (1 − leak) relu(p) + leak·p
        weights, bias = dict(block.weights), block.bias
        for source, matrix in block.weights.items():
            if source and (leak := blocks[source].leak).any():
                weights[source] = weights[source] - matrix * leak
                bias = bias + (matrix * leak) @ plain[source].bias
                for earlier, inner in plain[source].weights.items():
                    weights[earlier] = weights.get(earlier, 0) + (matrix * leak) @ inner
        plain.append(TracedBlock(weights, bias, torch.zeros_like(bias)))
    return plain


def _laid_out(blocks: list[TracedBlock], curvature: list[str]) -> ConvexModel:
    """Blocks as layers. One that is read further on is carried along, as a ReLU passes a ReLU unchanged."""
    levels, sizes = _levels(blocks), [len(block.bias) for block in blocks]
    until = levels.copy()
    for level, block in zip(levels, blocks, strict=True):
        for source in block.weights:
            until[source] = max(until[source], level - 1)
    A, W, b = [], [], []
    before: list[int] = []
    for level in range(levels[-1] + 1):
        members = [k for k in range(1, len(blocks)) if levels[k] <= level <= until[k]]
        rows = []
        for k in members:
            carried = levels[k] < level
            weights = {k: torch.eye(sizes[k])} if carried else blocks[k].weights
            parts = [weights.get(s, torch.zeros(sizes[k], sizes[s])).double() for s in (0, *before)]
            rows.append(torch.column_stack((blocks[k].bias * (not carried), *parts)))
        bias, inputs, hidden = np.hsplit(to_numpy(torch.cat(rows)), [1, 1 + sizes[0]])
        A.append(inputs)
        W.append(hidden)
        b.append(bias[:, 0])
        before = members
    leak = float(blocks[1].leak[0]) if len(blocks) > 2 else 0.0
    return ConvexModel.from_weights(A, W[1:], b, curvature=curvature, leak=leak)


def _difference(model: ConvexModel, module: nn.Module) -> float:
    """Run both on new rows, near and far, in a batch of another size than the traced one. 0 if they agree."""
    for spread in (1e-2, 1.0, 1e2, 1e4):
        rows = np.random.default_rng(0).normal(size=(64, model.n_inputs + model.n_context)) * spread
        given = [part for part in np.hsplit(rows, [model.n_inputs]) if part.size]
        with torch.no_grad(), InDouble():
            theirs = to_numpy(module(*map(torch.tensor, given))).reshape(len(rows), -1)
        ours = model.forward(*np.hsplit(rows, [model.n_inputs]))
        miss = abs(theirs - ours).max() if theirs.shape == ours.shape else np.inf
        if not miss <= _AGREEMENT * max(1.0, abs(theirs).max()):
            return float(miss)
    return 0.0
