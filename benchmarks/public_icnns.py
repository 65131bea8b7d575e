"""Ten public ICNN classes: how many import and are solved, and how soon beside Clarabel on their cones.

python -m benchmarks.public_icnns [--inputs 2 8 32] [--seeds 3]
"""

import argparse
import time
import warnings

import cvxpy as cp
import numpy as np
import torch
from threadpoolctl import threadpool_limits

import cvxnn
from cvxnn.model.curves import ELU
from tests.reference.public_icnns import CLASSES

WIDTH, REACH = 32, 4.0


def planted(name, inputs, seed):
    """A model, a price that cancels the module's gradient at a random point, and so the least value."""
    torch.manual_seed(seed)
    module = CLASSES[name](inputs, WIDTH).eval()
    model, point = (
        cvxnn.from_torch(module, inputs),
        torch.randn(1, inputs).clamp(-3, 3).double().requires_grad_(),
    )
    value = model.to_torch()(point).sum()
    price = -torch.autograd.grad(value, point)[0][0].numpy()
    return model, price, value.item() + price @ point[0].detach().numpy()


def clarabel_seconds(model, price):
    """The time through cvxpy, and the solver's part, at its default tolerances. cvxpy has no ELU."""
    if any(ELU in codes for codes in model.curves):
        return np.nan, np.nan
    began, u = time.process_time(), cp.Variable(model.n_inputs, bounds=[-REACH, REACH])
    problem = cp.Problem(cp.Minimize(cvxnn.to_cvxpy(model, u) + price @ u))
    data, chain, _ = problem.get_problem_data("CLARABEL")
    posed = time.process_time()
    chain.solve_via_data(problem, data, solver_opts={"max_threads": 1})
    return time.process_time() - began, time.process_time() - posed


def measure(name, inputs, seed):
    """Whether the answer is proven and right; then for cvxnn and Clarabel, the whole time and the solve's."""
    model, price, least = planted(name, inputs, seed)
    began, problem = time.process_time(), cvxnn.Problem(model, (-REACH, REACH))
    posed, result, ended = time.process_time(), problem.minimize(linear_cost=price), time.process_time()
    right = result.status == "optimal" and abs(result.value - least) <= 1e-7 * (1 + abs(least))
    return right, ended - began, ended - posed, *clarabel_seconds(model, price)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--inputs", nargs="+", type=int, default=[2, 8, 32])
    parser.add_argument("--seeds", type=int, default=3)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    print("class, inputs, proven; then milliseconds in all and in the solve, for cvxnn and for Clarabel")
    for inputs in arguments.inputs:
        measure("lpcf", inputs, 0)  # pays for compilation
        times = []
        for name in CLASSES:
            runs = np.array([measure(name, inputs, 100 + seed) for seed in range(arguments.seeds)])
            times.append(1e3 * np.median(runs[:, 1:], axis=0))
            print(
                f"{name:16} {inputs:3} {runs[:, 0].sum():3.0f}/{len(runs)}", *(f"{t:7.1f}" for t in times[-1])
            )
        means = np.exp(np.log([own for own in times if np.isfinite(own).all()]).mean(axis=0))
        print(
            f"{'geometric mean':26}",
            *(f"{t:7.1f}" for t in means),
            "  ratios",
            (means[2:] / means[:2]).round(1),
        )


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
