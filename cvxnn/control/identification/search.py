"""`fit_dynamics`: from a log's timing and feedback to linear and curved models, and the choice among them."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from cvxnn._core.arrays import Array, Columns, as_choice, as_count, find_name, list_names
from cvxnn._core.errors import InputError, NoSolutionError
from cvxnn._core.progress import progress_bar
from cvxnn.control.dynamics import Dynamics
from cvxnn.control.identification.curved import CurvedSearch, Judge, Judged
from cvxnn.control.identification.diagnosis.dead_times import find_taps
from cvxnn.control.identification.diagnosis.feedback import fed_back, require_excitation, require_plant
from cvxnn.control.identification.diagnosis.readings import Command, command_behind, mimics_same_row
from cvxnn.control.identification.diagnosis.regressions import Past
from cvxnn.control.identification.diagnosis.same_row import same_row_outputs
from cvxnn.control.identification.final import Final
from cvxnn.control.identification.linear import LinearSearch
from cvxnn.control.identification.logs import MOST_OUTPUTS, Log, Scaled, read_log
from cvxnn.control.identification.networks.gains import Signs, read_signs, sign_rules
from cvxnn.control.identification.networks.network import Network
from cvxnn.control.identification.networks.training import Criterion
from cvxnn.control.identification.remarks import remarks
from cvxnn.control.identification.split import RunSplit
from cvxnn.control.report import DynamicsReport

FEWEST_ROWS, MOST_DRIVES = 30, 32
FORMS = ("filter", "recurrent", "general")
_ALLOWED = {"auto": (1, -1), "convex": (1,), "concave": (-1,), "affine": ()}
_MOST_GROWTH = 30
"""An unstable model's free runs are followed until they amplify an error this much."""


