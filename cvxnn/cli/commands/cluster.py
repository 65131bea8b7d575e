"""`cvxnn cluster`: soft clusters of a table's rows."""

from __future__ import annotations

import argparse
import warnings
from typing import TYPE_CHECKING, Any

from cvxnn._core.errors import InputError
from cvxnn.cli.shared.output import (
    Commands,
    announce_compiling,
    check_outputs,
    picture,
    print_json,
    print_rows,
    remark,
)
from cvxnn.cli.shared.serial_numbers import without_serial_numbers
from cvxnn.cli.shared.table_options import add_table_options, load_table
from cvxnn.cli.shared.workers import add_worker_options, open_executor

if TYPE_CHECKING:
    from cvxnn._core.arrays import Array
    from cvxnn.tables import Table


def register(commands: Commands) -> None:
    """Add the command."""
    parser = commands.add_parser(
        "cluster",
        help="find soft clusters in a table's rows",
        description="Find soft clusters in a table's rows, in closed form or by gradient descent.",
    )
    add = parser.add_argument
    add("file", nargs="+", metavar="FILE", help="one or more tables: text, xlsx or Parquet")
    add("--clusters", type=int, required=True, metavar="Z", help="the number of clusters")
    add("--gamma", type=float, metavar="G", help="softness; 0 is k-means (default: from the data's scale)")
    add(
        "--columns",
        nargs="+",
        metavar="COL",
        help="the columns to use (default: all numeric ones but serial numbers)",
    )
    add("--weights", metavar="COL", help="a column of row weights")
    add("--standardize", action="store_true", help="give columns equal variance first, for mixed units")
    add("--method", choices=["closed_form", "gradient", "projected_gradient"], default="closed_form")
    add("--starts", type=int, default=1, metavar="N", help="independent starts (default: 1)")
    add("--search", type=float, metavar="EFFORT", help="effort spent on moving centres (default: 1)")
    add("--max-iter", type=int, metavar="N", help="the most iterations (default: 300; 1000 by gradient)")
    add("--seed", type=int, default=0, help="the random seed (default: 0)")
    add("--compare", action="store_true", help="run closed form and gradient descent from one start")
    add("--sweep", action="store_true", help="show how the clusters change with gamma")
    add("--bound", action="store_true", help="prove a lower bound (at most 500 distinct rows)")
    add("--plot", type=picture, metavar="PICTURE", help="draw the clusters, and any comparison or sweep")
    add("--out", metavar="TABLE", help="write each row's cluster and memberships beside it")
    add("--json", action="store_true", help="print one JSON object")
    add_worker_options(parser)
    add_table_options(parser)
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> int:
    """Fit, print the report, and write what was asked for."""
    from cvxnn.tables import check_table_path, write_table
    from cvxnn.tables.options import MAX_NUMBERS

    check_outputs([arguments.out, arguments.plot], arguments.file)
    check_table_path(arguments.out)
    if arguments.out == "-" and arguments.json:
        raise InputError("--out - and --json both need standard output. Give --out the name of a file.")
    table, names, X, weights = read_points(arguments)
    if arguments.out and len(X) * arguments.clusters > MAX_NUMBERS:
        raise InputError(
            f"--out would write {len(X) * arguments.clusters:,} memberships; the limit is {MAX_NUMBERS:,}. "
            "Use fewer clusters, or SoftKMeans.sparse_memberships in Python."
        )

    import numpy as np
    from sklearn.exceptions import ConvergenceWarning

    from cvxnn import cluster
    from cvxnn.cluster.inputs import check_memberships

    check_memberships(arguments.compare * len(X), arguments.clusters)
    mean, unit = np.zeros(len(names)), np.ones(len(names))
    if arguments.standardize:
        mean = np.average(X, axis=0, weights=weights)
        deviation = np.sqrt(np.average((X - mean) ** 2, axis=0, weights=weights))
        unit = np.where(np.ptp(X, axis=0) > 0, deviation, 0.0)
        unit[unit == 0] = 1.0
        X = (X - mean) / unit
    shared = {"random_state": arguments.seed, "threads": arguments.threads}
    model = cluster.SoftKMeans(
        arguments.clusters,
        gamma=arguments.gamma,
        method=arguments.method,
        n_init=arguments.starts,
        search=arguments.search,
        max_iter=arguments.max_iter,
        **shared,
    )
    comparison = sweep = None
    with announce_compiling():
        with open_executor(arguments) as executor, warnings.catch_warnings(record=True) as complaints:
            warnings.simplefilter("always", ConvergenceWarning)
            model.fit(X, sample_weight=weights, executor=executor)
        for complaint in complaints:
            remark(str(complaint.message))
        memberships = model.sparse_memberships(X)
        report: dict[str, Any] = {
            "rows": len(X),
            "columns": names,
            "method": arguments.method,
            "gamma": model.gamma_,
            "objective": model.objective_,
            "residual": model.residual_,
            "iterations": model.n_iter_,
            "converged": model.converged_,
            "sparsity": 1 - memberships.nnz / (len(X) * arguments.clusters),
            "sizes": np.bincount(model.labels_, minlength=arguments.clusters).tolist(),
            "centers": (model.cluster_centers_ * unit + mean).tolist(),
        }
        if arguments.bound:
            result = cluster.lower_bound(model, X, weights)
            report |= {"status": str(result.status), "bound": result.bound, "gap": result.gap}
            remark(result.message)
        if arguments.compare:
            comparison = cluster.compare(X, arguments.clusters, model.gamma_, sample_weight=weights, **shared)
            report["comparison"] = comparison.to_dict()
        if arguments.sweep:
            sweep = cluster.sweep_gamma(X, arguments.clusters, sample_weight=weights, **shared)
            figures = {"gamma": sweep.gammas, "objective": sweep.objectives, "support": sweep.support}
            report["sweep"] = {name: values.tolist() for name, values in figures.items()}
    if arguments.out:
        shares = {f"membership_{j}": column for j, column in enumerate(memberships.toarray().T)}
        write_table(arguments.out, {"cluster": model.labels_, **shares}, beside=table)
    if arguments.plot:
        from cvxnn.plots.canvas import save_figure
        from cvxnn.plots.cluster import plot_clusters

        labels = [f"{name} (standardized)" for name in names] if arguments.standardize else names
        save_figure(plot_clusters(model, X, names=labels, comparison=comparison, sweep=sweep), arguments.plot)
    if arguments.json:
        print_json(report)
    elif arguments.out != "-":
        _print(report, "" if comparison is None else str(comparison))
    return 0


