"""The default recipe: one table, standardised once, and the networks and linear fits trained on it."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from cvxnn._core.arrays import Array
from cvxnn.model import ConvexModel
from cvxnn.nn.fitting.data import Mask, Rows
from cvxnn.nn.fitting.linear import linear_fit, made_linear
from cvxnn.nn.fitting.losses import OBJECTIVES, capped, row_losses
from cvxnn.nn.modules.layers import to_numpy
from cvxnn.nn.modules.networks import ICNN, PICNN
from cvxnn.nn.modules.scaling import Scaling, in_users_units
from cvxnn.nn.training import one_thread, train

_CHUNK = 65_536
_START_ROWS = 1024
_CHECK_ROWS = 8192
_LINEAR_ROWS = 100_000
_SMALL_STEP = 5_000_000  # rows in a batch × weights
_DECAY, _MOST_DECAY = 800.0, 0.25


@dataclass(frozen=True, eq=False)
class Candidate:
    """A model in the user's units, and its loss on each held-out row and output."""

    model: ConvexModel
    losses: Array


class Regression:
    """Fits models to the rows that are not `held`, and measures them on those that are."""

    def __init__(
        self,
        rows: Rows,
        held: Mask,
        *,
        loss: str,
        leak: float,
        directions: Sequence[int],
        seed: int,
        device: torch.device,
        progress: bool | None,
    ) -> None:
        self.rows, self.held, self.loss, self.leak = rows, held, loss, leak
        self.directions, self.seed, self.device, self.progress = directions, seed, device, progress
        self.n_inputs, self.n_context = len(rows.input_names), len(rows.context_names)
        self.n_outputs = len(rows.output_names)
        self.scaling = Scaling.of(rows.points, ~held)
        logistic = loss == "logistic"
        self.target_scaling = (
            Scaling.identity(self.n_outputs) if logistic else Scaling.of(rows.targets, ~held)
        )
        random = np.random.default_rng(seed)
        training = random.permutation(np.flatnonzero(~held))
        self.linear_rows = training[:_LINEAR_ROWS]
        points, targets = self._standard(self.linear_rows)
        self.line = linear_fit(points, targets, loss)
        # The network learns what the line leaves, so that a slight bend on a steep trend is not lost. That
        # needs a free last passthrough, which a context would scale and a direction would constrain.
        self.trend = np.zeros_like(self.line[:-1])
        self.rest_scaling = Scaling.identity(self.n_outputs)
        if not (self.n_context or any(directions) or logistic):
            self.trend = self.line[:-1]
            self.rest_scaling = Scaling.of(targets - points @ self.trend)
        self.training = self._table(training)
        self.checking = self._table(random.permutation(np.flatnonzero(held))[:_CHECK_ROWS])

    @property
    def default_steps(self) -> int:
        return max(2000, round(250 * len(self.training) ** 0.25))

    def _standard(self, numbers: Any) -> tuple[Array, Array]:
        return self.scaling(self.rows.points[numbers]), self.target_scaling(self.rows.targets[numbers])

    def _table(self, numbers: Any) -> Tensor:
        """Standardised float32 rows of `[inputs, context, targets]`, made without a float64 copy of all."""
        table = np.empty((len(numbers), self.n_inputs + self.n_context + self.n_outputs), dtype=np.float32)
        for start in range(0, len(numbers), _CHUNK):
            # A held-out value may lie any distance from the training rows, but must not overflow.
            points, targets = self._standard(numbers[start : start + _CHUNK])
            chunk = np.hstack((points, self.rest_scaling(targets - points @ self.trend)))
            table[start : start + _CHUNK] = chunk.clip(-1e9, 1e9, out=chunk)
        return torch.from_numpy(table).to(self.device)

    def _columns(self, table: Tensor) -> tuple[Tensor, Tensor | None, Tensor]:
        inputs, context, targets = table.split([self.n_inputs, self.n_context, self.n_outputs], dim=1)
        return inputs, context if self.n_context else None, targets

    def network(self, curvature: Sequence[str], hidden: Sequence[int], steps: int, label: str) -> ConvexModel:
        """A trained network, frozen in standardised units."""
        generator = torch.Generator().manual_seed(self.seed)
        monotone = {i: "increasing" if up > 0 else "decreasing" for i, up in enumerate(self.directions) if up}
        settings: dict[str, Any] = {"curvature": curvature, "leak": self.leak, "monotone": monotone}
        network = (
            PICNN(self.n_inputs, self.n_context, hidden, self.n_outputs, generator=generator, **settings)
            if self.n_context
            else ICNN(self.n_inputs, hidden, self.n_outputs, generator=generator, **settings)
        ).to(self.device, torch.float32)
        network.initialize(*self._columns(self.training[:_START_ROWS])[:2], generator)
        rows, objective = len(self.training), OBJECTIVES[self.loss]

        def batch_loss(numbers: Tensor) -> Tensor:
            inputs, context, targets = self._columns(self.training.index_select(0, numbers))
            return objective(network(inputs, context), targets)

        def held_out_loss() -> Array:
            predicted = torch.cat([network(*self._columns(part)[:2]) for part in self.checking.split(1024)])
            targets = self._columns(self.checking)[2]
            return capped(row_losses(self.loss, to_numpy(predicted), to_numpy(targets))).mean(axis=1)

        batch = min(max(256, rows // 400), 1024)
        small = batch * sum(weight.numel() for weight in network.parameters()) <= _SMALL_STEP
        with one_thread() if small else nullcontext():
            train(
                network,
                batch_loss,
                rows,
                held_out_loss=held_out_loss,
                steps=steps,
                batch_size=batch,
                # Like a prior, the decay weighs more when rows are noisy or few, and nothing when exact.
                weight_decay=lambda loss: min(_MOST_DECAY, _DECAY * abs(loss) ** 0.5 / rows),
                seed=self.seed,
                progress=self.progress,
                label=label,
            )
        model = network.freeze(
            output_scaling=self.rest_scaling,
            input_names=self.rows.input_names,
            context_names=self.rows.context_names,
            output_names=self.rows.output_names,
            link="logit" if self.loss == "logistic" else "identity",
        )
        *inner, last = model.input_weights
        return replace(model, input_weights=(*inner, last + self.trend[: self.n_inputs].T))

    def linear(self, like: ConvexModel, *, monotone: bool = False) -> ConvexModel:
        """A linear fit in standardised units, as a network of the same shape as `like`."""
        if not monotone:
            return made_linear(like, self.line)
        return made_linear(like, linear_fit(*self._standard(self.linear_rows), self.loss, self.directions))

    def candidate(self, standard: ConvexModel) -> Candidate:
        inputs, context = self.scaling[: self.n_inputs], self.scaling[self.n_inputs :]
        model = in_users_units(standard, inputs, context, self.target_scaling)
        return Candidate(model, self.losses(model, self.held))

    def losses(self, model: ConvexModel, where: Mask) -> Array:
        """The frozen model's loss on some rows, for each row and output."""
        numbers = np.flatnonzero(where)
        predicted = np.empty((len(numbers), self.n_outputs))
        for start in range(0, len(numbers), _CHUNK):
            inputs, context = np.hsplit(self.rows.points[numbers[start : start + _CHUNK]], [self.n_inputs])
            predicted[start : start + _CHUNK] = model.predict(inputs, context).reshape(len(inputs), -1)
        return row_losses(self.loss, predicted, self.rows.targets[numbers])