def fit_dynamics(
    inputs: Columns | Sequence[Columns],
    outputs: Columns | Sequence[Columns],
    disturbances: Columns | Sequence[Columns] | None = None,
    *,
    times: Columns | Sequence[Columns | None] | None = None,
    curvature: str | Sequence[str] | Mapping[str, str] = "auto",
    signs: Signs | None = None,
    form: str = "auto",
    horizon: int | None = None,
    order: int | None = None,
    hidden: int | None = None,
    same_row: Sequence[str] | None = None,
    check_excitation: bool = True,
    seed: int = 0,
    progress: bool | None = None,
) -> Dynamics:
    """Identify a plant from a log, which may have been recorded under feedback.

    Row k holds the outputs measured at one instant and the inputs applied from it.

    Args:
        inputs: Shape (rows, inputs): an array, DataFrame or mapping. Or a list of those, one for each run.
            Likewise `outputs`, `disturbances` and `times`. A row with NaN, or a mark such as −999, is a gap.
        times: Seconds or dates, by which gaps are found. By default the pandas index, if it holds times;
            where a numeric one skips, as after `dropna`, that is a gap too.
        curvature: What each output may be besides affine: "convex" (for upper limits and costs), "concave"
            (for lower limits), "affine", or "auto" for any shape. One word, a list, or by name.
        signs: Known signs of gains, as `{output: {input or disturbance: 1 or -1}}`.
        form: "linear", "filter", "recurrent" or "general" to keep that form whatever the held-out errors say.
        horizon: How many steps ahead the error is judged, and trained if the log shows no feedback. By
            default a quarter of the log, up to 100.
        order: The number of the plant's own affine states, dead times aside. By default the log chooses.
        hidden: The number of ReLUs in a curve. By default it follows the size of the log.
        same_row: The outputs that answer the inputs of their own row. By default they are found.
        check_excitation: False fits even a log in which an input only follows other columns.

    Returns:
        The dynamics of the whole log. `report` holds the held-out errors, `response()` the gains, and
        `linear` the linear model.

    Raises:
        InputError: Also if the log cannot show what an input does. See `excite`.
    """
    log = read_log(inputs, outputs, disturbances, times)
    nu, ny, allowed = len(log.input_names), len(log.output_names), _allowed(curvature, log.output_names)
    forms = _forms(as_choice(form, "form", ("auto", "linear", *FORMS)), allowed)
    imposed = read_signs(signs, log.output_names, log.names[:-ny])
    orders = _orders(ny) if order is None else [as_count(order, "order", 1, 40)]
    hidden = None if hidden is None else as_count(hidden, "hidden", 1, 128)
    horizon = None if horizon is None else as_count(horizon, "horizon", 1, 2_000)
    seed = as_count(seed, "seed", 0, 2**63 - 1)
    _check_size(log)

    with progress_bar("Identifying", len(forms) + 2, progress, "model") as bar:
        scaled, past, commands = _cleaned(*_timed(log, same_row))
        if check_excitation:
            require_excitation(past, log.names, commands)
        final, best, plain = _linear(scaled, past, orders, imposed)
        split, criterion, controlled = final.split, final.criterion, bool(fed_back(past).any())
        horizon = max(1, min(horizon or min(criterion.memory, _lasting(best)), split.longest - 1))
        judge = Judge(split, final.taps, criterion, horizon, controlled or not best.stable)
        network, model = judge.linear(best, orders)
        models, linear = {"linear": model}, final.dynamics(network, model.horizon)
        bar.update()
        if forms:
            base = judge.refitted(plain)
            judge.criterion = criterion._replace(rules=None)  # those are for linear models
            search = CurvedSearch(judge, base, allowed, hidden, seed)
            for name in forms:
                model = search.general(nu) if name == "general" else search.one_way(name)
                models[name] = judge.polished(model) if name == form else model
                bar.update()
        for chosen in [form] if form != "auto" else _preferred(judge, models):
            model, dynamics = models[chosen], linear
            if chosen != "linear":
                dynamics = replace(final.dynamics(model.fit.network, model.horizon), linear=linear)
            if not imposed.any() or dynamics.response().obeys(imposed):
                break
        else:
            raise NoSolutionError("No model of this log has those signs. Check them, or try another form.")
    report = DynamicsReport(
        chosen,
        {name: (model.errors.table * scaled.spread[-ny:]).tolist() for name, model in models.items()},
        models[chosen].errors.leads,
        list(log.output_names),
        sum(map(len, log.runs)),
        split.held_out_rows,
        len(log.runs),
        [],
        controlled,
        *final.standard_errors(best, linear),
    )
    dynamics = replace(dynamics, report=report)
    dead_times = [final.rivals.dead_times(j) for j in range(nu)]
    if check_excitation:
        require_plant(past, dynamics.response(), dead_times, commands)
    tried = form == "auto" and bool(forms)
    notes = remarks(dynamics, scaled, split, imposed, tried, dead_times)
    return replace(dynamics, report=replace(report, notes=notes))


def _timed(log: Log, same_row: Sequence[str] | None) -> tuple[Scaled, Past]:
    """The log with every output depending on earlier rows alone."""
    scaled, sizes = Scaled.of(log), (len(log.input_names), len(log.output_names))
    if same_row is None:
        early = same_row_outputs(past := Past(scaled.runs, *sizes))
        early = [] if early and mimics_same_row(past, Past(scaled.moved_down(early).runs, *sizes)) else early
    else:
        names = [same_row] if isinstance(same_row, str) else same_row
        early = sorted({find_name(str(name), log.output_names, "output") for name in names})
    scaled = scaled.moved_down(early) if early else scaled
    return scaled, Past(scaled.runs, *sizes)


def _cleaned(scaled: Scaled, past: Past) -> tuple[Scaled, Past, dict[int, Command]]:
    """The log with the commands in place of the inputs that are noisy readings."""
    found = {j: command_behind(scaled.runs, past, j) for j in past.inputs.tolist()}
    commands = {j: command for j, command in found.items() if command}
    for j, command in commands.items():
        scaled = scaled.with_command(j, command.runs, command.noise)
    return scaled, Past(scaled.runs, len(past.inputs), len(past.outputs)), commands


