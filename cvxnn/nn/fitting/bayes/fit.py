"""One output's Bayesian fit: which blocks the evidence wants, how noisy each row is, and how the plant
drifts."""

from collections.abc import Iterator, Sequence
from functools import reduce
from operator import add

import numpy as np
from scipy.linalg import block_diag

from cvxnn._core.arrays import Array, Mask
from cvxnn._core.holdout import Indices, correlation_time, likeness
from cvxnn.model.basis import with_ones
from cvxnn.model.off_columns import OffColumns
from cvxnn.model.posterior import Posterior
from cvxnn.nn.fitting.bayes import evidence
from cvxnn.nn.fitting.bayes.blocks import Block, basis_of, bump_blocks, kink_block, polynomial_blocks
from cvxnn.nn.fitting.bayes.evidence import Moments, Solution
from cvxnn.nn.fitting.bayes.kinks import KinkSearch
from cvxnn.nn.fitting.bayes.lengths import fit_gain, fit_rates

_CHUNK = 2048
_SEARCH_ROWS = 2000
_KINK_ROWS = 1200
MOST_CURVED_COLUMNS = 64
_LEVEL_KNOTS, _SLOPE_KNOTS = 24, 3
_FAR = 4.0
_KINK_WIDENING = 1.3
_MOST_MEMORY = 0.98
_DECISIVE = 5.0  # a gain in log evidence


