"""How fast and how well `cvxnn.fit` trains, beside lpcf and the textbook recipe.

    python -m benchmarks.training real --data DIR [--table chiller] [--seeds 5]
    python -m benchmarks.training lpcf --data DIR [--table chiller]
    python -m benchmarks.training bowl | textbook | simulated | million | log

The lpcf part needs only NumPy and lpcf, so it can run in an environment of its own.
"""

import argparse
import resource
import time
from pathlib import Path

import numpy as np

# File, then the positions of the inputs, the context and the target, and the curvature.
TABLES = {
    "chiller": ("chiller_singapore.csv", [1, 2], [3, 5, 6, 7], 4, "convex"),
    "concrete": ("concrete.csv", [0, 1, 2, 3, 4, 5, 6], [7], 8, "concave"),
}
PUBLISHED_MSE = 0.0033


def rmse(predicted, measured):
    return float(np.sqrt(np.mean((np.ravel(predicted) - measured) ** 2)))


def timed_fit(*data, **options):
    """The model and the seconds that it took, once torch is imported."""
    from cvxnn import fit

    start = time.perf_counter()
    model = fit(*data, **options)
    return model, time.perf_counter() - start


def real_tables(args):
    """Each table's name, curvature, training rows and test rows (every fifth), as (X, y, context)."""
    for name in [args.table] if args.table else TABLES:
        file, inputs, context, target, curvature = TABLES[name]
        table = np.genfromtxt(args.data / file, delimiter=",", skip_header=1, encoding="utf-8-sig")
        test = np.arange(len(table)) % 5 == 4
        parts = [(rows[:, inputs], rows[:, target], rows[:, context]) for rows in (table[~test], table[test])]
        yield name, curvature, *parts


def real(args):
    for name, curvature, training, (X, y, C) in real_tables(args):
        for seed in range(args.seeds):
            model, seconds = timed_fit(*training, curvature=curvature, seed=seed)
            print(f"{name} seed {seed}: test RMSE {rmse(model.predict(X, C), y):.3f} in {seconds:.2f} s")


def lpcf(args):
    from lpcf.pcf import PCF

    for name, curvature, training, test in real_tables(args):
        sign = 1 if curvature == "convex" else -1
        (X, y, C), (test_X, _, test_C) = (
            [
                (part - known.mean(axis=0)) / known.std(axis=0)
                for part, known in zip(rows, training, strict=True)
            ]
            for rows in (training, test)
        )
        start = time.perf_counter()
        model = PCF()
        model.fit(sign * y[:, None], X, C, cores=args.cores)
        seconds = time.perf_counter() - start
        predicted = sign * np.asarray(model.predict(test_X, test_C)) * training[1].std() + training[1].mean()
        print(f"lpcf on {name}: test RMSE {rmse(predicted, test[1]):.3f} in {seconds:.1f} s")


def bowl_rows(seed, rows=1000):
    X = np.random.default_rng(seed).uniform(-5, 5, (rows, 2))
    return X, X**2 @ [3.0, 4.0]


def bowl(args):
    fresh_X, fresh_y = bowl_rows(1000, 10_000)
    for steps in (None, 1000):
        for seed in range(args.seeds):
            model, seconds = timed_fit(*bowl_rows(seed), hidden=(200, 200), seed=seed, steps=steps)
            print(
                f"steps {steps or 'default'}, seed {seed}: "
                f"training MSE {model.report.training_error[0] ** 2:.4f}, "
                f"fresh rows {rmse(model.predict(fresh_X), fresh_y) ** 2:.4f} in {seconds:.2f} s"
            )


def textbook(args):
    """Default initialisation, raw units, full-batch Adam at 1e-3, and a clamp after each step."""
    import torch

    torch.manual_seed(0)
    X, y = (torch.tensor(part, dtype=torch.float32) for part in bowl_rows(0))
    passthrough = torch.nn.ModuleList(torch.nn.Linear(2, units) for units in (200, 200, 1))
    hidden = torch.nn.ModuleList(torch.nn.Linear(200, units, bias=False) for units in (200, 1))

    def network(u):
        values = passthrough[0](u)
        for direct, layer in zip(passthrough[1:], hidden, strict=True):
            values = direct(u) + layer(values.relu())
        return values[:, 0]

    optimizer = torch.optim.Adam([*passthrough.parameters(), *hidden.parameters()], lr=1e-3)
    start, lowest, step = time.perf_counter(), np.inf, 0
    while lowest > PUBLISHED_MSE and time.perf_counter() - start < args.limit:
        optimizer.zero_grad()
        loss = (network(X) - y).square().mean()
        loss.backward()
        optimizer.step()
        for layer in hidden:
            layer.weight.data.clamp_(min=0)
        lowest, step = min(lowest, loss.item()), step + 1
    seconds = time.perf_counter() - start
    fresh_X, fresh_y = bowl_rows(1000, 10_000)
    fresh = rmse(network(torch.tensor(fresh_X, dtype=torch.float32)).detach().numpy(), fresh_y) ** 2
    print(f"textbook: training MSE {lowest:.4f}, fresh rows {fresh:.4f}, {step:,} steps in {seconds:.1f} s")


