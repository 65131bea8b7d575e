"""Pictures of soft clusters, of the methods' convergence, and of a sweep over γ."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from cvxnn._core.arrays import Array, as_matrix
from cvxnn.cluster import Comparison, SoftKMeans, Sweep
from cvxnn.plots.canvas import BLUE, GREEN, ORANGE, RED, panels, plain

_MOST_POINTS = 20_000
_MOST_NUMBERED = 30
_SIZE = (5.2, 4.2)
_RUNS = {
    "closed_form": ("closed form", BLUE),
    "closed_form_search": ("closed form with search", GREEN),
    "gradient": ("gradient (softmax)", RED),
    "projected_gradient": ("projected gradient", ORANGE),
}


def plot_clusters(
    model: SoftKMeans,
    X: ArrayLike,
    *,
    names: Sequence[str] | None = None,
    comparison: Comparison | None = None,
    sweep: Sweep | None = None,
) -> Figure:
    """The rows of X, coloured by their memberships and paler where those are shared, with the centres.

    More than two columns are shown along their first two principal components, and more than 20,000 rows by
    a sample. A `comparison` or a `sweep` adds its panels.
    """
    count = 1 + (comparison is not None) + 2 * (sweep is not None)
    figure, axes = panels(count, 2 if count == 4 else 3, _SIZE)
    _draw_clusters(axes[0], model, X, names)
    if comparison is not None:
        _draw_convergence(axes[1], comparison)
    if sweep is not None:
        _draw_sweep(axes[-2], axes[-1], sweep, model.gamma_)
    return figure


def plot_convergence(comparison: Comparison) -> Figure:
    """Each method's excess over the lowest objective found, against time."""
    figure, (panel,) = panels(1, size=_SIZE)
    _draw_convergence(panel, comparison)
    return figure


def plot_sweep(sweep: Sweep) -> Figure:
    """How memberships soften and centres merge as γ rises."""
    figure, (left, right) = panels(2, size=_SIZE)
    _draw_sweep(left, right, sweep, None)
    return figure


def _colours(count: int) -> Array:
    if count <= 10:
        return colormaps["tab10"](np.arange(count))[:, :3]
    return colormaps["turbo"](np.arange(count) * 0.618 % 1)[:, :3]


def _principal_axes(rows: Array, count: int) -> tuple[Array, Array]:
    """The mean, and the leading directions as columns (zeros where the rows span fewer)."""
    mean = rows.mean(axis=0)
    leading = np.linalg.svd(rows - mean, full_matrices=False)[2][:count]
    directions = np.zeros((rows.shape[1], count))
    directions[:, : len(leading)] = leading.T
    return mean, directions


def _draw_clusters(panel: Axes, model: SoftKMeans, X: Any, names: Sequence[str] | None) -> None:
    title = f"{len(model.cluster_centers_)} clusters, γ = {model.gamma_:.3g}"
    if len(X) > _MOST_POINTS:
        title += f" ({_MOST_POINTS:,} of {len(X):,} rows)"
        shown = np.random.default_rng(0).choice(len(X), _MOST_POINTS, replace=False)
        X = X.iloc[shown] if hasattr(X, "iloc") else np.asarray(X)[shown]
    memberships = model.sparse_memberships(X)
    rows, centers = as_matrix(X, "X"), model.cluster_centers_
    clusters, dim = centers.shape
    labels = list(names or getattr(model, "feature_names_in_", [f"column {d + 1}" for d in range(dim)]))
    largest = memberships.max(axis=1).toarray().reshape(-1, 1)
    if dim == 1:
        rows, centers = np.hstack([rows, largest]), np.column_stack([centers, np.ones(clusters)])
        labels = [labels[0], "largest membership"]
    elif dim > 2:
        mean, directions = _principal_axes(rows, 2)
        rows, centers = (rows - mean) @ directions, (centers - mean) @ directions
        labels = ["principal component 1", "principal component 2"]
    strength = np.maximum(largest, 0.3)
    colours = np.clip(strength * (memberships @ _colours(clusters)) + 1 - strength, 0, 1)
    size = float(np.clip(12_000 / len(rows), 2, 30))
    panel.scatter(rows[:, 0], rows[:, 1], s=size, c=colours, linewidths=0, rasterized=len(rows) > 2000)
    panel.scatter(centers[:, 0], centers[:, 1], s=70, c="black", marker="X", edgecolors="white")
    for number, center in enumerate(centers if clusters <= _MOST_NUMBERED else ()):
        panel.annotate(str(number), center, xytext=(5, 5), textcoords="offset points", weight="bold")
    panel.set(title=title, xlabel=plain(labels[0]), ylabel=plain(labels[1]))


def _draw_convergence(panel: Axes, comparison: Comparison) -> None:
    lowest = min(run.trace[:, 1].min() for run in comparison.runs.values())
    for name, (label, colour) in _RUNS.items():
        seconds, objectives = comparison.runs[name].trace.T
        excess = np.maximum((objectives - lowest) / (lowest or 1.0), 1e-12)
        panel.loglog(
            seconds, excess, color=colour, label=label, drawstyle="steps-post", marker="o", markevery=[-1]
        )
    panel.set(
        title="From the same start", xlabel="seconds", ylabel="relative excess over the best (floor 1e-12)"
    )
    panel.legend(frameon=False, fontsize="small", loc="upper center", bbox_to_anchor=(0.5, -0.16), ncols=2)


def _draw_sweep(left: Axes, right: Axes, sweep: Sweep, fitted: float | None) -> None:
    clusters = sweep.centers.shape[1]
    left.plot(sweep.gammas, sweep.confidence, color=BLUE, label="mean largest membership")
    left.plot(sweep.gammas, 1 - sweep.support / clusters, color=ORANGE, label="part that is exactly zero")
    left.set(title="Memberships", ylim=(-0.03, 1.03))
    mean, direction = _principal_axes(sweep.centers[0], 1)
    for path, colour in zip(((sweep.centers - mean) @ direction)[..., 0].T, _colours(clusters), strict=True):
        right.plot(sweep.gammas, path, color=colour)
    right.set(title="Centres", ylabel="position along the centres' main axis")
    positive = sweep.gammas[sweep.gammas > 0]
    for panel in left, right:
        panel.set_xlabel("γ")
        if len(positive) == len(sweep.gammas):
            panel.set_xscale("log")
        elif len(positive):
            panel.set_xscale("symlog", linthresh=positive[0])
        if fitted:
            panel.axvline(fitted, color="black", linestyle=":", linewidth=1, label="this fit")
    left.legend(frameon=False, fontsize="small", loc="lower left")
