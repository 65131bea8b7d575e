"""A tiny case of every job that has kernels. Run as a script, it prints their answers as JSON."""

import json

import numpy as np
import torch

import cvxnn
from cvxnn import cluster, control, invertible, landscape


def answers():
    rng, found = np.random.default_rng(0), {}
    A, W = rng.normal(size=(9, 3)), rng.uniform(size=(1, 9))
    model = cvxnn.ConvexModel.from_weights([A, np.zeros((1, 3))], [W], [rng.normal(size=9), [0]])
    problem = cvxnn.Problem(model, (-1, 1), quadratic_cost=0.1, inequalities=([[1, 1, 1]], [0.2]))
    results = {"solve": problem.minimize()}

    tank = cvxnn.ConvexModel.from_weights([[[1, 1], [0, 1]], [[0.5, 1]]], [[[0.2, 0.1]]], [[-1, 0], [0]])
    mpc = control.MPC(control.Dynamics.from_model(tank, 1, 1), 4, (0, 1), output_limits=(None, 1.2))
    results |= {f"plan from {level}": mpc.step(state=[level], input_cost=-1) for level in (0.0, 0.5)}

    heat = rng.normal(size=60)
    level = np.convolve(heat, [0, 1, 0.5, 0.25])[:60] + 0.1 * rng.normal(size=60)
    dynamics = control.fit_dynamics(heat, level, order=1, horizon=3, form="linear", curvature="affine")
    found["dynamics"] = float(dynamics.simulate(heat[:9], past_inputs=heat, past_outputs=level).sum())

    X, y = rng.normal(size=(7, 2)), rng.normal(size=7)
    for inputs in (1, 2):
        results[f"relu {inputs}"] = landscape.global_optimum(X[:, :inputs], y, certificate=True, threads=1)
    results["decay"] = landscape.weight_decay_optimum(X[:5], y[:5], 0.5)
    for name, result in results.items():
        assert result.status == "optimal" and cvxnn.check(result), name
        found[name] = result.value
    found["cells"] = landscape.count_cells(X)

    blobs = np.repeat(6 * np.eye(3), 4, axis=0) + rng.normal(size=(12, 3))
    for gamma in (0.0, 12.0):
        fit = cluster.SoftKMeans(3, gamma=gamma, search=0.1, tol=1e-7, random_state=0, threads=1).fit(blobs)
        found[f"cluster {gamma}"] = fit.objective_
    found["memberships"] = float(cluster.best_memberships(blobs**2, 9.0).std())

    with torch.random.fork_rng(devices=[]), torch.no_grad():
        torch.manual_seed(0)
        flow, z = invertible.InvertibleResNet(2, blocks=1, hidden=(4,)), torch.randn(32, 2)
        found["flow"] = float(flow.log_prob(z).mean() + flow.inverse(z).square().mean())
    return found


if __name__ == "__main__":
    print(json.dumps(answers()))
