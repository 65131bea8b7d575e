"""ReLU training and clustering beside gradient descent."""

from dataclasses import replace
from typing import Any

import numpy as np

from cvxnn._core.result import Result, Status
from cvxnn.compare.report import Report, timed


def relu_training(
    X: Any,
    y: Any,
    neurons: int = 1,
    *,
    bias: bool = True,
    output_bias: bool = False,
    time_limit: float | None = 60,
    starts: int = 64,
    steps: int = 2000,
    seed: int = 0,
) -> Report:
    """The global optimum of a one-hidden-layer ReLU network beside full-batch Adam."""
    from cvxnn.landscape import compare_descent

    shape = {"bias": bias, "output_bias": output_bias}
    found = compare_descent(
        X, y, neurons, starts=starts, steps=steps, seed=seed, time_limit=time_limit, **shape
    )
    return Report("ReLU training", found.optimum, found.seconds, *found.runs.trace)


def clustering(
    X: Any, n_clusters: int, gamma: float | None = None, *, starts: int = 32, steps: int = 500, seed: int = 0
) -> Report:
    """The closed form with its search, beside Adam on softmax memberships from k-means++ starts.

    The bound is the semidefinite one for up to 500 distinct rows; its time is not counted.
    """
    from cvxnn.cluster import SoftKMeans, lower_bound
    from cvxnn.cluster.bound import MAX_BOUND_ROWS
    from cvxnn.cluster.gradient import descend_from_many
    from cvxnn.nn.descent import check_batch

    check_batch(starts, steps)
    model = SoftKMeans(n_clusters, gamma=gamma, tol=1e-8, random_state=seed)
    points, distinct, settings = model._set_up(X, None, descents=starts)
    trace = descend_from_many(points, settings.gamma, starts, steps, np.random.default_rng(seed))
    SoftKMeans(n_clusters, gamma=settings.gamma, search=0.01, random_state=0).fit(X)  # pays for compilation
    _, seconds = timed(lambda: model.fit(X))
    if len(distinct) <= MAX_BOUND_ROWS:
        exact = replace(lower_bound(model, X), solver="closed form")
    else:
        floor = model.gamma_ * points.mass / n_clusters
        message = f"With over {MAX_BOUND_ROWS} distinct rows, the only bound is the least penalty."
        exact = Result(
            Status.FEASIBLE, model.cluster_centers_, model.objective_, floor, "closed form", message=message
        )
    notes = (
        ()
        if exact.status == Status.OPTIMAL
        else ("The closed form is a stationary point, not a proven optimum.",)
    )
    return Report("clustering", exact, seconds, *trace, notes=notes)
