import copy
import math

import pytest
import torch

from cvxnn import InputError
from cvxnn.invertible import InvertibleResNet, ResidualBlock
from cvxnn.invertible.activations import ACTIVATIONS
from cvxnn.invertible.determinants import log_determinants


def gradient(loss, inputs):
    parts = torch.autograd.grad(loss, inputs, materialize_grads=True)
    return torch.cat([part.flatten() for part in parts])


def shrinking_block(size, c):
    """A block that is `(1 − c²) x` near the origin: the worst case for the series."""
    block = ResidualBlock(size, size, c).double().requires_grad_(False)
    for layer, sign in zip(block.layers, (2, -2), strict=True):
        layer.raw_weight.copy_(sign * torch.eye(size))
        layer.bias.zero_()
    return block


@pytest.mark.parametrize(
    ("dim", "blocks", "hidden", "activation"),
    [
        *[(3, 2, (7, 5), name) for name in ACTIVATIONS],
        (1, 2, (6,), "sine"),
        (2, 2, (6,), "sine"),
        (9, 2, (6, 5, 4), "sine"),
        (6, 1, (300, 300), "sine"),
        ((1, 2, 4), (1, 1), (3, 4), "sine"),
    ],
)
@pytest.mark.parametrize(("rows", "training"), [(5, True), (45, False)])
def test_exact_values_and_gradients(rough, autograd_log_det, dim, blocks, hidden, activation, rows, training):
    flow = rough(dim, blocks, hidden, activation=activation).train(training)
    x = torch.randn(rows, *flow.shape, dtype=torch.float64, requires_grad=True)
    weights, inputs = torch.randn(rows, dtype=torch.float64), [x, *flow.parameters()]
    value = flow.log_prob(x)
    expected = autograd_log_det(flow, x) + torch.distributions.Normal(0, torch.ones(()).double()).log_prob(
        flow(x)
    ).flatten(1).sum(1)
    torch.testing.assert_close(value, expected, atol=1e-11, rtol=0)
    torch.testing.assert_close(gradient(value @ weights, inputs), gradient(expected @ weights, inputs))


def test_float32_kernels_match_float64(rough):
    flow, x = rough(8), torch.randn(70, 8)
    expected = flow.log_prob(x), gradient(flow.log_prob(x).mean(), list(flow.parameters()))
    flow.float()
    found = flow.log_prob(x), gradient(flow.log_prob(x).mean(), list(flow.parameters()))
    torch.testing.assert_close(found, expected, check_dtype=False, atol=1e-5, rtol=1e-5)


@pytest.mark.parametrize("size", [1, 2, 5, 40])
def test_elimination_without_pivoting_near_the_limit(size):
    jacobians = 0.999 * torch.linalg.qr(torch.randn(70, size, size, dtype=torch.float64)).Q
    expected = torch.logdet(torch.eye(size) + jacobians)
    torch.testing.assert_close(log_determinants(jacobians.permute(1, 2, 0)), expected, atol=1e-9, rtol=0)


def test_torch_func_transforms(rough):
    flow, x = rough(3).float(), torch.randn(40, 3, requires_grad=True)
    jacobians = torch.func.vmap(torch.func.jacrev(flow))(x)
    torch.testing.assert_close(jacobians.logdet(), copy.deepcopy(flow).forward_with_log_det(x)[1].value)
    scores = torch.func.vmap(torch.func.grad(flow.log_prob))(x)
    torch.testing.assert_close(scores.flatten(), gradient(flow.log_prob(x).sum(), [x]))


