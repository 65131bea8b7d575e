"""Programs that answer a question about another: can its limits be met, and can its objective fall for
ever?"""

import numpy as np

from cvxnn._core.arrays import Array
from cvxnn.program.program import Candidate, Instance, Program, bias_places, runs


def recession(program: Program, instance: Instance) -> tuple[Program, Instance]:
    """The program with no constants, whose variables are directions that never leave the box. The squares
    become pairs of limits that keep them still."""
    count = len(instance.limits)
    tuning, first = instance.tuning.copy(), program.row_starts[count]
    tuning[bias_places(program)] = 0.0
    limits = np.concatenate(
        (np.where(np.isinf(instance.limits), np.inf, 0.0), np.zeros(2 * len(instance.targets)))
    )
    cone = program._replace(
        centers=np.zeros(len(program.centers)),
        row_starts=np.concatenate(
            (program.row_starts, program.row_starts[count + 1 :] - first + len(program.row_nodes))
        ),
        row_nodes=np.concatenate((program.row_nodes, program.row_nodes[first:])),
        row_weights=np.concatenate((program.row_weights, -program.row_weights[first:])),
        row_scales=np.ones(len(limits)),
        row_sizes=np.ones(len(limits)),
        curvatures=np.zeros(0),
        lower=np.where(np.isinf(program.lower), -np.inf, 0.0),
        upper=np.where(np.isinf(program.upper), np.inf, 0.0),
        usual_tuning=tuning,
        quadratic=np.zeros((0, 0)),
        split_errors=np.zeros(0),
    )
    return cone, Instance(instance.cost, tuning, limits, np.zeros(0))


class Elastic:
    """The program that minimises `Σ max(row − limit, 0) / scale`, which always has a solution.

    If that sum stays above zero, the slopes of its hinges are multipliers that prove it. Each hinge is a
    network of its own, placed just after the last node that it reads, so a chain stays banded.
    """

    def __init__(self, program: Program) -> None:
        self._original, size, d = program, len(program.leaks), len(program.lower)
        count = len(program.row_scales) - 1
        starts, lengths = program.row_starts[1 : count + 1], np.diff(program.row_starts)[1 : count + 1]
        entries, ones = runs(starts, lengths), np.ones(count, np.int64)
        # A hinge's first layer reads its row; the second reads the row with no weight, and then the ReLU.
        reads = np.column_stack((lengths, lengths + 1)).ravel()
        firsts = reads.cumsum() - reads
        self._hinges = size + 2 * np.arange(count)
        sources, weights = np.empty(reads.sum(), np.int64), np.zeros(reads.sum())
        for layer in (0, 1):
            sources[runs(firsts[layer::2], lengths)] = program.row_nodes[entries]
        sources[firsts[1::2] + lengths], weights[firsts[1::2] + lengths] = self._hinges, 1.0
        weights[runs(firsts[::2], lengths)] = program.row_weights[entries]
        tunes = len(program.usual_tuning) + firsts + np.arange(2 * count)
        self._biases, self._tuning = tunes[::2] + lengths, np.ones(reads.sum() + 2 * count)
        self._tuning[tunes + reads - len(program.usual_tuning)] = 0.0
        columns = (
            len(program.weights) + firsts,
            len(program.sources) + firsts,
            reads,
            size + np.arange(2 * count),
        )
        layers = np.vstack((program.layers, np.column_stack((*columns, ones.repeat(2), tunes))))

        # When each node is known: a variable, at the end of the first network that reads it.
        index, ends = np.arange(len(program.layers)), np.flatnonzero(program.leaks[program.layers[:, 3]] == 1)
        known, last = np.full(size, index[-1]), np.zeros(count, np.int64)
        np.minimum.at(known, program.sources, ends[ends.searchsorted(index)].repeat(program.layers[:, 2]))
        known[d:] = index.repeat(program.layers[:, 4])
        np.maximum.at(last, np.arange(count).repeat(lengths), known[program.row_nodes[entries]])
        order = np.argsort(np.concatenate((index, ends[ends.searchsorted(last)].repeat(2))), kind="stable")

        scales = np.where(program.row_scales > 0, program.row_scales, 1.0)[1:]
        ranges = np.array([0 * scales, scales / 2, program.row_sizes[1:]]).repeat(2, axis=1)
        self.program = program._replace(
            weights=np.concatenate((program.weights, weights)),
            layers=layers[order],
            sources=np.concatenate((program.sources, sources)),
            centers=np.concatenate((program.centers, np.zeros(len(sources)))),
            leaks=np.concatenate((program.leaks, np.tile([0.0, 1.0], count))),
            curves=np.pad(program.curves, (0, 2 * count if len(program.curves) else 0)),
            row_starts=np.array([0, count]),
            row_nodes=self._hinges + 1,
            row_weights=1 / scales,
            row_scales=np.array([float(count)]),
            row_sizes=np.array([program.row_sizes[1:] @ (1 / scales)]),
            curvatures=np.zeros(0),
            ranges=np.hstack((program.ranges, ranges)),
            spans=np.concatenate((program.spans, ranges[1])),
            usual_tuning=np.concatenate((program.usual_tuning, self._tuning)),
            quadratic=np.zeros((0, 0)),
            split_errors=np.zeros(0),
        )

    def instance(self, instance: Instance) -> Instance:
        """The numbers of an instance of the original, whose limits are all finite."""
        tuning = np.concatenate((instance.tuning, self._tuning))
        tuning[self._biases] = -instance.limits[1:]
        return Instance(np.zeros(len(instance.cost)), tuning, np.zeros(1), np.zeros(0))

    def refutation(self, node_duals: Array) -> Candidate:
        """The claim that the original has no point. Whether it holds is for the checker to say."""
        return Candidate(
            None, node_duals[: len(self._original.leaks)], np.append(0.0, node_duals[self._hinges])
        )
