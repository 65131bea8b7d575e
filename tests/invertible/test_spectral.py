import copy

import pytest
import torch
from torch import nn

from cvxnn import InputError, NoSolutionError
from cvxnn.invertible import InvertibleResNet, ResidualBlock, SpectralConv2d, SpectralLinear
from cvxnn.invertible.activations import ACTIVATIONS
from cvxnn.invertible.spectral import SpectralLayer, operator_norms


def true_norm(layer):
    """The largest singular value of the dense operator, built by calling the layer on a basis."""
    shape = (layer.raw_weight.shape[1], *layer.size)
    basis = torch.eye(torch.Size(shape).numel(), dtype=layer.bias.dtype).view(-1, *shape)
    layer = copy.deepcopy(layer).requires_grad_(False)
    layer.bias.zero_()
    return float(torch.linalg.svdvals(layer(basis).flatten(1).double())[0])


def norms(flow):
    return [true_norm(layer) for layer in flow.modules() if isinstance(layer, SpectralLayer)]


def train_hard(flow, steps=12):
    """Large steps that reward stretching, with no call but the optimiser's. Yields after each."""
    x = torch.randn(16, *flow.shape)
    weights = [value for name, value in flow.named_parameters() if "raw_weight" in name]
    for _ in range(steps):
        gradients = torch.autograd.grad(flow(x).square().mean(), weights)
        for weight, gradient in zip(weights, gradients, strict=True):
            weight.data.add_(gradient.sign(), alpha=0.5)
        yield


@pytest.mark.parametrize(("dim", "blocks"), [(5, 2), ((2, 4, 6), (1, 1))])
@pytest.mark.parametrize("c", [0.5, 0.97])
def test_bound_holds_when_fresh_after_every_step_and_after_loading(dim, blocks, c, tmp_path):
    flow = InvertibleResNet(dim, blocks, (8, 8), c)
    assert max(norms(flow)) <= c
    for _ in train_hard(flow, 6):
        assert 0.99 * c < max(norms(flow)) <= c
    flow.save(tmp_path / "flow")
    other = InvertibleResNet(dim, blocks, (8, 8), c)
    other(torch.zeros(1, *flow.shape))
    other.load_state_dict(flow.state_dict())
    for loaded in (other, InvertibleResNet.load(tmp_path / "flow")):
        assert loaded.certified
        assert norms(loaded) == norms(flow)


def test_power_iteration_can_break_the_bound_and_is_never_certified():
    flow = InvertibleResNet(5, 2, (16, 16), 0.9, norm="power")
    assert max(max(norms(flow)) for _ in train_hard(flow, 3)) > 0.91
    x = torch.randn(3, 5)
    assert not flow.certified
    assert not flow.estimate_log_prob(x).certified
    assert not InvertibleResNet(5, norm="power").solve_inverse(x).certified


@pytest.mark.parametrize(
    "build", [lambda **k: SpectralLinear(4, 6, **k), lambda **k: SpectralConv2d(1, 2, 3, (3, 3), **k)]
)
def test_power_iteration_moves_only_with_the_weights_and_converges(build):
    layer = build(norm="power")
    layer.raw_weight.data.normal_()
    assert torch.equal(layer.weight, layer.weight)
    for _ in range(200):
        layer.raw_weight.data.mul_(1.001)
        assert layer.weight.isfinite().all()
    assert true_norm(layer) == pytest.approx(0.9, abs=2e-3)


@pytest.mark.parametrize("seed", range(25))
def test_convolution_bound_on_random_shapes(seed):
    torch.manual_seed(seed)
    inputs, outputs, height, width = torch.randint(1, 6, (4,)).tolist()
    layer = SpectralConv2d(inputs, outputs, 1 + 2 * (seed % 3), (height, width), 0.7).double()
    layer.raw_weight.data.normal_(seed % 2, 3)
    assert true_norm(layer) <= 0.7


def test_box_filter_is_bounded_by_its_operator_not_its_reshaped_kernel():
    layer = SpectralConv2d(1, 1, 3, (16, 16), 0.9)
    layer.raw_weight.data.fill_(1 / 3)
    assert 0.87 < true_norm(layer) <= 0.9


def test_small_and_zero_weights_are_left_alone():
    layer = SpectralLinear(3, 3)
    for scale in (0.1, 0.0):
        layer.raw_weight.data.copy_(torch.eye(3) * scale)
        assert torch.equal(layer.weight, layer.raw_weight)
        assert torch.equal(torch.autograd.grad(layer.weight.sum(), layer.raw_weight)[0], torch.ones(3, 3))


@pytest.mark.parametrize(
    ("shape", "size"), [((3, 5), ()), ((5, 3), ()), ((2, 3, 3, 3), (4, 5)), ((3, 2, 3, 3), (4, 4))]
)
def test_gradient_of_the_bound_matches_finite_differences(shape, size):
    weight, nudge = torch.randn(2, 4, *shape, dtype=torch.float64)
    difference = (
        operator_norms(weight + 1e-6 * nudge, size)[0] - operator_norms(weight - 1e-6 * nudge, size)[0]
    ) / 2e-6
    torch.testing.assert_close((operator_norms(weight, size)[1] * nudge).flatten(1).sum(1), difference)


