"""The figures of `cvxnn reproduce`."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap, Normalize
from matplotlib.figure import Figure

from cvxnn._core.arrays import Array
from cvxnn.plots.canvas import BLUE, GREEN, GREY, ORANGE, RED, panels

if TYPE_CHECKING:
    from cvxnn.compare.reproductions.circles import Circles
    from cvxnn.compare.reproductions.decisions import Decisions
    from cvxnn.compare.reproductions.energy import Energy
    from cvxnn.compare.reproductions.quadratic import Quadratic
    from cvxnn.compare.reproductions.shapes import Sample

CONTOURS = (0.15, 0.30, 0.45, 0.60, 0.75)
_CLASSES = LinearSegmentedColormap.from_list("classes", ["#9CC7E4", "#FFFFFF", "#F8D58C"])


def _square(surface: Array, reach: float = 1.0) -> tuple[Array, Array, Array]:
    axis = np.linspace(-reach, reach, math.isqrt(len(surface)))
    return axis, axis, surface.reshape(len(axis), -1)


def _classes(panel: Axes, sample: Sample, surface: Array, title: str) -> None:
    panel.imshow(
        _square(surface)[2],
        _CLASSES,
        vmin=0,
        vmax=1,
        origin="lower",
        extent=(-1, 1, -1, 1),
        interpolation="bilinear",
    )
    panel.scatter(
        sample.points[:, 0],
        sample.points[:, 1],
        s=7,
        c=np.where(sample.labels, ORANGE, BLUE).tolist(),
        linewidths=0,
    )
    panel.set(title=title, xticks=[-1, 0, 1], yticks=[-1, 0, 1], xlim=(-1, 1), ylim=(-1, 1))
    panel.spines[:].set_visible(False)


def plot_quadratic(found: Quadratic) -> Figure:
    """The loss curves, and each fitted surface's contours over its error."""
    figure, (curves, *maps) = panels(1 + len(found.fits))
    for fitted, colour in zip(found.fits, (BLUE, GREEN, ORANGE, RED, "black"), strict=True):
        steps, losses = fitted.steps[1:], fitted.losses[1:]
        if len(steps) > 200:  # Adam's spikes would hide the other curves
            starts = np.unique(np.geomspace(1, len(steps), 150).astype(int))[:-1]
            curves.loglog(
                steps[starts],
                [np.median(part) for part in np.split(losses, starts)[1:]],
                color=colour,
                label=fitted.label,
            )
        else:
            curves.loglog(fitted.steps, fitted.losses, "o-", color=colour, label=fitted.label, markersize=3)
    curves.set(title="Training MSE (running median)", xlabel="steps")
    curves.legend(frameon=False, fontsize=8)
    scale = Normalize(-0.5, 0.5)
    for panel, fitted in zip(maps, found.fits, strict=True):
        image = panel.pcolormesh(
            *_square(fitted.surface - found.surface, 5), cmap="RdBu_r", norm=scale, shading="gouraud"
        )
        panel.clabel(
            panel.contour(*_square(fitted.surface, 5), [7, 28, 63, 112], colors="black", linewidths=0.7),
            fontsize=8,
        )
        panel.plot(2, 2, "k+")
        panel.set(title=f"{fitted.label}: f(2, 2) = {fitted.at_two:.2f}", aspect="equal")
    figure.colorbar(image, ax=maps[1::3], label="fitted − true", extend="both", shrink=0.7)
    return figure


def plot_circles(found: Circles) -> Figure:
    """Both networks' contours with where each descent ends, and the excess over the optimum against time."""
    figure, (*maps, race) = panels(3, size=(4.3, 4.5))
    titles = "Plain network:\ndescent depends on the start", "Convex network:\none optimum, with a proof"
    for panel, search, title in zip(maps, found.searches, titles, strict=True):
        _classes(panel, found.sample, search.surface, title)
        panel.clabel(
            panel.contour(*_square(search.surface), CONTOURS, colors="#333333", linewidths=0.7), fontsize=7
        )
        panel.scatter(
            search.descent.points[:, 0],
            search.descent.points[:, 1],
            s=42,
            c=RED,
            edgecolors="white",
            zorder=3,
            label=f"{len(search.descent.points)} descents end here",
        )
        (x, y), label = search.exact.x, f"{search.method}: {search.exact.status}"
        panel.scatter(x, y, s=700, marker="*", c=GREEN, edgecolors="white", zorder=2, label=label)
        panel.legend(
            loc="upper center",
            bbox_to_anchor=(0.5, -0.06),
            frameon=False,
            fontsize=9,
            ncols=2,
            columnspacing=0.5,
            handletextpad=0.3,
            markerscale=0.75,
        )

    convex, floor = found.searches[1], 1e-7  # descent runs in float32
    descent, exact = convex.descent, convex.exact
    excess = np.maximum(descent.values - exact.bound, floor)
    race.loglog(1e3 * descent.seconds, excess, color=RED, alpha=0.12, linewidth=0.8)
    race.plot(
        1e3 * descent.seconds, np.median(excess, axis=1), color=RED, label="gradient descents, in one batch"
    )
    label = f"LP: {1e3 * convex.exact_seconds:.1f} ms, gap {exact.gap:.0e}"
    race.scatter(1e3 * convex.exact_seconds, floor, s=330, marker="*", c=GREEN, label=label, zorder=3)
    race.set(
        title="Convex network:\ndistance from the proven bound", xlabel="milliseconds", ylim=(floor / 4, 100)
    )
    race.set_ylabel("excess (drawn down to 1e-7)")
    race.legend(frameon=False, fontsize=9, loc="upper right", markerscale=0.7)
    return figure


def plot_energy(found: Energy) -> Figure:
    """The label of least energy over the plane."""
    figure, axes = panels(len(found.classifiers), size=(3.3, 3.3))
    for panel, one in zip(axes, found.classifiers, strict=True):
        _classes(panel, one.sample, one.surface, f"{one.data}, {one.energy}: {one.accuracy:.1%}")
        if one.surface.min() < 0.5 < one.surface.max():
            panel.contour(*_square(one.surface), [0.5], colors="#333333", linewidths=0.7)
    return figure


def plot_decisions(found: Decisions) -> Figure:
    """Each forecast's error, and what its decisions cost."""
    figure, axes = panels(2, size=(4.2, 3.0))
    rows = found.rows()
    for panel, key, title in zip(
        axes,
        ("price RMSE", "mean regret"),
        ("Error of the price forecast", "Cost above perfect foresight"),
        strict=True,
    ):
        bars = panel.bar(
            [f"trained on\n{row['trained on']}" for row in rows],
            [row[key] for row in rows],
            color=[GREY, BLUE],
            width=0.55,
        )
        panel.bar_label(bars, fmt="%.3g")
        panel.set(title=title, ylabel=f"{key}, new days")
        panel.margins(y=0.12)
    return figure
