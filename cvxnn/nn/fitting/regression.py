"""The plain recipe: one table, standardised once, and the networks and simple fits trained on it."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from cvxnn._core.arrays import Array, Mask
from cvxnn._core.holdout import Indices
from cvxnn.model import ConvexModel
from cvxnn.model.off_columns import OffColumns
from cvxnn.model.trainable import to_numpy
from cvxnn.nn.fitting.data import Rows
from cvxnn.nn.fitting.jumps import with_own_off_columns
from cvxnn.nn.fitting.linear import linear_fit, made_linear, with_products
from cvxnn.nn.fitting.losses import OBJECTIVES, capped, row_losses
from cvxnn.nn.modules.networks import ICNN, PICNN
from cvxnn.nn.modules.scaling import Scaling, in_users_units
from cvxnn.nn.training import one_thread, train

_CHUNK = 65_536
_START_ROWS = 1024
_CHECK_ROWS = 8192
_LINEAR_ROWS, _QUADRATIC_ROWS = 100_000, 20_000
_SMALL_STEP = 5_000_000  # rows in a batch × weights
_DECAY, _MOST_DECAY = 800.0, 0.25


@dataclass(frozen=True, eq=False)
class ScoredModel:
    """A model in the user's units, and its loss on each held-out row and output. `curvature` is as trained,
    which holds but for the jumps where inputs are off."""

    model: ConvexModel
    losses: Array
    curvature: tuple[str, ...]


@dataclass(frozen=True)
class Settings:
    """The checked arguments of `fit` that every network of one call shares."""

    loss: str
    leak: float
    directions: Sequence[int]
    seed: int
    device: torch.device
    progress: bool | None
    off: OffColumns


class Regression:
    """Fits models to the rows that are not `held`, and measures them on those that are.

    Checkpoints are chosen on the held rows too, unless others are set aside for `stopping`. Every fit
    has the settings' off columns after its inputs, which makes `width` columns in all.
    """

    def __init__(self, rows: Rows, held: Mask, settings: Settings, stopping: Mask | None = None) -> None:
        stopping = held if stopping is None else stopping
        self.rows, self.held, self.settings = rows, held, settings
        self.loss, self.seed, self.device = settings.loss, settings.seed, settings.device
        self.progress, self.objective = settings.progress, OBJECTIVES[settings.loss]
        self.n_inputs, self.n_context = len(rows.input_names), len(rows.context_names)
        self.n_outputs = len(rows.output_names)
        self.off, self.width = settings.off, self.n_inputs + len(settings.off)
        self.directions = [*settings.directions, *(-settings.directions[i] for i in self.off.inputs.tolist())]
        self.scaling = Scaling.of(rows.points, ~held)
        logistic = self.loss == "logistic"
        self.target_scaling = (
            Scaling.identity(self.n_outputs) if logistic else Scaling.of(rows.targets, ~held)
        )
        random = np.random.default_rng(self.seed)
        training = random.permutation(np.flatnonzero(~held & ~stopping))
        self.linear_rows = training[:_LINEAR_ROWS]
        points, targets = self.standard(self.linear_rows)
        self.line = linear_fit(points, targets, self.loss, weights=rows.weights[self.linear_rows])
        # The network learns what the line leaves, so that a slight bend on a steep trend is not lost. That
        # needs a free last passthrough, which a context would scale and a direction would constrain.
        self.trend = np.zeros_like(self.line[:-1])
        self.rest_scaling = Scaling.identity(self.n_outputs)
        if not (self.n_context or any(settings.directions) or logistic):
            self.trend = self.line[:-1]
            self.rest_scaling = Scaling.of(targets - points @ self.trend)
        self.training = self._logged_table(training)
        self.checking = self._logged_table(random.permutation(np.flatnonzero(stopping))[:_CHECK_ROWS])
        self.batch_size = min(max(256, len(training) // 400), 1024)

    @property
    def default_steps(self) -> int:
        return max(2000, round(250 * len(self.training) ** 0.25))

    def standard(self, numbers: Indices) -> tuple[Array, Array]:
        return self._features(self.rows.points[numbers]), self.target_scaling(self.rows.targets[numbers])

    def _features(self, points: Array) -> Array:
        return self.off.inserted(self.scaling(points), points)

    def tensor(self, array: Array) -> Tensor:
        return torch.from_numpy(array.astype(np.float32)).to(self.device)

    def table(self, points: Array, targets: Array, weights: Array | None = None) -> Tensor:
        """Rows in the user's units as the network sees them: `[inputs, context, targets, weight]`."""
        points = self._features(points)
        rest = self.rest_scaling(self.target_scaling(targets) - points @ self.trend)
        table = np.column_stack((points, rest, np.ones(len(points)) if weights is None else weights))
        # A held-out value may lie any distance from the training rows, but must not overflow.
        return self.tensor(table.clip(-1e9, 1e9, out=table))

    def _logged_table(self, numbers: Indices) -> Tensor:
        """Made in parts, so that there is no float64 copy of all."""
        rows = self.rows
        return torch.cat(
            [self.table(rows.points[i], rows.targets[i], rows.weights[i]) for i in _parts(numbers)]
        )

    def columns(self, table: Tensor) -> tuple[Tensor, Tensor | None, Tensor, Tensor]:
        inputs, context, targets, weights = table.split(
            [self.width, self.n_context, self.n_outputs, 1], dim=1
        )
        return inputs, context if self.n_context else None, targets, weights

    def network(self, curvature: Sequence[str], hidden: Sequence[int], steps: int, label: str) -> ICNN:
        """A network trained on the rows, in standardised units."""
        generator = torch.Generator().manual_seed(self.seed)
        monotone = {i: "increasing" if up > 0 else "decreasing" for i, up in enumerate(self.directions) if up}
        settings: dict[str, Any] = {"curvature": curvature, "leak": self.settings.leak, "monotone": monotone}
        network = (
            PICNN(self.width, self.n_context, hidden, self.n_outputs, generator=generator, **settings)
            if self.n_context
            else ICNN(self.width, hidden, self.n_outputs, generator=generator, **settings)
        ).to(self.device, torch.float32)
        network.initialize(*self.columns(self.training[:_START_ROWS])[:2], generator)
        rows = len(self.training)

        def batch_loss(numbers: Tensor) -> Tensor:
            inputs, context, targets, weights = self.columns(self.training.index_select(0, numbers))
            return (self.objective(network(inputs, context), targets, reduction="none") * weights).mean()

        def held_out_loss() -> Array:
            predicted = torch.cat([network(*self.columns(part)[:2]) for part in self.checking.split(1024)])
            targets, weights = map(to_numpy, self.columns(self.checking)[2:])
            return capped(row_losses(self.loss, to_numpy(predicted), targets) * weights).mean(axis=1)

        def decay(loss: float) -> float:
            """Like a prior, it weighs more when rows are noisy or few, and nothing when they are exact."""
            return min(_MOST_DECAY, _DECAY * abs(loss) ** 0.5 / rows)

        options = {"held_out_loss": held_out_loss, "batch_size": self.batch_size, "weight_decay": decay}
        self.train(network, batch_loss, rows, steps, label, **options)
        return network

    def train(
        self,
        network: ICNN,
        loss: Callable[[Tensor], Tensor],
        rows: int,
        steps: int,
        label: str,
        **options: Any,
    ) -> None:
        small = self.batch_size * sum(weight.numel() for weight in network.parameters()) <= _SMALL_STEP
        with one_thread() if small else nullcontext():
            train(
                network,
                loss,
                rows,
                steps=steps,
                seed=self.seed,
                progress=self.progress,
                label=label,
                **options,
            )

    def _frozen(self, network: ICNN) -> ConvexModel:
        """In standardised units."""
        model = network.freeze(
            output_scaling=self.rest_scaling,
            input_names=(*self.rows.input_names, *(f"\0off {i}" for i in self.off.inputs)),
            context_names=self.rows.context_names,
            output_names=self.rows.output_names,
            link="logit" if self.loss == "logistic" else "identity",
        )
        *inner, last = model.input_weights
        return replace(model, input_weights=(*inner, last + self.trend[: self.width].T))

    def candidate(self, network: ICNN) -> ScoredModel:
        return self._measured(self._frozen(network))

    def linear(self, like: ICNN, *, monotone: bool = False) -> ScoredModel:
        """A linear fit, as a network of the same shape as `like`."""
        line, numbers = self.line, self.linear_rows
        if monotone:
            line = linear_fit(*self.standard(numbers), self.loss, self.directions, self.rows.weights[numbers])
        return self._measured(made_linear(self._frozen(like), line))

    def quadratic_losses(self) -> Array:
        """The held-out losses of a quadratic fit."""
        numbers, held = self.linear_rows[:_QUADRATIC_ROWS], np.flatnonzero(self.held)
        points, targets = self.standard(numbers)
        fitted = linear_fit(
            with_products(points, len(points)), targets, self.loss, (), self.rows.weights[numbers]
        )
        parts = (with_products(self.standard(part)[0], len(points)) for part in _parts(held, 4096))
        predicted = np.vstack([part @ fitted[:-1] + fitted[-1] for part in parts])
        return self.losses(predicted * self.target_scaling.spread + self.target_scaling.center, held)

    def _measured(self, standard: ConvexModel) -> ScoredModel:
        inputs, context = self.scaling[: self.n_inputs], self.scaling[self.n_inputs :]
        more = (0, len(self.off))
        inputs = Scaling(np.pad(inputs.center, more), np.pad(inputs.spread, more, constant_values=1))
        model = with_own_off_columns(in_users_units(standard, inputs, context, self.target_scaling), self.off)
        held = np.flatnonzero(self.held)
        return ScoredModel(model, self.losses(self.predict(model, held), held), standard.curvature)

    def predict(self, model: ConvexModel, numbers: Indices) -> Array:
        """A frozen model's outputs at some rows."""
        parts = (np.hsplit(self.rows.points[part], [self.n_inputs]) for part in _parts(numbers))
        return np.concatenate([model.predict(*part) for part in parts]).reshape(-1, self.n_outputs)

    def losses(self, predicted: Array, numbers: Indices) -> Array:
        """The weighted loss of predictions at some rows, for each row and output."""
        weights = self.rows.weights[numbers, None]
        return row_losses(self.loss, predicted, self.rows.targets[numbers]) * (weights / weights.mean())


def _parts(numbers: Indices, size: int = _CHUNK) -> list[Indices]:
    return np.split(numbers, range(size, len(numbers), size))
