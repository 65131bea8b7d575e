"""The controller that users build once and step many times."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from cvxnn._core.arrays import Array, Columns, as_choice, as_count
from cvxnn._core.errors import InputError, NotConvexError
from cvxnn._core.files import FilePath
from cvxnn._core.limits import check_time_limit
from cvxnn._core.marks import first_mark, refuse_marks
from cvxnn._core.schedules import Bounds, Values, as_row
from cvxnn.control.curvature import WORDS
from cvxnn.control.dynamics import Dynamics
from cvxnn.control.mpc.choices import read_choices, read_levels
from cvxnn.control.mpc.goal import Goal, Situation, Terms, objections, read_blocks, read_bounds, read_terms
from cvxnn.control.mpc.layout import Layout
from cvxnn.control.mpc.plan import Plan
from cvxnn.control.mpc.planners.convex import ConvexPlanner, Request
from cvxnn.control.mpc.planners.discrete import DiscretePlanner
from cvxnn.control.mpc.planners.feedback import stabilising_gain
from cvxnn.control.mpc.planners.nonconvex import (
    CONVEX_CONCAVE,
    GLOBAL,
    REAL_TIME,
    NonconvexPlanner,
    is_monotone,
)
from cvxnn.control.mpc.runs import ages_now, check_switching, spread_over_switches
from cvxnn.control.mpc.saving import save_controller
from cvxnn.control.mpc.stage import Stage, usual_states
from cvxnn.control.mpc.terms import TERMS
from cvxnn.control.mpc.terms.base import Shape, shape_of
from cvxnn.control.mpc.wording import as_plan
from cvxnn.control.observer import Observer
from cvxnn.control.schedules import as_forecast, as_series
from cvxnn.program.checker.verdict import as_tolerance
from cvxnn.program.tree import GAP
from cvxnn.solve.arguments import Limit
from cvxnn.solve.solvers.interface import Deadline

METHODS = ("auto", "convex", REAL_TIME, CONVEX_CONCAVE, GLOBAL, "mixed_integer")
TIME_LIMIT, GLOBAL_TIME_LIMIT = 10.0, 60.0
MAX_HORIZON = 5_000
MAX_NODES = 5_000_000
_RESCALE = 8  # steps
_MOST_PLANNERS = 12
_FARTHEST = 1e30
_NO_PLAN = "The last step gave no plan. Give previous_input to say what was applied instead."
Planner: TypeAlias = ConvexPlanner | NonconvexPlanner | DiscretePlanner


class Memory(NamedTuple):
    """What a controller keeps from its last step.

    Attributes:
        plan: The inputs that were planned. None at first, and after a step that `failed` to give any.
        disturbances: Those that were expected to act with the plan's first row.
        peak: The demand charge incurred before that step.
        clock: The time of the estimate in seconds, where a command has noted it.
        ages: For how many steps each input had been on (positive) or off (negative) before that step.
        search: How its branch and bound ended; see `Request`.
    """

    observer: Observer | None = None
    plan: Array | None = None
    disturbances: Array = np.zeros(0)
    peak: Array = np.zeros(1)
    failed: bool = False
    clock: Array = np.zeros(0)
    ages: Array | None = None
    search: str = ""


class MPC:
    """Plans the inputs u[0..H−1] that minimise, summed over the steps t, with y and x taken just after u[t]:

        input_cost·u + state_cost·x + output_cost·y + violation_cost·(distance of y from soft_limits)
        + tracking_weight·(y − set_points)² + input_weight·u² + move_weight·(u[t] − u[t−1])²

    A value is a number, one for each column, or `{name: value}`. Most may also have a row for each
    step. Limits and bounds are `(lower, upper)` or `{name: (lower, upper)}`; None is no
    limit.

    Args:
        input_bounds: For fitted dynamics, an end that is left out is the end of the logged range. Ends may
            be infinite.
        within_data: Whether fitted dynamics keep their inputs within a tenth of the logged range beyond it.
        rate_limits: The largest change of each input in a step. `rise_limits` and `fall_limits` bear on one
            direction each.
        input_limits: `Limit`s on weighted sums of the inputs, at every step.
        peak_cost: A demand charge: the largest `peak_cost·u` of any step, if positive, is added to the cost.
        move_blocks: Hold the inputs for this many steps at a time; or for each length in a list, and then to
            the end.
        switchable: Inputs that are either off (0) or within their bounds; or `{name: least value when on}`.
        integers: Inputs that take whole numbers.
        levels: `{name: [values]}`, for inputs that take only those.
        continuous: Inputs that the fitted log showed to be on or off, but that may take any value; True for
            all.
        min_run: The fewest steps for which an input stays on once started; `min_rest` likewise off. They
            count from earlier steps and from the history. With no previous input, all are off and rested.
        start_cost: The cost of each start.
        exclusive: Groups of inputs of which at most one is on at a time, such as `[("charge", "discharge")]`.
        output_limits: Hard limits. When they cannot be met, a step is `infeasible`.
        violation_cost: Needed with `soft_limits`: the cost of one unit outside them for one step.
        terminal_cost: A further linear cost on the last state.
        terminal_weight: A further tracking weight at the last step.
        offset_gain: How fast the model's lasting error is learnt from measurements, from 0 (never) to 1.
        method: For a problem that is not convex. "convex" refuses it; "real_time" improves the last plan by
            one or two QPs; "convex_concave" iterates to a local optimum and adds a bound; "global"
            (or "mixed_integer") is branch and bound until it has a proof. "auto" is "real_time" for set
            points and limits, and refuses the rest. A convex problem is always solved as one.
        solver: "native", a cvxpy name such as "HIGHS", or "auto", which turns to a general solver if the
            check fails.
        time_limit: Seconds for a step: 10 unless given, or 60 for "global".
        node_limit: The most nodes of branch and bound in a step. By default a budget that suits the size of
            the problem, and no limit for "global".
        tolerance: The relative gap of an optimal plan: 1e-8 unless given, or 1e-5 after branch and bound.

    >>> from cvxnn import ConvexModel
    >>> tank = Dynamics.from_model(ConvexModel.from_weights([[[0.5, 1]]], [], [[0]]), states=1, inputs=1)
    >>> plan = MPC(tank, horizon=2, input_bounds=(0, 2), set_points=3).step(state=[0])
    >>> print(plan.status, plan.outputs.round(3).tolist())
    optimal [[2.0], [3.0]]
    """

    def __init__(
        self,
        dynamics: Dynamics,
        horizon: int,
        input_bounds: Bounds | None = None,
        *,
        rate_limits: Values | None = None,
        rise_limits: Values | None = None,
        fall_limits: Values | None = None,
        input_limits: Limit | Sequence[Limit] = (),
        input_cost: Values | None = None,
        peak_cost: Values | None = None,
        state_cost: Values | None = None,
        output_cost: Values | None = None,
        set_points: Values | None = None,
        output_limits: Bounds | None = None,
        soft_limits: Bounds | None = None,
        violation_cost: Values | None = None,
        tracking_weight: Values | None = 1.0,
        input_weight: Values | None = None,
        move_weight: Values | None = None,
        terminal_cost: Values | None = None,
        terminal_weight: Values | None = None,
        move_blocks: int | Sequence[int] | None = None,
        switchable: str | Sequence[str] | Mapping[str, ArrayLike] = (),
        integers: str | Sequence[str] = (),
        levels: Mapping[str, ArrayLike] | ArrayLike | None = None,
        continuous: str | Sequence[str] | bool = (),
        min_run: Values | None = None,
        min_rest: Values | None = None,
        start_cost: Values | None = None,
        exclusive: Sequence[Sequence[str]] = (),
        within_data: bool = True,
        offset_gain: float = 0.1,
        method: str = "auto",
        solver: str = "auto",
        time_limit: float | None = None,
        node_limit: int | None = None,
        tolerance: float | None = None,
    ) -> None:
        given = dict(locals())
        if not isinstance(dynamics, Dynamics):
            raise InputError(
                f"Dynamics are needed; got {type(dynamics).__name__}. Get them from fit_dynamics, "
                "load_dynamics or Dynamics.from_model."
            )
        horizon = as_count(horizon, "horizon", 1, MAX_HORIZON)
        if (nodes := horizon * (dynamics.n_states**2 + sum(dynamics.model.hidden))) > MAX_NODES:
            raise InputError(
                f"horizon × (hidden units + states²) is {nodes:,}; the limit is {MAX_NODES:,}. "
                "Shorten the horizon."
            )
        listed = read_levels(levels, dynamics.input_names)
        lower, upper, note = read_bounds(dynamics, horizon, input_bounds, within_data, listed)
        choices, lower, upper = read_choices(given, dynamics, listed, lower, upper)
        settings = {kind.setting: kind.read(given, dynamics, horizon) for kind in TERMS if kind.setting}
        options = "offset_gain", "method", "solver", "time_limit", "node_limit", "tolerance"
        self.set_up(
            Goal(
                dynamics,
                lower,
                upper,
                read_blocks(move_blocks, horizon),
                spread_over_switches(given, settings, choices),
                choices,
            ),
            read_terms(dynamics, horizon, (input_cost, output_cost, set_points, output_limits, soft_limits)),
            {name: given[name] for name in options} | {"note": note},
        )

    def set_up(self, goal: Goal, terms: Terms, options: dict[str, Any]) -> None:
        self.goal, self.terms, self.dynamics, self.horizon = goal, terms, goal.dynamics, goal.horizon
        dynamics, gain, limit = goal.dynamics, options["offset_gain"], options["time_limit"]
        if not isinstance(gain, int | float | np.number) or not 0 <= float(gain) <= 1:
            raise InputError(f"offset_gain must be a number from 0 to 1; got {gain!r}.")
        if (goal.box[0] > goal.box[1]).any() and (goal.lower <= goal.upper).all():
            raise InputError(
                "No input that is held over a block meets the bounds of all its steps. Shorten the blocks."
            )
        self.offset_gain, self.solver, self.note = float(gain), options["solver"], str(options["note"])
        self.method, self.tolerance = (
            as_choice(options["method"], "method", METHODS),
            as_tolerance(options["tolerance"]),
        )
        self.method = GLOBAL if self.method == "mixed_integer" else self.method
        check_switching(goal, self.method == GLOBAL)
        nodes = (
            None
            if options["node_limit"] is None
            else as_count(options["node_limit"], "node_limit", 0, 10**12)
        )
        self.options = {"tolerance": options["tolerance"] and self.tolerance, "node_limit": nodes}
        """As given, with None for a default that depends on the method."""
        self._node_limit = math.inf if nodes is None and self.method == GLOBAL else nodes
        usual = GLOBAL_TIME_LIMIT if self.method == GLOBAL else TIME_LIMIT
        self.time_limit = check_time_limit(usual if limit is None else limit)
        self._stage = Stage(dynamics)
        self._usual = usual_states(goal, self._stage)
        reach = abs(dynamics.readout) @ self._usual.radii[-1]
        self._outputs = (
            dynamics.readout @ self._usual.middles[0] + dynamics.baseline,
            np.where(reach > 0, reach, np.inf),
        )
        """The outputs' usual middle and radius."""
        self._shape, self._reasons = (
            shape_of(goal, terms),
            [r for part in objections(goal, terms) for r in part],
        )
        self._planners: dict[Shape, Planner] = {}
        self._planner(terms, self._shape)
        self._no_offset = np.zeros(dynamics.n_states), np.zeros(len(dynamics.output_names))
        self._damped = bool(goal.settings["move_weight"][0].any())
        self._peak_cost = goal.settings["peak_cost"] if goal.settings["peak_cost"].any() else None
        self.reset()

    def reset(self) -> None:
        """Forget the measurements, the last input and plan, and the peak so far."""
        self.memory, self._steps = Memory(), 0

    def save(self, path: FilePath) -> None:
        """Write the controller with its dynamics and all that it remembers, atomically. `cvxnn.load` reads it
        back, ready for the next step."""
        save_controller(self, path)

    @property
    def is_convex(self) -> bool:
        """Whether the problem is convex with the terms given at construction."""
        return not (self._reasons or self.goal.encoding.discrete)

    def explain(self) -> str:
        """Why the problem is convex, or why not."""
        bends = zip(self.dynamics.output_names, self.goal.output_bends, strict=True)
        facts = "; ".join(f"{name!r} is {WORDS[bend]}" for name, bend in bends)
        if self.is_convex:
            return (
                f"The problem is convex. In the inputs of all {self.horizon} steps, {facts}. No "
                "cost or limit "
                "presses a convex output up or a concave one down."
            )
        method = REAL_TIME if self.method == "auto" else self.method
        reasons, names = self._reasons, self.dynamics.input_names
        if self.goal.encoding.discrete:
            facts = "; ".join(self.goal.choices.describe(names)) or "some exclude each other"
            method = method if reasons else "branch and bound"
            reasons = [f"Not all inputs are continuous: {facts}.", *reasons]
        return f"The problem is not convex. {' '.join(reasons)} The method is {method}."

    def step(
        self,
        state: Values | None = None,
        disturbances: Values | None = None,
        input_cost: Values | None = None,
        *,
        measured: ArrayLike | Columns | None = None,
        past_inputs: Columns | None = None,
        past_outputs: Columns | None = None,
        past_disturbances: Columns | None = None,
        previous_input: Values | None = None,
        output_cost: Values | None = None,
        set_points: Values | None = None,
        output_limits: Bounds | None = None,
        soft_limits: Bounds | None = None,
        peak_so_far: float | None = None,
        global_bound: bool = False,
        solver: str | None = None,
        time_limit: float | None = None,
    ) -> Plan:
        """Plan from now. Costs, set points and limits given here replace the controller's for this step.

        Args:
            state: The state, taken as it is, with no offset correction.
            measured: Or the present outputs. The controller keeps its estimate from step to step.
            past_inputs: Or, with `past_outputs`, a history that starts that estimate afresh.
            disturbances: The forecast; row t acts together with u[t].
            previous_input: What was applied since the last step. By default the last row of `past_inputs`,
                or else the first row of the last plan.
            peak_so_far: The demand charge already incurred in this billing period. By default the largest
                among the inputs applied since the start or `reset`.
            global_bound: Whether the real-time iteration also computes a bound on all plans.
        """
        deadline = Deadline(self.time_limit if time_limit is None else check_time_limit(time_limit))
        dynamics, memory, names = self.dynamics, self.memory, self.dynamics.input_names
        changes = input_cost, output_cost, set_points, output_limits, soft_limits
        terms = read_terms(dynamics, self.horizon, changes, self.terms)
        weather = as_forecast(
            disturbances,
            dynamics.disturbance_names,
            self.horizon,
            dynamics.disturbance_range,
            dynamics.step_seconds,
        )
        previous = None if previous_input is None else as_row(previous_input, "previous_input", names, None)
        if previous is not None and first_mark(previous[None], dynamics.input_range):
            previous = None
        if (state is None) == (measured is None and past_outputs is None):
            raise InputError(
                "Say where the plan starts: give state, or measured, or past_inputs and past_outputs."
            )
        if state is None:
            observer = self._observe(measured, (past_inputs, past_outputs, past_disturbances), previous)
            previous = observer.last_input if previous is None else previous
            start, corrections = observer.state, observer.corrections()
        else:
            observer, previous = None, self._last_input(past_inputs) if previous is None else previous
            start, corrections = as_row(state, "state", dynamics.state_names, None), self._no_offset
        peak = memory.peak
        if peak_so_far is not None:
            peak = as_row(peak_so_far, "peak_so_far", ["peak_so_far"], None)
        elif self._peak_cost is not None and previous is not None:
            peak = np.maximum(peak, self._peak_cost @ previous)
        ages, note = None, ""
        if len(self.goal.encoding.switched):
            ages, note = ages_now(self.goal, memory.ages, previous, past_inputs)
        now = Situation(start, weather, previous, *corrections, peak, ages)

        shape = shape_of(self.goal, terms, (self.terms, self._shape))
        # The growth only scales the solvers, so it need not be fresh.
        if not self._steps % _RESCALE or memory.plan is None or state is not None:
            self._widening = self._growth(terms, shape, now)
        shape, self._steps = (
            Shape(*shape[:-2], previous is not None or not self._damped, self._widening),
            self._steps + 1,
        )
        request = Request(
            solver or self.solver, deadline, memory.plan, global_bound, self._node_limit, memory.search
        )
        outcome = self._planner(terms, shape).solve(terms, now, request)
        plan = as_plan(outcome, (self.note, note), observer.message if observer else "")
        inputs = None if plan.point is None else plan.point.copy()
        self.memory = Memory(
            observer, inputs, weather[0], peak, inputs is None, ages=ages, search=outcome.search
        )
        return plan

    def _last_input(self, past_inputs: Any) -> Array | None:
        """What rate limits and move weights count from, when a step is given its state."""
        if past_inputs is not None and len(
            past := as_series(past_inputs, "past_inputs", self.dynamics.input_names)
        ):
            refuse_marks(
                past[-1:],
                self.dynamics.input_names,
                lambda _: "The last of past_inputs",
                self.dynamics.input_range,
            )
            return past[-1]
        rated = np.isfinite(self.goal.settings["rates"][0]).any()
        if self.memory.failed and (rated or self._damped or self.goal.timed.any()):
            raise InputError(_NO_PLAN)
        return None if self.memory.plan is None else self.memory.plan[0]

    def _observe(self, measured: Any, past: tuple[Any, Any, Any], previous: Array | None) -> Observer:
        """The estimate after the new measurements. The kept one changes only once the step has gone
        through."""
        observer, plan, weather = self.memory.observer, self.memory.plan, self.memory.disturbances
        if past[1] is not None or observer is None:
            return Observer.after(self.dynamics, *past, present=measured, offset_gain=self.offset_gain)
        if previous is None and plan is None:
            raise InputError(_NO_PLAN)
        return observer.next(plan[0] if previous is None else previous, weather, measured)  # type: ignore[index]

    def _growth(self, terms: Terms, shape: Shape, now: Situation) -> float:
        """How far this step lies from the usual states, in their radii, rounded down to a power of 16."""
        (middle, reach), usual = self._outputs, self._usual
        parts = [
            (abs(now.state - usual.middles[0]) + abs(now.drift)) / usual.radii[-1],
            (abs(now.disturbances - self._stage.usual_disturbances) * usual.pull).ravel(),
        ]
        if shape.soft or shape.tracked:
            middle = middle + now.shift
            misses = np.maximum(terms.soft_lower - middle, middle - terms.soft_upper)
            if shape.tracked:
                misses = np.where(
                    terms.set_points < np.inf, np.maximum(misses, abs(terms.set_points - middle)), misses
                )
            parts.append((np.maximum(misses, 0) / reach).ravel())
        far = float(np.concatenate(parts).max())
        if not far < _FARTHEST:
            raise InputError(
                "The state, a disturbance or a target is over 1e30 times its usual size. Check the units."
            )
        return 16.0 ** (math.log2(max(far, 1.0)) // 4)

    def _planner(self, terms: Terms, shape: Shape) -> Planner:
        planner = self._planners.pop(shape, None) or self.new_planner(terms, shape)
        if len(self._planners) >= _MOST_PLANNERS:
            del self._planners[next(iter(self._planners))]
        self._planners[shape] = planner
        return planner

    def new_planner(self, terms: Terms, shape: Shape) -> Planner:
        deep, mild = objections(self.goal, terms)
        parts, monotone = (self.goal, shape, self._stage, self._usual), is_monotone(self.goal)
        gap, discrete = self.options["tolerance"] or GAP, self.goal.encoding.discrete
        if not (deep or mild or discrete):
            return ConvexPlanner(
                Layout(*parts, gain=stabilising_gain(self.goal, self._stage, True)), self.tolerance
            )
        allowed = {"convex": False, "auto": not deep, CONVEX_CONCAVE: monotone}.get(self.method, True)
        if deep + mild and not allowed:
            local = (
                "'convex_concave' for a good plan with a bound" if monotone else "'real_time' for a good plan"
            )
            raise NotConvexError(
                f"The problem is not convex. {' '.join(deep + mild)} Use dynamics with a curvature that "
                f"suits the goal, or pass method={local}, or method='global' for a global search."
            )
        method = REAL_TIME if self.method == "auto" else self.method
        if discrete:
            return DiscretePlanner(Layout(*parts), gap, method, deep + mild)
        gain = stabilising_gain(self.goal, self._stage, False) if method == REAL_TIME else None
        return NonconvexPlanner(Layout(*parts, gain=gain), self.tolerance, gap, method, deep + mild)
