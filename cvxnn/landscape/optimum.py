"""The global optimum at a fixed width."""

from __future__ import annotations

import os
import time
from collections.abc import Callable
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from cvxnn._core.arrays import as_choice
from cvxnn._core.errors import InputError
from cvxnn._core.files import FilePath, check_writable, same_file
from cvxnn._core.limits import as_generator
from cvxnn._core.progress import progress_bar
from cvxnn._core.result import Status
from cvxnn._core.threads import Workers
from cvxnn.landscape.branch_bound.checkpoint import Checkpoint
from cvxnn.landscape.branch_bound.passes import MAX_TAPE_BYTES
from cvxnn.landscape.branch_bound.scheduler import open_scheduler
from cvxnn.landscape.branch_bound.search import BranchAndBound, start_clock
from cvxnn.landscape.cells.exhaustive import walk_all
from cvxnn.landscape.claim import claim_of, search_claim
from cvxnn.landscape.heuristics.incumbent import Incumbent
from cvxnn.landscape.network import NetworkResult
from cvxnn.landscape.problem import GAP, TrainingProblem, as_gap
from cvxnn.landscape.proof.certificate import Certificate
from cvxnn.landscape.proof.tree import MAX_NEURONS, MAX_SIZE, searchable

METHODS = ("search", "exhaustive")
_ROUNDING = (
    "Rounding keeps the gap open: in some cell, the samples barely determine the weights. That is usual if "
    "they are nearly collinear, or far from their origin. Centre X and round it to the digits that were "
    "measured, or allow a larger gap."
)


def global_optimum(
    X: ArrayLike,
    y: ArrayLike,
    neurons: int = 1,
    *,
    bias: bool = True,
    output_bias: bool = False,
    time_limit: float | None = 60,
    gap: float = GAP,
    method: str = "search",
    certificate: bool | FilePath = False,
    checkpoint: FilePath | None = None,
    threads: int | None = None,
    executor: Workers = None,
    seed: int = 0,
    progress: bool | None = None,
) -> NetworkResult:
    """Minimise Σ_i (y_i - Σ_j z_j relu(w_j·x_i + b_j) - c)² over all weights, and prove it.

    Args:
        X: Samples, shape (n, inputs); a vector is one input.
        y: Targets, shape (n,).
        neurons: The width of the hidden layer.
        bias: Whether there are hidden biases b.
        output_bias: Whether there is an output bias c.
        time_limit: Seconds, or None for no limit. At the limit, or on Ctrl-C, the result has the status
            "limit", the best network so far and a valid bound.
        gap: The relative gap between loss and bound that counts as optimal.
        method: "search" is the branch and bound; "exhaustive" tries every cell, for tiny problems.
        certificate: True puts the proof in `result.certificate`; a file name also saves it there.
        checkpoint: A file to which the search saves itself every few seconds, and from which it resumes
            if the file exists. `time_limit` counts each call's own time.
        threads: How many threads search; by default, one for each core. With `executor`, its workers.
        executor: A `concurrent.futures` executor or a Dask client, which searches in place of threads.
        seed: For the starts of the local descent that feeds the search.
        progress: Whether to show progress; by default, on a terminal.

    >>> round(global_optimum([0, 1, 2], [-1, 2, 2], neurons=1).value, 9)
    1.8
    """
    problem, gap = TrainingProblem(X, y, neurons, bias, output_bias), as_gap(gap)
    exhaustive = as_choice(method, "method", METHODS) == "exhaustive"
    if exhaustive and (certificate or checkpoint is not None or executor is not None):
        raise InputError(
            "Only method='search' takes a certificate, a checkpoint or an executor. Use that, or drop them."
        )
    incumbent = Incumbent(problem, as_generator(seed), start_clock(time_limit))
    if exhaustive:
        bound, tried = walk_all(incumbent, progress)
        network, inner = problem.network(incumbent.best), problem.scatter if bound is None else bound
        return problem.result(
            network,
            problem.safe_bound(inner),
            gap,
            Status.LIMIT if bound is None else Status.FEASIBLE,
            "The walk was stopped. Use method='search', which is far faster." if bound is None else _ROUNDING,
            solver="exhaustive",
            iterations=tried,
            claim=claim_of(problem, network, gap, inner),
        )
    return run_search(incumbent, gap, certificate, checkpoint, threads, executor, progress)


