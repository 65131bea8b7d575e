"""Running a user's module once, and reading off the affine map in front of each activation.

Every torch operation on a value that depends on the inputs must be linear in it, or a known activation. An
activation's output is swapped for a fresh tensor, so autograd gives the exact matrix between any two.
The parameters are detached first, which makes `requires_grad` mean "depends on the inputs".
"""

import inspect
import os
from functools import partial, reduce
from typing import Any, NoReturn

import torch
from torch import Tensor, nn

from cvxnn._core.errors import InputError, NotConvexError
from cvxnn.model.trainable import to_numpy
from cvxnn.nn.importing import refusals
from cvxnn.nn.importing.blocks import Block, Fall
from cvxnn.nn.importing.copying import InDouble, named_layers, named_tensors, tensors_in

_ROW_COUNTS = (131, 137, 139, 149, 151, 157)
"""For the traced batch. The first that is no layer's width is taken, so that the rows' axis can be told."""

_NAMES = """
    add radd iadd sub rsub isub subtract neg negative positive pos sum mean
    cat concat concatenate hstack stack column_stack getitem split chunk unbind narrow select index_select
    view view_as reshape reshape_as flatten unflatten squeeze unsqueeze expand expand_as repeat
    t T mT transpose permute contiguous clone copy to type type_as double cpu
    as_tensor atleast_1d atleast_2d pad setitem broadcast_tensors
"""
_LINEAR = set(_NAMES.split())
_FIXED_WHEN_EVALUATING = {"dropout", "batch_norm"}
# Where the factors of each product stand among its arguments.
_PRODUCTS = dict.fromkeys(("mul", "rmul", "imul", "multiply", "matmul", "rmatmul", "mm", "mv"), slice(0, 2))
_PRODUCTS |= dict.fromkeys(("linear", "bmm", "tensordot"), slice(0, 2))
_PRODUCTS |= {"addmm": slice(1, 3), "einsum": slice(1, None)}
_QUOTIENTS = {"div", "truediv", "itruediv", "divide"}
_FACTS = """
    shape size dim ndim ndimension numel len dtype device layout is_cuda requires_grad is_floating_point
    zeros_like ones_like new_zeros new_ones
"""
_ABOUT = set(_FACTS.split())
_EXTREMES = dict.fromkeys(("max", "maximum", "amax"), 1) | dict.fromkeys(("min", "minimum", "amin"), -1)
_RESHAPING = {"view", "reshape", "flatten", "squeeze", "unsqueeze", "getitem", "contiguous", "clone", "to"}
# These take only a shape or a type from one argument. The slice holds the others.
_READ = dict.fromkeys(("to", "type_as", "expand_as", "view_as", "reshape_as"), slice(0, 1))
_READ |= dict.fromkeys(("new_tensor", "new_full", "new_empty", "full_like", "empty_like"), slice(1, None))


