"""The `cvxnn` command. Results go to standard output, and bad input ends in one message."""

import argparse
import atexit
import errno
import gc
import io
import os
import pkgutil
import sys
from collections.abc import Sequence
from importlib import import_module

from cvxnn import __version__
from cvxnn._core.errors import CvxnnError, NoSolutionError
from cvxnn.cli import commands as _folder

# In the order of the help: the main job first, then the rest by name.
_FIRST = ("demo", "fit", "predict", "solve", "check", "identify", "plan")
_COMMANDS = dict.fromkeys((*_FIRST, *(module.name for module in pkgutil.iter_modules(_folder.__path__))))


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command. Exits 0 with an answer, 1 when there is none, and 2 on bad input."""
    _carry_any_text()
    parser = argparse.ArgumentParser(prog="cvxnn", description="Neural networks that can be solved exactly.")
    parser.add_argument("--version", action="version", version=f"cvxnn {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name in _COMMANDS:
        import_module(f"cvxnn.cli.commands.{name}").register(commands)
    arguments = parser.parse_args(argv)
    try:
        code = arguments.run(arguments)
        sys.stdout.flush()  # so that a full disk or a closed pipe shows here
        return code
    except CvxnnError as error:
        print(f"cvxnn: {error}", file=sys.stderr)
        return 1 if isinstance(error, NoSolutionError) else 2
    except BrokenPipeError:  # the reader has gone, as with `| head`
        _discard_output()
        return 141
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        _discard_output()
        print(f"cvxnn: The output is cut short: {error.strerror}. Make room and run again.", file=sys.stderr)
        return 2
    except MemoryError as error:
        cause = f" ({error})" if str(error) else ""
        print(f"cvxnn: This job needs more memory than there is{cause}. Make it smaller.", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("cvxnn: interrupted.", file=sys.stderr)
        return 130


def run_process() -> None:
    """`main` as a whole process. Importing torch or numba makes objects by the million and no garbage, so
    the collector runs seldom, and not at the exit."""
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    sys.exit(main())


def _carry_any_text() -> None:
    """Files and pipes get UTF-8, where Windows would give a code page that lacks a name such as ΔT. A
    terminal keeps its encoding, and is given escapes for what it cannot show."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding=None if stream.isatty() else "utf-8", errors="backslashreplace")


def _discard_output() -> None:
    """Keep the interpreter's final flush from failing again."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
