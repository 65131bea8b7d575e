"""How good a fitted model is, beside linear and quadratic fits of the same rows."""

from dataclasses import dataclass
from typing import Any, Self


@dataclass(frozen=True)
class FitReport:
    """What `fit` measured. Errors are in the user's units, one for each output.

    Attributes:
        metric: "RMSE", "MAE" or "log loss", following the training loss.
        held_out_error: The model's error on rows that it was not trained on.
        linear_error: A linear fit's error on the same rows.
        training_error: The model's error on the rows that it was trained on.
        rows: The rows used, held-out ones included.
        held_out_rows: How many of them were held out.
        dropped_rows: The rows left out because of gaps.
        notes: What the user should know, such as a linear fit being as good.
        quadratic_error: A quadratic fit's error on the held-out rows. Files of version 1 have none.
        later_rows: Whether the rows were a time series. The three held-out errors are then those of fits to
            the earlier rows, on the later ones.
    """

    metric: str
    held_out_error: tuple[float, ...]
    linear_error: tuple[float, ...]
    training_error: tuple[float, ...]
    rows: int
    held_out_rows: int
    dropped_rows: int
    notes: tuple[str, ...] = ()
    quadratic_error: tuple[float, ...] = ()
    later_rows: bool = False

    @property
    def heading(self) -> str:
        """What the errors were measured on."""
        rows = f"the last {self.held_out_rows:,}" if self.later_rows else f"{self.held_out_rows:,} held-out"
        return f"Model error ({self.metric}) on {rows} rows of {self.rows:,}"

    @classmethod
    def from_header(cls, content: dict[str, Any]) -> Self:
        """Read the report back from a saved file."""
        saved = cls(**content)
        return cls(
            str(saved.metric),
            tuple(map(float, saved.held_out_error)),
            tuple(map(float, saved.linear_error)),
            tuple(map(float, saved.training_error)),
            int(saved.rows),
            int(saved.held_out_rows),
            int(saved.dropped_rows),
            tuple(map(str, saved.notes)),
            tuple(map(float, saved.quadratic_error)),
            bool(saved.later_rows),
        )
