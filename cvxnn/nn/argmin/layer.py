"""A torch layer that returns a convex network's optimal input."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from cvxnn._core.arrays import Array, as_choice
from cvxnn._core.errors import InputError
from cvxnn._core.schedules import Bounds, Values, as_bounds
from cvxnn.model import ConvexModel
from cvxnn.model.columns import ProblemColumns
from cvxnn.model.convex import as_contexts
from cvxnn.model.curves import require_piecewise_linear
from cvxnn.model.trainable import TorchModel, path_output, to_numpy
from cvxnn.nn.argmin.batch import Batch, Live, Optima, UnsolvedItemsError, solve_batch
from cvxnn.nn.argmin.gradient import with_gradient
from cvxnn.nn.modules.networks import ICNN
from cvxnn.solve import Limit
from cvxnn.solve.arguments import as_weights, state

__all__ = ["Argmin", "UnsolvedItemsError"]

SMOOTHING = 0.1


class Argmin(nn.Module):
    """For each item of a batch, the input that is proven to minimise

        objective·network(x, context) + linear_cost·x + (x − center)·quadratic_cost·(x − center)

    within bounds and limits. Gradients reach the context, the cost, the bounds and the network's weights.

    Args:
        network: An `ICNN`, a `PICNN`, or a `ConvexModel`, of which the layer trains a copy, `network`.
        bounds: As for `Problem`, and so are `objective`, `limits`, `inequalities` and `equalities`. A
            call may give other bounds. Limits are on the bare network, since training changes it.
        within_data: Whether to stay inside the data's region. By default, only if some bound is left open.
        quadratic_cost: As for `Problem`, with `center` 0. Without one the optimum jumps between vertices
            and its gradient to the cost is zero. So by default there is a bowl about the middle of the
            box that rises to a tenth of the output's standard deviation (or to 0.1) at the corners.
        maximize: Maximise a concave network, less the two costs.
        backend: "native" differentiates the active set of cvxnn's own solver. "cvxpylayers" differentiates
            the epigraph program through that library, and is much slower.

    Raises:
        UnsolvedItemsError: From a call in which some items are infeasible, or their optimum is not proven.

    >>> absolute = ConvexModel.from_weights([[[1], [-1]], [[0]]], [[[1, 1]]], [[0, 0], [0]])
    >>> cost = torch.tensor([[-3.0], [0.5]], requires_grad=True)
    >>> x = Argmin(absolute, bounds=(-3, 3), quadratic_cost=1)(linear_cost=cost)
    >>> x.sum().backward()
    >>> np.round([x.tolist(), cost.grad.tolist()], 9)[..., 0] + 0
    array([[ 1. ,  0. ],
           [-0.5,  0. ]])
    """

    def __init__(
        self,
        network: ICNN | TorchModel | ConvexModel,
        bounds: Bounds | None = None,
        *,
        quadratic_cost: Values | None = None,
        maximize: bool = False,
        objective: str | Values | None = None,
        limits: Limit | Sequence[Limit] = (),
        inequalities: tuple[Values, ArrayLike] | None = None,
        equalities: tuple[Values, ArrayLike] | None = None,
        within_data: bool | None = None,
        backend: str = "native",
    ) -> None:
        super().__init__()
        self.network = TorchModel(network) if isinstance(network, ConvexModel) else network
        if not isinstance(self.network, ICNN | TorchModel):
            raise InputError(
                f"Argmin takes an ICNN, a PICNN or a ConvexModel; got {type(network).__name__}. Convert a "
                "module of your own with cvxnn.from_torch."
            )
        model, self.sign = self.network.freeze(), -1 if maximize else 1
        require_piecewise_linear(model.curves, "The argmin layer")
        open_ends = (
            np.isnan(as_bounds(bounds, "bounds", model.input_names)).any() and model.region is not None
        )
        stay = bool(open_ends) if within_data is None else within_data
        given = state(model, bounds, objective, limits, inequalities, equalities, quadratic_cost, stay)
        given = replace(given, confidences=None)
        if len(given.columns.models) > 1:
            raise InputError(
                "Argmin takes limits on its own network only. Fit one model with several outputs."
            )
        given.program(self.sign)
        self.center, self._within_data = np.zeros(model.n_inputs), bool(within_data)
        if quadratic_cost is None:
            scales = np.ones(model.n_outputs) if model.output_scale is None else model.output_scale
            rise = SMOOTHING * (abs(given.objective) @ scales or 1.0) / model.n_inputs
            radius = np.where(given.upper > given.lower, (given.upper - given.lower) / 2, 1.0)
            given = replace(given, quadratic=np.diag(rise / radius**2))
            self.center = (given.lower + given.upper) / 2
        self._statement = replace(given, quadratic=(given.quadratic + given.quadratic.T) / 2)
        self._cvxpylayers = None
        if as_choice(backend, "backend", ("native", "cvxpylayers")) == "cvxpylayers":
            from cvxnn.nn.argmin.cvxpylayers_backend import EpigraphLayers

            self._cvxpylayers = EpigraphLayers()

    @property
    def quadratic_cost(self) -> Array:
        """The matrix of the quadratic term."""
        return self._statement.quadratic

    def forward(
        self,
        context: Tensor | Values | None = None,
        linear_cost: Tensor | Values | None = None,
        bounds: Sequence[Tensor | Values] | None = None,
    ) -> Tensor:
        """The optimal inputs, shape (batch, inputs), in the network's dtype and on its device.

        Args:
            context: (batch, contexts).
            linear_cost: (batch, inputs).
            bounds: `(lower, upper)`, each (batch, inputs), in place of the layer's own.

        One row of any of them serves the whole batch, as does one number for a cost or a bound.
        """
        model, statement = self.network.freeze(), self._statement
        statement = replace(statement, columns=ProblemColumns((model,)))
        if bounds is not None:
            if not isinstance(bounds, tuple | list) or len(bounds) != 2:
                raise InputError("Give bounds as (lower, upper), each of shape (batch, inputs).")
            statement = replace(statement, within_data=self._within_data)
        given = [0.0 if linear_cost is None else linear_cost, *(bounds or (statement.lower, statement.upper))]
        labels = "linear_cost", "The lower bounds", "The upper bounds"
        tables = [as_contexts(_plain(context), model.context_names)]
        tables += [
            as_weights(_plain(data), label, model.input_names)
            for data, label in zip(given, labels, strict=True)
        ]
        count = max(lengths) if all(lengths := [len(table) for table in tables]) else 0
        if set(lengths) - {1, count}:
            raise InputError(
                f"context, linear_cost and the two bounds have {lengths} rows. Give each one row, or as many "
                "as the others."
            )
        like = next(self.network.parameters())
        if not count:
            return like.new_empty(0, model.n_inputs)
        tilt = 2 * self.quadratic_cost @ self.center
        batch = Batch(statement, self.sign, tables[0], tables[1] - tilt, tables[2], tables[3])
        optima = solve_batch(batch)
        if not torch.is_grad_enabled() and self._cvxpylayers is None:
            return torch.tensor(optima.points).to(like)

        conditions, cost, lower, upper = (
            _live(data, table) for data, table in zip((context, *given), tables, strict=True)
        )
        A, W = self.network.weights()
        tuning = self.network.tuning(conditions.to(like) if model.n_context else None)
        live = Live(
            [_on_host(weight) for weight in A],
            [_on_host(weight) for weight in W],
            _on_host(tuning),
            _sides(optima, conditions),
            cost - torch.from_numpy(tilt) if tilt.any() else cost,
            lower,
            upper,
        )
        return (self._cvxpylayers or with_gradient)(batch, optima, live).to(like)


def _sides(optima: Optima, contexts: Tensor) -> Tensor:
    """The differentiable form of `optima.sides`."""
    statement = optima.statement
    terms, sides, _ = statement.rows
    moved = torch.tensor(sides) - contexts @ torch.tensor(terms[:, statement.columns.outputs.stop :].T)
    for path, _, normals in statement.rules:
        layers = (map(torch.tensor, arrays) for arrays in (path.weights, path.biases))
        scaling = torch.tensor(np.array((path.center, path.spread)))
        moved = moved + path_output(contexts, scaling, *layers) @ torch.tensor(normals.T)
    return moved[:, len(sides) - len(optima.terms) :]


def _plain(data: Any) -> Any:
    return to_numpy(data) if isinstance(data, Tensor) else data


def _on_host(tensor: Tensor) -> Tensor:
    return tensor.to("cpu", torch.float64)


def _live(data: Any, table: Array) -> Tensor:
    """A checked table as a tensor, joined to the graph that it came from."""
    if not isinstance(data, Tensor):
        return torch.from_numpy(table.copy())
    if data.shape == table.shape:
        return _on_host(data)
    return _on_host(data).reshape(table.shape) if data.ndim else _on_host(data).expand(table.shape)
