"""The controller that users build once and step many times."""

import math
import time
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np

from cvxnn._core.arrays import Array, as_choice, as_count, list_names
from cvxnn._core.errors import InputError
from cvxnn._core.marks import first_mark, refuse_marks
from cvxnn.control.curvature import WORDS
from cvxnn.control.dynamics import Dynamics
from cvxnn.control.mpc.goal import Situation, Terms, read_goal, read_terms, used
from cvxnn.control.mpc.layout import Layout, Shape, shape_of
from cvxnn.control.mpc.plan import Plan
from cvxnn.control.mpc.planner import METHODS, Planner
from cvxnn.control.mpc.stage import Stage, Usual, usual_states
from cvxnn.control.mpc.wording import as_plan
from cvxnn.control.observer import Observer
from cvxnn.control.schedules import as_forecast, as_row, as_series
from cvxnn.solve.certificate import TOLERANCE, as_tolerance

MAX_HORIZON = 5_000
MAX_NODES = 5_000_000
_MOST_PLANNERS = 12
_FARTHEST = 1e30
_NO_PLAN = "The last step gave no plan. Give previous_input to say what was applied instead."


class MPC:
    """Plans the inputs u[0..H−1] that minimise, summed over the steps t, with y and x taken just after u[t]:

        input_cost·u + state_cost·x + output_cost·y + violation_cost·(distance of y from soft_limits)
        + tracking_weight·(y − set_points)² + input_weight·u² + move_weight·(u[t] − u[t−1])²

    A value is a number, one for each column, or `{name: value}`. Costs, limits, bounds and set points may
    also have a row for each step. Limits and bounds are `(lower, upper)` or `{name: (lower, upper)}`; None is
    no limit.

    Args:
        input_bounds: For fitted dynamics, an end that is left out is the end of the logged range.
        rate_limits: The largest change of each input in a step.
        output_limits: Hard limits. When they cannot be met, a step is `infeasible`.
        violation_cost: Needed with `soft_limits`: the cost of one unit outside them for one step.
        terminal_cost: A further linear cost on the last state.
        terminal_weight: A further tracking weight at the last step.
        offset_gain: How fast the model's lasting error is learnt from measurements, from 0 (never) to 1.
        method: For a problem that is not convex. "convex" refuses it; "convex_concave" iterates to a local
            optimum; "mixed_integer" searches globally. "auto" iterates for set points and limits, and refuses
            the rest. A convex problem is always solved as one.
        solver: "native", a cvxpy name such as "HIGHS", or "auto", which turns to cvxpy if the check fails.
        time_limit: Seconds for a step. A mixed-integer search has 60 unless this says otherwise.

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
        input_bounds: Any = None,
        *,
        rate_limits: Any = None,
        input_cost: Any = None,
        state_cost: Any = None,
        output_cost: Any = None,
        set_points: Any = None,
        output_limits: Any = None,
        soft_limits: Any = None,
        violation_cost: Any = None,
        tracking_weight: Any = 1.0,
        input_weight: Any = None,
        move_weight: Any = None,
        terminal_cost: Any = None,
        terminal_weight: Any = None,
        offset_gain: float = 0.1,
        method: str = "auto",
        solver: str = "auto",
        time_limit: float | None = None,
        tolerance: float = TOLERANCE,
    ) -> None:
        if not isinstance(dynamics, Dynamics):
            raise InputError(
                f"Dynamics are needed; got {type(dynamics).__name__}. Get them from fit_dynamics, "
                "load_dynamics or Dynamics.from_model."
            )
        self.dynamics, self.horizon = dynamics, as_count(horizon, "horizon", 1, MAX_HORIZON)
        if (nodes := self.horizon * (dynamics.n_states**2 + sum(dynamics.model.hidden))) > MAX_NODES:
            raise InputError(
                f"horizon × (hidden units + states²) is {nodes:,}; the limit is {MAX_NODES:,}. "
                "Shorten the horizon."
            )
        if not isinstance(offset_gain, int | float | np.number) or not 0 <= float(offset_gain) <= 1:
            raise InputError(f"offset_gain must be a number from 0 to 1; got {offset_gain!r}.")
        self.offset_gain, self.solver, self.time_limit = float(offset_gain), solver, _as_seconds(time_limit)
        self._method, self.tolerance = as_choice(method, "method", METHODS), as_tolerance(tolerance)
        self.goal = read_goal(
            dynamics,
            self.horizon,
            input_bounds,
            rate_limits,
            (state_cost, terminal_cost),
            (tracking_weight, terminal_weight),
            input_weight,
            move_weight,
            violation_cost,
        )
        self.terms = read_terms(
            dynamics, self.horizon, (input_cost, output_cost, set_points, output_limits, soft_limits)
        )
        self._stage = Stage(dynamics)
        self._usual = usual_states(self.goal, self._stage)
        reach = abs(dynamics.readout) @ self._usual.radii[-1]
        self._outputs = (
            dynamics.readout @ self._usual.middles[0] + dynamics.baseline,
            np.where(reach > 0, reach, np.inf),
        )
        """The outputs' usual middle and radius."""
        self._shape = shape_of(self.goal, self.terms)
        self._planners: dict[tuple[Shape, float], Planner] = {}
        self._first = self._planner(self.terms, self._shape, 1.0)
        self._no_offset = np.zeros(dynamics.n_states), np.zeros(len(dynamics.output_names))
        self.reset()

    def reset(self) -> None:
        """Forget the measurements and the last input."""
        self._observer: Observer | None = None
        self._applied: Array | None = None
        self._weather, self._failed = np.zeros(0), False

    @property
    def is_convex(self) -> bool:
        """Whether the problem is convex with the terms given at construction."""
        return not self._first.reasons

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
        return (
            f"The problem is not convex. {' '.join(self._first.reasons)} The method is {self._first.method}."
        )

    def step(
        self,
        state: Any = None,
        disturbances: Any = None,
        input_cost: Any = None,
        *,
        measured: Any = None,
        past_inputs: Any = None,
        past_outputs: Any = None,
        past_disturbances: Any = None,
        previous_input: Any = None,
        output_cost: Any = None,
        set_points: Any = None,
        output_limits: Any = None,
        soft_limits: Any = None,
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
        """
        started, dynamics = time.perf_counter(), self.dynamics
        changes = input_cost, output_cost, set_points, output_limits, soft_limits
        terms = read_terms(dynamics, self.horizon, changes, self.terms)
        weather = as_forecast(
            disturbances,
            dynamics.disturbance_names,
            self.horizon,
            dynamics.disturbance_range,
            dynamics.step_seconds,
        )
        deadline = started + (self.time_limit if time_limit is None else _as_seconds(time_limit))
        previous = (
            None
            if previous_input is None
            else as_row(previous_input, "previous_input", dynamics.input_names, None)
        )
        if previous is not None and first_mark(previous[None], dynamics.input_range):
            previous = None
        if (state is None) == (measured is None and past_outputs is None):
            raise InputError(
                "Say where the plan starts: give state, or measured, or past_inputs and past_outputs."
            )
        if state is None:
            observer = self._observe(measured, (past_inputs, past_outputs, past_disturbances), previous)
            previous = observer.last_input if previous is None else previous
            now = Situation(observer.state, weather, previous, *observer.corrections())
        else:
            observer, previous = None, self._last_input(past_inputs) if previous is None else previous
            now = Situation(
                as_row(state, "state", dynamics.state_names, None), weather, previous, *self._no_offset
            )
        shape = self._shape if self.terms.matches(terms) else shape_of(self.goal, terms)
        planner = self._planner(terms, shape, self._growth(terms, shape, now))
        plan = as_plan(planner.solve(terms, now, solver or self.solver, deadline))
        if observer and observer.message:
            plan = replace(plan, message=f"{plan.message} {observer.message}".strip())
        self._observer, self._weather, self._failed = observer, weather[0], plan.point is None
        self._applied = None if plan.point is None else plan.point[0].copy()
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
        if self._failed and (np.isfinite(self.goal.rates).any() or self.goal.move_weight.any()):
            raise InputError(_NO_PLAN)
        return self._applied

    def _observe(self, measured: Any, past: tuple[Any, Any, Any], previous: Array | None) -> Observer:
        """The estimate after the new measurements. The kept one changes only once the step has gone
        through."""
        dynamics = self.dynamics
        if past[1] is not None or self._observer is None:
            return Observer.after(dynamics, *past, present=measured, offset_gain=self.offset_gain)
        applied = self._applied if previous is None else previous
        if applied is None:
            raise InputError(_NO_PLAN)
        return self._observer.next(applied, self._weather, measured)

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

    def _planner(self, terms: Terms, shape: Shape, growth: float) -> Planner:
        planner = self._planners.pop((shape, growth), None)
        if planner is None:
            free = (used(terms.soft_lower) | used(terms.soft_upper)) & (self.goal.violation_cost == 0)
            if free.any():
                names = [name for name, bad in zip(self.dynamics.output_names, free, strict=True) if bad]
                raise InputError(
                    f"Soft limits on {list_names(names)} need a violation_cost: what one unit outside them "
                    "costs for one step, in the units of the other costs."
                )
            usual: Usual = self._usual._replace(radii=growth * self._usual.radii, growth=growth)
            planner = Planner(
                Layout(self.goal, shape, self._stage, usual), terms, self._method, self.tolerance
            )
            if len(self._planners) >= _MOST_PLANNERS:
                del self._planners[next(iter(self._planners))]
        self._planners[shape, growth] = planner
        return planner


def _as_seconds(limit: Any) -> float:
    if limit is not None and not (isinstance(limit, Real) and float(limit) > 0):
        raise InputError(f"time_limit must be a positive number of seconds, or None; got {limit!r}.")
    return math.inf if limit is None else float(limit)
