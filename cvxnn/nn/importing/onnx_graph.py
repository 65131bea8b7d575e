"""Reading an ONNX graph as blocks. Each node is run by ONNX's reference implementation, in float64.

A value that depends on the inputs is `Varying`: affine in the units of earlier blocks. A node that is affine
in such values is run once for each of those units, which gives its slopes. An activation starts a new block.
"""

from collections.abc import Sequence
from functools import reduce
from math import prod
from typing import Any, NamedTuple, NoReturn

import numpy as np
from onnx import ModelProto, NodeProto, TensorProto, helper, numpy_helper
from onnx.reference import ReferenceEvaluator

from cvxnn._core.arrays import Array, as_count
from cvxnn._core.errors import InputError
from cvxnn.nn.importing import refusals
from cvxnn.nn.importing.blocks import Block
from cvxnn.nn.importing.probing import FAR
from cvxnn.nn.options import MAX_COLUMNS, MAX_WIDTH

_SUMS = {"Add", "Sub", "Sum", "Mean", "Concat"}
_PRODUCTS = {"Mul", "MatMul", "Gemm"}
_AFFINE_IN_FIRST = """
    Identity Neg Div Reshape Flatten Squeeze Unsqueeze Transpose Expand Tile Slice Split Gather ReduceSum
    ReduceMean BatchNormalization Dropout Scaler Imputer ArrayFeatureExtractor LinearRegressor
"""
_FLOATS = (TensorProto.FLOAT, TensorProto.DOUBLE, TensorProto.FLOAT16, TensorProto.BFLOAT16)


class Varying(NamedTuple):
    """The tensor `constant + Σ_s Σ_j slopes[s][j] · (unit j of block s)`, for one row of inputs."""

    constant: Array
    slopes: dict[int, Array]


