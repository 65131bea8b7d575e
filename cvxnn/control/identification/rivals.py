"""The linear models that a log can hardly tell apart, and the doubt that follows from choosing one."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from cvxnn._core.arrays import Array
from cvxnn.control.identification.diagnosis.dead_times import Taps, delay_lengths
from cvxnn.control.identification.networks.gains import step_response
from cvxnn.control.identification.networks.network import Network

_EARLY, _CAUTION = 4, 3.0


def caution(network: Network, taps: Taps, drives: Sequence[int]) -> float:
    """What counts against a model whose early answer to the `drives` is weak, in −2 log likelihood.

    A controller that underrates that answer overshoots and rings, while one that overrates it is only slow.
    So the odds of two models are weighed by the cube of the ratio of their step responses, four steps after
    the dead time.
    """
    delays = delay_lengths(taps)
    answers = [step_response(network, taps, j, delays[j] + _EARLY)[0][-1] for j in drives]
    return float(-2 * _CAUTION * sum(np.log(np.linalg.norm(answer) + 1e-9) for answer in answers))


class Rivals(NamedTuple):
    """Models of different orders, dead times and noises, best first, with their probabilities."""

    networks: list[Network]
    taps: list[Taps]
    weights: Array

    def spread(self, kept: Network, chosen: Taps, leads: Sequence[int]) -> Array:
        """Half the distance from the step responses of the `kept` model, on the `chosen` taps, within which
        nine tenths of the probability lies.

        Its shape is (leads, outputs, drives). It adds to the standard errors as in model averaging (Buckland,
        Burnham and Augustin, 1997).
        """
        steps = np.array(
            [
                [step_response(network, taps, j, max(leads))[0][list(leads)] for j in delay_lengths(taps)]
                for network, taps in zip([kept, *self.networks], [chosen, *self.taps], strict=True)
            ]
        )
        steps = steps[1:] - steps[0]
        return (
            np.quantile(abs(steps), 0.9, axis=0, weights=self.weights, method="inverted_cdf").transpose(
                1, 2, 0
            )
            / 2
        )

    def safest_taps(self) -> Taps:
        """Those whose dead times are least wrong on average. One that is too short counts twice, since a
        controller then pushes again before the answer is due, and rings."""
        delays = np.array([list(delay_lengths(taps).values()) for taps in self.taps])
        shortfalls = delays - delays[:, None]
        return self.taps[int((np.maximum(2 * shortfalls, -shortfalls).sum(axis=2) @ self.weights).argmin())]

    def dead_times(self, drive: int) -> tuple[int, int] | None:
        """The shortest and the longest that are likely, with a tenth of the probability beyond each. None
        for a drive with several taps."""
        if any(sum(tap.drive == drive for tap in taps) > 1 for taps in self.taps):
            return None
        delays = np.array([delay_lengths(taps)[drive] for taps in self.taps])
        low, high = np.quantile(delays, [0.1, 0.9], weights=self.weights, method="inverted_cdf")
        return int(low), int(high)
