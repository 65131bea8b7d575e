"""Perspectives in the builder, and the standard form with integers, against plain evaluation."""

from dataclasses import replace
from itertools import product

import numpy as np
import pytest

from cvxnn.model import ContextPath, ConvexModel
from cvxnn.program.builder import ProgramBuilder, blank_instance
from cvxnn.program.evaluate import node_values
from cvxnn.solve.solvers.external.start import general_start
from cvxnn.solve.solvers.interface import Deadline


def free_network(rng, leak=0.0, context=0):
    model = ConvexModel.from_weights(
        [rng.normal(size=(width, 2)) for width in (5, 3, 1)],
        [rng.normal(size=shape) for shape in ((3, 5), (1, 3))],
        [2 * rng.normal(size=width) for width in (5, 3, 1)],
        curvature="free",
        leak=leak,
    )
    model, size = replace(model, input_center=rng.normal(size=2)), model.base_tuning.size
    if not context:
        return model
    path = ContextPath(np.zeros(1), np.ones(1), (0.3 * rng.normal(size=(size, 1)),), (np.zeros(size),))
    return replace(model, context_names=("c",), context_path=path)


@pytest.mark.parametrize("context", [0, 1])
def test_the_perspective_scales_the_network_and_is_zero_when_off(context):
    rng, builder = np.random.default_rng(context), ProgramBuilder()
    model, given = free_network(rng, 0.1, context), rng.normal(size=context)
    x = builder.add_variables("x", np.array([-3.0, -3, 0]), np.array([3.0, 3, 1]))
    outputs = builder.add_network("machine", model, x[:2], switch=x[2])
    multiples = builder.add_multiples("sides", x[2], np.ones(2))
    program = builder.build()
    tuning = program.usual_tuning.copy()
    tuning[builder.handles("sides").tuning] = 5, -7
    if context:
        tuning[builder.handles("machine").tuning] = model.tuning(given)
    for z in (0.0, 0.3, 1.0):
        u = rng.uniform(-3, 3, 2)
        values = node_values(program, tuning, np.r_[z * u, z])
        assert values[outputs] == pytest.approx(z * model.forward(u, given), abs=1e-12 * z)
        assert values[multiples].tolist() == [5 * z, -7 * z]


@pytest.mark.parametrize(("seed", "solver"), [*product(range(6), ["HIGHS"]), (0, "SCIPY"), (2, "SCIPY")])
def test_the_mixed_form_finds_the_least_value_on_a_grid(seed, solver):
    rng, builder, curvature = np.random.default_rng(seed), ProgramBuilder(), 0.3 * (seed % 2)
    model = free_network(rng, 0.2 * (seed % 3 == 2))
    x = builder.add_variables("x", np.array([-2.0, -1]), np.array([2.0, 1]), np.array([True, False]))
    builder.add_cost(builder.add_network("network", model, x), np.ones(1))
    if curvature:
        builder.add_squares("squares", x, np.eye(2), np.full(2, curvature))
    program = builder.build()
    point, _ = general_start(program, blank_instance(program), solver, 1e-7, Deadline(20))
    points = np.vstack((point, list(product(range(-2, 3), np.linspace(-1, 1, 2001)))))
    values = model.predict(points) + curvature * (points**2).sum(axis=1)
    assert point[0] == round(point[0]) and values[0] <= values.min() + 1e-5
