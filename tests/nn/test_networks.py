import copy

import numpy as np
import pytest
import torch

import cvxnn
from cvxnn.nn import ICNN, PICNN, Scaling


def random_network(seed):
    """A float64 network of random form with arbitrary parameters, and its monotone directions."""
    random = np.random.default_rng(seed)
    inputs, outputs = random.integers(1, 5), random.integers(1, 4)
    hidden = random.integers(2, 7, size=random.integers(0, 4))
    directions = random.integers(-1, 2, size=inputs) * (seed % 3 > 0)
    settings = {
        "curvature": random.choice(["convex", "concave"], outputs),
        "leak": random.choice([0, 0.3]),
        "monotone": {i: "increasing" if up > 0 else "decreasing" for i, up in enumerate(directions) if up},
        "generator": torch.Generator().manual_seed(seed),
    }
    if seed % 2:
        context_hidden = random.integers(1, 6, size=random.integers(0, 4))
        network = PICNN(inputs, 2, hidden, outputs, context_hidden=context_hidden, **settings).double()
    else:
        network = ICNN(inputs, hidden, outputs, **settings).double()
    for parameter in network.parameters():
        parameter.data = torch.tensor(random.normal(size=parameter.shape))
    return network, directions


def random_rows(network, seed, rows=200):
    random = np.random.default_rng(seed)
    context = torch.tensor(2 * random.normal(size=(rows, 2))) if network.n_context else None
    return torch.tensor(3 * random.normal(size=(rows, network.n_inputs))), context


@torch.no_grad()
def assert_shape_holds(network, directions):
    (a, context), (b, _) = random_rows(network, 0), random_rows(network, 1)
    signs = torch.tensor([1 if word == "convex" else -1 for word in network.curvature])
    at_a = network(a, context)
    rounding = 1e-12 * (1 + at_a.abs().max())
    chord = (at_a + network(b, context)) / 2
    assert (signs * (chord - network((a + b) / 2, context)) >= -rounding).all()
    assert (network(a + b.abs() * torch.tensor(directions), context) - at_a >= -rounding).all()


@pytest.mark.parametrize("seed", range(40))
def test_any_parameters_give_the_promised_shape(seed):
    assert_shape_holds(*random_network(seed))


@pytest.mark.parametrize("seed", range(40))
def test_frozen_model_equals_module(seed):
    network, _ = random_network(seed)
    inputs, context = random_rows(network, seed)
    model = network.freeze()
    close = {"rtol": 1e-11, "atol": 1e-11}
    predicted = model.predict(inputs, context).reshape(len(inputs), -1)
    np.testing.assert_allclose(predicted, network(inputs, context).detach(), **close)
    tuning = model.tuning(None if context is None else context.numpy())
    np.testing.assert_allclose(tuning, network.tuning(context).detach(), **close)
    A, W = network.weights()
    for live, frozen in zip(A + W, model.input_weights + model.hidden_weights, strict=True):
        assert live.requires_grad
        np.testing.assert_array_equal(live.detach(), frozen)


@pytest.mark.parametrize("seed", range(12))
def test_freezing_undoes_scalings(seed, tmp_path):
    network, _ = random_network(seed)
    random = np.random.default_rng(seed)
    inputs, context, outputs = (
        Scaling(1e3 * random.normal(size=n), 10 ** random.uniform(-2, 6, n) * (random.random(n) > 0.3))
        for n in (network.n_inputs, network.n_context, network.n_outputs)
    )
    network.freeze(input_scaling=inputs, context_scaling=context, output_scaling=outputs).save(tmp_path / "m")
    X, C = (s.center + (1 + s.spread) * random.normal(size=(50, len(s.center))) for s in (inputs, context))
    standard = network(torch.tensor(inputs(X)), torch.tensor(context(C)) if network.n_context else None)
    expected = standard.detach().numpy() * outputs.spread + outputs.center
    np.testing.assert_allclose(cvxnn.load(tmp_path / "m").predict(X, C).reshape(50, -1), expected, rtol=1e-9)


@pytest.mark.parametrize(("name", "rate"), [("SGD", 1e-3), ("AdamW", 2.0), ("RMSprop", 0.5), ("LBFGS", 0.01)])
def test_shape_holds_after_every_step_towards_the_wrong_curvature(name, rate):
    settings = {"curvature": ["convex", "concave"], "monotone": {1: "decreasing"}}
    network = PICNN(2, 2, (6, 6), 2, generator=torch.Generator().manual_seed(0), **settings).double()
    inputs, context = random_rows(network, 2, rows=50)
    targets = inputs.square().sum(dim=1, keepdim=True) * torch.tensor([-1, 1]) + 5 * inputs[:, 1:]
    optimizer = getattr(torch.optim, name)(network.parameters(), lr=rate)
    before = network.freeze().fingerprint

    def closure():
        optimizer.zero_grad()
        loss = (network(inputs, context) - targets).square().mean()
        loss.backward()
        return loss

    for _ in range(4):
        optimizer.step(closure)
        assert_shape_holds(network, [0, -1])
    assert network.freeze().fingerprint != before


def test_gradients_match_finite_differences():
    network, _ = random_network(7)
    rows = random_rows(network, 0, rows=3)
    names, values = zip(*network.named_parameters(), strict=True)

    def outputs(*values):
        return torch.func.functional_call(network, dict(zip(names, values, strict=True)), rows)

    assert torch.autograd.gradcheck(outputs, values, fast_mode=True)


def test_leading_dimensions_broadcast():
    network, _ = random_network(1)
    inputs, context = random_rows(network, 0, rows=6)
    grid = network(inputs[:, None], context[:4])
    assert grid.shape == (6, 4, network.n_outputs)
    torch.testing.assert_close(grid[5, 2], network(inputs[5], context[2]))
    torch.testing.assert_close(grid[:, 2], network(inputs, context[2]))
    assert network(inputs[:0], context[:0]).shape == (0, network.n_outputs)


def test_state_dict_and_copies_carry_everything():
    first, second = (PICNN(2, 2, (4,), generator=torch.Generator().manual_seed(seed)) for seed in (0, 1))
    second.load_state_dict(first.state_dict())
    first.context_network.weights[-1].data += 1
    second.context_network.weights[-1].data += 1
    assert copy.deepcopy(second).freeze().fingerprint == first.freeze().fingerprint


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: ICNN(0), "inputs must be"),
        (lambda: ICNN(2, 64), r"such as \(64, 64\)"),
        (lambda: ICNN(2, (8192, 8192)), "limit is 20,000,000"),
        (lambda: ICNN(2, leak=-0.1), "leak"),
        (lambda: ICNN(2, curvature="auto"), "'convex', 'concave'"),
        (lambda: ICNN(2, (1,), 2, curvature=["convex", "concave"], monotone={0: "increasing"}), "2 units"),
        (lambda: ICNN(2)(torch.zeros(3)), r"inputs of shape \(..., 2\)"),
        (lambda: ICNN(2)(torch.zeros(2), torch.zeros(1)), "no context"),
        (lambda: PICNN(2, 3)(torch.zeros(2)), r"context of shape \(..., 3\)"),
        (lambda: ICNN(2).freeze(input_names=["a"]), "2 names"),
        (lambda: ICNN(2).freeze(input_scaling=Scaling(np.zeros(2), -np.ones(2))), "non-negative"),
    ],
)
def test_misuse_is_explained(build, message):
    with pytest.raises(cvxnn.InputError, match=message):
        build()
