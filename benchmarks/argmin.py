"""The argmin layer beside a straightforward CvxpyLayer: forward and backward on one batch, on one thread.

python -m benchmarks.argmin [--cases small medium] [--batch 64]
"""

import argparse
import time
import warnings

import cvxpy as cp
import torch
from cvxpylayers.torch import CvxpyLayer
from threadpoolctl import threadpool_limits

from cvxnn.nn import ICNN, PICNN, Argmin

# inputs, contexts, hidden
CASES = {
    "tiny": (2, 0, (8,)),
    "small": (2, 0, (32, 32)),
    "medium": (8, 4, (64, 64)),
    "wide": (32, 4, (64, 64)),
}
QUADRATIC, TARGET = 0.1, 5


def straightforward(network):
    """The epigraph with every weight a parameter. Without a context, the batch shares the weights."""
    x, cost = cp.Variable(network.n_inputs), cp.Parameter(network.n_inputs)
    parameters, rules, z = [cost], [x >= -1, x <= 1], None
    for k, width in enumerate((*network.hidden, 1)):
        A, b = cp.Parameter((width, x.size)), cp.Parameter(width)
        parameters += [A, b] + ([cp.Parameter((width, z.size))] if k else [])
        p = A @ x + b + (parameters[-1] @ z if k else 0)
        if k < len(network.hidden):
            z = cp.Variable(width)
            rules += [z >= p, z >= 0]
    problem = cp.Problem(cp.Minimize(p[0] + cost @ x + QUADRATIC * cp.sum_squares(x)), rules)
    layer, slices = CvxpyLayer(problem, parameters, [x]), network.freeze().tuning_slices

    def forward(context, costs):
        (A, W), tuning, values = network.weights(), network.tuning(context), [costs]
        for k, (scale, gate, bias) in enumerate(slices):
            values += [A[k] * tuning[..., None, scale], tuning[..., bias]]
            values += [W[k - 1] * tuning[..., None, gate]] if k else []
        return layer(*values)[0]

    return forward


def measure(layer, context, costs):
    """Seconds for the first call, the least of the later ones, the optimum, and its gradient to the costs."""
    seconds = []
    while len(seconds) < 2 or sum(seconds[1:]) < 0.5:
        costs.grad, began = None, time.perf_counter()
        x = layer(context, costs)
        x.square().sum().backward()
        seconds.append(time.perf_counter() - began)
    return seconds[0], min(seconds[1:]), x.detach(), costs.grad


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--batch", type=int, default=64)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    print("inputs, contexts, hidden   first ms  cvxnn ms  CvxpyLayer ms  ratio  x differs  gradient")
    ratios = []
    for name in arguments.cases:
        torch.manual_seed(0)
        inputs, contexts, hidden = CASES[name]
        network = (PICNN(inputs, contexts, hidden) if contexts else ICNN(inputs, hidden)).double()
        for parameter in network.parameters():
            parameter.data += 0.05 * torch.randn(parameter.shape)
        context = torch.randn(arguments.batch, contexts).double() if contexts else None
        costs = (0.1 * torch.randn(arguments.batch, inputs)).double().requires_grad_()
        with threadpool_limits(1):
            first, ours, x, gradient = measure(
                Argmin(network, (-1, 1), quadratic_cost=QUADRATIC), context, costs
            )
            _, theirs, their_x, their_gradient = measure(straightforward(network), context, costs)
        typical = (gradient - their_gradient).abs().amax(dim=1).median()
        ratios.append(theirs / ours)
        print(
            f"{CASES[name]!s:26} {1e3 * first:8.1f} {1e3 * ours:9.2f} {1e3 * theirs:14.1f} {ratios[-1]:6.1f} "
            f"{(x - their_x).abs().max():10.1e} {typical:10.1e}",
            flush=True,
        )
    return int(min(ratios) < TARGET)


if __name__ == "__main__":
    raise SystemExit(main())
