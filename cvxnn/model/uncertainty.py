"""What a fitted model knows about the plant besides its network."""

from dataclasses import dataclass

from cvxnn.model.posterior import Posterior


@dataclass(frozen=True, eq=False)
class Uncertainty:
    """The source of a limit's margin and of a saving's interval.

    Attributes:
        posteriors: One for each output.
        follows_rule: For each input, whether the log shows it only as a function of the context.
    """

    posteriors: tuple[Posterior, ...]
    follows_rule: tuple[bool, ...]
