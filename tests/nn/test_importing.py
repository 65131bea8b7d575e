from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F

import cvxnn
from cvxnn.nn import ICNN, PICNN


class Clamped(nn.Module):
    def __init__(self, bias=True, shift=0.0):
        super().__init__()
        self.Wx = nn.ModuleList(nn.Linear(3, n, bias=bias) for n in (140, 9, 1))
        self.Wz = nn.ModuleList([nn.Linear(140, 9, bias=False), nn.Linear(9, 1, bias=False)])
        self.act, self.shift = nn.ReLU(inplace=True), shift
        for layer in self.Wz:
            layer.weight.data.clamp_(min=0)

    def forward(self, x):
        z = self.Wx[0](x)
        for Wx, Wz in zip(self.Wx[1:], self.Wz, strict=True):
            z = Wz(self.act(z))
            z += Wx(x)
        return z + self.shift


class Softplus(nn.Module):
    def __init__(self):
        super().__init__()
        shapes = (3, 6), (3, 5), (6, 5), (5, 2)
        self.A0, self.A1, self.W, self.out = (nn.Parameter(torch.randn(shape)) for shape in shapes)

    def forward(self, x):
        if x.dim() == 1:
            x = x.unsqueeze(0)
        z = F.leaky_relu(x.view(x.size(0), -1) @ self.A0 + 1, 0.2)
        z = F.leaky_relu(torch.matmul(z, F.softplus(self.W)) / z.shape[1] + x @ self.A1, negative_slope=0.2)
        return torch.einsum("bi,io->bo", z, self.out.exp()) * x.new_ones(2) * torch.tensor([1.0, -1.0])


