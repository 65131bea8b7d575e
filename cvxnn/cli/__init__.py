"""The `cvxnn` command. Each module beside this one adds its commands, and imports the rest when it runs."""

import argparse
import os
import sys
from collections.abc import Sequence
from importlib import import_module

from cvxnn import __version__
from cvxnn.errors import CvxnnError, NoSolutionError

_COMMANDS: tuple[str, ...] = (
    "demo",
    "fit",
    "predict",
    "solve",
    "check",
    "control",
    "plan",
    "landscape",
    "cluster",
    "flow",
    "compare",
    "reproduce",
)


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command. Exits 0 with an answer, 1 when there is none, and 2 on bad input."""
    parser = argparse.ArgumentParser(prog="cvxnn", description="Neural networks that can be solved exactly.")
    parser.add_argument("--version", action="version", version=f"cvxnn {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name in _COMMANDS:
        import_module(f"cvxnn.cli.{name}").register(commands)
    arguments = parser.parse_args(argv)
    try:
        return arguments.run(arguments)
    except CvxnnError as error:
        print(f"cvxnn: {error}", file=sys.stderr)
        return 1 if isinstance(error, NoSolutionError) else 2
    except BrokenPipeError:  # the reader has gone, as with `| head`; keep the final flush quiet too
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except KeyboardInterrupt:
        print("cvxnn: interrupted.", file=sys.stderr)
        return 130
