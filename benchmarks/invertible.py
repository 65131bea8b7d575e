"""Invertible networks beside normflows and zuko: `python -m benchmarks.invertible PART`."""

import argparse
import copy
import resource
import statistics
import time
from functools import partial

import numpy as np
import torch

from benchmarks import invertible_peers as peers
from cvxnn.cli.shared.output import print_rows
from cvxnn.invertible import InvertibleResNet, fit_density
from cvxnn.invertible.spectral import SpectralLayer


def race(calls, rounds):
    """The median milliseconds of each call. They take turns, so that a drift in the machine hits all."""
    times = [[] for _ in calls]
    for _ in range(rounds):
        for call, own in zip(calls, times, strict=True):
            call()
            start = time.perf_counter()
            call()
            own.append(1000 * (time.perf_counter() - start))
    return [statistics.median(own) for own in times]


def calls(arguments):
    """Each operation on one trained function: 8 blocks, hidden (64, 64), c = 0.9, float32."""
    rows = [("d", "operation", "library", "ms", "× cvxnn's", "error")]
    for dim in arguments.dims:
        data = peers.simulated(dim)
        flow = InvertibleResNet(dim, 8, (64, 64), 0.9, arguments.activation)
        for block in flow.layers[1::2]:
            block.log_gains.requires_grad_(False)
        peers.train_for(flow, data, 60, 0.02)
        rows += [
            (dim, *row)
            for row in compare_calls(flow.requires_grad_(), data[: arguments.rows], arguments.rounds)
        ]
    print_rows(rows)


def compare_calls(flow, x, rounds):
    peer, spline = peers.normflows_copy(flow).eval(), peers.Spline(x.shape[1])
    with torch.no_grad():
        z, noise = flow(x), spline.flow().transform(x)
        truth = copy.deepcopy(flow).double().log_prob(x, method="exact")
        inverses = {
            "cvxnn": partial(flow.inverse, z),
            "normflows": partial(peer, z),
            "normflows, iteration alone": partial(peers.normflows_bare_inverse, peer, z, 1e-5),
            "normflows, alone and tightened": partial(peers.normflows_bare_inverse, peer, z, 1e-12),
            "zuko": lambda: spline.flow().transform.inv(noise),
        }
        errors = [float((call() - x).abs().max()) for call in inverses.values()]
        yield from table("inverse", inverses, errors, rounds)
        densities = {"cvxnn": flow, "normflows": peer, "zuko": spline}
        errors = [
            float((model.log_prob(x.detach()) - truth).square().mean().sqrt()) for model in (flow, peer)
        ]
        scores = {name: lambda model=model: model.log_prob(x.detach()) for name, model in densities.items()}
        yield from table("log_prob", scores, [*errors, None], rounds)
    steps = {name: partial(peers.stepper(model.train(), 1e-4)[0], x) for name, model in densities.items()}
    yield from table("training step", steps, [None] * 3, rounds)


def table(operation, contenders, errors, rounds):
    times = race(list(contenders.values()), rounds)
    for name, ms, error in zip(contenders, times, errors, strict=True):
        yield operation, name, f"{ms:.1f}", f"{ms / times[0]:.1f}", "" if error is None else f"{error:.1e}"


def fit(arguments):
    """The time that `fit_density`, with its default network, needs to match each peer on 4,000 test rows."""
    rows = [("d", "peer", "log-likelihood", "s", "cvxnn steps", "log-likelihood", "s")]
    for dim in arguments.dims:
        test, data = peers.simulated(dim).tensor_split([4000])
        fit_density(data[:500], steps=2, progress=False)
        ours = {}
        for name, build, rate in [
            ("normflows", peers.normflows_fresh, 0.03 if dim == 2 else 0.01),
            ("zuko", peers.Spline, 0.005),
        ]:
            model = build(dim)
            seconds = peers.train_for(model, data, arguments.steps, rate)
            with torch.no_grad():
                goal = float(torch.cat([model.eval().log_prob(part) for part in test.split(500)]).mean())
            for steps in (25, 50, 100, 200, 400, 800, 1600):
                if steps not in ours:
                    start = time.perf_counter()
                    density = fit_density(data, steps=steps, progress=False)
                    elapsed = time.perf_counter() - start
                    ours[steps] = density.log_prob(test).mean(), elapsed
                if ours[steps][0] >= goal:
                    break
            rows.append(
                (
                    dim,
                    name,
                    f"{goal:.3f}",
                    f"{seconds:.1f}",
                    steps,
                    f"{ours[steps][0]:.3f}",
                    f"{ours[steps][1]:.2f}",
                )
            )
    print_rows(rows)


