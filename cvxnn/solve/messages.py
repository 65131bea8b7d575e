"""What a result tells the user besides its numbers: which limits conflict, and where the data ends."""

from collections.abc import Iterator, Sequence

import numpy as np

from cvxnn._core.arrays import Array
from cvxnn._core.result import Result
from cvxnn.program.checker.kernel import INFEASIBLE, UNBOUNDED
from cvxnn.program.checker.verdict import Checker
from cvxnn.program.program import Candidate, Program
from cvxnn.solve.certificate import Certificate
from cvxnn.solve.solvers.answers import Answer
from cvxnn.solve.statement import Statement

_LEAVE_DATA = (
    "To search outside the data, where the model is only guessing, use --no-within-data (within_data=False)."
)
_BARE = "A longer log, trials (cvxnn explore) or a lower confidence would narrow the margin."


def explain(program: Program, certificate: Certificate, answer: Answer) -> str:
    """Why an answer is not optimal, and what to try."""
    if answer.status == INFEASIBLE:
        return _conflict(program, certificate)
    if answer.status == UNBOUNDED and certificate.ray is not None:
        names = certificate.statement.columns.input_names
        moves = [
            f"{name} {'rises' if step > 0 else 'falls'}"
            for name, step in zip(names, certificate.ray, strict=True)
            if step
        ]
        return f"The objective improves without end as {', '.join(moves[:8])}. Bound one of these inputs."
    return answer.shortfall


def _conflict(program: Program, certificate: Certificate) -> str:
    statement, columns = certificate.statement, certificate.statement.columns
    if statement.within_data and (strays := _out_of_range(statement, None, certificate.context)):
        return f"The context lies outside the training data: {strays}. {_LEAVE_DATA}"

    if statement.within_data and (ranges := columns.input_ranges):
        for i in np.flatnonzero((statement.lower > ranges.upper) | (statement.upper < ranges.lower)).tolist():
            return (
                f"The bounds of {columns.names[i]!r} lie outside the training data, which has "
                f"{ranges.lower[i]:g} to "
                f"{ranges.upper[i]:g}. {_LEAVE_DATA}"
            )

    # The rows with a share in the proof are in conflict, with the bounds that the proof leans on.
    checker, nothing = Checker(program, 0.0), Candidate(None, certificate.node_duals, certificate.row_duals)
    instance = certificate.instance(program)
    checker.quick(instance, nothing)
    # A row's size counts, or else the width of the box, whichever is less.
    work, sizes = checker.work, np.minimum(program.row_scales, checker.work.scales + abs(instance.limits))[1:]
    shares = certificate.row_duals[1:] * np.where(sizes > 0, sizes, 1)
    labels, own = (
        statement.rows[2],
        dict(zip((statement.user_rows - 1).tolist(), range(len(statement.sides)), strict=True)),
    )
    rows = np.flatnonzero(shares > 1e-7 * shares.max())
    parts = list(dict.fromkeys(labels[row] or certificate.spell_limit(own[row]) for row in rows))
    in_region = any(labels[row] for row in rows)
    region, data_ends = columns.models[0].region, list[str]()
    for i, slope in enumerate(work.adjoints[: len(program.lower)]):
        end, sign = (program.lower[i], ">=") if slope > 0 else (program.upper[i], "<=")
        from_data = (
            region is not None and program.lower[i] == region.lower[i] and program.upper[i] == region.upper[i]
        )
        reach = min(program.upper[i] - program.lower[i], abs(end) + 1) or abs(end) or 1
        if abs(end) < 1e13 and abs(slope) * reach > 1e-7 * shares.max() and not (from_data and in_region):
            (data_ends if from_data else parts).append(f"{columns.names[i]} {sign} {end:.8g}")
    if data_ends:
        parts.append(f"the data's ranges ({', '.join(data_ends)})")
    if in_region and len(parts) == 1:
        return (
            "The context lies outside the training data: each value was seen, but nothing like them "
            f"together. {_LEAVE_DATA}"
        )
    cautious = certificate.margins is not None and any(
        certificate.margins[own[row]] for row in rows if row in own
    )
    remedies = ["Relax one of them.", *[_BARE] * cautious, *[_LEAVE_DATA] * in_region]
    return f"These cannot all hold: {'; '.join(parts)}. {' '.join(remedies)}"


