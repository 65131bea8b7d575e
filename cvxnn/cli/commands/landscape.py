"""`cvxnn landscape`: global optima of one-hidden-layer ReLU networks on a table."""

from __future__ import annotations

import argparse
from typing import TYPE_CHECKING, Any, NamedTuple

from cvxnn._core.errors import InputError
from cvxnn.cli.shared.landscape_files import print_result
from cvxnn.cli.shared.output import (
    Commands,
    announce_compiling,
    check_outputs,
    picture,
    print_json,
    print_rows,
    remark,
)
from cvxnn.cli.shared.table_options import add_table_options, load_table
from cvxnn.cli.shared.workers import add_worker_options, open_executor

if TYPE_CHECKING:
    from cvxnn._core.arrays import Array
    from cvxnn.landscape import NetworkResult


class _Data(NamedTuple):
    X: Array
    y: Any
    names: tuple[str, ...]
    target: str


def register(commands: Commands) -> None:
    about = "global optima of one-hidden-layer ReLU networks"
    parser = commands.add_parser("landscape", help=about, description=f"Find and verify {about}.")
    jobs = parser.add_subparsers(title="jobs", metavar="JOB", required=True)
    solve, verify, cells = (
        jobs.add_parser(name, help=text, description=f"{text[0].upper()}{text[1:]}.")
        for name, text in (
            ("solve", "find the network with the least squared error, and prove it"),
            ("verify", "tell whether a trained network is the global optimum"),
            ("cells", "count one neuron's cells, and find their local minima"),
        )
    )
    for job, run in ((solve, _solve), (verify, _verify), (cells, _cells)):
        add = job.add_argument
        add("file", nargs="+", metavar="FILE", help="one or more tables: text, xlsx or Parquet")
        add("--target", required=job is not cells, metavar="COL", help="what to predict")
        add("--inputs", nargs="+", action="extend", metavar="COL", help="default: all other numeric columns")
        if job is not verify:
            add("--neurons", type=int, metavar="K", help="the hidden width (default: 1)")
            add("--no-bias", dest="bias", action="store_false", help="leave out the hidden biases")
            add("--output-bias", action="store_true", help="add an output bias")
        if job is not cells:
            add("--time-limit", type=float, metavar="SECONDS", help="default: 60, or 10 with --reduce")
            add("--gap", type=float, help="the relative gap that counts as optimal")
            add("--certificate", metavar="PROOF", help="save the proof, for cvxnn check")
            add("--out", metavar="NETWORK", help="save the best network as JSON")
            add("--checkpoint", metavar="FILE", help="save the search as it runs; resume if the file exists")
            add_worker_options(job)
        add("--seed", type=int, default=0)
        add(
            "--plot",
            type=picture,
            metavar="PICTURE",
            help="draw the weight plane" if job is cells else "draw the fit",
        )
        add("--json", action="store_true", help="print the answer as JSON")
        add_table_options(job)
        job.set_defaults(run=run)
    add = solve.add_mutually_exclusive_group().add_argument
    add("--exhaustive", action="store_true", help="try every cell, instead of the branch and bound")
    add("--reduce", choices=["ball", "hashing", "kmeans", "subsets"], help="approximate, for many samples")
    add("--decay", type=float, help="solve for this weight decay, with any number of neurons")
    add("--descent", type=int, metavar="STARTS", help="compare with Adam from this many starts")
    verify.add_argument("--network", required=True, help="a JSON file of weights, as --out writes")
    cells.add_argument("--minima", action="store_true", help="list all local minima")
    cells.add_argument("--sample", type=int, metavar="N", help="estimate the share with genuine minima")


def read_samples(arguments: argparse.Namespace, inputs: list[str] | None) -> _Data:
    from cvxnn._core.arrays import find_name

    targets = [arguments.target] if arguments.target else []
    if inputs is None:
        table = load_table(arguments, arguments.file)
        if targets and arguments.target in table.left_out:
            load_table(arguments, arguments.file, targets)  # says why the column is not numeric
    else:
        table = load_table(arguments, arguments.file, [*inputs, *targets])
    if len(set(table.names)) < len(table.names):
        raise InputError("A column is named twice. Use each once: as the target or as an input.")
    target = table.names[find_name(targets[0], table.names)] if targets else ""
    names = tuple(name for name in table.names if name != target or not targets)
    if not names:
        raise InputError(f"{table.label} has no numeric column beside {target!r}. Add the inputs.")
    return _Data(table.take(names), table.take([target])[:, 0] if targets else None, names, target)


def _search_options(arguments: argparse.Namespace, *inputs: str) -> dict[str, Any]:
    outputs = [arguments.out, arguments.plot, arguments.certificate, arguments.checkpoint]
    check_outputs(outputs, [*arguments.file, *inputs])
    options = {name: getattr(arguments, name) for name in ("time_limit", "gap", "seed")}
    options["certificate"] = bool(arguments.certificate) or None
    return {name: value for name, value in options.items() if value is not None}


def _running(arguments: argparse.Namespace, executor: Any) -> dict[str, Any]:
    return {"checkpoint": arguments.checkpoint, "threads": arguments.threads, "executor": executor}