@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
def test_derivatives_in_the_weights_are_right_or_refused(rough):
    flow, x = rough(3, 1, (4,)), torch.randn(5, 3, dtype=torch.float64)
    name = "layers.1.layers.0.raw_weight"
    weight = flow.get_parameter(name).detach()
    change = torch.randn_like(weight)

    def loss(raw):
        return torch.func.functional_call(flow, {name: raw}, x).square().sum()

    slope = (loss(weight + 1e-6 * change) - loss(weight - 1e-6 * change)) / 2e-6
    with torch.no_grad():
        torch.testing.assert_close(torch.func.jvp(loss, (weight,), (change,))[1], slope)
    torch.testing.assert_close((torch.func.grad(loss)(weight) * change).sum(), slope)
    with pytest.raises(InputError, match="second derivative"):
        torch.autograd.functional.vhp(loss, weight, change)
    with pytest.raises(InputError, match="second derivative"):
        torch.func.hessian(loss)(weight)


def test_a_loss_on_the_score_has_the_right_gradient(rough):
    flow, x = rough(3, 1, (4,)), torch.randn(5, 3, dtype=torch.float64, requires_grad=True)

    def loss(_):
        return torch.autograd.grad(flow.log_prob(x).sum(), x, create_graph=True)[0].square().sum()

    assert torch.autograd.gradcheck(loss, flow.layers[1].layers[0].raw_weight)


def test_training_after_inference_mode():
    flow, x = InvertibleResNet(2, 2, 8), torch.randn(40, 2)
    with torch.inference_mode():
        expected = flow.log_prob(x)
    value = flow.log_prob(x)
    value.sum().backward()
    torch.testing.assert_close(value, expected)
    assert all(parameter.grad is not None for parameter in flow.parameters())


@pytest.mark.parametrize("name", ACTIVATIONS)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_activations_are_1_lipschitz_with_the_stated_slope_and_curvature(name, dtype):
    activation = ACTIVATIONS[name]
    p = torch.linspace(-50, 50, 20_000, dtype=dtype).requires_grad_()
    expected = activation.value(p)
    slope = torch.autograd.grad(expected.sum(), p)[0]
    rounding = torch.finfo(dtype).eps * (4 + p.abs())  # of the result, and of the argument
    found = (*activation.with_slope(p), activation.overwrite(p.detach().clone()))
    for value, reference in zip(found, (expected, slope, expected), strict=True):
        assert ((value - reference).abs() <= rounding).all()
    assert activation.scale * slope.abs().max() <= 1
    assert (slope.diff() / p.diff()).abs().max() <= activation.curvature + 1e-4


@pytest.mark.parametrize("activation", ["gelu", "SiLU", nn.Mish(), nn.SELU, nn.ELU(2.0), torch.exp, "cube"])
def test_other_activations_are_refused(activation):
    with pytest.raises(InputError, match=r"1-Lipschitz.*Choose from 'sine'"):
        ResidualBlock(2, activation=activation)


def test_torch_activations_are_recognised():
    assert [ResidualBlock(2, activation=a).activation for a in (nn.ELU(), nn.Tanh)] == ["elu", "tanh"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"lipschitz": 1.0}, "between 0 and 1"),
        ({"lipschitz": float("nan")}, "between 0 and 1"),
        ({"blocks": 0}, "blocks"),
        ({"blocks": (1, 1)}, "Downsampling needs images"),
        ({"dim": (1, 3, 4), "blocks": (1, 1)}, "even height"),
        ({"dim": (8, 8)}, "channels, height, width"),
        ({"hidden": ()}, "hidden"),
        ({"hidden": (8192, 8192)}, "weights"),
        ({"norm": "svd"}, "'exact', 'power'"),
    ],
)
def test_bad_settings(options, message):
    with pytest.raises(InputError, match=message):
        InvertibleResNet(**{"dim": 2, **options})


def test_larger_images_and_broken_weights_are_refused():
    layer = SpectralConv2d(1, 1, 3, (4, 4))
    with pytest.raises(InputError, match="images up to"):
        layer(torch.zeros(1, 1, 5, 4))
    layer.raw_weight.data[0] = torch.nan
    with pytest.raises(NoSolutionError, match="not finite"):
        layer(torch.zeros(1, 1, 4, 4))


def test_lipschitz_bounds_are_the_products_of_the_true_norms(rough):
    flow = rough(3, blocks=3)
    with torch.no_grad():
        flow.layers[1].layers[0].raw_weight.mul_(0.01)  # inside its bound
    products = torch.tensor(norms(flow), dtype=torch.float64).view(3, 3).prod(1)
    bounds = flow.lipschitz_bounds()
    assert bounds == pytest.approx(products.tolist(), rel=1e-9)
    assert bounds[0] < 0.1 < bounds[1] <= 0.9**3
    assert InvertibleResNet(3, 1, lipschitz=None).lipschitz_bounds() == [float("inf")]