def standing_notes(statement: Statement) -> tuple[str, ...]:
    """What holds for every answer."""
    return (*_without_evidence(statement), *_without_margins(statement))


def _without_evidence(statement: Statement) -> Iterator[str]:
    if (known := statement.columns.models[0].uncertainty) is None or not statement.objective.any():
        return
    inert = np.all([known.posteriors[k].inert for k in np.flatnonzero(statement.objective)], axis=0)
    if (inert | np.array(known.follows_rule)).all():
        yield (
            "The log does not show what the inputs do to the objective, so an optimum of the model is no "
            "reason to change them."
        )


def _without_margins(statement: Statement) -> tuple[str, ...]:
    """Which limits were to have a margin and cannot."""
    if statement.confidences is None or not statement.confidences.any():
        return ()
    models = statement.columns.models
    bare = [
        model.report is not None and model.uncertainty is None for model in models for _ in model.output_names
    ]
    terms = statement.terms[:, statement.columns.outputs][:, bare]
    if not len(rows := np.flatnonzero(terms.any(axis=1) & (statement.confidences > 0))):
        return ()
    return (
        f"The model carries no margins, so {' and '.join(statement.limit_names[row] for row in rows)} holds "
        "for the bare model only, and may well break on the plant. Margins come with a new default fit, "
        "unless it is logistic.",
    )


def batch_notes(
    statement: Statement, results: Sequence[Result], points: Array, contexts: Array
) -> Iterator[str]:
    """How many rows have no solution, and how many lie outside the data, each with the first one's own
    words."""
    columns, solved = statement.columns, ~np.isnan(points[:, 0])
    if len(rows := np.flatnonzero(~solved)):
        first = results[rows[0]]
        yield f"No solution in {len(rows):,} of {len(points):,} rows. In the first: {first.message}"
    outside = np.zeros(len(points), bool)
    for model, inputs, context in zip(columns.models, columns.inputs_of, columns.context_of, strict=True):
        if model.region and not statement.within_data:
            outside |= solved & ~model.region.contains(np.hstack((points[:, inputs], contexts[:, context])))
    if len(rows := np.flatnonzero(outside)):
        for note in outside_data(statement, points[rows[0]], contexts[rows[0]]):
            yield f"In {len(rows):,} of {len(points):,} rows: {note}"


def outside_data(statement: Statement, point: Array, context: Array) -> tuple[str, ...]:
    """A note if the point lies outside some model's region."""
    columns = statement.columns
    for k, model in enumerate(columns.models):
        own = (
            (point[columns.inputs_of[k]], context[columns.context_of[k]])
            if k
            else (point, context[: model.n_context])
        )
        if model.region and not model.region.contains(np.concatenate(own)):
            why = (
                _out_of_range(statement, point, context)
                or "each value was seen, but nothing like them together"
            )
            return (
                f"The optimum lies outside the training data, where the model is only guessing: {why}. "
                "The search covered the whole box, not just the data's region.",
            )
    return ()


def _out_of_range(statement: Statement, point: Array | None, context: Array) -> str:
    columns = statement.columns
    values = dict(zip(columns.context_names, context.tolist(), strict=True))
    if point is not None:
        values.update(zip(columns.names, point.tolist(), strict=False))
    strays = {}
    for model in columns.models:
        if model.region:
            ranges = model.region.lower.tolist(), model.region.upper.tolist()
            for name, low, high in zip(model.input_names + model.context_names, *ranges, strict=True):
                if not low <= values.get(name, low) <= high:
                    strays[name] = f"{name} is {values[name]:g}, and the data has {low:g} to {high:g}"
    return "; ".join(list(strays.values())[:4]) + (f"; and {len(strays) - 4} more" if len(strays) > 4 else "")
