import copy

import numpy as np
import pytest
import torch

from cvxnn import InputError, NoSolutionError
from cvxnn.invertible import ActNorm, InvertibleResNet, ResidualBlock, Squeeze, bijection, load
from cvxnn.invertible.activations import ACTIVATIONS
from cvxnn.invertible.fixed_point import solve_fixed_point

SHAPES = [(1, 4), (2, 8), (8, 8), (64, 4), ((2, 4, 4), (1, 2))]


@pytest.mark.parametrize(("dim", "blocks"), SHAPES)
@pytest.mark.parametrize(("dtype", "limit"), [(torch.float32, 1e-5), (torch.float64, 1e-10)])
def test_round_trip_also_after_loading(rough, dim, blocks, dtype, limit, tmp_path):
    flow = rough(dim, blocks, lipschitz=0.97).to(dtype).requires_grad_(False)
    x = torch.randn(100, *flow.shape, dtype=dtype)
    z = flow(x)
    flow.save(tmp_path / "flow")
    loaded = load(tmp_path / "flow")
    assert torch.equal(loaded(x), z)
    for network in (flow, loaded):
        assert (network.inverse(z) - x).abs().max() <= limit
        assert (network(network.inverse(z)) - z).abs().max() <= limit


@pytest.mark.parametrize("activation", ACTIVATIONS)
@pytest.mark.parametrize(("dim", "blocks"), [(3, 4), ((1, 4, 4), (1, 1))])
def test_error_bound_covers_the_true_error(rough, activation, dim, blocks):
    single = rough(dim, blocks, activation=activation).float().requires_grad_(False)
    double = copy.deepcopy(single).double()
    x = torch.randn(50, *single.shape, dtype=torch.float64)
    z = double(x)
    for flow, tolerance in [(single, None), (double, None), (double, 1e-2), (double, 1e-6)]:
        found = flow.solve_inverse(z, tolerance=tolerance)
        assert ((found.x - x).flatten(1).norm(dim=1) <= found.bound).all()
        assert found.bound.max() <= (tolerance or 0.1)
        torch.testing.assert_close(found.residual, (flow(found.x) - z.to(found.x)).flatten(1).norm(dim=1))
    assert double.solve_inverse(z, tolerance=1e-2).iterations < double.solve_inverse(z).iterations


@pytest.mark.parametrize("activation", ["softplus", "elu", "relu", "lipswish"])
@pytest.mark.parametrize("hidden", [(1,), (1, 1), (1, 1, 1)])
def test_error_bound_holds_where_the_branch_nearly_cancels_its_input(activation, hidden):
    """Far out, g(x) is nearly −L·x: its rounding is that of x, which is many times the size of z."""
    single = InvertibleResNet(1, 1, hidden, 0.97, activation).requires_grad_(False)
    for layer in single.layers[1].layers:
        layer.raw_weight.fill_(3)
    layer.raw_weight.neg_()
    x = torch.logspace(-2, 4, 200, dtype=torch.float64)[:, None]
    found = single.solve_inverse(copy.deepcopy(single).double()(x))
    assert ((found.x - x).abs()[:, 0] <= found.bound).all()


def test_blocks_at_their_worst_case():
    # Each block is x − 0.99 sin(0.99 x), whose slope at 0 is 0.02.
    flow = InvertibleResNet(1, 2, 1, 0.99).double().requires_grad_(False)
    for block in flow.layers[1::2]:
        block.log_gains[0].zero_()
        for layer, sign in zip(block.layers, (5, -5), strict=True):
            layer.raw_weight.fill_(sign)
            layer.bias.zero_()
    x = torch.linspace(-4, 4, 401, dtype=torch.float64)[:, None]
    once = x - 0.99 * (0.99 * x).sin()
    torch.testing.assert_close(flow(x), once - 0.99 * (0.99 * once).sin())
    for tolerance in (1e-1, 1e-4, 1e-9):
        found = flow.solve_inverse(flow(x), tolerance=tolerance)
        assert ((found.x - x).abs()[:, 0] <= found.bound).all()
        assert found.iterations < 60


@pytest.mark.parametrize("seed", range(10))
def test_acceleration_is_never_worse_than_half_speed(seed):
    random = np.random.default_rng(seed)
    rotation = np.linalg.qr(random.normal(size=(6, 6)))[0]
    y = random.normal(size=(40, 6))

    def branch(x, _):
        return 0.95 * np.abs(x) @ rotation

    found = solve_fixed_point(branch, y, 0.95, np.full(40, 1e-10), 10_000)
    assert np.abs(found.x + branch(found.x, None) - y).max() <= 1e-10
    assert found.evaluations <= 2 * np.log(1e-10 / np.linalg.norm(y, axis=1).max()) / np.log(0.95) + 2


