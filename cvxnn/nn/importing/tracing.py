"""Running a user's module once, and reading off the affine map in front of each activation.

Every torch operation on a value that depends on the inputs must be linear in it, or a known activation.
The parameters are detached first, which makes `requires_grad` mean "depends on the inputs".
"""

import inspect
import os
from typing import Any, NoReturn

import torch
from torch import Tensor, nn

from cvxnn._core.errors import InputError, NotConvexError
from cvxnn.nn.importing import refusals
from cvxnn.nn.importing.blocks import Fall
from cvxnn.nn.importing.copying import InDouble, named_layers, named_tensors, tensors_in
from cvxnn.nn.importing.units import Units, Unreadable, gradients

_ROW_COUNTS = (131, 137, 139, 149, 151, 157)
"""For the traced batch. The first that is no layer's width is taken, so that the rows' axis can be told."""

_NAMES = """
    add radd iadd sub rsub isub subtract neg negative positive pos sum mean
    cat concat concatenate hstack stack column_stack getitem split chunk unbind narrow select index_select
    view view_as reshape reshape_as flatten unflatten squeeze unsqueeze expand expand_as repeat
    t T mT transpose permute contiguous clone copy to type type_as double cpu
    as_tensor atleast_1d atleast_2d pad setitem broadcast_tensors cumsum flip roll
    avg_pool1d avg_pool2d adaptive_avg_pool1d adaptive_avg_pool2d
"""
_LINEAR = set(_NAMES.split())
_FIXED_WHEN_EVALUATING = {"dropout", "batch_norm"}
_ELEMENTWISE = ("mul", "rmul", "imul", "multiply")
# Where the factors of each product stand among its arguments.
_PRODUCTS = dict.fromkeys((*_ELEMENTWISE, "matmul", "rmatmul", "mm", "mv"), slice(0, 2))
_PRODUCTS |= dict.fromkeys(("linear", "bmm", "tensordot", "conv1d", "conv2d"), slice(0, 2))
_PRODUCTS |= {"addmm": slice(1, 3), "einsum": slice(1, None)}
_QUOTIENTS = {"div", "truediv", "itruediv", "divide"}
_FACTS = """
    shape size dim ndim ndimension numel len dtype device layout is_cuda requires_grad is_floating_point
    zeros_like ones_like new_zeros new_ones
"""
_ABOUT = set(_FACTS.split())
_EXTREMES = dict.fromkeys(("max", "maximum", "amax"), 1) | dict.fromkeys(("min", "minimum", "amin"), -1)
_RESHAPING = {"view", "reshape", "flatten", "squeeze", "unsqueeze", "getitem", "contiguous", "clone", "to"}
_NORMS = ("norm", "linalg_norm", "linalg_vector_norm")
# Each activation's further arguments, in order, with their defaults.
_ACTIVATIONS: dict[str, dict[str, Any]] = {
    **{name: {} for name in ("relu", "relu6", "abs", "absolute", "square", "log_sigmoid")},
    **{name: {"min": None, "max": None} for name in ("clamp", "clip", "clamp_min")},
    **{name: {"exponent": None} for name in ("pow", "ipow")},
    **{name: {"alpha": 1.0} for name in ("elu", "celu")},
    "clamp_max": {"max": None},
    "hardtanh": {"min_val": -1.0, "max_val": 1.0},
    "leaky_relu": {"negative_slope": 0.01},
    "prelu": {"weight": None},
    "softplus": {"beta": 1.0, "threshold": 20.0},
}
_REMEDY = (
    "Build the module from linear layers, sums, ReLU, leaky ReLU, abs, max and min; a convex one may also "
    "have "
    "squares, softplus and ELU."
)
# These take only a shape or a type from one argument. The slice holds the others.
_READ = dict.fromkeys(("to", "type_as", "expand_as", "view_as", "reshape_as"), slice(0, 1))
_READ |= dict.fromkeys(("new_tensor", "new_full", "new_empty", "full_like", "empty_like"), slice(1, None))


