"""The pictures of a comparison and of a sweep show the figures that they were given."""

import numpy as np
import pytest

from cvxnn import cluster
from cvxnn.plots.canvas import save_figure
from cvxnn.plots.cluster import plot_convergence, plot_sweep

X = np.random.default_rng(0).normal(size=(60, 2)) + np.repeat([[0, 0], [6, 0]], 30, axis=0)


def test_convergence_has_a_line_for_each_method(tmp_path):
    comparison = cluster.compare(X, 2, steps=20, random_state=0)
    figure = plot_convergence(comparison)
    lines = {line.get_label(): line for line in figure.axes[0].lines}
    seconds, objectives = comparison.runs["gradient"].trace.T
    lowest = min(run.objective for run in comparison.runs.values())
    assert len(lines) == len(comparison.runs)
    np.testing.assert_array_equal(lines["gradient (softmax)"].get_xdata(), seconds)
    np.testing.assert_allclose(lines["gradient (softmax)"].get_ydata(), objectives / lowest - 1, atol=1e-5)
    save_figure(figure, tmp_path / "drawn.png")


@pytest.mark.parametrize(("least", "scale"), [(0, "symlog"), (0.1, "log")])
def test_a_sweep_shows_the_centres_merge(least, scale, tmp_path):
    sweep = cluster.sweep_gamma(X, 2, [least, 1, 1e4], random_state=0)
    figure = plot_sweep(sweep)
    memberships, centers = figure.axes
    assert memberships.lines[0].get_ydata()[[0, -1]] == pytest.approx([1, 0.5], abs=0.02)
    apart = abs(centers.lines[0].get_ydata() - centers.lines[1].get_ydata())
    assert apart[[0, -1]] == pytest.approx([np.linalg.norm(X[:30].mean(0) - X[30:].mean(0)), 0], abs=0.05)
    assert memberships.get_xscale() == centers.get_xscale() == scale
    save_figure(figure, tmp_path / "drawn.png")
