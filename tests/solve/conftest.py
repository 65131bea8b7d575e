from dataclasses import replace

import numpy as np
import pytest

import cvxnn
from cvxnn.model import ContextPath, Region
from cvxnn.model.kinds import Kinds


def machine(k, least, most, idle, hottest):
    """`kw = idle + air + max(q / 2, q − most / 4) + |water − 6 − k|`, logged up to an air of `hottest`."""
    model = cvxnn.ConvexModel.from_weights(
        [[[1, 0], [0, 1], [0, -1]], [[0.5, 0]]],
        [[[0.5, 1, 1]]],
        [[-most / 2, -6 - k, 6 + k], [idle]],
        input_names=[f"q{k}", "water"],
        output_names=[f"kw{k}"],
    )
    size = model.base_tuning.size
    path = ContextPath(np.zeros(1), np.ones(1), (np.eye(size)[:, -1:],), (np.zeros(size),))
    ends = np.array([least, 4.0, 0]), np.array([most, 10.0, hottest])
    region = Region(*ends, ends[0], np.zeros((0, 3)), np.zeros(0), np.zeros(0))
    kinds = Kinds(running={f"q{k}": (least, most)}, switch=f"q{k}")
    return replace(model, context_names=("air",), context_path=path, region=region, kinds=kinds)


@pytest.fixture(scope="package")
def machines():
    return [machine(1, 20, 100, 10, 40), machine(2, 50, 200, 25, 30), machine(3, 100, 400, 60, 40)]
