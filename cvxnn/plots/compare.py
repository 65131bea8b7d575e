"""Excess against time: gradient descent beside the exact method."""

from typing import TYPE_CHECKING

import numpy as np
from matplotlib.figure import Figure

from cvxnn.plots.canvas import BLUE, GREY, ORANGE, RED, panels

if TYPE_CHECKING:
    from cvxnn.compare import Report

_FLOOR = 1e-9


def plot_reports(*reports: "Report") -> Figure:
    """A panel for each report: the best and the median run, and when the exact method had finished."""
    figure, axes = panels(len(reports), columns=2, size=(5.0, 3.7))
    for panel, report in zip(axes, reports, strict=True):
        excess = np.maximum(report.excess / report.scale, _FLOOR)
        least, low, median, high = np.quantile(excess, [0, 0.1, 0.5, 0.9], axis=1)
        seconds = np.maximum(report.seconds, 1e-6)
        panel.fill_between(seconds, low, high, color=ORANGE, alpha=0.2, lw=0, label="10% to 90% of runs")
        panel.plot(seconds, median, color=ORANGE, label="median run")
        panel.plot(seconds, least, color=RED, label="best run")
        panel.axvline(report.exact_seconds, color=BLUE, lw=2, label="exact method ends")
        panel.axhline(report.threshold, color=GREY, ls=":", lw=1, label="success")
        panel.set(xscale="log", yscale="log", xlabel="seconds", ylabel="relative excess")
        panel.set_title(
            f"{report.job[0].upper()}{report.job[1:]} ({report.exact.status}): "
            f"{report.success_rate:.0%} of {excess.shape[1]} runs succeed",
            fontsize=11,
        )
    figure.legend(
        *axes[0].get_legend_handles_labels(),
        loc="outside lower center",
        ncols=3 if len(reports) == 1 else 5,
        frameon=False,
        fontsize=9,
    )
    return figure