class Graph:
    """An ONNX model whose inputs are tables with a row for each sample, or are one sample with no such
    axis."""

    def __init__(self, proto: ModelProto) -> None:
        graph = proto.graph
        self.constants = {t.name: _widened(numpy_helper.to_array(t)) for t in graph.initializer}
        self.shapes = {item.name: _row_shape(item) for item in graph.input if item.name not in self.constants}
        self.outputs = [item.name for item in graph.output]
        self.numeric_outputs = sum(item.type.tensor_type.elem_type in _FLOATS for item in graph.output)
        if not self.shapes or not self.outputs:
            raise ValueError("it has no inputs or no outputs")
        self.sizes = [prod(shape) for _, shape in self.shapes.values()]
        as_count(sum(self.sizes), "The number of inputs", 1, MAX_COLUMNS)
        self.batch = max(rows for rows, _ in self.shapes.values())
        self.nodes = list(graph.node)
        self.versions = {entry.domain: entry.version for entry in proto.opset_import}
        self._runners: dict[str, ReferenceEvaluator] = {}
        self._blocks: list[Block] = []
        self.sigmoid = next((node for node in reversed(self.nodes) if node.op_type == "Sigmoid"), None)
        self.input_names = list(self.shapes) if len(self.sizes) > 1 == max(self.sizes) else None

    def output_names(self, count: int) -> list[str] | None:
        """The graph's names, if it has several outputs of one number each."""
        return self.outputs if len(self.outputs) == count > 1 else None

    def blocks(self) -> list[Block]:
        """The network up to its outputs, or up to its last sigmoid."""
        self._blocks = [Block.inputs(sum(self.sizes))]
        values: dict[str, Any] = self.constants | {"": None}
        for (name, (rows, shape)), part in zip(
            self.shapes.items(), self._split(np.eye(sum(self.sizes))), strict=True
        ):
            shape = (1,) * (rows != 0) + shape
            values[name] = Varying(np.zeros(shape), {0: part.reshape(-1, *shape)})
        wanted = self.outputs if self.sigmoid is None else self.sigmoid.input
        for node in self._needed(wanted):
            values.update(
                zip(node.output, self._trace(node, [values[name] for name in node.input]), strict=False)
            )
        (outputs,) = _affine(
            lambda *parts: [np.concatenate(parts, axis=None)], [values[name] for name in wanted]
        )
        self._add_block(outputs, 1.0)
        return self._blocks

    def run(self, rows: Array, wanted: Sequence[str]) -> list[Array]:
        """Some of the graph's values, each with a row for each row of inputs."""
        size, nodes, found = len(rows) if self.batch < 0 else max(self.batch, 1), self._needed(wanted), []
        for start in range(0, len(rows), size):
            values: dict[str, Any] = self.constants | {"": None}
            parts = self._split(np.resize(rows[start : start + size], (size, rows.shape[1])))
            for (name, (first, shape)), part in zip(self.shapes.items(), parts, strict=True):
                values[name] = part.reshape((size,) * (first != 0) + shape)
            for node in nodes:
                values.update(
                    zip(node.output, self._run(node, *(values[name] for name in node.input)), strict=False)
                )
            found.append([np.reshape(values[name], (size, -1)) for name in wanted])
        return [np.vstack(parts)[: len(rows)] for parts in zip(*found, strict=True)]

    def refuse(self, node: NodeProto, why: str = "") -> NoReturn:
        where = f" in node {node.name!r}" if node.name else ""
        raise InputError(
            f"Cannot import the operation {node.op_type!r}{where}. {why or refusals.reason(node.op_type)} "
            "Build "
            "the network from linear layers, sums, ReLU, leaky ReLU, abs, max and min."
        )

    def _split(self, rows: Array) -> list[Array]:
        return np.hsplit(rows, np.cumsum(self.sizes)[:-1])

    def _needed(self, wanted: Sequence[str]) -> list[NodeProto]:
        names, nodes = set(wanted), []
        for node in reversed(self.nodes):
            if names.intersection(filter(None, node.output)):
                names.update(node.input)
                nodes.append(node)
        return nodes[::-1]

    def _run(self, node: NodeProto, *arguments: Any) -> list[Any]:
        if node.op_type == "ZipMap" or (node.op_type == "Cast" and _settings(node)["to"] in _FLOATS):
            return [np.asarray(arguments[0], dtype=float)]
        if any(item.HasField("g") or item.HasField("sparse_tensor") for item in node.attribute):
            self.refuse(node, "Branches, loops and sparse tensors are not read.")
        if node.output[0] not in self._runners:
            # A node may read one value twice, with different tensors in the two places while it is probed.
            own = NodeProto()
            own.CopyFrom(node)
            own.input[:] = [name and f"argument {k}" for k, name in enumerate(node.input)]
            inputs, outputs = (
                [helper.make_empty_tensor_value_info(name) for name in names if name]
                for names in (own.input, own.output)
            )
            try:
                self._runners[node.output[0]] = ReferenceEvaluator(
                    helper.make_graph([own], "node", inputs, outputs), opsets=self.versions
                )
            except (NotImplementedError, RuntimeError):
                self.refuse(node)
        given = {f"argument {k}": value for k, value in enumerate(arguments) if value is not None}
        return [_widened(value) for value in self._runners[node.output[0]].run(None, given)]

    def _trace(self, node: NodeProto, arguments: list[Any]) -> Sequence[Any]:
        name, settings = node.op_type, _settings(node)
        varies = [isinstance(argument, Varying) for argument in arguments]
        if not any(varies) or name in ("Shape", "Size") or (name == "CastLike" and not varies[0]):
            return self._run(node, *(getattr(argument, "constant", argument) for argument in arguments))
        if name in ("Max", "Min"):
            sign = 1.0 if name == "Max" else -1.0
            return [reduce(lambda a, b: self._extreme(a, b, sign), arguments)]
        if name in _PRODUCTS and all(varies[:2]):
            self.refuse(
                node, "It multiplies two values that depend on the inputs, which is not piecewise linear."
            )
        if name not in _SUMS | _PRODUCTS and name != "CastLike" and any(varies[1:]):
            self.refuse(node)
        padded: list[Any] = [*arguments, None, None]
        first, second, third = padded[:3]
        if name in ("Relu", "Abs", "LeakyRelu", "PRelu"):
            leaks = {
                "Relu": 0.0,
                "Abs": -1.0,
                "LeakyRelu": settings.get("alpha", np.float32(0.01)),
                "PRelu": second,
            }
            return [self._leaky(first, np.asarray(leaks[name], dtype=float))]
        if name == "Clip":
            for end, sign in ((settings.get("min", second), 1.0), (settings.get("max", third), -1.0)):
                if end is not None and abs(end) < np.finfo(np.float32).max:
                    first = self._extreme(first, np.asarray(end, dtype=float), sign)
            return [first]
        if settings.get("training_mode") or (name == "Dropout" and third):
            self.refuse(node, "It was exported in training mode; call the module's eval() before exporting.")
        is_cast = name == "CastLike" and (varies[1] or second.dtype == float)
        if is_cast or (name == "Cast" and settings["to"] in _FLOATS):
            return [first]
        if (
            name not in {*_SUMS, *_PRODUCTS, *_AFFINE_IN_FIRST.split()}
            or settings.get("post_transform", b"NONE") != b"NONE"
        ):
            self.refuse(node)
        if name == "Imputer":  # it leaves a complete row as it is
            return [first] if np.isnan(settings.get("replaced_value_float", 0.0)) else self.refuse(node)
        if name == "Reshape" and self.batch > 1 and second[0] == self.batch:  # one row is traced
            arguments = [first, np.r_[1, second[1:]]]
        return _affine(lambda *given: self._run(node, *given)[: 1 if name == "Dropout" else None], arguments)

    def _extreme(self, a: Any, b: Any, sign: float) -> Any:
        """`max(a, b) = b + relu(a − b)`, and `min(a, b) = b − relu(b − a)`."""
        if not isinstance(a, Varying):
            if not isinstance(b, Varying):
                return sign * np.maximum(sign * a, sign * b)
            a, b = b, a
        (gap,) = _affine(lambda a, b: [sign * (a - b)], [a, b])
        return _affine(lambda b, excess: [b + sign * excess], [b, self._add_block(gap, 0.0)])[0]

    def _leaky(self, before: Varying, leak: Array) -> Varying:
        """p right of zero and `leak·p` left of it, which is `leak·p + (1 − leak)·relu(p)`."""
        if ((leak >= 0) & (leak <= 1)).all():
            return self._add_block(before, leak)
        return _affine(lambda p, z: [leak * p + (1 - leak) * z], [before, self._add_block(before, 0.0)])[0]

    def _add_block(self, before: Varying, leak: float | Array) -> Varying:
        shape = before.constant.shape
        size = as_count(before.constant.size, "The width of a layer", 1, MAX_WIDTH)
        weights = {source: slopes.reshape(-1, size).T for source, slopes in before.slopes.items()}
        self._blocks.append(Block.of(weights, before.constant.ravel(), np.broadcast_to(leak, shape).ravel()))
        return Varying(np.zeros(shape), {len(self._blocks) - 1: np.eye(size).reshape(size, *shape)})