def _linear(scaled: Scaled, past: Past, orders: list[int], signs: Array) -> tuple[Final, Network, Network]:
    """With the best linear model, and a plainer one to build on."""
    ny, taps = len(past.outputs), find_taps(past)
    most_delay = min(max(10, *(tap.delay + 3 for tap in taps)), past.reach)
    split = RunSplit(scaled.runs, ny, most_delay)
    criterion = Criterion(1, max(1, min(100, split.rows // 4)))
    search = LinearSearch(split, ny, criterion, most_delay, np.flatnonzero(fed_back(past)).tolist())
    best, plain = search.run(taps, orders)
    if signs.any():
        steps = min(_lasting(best.fit.network), 3 * criterion.memory)
        criterion = criterion._replace(rules=sign_rules(signs, best.taps, steps))
    split = RunSplit(scaled.runs, ny, max(tap.delay for tap in best.taps))
    return (
        Final(scaled, split, best.taps, criterion, signs, search.rivals()),
        best.fit.network,
        plain.fit.network,
    )


def _lasting(network: Network) -> int:
    return int(np.log(_MOST_GROWTH) / np.log(max(network.radius(), 1.001))) + 1


def _preferred(judge: Judge, models: dict[str, Judged]) -> list[str]:
    """The forms worth keeping, best first. The general one gives up convexity, so needs a wider margin."""
    kept, linear = ["linear"], models["linear"]
    for name in list(models)[1:]:
        if models[name].cost < linear.cost:
            model = models[name] = judge.polished(models[name])
            margin = 0.95 if name == "general" else 0.98
            if judge.beats(model, linear) and (
                len(kept) == 1 or judge.outdoes(model, models[kept[0]], margin)
            ):
                kept.insert(0, name)
    return kept


def _orders(outputs: int) -> list[int]:
    return sorted(
        {outputs + min(extra * outputs // 2, 12) for extra in (0, 1, 2, 3, 4, 6)} | {max(6, outputs + 1)}
    )


def _forms(form: str, allowed: list[tuple[int, ...]]) -> list[str]:
    """The curved forms to try."""
    possible = [name for name in FORMS if max(map(len, allowed)) > (name == "general")]
    if form in FORMS and form not in possible:
        raise InputError(f"form={form!r} bends in a way that curvature allows no output. Change one of them.")
    return [name for name in possible if form in (name, "auto")]


def _allowed(
    curvature: str | Sequence[str] | Mapping[str, str], names: Sequence[str]
) -> list[tuple[int, ...]]:
    if isinstance(curvature, Mapping):
        words = ["auto"] * len(names)
        for name, word in curvature.items():
            words[find_name(str(name), names, "output")] = word
    else:
        words = list(curvature) if isinstance(curvature, list | tuple) else [str(curvature)] * len(names)
    if len(words) != len(names):
        raise InputError(
            f"curvature has {len(words)} words. Give one, or one for each of {list_names(names)}."
        )
    return [_ALLOWED[as_choice(word, "curvature", list(_ALLOWED))] for word in words]


def _check_size(log: Log) -> None:
    drives, rows = len(log.input_names + log.disturbance_names), sum(map(len, log.runs))
    if len(log.output_names) > MOST_OUTPUTS or drives > MOST_DRIVES:
        raise InputError(
            f"The log has {len(log.output_names)} outputs and {drives} inputs and disturbances; "
            "the limits are "
            f"{MOST_OUTPUTS} and {MOST_DRIVES}. Give a row for each step, and fit the plant in parts."
        )
    if rows < FEWEST_ROWS:
        raise InputError(
            f"The log has {rows} usable rows, but {FEWEST_ROWS} are needed. "
            f"{' '.join(log.notes) or 'Log for longer.'}"
        )
    names, ranges = log.names, np.ptp(np.concatenate(log.runs), axis=0)
    for group in (log.input_names, log.output_names):
        if not any(ranges[names.index(name)] for name in group):
            raise InputError(
                f"{list_names(group)} never change in the log, so nothing can be learnt. Log "
                "the plant while they vary."
            )
