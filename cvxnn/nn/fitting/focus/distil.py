"""Training a network on, so that it is accurate where decisions are made.

A plain fit spreads its error evenly, and an optimiser then seeks that error out. Here each output's loss is

    ROWS log(error on the log) + FILL log(error on the teacher's labels at and between the log's rows + noise)
        + log(error in the shape of a cloud + the teacher's own) + LEVEL log(error in the mean of a cloud)

A cloud is a few points round one of the teachers' optima (`optima.py`), and its shape is their differences
from its mean, relative to their spread. Small clouds thus count as much as wide ones, which draws the kinks
towards the optima. The logarithms trade relative gains, whatever the units and the noise.
"""

import numpy as np
import torch
from torch import Tensor

from cvxnn.model import Region
from cvxnn.nn.fitting.focus.optima import CLOUD_SIZE, clouds_round_optima, posterior_means
from cvxnn.nn.fitting.focus.teachers import Teachers
from cvxnn.nn.fitting.regression import Regression
from cvxnn.nn.modules.networks import ICNN

_SIGNS = {"convex": 1.0, "concave": -1.0}
_ROWS, _FILL, _LEVEL = 0.4, 0.8, 0.3
_CLOUDS, _FILLERS = 28, 96  # in each step
_MOST_OPTIMA, _MOST_FILLERS = 1024, 8192
_UNSURE = 1 / 3  # a teacher's standard deviation that marks extrapolation, as a share of the output's own


def distil(job: Regression, network: ICNN, teachers: Teachers, region: Region, steps: int) -> bool:
    """Train `network` in place. Outputs whose teacher is not trusted learn from the log alone.

    With many inputs the region has corners far from any row. If most optima lie where a teacher is that
    unsure, its labels would only pass its extrapolation on. Nothing is taught then, and the result is false.
    """
    posteriors, moves = teachers.posteriors, teachers.moves(region)
    signs = np.array([_SIGNS.get(word, 0.0) for word in network.curvature])
    clouds = clouds_round_optima(posteriors, signs, moves, min(steps, _MOST_OPTIMA))
    doubted = np.array(
        [np.median(own.level(clouds.points[:256, 0])[1]) - own.level_error**2 for own in posteriors]
    )
    if (teachers.trusted & (doubted > (_UNSURE * job.target_scaling.spread) ** 2)).any():
        return False
    cloud_table = job.table(*(part.reshape(-1, part.shape[-1]) for part in clouds[:2]))
    cloud_table = cloud_table.view(-1, CLOUD_SIZE, cloud_table.shape[1])
    spreads = job.tensor(job.target_scaling(clouds.labels).var(axis=1, keepdims=True))
    shape_weights = 1 / (spreads + 1e-4 * spreads.amax(dim=0) + 1e-12)

    drawn = moves.draw(min(8 * steps, _MOST_FILLERS))
    between = moves.points[drawn]
    between[::3] = moves.with_other_inputs(drawn[::3])
    fillers = job.table(between, posterior_means(posteriors, between))

    noise = job.tensor(np.array([fit.noise for fit in teachers.fits]) * job.rest_scaling.factor**2)
    doubts = job.tensor(clouds.doubts * (job.target_scaling.factor * job.rest_scaling.factor) ** 2)
    doubt = (doubts * shape_weights[: len(doubts), 0]).mean(dim=0)
    floors = torch.stack((0 * noise, noise, 1e-4 + doubt, 0.01 * noise)) + 1e-12
    # A drifting plant's teacher tells of the log's end, and the network's level is the whole log's.
    steady = teachers.trusted & np.array([fit.ages is None for fit in teachers.fits])
    shares = job.tensor(
        np.array([np.where(steady, _ROWS, _ROWS + _FILL), _FILL * steady, teachers.trusted, _LEVEL * steady])
    )
    generator, rows = torch.Generator().manual_seed(job.seed), min(job.batch_size * 3 // 8, len(job.training))
    usual: list[Tensor] = []

    def draw(table: Tensor, size: int) -> Tensor:
        return table[torch.randint(len(table), (size,), generator=generator, device="cpu").to(job.device)]

    def loss(numbers: Tensor) -> Tensor:
        table = torch.cat(
            (draw(job.training, rows), draw(fillers, _FILLERS), cloud_table[numbers].flatten(0, 1))
        )
        inputs, context, targets, weights = job.columns(table)
        predicted = network(inputs, context)
        errors = predicted - targets
        in_clouds = errors[rows + _FILLERS :].view(len(numbers), CLOUD_SIZE, -1)
        levels = in_clouds.mean(dim=1, keepdim=True)
        parts = (
            (job.objective(predicted[:rows], targets[:rows], reduction="none") * weights[:rows]).mean(dim=0),
            errors[rows : rows + _FILLERS].square().mean(dim=0),
            ((in_clouds - levels).square() * shape_weights[numbers]).mean(dim=(0, 1)),
            levels.square().mean(dim=(0, 1)),
        )
        losses = torch.stack(parts) + floors
        # The gradient of a logarithm, with a running mean below the line, since one batch's is noisy.
        usual[:] = [usual[0].lerp(losses.detach(), 0.05) if usual else losses.detach()]
        return (shares * losses / usual[0]).sum()

    job.train(network, loss, len(cloud_table), steps, "Focusing on the optima", batch_size=_CLOUDS)
    return True
