"""A user's program, which `.ci/install` type-checks against the installed wheel. It is never run."""

from typing import assert_type

import numpy as np
from numpy.typing import NDArray

import cvxnn

model = assert_type(cvxnn.fit([[0.0], [1.0]], [0.0, 1.0]), cvxnn.ConvexModel)
result = assert_type(cvxnn.minimize(model), cvxnn.Result)
assert_type(result.x, NDArray[np.float64])
assert_type(result.status, cvxnn.Status)
assert_type(cvxnn.control.load_dynamics("plant.dynamics"), cvxnn.control.Dynamics)
assert_type(cvxnn.landscape.count_cells([[0.0], [1.0]]), int)
assert_type(cvxnn.tables.read_table("log.csv").values, NDArray[np.float64])
assert_type(cvxnn.nn.Argmin, type[cvxnn.nn.Argmin])

# Strict mypy reports an ignore that is not needed, so each of these lines must be an error.
cvxnn.minimise(model)  # type: ignore[attr-defined]
cvxnn.nn.Argmax(model)  # type: ignore[attr-defined]
cvxnn.load(3)  # type: ignore[arg-type]