class Tracer(InDouble):
    """Reads a module whose parameters are float64 and detached.

    Attributes:
        units: Its blocks, of which the last is its outputs.
        sigmoid: Where it ends in a sigmoid, if it does. The outputs are then what enters that.
    """

    def __init__(self, module: nn.Module, n_inputs: int, convex: bool) -> None:
        super().__init__()
        self.module, self.sigmoid = module, ""
        widths = {n_inputs, *(size for _, tensor in named_tensors(module) for size in tensor.shape)}
        self.units = Units(min(_ROW_COUNTS, key=widths.__contains__), n_inputs, convex)
        self._steps: list[tuple[Tensor, str]] = []
        # By a tensor's id, which holding the tensor keeps from being used again: the parameter that it last
        # met, and for the square that stands in for a Euclidean norm, where that norm is.
        self._met: dict[int, tuple[Tensor, str]] = {
            id(tensor): (tensor, repr(name))
            for name, tensor in named_tensors(module)
            if isinstance(tensor, nn.Parameter)
        }
        self._norms: dict[int, tuple[Tensor, str]] = {}
        with self:
            outputs = module(self.units.fresh[0].clone())
        if not isinstance(outputs, Tensor):
            raise InputError(
                f"The module returns a {type(outputs).__name__}. Wrap it in one that returns a single tensor."
            )
        if outputs.shape[:1] != (self.units.rows,) or not outputs.numel():
            raise InputError(
                f"For {self.units.rows} rows of inputs, the module gives shape {tuple(outputs.shape)}. Keep "
                "the "
                "rows along the first dimension."
            )
        self._require_no_norm([outputs])
        self.units.add(outputs, 1.0)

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
        else:
            try:
                result = self._curved(name, args, kwargs, varying)
            except Unreadable as why:
                raise NotConvexError(f"Cannot import {self._place(name)}. {why}") from None
            if result is None:
                self._require_linear(name, args, kwargs, varying)
                result = function(*args, **kwargs)
                written = tensors_in(args[0] if name == "setitem" else result)
                if not any(part.requires_grad for part in written):  # such as a cast to whole numbers
                    self._refuse(name)
            elif spelt == f"{name}_" or name in ("imul", "ipow") or kwargs.get("inplace"):
                result = varying[0].copy_(result)
        met = [self._met.get(id(tensor)) for tensor in sorted(tensors, key=lambda t: t.requires_grad)]
        label = next((pair[1] for pair in met if pair), None)
        if (
            varying
            and name
            in {*_PRODUCTS, *_QUOTIENTS, "batch_norm", "neg", "sub", "rsub", *_ACTIVATIONS, *_EXTREMES}
            and isinstance(result, Tensor)
        ):
            own = not all(tensor.requires_grad or id(tensor) not in self._met for tensor in tensors)
            self._steps.append((result, f"{label}, in {self._place()}" if own else self._place(name)))
            result = result if any(result is tensor for tensor in tensors) else result.clone()
        if label and isinstance(result, Tensor) and (varying or id(result) not in self._met):
            self._met[id(result)] = result, label
        return result

    def _curved(self, name: str, args: Any, kwargs: dict[str, Any], varying: list[Tensor]) -> Any:
        """The result of an activation, or None for any other operation."""
        first, units = varying[0], self.units
        alone = len(varying) == 1 and first is (args[0] if args else kwargs.get("input"))
        if self.sigmoid and name not in _RESHAPING:
            self._refuse("sigmoid", self.sigmoid)
        if "out" in kwargs and kwargs["out"] is not None:
            self._refuse(f"{name} with out=")
        if name in _ACTIVATIONS and alone:
            defaults = _ACTIVATIONS[name]
            return self._activate(
                name, first, defaults | dict(zip(defaults, args[1:], strict=False)) | kwargs
            )
        self._require_no_norm(varying)
        if name in ("sigmoid", "special_expit") and not units.convex:
            self.sigmoid = self._place(name)
            return first
        if name in _ELEMENTWISE and len(varying) == 2:
            return units.product(*varying)
        if name in _NORMS and alone:
            return self._norm(
                name, first, dict(zip(("p", "dim", "keepdim"), args[1:], strict=False)) | kwargs
            )
        return self._extreme(name, args, kwargs) if name in _EXTREMES else None

    def _activate(self, name: str, before: Tensor, given: dict[str, Any]) -> Tensor:
        units = self.units
        if name in ("square", "pow", "ipow"):
            if not (torch.as_tensor(given.get("exponent", 2)) == 2).all():
                raise Unreadable("Of the powers, only the square is read. Use that.")
            return before.clone() if id(before) in self._norms else units.square(before)
        self._require_no_norm([before])
        if name in ("leaky_relu", "prelu", "abs", "absolute"):
            return units.leaky(before, given.get("negative_slope", given.get("weight", -1.0)))
        if name in ("softplus", "log_sigmoid"):
            return units.softplus(before, given.get("beta", -1.0), given.get("threshold", 20.0))
        if name in ("elu", "celu"):
            return units.elu(before, given["alpha"], given["alpha"] if name == "celu" else 1.0)
        ends = (given.get(end, given.get(f"{end}_val")) for end in ("min", "max"))
        return units.clamp(before, *{"relu": (0.0, None), "relu6": (0.0, 6.0)}.get(name, ends))

    def _extreme(self, name: str, args: Any, kwargs: dict[str, Any]) -> Any:
        """The larger or the smaller of two tensors, or of one tensor's slices along some dimensions."""
        slices = tensors_in((args, kwargs))
        if len(slices) == 2:
            return self.units.extreme(_EXTREMES[name], slices)
        dims = kwargs.get("dim", kwargs.get("axis", args[1] if len(args) > 1 else None))
        if dims in (None, (), []):
            raise Unreadable("It runs over all rows. Give it a dimension.")
        for dim in (dims := [dims] if isinstance(dims, int) else dims):
            slices = [part for whole in slices for part in whole.split(1, dim)]
        values = self.units.extreme(_EXTREMES[name], slices)
        keep = kwargs.get("keepdim", kwargs.get("keepdims", len(args) > 2 and args[2]))
        values = values if keep else values.squeeze(dims)
        # Which slice it was is no function that a model can hold.
        return getattr(torch.return_types, name)((values, None)) if name in ("max", "min") else values

    def _norm(self, name: str, values: Tensor, given: dict[str, Any]) -> Tensor:
        """A 1-norm, or in place of a Euclidean norm its square, for the squaring that must follow."""
        order, along = given.get("p", given.get("ord")), (given.get("dim"), given.get("keepdim", False))
        if order not in (1, 2, None, "fro") or not isinstance(along[0], int):
            raise Unreadable(
                "Only the 1-norm and the squared 2-norm along one dimension are read. Use those."
            )
        if order == 1:
            return self.units.leaky(values, -1.0).sum(*along)
        square = self.units.square(values).sum(*along)
        self._norms[id(square)] = square, self._place(name)
        return square

    def _require_no_norm(self, values: list[Tensor]) -> None:
        for tensor in values:
            if id(tensor) in self._norms:
                self._refuse("norm", self._norms[id(tensor)][1])

    def _require_linear(self, name: str, args: Any, kwargs: dict[str, Any], varying: list[Tensor]) -> None:
        if name in _PRODUCTS:
            named = [value for key, value in kwargs.items() if key != "bias"]
            factors = [
                tensor for tensor in tensors_in((args[_PRODUCTS[name]], named)) if tensor.requires_grad
            ]
            if len(factors) > 1:
                sources = [self._met.get(id(tensor), (None, "the inputs"))[1] for tensor in factors]
                raise NotConvexError(
                    f"{self._place()} multiplies a value from {sources[0]} by one from {sources[1]}. Such a "
                    "product need not be convex, and is read only where it is an elementwise square. Write a "
                    "quadratic form as a sum of squares."
                )
        elif name not in _LINEAR:
            only_first = len(varying) == 1 and bool(args) and varying[0] is args[0]
            fixed = name in _FIXED_WHEN_EVALUATING and kwargs.get("training") is False
            if not (only_first and (fixed or (name in _QUOTIENTS and not kwargs.get("rounding_mode")))):
                self._refuse(name)

    def blame(self, fall: Fall) -> str:
        """The first operation that makes one unit fall as an earlier one rises."""
        block, unit, source, column, _ = fall
        target = self.units.before[block][0, unit]
        for result, label in self._steps:
            (reach,) = gradients(target, [result], None)
            if reach is not None:
                (slope,) = gradients(result, [self.units.fresh[source]], reach.abs())
                if slope is not None and slope[0, column] < 0:
                    return label
        return f"the sum in front of activation {block}"

    def _refuse(self, name: str, place: str = "") -> NoReturn:
        raise NotConvexError(f"Cannot import {place or self._place(name)}. {refusals.reason(name)} {_REMEDY}")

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
