"""The options that say where a command's work runs."""

import argparse
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from cvxnn._core.errors import InputError


def add_worker_options(parser: argparse.ArgumentParser) -> None:
    """Add --threads and --scheduler."""
    add = parser.add_argument_group("where the work runs").add_argument
    add("--threads", type=int, metavar="N", help="threads on this machine (default: all cores)")
    add("--scheduler", metavar="ADDRESS", help="a Dask scheduler, whose workers do the work instead")


@contextmanager
def open_executor(arguments: argparse.Namespace) -> Iterator[Any]:
    """A client of the scheduler that was named, or None."""
    if arguments.scheduler is None:
        yield None
        return
    try:
        from distributed import Client
    except ImportError:
        raise InputError("--scheduler needs Dask. Install cvxnn with its `dask` extra.") from None
    try:
        client = Client(arguments.scheduler, timeout=5, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(
            f"Cannot reach a Dask scheduler at {arguments.scheduler} ({error}). Check the address, such as "
            "tcp://127.0.0.1:8786, and that the scheduler is running."
        ) from None
    with client:
        if not client.nthreads():
            raise InputError(
                f"The scheduler at {arguments.scheduler} has no workers. Start one with `dask worker`."
            )
        yield client