class BayesianFit:
    """Fits standardised `targets` to standardised `rows`, which are `[inputs, context]`.

    Args:
        weights: Each row's precision, up to a factor.
        ages: For a time series, 1 at the log's start and 0 at its end. The posterior is about the end.
        training: The rows that choose the blocks and their variances.
        sign: 1 if the output is expected to be convex, −1 if concave.
        zero: The target that stands for an output of zero.
        indicators: For each 0/1 column, a number that it shares with those of its category. −1 for others.

    Attributes:
        curved: Whether the evidence is decisively against an affine fit.
        noise: The variance of a row's error.
        memory: In a series, the correlation of a row's error with the one before.
    """

    def __init__(
        self,
        rows: Array,
        targets: Array,
        weights: Array,
        ages: Array | None,
        training: Mask,
        n_inputs: int,
        sign: float,
        zero: float,
        random: np.random.Generator,
        indicators: Indices | None = None,
    ) -> None:
        self.indicators = np.full(rows.shape[1], -1) if indicators is None else indicators
        self.rows, self.targets, self.weights, self.ages = rows, targets, weights, ages
        self.training, self.n_inputs, self.memory, self.widening = training, n_inputs, 0.0, 1.0
        shuffled = random.permutation(np.flatnonzero(training))
        sample = shuffled[:_SEARCH_ROWS]
        curves = rows.shape[1] <= MOST_CURVED_COLUMNS and bool(np.ptp(targets[sample]))
        offered = self._smooth_blocks(shuffled, zero, curves)
        affine = self._search([block for block in offered if block.degree == 1], sample)
        best = self._pruned(self._search(offered, sample))
        smooth, kinks = list(self.blocks), list[Block]()
        for block in self._kinks(sample[:_KINK_ROWS], best.noise, sign, random) if curves else ():
            rival = self._search([*smooth, block], sample)
            if rival.log_evidence > best.log_evidence + _DECISIVE:
                kinks, best = [block], rival
        self.curved = best.log_evidence > affine.log_evidence + _DECISIVE
        self._use(smooth + kinks)
        self.weights = weights * self._precisions(best, sample)
        # All the rows may show a use for blocks that the sample could not.
        self._fit_training_rows((offered if len(shuffled) > len(sample) else smooth) + kinks, best)

    def _smooth_blocks(self, shuffled: Indices, zero: float, curves: bool) -> list[Block]:
        varies, d = np.ptp(self.rows, axis=0) > 0, self.n_inputs
        blocks = list(
            polynomial_blocks(np.flatnonzero(varies[:d]), d + np.flatnonzero(varies[d:]), self.indicators)
        )
        if curves:
            rows, sizes = self.rows[shuffled[:_SEARCH_ROWS]], self.targets[shuffled[:_SEARCH_ROWS]] - zero
            gain = fit_gain(rows, sizes, d)
            level = sizes / np.exp(rows @ gain)
            rates = fit_rates(rows, (level - level.mean()) / (level.std() or 1))
            blocks += bump_blocks(self.rows[shuffled], rates * varies, gain, d, self.indicators < 0)
        return blocks

    def _fit_training_rows(self, blocks: Sequence[Block], earlier: Solution) -> None:
        """Go on from a solution on a sample, whose blocks are in use."""
        ordered, chosen = np.flatnonzero(self.training), self.blocks
        if self.ages is not None:
            memory = float(likeness(self._residuals(earlier, ordered)[1]))
            self.memory = min(memory, _MOST_MEMORY) if memory > 2 / np.sqrt(len(ordered)) else 0.0
        self._use(blocks)
        self.moments, start = self._moments(ordered), self._starting_variances(chosen, earlier)
        solution = self._pruned(
            evidence.maximise_evidence(self.moments, self.groups, start, earlier.noise, 12)
        )
        self.noise, repeats = solution.noise, 1.0
        if self.ages is not None:  # whatever still lasts over several rows makes those rows tell less
            news = self._whitened(self._residuals(solution, ordered)[1][:, None], ordered)
            repeats = correlation_time(news[:, 0])
        self.solution = evidence.solve(self.moments, solution.variances, solution.noise * repeats)

    def _use(self, blocks: Sequence[Block]) -> None:
        """Lay out the features: the blocks', then two groups for a drifting level and drifting slopes."""
        self.blocks, self.basis = blocks, basis_of(blocks, self.rows.shape[1])
        self.mixing = block_diag(*(block.mixing for block in blocks))
        sizes = [block.mixing.shape[1] for block in blocks]
        if self.ages is not None:
            sizes += [_LEVEL_KNOTS, _SLOPE_KNOTS * min(self.rows.shape[1], MOST_CURVED_COLUMNS)]
        self.owners = np.arange(len(sizes)).repeat(sizes)
        self.fixed = np.array([block.fixed or 0.0 for block in blocks] + [0.0, 0.0])[self.owners]
        self.groups = np.where(self.fixed > 0, 0, self.owners + 1)

    def _functions(self, numbers: Indices) -> Array:
        """The features before mixing. Drift is a random walk back from the log's end, where it is zero."""
        functions = self.basis(self.rows[numbers])
        if self.ages is None:
            return functions
        level, slope = (
            np.clip(self.ages[numbers, None] * knots - np.arange(knots), 0, 1)
            for knots in (_LEVEL_KNOTS, _SLOPE_KNOTS)
        )
        slopes = slope[:, :, None] * self.rows[numbers, None, :MOST_CURVED_COLUMNS]
        return np.hstack((functions, level, slopes.reshape(len(numbers), -1)))

    def _moments(self, numbers: Indices) -> Moments:
        return reduce(add, map(self._chunk_moments, _chunks(np.sort(numbers))))

    def _chunk_moments(self, numbers: Indices) -> Moments:
        *own, drift = np.hsplit(
            self._functions(numbers), np.cumsum([len(block.mixing) for block in self.blocks])
        )
        mixed = (values @ block.mixing for values, block in zip(own, self.blocks, strict=True))
        table = np.hstack([*mixed, drift, self.targets[numbers, None]]) * np.sqrt(self.weights[numbers, None])
        if self.memory:
            table = self._whitened(table, numbers)
        return Moments(table.T @ table, len(table))

    def _whitened(self, table: Array, numbers: Indices) -> Array:
        """Errors that follow `e[t] = memory · e[t − 1] + news` leave only the news (Prais and Winsten).
        Inputs are then judged by what happens when they move, not by slow changes that they merely
        accompany."""
        kept = self.memory ** np.diff(numbers)[:, None]
        table[1:] = (table[1:] - kept * table[:-1]) / np.sqrt(1 - kept**2)
        return table

    def _search(self, blocks: Sequence[Block], sample: Indices) -> Solution:
        self._use(blocks)
        self.moments, usual = self._moments(sample), 0.3 / np.bincount(self.owners)[self.owners]
        return evidence.maximise_evidence(
            self.moments, self.groups, np.where(self.fixed > 0, self.fixed, usual), 0.01, 6
        )

    def _starting_variances(self, earlier: Sequence[Block], solution: Solution) -> Array:
        """Those of a solution with the `earlier` blocks. Other blocks start small."""
        starts = np.cumsum([0, *(block.mixing.shape[1] for block in earlier)])
        known = dict(zip(earlier, solution.variances[starts[:-1]], strict=True))
        own = np.array([known.get(block, 0.0) for block in self.blocks])[self.owners[: self.mixing.shape[1]]]
        return np.r_[own, solution.variances[starts[-1] :]].clip(1e-6)

    def _kinks(
        self, sample: Indices, noise: float, sign: float, random: np.random.Generator
    ) -> Iterator[Block]:
        """One maximum of many pieces, and a sum of hinges on a quadratic, if they fit as well as smooth
        blocks."""
        t, targets = with_ones(self.rows[sample]), self.targets[sample]
        first, second = np.triu_indices(t.shape[1])
        quadratic = t[:, first] * t[:, second] if 5 * len(first) < len(t) else np.hstack((t, t**2))
        if self.ages is not None:
            quadratic = np.column_stack((quadratic, self.ages[sample]))
        for trend in (t, quadratic):
            if found := KinkSearch(t, targets, trend, noise, random).grow(sign, one_maximum=trend is t):
                yield kink_block(found.maxima, found.heights)

    def _residuals(self, solution: Solution, numbers: Indices) -> tuple[Array, Array]:
        """The fitted values, and the weighted residuals."""
        size = self.mixing.shape[1]
        weights = np.r_[self.mixing @ solution.mean[:size], solution.mean[size:]]
        fitted = np.concatenate([self._functions(part) @ weights for part in _chunks(numbers)])
        return fitted, (self.targets[numbers] - fitted) * np.sqrt(self.weights[numbers])

    def fitted(self, numbers: Indices) -> Array:
        """The posterior mean at some rows, each at its own time."""
        return self._residuals(self.solution, numbers)[0] if len(numbers) else np.zeros(0)

    def _precisions(self, solution: Solution, sample: Indices) -> Array:
        """Factors on the rows' weights: noise may grow or shrink with the output, and far outliers count
        less."""
        fitted, residuals = self._residuals(solution, np.arange(len(self.rows)))
        sizes, design = abs(residuals[sample]), with_ones(fitted[sample, None])
        usual = max(sizes.mean(), evidence.LEAST_NOISE**0.5)
        intercept, slope = np.linalg.lstsq(design, np.minimum(sizes / usual, _FAR))[0]
        if abs(slope) * fitted[sample].std() < 2 / np.sqrt(len(sample)):
            intercept, slope = 1.0, 0.0
        spreads = np.maximum(intercept + slope * fitted, 0.4)
        reach = abs(residuals) / (spreads * np.sqrt(solution.noise))
        return spreads**-2 / np.maximum(reach / _FAR, 1) ** 2

    def _pruned(self, solution: Solution) -> Solution:
        """Drop the curved blocks that the data do not use, so that the posterior is small and quick."""
        used = np.bincount(self.owners, solution.decided) > 0.3
        used[len(self.blocks) :] = True
        used[: len(self.blocks)] |= [block.degree <= 2 or block.fixed is not None for block in self.blocks]
        kept = used[self.owners]
        self._use([block for block, use in zip(self.blocks, used, strict=False) if use])
        self.moments = self.moments.only(kept)
        return evidence.solve(self.moments, solution.variances[kept], solution.noise)

    def include_all_rows(self) -> None:
        """Test the posterior on the rows that were held out, widen it if they ask for that, and then use
        them."""
        # The kinks' posterior is that of a linearisation, which knows of no other places for them.
        self.widening = _KINK_WIDENING if len(self.basis.maxima) else 1.0
        # The more weights a row has to decide, the more rests on a prior that the same rows chose.
        self.widening *= 1 + self.solution.decided.sum() / self.moments.rows
        if len(held := np.flatnonzero(~self.training)):
            moments = self._moments(held)
            self.widening = max(self.widening, evidence.widening(self.solution, self.noise, moments))
            self.moments = self._moments(np.arange(len(self.rows))) if self.memory else self.moments + moments
            self.solution = evidence.solve(self.moments, self.solution.variances, self.solution.noise)

    def posterior(
        self, center: Array, factor: Array, offset: float, unit: float, off: OffColumns
    ) -> Posterior:
        """In the user's units, where a row is `(p − center) ∘ factor` with the `off` columns, and the output
        `offset + unit · target`."""
        size, solution = self.mixing.shape[1], self.solution
        weights = unit * self.mixing @ solution.mean[:size]
        weights[0] += offset
        # One more step of the level's walk; and the lasting part of the errors, which is the plant's, not a
        # meter's.
        drift = (
            0.0 if self.ages is None else unit * np.sqrt(solution.variances[size] + self.memory * self.noise)
        )
        root = unit * self.widening * self.mixing @ solution.root[:size]
        return Posterior(center, factor, self.basis, weights, root, drift, np.zeros(len(off.edges)), off)


def _chunks(numbers: Indices) -> list[Indices]:
    return np.split(numbers, range(_CHUNK, len(numbers), _CHUNK))
