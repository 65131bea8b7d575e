"""The same ReLU problems given to Gurobi, SCIP and pyscnn, each on one thread."""

import time

import numpy as np


def _over_signs(solve, X, y, neurons, cutoff, seconds):
    """One model for each count of positive neurons, each cut off by the best so far: loss, time, proven."""
    rows, best, spent = np.column_stack([X, np.ones(len(X))]), cutoff, 0.0
    for positives in range(neurons + 1):
        signs = np.where(np.arange(neurons) < positives, 1.0, -1.0)
        weights, elapsed, proven = solve(rows, y, signs, best, seconds - spent)
        spent += elapsed
        if weights is not None:
            best = min(best, float(np.sum((np.maximum(rows @ weights.T, 0) @ signs - y) ** 2)))
        if not proven or spent >= seconds:
            return best, seconds, False
    return best, spent, True


def _gurobi(rows, y, signs, cutoff, seconds):
    import gurobipy as gp

    options = {"OutputFlag": 0, "Threads": 1, "TimeLimit": seconds, "MIPGap": 1e-6, "Cutoff": cutoff}
    with gp.Env(params=options) as environment, gp.Model(env=environment) as model:
        w = model.addMVar((len(signs), rows.shape[1]), lb=-np.inf)
        h, on = model.addMVar((len(y), len(signs))), model.addMVar((len(y), len(signs)), vtype="B")
        errors = model.addMVar(len(y), lb=-np.inf)
        model.addConstr(h >= rows @ w.T)
        model.addGenConstrIndicator(on, True, h <= rows @ w.T)
        model.addGenConstrIndicator(on, False, h <= 0)
        model.addConstr(errors == h @ signs - y)
        for j in np.flatnonzero(signs[:-1] == signs[1:]):
            model.addConstr(w[j, 0] >= w[j + 1, 0])
        model.setObjective(errors @ errors)
        model.optimize()
        return w.X if model.SolCount else None, model.Runtime, model.Status in (2, 3, 6)


def _scip(rows, y, signs, cutoff, seconds):
    from pyscipopt import Model, quicksum

    model = Model()
    model.hideOutput()
    model.setParams({"limits/time": seconds, "limits/gap": 1e-6})
    w = [[model.addVar(lb=None) for _ in rows[0]] for _ in signs]
    for j in np.flatnonzero(signs[:-1] == signs[1:]):
        model.addCons(w[j][0] >= w[j + 1][0])
    squares = []
    for row, target in zip(rows, y, strict=True):
        outputs = [model.addVar() for _ in signs]
        for h, weights in zip(outputs, w, strict=True):
            on, height = model.addVar(vtype="B"), quicksum(a * b for a, b in zip(row, weights, strict=True))
            model.addCons(h >= height)
            model.addConsIndicator(h - height <= 0, on)
            model.addConsIndicator(h <= 0, on, activeone=False)
        error = model.addVar(lb=None)
        squares.append(model.addVar())
        model.addCons(error == quicksum(s * h for s, h in zip(signs, outputs, strict=True)) - target)
        model.addCons(error * error <= squares[-1])
    model.setObjective(quicksum(squares))
    model.setObjlimit(cutoff)
    model.optimize()
    weights = np.array([[model.getVal(each) for each in row] for row in w]) if model.getNSols() else None
    return weights, model.getSolvingTime(), model.getStatus() in ("optimal", "gaplimit", "infeasible")


def gurobi(X, y, neurons, cutoff, seconds):
    return _over_signs(_gurobi, X, y, neurons, cutoff, seconds)


def scip(X, y, neurons, cutoff, seconds):
    return _over_signs(_scip, X, y, neurons, cutoff, seconds)


def pyscnn(X, y, decay, patterns):
    """The objective of weight_decay_optimum at pyscnn's network, once balanced, and the time."""
    from scnn.optimize import optimize
    from scnn.regularizers import NeuronGL1

    rows, began = np.column_stack([X, np.ones(len(X))]), time.perf_counter()
    penalty = NeuronGL1(decay / len(y))
    model, _ = optimize("relu", patterns, rows, y, regularizer=penalty, unitize_data=False, dtype="float64")
    elapsed, (hidden, outer) = time.perf_counter() - began, model.get_parameters()
    errors = np.maximum(rows @ hidden.T, 0) @ outer.ravel() - y
    return errors @ errors + 2 * decay * np.linalg.norm(hidden, axis=1) @ np.abs(outer.ravel()), elapsed