def simulate(rows, inputs, contexts, shape, seed=0):
    """Inputs, context and a noiseless target of standard deviation 1."""
    random = np.random.default_rng(seed)
    X, C = random.uniform(-1, 1, (rows, inputs)), random.normal(size=(rows, contexts))
    y = X @ random.normal(size=inputs) / inputs**0.5
    if shape == "bowl":
        for direction in random.normal(size=(min(inputs, 8), inputs)) / inputs**0.5:
            y += (X @ direction - (np.sin(C[:, 0]) / 2 if contexts else 0)) ** 2
    y += np.cos(C).sum(axis=1) / 2
    return X, y / y.std(), C


def simulated(args):
    print("truth   rows inputs contexts noise | fresh RMSE, reported, linear | seconds")
    for shape, rows, inputs, contexts, noise in [
        ("bowl", 30, 1, 0, 0.0),
        ("bowl", 30, 2, 0, 0.2),
        ("bowl", 300, 3, 2, 0.2),
        ("bowl", 3000, 8, 0, 0.0),
        ("bowl", 3000, 3, 2, 0.0),
        ("bowl", 30_000, 64, 0, 0.2),
        ("linear", 300, 8, 0, 0.2),
        ("linear", 3000, 64, 0, 0.0),
    ]:
        X, y, C = simulate(rows + 5000, inputs, contexts, shape)
        y += noise * np.random.default_rng(1).normal(size=len(y))
        model, seconds = timed_fit(X[:rows], y[:rows], C[:rows])
        fresh, report = rmse(model.predict(X[rows:], C[rows:]), y[rows:]), model.report
        print(
            f"{shape:6} {rows:5} {inputs:6} {contexts:8} {noise:5} | "
            f"{fresh:.3f}, {report.held_out_error[0]:.3f}, {report.linear_error[0]:.3f} | {seconds:.1f}"
        )


def million(args):
    X, y, C = simulate(1_000_000, 20 - args.contexts, args.contexts, "bowl")
    model, seconds = timed_fit(X, y + 0.1 * np.random.default_rng(1).normal(size=len(y)), C)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9  # Linux counts KiB
    print(
        f"1,000,000 rows, noise 0.1: held-out RMSE {model.report.held_out_error[0]:.3f} in {seconds:.1f} s; "
        f"the process peaked at {peak:.2f} GB"
    )


def log(args):
    """A default fit of 15,000 rows, with one output and with three."""
    X, y, C = simulate(15_000, 6, 2, "bowl")
    Y = np.c_[y, X.max(axis=1), X[:, 0] + C[:, 0]] + 0.1 * np.random.default_rng(1).normal(size=(len(y), 3))
    for outputs in (1, 3):
        print(f"15,000 rows, {outputs} of 3 outputs: {timed_fit(X, Y[:, :outputs], C)[1]:.1f} s")


def main():
    parts = {part.__name__: part for part in (real, lpcf, bowl, textbook, simulated, million, log)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="+", choices=parts)
    parser.add_argument("--data", type=Path, help="the folder of the real tables")
    parser.add_argument("--table", choices=TABLES)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--cores", type=int, default=2, help="lpcf's worker processes")
    parser.add_argument(
        "--contexts", type=int, default=4, help="how many of million's 20 columns are context"
    )
    parser.add_argument("--limit", type=float, default=600, help="the seconds after which textbook gives up")
    args = parser.parse_args()
    if {"real", "lpcf"} & set(args.parts) and not args.data:
        parser.error("real and lpcf need --data DIR")
    for part in args.parts:
        parts[part](args)


if __name__ == "__main__":
    main()