def _solve(arguments: argparse.Namespace) -> int:
    options = _search_options(arguments) | {"bias": arguments.bias, "output_bias": arguments.output_bias}
    for name in ("certificate", "checkpoint", "scheduler"):
        if getattr(arguments, name) and (
            arguments.reduce or arguments.decay is not None or arguments.exhaustive
        ):
            raise InputError(f"Only the default search takes --{name}. Drop it or the method.")
    if arguments.decay is not None and arguments.neurons is not None:
        raise InputError("With --decay the width is free. Drop --neurons or --decay.")
    data, comparison = read_samples(arguments, arguments.inputs), None
    problem = (data.X, data.y, 1 if arguments.neurons is None else arguments.neurons)
    from cvxnn import landscape

    with announce_compiling(), open_executor(arguments) as executor:
        running = options | _running(arguments, executor)
        if arguments.decay is not None:
            result = landscape.weight_decay_optimum(data.X, data.y, arguments.decay, **options)
        elif arguments.reduce:
            result = landscape.approximate_optimum(*problem, method=arguments.reduce, **options)
        elif arguments.descent is not None:
            comparison = landscape.compare_descent(*problem, starts=arguments.descent, **running)
            result = comparison.optimum
        else:
            method = "exhaustive" if arguments.exhaustive else "search"
            result = landscape.global_optimum(*problem, method=method, **running)
    descent = {"descent": comparison.to_dict()} if comparison else {}
    if arguments.json:
        print_json(result.to_dict() | {"inputs": data.names} | descent)
    else:
        print_result(result, data.names)
        if comparison:
            print("Adam:")
            print_rows((name.replace("_", " "), value) for name, value in comparison.to_dict().items())
    _save(arguments, data, result, {}, comparison=comparison)
    return 0


def _verify(arguments: argparse.Namespace) -> int:
    options = _search_options(arguments, arguments.network)
    from cvxnn.landscape.network import read_network

    network, inputs = read_network(arguments.network)
    data = read_samples(arguments, arguments.inputs or inputs)
    from cvxnn.landscape import verify

    with announce_compiling(), open_executor(arguments) as executor:
        found = verify(data.X, data.y, network, **options, **_running(arguments, executor))
    if arguments.json:
        print_json(found.optimum.to_dict() | found.to_dict() | {"inputs": data.names})
    else:
        local = {True: "yes", False: "no", None: "unknown"}[found.local_minimum]
        print(f"Verdict: {found.verdict}")
        print_rows(
            [("loss", found.value), ("bound", found.bound), ("gap", found.gap), ("local minimum", local)]
        )
        print(found.summary)
        if found.better:
            print("A better network:")
            print_result(found.optimum, data.names)
        elif found.verdict == "undecided":
            print(found.optimum.message)
    _save(arguments, data, found.optimum, {"given": network})
    return 0


def _cells(arguments: argparse.Namespace) -> int:
    check_outputs([arguments.plot], arguments.file)
    if not arguments.target and (arguments.minima or arguments.plot or arguments.sample is not None):
        raise InputError("Minima and the picture need a loss. Name its column with --target.")
    data = read_samples(arguments, arguments.inputs)
    from dataclasses import asdict

    from cvxnn import landscape
    from cvxnn.landscape.cells.arrangement import rough

    problem = (data.X, data.y, 1 if arguments.neurons is None else arguments.neurons)
    shape: dict[str, Any] = {"bias": arguments.bias, "output_bias": arguments.output_bias}
    estimate = landscape.estimate_cells(data.X, arguments.bias)
    report: dict[str, Any] = {
        "samples": len(data.X),
        "inputs": data.names,
        "estimate": estimate,
        "cells": None,
    }
    lines = [f"At most {rough(estimate)} cells, from {len(data.X):,} samples."]
    with announce_compiling():
        if arguments.sample is None:
            report["cells"] = landscape.count_cells(data.X, arguments.bias)
            lines = [f"{report['cells']:,} cells, from {len(data.X):,} samples."]
        else:
            share = landscape.genuine_share(*problem, draws=arguments.sample, seed=arguments.seed, **shape)
            report["genuine"], (low, high) = asdict(share), share.interval
            lines.append(f"{share.share:.2%} hold a genuine minimum (95% interval: {low:.2%} to {high:.2%}).")
        minima = landscape.local_minima(*problem, **shape) if arguments.minima else []
        if arguments.plot:
            _draw_plane(arguments, data)
    if arguments.json:
        listed = [vars(each) | {"network": each.network.to_dict()} for each in minima]
        print_json(report | ({"minima": listed} if arguments.minima else {}))
        return 0
    print("\n".join(lines + ["Local minima:"] * bool(minima)))
    print_rows((each.value, each.kind, "unique" if each.unique else "continuum") for each in minima)
    return 0


def _draw_plane(arguments: argparse.Namespace, data: _Data) -> None:
    from cvxnn.landscape import gradient_descent
    from cvxnn.plots.canvas import save_figure
    from cvxnn.plots.landscape import check_plane, plot_arrangement

    if arguments.output_bias or arguments.neurons not in (None, 1):
        raise InputError(
            "The picture shows one neuron with no output bias. Drop --neurons and --output-bias."
        )
    check_plane(data.X, arguments.bias)
    runs = gradient_descent(data.X, data.y, bias=arguments.bias, starts=20, steps=500, seed=arguments.seed)
    save_figure(
        plot_arrangement(data.X, data.y, bias=arguments.bias, runs=runs, names=data.names), arguments.plot
    )


def _save(
    arguments: argparse.Namespace, data: _Data, result: NetworkResult, others: dict[str, Any], **extra: Any
) -> None:
    import json

    from cvxnn._core.files import atomic_write

    for note in result.notes:
        remark(note)
    if arguments.out:
        with atomic_write(arguments.out) as stream:
            stream.write(json.dumps({"inputs": data.names} | result.network.to_dict(), indent=1).encode())
    if arguments.certificate and result.certificate is not None:
        result.certificate.save(arguments.certificate)
    if arguments.plot:
        from cvxnn.plots.canvas import save_figure
        from cvxnn.plots.landscape import plot_fit

        networks = {"optimum" if result.status == "optimal" else "best found": result.network} | others
        figure = plot_fit(data.X, data.y, networks, names=data.names, target=data.target, **extra)
        save_figure(figure, arguments.plot)
