"""ReLU training and clustering beside gradient descent."""

from dataclasses import replace
from typing import Any

from numpy.typing import ArrayLike

from cvxnn._core.limits import as_generator, check_seed
from cvxnn._core.report import Report, timed
from cvxnn._core.result import Result, Status


def relu_training(
    X: ArrayLike,
    y: ArrayLike,
    neurons: int = 1,
    *,
    bias: bool = True,
    output_bias: bool = False,
    time_limit: float | None = 60,
    starts: int = 64,
    steps: int = 2000,
    threads: int | None = None,
    seed: int = 0,
    progress: bool | None = None,
) -> Report:
    """The global optimum of a one-hidden-layer ReLU network beside full-batch Adam."""
    from cvxnn.landscape import compare_descent

    options: dict[str, Any] = {
        "time_limit": time_limit,
        "threads": threads,
        "seed": seed,
        "progress": progress,
    }
    return compare_descent(
        X, y, neurons, bias=bias, output_bias=output_bias, starts=starts, steps=steps, **options
    ).report


def clustering(
    X: ArrayLike,
    n_clusters: int,
    gamma: float | None = None,
    *,
    starts: int = 32,
    steps: int = 500,
    seed: int = 0,
) -> Report:
    """The closed form with its search, beside Adam on softmax memberships from k-means++ starts.

    The bound is the semidefinite one for up to 500 distinct rows; its time is not counted.
    """
    from cvxnn.cluster import SoftKMeans, lower_bound
    from cvxnn.cluster.bound import MAX_BOUND_ROWS
    from cvxnn.cluster.gradient import descend_from_many
    from cvxnn.nn.descent import check_batch

    check_batch(starts, steps)
    state = seed if check_seed(seed) < 2**32 else as_generator(seed)  # scikit-learn's seeds are shorter
    model = SoftKMeans(n_clusters, gamma=gamma, tol=1e-8, random_state=state)
    points, distinct, settings = model._set_up(X, None, descents=starts)
    trace = descend_from_many(points, settings.gamma, starts, steps, as_generator(seed))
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
