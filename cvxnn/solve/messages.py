"""What a result tells the user besides its numbers: which limits conflict, and where the data ends."""

from collections.abc import Iterator, Sequence

import numpy as np

from cvxnn._core.arrays import Array, fold_name, list_names
from cvxnn._core.result import Result
from cvxnn.model import ConvexModel
from cvxnn.model.columns import ProblemColumns
from cvxnn.program.checker.kernel import INFEASIBLE, UNBOUNDED
from cvxnn.program.checker.verdict import Checker
from cvxnn.program.program import Candidate, Program
from cvxnn.program.tree import GAP
from cvxnn.solve.certificate import Certificate
from cvxnn.solve.solvers.answers import Answer
from cvxnn.solve.solvers.interface import Deadline, with_finite_limits
from cvxnn.solve.spelling import spell_ranges
from cvxnn.solve.statement import Statement

_LEAVE_DATA = (
    "To search outside the data, where the model is only guessing, use --no-within-data (within_data=False)."
)
_UNSEEN = "each value was seen, but nothing like them together"
_MOST_FILTERED, _MOST_RANGES = 12, 8
_BARE = "A longer log, trials (cvxnn explore) or a lower confidence would narrow the margin."


def explain(program: Program, certificate: Certificate, answer: Answer) -> str:
    """Why an answer is not optimal, and what to try."""
    if answer.status == INFEASIBLE:
        conflict = _conflict if answer.tree is None else _discrete_conflict
        return _outside(certificate) or conflict(program, certificate)
    if answer.status == UNBOUNDED and certificate.ray is not None:
        names = certificate.statement.columns.input_names
        moves = [
            f"{name} {'rises' if step > 0 else 'falls'}"
            for name, step in zip(names, certificate.ray, strict=True)
            if step
        ]
        return f"The objective improves without end as {', '.join(moves[:8])}. Bound one of these inputs."
    return answer.shortfall


def _outside(certificate: Certificate) -> str:
    """Whether the context or a bound misses the data altogether."""
    statement, columns = certificate.statement, certificate.statement.columns
    always = [model for model, switch in zip(columns.models, columns.switches, strict=True) if switch is None]
    if statement.within_data and (strays := _out_of_range(columns, always, None, certificate.context)):
        return f"The context lies outside the training data: {strays}. {_LEAVE_DATA}"
    if statement.within_data and (ranges := columns.input_ranges):
        for i in np.flatnonzero((statement.lower > ranges.upper) | (statement.upper < ranges.lower)).tolist():
            return (
                f"The bounds of {columns.names[i]!r} lie outside the training data, which has "
                f"{ranges.lower[i]:g} to {ranges.upper[i]:g}. {_LEAVE_DATA}"
            )
    return ""


def _discrete_conflict(program: Program, certificate: Certificate) -> str:
    """A tree's leaves each have a conflict of their own. So each limit is dropped in turn, and stays out if a
    short search still proves that there is no point (Chinneck's deletion filter)."""
    from cvxnn.solve.solvers.branch_bound.solver import BranchBound

    statement, instance = certificate.statement, certificate.instance(program)
    needed, search = list(range(len(statement.sides))), BranchBound(program, GAP)
    for index in list(needed) if len(needed) <= _MOST_FILTERED else ():
        limits = instance.limits.copy()
        limits[statement.user_rows[index]] = np.inf
        eased = with_finite_limits(program, instance._replace(limits=limits))
        if search.solve(eased, Deadline(0.2), nodes=200).status == INFEASIBLE:
            instance = eased
            needed.remove(index)
    if not needed and statement.within_data:
        return f"No setting within the bounds lies inside the training data in this context. {_LEAVE_DATA}"
    terms, columns = np.count_nonzero(statement.terms[needed], axis=0) > 0, statement.columns
    read = np.ones(len(statement.lower), bool) if terms[columns.outputs].any() or not needed else terms
    ranges = [text for i, text in spell_ranges(statement).items() if read[i]]
    parts = [*map(certificate.spell_limit, needed), *ranges[:_MOST_RANGES]]
    parts += ["the other bounds"] * (len(ranges) > _MOST_RANGES)
    parts += ["the region of the training data"] * statement.within_data
    if statement.switching and (barred := statement.switching.availability.barred(certificate.context)):
        names = list_names([name for k in barred for name in columns.models[k].output_names])
        parts[-1] += f", which in this context keeps the models of {names} off"
    cautious = certificate.margins is not None and bool(certificate.margins[needed].any())
    remedies = ["Relax one of them.", *[_BARE] * cautious, *[_LEAVE_DATA] * statement.within_data]
    return f"These cannot all hold: {'; '.join(parts)}. {' '.join(remedies)}"


