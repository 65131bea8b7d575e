import pytest
import torch

from cvxnn.invertible import InvertibleResNet


@pytest.fixture
def rough():
    """Builds a float64 network with random weights far past their bound, and uneven normalisations."""

    def build(dim, blocks=2, hidden=(12, 10), lipschitz=0.9, **options):
        flow = InvertibleResNet(dim, blocks, hidden, lipschitz, **options).double()
        with torch.no_grad():
            for name, parameter in flow.named_parameters():
                parameter.add_(torch.randn_like(parameter) * (1 if "raw_weight" in name else 0.2))
        return flow

    return build


@pytest.fixture
def autograd_log_det():
    """The log-determinant of each sample's Jacobian, by autograd and differentiable again."""

    def measure(flow, x):
        x = x if x.requires_grad else x.clone().requires_grad_()
        z = flow(x).flatten(1)
        rows = [torch.autograd.grad(column.sum(), x, create_graph=True)[0].flatten(1) for column in z.T]
        return torch.linalg.slogdet(torch.stack(rows, 1)).logabsdet

    return measure
