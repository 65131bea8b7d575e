"""ReLU networks at the command line: printing them, their JSON files, and checking their certificates."""

from __future__ import annotations

import argparse
from typing import TYPE_CHECKING

from cvxnn.cli.shared.output import announce_compiling, print_json, print_rows

if TYPE_CHECKING:
    from cvxnn.landscape import NetworkResult


def print_result(result: NetworkResult, names: tuple[str, ...]) -> None:
    """Print a status, the figures behind it, and the network with a row for each neuron."""
    network = result.network
    print(f"Status: {result.status}. {result.message}".rstrip())
    print_rows(
        [("value", f"{result.value:.10g}"), ("bound", f"{result.bound:.10g}"), ("gap", f"{result.gap:.2g}")]
    )
    print("Network:")
    header = ["neuron", "output weight", *names, *["bias"] * (network.biases is not None)]
    neurons = zip(network.output_weights.tolist(), network.hidden.tolist(), strict=True)
    print_rows([header, *([j, z, *w] for j, (z, w) in enumerate(neurons, 1))])
    if network.output_bias is not None:
        print_rows([("output bias", network.output_bias)])


def check_certificate(arguments: argparse.Namespace) -> int:
    """The part of `cvxnn check` for a ReLU certificate."""
    from dataclasses import replace

    from cvxnn.landscape import Certificate
    from cvxnn.landscape.problem import as_gap, refuse_exact

    refuse_exact(arguments.exact)
    certificate = Certificate.load(arguments.file)
    if arguments.tolerance is not None:
        certificate = replace(certificate, gap=as_gap(arguments.tolerance))
    with announce_compiling():
        result = certificate.check()
    valid, (count, inputs) = result.status != "failed", certificate.X.shape
    if arguments.json:
        print_json(
            result.to_dict() | {"valid": valid, "tolerance": certificate.gap, "nodes": result.iterations}
        )
    else:
        shape = f"{result.network.neurons} neuron(s) on {count:,} samples of {inputs} input(s)"
        print(f"{'Valid' if valid else 'Rejected'}: {shape}, at a relative gap of {certificate.gap:g}.")
        print_result(result, tuple(f"x{k + 1}" for k in range(inputs)))
    return int(not valid)
