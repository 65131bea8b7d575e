"""A model's epigraph LP, handed straight to highspy and gurobipy and kept warm between solves."""

from functools import cache

import numpy as np
from scipy import sparse


class DirectLP:
    """Minimise `cost·v + constant` with `matrix v ≥ sides` (equal in the first `equal` rows).

    The variables are the centred inputs, each layer's scaled copy of them if the context scales them, and
    the gated units. So a new context changes only the sides, the costs and one coefficient a row.
    """

    def __init__(self, model, lower, upper):
        self.model, d, widths = model, model.n_inputs, model.hidden
        probe = np.random.default_rng(0).normal(size=(8, model.n_context))
        varies = np.ptp(np.atleast_2d(model.tuning(probe)), axis=0) > 0
        self.scaled = [k for k in range(len(widths)) if varies[model.tuning_slices[k][0]].any()]
        self.gated = any(varies[gate].any() for _, gate, _ in model.tuning_slices)
        self.equal = d * len(self.scaled)
        size = d + self.equal + sum(widths)
        matrix = np.eye(size)[d:]
        start = d + self.equal
        for k, width in enumerate(widths):
            copy = d * (1 + self.scaled.index(k)) if k in self.scaled else 0
            rows = slice(start - d, start - d + width)
            matrix[rows, copy : copy + d] = -model.input_weights[k]
            if k:
                matrix[rows, start - widths[k - 1] : start] = -model.hidden_weights[k - 1]
            start += width
        self.entries = [(row, row % d) for row in range(self.equal)]
        self.entries += [(row, row + d) for row in range(self.equal, size - d)] * self.gated
        for row, column in self.entries[: self.equal]:
            matrix[row, column] = -1
        self.matrix = sparse.csr_array(matrix)
        self.lower = np.r_[lower - model.input_center, np.full(self.equal, -np.inf), np.zeros(sum(widths))]
        self.upper = np.r_[upper - model.input_center, np.full(size - d, np.inf)]

    def data(self, context, price):
        """The cost, constant, sides and changing coefficients for one solve."""
        model, tuning = self.model, self.model.tuning(context)
        scales, gates, biases = ([tuning[layer[i]] for layer in model.tuning_slices] for i in range(3))
        cost = np.zeros(len(self.lower))
        cost[: len(price)] = price + model.input_weights[-1][0] * scales[-1]
        cost[-model.hidden[-1] :] = model.hidden_weights[-1][0]
        gate = np.concatenate(gates)
        shut = gate < 1e-9
        sides = np.r_[np.zeros(self.equal), np.where(shut, -1e6, np.concatenate(biases[:-1]))]
        coefficients = np.concatenate(
            [[], *(-scales[k] for k in self.scaled), *[1 / np.where(shut, 1, gate)] * self.gated]
        )
        return cost, biases[-1][0] + price @ model.input_center, sides, coefficients


class Highs:
    def __init__(self, lp):
        import highspy

        self.lp, self.solver = lp, highspy.Highs()
        self.solver.setOptionValue("output_flag", False)
        self.solver.addVars(len(lp.lower), lp.lower, lp.upper)
        count = lp.matrix.shape[0]
        self.rows, self.columns = np.arange(count, dtype=np.int32), np.arange(len(lp.lower), dtype=np.int32)
        self.tops = np.where(self.rows < lp.equal, 0, np.inf)
        self.solver.addRows(
            count,
            np.zeros(count),
            self.tops,
            lp.matrix.nnz,
            lp.matrix.indptr[:-1],
            lp.matrix.indices,
            lp.matrix.data,
        )

    def solve(self, data, new_context):
        cost, constant, sides, coefficients = data
        self.solver.changeColsCost(len(cost), self.columns, cost)
        if new_context:
            self.solver.changeRowsBounds(len(sides), self.rows, sides, self.tops)
            for (row, column), value in zip(self.lp.entries, coefficients.tolist(), strict=True):
                self.solver.changeCoeff(row, column, value)
        self.solver.run()
        self.x = self.solver.getSolution().col_value[: self.lp.model.n_inputs]
        return self.solver.getObjectiveValue() + constant


class Gurobi:
    def __init__(self, lp):
        import gurobipy

        self.lp, self.solver = lp, gurobipy.Model(env=_gurobi_environment())
        variables = self.solver.addMVar(len(lp.lower), lb=lp.lower, ub=lp.upper)
        senses = np.where(np.arange(lp.matrix.shape[0]) < lp.equal, "=", ">")
        rows = self.solver.addMConstr(lp.matrix, variables, senses, np.zeros(len(senses)))
        self.variables, self.rows = variables.tolist(), rows.tolist()

    def solve(self, data, new_context):
        cost, constant, sides, coefficients = data
        changed = len(cost) if new_context else self.lp.model.n_inputs
        self.solver.setAttr("Obj", self.variables[:changed], cost[:changed].tolist())
        if new_context:
            self.solver.setAttr("RHS", self.rows, sides.tolist())
            for (row, column), value in zip(self.lp.entries, coefficients.tolist(), strict=True):
                self.solver.chgCoeff(self.rows[row], self.variables[column], value)
        self.solver.optimize()
        self.x = self.solver.getAttr("X", self.variables[: self.lp.model.n_inputs])
        return self.solver.ObjVal + constant


@cache
def _gurobi_environment():
    import gurobipy

    return gurobipy.Env(params={"OutputFlag": 0, "Threads": 1})
