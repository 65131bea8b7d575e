import copy
import sys

import numpy as np
import pytest
import torch

import cvxnn
from cvxnn.nn import ICNN, PICNN, Argmin, UnsolvedItemsError
from tests.reference.random_problems import random_weights


def picnn(seed, inputs=3, outputs=1, **options):
    generator = torch.Generator().manual_seed(seed)
    network = PICNN(inputs, 2, (8, 8), outputs, context_hidden=(4,), generator=generator, **options).double()
    for parameter in network.parameters():
        parameter.data += 0.2 * torch.randn(parameter.shape, generator=generator)
    return network


def batch(seed, inputs=3, count=6):
    rng = np.random.default_rng(seed)
    shape = (count, inputs)
    tables = (
        rng.normal(size=(count, 2)),
        rng.normal(size=shape) / 2,
        *rng.uniform(0.4, 1.5, (2, *shape)) * [[[-1]], [[1]]],
    )
    return [torch.tensor(table, requires_grad=True) for table in tables]


def capped(seed):
    network = picnn(seed, outputs=2)
    cap = network(torch.zeros(3).double(), batch(seed)[0])[:, 1].max().item() + 0.05
    return network, {"objective": "y1", "limits": cvxnn.Limit("y2", at_most=cap), "linear": 4}


CASES = {
    "default": lambda seed: (picnn(seed), {}),
    "linear program": lambda seed: (picnn(seed), {"quadratic_cost": 0}),
    "leaky, full matrix": lambda seed: (picnn(seed, leak=0.1), {"quadratic_cost": np.eye(3) / 3 + 0.1}),
    "concave": lambda seed: (picnn(seed, curvature="concave"), {"maximize": True}),
    "rows": lambda seed: (
        picnn(seed),
        {"equalities": ([[1, 1, 1]], [0.2]), "limits": cvxnn.Limit({"x1": 1, "c1": 0.1}, at_most=0.1)},
    ),
    "limit on an output": capped,
    "frozen model": lambda seed: (picnn(seed).freeze(), {}),
    "many inputs": lambda seed: (picnn(seed, inputs=24), {"quadratic_cost": 0.2}),
}


def setting(case, seed, **more):
    network, options = CASES[case](seed)
    steep = options.pop("linear", 1)
    layer = Argmin(network, (-1, 1), **options, **more)
    tables = batch(seed, len(layer.center))
    weights = torch.tensor(np.random.default_rng(seed).normal(size=tables[1].shape))

    def loss():
        return (layer(tables[0], steep * tables[1], tables[2:]) * weights).sum()

    return loss, [*tables, *layer.parameters()]


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("case", CASES)
def test_gradients_match_finite_differences(case, seed):
    loss, leaves = setting(case, seed)
    gradients = torch.autograd.grad(loss(), leaves, materialize_grads=True)
    assert sum(bool(gradient.abs().max() > 1e-3) for gradient in gradients) > 5
    rng, step = np.random.default_rng(seed), 1e-5
    for leaf, gradient in zip(leaves, gradients, strict=True):
        direction, start = torch.tensor(rng.normal(size=leaf.shape)), leaf.data
        direction /= direction.norm()
        with torch.no_grad():
            ends = []
            for sign in (1, -1):
                leaf.data = start + sign * step * direction
                ends.append(loss().item())
        leaf.data = start
        assert (gradient * direction).sum().item() == pytest.approx((ends[0] - ends[1]) / 2 / step, abs=1e-4)


@pytest.mark.filterwarnings("ignore:__array__ implementation:DeprecationWarning:cvxpylayers")
@pytest.mark.parametrize("case", ["default", "concave", "rows", "limit on an output", "leaky, full matrix"])
def test_gradients_match_cvxpylayers(case):
    pytest.importorskip("cvxpylayers.torch")
    found = []
    for backend in ("native", "cvxpylayers"):
        loss, leaves = setting(case, 0, backend=backend)
        found.append(torch.autograd.grad(loss(), leaves, materialize_grads=True))
    for ours, theirs in zip(*found, strict=True):
        torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("level", [300.0, 1e4])
def test_a_limit_holds_the_gradient_of_a_float32_network(level):
    single = picnn(0, outputs=2).freeze().to_torch().float()
    single.biases[-1].data += level
    context, cost = (table.detach().float().requires_grad_() for table in batch(0, count=32)[:2])
    cap = single(torch.zeros(3), context)[:, 1].max().item() + 0.05
    options = {"objective": "y1", "limits": cvxnn.Limit("y2", at_most=cap), "quadratic_cost": 1}
    found = []
    for network in (single, copy.deepcopy(single).double()):
        x = Argmin(network, (-3, 3), **options)(context, 20 * cost)
        found.append(torch.autograd.grad(x.sum(), [context, cost]))
    assert (network(x, context)[:, 1] > cap - 1e-7).sum() > 5
    torch.testing.assert_close(*found, atol=1e-4, rtol=1e-4)