def _conflict(program: Program, certificate: Certificate) -> str:
    statement, columns = certificate.statement, certificate.statement.columns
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
    region, data_ends = columns.input_ranges, list[str]()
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
        return f"The context lies outside the training data: {_UNSEEN}. {_LEAVE_DATA}"
    cautious = certificate.margins is not None and any(
        certificate.margins[own[row]] for row in rows if row in own
    )
    remedies = ["Relax one of them.", *[_BARE] * cautious, *[_LEAVE_DATA] * in_region]
    return f"These cannot all hold: {'; '.join(parts)}. {' '.join(remedies)}"


def standing_notes(statement: Statement) -> tuple[str, ...]:
    """What holds for every answer."""
    return (*_without_evidence(statement), *_without_margins(statement), *_never_off(statement))


def _without_evidence(statement: Statement) -> Iterator[str]:
    columns, first, without = statement.columns, 0, []
    if not any(model.uncertainty for model in columns.models):
        return
    for model, switch in zip(columns.models[: columns.count], columns.switches, strict=False):
        for k in np.flatnonzero(statement.objective[first : (first := first + model.n_outputs)]):
            if (known := model.uncertainty) is None or switch is not None:
                return
            without.append((known.posteriors[k].inert | np.array(known.follows_rule)).all())
    if without and all(without):
        yield (
            "The log does not show what the inputs do to the objective, so an optimum of the model is no "
            "reason to change them."
        )


def _never_off(statement: Statement) -> Iterator[str]:
    """Which switchable inputs the data's region keeps on."""
    columns, domains = statement.columns, statement.domains
    for model, inputs, switch in zip(columns.models, columns.inputs_of, columns.switches, strict=True):
        if domains and statement.within_data and model.region and switch is None:
            misses = (model.region.lower > 0) | (model.region.upper < 0)
            if names := [
                columns.names[i] for i in inputs[misses[: len(inputs)] & domains.switchable[inputs]]
            ]:
                yield (
                    f"The log of {list_names(model.output_names)} never has {list_names(names)} at 0, so "
                    "the search "
                    "cannot switch that off. If the model's outputs are then 0, say so: "
                    f"switchable={{{names[0]!r}: {model.output_names[0]!r}}}."
                )


def kept_off(statement: Statement, context: Array) -> tuple[str, ...]:
    """A note for each machine that may not run, since its log has no such context."""
    columns, notes = statement.columns, []
    for k in statement.switching.availability.barred(context) if statement.switching else ():
        model, switch = columns.models[k], columns.switches[k]
        assert switch is not None
        why = _out_of_range(columns, [model], None, context) or _UNSEEN
        notes.append(
            f"{columns.names[switch]!r} is kept off, since the context lies outside the training data of "
            f"{list_names(model.output_names)}: {why}."
        )
    return tuple(notes)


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
    if statement.switching and len(
        rows := np.flatnonzero(~statement.switching.availability(contexts).all(axis=1))
    ):
        first_note = kept_off(statement, contexts[rows[0]])[0]
        yield f"In {len(rows):,} of {len(points):,} rows a machine may not run. In the first: {first_note}"
    outside = np.zeros(len(points), bool)
    parts = zip(columns.models, columns.inputs_of, columns.context_of, columns.running(points).T, strict=True)
    for model, inputs, context, running in parts:
        if model.region and not statement.within_data:
            inside = model.region.contains(np.hstack((points[:, inputs], contexts[:, context])))
            outside |= solved & running & ~inside
    if len(rows := np.flatnonzero(outside)):
        for note in outside_data(statement, points[rows[0]], contexts[rows[0]]):
            yield f"In {len(rows):,} of {len(points):,} rows: {note}"


def outside_data(statement: Statement, point: Array, context: Array) -> tuple[str, ...]:
    """A note if the point lies outside the region of some model that runs."""
    columns = statement.columns
    parts = zip(columns.models, columns.inputs_of, columns.context_of, columns.switches, strict=True)
    for model, inputs, given, switch in parts:
        runs = switch is None or point[switch] != 0
        if (
            runs
            and model.region
            and not model.region.contains(np.concatenate((point[inputs], context[given])))
        ):
            why = _out_of_range(columns, [model], point, context) or _UNSEEN
            return (
                f"The optimum lies outside the training data, where the model is only guessing: {why}. "
                "The search covered the whole box, not just the data's region.",
            )
    return ()


def _out_of_range(
    columns: ProblemColumns, models: Sequence[ConvexModel], point: Array | None, context: Array
) -> str:
    values = dict(zip(map(fold_name, columns.context_names), context.tolist(), strict=True))
    if point is not None:
        values.update(zip(map(fold_name, columns.names), point.tolist(), strict=False))
    strays = {}
    for model in models:
        if model.region:
            ranges = model.region.lower.tolist(), model.region.upper.tolist()
            for name, low, high in zip(model.input_names + model.context_names, *ranges, strict=True):
                if not low <= (value := values.get(fold_name(name), low)) <= high:
                    strays[name] = f"{name} is {value:g}, and the data has {low:g} to {high:g}"
    return "; ".join(list(strays.values())[:4]) + (f"; and {len(strays) - 4} more" if len(strays) > 4 else "")