def read_points(arguments: argparse.Namespace) -> tuple[Table, list[str], Array, Array | None]:
    """The table, the names and values of the columns to cluster, and the weights."""
    wanted = arguments.columns and [*arguments.columns, *filter(None, [arguments.weights])]
    table = load_table(arguments, arguments.file, wanted)
    names, X, weights = list(table.names), table.values, None
    if arguments.weights is not None:
        names, X, weights = _split_weights(arguments, table)
    if not wanted:
        names, X = without_serial_numbers(names, X)
    return table, names, X, weights


def _split_weights(arguments: argparse.Namespace, table: Table) -> tuple[list[str], Array, Array]:
    from cvxnn._core.arrays import find_name

    at = (
        len(arguments.columns)
        if arguments.columns
        else find_name(arguments.weights, table.names, "numeric column")
    )
    weights = table.values[:, at]
    if weights.min() < 0:
        raise InputError(f"{table.place(int(weights.argmin()))}: the weight is negative. Give 0 or more.")
    if not weights.any():
        raise InputError(
            f"The weights in {table.names[at]!r} are all zero. Give some rows a positive weight."
        )
    others = [k for k in range(len(table.names)) if k != at]
    if not others:
        raise InputError(f"{arguments.file[0]} has no numeric column but the weights. Add one to cluster on.")
    return [table.names[k] for k in others], table.values[:, others], weights


def _print(report: dict[str, Any], comparison: str) -> None:
    ending = "a stationary point" if report["converged"] else "stopped by --max-iter"
    print(f"{len(report['sizes'])} clusters of {report['rows']:,} rows: {ending}")
    rows = [
        ("objective", f"{report['objective']:.10g}"),
        ("gamma", report["gamma"]),
        ("residual", f"{report['residual']:.1e}"),
        ("zero memberships", f"{report['sparsity']:.1%}"),
    ]
    if "bound" in report:
        rows += [("lower bound", f"{report['bound']:.10g}"), ("gap", report["gap"])]
        rows += [("status", report["status"])]
    print_rows(rows)
    print("\nCentres")
    centers = [(j, size, *report["centers"][j]) for j, size in enumerate(report["sizes"])]
    print_rows([("cluster", "rows", *report["columns"]), *centers])
    if comparison:
        print("\nFrom the same start\n  " + comparison.replace("\n", "\n  "))
    if "sweep" in report:
        print("\nSweep")
        print_rows([("gamma", "objective", "clusters a row"), *zip(*report["sweep"].values(), strict=True)])