class Tracer(InDouble):
    """The blocks of a module whose parameters are float64 and detached. The last block is its outputs.

    Attributes:
        convex: Whether to refuse operations that cannot be part of a convex network.
        sigmoid: Where the module ends in a sigmoid, if it does. The outputs are then what enters that.
    """

    def __init__(self, module: nn.Module, n_inputs: int, convex: bool) -> None:
        super().__init__()
        self.module, self.convex, self.sigmoid = module, convex, ""
        widths = {n_inputs, *(size for _, tensor in named_tensors(module) for size in tensor.shape)}
        self._rows = min(_ROW_COUNTS, key=widths.__contains__)
        self._fresh = [torch.zeros(self._rows, n_inputs, dtype=torch.float64, requires_grad=True)]
        self.blocks = [Block.inputs(n_inputs)]
        self._before: list[Tensor] = [self._fresh[0]]
        self._steps: list[tuple[Tensor, str]] = []
        # The parameter that each tensor last met. Holding the tensor keeps its id from being used again.
        self._met: dict[int, tuple[Tensor, str]] = {
            id(tensor): (tensor, repr(name))
            for name, tensor in named_tensors(module)
            if isinstance(tensor, nn.Parameter)
        }
        with self:
            outputs = module(self._fresh[0].clone())
        if not isinstance(outputs, Tensor):
            raise InputError(
                f"The module returns a {type(outputs).__name__}. Wrap it in one that returns a single tensor."
            )
        if outputs.shape[:1] != (self._rows,):
            self._refuse_shape(outputs)
        self._add_block(outputs, 1.0)

    def run(self, function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        tensors = tensors_in((args, kwargs))
        spelt = function.__self__.__name__ if function.__name__ == "__get__" else function.__name__
        name = spelt.strip("_")
        read = tensors_in((args[_READ.get(name, slice(None))], kwargs))
        varying = [tensor for tensor in read if tensor.requires_grad]
        if not varying or name in _ABOUT:
            result = function(*args, **kwargs)
        elif not torch.is_grad_enabled():
            raise InputError(
                f"{self._place()} runs under torch.no_grad, so it cannot be traced. Remove that."
            )
        elif self.sigmoid and name not in _RESHAPING:
            self._refuse("sigmoid", self.sigmoid)
        elif name in ("sigmoid", "special_expit") and not self.convex:
            result, self.sigmoid = varying[0], self._place(name)
        elif name in (
            "relu",
            "leaky_relu",
            "prelu",
            "clamp",
            "clamp_min",
            "clamp_max",
            "clip",
            "hardtanh",
            "relu6",
        ):
            result = self._activate(name, spelt.endswith("_"), args, kwargs, varying)
        elif name in ("abs", "absolute") and len(tensors) == 1:
            result = self._leaky(varying[0], -1.0)
            result = varying[0].copy_(result) if spelt in ("abs_", "absolute_") else result
        elif name in _EXTREMES and "out" not in kwargs:
            result = self._extreme(name, tensors, args, kwargs)
        else:
            self._require_linear(name, args, kwargs, varying)
            result = function(*args, **kwargs)
            written = tensors_in(args[0] if name == "setitem" else result)
            if not any(part.requires_grad for part in written):  # such as a cast to whole numbers
                self._refuse(name)
        met = [self._met.get(id(tensor)) for tensor in sorted(tensors, key=lambda t: t.requires_grad)]
        label = next((pair[1] for pair in met if pair), None)
        if (
            varying
            and name in {*_PRODUCTS, *_QUOTIENTS, "batch_norm", "neg", "sub", "rsub", "abs", *_EXTREMES}
            and isinstance(result, Tensor)
        ):
            own = not all(tensor.requires_grad or id(tensor) not in self._met for tensor in tensors)
            self._steps.append((result, f"{label}, in {self._place()}" if own else self._place(name)))
            result = result if any(result is tensor for tensor in tensors) else result.clone()
        if label and isinstance(result, Tensor) and (varying or id(result) not in self._met):
            self._met[id(result)] = result, label
        return result

    def _require_linear(self, name: str, args: Any, kwargs: dict[str, Any], varying: list[Tensor]) -> None:
        if name in _PRODUCTS:
            named = [value for key, value in kwargs.items() if key != "bias"]
            factors = [
                tensor for tensor in tensors_in((args[_PRODUCTS[name]], named)) if tensor.requires_grad
            ]
            if len(factors) > 1:
                sources = [self._met.get(id(tensor), (None, "the inputs"))[1] for tensor in factors]
                raise NotConvexError(
                    f"{self._place()} multiplies a value from {sources[0]} by one from {sources[1]}. A "
                    "product of two values that depend on the inputs is not piecewise linear, even where it "
                    f"is convex, as a square is. {refusals.PIECEWISE_LINEAR}"
                )
        elif name not in _LINEAR:
            only_first = len(varying) == 1 and bool(args) and varying[0] is args[0]
            fixed = name in _FIXED_WHEN_EVALUATING and kwargs.get("training") is False
            if not (only_first and (fixed or (name in _QUOTIENTS and not kwargs.get("rounding_mode")))):
                self._refuse(name)

    def _activate(
        self, name: str, in_place: bool, args: Any, kwargs: dict[str, Any], varying: list[Tensor]
    ) -> Tensor:
        before, second = varying[0], args[1] if len(args) > 1 else None
        if len(varying) > 1 or before is not (args[0] if args else kwargs.get("input")):
            self._refuse(name)
        if name in ("leaky_relu", "prelu"):
            leak = kwargs.get("negative_slope", kwargs.get("weight", 0.01 if second is None else second))
            after = self._leaky(before, leak)
        else:
            ends = {"relu": (0.0, None), "relu6": (0.0, 6.0), "clamp_max": (None, second)}
            floor, ceiling = ends.get(name, (*args[1:], None, None)[:2])
            floor, ceiling = (
                kwargs.get(key, kwargs.get(f"{key}_val", end))
                for key, end in (("min", floor), ("max", ceiling))
            )
            if self.convex and floor is not None and ceiling is not None:
                raise NotConvexError(
                    f"{self._place(name)} has a lower and an upper end, so it bends both ways. Drop one end, "
                    "or read the module with import_network."
                )
            after = before if floor is None else self._add_block(before - floor, 0.0) + floor
            after = after if ceiling is None else ceiling - self._add_block(ceiling - after, 0.0)
        return before.copy_(after) if in_place or kwargs.get("inplace") else after

    def _leaky(self, before: Tensor, leak: float | Tensor) -> Tensor:
        """p right of zero, `leak·p` left of it. With a leak outside [0, 1] it is `leak·p + (1 −
        leak)·relu(p)`."""
        leaks = torch.as_tensor(leak, dtype=torch.float64)
        if self.convex and not (leaks <= 1).all():
            raise NotConvexError(
                f"{self._place()} has a slope above 1 left of zero, so it bends downwards. Keep it at most 1."
            )
        if ((leaks >= 0) & (leaks <= 1)).all():
            return self._add_block(before, leaks)
        leaks = leaks.reshape(-1, *[1] * (before.ndim - 2))
        return leaks * before + (1 - leaks) * self._add_block(before, 0.0)

    def _extreme(self, name: str, tensors: list[Tensor], args: Any, kwargs: dict[str, Any]) -> Any:
        """The larger or the smaller of two tensors, or of one tensor's slices along some dimensions."""
        sign, dims = (
            _EXTREMES[name],
            kwargs.get("dim", kwargs.get("axis", args[1] if len(args) > 1 else None)),
        )
        if len(tensors) == 2:
            return sign * self._larger(name, sign * tensors[0], sign * tensors[1])
        if dims in (None, (), []):
            self._refuse(f"{name} over all rows")
        slices, dims = [sign * tensors[0]], [dims] if isinstance(dims, int) else dims
        for dim in dims:
            slices = [part for whole in slices for part in whole.split(1, dim)]
        values = reduce(partial(self._larger, name), slices)
        keep = kwargs.get("keepdim", kwargs.get("keepdims", len(args) > 2 and args[2]))
        values = sign * (values if keep else values.squeeze(dims))
        # Which slice it was is no function that a model can hold.
        return getattr(torch.return_types, name)((values, None)) if name in ("max", "min") else values

    def _larger(self, name: str, a: Tensor, b: Tensor) -> Tensor:
        """`b + relu(a − b)` where `a − b` is convex, and `a + relu(b − a)` where it is concave."""
        difference = a - b
        units = self._units(difference)
        hidden = [matrix for source, matrix in _jacobians(units, self._fresh).items() if source]
        weights = torch.cat([units.new_zeros(units.shape[1], 0), *hidden], dim=1)
        falls = (weights < 0).any(dim=1)
        if self.convex and (falls & (weights > 0).any(dim=1)).any():
            raise NotConvexError(
                f"Cannot import {self._place(name)}: each side has hidden units of its own. That may well be "
                "convex, but ReLUs with non-negative weights hold it only where the sides' difference is "
                "convex or concave. Make one side affine in the inputs, or read the module with "
                "import_network."
            )
        swapped = self._shaped(falls.expand_as(units), difference)
        return torch.where(swapped, a, b) + self._add_block(
            torch.where(swapped, -difference, difference), 0.0
        )

    def _units(self, values: Tensor) -> Tensor:
        """Values as (rows, units), whichever axis holds the rows."""
        if self._rows not in values.shape or not values.numel():
            self._refuse_shape(values)
        return values.movedim(values.shape.index(self._rows), 0).reshape(self._rows, -1)

    def _shaped(self, units: Tensor, like: Tensor) -> Tensor:
        """The reverse of `_units`."""
        axis = like.shape.index(self._rows)
        return units.reshape(like.movedim(axis, 0).shape).movedim(0, axis).contiguous()

    def _refuse_shape(self, values: Tensor) -> NoReturn:
        raise InputError(
            f"For {self._rows} rows of inputs, {self._place()} gives shape {tuple(values.shape)}. Keep "
            "the rows along the first dimension."
        )

    def _add_block(self, before: Tensor, leak: float | Tensor) -> Tensor:
        units = self._units(before)
        leaks = torch.as_tensor(leak, dtype=torch.float64).expand(units.shape[1])
        weights = {source: to_numpy(matrix) for source, matrix in _jacobians(units, self._fresh).items()}
        self.blocks.append(Block.of(weights, to_numpy(units[0]), to_numpy(leaks)))
        self._before.append(units)
        self._fresh.append(torch.zeros(units.shape, dtype=torch.float64, requires_grad=True))
        return self._shaped(self._fresh[-1], before)

    def blame(self, fall: Fall) -> str:
        """The first operation that makes one unit fall as an earlier one rises."""
        block, unit, source, column, _ = fall
        target = self._before[block][0, unit]
        for result, label in self._steps:
            (reach,) = _gradients(target, [result], None)
            if reach is not None:
                (slope,) = _gradients(result, [self._fresh[source]], reach.abs())
                if slope is not None and slope[0, column] < 0:
                    return label
        return f"the sum in front of activation {block}"

    def _refuse(self, name: str, place: str = "") -> NoReturn:
        raise NotConvexError(
            f"Cannot import {place or self._place(name)}.{refusals.reason(name)} "
            f"{refusals.PIECEWISE_LINEAR} {refusals.RETRAIN}"
        )

    def _place(self, operation: str = "") -> str:
        """The innermost layer that is running, and the line of the user's code."""
        names = {id(layer): name for name, layer in named_layers(self.module).items() if name}
        layer, line, frame = "", "", inspect.currentframe()
        while frame and frame.f_code is not Tracer.__init__.__code__:
            owner, home = frame.f_locals.get("self"), frame.f_globals.get("__name__", "")
            if not layer and id(owner) in names:
                layer = f"layer {names[id(owner)]!r} ({type(owner).__name__})"
            if not line and home.partition(".")[0] != "torch" and not home.startswith(__package__ or ""):
                line = f" at {os.path.basename(frame.f_code.co_filename)}, line {frame.f_lineno}"
            frame = frame.f_back
        where = (layer or f"{type(self.module).__name__}.forward") + line
        return f"the operation {operation!r} in {where}" if operation else where


def _gradients(output: Tensor, inputs: list[Tensor], weights: Tensor | None) -> Any:
    return torch.autograd.grad(output, inputs, weights, retain_graph=True, allow_unused=True)


def _jacobians(units: Tensor, sources: list[Tensor]) -> dict[int, Tensor]:
    """The matrices from each source to the units, leaving out those that are zero. Row i reads unit i."""
    parts = []
    for start in range(0, units.shape[1] if units.requires_grad else 0, len(units)):
        picked = units[:, start : start + len(units)].diagonal()
        found = _gradients(picked.sum(), sources, None)
        parts.append([None if rows is None else rows[: len(picked)] for rows in found])
    matrices = {s: torch.cat(rows) for s, rows in enumerate(zip(*parts, strict=True)) if rows[0] is not None}
    return {s: matrix for s, matrix in matrices.items() if matrix.any()}
