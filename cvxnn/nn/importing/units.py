"""A traced module's activations as blocks.

An activation's output is swapped for a fresh tensor, so autograd gives the exact matrix between any two. Each
activation is written with ReLUs, or with the smooth units of `model/curves.py`.
"""

from functools import partial, reduce
from typing import Any

import numpy as np
import torch
from torch import Tensor

from cvxnn.model.curves import ELU, RELU, SOFTPLUS, SQUARE
from cvxnn.model.trainable import to_numpy
from cvxnn.nn.importing.blocks import Block
from cvxnn.nn.importing.squares import ratios, square_roots


class Unreadable(Exception):
    """Why an activation cannot be read, and what to do. The tracer adds where it stands."""


class Units:
    """The blocks so far, with the tensors that stand for them. Those have `rows` rows, all alike.

    Attributes:
        convex: Whether to refuse activations that cannot be part of a convex network.
        fresh: For each block, its values.
        before: For each block, its p.
    """

    def __init__(self, rows: int, n_inputs: int, convex: bool) -> None:
        self.rows, self.convex = rows, convex
        self.blocks, self.fresh, self.before = list[Block](), list[Tensor](), list[Tensor]()
        self._append(Block.inputs(n_inputs), torch.zeros(rows, n_inputs))

    def add(self, before: Tensor, leak: float | Tensor = 0.0, curve: int = RELU) -> Tensor:
        """A block with these p, and its values in the same shape."""
        leaks = to_numpy(torch.as_tensor(leak, dtype=torch.float64))
        block = self._read(before)
        return self._shaped(
            self._append(Block.of(block.weights, block.bias, leaks, curve), self._flat(before)), before
        )

    def leaky(self, before: Tensor, leak: float | Tensor) -> Tensor:
        """p right of zero, and `leak·p` left of it. That is also `leak·p + (1 − leak)·relu(p)`."""
        leaks = torch.as_tensor(leak, dtype=torch.float64)
        if self.convex and not (leaks <= 1).all():
            raise Unreadable("Its slope left of zero is above 1, so it bends downwards. Keep that at most 1.")
        if ((leaks >= 0) & (leaks <= 1)).all():
            return self.add(before, leaks)
        leaks = leaks.reshape(-1, *[1] * (before.ndim - 2))
        return leaks * before + (1 - leaks) * self.add(before)

    def clamp(self, before: Tensor, floor: Any, ceiling: Any) -> Tensor:
        if self.convex and floor is not None and ceiling is not None:
            raise Unreadable(
                "It has a lower and an upper end, so it bends both ways. Drop one end, or read the module "
                "with "
                "import_network."
            )
        after = before if floor is None else self.add(before - floor) + floor
        return after if ceiling is None else ceiling - self.add(ceiling - after)

    def softplus(self, before: Tensor, beta: float, threshold: float) -> Tensor:
        if threshold < 20:
            raise Unreadable(
                f"It jumps down at its threshold of {threshold:g}. Use the default, 20, or more."
            )
        return self.add(beta * before, curve=SOFTPLUS) / beta

    def elu(self, before: Tensor, alpha: float, width: float) -> Tensor:
        """p right of zero, and `alpha·(exp(p / width) − 1)` left of it."""
        if not (width > 0 and 0 <= alpha <= width):
            raise Unreadable(f"With alpha={alpha:g} it is not convex. Keep alpha between 0 and 1.")
        after = alpha * (self.add(before / width, curve=ELU) - 1)
        return after if alpha == width else after + (1 - alpha / width) * self.add(before)

    def square(self, values: Tensor) -> Tensor:
        if (roots := square_roots(self.blocks, self._read(values))) is None:
            raise Unreadable(
                "It squares a value that is not affine, and may be negative. That need not be convex, as "
                "(relu(x) − 1)² is not. Square an affine value, or the ReLU of a convex one."
            )
        block, owners = roots
        sums = torch.eye(self._flat(values).shape[1], dtype=torch.float64)[owners]
        return self._shaped(
            self._append(block._replace(curve=SQUARE), self._flat(values)[:, owners]) @ sums, values
        )

    def product(self, a: Tensor, b: Tensor) -> Tensor | None:
        """`a · b`, if each unit of a is a multiple of b's, as in `0.5 * x * x`."""
        a, b = torch.broadcast_tensors(a, b)
        factors = ratios(*(self._read(side).dense(self.blocks) for side in (a, b)))
        return None if np.isnan(factors).any() else self._for_all_rows(factors, b) * self.square(b)

    def extreme(self, sign: int, candidates: list[Tensor]) -> Tensor:
        """The largest of some tensors, or with the sign −1 the smallest."""
        return sign * reduce(self._larger, map(partial(torch.mul, other=sign), candidates))

    def _larger(self, a: Tensor, b: Tensor) -> Tensor:
        """`b + relu(a − b)` where `a − b` is convex, and `a + relu(b − a)` where it is concave."""
        difference = a - b
        weights = self._read(difference).dense(self.blocks)[:, 1 + len(self.blocks[0].bias) :]
        falls = (weights < 0).any(axis=1)
        if self.convex and (falls & (weights > 0).any(axis=1)).any():
            raise Unreadable(
                "Each side has hidden units of its own. That may well be convex, but ReLUs with non-negative "
                "weights hold it only where the sides' difference is convex or concave. Make one side "
                "affine in "
                "the inputs, or read the module with import_network."
            )
        swapped = self._for_all_rows(falls, difference)
        return torch.where(swapped, a, b) + self.add(torch.where(swapped, -difference, difference))

    def _append(self, block: Block, before: Tensor) -> Tensor:
        self.blocks.append(block)
        self.before.append(before)
        self.fresh.append(torch.zeros(before.shape, dtype=torch.float64, requires_grad=True))
        return self.fresh[-1]

    def _read(self, values: Tensor) -> Block:
        """Values as an affine function of the blocks. Row i of the batch reads the slopes of unit i."""
        units, parts = self._flat(values), []
        for start in range(0, units.shape[1] if units.requires_grad else 0, self.rows):
            picked = units[:, start : start + self.rows].diagonal()
            found = gradients(picked.sum(), self.fresh, None)
            parts.append([None if rows is None else rows[: len(picked)] for rows in found])
        sources = enumerate(zip(*parts, strict=True))
        weights = {s: to_numpy(torch.cat(rows)) for s, rows in sources if rows[0] is not None}
        return Block.of(weights, to_numpy(units[0]))

    def _flat(self, values: Tensor) -> Tensor:
        """Values as (rows, units), whichever axis holds the rows."""
        if self.rows not in values.shape or not values.numel():
            raise Unreadable(
                f"For {self.rows} rows of inputs, it has shape {tuple(values.shape)}. Keep the rows along "
                "the "
                "first dimension."
            )
        return values.movedim(values.shape.index(self.rows), 0).reshape(self.rows, -1)

    def _shaped(self, units: Tensor, like: Tensor) -> Tensor:
        """The reverse of `_flat`."""
        axis = like.shape.index(self.rows)
        return (
            units.reshape(like.movedim(axis, 0).shape)
            .movedim(0, axis)
            .clone(memory_format=torch.contiguous_format)
        )

    def _for_all_rows(self, row: Any, like: Tensor) -> Tensor:
        return self._shaped(torch.tensor(row).expand(self.rows, -1), like)


def gradients(output: Tensor, inputs: list[Tensor], weights: Tensor | None) -> Any:
    return torch.autograd.grad(output, inputs, weights, retain_graph=True, allow_unused=True)
