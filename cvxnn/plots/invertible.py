"""Pictures of fitted densities, and of the studies of invertible networks."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike

from cvxnn._core.arrays import Array, as_matrix
from cvxnn.plots.canvas import BLUE, GREY, ORANGE, panels, plain

if TYPE_CHECKING:
    from cvxnn.invertible import Density
    from cvxnn.invertible.studies import DigitStudy, GenerationStudy, PlaneStudy

_POINTS = 2000
_MOST_COLUMNS = 12


def plot_density(density: Density, X: ArrayLike | None = None, samples: Array | None = None) -> Figure:
    """The fit's progress, then samples beside the rows `X`: in the first two columns, and up to 12 singly."""
    samples = density.sample(_POINTS, seed=0) if samples is None else samples
    sets = [("samples", samples, ORANGE)]
    if X is not None:
        rows = as_matrix(X, "X", density.names, gaps=True)
        sets.insert(0, ("data", rows[~np.isnan(rows).any(axis=1)], BLUE))
    names = [plain(name) for name in density.names[:_MOST_COLUMNS]]
    figure, axes = panels(
        1 + (len(names) > 1) + (len(names) == 2) + len(names), 3 if len(names) <= 4 else 4, (3.7, 2.9)
    )
    _progress(axes.pop(0), density)
    together = np.concatenate([values[:: max(1, len(values) // _POINTS)] for _, values, _ in sets])
    limits = _limits(together)
    if len(names) > 1:
        panel = axes.pop(0)
        for label, values, colour in sets:
            _scatter(panel, values, colour, label)
        panel.set(xlim=limits[0], ylim=limits[1], xlabel=_short(names[0]), ylabel=_short(names[1]))
    if len(names) == 2:
        panel = axes.pop(0)
        _heat(panel, density, limits)
        panel.set(title="Fitted density", xlabel=_short(names[0]), ylabel=_short(names[1]))
    for column, (panel, name) in enumerate(zip(axes, names, strict=True)):
        for label, values, colour in sets:
            counts, edges = np.histogram(values[:, column], 40, limits[column])
            heights = counts / (len(values) * np.diff(edges))
            panel.stairs(
                heights,
                edges,
                color=colour,
                label=label,
                fill=label == "data",
                alpha=0.5 if label == "data" else 1,
                linewidth=1.5,
            )
        panel.set(xlabel=_short(name), yticks=[])
        panel.xaxis.set_major_locator(MaxNLocator(5))
    axes[0].legend(frameon=False)
    return figure


def _short(name: str) -> str:
    return name if len(name) <= 40 else name[:39].rstrip("\\") + "…"


def _limits(points: Array) -> list[tuple[float, float]]:
    low, high = np.quantile(points, [0.002, 0.998], axis=0)
    margin = np.where(high > low, 0.08 * (high - low), 1)
    return list(zip(low - margin, high + margin, strict=True))


def _scatter(panel: Axes, points: Array, colour: str, label: str) -> None:
    shown = points[:: max(1, len(points) // _POINTS)]
    size, order = 3 if len(shown) > 500 else 10, 2 if label == "data" else 1
    panel.scatter(shown[:, 0], shown[:, 1], s=size, color=colour, alpha=0.6, linewidths=0, zorder=order)


def _heat(panel: Axes, density: Density, limits: Sequence[tuple[float, float]]) -> None:
    grid = np.meshgrid(*(np.linspace(*ends, 200) for ends in limits))
    values = density.log_prob(np.column_stack([axis.ravel() for axis in grid])).reshape(200, 200)
    extent = (*limits[0], *limits[1])
    panel.imshow(np.exp(values - values.max()), extent=extent, origin="lower", aspect="auto", cmap="magma")


def _progress(panel: Axes, density: Density) -> None:
    report = density.report
    panel.plot(report.steps, report.history, color=BLUE, label="flow")
    panel.axhline(report.gaussian_log_likelihood, color=GREY, linestyle="--", label="Gaussian")
    panel.plot(report.best_step, report.log_likelihood, "o", color=ORANGE, label="kept")
    panel.set(xlabel="training step", ylabel="held-out log-likelihood")
    panel.legend(framealpha=1)


def plot_scores(density: Density, scores: Array) -> Figure:
    """The log-density of each row in order, against the mean over the fit's held-out rows."""
    figure, (panel,) = panels(1, size=(8, 3.5))
    panel.plot(np.arange(1, len(scores) + 1), scores, ".", color=BLUE, markersize=3, rasterized=True)
    panel.axhline(density.report.log_likelihood, color=ORANGE, label="mean of the fit's held-out rows")
    if np.median(scores) - scores.min() > 1000:
        panel.set_yscale("symlog")
    panel.set(xlabel="row", ylabel="log-density (lower is more unusual)")
    figure.legend(frameon=False, loc="outside upper right")
    return figure


def plot_plane_study(studies: Sequence[PlaneStudy]) -> Figure:
    """For each shape: the data, the fitted density, and samples from it."""
    figure, axes = panels(3 * len(studies), size=(2.7, 2.4))
    for row, study in enumerate(studies):
        data, heat, drawn = axes[3 * row : 3 * row + 3]
        limits = _limits(study.points)
        _scatter(data, study.points, BLUE, "data")
        _heat(heat, study.density, limits)
        _scatter(drawn, study.density.sample(_POINTS, seed=0), ORANGE, "samples")
        titles = f"{study.shape}, simulated", "fitted density", "samples"
        for panel, title in zip((data, heat, drawn), titles, strict=True):
            panel.set(xlim=limits[0], ylim=limits[1], xticks=[], yticks=[], title=title)
    return figure


def _tiles(panel: Axes, images: Array, columns: int, white: float) -> None:
    padded = np.pad(np.nan_to_num(images[:, 0]).clip(0, white), ((0, 0), (1, 1), (1, 1)))
    rows = padded.reshape(-1, columns, *padded.shape[1:]).swapaxes(1, 2)
    panel.imshow(rows.reshape(len(rows) * padded.shape[1], -1), cmap="gray_r", vmin=0, vmax=white)
    panel.set(xticks=[], yticks=[])
    panel.spines[:].set_visible(False)


def plot_digit_study(studies: Sequence[DigitStudy]) -> Figure:
    """Held-out accuracy for each bound, and digits rebuilt from each network's features."""
    figure, (scores, pictures) = panels(2, size=(4.8, 3.2))
    labels = [f"c = {study.lipschitz}" if study.lipschitz else "unconstrained" for study in studies]
    for place, study in enumerate(studies):
        percent = 100 * np.array(study.accuracies)
        scores.plot(place + np.linspace(-0.1, 0.1, len(percent)), percent, "o", color=BLUE, alpha=0.6)
        scores.hlines(percent.mean(), place - 0.25, place + 0.25, color=ORANGE)
    scores.set_xticks(range(len(studies)), labels)
    scores.set(ylabel="held-out accuracy, %", title="Runs and their mean")
    rows = [studies[0].originals, *(study.reconstructions for study in studies)]
    _tiles(pictures, np.concatenate([row[:8] for row in rows]), 8, 1)
    pictures.set_yticks(4.5 + 10 * np.arange(len(rows)), ["input", *labels])
    pictures.tick_params(length=0)
    pictures.set_title("Rebuilt from the features")
    return figure


def plot_generation_study(study: GenerationStudy) -> Figure:
    """Real digits beside generated ones."""
    figure, (real, drawn) = panels(2, size=(4.4, 3))
    _tiles(real, study.originals, 10, 16)
    _tiles(drawn, study.samples, 10, 16)
    real.set_title("Held-out digits")
    drawn.set_title(f"Generated; {study.bits:.2f} bits per dimension")
    return figure