def test_exact_second_derivatives(rough):
    flow, x = rough(2, 1, (4,)), torch.randn(32, 2, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradgradcheck(flow.log_prob, x, fast_mode=True)
    with pytest.raises(InputError, match="first derivatives only"):
        torch.autograd.grad(flow.log_prob(x, method="unbiased").sum(), x, create_graph=True)


ESTIMATED = [(4, (6,)), (4, (6, 5)), (4, (5, 5, 5)), ((1, 2, 2), (3,))]


@pytest.mark.parametrize(("dim", "hidden"), ESTIMATED)
def test_unbiased_mean_is_within_its_standard_error(rough, autograd_log_det, dim, hidden):
    flow = rough(dim, 1, hidden, 0.95).requires_grad_(False)
    x = torch.randn(30, *flow.shape, dtype=torch.float64)
    estimate = flow.forward_with_log_det(x, method="unbiased", terms=1, probes=150)[1]
    scores = (estimate.value - autograd_log_det(flow, x)) / estimate.standard_error
    assert scores.abs().max() < 4
    assert 0.5 < scores.square().mean().sqrt() < 1.5
    assert estimate.bias_bound == 0


@pytest.mark.parametrize(("dim", "hidden"), ESTIMATED)
@pytest.mark.parametrize(("method", "terms", "training"), [("unbiased", 1, True), ("series", 12, False)])
def test_estimated_gradients_with_uneven_weights(
    rough, autograd_log_det, dim, hidden, method, terms, training
):
    flow = rough(dim, 1, hidden).train(training)
    x = torch.randn(3, *flow.shape, dtype=torch.float64, requires_grad=True)
    weights, inputs = torch.tensor([2.0, 0.0, -0.7]).double(), [x, *flow.parameters()]
    expected = gradient(autograd_log_det(flow, x) @ weights, inputs)
    draws = []
    for _ in range(25):
        value = flow.forward_with_log_det(x.expand(60, *x.shape), method=method, terms=terms, probes=1)[
            1
        ].value
        draws.append(gradient(value.mean(0) @ weights, inputs))
    spread, mean = torch.std_mean(torch.stack(draws), 0)
    assert ((mean - expected).abs() <= 5 * spread / 5 + 1e-7).all()
    assert (mean - expected).norm() < 0.05 * expected.norm()


def test_series_bias_bound_is_attained_and_the_roulette_removes_it():
    block, x = shrinking_block(3, math.sqrt(0.9)), torch.zeros(1, 3)
    truth = 3 * math.log(0.1)
    series = block.forward_with_log_det(x, method="series", terms=10)[1]
    assert float(series.value) - truth == pytest.approx(series.bias_bound)
    assert series.bias_bound / 3 == pytest.approx(0.18, abs=0.005)
    # Signs make each trace exact here, so the spread is the roulette's alone, and has a closed form.
    estimate = block.forward_with_log_det(x, method="unbiased", terms=4, probes=1500)[1]
    assert abs(estimate.value - truth) < 3 * estimate.standard_error
    tails = 3 * 0.9**4 * torch.cat([torch.zeros(1), (1 / torch.arange(5, 500)).cumsum(0)])
    chances = 0.1 * 0.9 ** torch.arange(len(tails))
    variance = chances @ tails**2 - (chances @ tails) ** 2
    assert float(estimate.standard_error) == pytest.approx(math.sqrt(variance / 1500), rel=0.1)


def test_density_integrates_to_one_and_samples_follow_it(rough):
    flow = rough(2, 4).requires_grad_(False)
    axis = torch.linspace(-14, 14, 281, dtype=torch.float64)
    grid = torch.cartesian_prod(axis, axis)
    mass = flow.log_prob(grid).exp() * 0.1**2
    assert float(mass.sum()) == pytest.approx(1, abs=1e-6)
    samples = flow.sample(20_000)
    assert ((samples.mean(0) - mass @ grid).abs() < 4 * samples.std(0) / math.sqrt(20_000)).all()
    torch.testing.assert_close(samples.square().mean(0), mass @ grid.square(), rtol=0.04, atol=0)


@pytest.mark.parametrize(
    ("dim", "rows", "method"), [(32, 1100, "exact"), (64, 10, "exact"), (64, 200, "unbiased")]
)
def test_automatic_choice(dim, rows, method):
    estimate = InvertibleResNet(dim, 1, 4).estimate_log_prob(torch.randn(rows, dim))
    assert estimate.method == method
    assert bool(estimate.standard_error.any()) == (method == "unbiased")


def test_a_generator_repeats_estimates(rough):
    flow, x = rough(4), torch.randn(5, 4)
    a, b, c = (
        flow.log_prob(x, method="unbiased", generator=torch.Generator().manual_seed(s)) for s in (1, 1, 2)
    )
    assert torch.equal(a, b)
    assert not torch.equal(a, c)


@pytest.mark.parametrize("method", ["series", "unbiased"])
@pytest.mark.parametrize("dim", [6, (1, 4, 4)])
def test_autograd_keeps_nothing_for_further_terms(rough, method, dim):
    flow = rough(dim)

    def saved(terms):
        sizes = []
        with torch.autograd.graph.saved_tensors_hooks(lambda t: sizes.append(t.numel()) or t, lambda t: t):
            flow.log_prob(torch.randn(20, *flow.shape), method=method, terms=terms)
        return sum(sizes)

    assert saved(2) == saved(40) > 0
