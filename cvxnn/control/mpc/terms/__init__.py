"""The costs and limits of a plan, one class each.

Each is one of the general terms in `program.terms`, with its quantities taken from a `StageView` and its
numbers from a step. To add one: write its class, list it in `TERMS`, and pass its argument on in
`MPC.__init__`.
"""

from cvxnn.control.mpc.terms import inputs, outputs, switching
from cvxnn.control.mpc.terms.base import PlanTerm

TERMS: tuple[type[PlanTerm], ...] = (
    inputs.InputPrices,
    inputs.IndirectPrices,
    inputs.FeedbackBounds,
    outputs.StateCost,
    outputs.OutputPrices,
    outputs.Tracking,
    outputs.OneSidedTracking,
    outputs.SoftOutputLimits,
    outputs.HardOutputLimits,
    inputs.InputEffort,
    inputs.MoveEffort,
    inputs.RateLimits,
    inputs.CoupledInputs,
    inputs.DemandCharge,
    switching.AllowedValues,
    switching.Exclusion,
    switching.MinimumTimes,
    switching.StartCost,
)