class Concatenated(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second, self.last = nn.Linear(3, 6), nn.Linear(9, 6), nn.Linear(15, 1)
        self.drop, self.norm, self.prelu = nn.Dropout(0.5), nn.BatchNorm1d(3), nn.PReLU(6)
        self.norm.running_mean += 1

    def forward(self, x):
        self.second.weight.data[:, 3:].clamp_(0)
        self.last.weight.data[:, 3:].clamp_(0)
        x = self.norm(x)
        one = self.drop(self.prelu(self.first(x)))
        two = one + self.second(torch.cat([x, one], dim=1)).clamp(min=0.1)
        return self.last(torch.cat((x, one, two), -1)).squeeze(-1) + F.leaky_relu(x[:, 0] - x[:, 1])


class Exponential(nn.Module):
    def forward(self, weight):
        return weight.exp()


def parametrised():
    module = nn.Sequential(
        nn.Linear(3, 7), nn.LeakyReLU(0.1), nn.Linear(7, 4), nn.LeakyReLU(0.3), nn.Linear(4, 1), nn.ReLU()
    )
    for k in (2, 4):
        nn.utils.parametrize.register_parametrization(module[k], "weight", Exponential())
    return module


class Custom(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.left, self.right, self.function = nn.Linear(3, 4), nn.Linear(3, 4), function

    def forward(self, x):
        return self.function(self.left(x).relu(), self.right(x).relu())


class Listed(nn.Module):
    """Layers and weights in plain containers, which `parameters()`, `double()` and `eval()` all miss."""

    def __init__(self):
        super().__init__()
        self.layers = [nn.Linear(3, 5), {"drop": nn.Dropout(0.5)}, (nn.Linear(5, 1),)]
        self.gains = [nn.Parameter(torch.rand(5))]
        self.layers[2][0].weight.data.abs_()

    def forward(self, x):
        return self.layers[2][0](self.layers[1]["drop"](self.layers[0](x).relu()) * self.gains[0])


def roughened(network):
    for parameter in network.parameters():
        parameter.data += 0.3 * torch.randn(parameter.shape)
    return network


class FixedContext(nn.Module):
    def __init__(self, each_row=False, thawed=False):
        super().__init__()
        network = roughened(PICNN(3, 2, (6, 5), 2, curvature=["convex", "concave"], leak=0.1))
        self.network, self.each_row = network.freeze().to_torch() if thawed else network, each_row
        self.register_buffer("context", torch.tensor([0.3, -1.0]))

    def forward(self, x):
        return self.network(x, self.context.expand(len(x), 2) if self.each_row else self.context)


def hooked(where):
    network = ICNN(3, (4, 4))
    if where == "output":
        network.register_forward_hook(lambda _, __, y: 2 * y + 1)
    elif where == "input":
        network.register_forward_pre_hook(lambda _, x: (x[0] - 2,))
    else:
        network.layers[0].register_forward_hook(lambda _, __, p: p.mul_(3))
    return network


MODULES = {
    "clamped": Clamped,
    "no biases": lambda: Clamped(bias=False),
    "negative outputs": lambda: Clamped(shift=-100.0),
    "softplus, one concave output": Softplus,
    "concatenated, residual": Concatenated,
    "parametrised": parametrised,
    "branches": lambda: Custom(lambda a, b: (torch.zeros(len(a), 4) + a + 2 * b).mean(1)),
    "affine": lambda: nn.Linear(3, 2),
    "ours": lambda: ICNN(3, (4, 4)),
    "ours in a Sequential": lambda: nn.Sequential(
        nn.Linear(3, 2), ICNN(2, (131, 4), monotone={0: "increasing"})
    ),
    "ours with a fixed context": FixedContext,
    "ours with a context for each row": lambda: FixedContext(each_row=True),
    "a model with a fixed context": lambda: FixedContext(thawed=True),
    **{f"ours with a hook on the {where}": partial(hooked, where) for where in ("output", "input", "layer")},
}


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("name", MODULES)
def test_modules_import_and_agree_with_torch(name, seed):
    torch.manual_seed(seed)
    module = MODULES[name]()
    before = {key: value.clone() for key, value in module.state_dict().items()}
    with torch.no_grad():
        model = cvxnn.from_torch(module, n_inputs=3)
    assert module.training and all(parameter.requires_grad for parameter in module.parameters())
    torch.testing.assert_close(dict(module.state_dict()), before, atol=0, rtol=0)
    rows = 3 * torch.randn(500, 3, dtype=torch.float64)
    expected = module.double().eval()(rows).detach().numpy().squeeze()
    np.testing.assert_allclose(model.predict(rows), expected, atol=1e-9, rtol=0)
    np.testing.assert_allclose(model.to_torch()(rows).detach().squeeze(), expected, atol=1e-9, rtol=0)
    assert (expected < 0).all() or name != "negative outputs"


class Spelt(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.first, self.shift, self.function = nn.Linear(3, 4), nn.Parameter(torch.randn(4)), function
        self.scale, self.picks, self.kept = torch.rand(4), torch.tensor([2, 0, 1]), []

    def forward(self, x):
        self.kept = [self.first(x)]
        return self.function(self, x, self.kept[0])


def filled(module, x, p):
    outputs = x.new_empty(len(x), 2)
    outputs[:, 0], outputs[:, 1] = p.relu().sum(1), x[:, 0]
    return outputs


SPELLINGS = {
    "constants cast like the input": lambda m, x, p: p.relu() * m.scale.type_as(x) + m.shift.to(x),
    "an expanded bias": lambda m, x, p: (p + m.shift.expand_as(p)).relu(),
    "new constants": lambda m, x, p: p.relu() * x.new_tensor(2.0) + torch.full_like(p, 3),
    "max with a constant": lambda m, x, p: torch.max(p, torch.zeros(1)) + torch.maximum(m.shift, p),
    "an old cast": lambda m, x, p: p.relu().type(torch.FloatTensor),
    "coerced input": lambda m, x, p: F.pad(torch.atleast_2d(torch.as_tensor(x)), (0, 1)) + p.relu(),
    "picked columns": lambda m, x, p: m.first(x[:, m.picks]).relu(),
    "tensordot": lambda m, x, p: torch.tensordot(p.relu(), m.scale, 1),
    "bmm": lambda m, x, p: p.relu()[:, None].bmm(m.scale.expand(len(x), 4)[..., None]).flatten(),
    "filled outputs": filled,
    "abs": lambda m, x, p: p.abs().sum(1) + abs(x[:, 0]) + torch.abs(p.T).mean(0),
    "a falling leak": lambda m, x, p: F.prelu(p, torch.tensor([-0.5, 0.2, -1.0, 0.0])),
    "max of affine values": lambda m, x, p: p.max(dim=1).values + torch.max(x, 1)[0] + p.abs().sum(1).relu(),
    "maxout": lambda m, x, p: p.view(-1, 2, 2).amax(-1) + p.view(-1, 2, 2).amax((1, 2), keepdim=True)[:, 0],
    "a concave min": lambda m, x, p: torch.minimum(p.amin(1), x[:, 0]),
    "leaky by maximum": lambda m, x, p: torch.maximum(z := p.relu() - x[:, :1], 0.2 * z),
    "convex on either side": lambda m, x, p: torch.max(
        torch.cat([p.relu(), x], 1), torch.cat([-p, x.abs()], 1)
    ),
}


@pytest.mark.parametrize("name", SPELLINGS)
def test_other_spellings_import_after_a_forward_pass(name):
    torch.manual_seed(0)
    module, rows = Spelt(SPELLINGS[name]), 3 * torch.randn(50, 3)
    expected = module(rows).detach()
    np.testing.assert_allclose(cvxnn.from_torch(module, 3).predict(rows), expected, atol=1e-5, rtol=0)


SMOOTH = {
    "squares": lambda m, x, p: p**2 + p.square() + torch.pow(p, 2.0) + 0.5 * p * p + (x * x)[:, :1],
    "squared kinks": lambda m, x, p: (
        p.relu() ** 2 + p.abs() ** 2 + F.leaky_relu(p, 0.3).pow_(2) + F.prelu(p, -m.scale.double()) ** 2
    ),
    "squares of sums": lambda m, x, p: (
        (p.relu().sum(1) + 1) ** 2 + (-F.softplus(p[:, 0])) ** 2 + x[:, 0].square().square() / 99
    ),
    "a squared hinge": lambda m, x, p: ((p.abs().mean(1) - x[:, 0]).relu() * 3) ** 2 / 9,
    "norms": lambda m, x, p: (
        torch.norm(p, dim=1) ** 2 + x.norm(1, 1) + torch.linalg.vector_norm(x, dim=-1).square()
    ),
    "softplus": lambda m, x, p: nn.Softplus(100)(p) + F.softplus(9 * p, beta=0.5) - F.logsigmoid(p) - 4.5 * p,
    "a concave softplus": lambda m, x, p: F.softplus(p - p.square(), beta=-2),
    "elu": lambda m, x, p: F.elu(p, 0.5) + F.celu(p.square() - 1, 2.0) + F.elu_(p),
}


@pytest.mark.parametrize("name", SMOOTH)
def test_smooth_units_import_and_go_back_to_torch(name):
    torch.manual_seed(0)
    module, rows = Spelt(SMOOTH[name]).double(), 3 * torch.randn(50, 3).double()
    model, expected = cvxnn.from_torch(module, 3), module(rows).detach()
    assert model.curves and set(model.curvature) == {"concave" if "concave" in name else "convex"}
    np.testing.assert_allclose(model.predict(rows), expected, atol=1e-8, rtol=1e-12)
    np.testing.assert_allclose(model.to_torch()(rows).detach().squeeze(), expected, atol=1e-8, rtol=1e-12)


def test_layers_in_plain_lists_are_read_and_named():
    torch.manual_seed(0)
    module, rows = Listed(), torch.randn(50, 3)
    model = cvxnn.from_torch(module, 3)
    assert module.layers[1]["drop"].training and module.layers[0].weight.dtype == torch.float32
    module.layers[1]["drop"].eval()
    np.testing.assert_allclose(model.predict(rows), module(rows).detach()[:, 0], atol=1e-6)
    module.layers[2][0].weight.data[0, 0] = -1
    with pytest.raises(cvxnn.NotConvexError, match=r"'layers\.2\.0\.weight'"):
        cvxnn.from_torch(module, 3)


def test_hooks_on_our_own_networks_are_never_lost():
    torch.manual_seed(0)
    watched, notched, tuned, seen = ICNN(2, (4,)), ICNN(2, (4,)), PICNN(2, 1, (4,)), []
    watched.register_forward_hook(lambda _, __, y: seen.append(y.detach().mean().item()))
    assert cvxnn.from_torch(watched, 2).fingerprint == watched.freeze().fingerprint
    notched.register_forward_hook(lambda _, x, y: y - ((x[0][:, :1] - 7).abs() < 1e-9).double())
    with pytest.raises(cvxnn.NotConvexError, match="'lt'"):
        cvxnn.from_torch(notched, 2)
    tuned.register_forward_hook(lambda _, __, y: y + 1)
    with pytest.raises(cvxnn.InputError, match=r"hook.*holds the context fixed"):
        cvxnn.from_torch(tuned, 2)


def test_shape_curvature_and_names_carry_over():
    model = cvxnn.from_torch(Softplus(), 3, input_names=["a", "b", "c"])
    assert (model.hidden, model.leak, model.curvature) == ((6, 5), 0.2, ("convex", "concave"))
    assert model.input_names == ("a", "b", "c")


@pytest.mark.parametrize("layer", [0, 1])
def test_a_negative_hidden_weight_is_refused_by_name(layer):
    torch.manual_seed(0)
    module = Clamped()
    module.Wz[layer].weight.data[0, 2] = -1e-12
    with pytest.raises(
        cvxnn.NotConvexError, match=rf"-1e-12 from 'Wz.{layer}.weight'.*test_importing.py, line"
    ):
        cvxnn.from_torch(module, 3)


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (lambda a, b: (a * b).sum(1), r"multiplies a value from 'left.weight' by one from 'right.weight'"),
        (lambda a, b: (a - b).sum(1), r"negative weight -1 from the operation 'sub'"),
        (lambda a, b: (a / (b + 1)).sum(1), "'(true)?div'"),
        (lambda a, b: (a + b.detach()).sum(1), "'detach'"),
        (lambda a, b: a.sum(1) if b.sum() > 0 else b.sum(1), "'gt'"),
        (lambda a, b: (a + b.to(torch.int64)).sum(1), "'to'"),
        (lambda a, b: (a + a.new_tensor(b)).sum(1), "'new_tensor'"),
        (lambda a, b: a[..., None].bmm(b[:, None]).sum(1), "multiplies"),
        (lambda a, b: torch.tensordot(a, b.T, 1), "multiplies"),
        (lambda a, b: torch.max(a, b).sum(1), "'max'.*may well be convex"),
        (lambda a, b: (a - 1).abs().sum(1), "negative weight"),
        (lambda a, b: a.sum(1) + b.max(), "over all rows"),
        (lambda a, b: (a - 1).square().sum(1), "'square'.*may be negative"),
        (lambda a, b: (a - b).square().sum(1), "may be negative"),
        (lambda a, b: F.leaky_relu(a - 1).square().sum(1), "may be negative"),
        (lambda a, b: F.elu(a - 1).square().sum(1), "may be negative"),
        (lambda a, b: (a * (a + 1)).sum(1), "multiplies"),
        (lambda a, b: (b - a * a).sum(1), "negative weight.*only in a convex network"),
        (lambda a, b: (a**3).sum(1), "only the square"),
        (lambda a, b: (2**a).sum(1), "'rpow'"),
        (lambda a, b: a.exp().sum(1), "'exp'.*It is convex"),
        (lambda a, b: a.norm(dim=1), "'norm'.*It is convex"),
        (lambda a, b: (a.norm(dim=1) + 1) ** 2, "'norm'.*It is convex"),
        (lambda a, b: a.norm(dim=1).relu(), "'norm'.*It is convex"),
        (lambda a, b: F.softplus(-a).sum(1), "negative weight"),
        (lambda a, b: F.softplus(a, threshold=3).sum(1), "jumps down"),
        (lambda a, b: F.elu(a, 1.5).sum(1), "alpha=1.5 it is not convex"),
        (lambda a, b: a.sigmoid().sum(1), "'sigmoid'.*bends both ways"),
        (lambda a, b: torch.max(a - b, torch.zeros(1)).sum(1), "negative weight"),
        (lambda a, b: a.clamp(0, 1).sum(1), "upper end"),
        (lambda a, b: F.dropout(a, 0.5, True).sum(1), "'dropout'"),
        (lambda a, b: F.leaky_relu(a, 2.0).sum(1), "slope"),
        (lambda a, b: (a + b.mean(0)).sum(1), "other rows"),
        (lambda a, b: a.sum(), "first dimension"),
        (lambda a, b: (a, b), "returns a tuple"),
        (lambda a, b: a[:, 9], "does not run"),
    ],
)
def test_what_cannot_be_proven_is_refused(function, words):
    with pytest.raises(cvxnn.InputError, match=words):
        cvxnn.from_torch(Custom(function), 3)


def test_another_activation_is_refused_by_name():
    with pytest.raises(cvxnn.NotConvexError, match=r"'tanh' in layer '1' \(Tanh\)"):
        cvxnn.from_torch(nn.Sequential(nn.Linear(2, 3), nn.Tanh()), 2)


def test_a_model_with_a_context_goes_to_torch_and_back():
    torch.manual_seed(0)
    network = PICNN(2, 3, (5, 4), 2, curvature=["convex", "concave"], leak=0.1).double()
    for parameter in network.parameters():
        parameter.data += 0.5 * torch.randn(parameter.shape)
    model, (inputs, context) = network.freeze(), torch.randn(50, 5).double().split([2, 3], dim=1)
    module = model.to_torch()
    torch.testing.assert_close(module(inputs, context), network(inputs, context))
    assert cvxnn.from_torch(module, 2).fingerprint == model.fingerprint
    for parameter in module.parameters():
        parameter.data += torch.randn(parameter.shape)
    np.testing.assert_allclose(module.freeze().predict(inputs, context), module(inputs, context).detach())


def test_freezing_keeps_the_scaling_of_a_loaded_state():
    torch.manual_seed(0)
    network = PICNN(2, 1, (4,))
    for parameter in network.parameters():
        parameter.data += torch.randn(parameter.shape)
    model, (inputs, context) = network.freeze(), torch.randn(20, 3).split([2, 1], dim=1)
    path = replace(model.context_path, center=np.array([2.0]), spread=np.array([3.0]))
    other, module = replace(model, input_center=np.array([1.0, -4.0]), context_path=path), model.to_torch()
    module.load_state_dict(other.to_torch().state_dict())
    np.testing.assert_allclose(module.freeze().predict(inputs, context), other.predict(inputs, context))
