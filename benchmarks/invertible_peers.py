"""normflows and zuko, set up beside cvxnn's invertible networks, and the data that they all get."""

import math
import time

import normflows
import numpy as np
import torch
import zuko

from cvxnn.invertible import ActNorm
from cvxnn.invertible.studies import simulate


def simulated(dim, n=24_000):
    """A checkerboard, or randomly rotated pairs of columns that each lie near a parabola. Unit covariance."""
    random = np.random.default_rng(1)
    if dim == 2:
        x = simulate("checkerboard", n, seed=1)
    else:
        x = random.normal(size=(n, dim))
        x[:, 1::2] = 0.5 * x[:, 1::2] + 0.6 * x[:, ::2] ** 2
        x = x @ np.linalg.qr(random.normal(size=(dim, dim)))[0]
    x = np.linalg.solve(np.linalg.cholesky(np.cov(x.T)), (x - x.mean(axis=0)).T).T
    return torch.tensor(x, dtype=torch.float32).contiguous()


class Sine(torch.nn.Module):
    def __init__(self, gain):
        super().__init__()
        self.gain = torch.nn.Parameter(torch.tensor(gain))

    def forward(self, x):
        return torch.sin(self.gain * x) / self.gain


def _assemble(dim, flows):
    return normflows.NormalizingFlow(normflows.distributions.DiagGaussian(dim, trainable=False), flows)


@torch.no_grad()
def normflows_copy(flow):
    """The same function in normflows' layers. Each hidden layer of `flow` must have one gain throughout."""
    (dim,), flows = flow.shape, []
    for layer in flow.layers[::-1]:
        if isinstance(layer, ActNorm):
            norm = normflows.flows.ActNorm(dim)
            norm.s.copy_(-layer.log_scale)
            norm.t.copy_(-layer.shift / layer.log_scale.exp())
            norm.data_dep_init_done = torch.tensor(1.0)
            flows.append(norm)
            continue
        mlp = normflows.nets.LipschitzMLP([dim, *layer.hidden, dim], flow.settings["lipschitz"])
        for theirs, ours in zip(mlp.net[1::2], layer.layers, strict=True):
            theirs.weight.copy_(ours.weight)
            theirs.bias.copy_(ours.bias)
        for k, log_gain in enumerate(layer.log_gains, 1):
            gain = math.exp(log_gain[0])
            mlp.net[2 * k].beta.fill_(math.log(math.expm1(gain)))
            if layer.activation == "sine":
                mlp.net[2 * k] = Sine(gain)
        del mlp.net[0]
        flows.append(normflows.flows.Residual(mlp))
    return _assemble(dim, flows)


def normflows_bare_inverse(model, z, tolerance):
    """Its fixed-point iteration alone, without the log-determinant that its interface adds."""
    for layer in model.flows:
        if isinstance(layer, normflows.flows.Residual):
            z = layer.iresblock._inverse_fixed_point(z, tolerance, tolerance)
        else:
            z = layer(z)[0]
    return z


def normflows_fresh(dim):
    flows = []
    for _ in range(8):
        flows.append(normflows.flows.Residual(normflows.nets.LipschitzMLP([dim, 64, 64, dim], 0.97)))
        flows.append(normflows.flows.ActNorm(dim))
    return _assemble(dim, flows)


class Spline(torch.nn.Module):
    """zuko's neural spline flow, with its default three transforms."""

    def __init__(self, dim):
        super().__init__()
        self.flow = zuko.flows.NSF(dim, hidden_features=(64, 64))

    def log_prob(self, x):
        return self.flow().log_prob(x)


def stepper(model, rate):
    """A function that takes one Adam step on a batch, and the optimiser."""
    optimizer = torch.optim.Adam(model.parameters(), rate, fused=True)

    def step(x):
        optimizer.zero_grad()
        model.log_prob(x.detach()).mean().neg().backward()
        optimizer.step()
        if isinstance(model, normflows.NormalizingFlow):
            normflows.utils.update_lipschitz(model, 5)

    return step, optimizer


def train_for(model, x, steps, rate):
    """Adam on batches of 256 with a warm-up and a linear decay, like `fit_density`. Returns the seconds."""
    step, optimizer = stepper(model, rate)
    start = time.perf_counter()
    for k in range(steps):
        optimizer.param_groups[0]["lr"] = rate * min((k + 1) / (0.03 * steps), 1 - k / steps)
        step(x[torch.randint(len(x), (256,))])
    return time.perf_counter() - start
