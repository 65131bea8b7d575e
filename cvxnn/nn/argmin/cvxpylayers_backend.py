"""The argmin layer through cvxpylayers: an epigraph program in which every weight is a parameter."""

from typing import Any

import cvxpy as cp
import numpy as np
import torch
from torch import Tensor

from cvxnn._core.errors import InputError
from cvxnn.nn.argmin.batch import Batch, Live, Optima, unsolved

_AGREEMENT = 1e-4
# The default back end's gradients are right to only three digits.
_SETTINGS = {
    "solve_method": "Clarabel",
    "mode": "dense",
    "tol_gap_abs": 1e-12,
    "tol_gap_rel": 1e-12,
    "tol_feas": 1e-12,
}


class EpigraphLayers:
    """Keeps the compiled `CvxpyLayer`, and holds its answers against the proven ones."""

    def __init__(self) -> None:
        try:
            from cvxpylayers.torch import CvxpyLayer
        except ImportError as error:
            raise InputError(
                f"cvxpylayers cannot be imported ({error}). Install it, or use backend='native'."
            ) from error
        self._kind = CvxpyLayer
        self._compiled: tuple[bytes | None, Any] = None, None

    def __call__(self, batch: Batch, optima: Optima, live: Live) -> Tensor:
        statement, (count, d) = batch.statement, optima.points.shape
        model, values = statement.columns.models[0], [live.costs, live.lower, live.upper]
        tuning, center = live.tuning.expand(count, -1), torch.tensor(model.input_center)
        for k, (scale, gate, bias) in enumerate(model.tuning_slices):
            scaled = live.input_weights[k] * tuning[:, None, scale]
            values += [scaled, tuning[:, bias] - scaled @ center]
            values += [live.hidden_weights[k - 1] * tuning[:, None, gate]] if k else []
        if len(optima.terms):
            values.append(live.sides)
        values = [value.expand(count, *value.shape[1:]) for value in values]
        if self._compiled[0] != optima.terms.tobytes():
            self._compiled = optima.terms.tobytes(), self._compile(batch, optima, values)
        (x,) = self._compiled[1](*values)

        # cvxpylayers can return numbers for a problem that it has not solved.
        found, contexts = x.detach().numpy(), np.broadcast_to(batch.contexts, (count, model.n_context))
        theirs, ours = (
            statement.evaluate(batch.sign, points, contexts, np.zeros(d))[0]
            + batch.sign * (points * batch.costs).sum(axis=1)
            for points in (np.nan_to_num(found), optima.points)
        )
        scale = optima.program.row_scales[0] + (abs(batch.costs) * (batch.upper - batch.lower)).sum(axis=1)
        agree = (abs(theirs - ours) <= _AGREEMENT * scale) & np.isfinite(found).all(axis=1)
        if not agree.all():
            why = "is unsolved: cvxpylayers missed its proven optimum. Use backend='native'."
            raise unsolved(np.flatnonzero(~agree).tolist(), count, why)
        return x + (torch.tensor(optima.points) - x.detach())

    def _compile(self, batch: Batch, optima: Optima, values: list[Tensor]) -> Any:
        statement, model = batch.statement, batch.statement.columns.models[0]
        parameters = [cp.Parameter(tuple(value.shape[1:])) for value in values]
        supply, x = iter(parameters), cp.Variable(model.n_inputs)
        cost, rules, after = next(supply), [x >= next(supply), x <= next(supply)], x
        for k, bias in enumerate(model.biases):
            before = next(supply) @ x + next(supply) + (next(supply) @ after if k else 0)
            after = cp.Variable(bias.size)
            rules += (
                [after >= before, after >= model.leak * before]
                if k < len(model.hidden)
                else [after == before]
            )
        if len(optima.terms):
            rules.append(optima.terms @ cp.hstack((x, after)) <= next(supply))
        objective = batch.sign * statement.objective @ after + cost @ x
        if statement.quadratic.any():
            objective += cp.quad_form(x, cp.psd_wrap(statement.quadratic))
        return self._kind(
            cp.Problem(cp.Minimize(objective), rules), parameters, [x], solver="DIFFCP", solver_args=_SETTINGS
        )