def _affine(function: Any, arguments: Sequence[Any]) -> list[Varying]:
    """The results of a function that is affine in those of its arguments that are `Varying`."""
    varying = [argument for argument in arguments if isinstance(argument, Varying)]

    def along(source: int, unit: int) -> list[Array]:
        """With no such source, this is the function at zero."""
        return function(
            *(
                a
                if not isinstance(a, Varying)
                else FAR * a.slopes[source][unit]
                if source in a.slopes
                else np.zeros_like(a.constant)
                for a in arguments
            )
        )

    origins = along(-1, 0)
    results = [Varying(value, {}) for value in function(*(getattr(a, "constant", a) for a in arguments))]
    for source, width in {s: len(slopes) for a in varying for s, slopes in a.slopes.items()}.items():
        probes = zip(*(along(source, unit) for unit in range(width)), strict=True)
        for result, origin, probed in zip(results, origins, probes, strict=True):
            result.slopes[source] = (np.array(probed) - origin) / FAR
    return results


def _row_shape(item: Any) -> tuple[int, tuple[int, ...]]:
    """The number of rows that an input must have, and the shape of one. The number is 0 where there is no
    axis for rows, and −1 where any will do."""
    kind = item.type.tensor_type
    dims = [dim.dim_value if dim.dim_value > 0 else -1 for dim in kind.shape.dim]
    if kind.elem_type == TensorProto.STRING or not dims or -1 in dims[1:]:
        raise InputError(
            f"The input {item.name!r} must be numbers, with a fixed number of columns. Export the network "
            "again, with only its rows left open."
        )
    return (0, tuple(dims)) if len(dims) == 1 and dims[0] > 0 else (dims[0], tuple(dims[1:]))


def _settings(node: NodeProto) -> dict[str, Any]:
    return {item.name: helper.get_attribute_value(item) for item in node.attribute}


def _widened(value: Any) -> Any:
    value = np.asarray(value)
    return value.astype(float) if "float" in value.dtype.name else value
