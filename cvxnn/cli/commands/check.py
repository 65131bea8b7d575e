"""`cvxnn check`: check a saved proof again, with no solver."""

import argparse

from cvxnn._core.errors import InputError
from cvxnn.cli.shared.output import Commands, announce_compiling, print_json, print_rows


def register(commands: Commands) -> None:
    parser = commands.add_parser(
        "check",
        help="check a saved result against its model",
        description="Check a saved result against its model, with no solver. Exits 1 if it fails.",
    )
    add = parser.add_argument
    add(
        "file",
        metavar="RESULT",
        help="a file from cvxnn solve --save or cvxnn plan --save, or a ReLU certificate",
    )
    add(
        "models",
        nargs="*",
        metavar="MODEL",
        help="the models that it was solved with, and those of its limits; for a plan, its dynamics",
    )
    add("--exact", action="store_true", help="use exact rational arithmetic")
    add(
        "--tolerance",
        type=float,
        help="the relative gap that counts as optimal (default: 1e-8; for a tree, 1e-5)",
    )
    add("--json", action="store_true", help="print the verdict as JSON")
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> int:
    from cvxnn._core.files import archive_kind

    paths = [arguments.file, *arguments.models]
    if arguments.file.lower().endswith(".json"):
        raise InputError(f"{arguments.file} holds no certificate. Save one with cvxnn solve --save RESULT.")
    kinds = [archive_kind(path) for path in paths]
    if kinds == ["relu certificate"]:
        from cvxnn.cli.shared.landscape_files import check_certificate

        return check_certificate(arguments)
    if sorted(kinds) != ["dynamics", "plan"] and sorted(kinds)[-2:] != ["model", "result"]:
        raise InputError(
            "Give a result from cvxnn solve --save with the model that it was solved with, or a plan from "
            "cvxnn "
            "plan --save with its dynamics."
        )
    return _check_result(arguments, paths.pop(kinds.index(max(kinds))), paths)


def _check_result(arguments: argparse.Namespace, path: str, model_paths: list[str]) -> int:
    from dataclasses import asdict

    from cvxnn.entry import check, load, load_result

    result = load_result(path, *map(load, model_paths))
    with announce_compiling():
        found = check(result, exact=arguments.exact, tolerance=arguments.tolerance)
    problem = result.certificate.describe()
    if arguments.json:
        print_json(
            asdict(found)
            | {"gap": abs(found.value - found.bound), "x": result.to_dict()["x"], "problem": problem}
        )
        return int(not found)
    print("\n  ".join(problem))
    if result.point is not None:
        print("Point:")
        print_rows([result.names, *result.x.tolist()] if result.x.ndim > 1 else result.settings.items())
    arithmetic = "exact rational arithmetic" if arguments.exact else "float64"
    print(f"{f'Valid: {found.status}' if found else 'Rejected'} (checked in {arithmetic}). {found.message}")
    return int(not found)