def run_search(
    incumbent: Incumbent,
    gap: float,
    certificate: bool | FilePath,
    checkpoint: FilePath | None,
    threads: int | None,
    executor: Workers,
    progress: bool | None,
    meanwhile: Callable[[BranchAndBound], None] = lambda search: None,
) -> NetworkResult:
    """Run a search with a progress bar that calls `meanwhile` often, and judge what it found."""
    path, search = (
        _certificate_path(certificate, checkpoint),
        BranchAndBound(incumbent, gap, bool(certificate), checkpoint is not None),
    )
    problem, began = search.problem, time.perf_counter()
    seconds, units = incumbent.deadline - began, problem.scale**2
    with (
        open_scheduler(problem, executor, threads) as scheduler,
        progress_bar("Searching", round(seconds, 1) if seconds < np.inf else None, progress, "s") as bar,
    ):
        saved = None if checkpoint is None else Checkpoint(checkpoint, search)
        bar.bar_format = "{desc}: {elapsed}{postfix}"

        def watch() -> None:
            state = f"loss {incumbent.loss * units:.7g}, bound {search.bound * units:.7g}"
            bar.set_postfix_str(f"{state}, {search.nodes:,} nodes", refresh=False)
            bar.update(min(time.perf_counter() - began, seconds - 0.05) - bar.n)
            if saved:
                saved.save_if_due()
            meanwhile(search)

        search.run(watch, scheduler)
    finished, message = search.finished, _why_open(search)
    if not finished:
        incumbent.settle()
    notes = []
    if scheduler.failure:
        notes.append(f"The executor failed ({scheduler.failure}), so the search went on in this process.")
    if saved:
        saved.save()
        if saved.failure:
            notes.append(f"The checkpoint holds an earlier state. {saved.failure}")
    proved = search.shown is None or search.shown.recording
    if search.record and not proved:
        notes.append(
            f"There is no certificate: the tree grew past {MAX_TAPE_BYTES >> 20} MiB. Allow a larger gap."
        )
    result = problem.result(
        problem.network(incumbent.best),
        problem.safe_bound(search.bound),
        search.gap,
        Status.FEASIBLE if finished else Status.LIMIT,
        message,
        solver="kink search" if problem.inputs.bias and problem.rank == 2 else "branch and bound",
        iterations=search.nodes,
        notes=tuple(notes),
    )
    if not (search.record and proved):
        return replace(result, claim=search_claim(search, result.network))
    trees = search.shown.trees() if search.shown else ()
    X, y = problem.inputs.X.copy(), problem.y.copy()
    proof = Certificate(X, y, result.network, result.bound, gap, trees)
    if path is not None:
        proof.save(path)
    return replace(result, certificate=proof)


def _certificate_path(certificate: bool | FilePath, checkpoint: FilePath | None) -> str | None:
    if isinstance(certificate, bool | None):
        return None
    check_writable(path := os.fspath(certificate))
    if isinstance(checkpoint, str | os.PathLike) and same_file(path, checkpoint):
        raise InputError(f"The certificate would replace the checkpoint {path}. Give each a file of its own.")
    return path


def _why_open(search: BranchAndBound) -> str:
    if search.finished:
        return _ROUNDING
    if not searchable(search.problem):
        return (
            f"Past {MAX_NEURONS} neurons or {MAX_SIZE} parameters there is only local descent, and no proof. "
            "Use fewer neurons or inputs, or weight_decay_optimum for a free width."
        )
    cause = "Interrupted" if search.interrupted else "Time ran out"
    return (
        f"{cause} before the gap closed; the bound holds. Allow more time, or use fewer neurons or samples."
    )
