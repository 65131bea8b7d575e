"""`cvxnn import`: an ONNX file to a model."""

import argparse

from cvxnn.cli.shared.output import Commands, check_outputs, print_json, print_rows


def register(commands: Commands) -> None:
    summary = "make a model of a ReLU network in an ONNX file"
    parser = commands.add_parser("import", help=summary, description=f"M{summary[1:]}.")
    add = parser.add_argument
    add("file", metavar="FILE", help="an ONNX file, as torch, Keras or skl2onnx write them")
    add("--out", required=True, metavar="MODEL", help="where to save the model")
    add(
        "--inputs",
        nargs="+",
        action="extend",
        metavar="NAME",
        help="the inputs' names, in the network's order",
    )
    add("--outputs", nargs="+", action="extend", metavar="NAME", help="the outputs' names, likewise")
    add("--json", action="store_true", help="print the summary as JSON")
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> int:
    from cvxnn.nn import import_network

    check_outputs([arguments.out], [arguments.file, f"{arguments.file}.data"])
    model = import_network(arguments.file, input_names=arguments.inputs, output_names=arguments.outputs)
    model.save(arguments.out)
    outputs = dict(zip(model.output_names, model.curvature, strict=True))
    if arguments.json:
        print_json(
            {"inputs": model.input_names, "outputs": outputs, "hidden": model.hidden, "link": model.link}
        )
        return 0
    print(f"Saved {arguments.out}. It agrees with {arguments.file} on sample rows.")
    odds = ", as log odds" * (model.link == "logit")
    print_rows(
        [
            ("inputs", ", ".join(model.input_names)),
            ("outputs", ", ".join(f"{name} ({word}{odds})" for name, word in outputs.items())),
            ("hidden units", ", ".join(map(str, model.hidden)) or "none"),
        ]
    )
    return 0