def test_each_item_is_the_optimum_of_its_own_problem_by_another_solver():
    network, (context, cost, lower, upper) = picnn(0), batch(0)
    x = Argmin(network, (-1, 1), quadratic_cost=0.3)(context, cost, (lower, upper))
    for k, point in enumerate(x.detach()):
        box = lower[k].tolist(), upper[k].tolist()
        options = {"context": context[k], "linear_cost": cost[k], "quadratic_cost": 0.3, "solver": "CLARABEL"}
        np.testing.assert_allclose(point, cvxnn.minimize(network.freeze(), box, **options).x, atol=1e-6)


def test_the_default_bowl_follows_the_box_and_gives_the_cost_a_gradient():
    flat = cvxnn.ConvexModel.from_max_affine([[0, 0]], [0])
    cost = torch.zeros(2, requires_grad=True)
    x = Argmin(flat, ([290, 0], [310, 1e-3]))(linear_cost=cost)
    x.sum().backward()
    np.testing.assert_allclose(x.detach(), [[300, 5e-4]])
    np.testing.assert_allclose(cost.grad, [-1000, -2.5e-6], rtol=1e-6)


def test_shared_rows_and_numbers_collect_the_gradients_of_the_batch():
    model = cvxnn.ConvexModel.from_weights(*random_weights(np.random.default_rng(0), 2, (8,)))
    top = torch.tensor(0.5, requires_grad=True)
    Argmin(model, (-1, 1))(linear_cost=np.full((3, 2), -100), bounds=(-1, top)).sum().backward()
    assert top.grad.item() == pytest.approx(6)


def test_a_float32_network_trains_towards_a_target():
    network = ICNN(2, (16,), generator=torch.Generator().manual_seed(0))
    layer, target = Argmin(network, (-2, 2), quadratic_cost=0.5), torch.tensor([0.7, -0.4])
    cvxnn.nn.train(layer, lambda _: (layer() - target).square().sum(), 1, steps=250)
    assert layer().dtype == torch.float32
    torch.testing.assert_close(layer()[0], target, atol=0.02, rtol=0)


@pytest.mark.parametrize("backend", ["native", "cvxpylayers"])
def test_an_infeasible_problem_raises(backend):
    if backend == "cvxpylayers":
        pytest.importorskip("cvxpylayers.torch")
    layer = Argmin(ICNN(2, (4,)), (0, 1), equalities=([[1, 1]], [3]), backend=backend)
    with pytest.raises(UnsolvedItemsError, match=r"Item 0 is infeasible.*x1 \+ x2 >= 3"):
        layer()
    with pytest.raises(cvxnn.NoSolutionError, match=r"2 of 4 items, at index 1, 3\. .*x1 <= 1\.25") as caught:
        layer(bounds=(0, np.array([[2, 2], [1.25, 1], [3, 0], [1, 1]])))
    assert caught.value.indices == (1, 3)
    with pytest.raises(UnsolvedItemsError, match=r"index 1\. .*lower bound"):
        layer(bounds=(np.array([[0, 0], [3, 0]]), 2))


def test_bad_arguments_are_named(monkeypatch):
    layer = Argmin(picnn(0), (-1, 1))
    assert layer(torch.zeros(0, 2)).shape == (0, 3)
    monkeypatch.setitem(sys.modules, "cvxpylayers.torch", None)
    for call, words in [
        (lambda: layer(), "needs a context"),
        (lambda: layer(torch.zeros(4, 2), torch.zeros(3, 3)), "rows"),
        (lambda: layer(torch.zeros(2), torch.full((2, 3), torch.nan)), "linear_cost holds nan at row 0"),
        (lambda: Argmin(torch.nn.Linear(2, 1), (0, 1)), "from_torch"),
        (lambda: Argmin(ICNN(2)), "need bounds"),
        (lambda: Argmin(ICNN(2), (0, 1), maximize=True), "Cannot maximise"),
        (lambda: Argmin(ICNN(2), (0, 1), backend="cvxpylayers"), "backend='native'"),
    ]:
        with pytest.raises(cvxnn.InputError, match=words):
            call()
