"""What a controller's step returns."""

from dataclasses import dataclass, field
from typing import Any

from cvxnn._core.arrays import Array
from cvxnn._core.errors import NoSolutionError
from cvxnn._core.result import Result


@dataclass(frozen=True, eq=False)
class Plan(Result):
    """A `Result` whose `x` has a row of inputs for each step. Apply `x[0]`, then plan again.

    Attributes:
        outputs: Row t is the prediction just after `x[t]`, from a rollout of the model. So is `states`.
        method: "convex", "real_time", "convex_concave" or "global".
    """

    output_names: tuple[str, ...] = ()
    rollout: tuple[Array, Array] | None = field(default=None, repr=False)
    method: str = "convex"

    @property
    def solver_bound(self) -> float | None:
        """`bound` after a global search, and otherwise None."""
        return self.bound if self.method == "global" else None

    @property
    def states(self) -> Array:
        return self._predicted()[0]

    @property
    def outputs(self) -> Array:
        return self._predicted()[1]

    def _predicted(self) -> tuple[Array, Array]:
        if self.rollout is None:
            raise NoSolutionError(f"There is no plan to predict from (status: {self.status}). {self.message}")
        return self.rollout

    def to_dict(self) -> dict[str, Any]:
        """As `Result.to_dict`, with the predicted outputs by name."""
        outputs = self.rollout and dict(zip(self.output_names, self.outputs.T.tolist(), strict=True))
        return super().to_dict() | {
            "outputs": outputs,
            "method": self.method,
            "solver_bound": self.solver_bound,
        }
