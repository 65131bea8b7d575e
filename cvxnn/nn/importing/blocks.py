"""A network as blocks of units, each fed by any earlier blocks, and its layout as a model's layers."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from cvxnn._core.arrays import Array, Mask
from cvxnn._core.errors import InputError
from cvxnn.model import ConvexModel
from cvxnn.model.curves import RELU
from cvxnn.model.rules import FREE
from cvxnn.nn.options import as_names


class Block(NamedTuple):
    """Units `max(p, leak·p)`, or a smooth `curve` of p, with `p = Σ weights[s] block[s] + bias`. The first
    block of a network is its inputs, and the last is its outputs, which are p."""

    weights: dict[int, Array]
    bias: Array
    leak: Array
    curve: int = RELU

    @classmethod
    def of(
        cls, weights: dict[int, Array], bias: Array, leak: float | Array = 1.0, curve: int = RELU
    ) -> "Block":
        if not all(np.isfinite(part).all() for part in (bias, *weights.values())):
            raise InputError(
                "The network holds NaN or an infinite weight, so its training failed. Train it again."
            )
        used = {source: matrix for source, matrix in weights.items() if matrix.any()}
        return cls(used, bias, np.broadcast_to(np.asarray(leak, dtype=float), bias.shape), curve)

    @classmethod
    def inputs(cls, count: int) -> "Block":
        return cls.of({}, np.zeros(count))

    def dense(self, blocks: Sequence["Block"]) -> Array:
        """The bias, and then the weights on each unit of these blocks, side by side."""
        zeros = (np.zeros((len(self.bias), len(block.bias))) for block in blocks)
        return np.column_stack((self.bias, *(self.weights.get(s, zero) for s, zero in enumerate(zeros))))

    @classmethod
    def from_dense(cls, matrix: Array, blocks: Sequence["Block"]) -> "Block":
        """The reverse of `dense`, with no leak."""
        bias, *parts = np.hsplit(matrix, np.cumsum([1, *(len(block.bias) for block in blocks[:-1])]))
        return cls.of(dict(enumerate(parts)), bias[:, 0], 0.0)


class Fall(NamedTuple):
    """A negative weight from one hidden unit to a later one, which rules out a proof of convexity."""

    block: int
    unit: int
    source: int
    column: int
    weight: float


def concave_outputs(blocks: Sequence[Block]) -> Mask:
    """Which outputs fall with all the hidden units that feed them."""
    hidden = [matrix for source, matrix in blocks[-1].weights.items() if source]
    weights = np.hstack([np.empty((len(blocks[-1].bias), 0)), *hidden])
    return np.asarray((weights <= 0).all(axis=1) & weights.any(axis=1))


def falls(blocks: Sequence[Block]) -> Iterator[Fall]:
    """The worst weight between each two blocks that breaks the rule: units must rise with earlier ones, but a
    concave output falls with all."""
    for index, block in enumerate(blocks):
        for source, matrix in block.weights.items():
            signed = matrix * ~concave_outputs(blocks)[:, None] if index == len(blocks) - 1 else matrix
            if source and signed.min() < 0:
                unit, column = divmod(int(signed.argmin()), signed.shape[1])
                yield Fall(index, unit, source, column, float(signed.min()))


def to_model(blocks: Sequence[Block]) -> ConvexModel:
    """The same function as a model: convex or concave where the signs show it, and otherwise free."""
    blocks = _without_unread(blocks)
    words = ["concave" if concave else "convex" for concave in concave_outputs(blocks)]
    return _laid_out(_with_one_leak(blocks), FREE if any(falls(blocks)) else words)


def named_as(model: ConvexModel, inputs: Sequence[str] | None, outputs: Sequence[str] | None) -> ConvexModel:
    """The model with the user's names. An output's default name gives way to an input's, as y does in x,
    y."""
    inputs = as_names(inputs, "input_names", model.input_names)
    default = [f"{name}_output" if name in inputs else name for name in model.output_names]
    return replace(model, input_names=inputs, output_names=as_names(outputs, "output_names", default))


def _without_unread(blocks: Sequence[Block]) -> list[Block]:
    """A square reads past the ReLU in front of it, which leaves that one with no reader."""
    read = {0, len(blocks) - 1}
    for k in reversed(range(len(blocks))):
        read.update(blocks[k].weights if k in read else ())
    places = {old: new for new, old in enumerate(sorted(read))}
    return [blocks[k]._replace(weights={places[s]: w for s, w in blocks[k].weights.items()}) for k in places]


def _levels(blocks: Sequence[Block]) -> list[int]:
    """The layer of each block: the earliest, or for a smooth one fed by the inputs alone, the one before its
    first reader. The inputs are at −1, and the outputs come last."""
    levels = [-1]
    for block in blocks[1:-1]:
        levels.append(1 + max((levels[source] for source in block.weights), default=-1))
    levels.append(max(levels) + 1)
    for k, block in enumerate(blocks):
        if block.curve != RELU and not any(block.weights):
            levels[k] = min(levels[r] for r, reader in enumerate(blocks) if k in reader.weights) - 1
    return levels


def _leaks(blocks: Sequence[Block]) -> set[float]:
    return {leak for block in blocks[1:-1] if block.curve == RELU for leak in block.leak.tolist()}


def _with_one_leak(blocks: Sequence[Block]) -> Sequence[Block]:
    """The same function in plain ReLUs, unless all share one leak and no leaky one skips a layer."""
    levels, leaks = _levels(blocks), _leaks(blocks)
    skips = any(
        s and blocks[s].leak.any() and levels[s] < levels[k] - 1
        for k, block in enumerate(blocks)
        for s in block.weights
    )
    if len(leaks) <= 1 and 1 not in leaks and not skips:
        return blocks
    plain = [blocks[0]]
    for block in blocks[1:]:  # max(p, leak·p) = (1 − leak) relu(p) + leak·p
        weights, bias = dict(block.weights), block.bias
        for source, matrix in block.weights.items():
            if source and (leak := blocks[source].leak).any():
                weights[source] = weights[source] - matrix * leak
                bias = bias + (matrix * leak) @ plain[source].bias
                for earlier, inner in plain[source].weights.items():
                    weights[earlier] = weights.get(earlier, 0) + (matrix * leak) @ inner
        plain.append(Block(weights, bias, np.zeros_like(bias), block.curve))
    return plain


def _laid_out(blocks: Sequence[Block], curvature: str | list[str]) -> ConvexModel:
    """Blocks as layers. One that is read further on is carried along by ReLUs, as it is never negative."""
    levels, sizes = _levels(blocks), [len(block.bias) for block in blocks]
    until = levels.copy()
    for level, block in zip(levels, blocks, strict=True):
        for source in block.weights:
            until[source] = max(until[source], level - 1)
    A, W, b, curves = [], [], [], []
    before: list[int] = []
    for level in range(levels[-1] + 1):
        members = [k for k in range(1, len(blocks)) if levels[k] <= level <= until[k]]
        rows = []
        for k in members:
            carried = levels[k] < level
            weights = {k: np.eye(sizes[k])} if carried else blocks[k].weights
            parts = [weights.get(s, np.zeros((sizes[k], sizes[s]))) for s in (0, *before)]
            rows.append(np.column_stack((blocks[k].bias * (not carried), *parts)))
        bias, inputs, hidden = np.hsplit(np.vstack(rows), [1, 1 + sizes[0]])
        A.append(inputs)
        W.append(hidden)
        b.append(bias[:, 0])
        curves.append(
            np.repeat(
                [blocks[k].curve if levels[k] == level else RELU for k in members],
                [sizes[k] for k in members],
            )
        )
        before = members
    model = ConvexModel.from_weights(A, W[1:], b, curvature=curvature, leak=max(_leaks(blocks), default=0.0))
    return replace(model, curves=tuple(curves[:-1])) if any(map(np.any, curves)) else model