@pytest.mark.parametrize(("dim", "blocks"), [(3, 2), ((1, 2, 4), (1, 1))])
def test_implicit_gradient_matches_finite_differences(rough, dim, blocks):
    flow = rough(dim, blocks)
    z = torch.randn(5, *flow.output_shape, dtype=torch.float64, requires_grad=True)
    weights = torch.randn(5, *flow.shape, dtype=torch.float64)
    weights[0], weights[1] = 0, weights[1] * 1e-20
    inputs = [z, *flow.parameters()]
    gradients = torch.autograd.grad((flow.inverse(z) * weights).sum(), inputs)
    nudges = [torch.randn_like(value) for value in inputs]
    ends = []
    with torch.no_grad():
        for size in (1e-5, -2e-5):
            for value, nudge in zip(inputs, nudges, strict=True):
                value += size * nudge
            ends.append(float((flow.inverse(z, tolerance=1e-11) * weights).sum()))
    slope = sum(float((gradient * nudge).sum()) for gradient, nudge in zip(gradients, nudges, strict=True))
    assert slope == pytest.approx((ends[0] - ends[1]) / 2e-5, rel=1e-5)


def test_failures_raise(rough):
    flow, z = rough(4), torch.randn(6, 4, requires_grad=True)
    with pytest.raises(NoSolutionError, match=r"did not converge.*max_iterations"):
        flow.inverse(z, max_iterations=2)
    with pytest.raises(NoSolutionError, match=r"error bound.*\.double\(\)"):
        flow.float().inverse(z, tolerance=1e-9)
    with pytest.raises(InputError, match="not finite"):
        flow.inverse(z / 0)
    with pytest.raises(InputError, match=r"shape \(n, 4\)"):
        flow.inverse(z[:, :3])
    with pytest.raises(InputError, match="first derivatives only"):
        torch.autograd.grad(flow.inverse(z).sum(), z, create_graph=True)
    with pytest.raises(InputError, match="autocast"), torch.autocast("cpu"):
        flow(z)
    for method in ("inverse", "log_prob"):
        with pytest.raises(InputError, match="unconstrained"):
            getattr(InvertibleResNet(4, lipschitz=None), method)(z)


@pytest.mark.parametrize("scale", [1e-12, 1e4, 1e12])
def test_far_from_unit_scale(rough, scale):
    flow, x = rough(3).float(), scale * torch.randn(50, 3)
    assert (flow.inverse(flow(x)) - x).abs().max() <= 1e-5 * max(scale, 1)


def test_batch_shapes_and_chunks(rough, monkeypatch):
    flow, x = rough(3), torch.randn(7, 10, 3, dtype=torch.float64)
    whole = flow(x), flow.log_prob(x), flow.inverse(x)
    torch.testing.assert_close(
        (flow(x[2, 3]), flow.log_prob(x[2, 3].numpy())), (whole[0][2, 3], whole[1][2, 3])
    )
    assert flow.sample(0).shape == flow.inverse(x[0, :0]).shape == (0, 3)
    assert flow.log_prob(x[0, :0]).shape == (0,)
    monkeypatch.setattr(bijection, "_CPU_CHUNK", 200)
    torch.testing.assert_close((flow(x), flow.log_prob(x), flow.inverse(x)), whole)


def test_layers_work_alone_and_compose_to_the_network(rough):
    flow, x = rough((2, 4, 4), (1, 1)), torch.randn(6, 2, 4, 4, dtype=torch.float64)
    assert [type(layer) for layer in flow.layers[:3]] == [ActNorm, ResidualBlock, Squeeze]
    y, total = x, 0
    for layer in flow.layers:
        previous, (y, volume) = y, layer.forward_with_log_det(y)
        total = total + volume.value
        torch.testing.assert_close(layer.inverse(y), previous)
    z, volume = flow.forward_with_log_det(x)
    torch.testing.assert_close((y, total), (z, volume.value))


@pytest.mark.parametrize("dim", [3, (2, 3, 3)])
def test_block_applies_its_own_layers(rough, dim):
    block = rough(dim, 1, activation="lipswish").layers[1]
    x = hidden = torch.randn(4, *block.shape, dtype=torch.float64)
    for layer, log_gain in zip(block.layers, block.log_gains, strict=False):
        gain = log_gain.exp().view(-1, *[1] * (x.ndim - 2))
        hidden = torch.nn.functional.silu(gain * layer(hidden)) / (1.1 * gain)
    torch.testing.assert_close(block(x), x + block.layers[-1](hidden))


def test_initialize_standardises():
    flow, x = InvertibleResNet(3, 2), torch.randn(200, 3) * torch.tensor([100, 0.01, 0]) + 5
    flow.initialize(x)
    spread, center = torch.std_mean(flow(x), 0, correction=0)
    torch.testing.assert_close((spread, center), (torch.ones(3), torch.zeros(3)), atol=1e-4, rtol=0)


@pytest.mark.parametrize("method", ["exact", "unbiased"])
def test_an_empty_batch_of_images_passes_through_downsampling(rough, method):
    flow, x = rough((2, 4, 4), (1, 1), (3,)), torch.zeros(0, 2, 4, 4)
    assert flow(x).shape == (0, 8, 2, 2)
    assert flow.inverse(flow(x)).shape == x.shape
    assert flow.log_prob(x, method=method).shape == (0,)
