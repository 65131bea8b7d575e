"""Pictures of the ReLU loss landscape."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import PowerNorm
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from cvxnn._core.arrays import Array, as_matrix
from cvxnn._core.errors import InputError
from cvxnn.landscape import DescentComparison, DescentRuns, ReluNetwork, global_optimum, local_minima
from cvxnn.landscape.network import as_targets
from cvxnn.plots.canvas import BLUE, GREEN, GREY, ORANGE, RED, panels, plain

MAX_DRAWN_SAMPLES = 500
_PIXELS, _PATHS = 240, 30


def check_plane(X: Array, bias: bool) -> None:
    """Refuse samples whose arrangement cannot be drawn."""
    if X.shape[1] + bias != 2 or len(X) > MAX_DRAWN_SAMPLES:
        raise InputError(
            f"Only a weight plane can be drawn: one input with a bias, or two without, and up to "
            f"{MAX_DRAWN_SAMPLES} samples; got {X.shape[1]} input(s) and {len(X):,} samples. Choose fewer."
        )


def plot_arrangement(
    X: ArrayLike,
    y: ArrayLike,
    *,
    bias: bool = True,
    runs: DescentRuns | None = None,
    names: Sequence[str] | None = None,
) -> Figure:
    """One neuron's weight plane, cut by the samples' lines and coloured by loss, with its local minima.

    The plane is (weight, bias) for one input, or two weights without a bias. There is one panel for each
    sign of the output weight, whose size is folded into the weights. `runs` adds descent paths.
    """
    X = as_matrix(X, "X")
    y, rows = as_targets(y, len(X)), np.column_stack([X, np.ones(len(X))]) if bias else X
    check_plane(X, bias)
    if runs is not None and (runs.paths.shape[2:] != (1, 2) or runs.networks[0].output_bias is not None):
        raise InputError("Paths can be drawn only for one neuron with no output bias. Run descent that way.")
    best, minima = (
        global_optimum(X, y, bias=bias, progress=False),
        local_minima(X, y, bias=bias, progress=False),
    )
    typical = (np.sqrt(np.mean(y**2)) or 1.0) / np.maximum(np.sqrt(np.mean(rows**2, axis=0)), 1e-100)
    reach = np.maximum(1.5 * np.abs(best.network.hidden[0]), 2.5 * np.where(rows.any(axis=0), typical, 1.0))
    grid = np.meshgrid(*(np.linspace(-each, each, _PIXELS) for each in reach))
    labels = [f"weight of {plain(name)}" for name in names or ("x1", "x2")[: X.shape[1]]] + ["bias"]
    norm = PowerNorm(0.6, best.value, max(3 * float(y @ y), best.value + 1e-12))
    figure, axes = panels(2, size=(5.0, 4.6))
    for panel, sign in zip(axes, (1, -1), strict=True):
        loss = np.zeros_like(grid[0])
        for row, target in zip(rows, y, strict=True):
            loss += (sign * np.maximum(row[0] * grid[0] + row[1] * grid[1], 0) - target) ** 2
        image = panel.pcolormesh(*grid, loss, norm=norm, cmap="Blues_r", rasterized=True)
        along = rows[rows.any(axis=1), ::-1] * [1, -1]
        along /= np.abs(along / reach).max(axis=1, keepdims=True)
        lines = LineCollection(list(np.stack([-along, along], axis=1)), colors="k", linewidths=0.4)
        lines.set_alpha(min(0.6, 12 / len(rows)))
        panel.add_collection(lines)
        if runs is not None:
            _draw_paths(panel, runs, sign)
        for minimum in minima:
            if minimum.network.output_weights[0] == sign:
                point = minimum.network.hidden[0]
                shape, colour = ("o", GREEN) if minimum.kind == "genuine" else ("s", RED)
                label = f"{minimum.kind} minimum" + ("" if minimum.unique else " (one of a continuum)")
                face = colour if minimum.unique else "white"
                panel.plot(*point, shape, mfc=face, mec=colour, mew=1.5, ms=6, label=label)
        if best.network.output_weights[0] == sign:
            word = "global optimum" if best.status == "optimal" else "best found"
            panel.plot(
                *best.network.hidden[0], "*", color="gold", mec="k", ms=15, label=f"{word}: {best.value:.4g}"
            )
        panel.set(xlim=(-reach[0], reach[0]), ylim=(-reach[1], reach[1]), xlabel=labels[0], ylabel=labels[1])
        panel.set_title(f"output weight {sign:+d}")
    figure.colorbar(image, ax=axes, label="sum of squared errors", extend="max")
    entries = {line.get_label(): line for panel in axes for line in panel.lines}
    figure.legend(
        entries.values(), list(map(str, entries)), loc="outside lower center", ncols=3, frameon=False
    )
    return figure


def _draw_paths(panel: Axes, runs: DescentRuns, sign: int) -> None:
    for path, network in zip(runs.paths[:_PATHS, :, 0], runs.networks, strict=False):
        if np.sign(network.output_weights[0]) == sign:
            panel.plot(
                *(sign * path).T, "o-", color=ORANGE, lw=1, ms=3, markevery=[-1], label="Adam, to its end"
            )


def plot_fit(
    X: ArrayLike,
    y: ArrayLike,
    networks: dict[str, ReluNetwork],
    *,
    names: Sequence[str] | None = None,
    target: str = "y",
    comparison: DescentComparison | None = None,
) -> Figure:
    """Named networks over the samples: curves for one input, else predicted against measured.

    `comparison` adds a panel with the loss of each gradient run above the proven bound.
    """
    X = as_matrix(X, "X")
    y = as_targets(y, len(X))
    figure, axes = panels(1 + (comparison is not None), size=(5.2, 3.9))
    panel, line = axes[0], X.shape[1] == 1
    if line:
        panel.plot(X[:, 0], y, ".", color=GREY, ms=5 if len(y) < 500 else 1)
        panel.set(xlabel=plain(names[0]) if names else "x", ylabel=plain(target))
    else:
        panel.axline((y[0], y[0]), slope=1, color=GREY, lw=0.8)
        panel.set(xlabel=f"measured {plain(target)}", ylabel="predicted")
    for (name, network), colour in zip(
        networks.items(), (BLUE, ORANGE, GREEN, RED) * len(networks), strict=False
    ):
        label = f"{plain(name)}: loss {network.loss(X, y):.5g}"
        if line:
            points = _corners(X[:, 0], network)
            panel.plot(points, network.predict(points), color=colour, label=label)
        else:
            panel.plot(y, network.predict(X), ".", color=colour, ms=4, label=label)
    panel.legend(frameon=False)
    if comparison is not None:
        _draw_runs(axes[1], comparison)
    return figure


def _corners(x: Array, network: ReluNetwork) -> Array:
    slopes = network.weights[:, 0]
    offsets = np.zeros_like(slopes) if network.biases is None else network.biases
    kinks = -offsets[slopes != 0] / slopes[slopes != 0]
    return np.sort(np.clip([x.min(), x.max(), *kinks], x.min(), x.max()))


def _draw_runs(panel: Axes, comparison: DescentComparison) -> None:
    values, optimum = np.sort(comparison.runs.values), comparison.optimum
    panel.plot(np.arange(1, len(values) + 1), values, ".", color=ORANGE, label="Adam")
    panel.axhline(optimum.bound, color=BLUE, label="proven bound")
    panel.set(xlabel="run, best first", ylabel="sum of squared errors")
    panel.set_title(f"{comparison.success_rate:.0%} of runs reach the best loss")
    if optimum.bound > 0 and values[-1] > 10 * optimum.bound:
        panel.set_yscale("log")
    panel.legend(frameon=False)
