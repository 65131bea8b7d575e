"""Pictures of advice: the settings that it changes, what it saves, and what a limit costs."""

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from cvxnn.advice import Advice
from cvxnn.plots.canvas import BLUE, GREY, ORANGE, RED, panels, plain
from cvxnn.solve import TradeOff

_MOST_ROWS = 2000
_MOST_INPUTS = 8


def plot_advice(advice: Advice) -> Figure:
    """Each row's saving with its interval; then today's and the advised settings, for the inputs that move
    most."""
    rows = np.arange(len(advice.points))[:: -(-len(advice.points) // _MOST_ROWS)]
    moves = abs(advice.points - advice.current).mean(axis=0)
    ranges = np.ptp(np.vstack((advice.points, advice.current)), axis=0)
    inputs = np.sort(np.argsort(-moves / np.where(ranges > 0, ranges, 1), kind="stable")[:_MOST_INPUTS])
    figure, (saving, *others) = panels(1 + len(inputs), size=(4.2, 3.0))
    size = 4 if len(rows) < 200 else 1.5
    saving.vlines(rows + 1, advice.low[rows], advice.high[rows], color=BLUE, alpha=0.3, label="90% interval")
    saving.plot(rows + 1, advice.savings[rows], "o", color=BLUE, markersize=size, label="expected")
    saving.axhline(0, color=GREY, lw=1)
    saving.set(ylabel="saving")
    for panel, i in zip(others, inputs.tolist(), strict=True):
        for points, colour, label in ((advice.current, GREY, "today"), (advice.points, ORANGE, "advised")):
            panel.plot(rows + 1, points[rows, i], "o", color=colour, markersize=size, label=label)
        panel.set(ylabel=plain(advice.names[i]))
    for panel in (saving, *others):
        panel.set(xlabel="row")
        panel.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    for panel in (saving, others[0]):
        panel.legend(frameon=False, fontsize=8, ncols=2, loc="lower left", bbox_to_anchor=(0, 1))
    return figure


def plot_trade_off(curve: TradeOff, objective: str = "objective") -> Figure:
    """The best objective against the level of one limit."""
    figure, (panel,) = panels(1, size=(6.0, 3.6))
    panel.plot(curve.levels, curve.values, "o-", color=BLUE, markersize=4)
    panel.axvline(curve.level, color=RED, lw=1, label="the present limit")
    if (lost := np.isnan(curve.values)).any():
        where = curve.levels[lost], np.full(lost.sum(), 0.03)
        panel.plot(*where, "x", color=GREY, transform=panel.get_xaxis_transform(), label="no solution")
    panel.set(xlabel=f"limit on {plain(curve.name)}", ylabel=f"best {plain(objective)}")
    panel.legend(frameon=False, fontsize=9)
    return figure
