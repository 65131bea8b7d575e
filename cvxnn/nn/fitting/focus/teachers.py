"""The Bayesian fits of a table's outputs: first as the network's teachers, then as the model's
uncertainty."""

from dataclasses import replace

import numpy as np

from cvxnn._core.arrays import Array
from cvxnn._core.progress import progress_bar
from cvxnn.model import Region
from cvxnn.model.posterior import Posterior
from cvxnn.model.uncertainty import Uncertainty
from cvxnn.nn.fitting.bayes.fit import BayesianFit
from cvxnn.nn.fitting.focus.moves import Moves
from cvxnn.nn.fitting.losses import score
from cvxnn.nn.fitting.regression import Regression, ScoredModel
from cvxnn.nn.fitting.rule import only_follows

MOST_OUTPUTS = 32
_MOST_ROWS = 40_000
_EFFECT_ROWS = 2048
# A teacher's held-out loss may be this many times the network's. Chance alone can go that far.
_AS_GOOD = 1.3
# Where errors last from row to row, a teacher passes over slow patterns that the network uses. The two then
# disagree, and the teacher must earn its say.
_LASTING, _CLEARLY_BETTER = 0.5, 0.8


class Teachers:
    """Fits each output to the job's training rows. `network` is a plain fit of the same rows.

    Attributes:
        posteriors: They have seen no held-out row.
        trusted: For each output, whether its posterior predicts about as well as the network, or better.
        held_out_loss: Each posterior's `score` on the held-out rows.
    """

    def __init__(self, job: Regression, network: ScoredModel, time_series: bool) -> None:
        self.job, self.random, rows = job, np.random.default_rng(job.seed), job.rows
        count = len(rows.points)
        sample = np.sort(self.random.permutation(count)[:_MOST_ROWS])
        self.points, (points, targets) = rows.points[sample], job.standard(sample)
        weights = rows.weights[sample, None].repeat(job.n_outputs, axis=1)
        if job.loss == "absolute":  # the network has already shrugged off the outliers
            errors = abs(job.predict(network.model, sample) - rows.targets[sample])
            weights /= np.maximum(errors / np.maximum(4 * np.median(errors, axis=0), 1e-100), 1) ** 2
        ages, self.fits = 1 - sample / (count - 1) if time_series else None, []
        zeros = job.target_scaling(np.zeros(job.n_outputs))
        indicators = np.insert(rows.indicators, job.n_inputs, len(rows.indicators) + np.arange(len(job.off)))
        with progress_bar("Fitting the uncertainty", job.n_outputs, job.progress, "output") as bar:
            for k, word in enumerate(network.curvature):
                data = points, targets[:, k], weights[:, k], ages, ~job.held[sample]
                sign = -1 if word == "concave" else 1
                self.fits.append(BayesianFit(*data, job.width, sign, zeros[k], self.random, indicators))
                bar.update()
        self.posteriors = self._posteriors()

        checked = np.flatnonzero(job.held[sample])
        fitted = np.column_stack([fit.fitted(checked) for fit in self.fits])
        fitted = fitted * job.target_scaling.spread + job.target_scaling.center
        own, networks = (
            score(job.losses(predicted, sample[checked])) if len(checked) else np.zeros(job.n_outputs)
            for predicted in (fitted, job.predict(network.model, sample[checked]))
        )
        bar = np.where([fit.memory > _LASTING for fit in self.fits], _CLEARLY_BETTER, _AS_GOOD)
        self.trusted = (own <= bar * networks) & (job.target_scaling.spread > 0)
        self.held_out_loss = own
        self.curved = self.trusted & np.array([fit.curved for fit in self.fits])
        excess = np.maximum(own - _AS_GOOD * networks, 0)
        self.misfit = np.sqrt(excess) if job.loss == "squared" else excess

    def _posteriors(self) -> list[Posterior]:
        columns, outputs = self.job.scaling, self.job.target_scaling
        return [
            fit.posterior(columns.center, columns.factor, offset, unit, self.job.off)
            for fit, offset, unit in zip(self.fits, outputs.center, outputs.spread, strict=True)
        ]

    def moves(self, region: Region) -> Moves:
        """Moves of the rows that they were fitted to."""
        return Moves(self.job.rows, self.points, region, self.random)

    def slopes(self) -> Array:
        """The one or two directions of the inputs in which each output mostly changes."""
        d, directions = self.job.n_inputs, []
        spread, points = self.job.scaling[:d], self.points[:: -(-len(self.points) // _EFFECT_ROWS)]
        for posterior in self.posteriors:
            _, sizes, axes = np.linalg.svd(
                posterior.mean_and_gradient(points)[1][:, :d] * spread.spread, full_matrices=False
            )
            directions.append(axes[:2][sizes[:2] > 0.3 * sizes[0]] * spread.factor)
        return np.vstack(directions)

    def uncertainty(self, region: Region) -> Uncertainty:
        """The posteriors given every row."""
        for fit in self.fits:
            fit.include_all_rows()
        moves = self.moves(region)
        posteriors = (
            replace(
                own, level_error=float(np.hypot(own.level_error, misfit)), effects=self._effects(own, moves)
            )
            for own, misfit in zip(self._posteriors(), self.misfit, strict=True)
        )
        follows = only_follows(region.rule, *np.hsplit(self.points, [self.job.n_inputs]))
        return Uncertainty(tuple(posteriors), tuple(follows))

    def _effects(self, posterior: Posterior, moves: Moves) -> Array:
        """Move each input alone, as far as the log does, and hold the changes against their uncertainty: one
        by one, summed from low to high (a slope), and summed from the middle outwards (a bend). A category
        moves as one."""
        rows, d, effects = self.job.rows, self.job.n_inputs, []
        drawn = moves.draw(int(np.clip(_EFFECT_ROWS // d, 2, 128)))
        before, others = self.points[drawn], moves.with_other_inputs(drawn)
        if len(discrete := np.flatnonzero(rows.whole | (rows.least_running > 0))):
            others[:, discrete] = self.points[moves.draw(len(drawn))][:, discrete]
        groups = np.where(rows.indicators[:d] < 0, np.arange(d), rows.indicators[:d])
        for i in range(d):
            after, scores, moved = before.copy(), [], np.flatnonzero(groups == groups[i])
            after[:, moved], middle = others[:, moved], before[:, i].mean()
            for forward in (
                after[:, i] > before[:, i],
                abs(after[:, i] - middle) > abs(before[:, i] - middle),
            ):
                ends = np.where(forward[:, None], before, after), np.where(forward[:, None], after, before)
                means, variances, total = posterior.change(*ends)
                scores += [(means.sum() ** 2, total), (means @ means, variances.sum())]
            effects.append(max(square / variance if variance else 0.0 for square, variance in scores))
        return np.sqrt([np.array(effects)[groups == group].max() for group in groups])
