"""Offsets and far samples, where a tolerance taken from the largest number would hide the rest."""

import numpy as np
import pytest

from cvxnn import InputError, landscape
from cvxnn.landscape.cone.closed import fit_closed
from cvxnn.landscape.problem import Samples, unit_rows
from tests.landscape.brute_force import brute_force, teacher


@pytest.mark.parametrize("inputs", [1, 2])
@pytest.mark.parametrize("offset", [1e4, 1e6])
def test_an_offset_in_y_does_not_excuse_a_poor_fit(inputs, offset):
    X, y = teacher(7, inputs, 1, 0.3, 3)
    result = landscape.global_optimum(X, y + offset, 2, certificate=True)
    # A second neuron can stand in for an output bias.
    assert result.bound <= brute_force(X, y, 1, output_bias=True)
    assert result.status == result.certificate.check().status == "optimal"
    assert result.gap < 1e-4 * result.value


def test_a_line_through_offset_targets_is_not_global():
    X, y = teacher(20, 1, 2, 0.1, 3)
    slope, height = np.polyfit(X[:, 0], y + 1e6, 1)
    assert landscape.verify(X, y + 1e6, ([[slope], [0]], [height, -1], [1, 1])).verdict == "suboptimal"


@pytest.mark.parametrize("shape", [(30, 1, 2), (20, 2, 2), (30, 6, 1)])
def test_precise_data_has_a_close_bound(shape):
    result = landscape.global_optimum(*teacher(*shape, 1e-6, 4), shape[2])
    assert result.status == "optimal"
    assert result.gap < 1e-2 * result.value


@pytest.mark.parametrize("bias", [True, False])
@pytest.mark.parametrize("inputs", [1, 2, 6])
def test_a_far_sample_that_is_switched_off_changes_nothing(inputs, bias):
    rng = np.random.default_rng(inputs)
    X = rng.normal(size=(60, inputs))
    y = np.maximum(X.sum(axis=1), 0) + 0.3 * rng.normal(size=60)
    plain = landscape.global_optimum(X, y, bias=bias)
    result = landscape.global_optimum(np.vstack([X, np.full(inputs, -999999999)]), np.append(y, 0), bias=bias)
    assert result.status == "optimal"
    assert result.bound <= plain.value == pytest.approx(result.value, rel=1e-7)


@pytest.mark.parametrize("far", [-1e12, 1e20])
def test_a_sample_too_far_to_resolve_is_refused(far):
    with pytest.raises(InputError, match=r"X\[4, 0\] is .* missing value"):
        landscape.global_optimum([0, 1, 2, 3, far], [0, 0, 1, 2, 0])


def test_rounding_beside_zero_is_no_spread():
    X = np.sin(np.pi * np.array([0, 1, 2, 3, 4, 5, 0.5, 1.5]))
    assert landscape.count_cells(X) == 6


def test_a_network_below_the_bound_is_not_called_global():
    X, y = [0, 0.5, 1, 1 + 2.0**-40], [0, 0, 0, 5]
    found = landscape.verify(X, y, ([[2.0**40]], [-(2.0**40)], [4.0]))
    assert (found.value, found.verdict, found.bound) == (1, "undecided", 0)


@pytest.mark.parametrize("inputs", [1, 2])
def test_a_kink_between_far_samples_is_found(inputs):
    X, y = teacher(20, inputs, 1, 0.1, 0)[0], 0.1 * np.cos(np.arange(20))
    result = landscape.global_optimum(np.vstack([X, np.outer([2e8, 3e8, 4e8], [1] * inputs)]), [*y, 0, 1, 3])
    assert result.status == "optimal"
    assert result.value <= y @ y * (1 + 1e-7)


def test_levels_with_jitter_are_not_taken_for_far_samples():
    result = landscape.global_optimum([0, 1e-8, 2e-8, 3e-8, 1, 1 + 1e-8], [0, 0, 0, 0, 0, 5])
    assert result.bound == 0
    assert result.value < 1e-9


def test_weight_decay_keeps_its_gap_beside_an_offset():
    X, y = teacher(10, 1, 2, 0.3, 0)
    result = landscape.weight_decay_optimum(X, y + 1e5, 1e-3)
    assert (result.status == "optimal") == (result.gap < 1e-6 * result.value)


@pytest.mark.parametrize("seed", range(20))
def test_weights_do_not_run_away_along_a_direction_that_no_sample_sees(seed):
    """Two neurons of opposite sign differ on two samples, so both can grow along the line through those."""
    rng = np.random.default_rng(seed)
    rows, y = np.column_stack([rng.normal(size=(12, 2)), np.ones(12)]), rng.normal(size=12)
    rows[1, :2] = 1e-3 * rng.normal(size=2) - rows[0, :2]  # a small pivot magnifies the rounding
    pattern = np.tile((rows @ np.cross(rows[0], rows[1]) > 0)[:, None], 2)
    pattern[:2], signs = [True, False], np.array([1.0, -1.0])
    fit = fit_closed(Samples(rows, unit_rows(rows), y, np.ones(12), 1e-10), pattern, signs, False)
    outputs = np.maximum(rows @ fit.theta.reshape(2, 3).T, 0) @ signs
    assert fit.bound == pytest.approx(np.sum((outputs - y) ** 2), rel=1e-7)