def guarantees(_):
    """True norms and round trips after 100 steps of maximum likelihood at five times the default rate."""
    rows = [
        ("shape", "norm", "largest true norm", "round trip, float32", "float64", "bound, float32", "float64")
    ]
    for shape, blocks, hidden in [
        ((2,), 8, (64, 64)),
        ((8,), 8, (64, 64)),
        ((64,), 8, (64, 64)),
        ((1, 8, 8), (1, 2), (8,)),
    ]:
        data = peers.simulated(int(np.prod(shape))).view(-1, *shape)
        for norm in ("exact", "power") if shape == (8,) else ("exact",):
            flow = InvertibleResNet(shape, blocks, hidden, 0.9, norm=norm)
            step, largest = peers.stepper(flow, 0.1)[0], 0.0
            for k in range(100):
                step(data[torch.randint(len(data), (160,))])
                if k % 10 == 9:
                    largest = max(
                        largest, *(true_norm(m) for m in flow.modules() if isinstance(m, SpectralLayer))
                    )
            errors, bounds = [], []
            for dtype in (torch.float32, torch.float64) if flow.certified else ():
                x = data[:256].to(dtype)
                with torch.no_grad():
                    found = flow.to(dtype).solve_inverse(flow(x))
                errors.append(f"{(found.x - x).abs().max():.1e}")
                bounds.append(f"{found.bound.median():.0e}")
            rows.append((str(shape), norm, f"{largest:.7f}", *(errors + bounds or [""] * 4)))
    print_rows(rows)


@torch.no_grad()
def true_norm(layer):
    """By the SVD of the dense operator."""
    shape = (layer.raw_weight.shape[1], *layer.size)
    basis = torch.eye(int(np.prod(shape))).view(-1, *shape)
    operator = torch.func.functional_call(layer, {"bias": torch.zeros_like(layer.bias)}, basis)
    return float(torch.linalg.svdvals(operator.flatten(1).double())[0])


def memory(_):
    """The process's peak memory after a training step on 4,096 rows of 64 features, as terms are added."""
    flow, x = InvertibleResNet(64, 8, (64, 64), 0.9), torch.randn(4096, 64)
    flow.log_prob(x[:200]).mean().backward()
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    rows = [("terms", "MB above the start")]
    for terms in (2, 2, 2, 20, 200):
        flow.log_prob(x, method="series", terms=terms).mean().backward()
        rows.append((terms, (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) // 1024))
    print_rows(rows)


def main():
    parts = {part.__name__: part for part in (calls, fit, guarantees, memory)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("--dims", type=int, nargs="+", default=[2, 8, 64])
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--activation", choices=["sine", "lipswish"], default="sine", help="for calls")
    parser.add_argument("--rows", type=int, default=512, help="for calls")
    parser.add_argument("--rounds", type=int, default=5, help="for calls")
    parser.add_argument("--steps", type=int, default=600, help="the peers', for fit")
    arguments = parser.parse_args()
    torch.set_num_threads(arguments.threads)
    torch.manual_seed(0)
    np.random.seed(0)  # noqa: NPY002 - normflows draws its series' lengths from NumPy's global state
    print(parts[arguments.part].__doc__)
    parts[arguments.part](arguments)


if __name__ == "__main__":
    main()
