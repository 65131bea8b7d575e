"""Networks that compute what ten public ICNN classes do, each in that class's own idioms, with random
weights.

`CLASSES` has the main class of each project. `VARIANTS` has other classes of those projects, with words from
the reason why each cannot be imported. All are made as `make(inputs, width)`.
"""

import math
from functools import partial

import torch
from torch import nn
from torch.nn import functional as F


class Skeleton(nn.Module):
    """Three hidden layers and an output, each fed by the inputs and, with weights above 0, by the last."""

    def __init__(self, inputs, width):
        super().__init__()
        self.direct = nn.ModuleList(nn.Linear(inputs, size) for size in (width, width, width, 1))
        self.passed = nn.ModuleList(nn.Linear(width, size, bias=False) for size in (width, width, 1))
        for layer in self.passed:
            layer.weight.data.clamp_(min=0)

    def hidden(self, z, x, activation):
        for direct, passed in zip(self.direct[1:3], self.passed, strict=False):
            z = activation(passed(z).add(direct(x)))
        return z

    def output(self, z, x):
        return self.passed[-1](z) + self.direct[-1](x)


class TorchCfm(Skeleton):
    def forward(self, x):
        return self.output(self.hidden(F.softplus(self.direct[0](x)), x, nn.Softplus()), x)


class Neuromancer(Skeleton):
    def forward(self, x):
        return self.output(self.hidden(self.direct[0](x).relu(), x, nn.ReLU()), x).relu()


class CellOt(Skeleton):
    def forward(self, x):
        z = nn.LeakyReLU(0.2)(self.direct[0](x))
        return self.output(self.hidden(z * z, x, nn.LeakyReLU(0.2)), x)


class OtIcnn(Skeleton):
    """Makkuva et al. (2020). The square at the end covers the inputs' part, or the whole output."""

    def __init__(self, inputs, width, whole=False):
        super().__init__(inputs, width)
        self.whole, self.leaky = whole, nn.LeakyReLU(0.2)

    def forward(self, x):
        z = self.hidden(self.leaky(self.direct[0](x)).pow(2), x, self.leaky)
        return self.output(z, x).pow(2) if self.whole else self.passed[-1](z).add(self.direct[-1](x).pow(2))


class Euclid(Skeleton):
    """Thakolkaran et al. (2022), as a function of the strain invariants."""

    def forward(self, x):
        return self.output(self.hidden(self.direct[0](x), x, lambda p: torch.square(F.softplus(p)) / 12), x)


class StableDynamics(Skeleton):
    """Manek and Kolter (2019). The output is made positive by a ReLU, or by their rectified Huber unit."""

    def __init__(self, inputs, width, huber=False):
        super().__init__(inputs, width)
        self.huber = huber

    def forward(self, x):
        z = F.linear(x, self.direct[0].weight)
        F.leaky_relu_(z, negative_slope=0.3)
        y = self.output(self.hidden(z, x, partial(F.leaky_relu_, negative_slope=0.3)), x)
        y = torch.max((y.sign() * y**2 / 2).clamp(0, 0.5), y - 0.5) if self.huber else F.relu(y)
        return y + 0.01 * (x**2).sum(1)[:, None]


class DenseIcnn(Skeleton):
    """Korotin et al. (2021): each layer gets a sum of squares of the inputs."""

    def __init__(self, inputs, width):
        super().__init__(inputs, width)
        self.roots = nn.Parameter(torch.randn(3, 2, inputs, width) / math.sqrt(4 * inputs))
        self.drop = nn.Dropout(0.03)

    def forward(self, x):
        fed = [
            (x.matmul(R).transpose(1, 0) ** 2).sum(dim=1) + A(x)
            for R, A in zip(self.roots, self.direct, strict=False)
        ]
        z = fed[0]
        for passed, own in zip(self.passed, fed[1:], strict=False):
            z = torch.celu(self.drop(passed(z)) + own)
        return self.passed[-1](z) + 0.5e-6 * (x**2).sum(dim=1).reshape(-1, 1)


class CpFlow(nn.Module):
    """Huang et al. (2021): half of each layer reads only the inputs, and the first softplus is symmetric."""

    def __init__(self, inputs, width, softplus=F.softplus):
        super().__init__()
        half, self.softplus = width // 2, softplus
        self.direct = nn.ModuleList(nn.Linear(inputs, size) for size in (2 * half, half, half, 1))
        self.fresh = nn.ModuleList(nn.Linear(inputs, half) for _ in range(2))
        self.passed = nn.ParameterList(torch.randn(size, 2 * half) for size in (half, half, 1))
        self.shift, self.log_scale = (
            nn.Parameter(torch.randn(2, half)),
            nn.Parameter(torch.randn(2, half) / 3),
        )

    def unit(self, p, symmetric=False):
        return self.softplus(p) - self.softplus(torch.zeros_like(p)) - (0.5 * p if symmetric else 0)

    def forward(self, x):
        z = self.unit(self.direct[0](x), symmetric=True)
        for k in range(3):
            p = F.linear(z, F.softplus(self.passed[k])) / z.size(1) + self.direct[k + 1](x)
            if k < 2:
                p = (p + self.shift[k].view(1, -1).expand_as(p)) * self.log_scale[k].exp()
                z = torch.cat([self.unit(p), self.unit(self.fresh[k](x), symmetric=True)], 1)
        return p + 0.1 * (x.view(len(x), -1) ** 2).sum(1, keepdim=True) / 2


def gaussian_softplus(p):
    return p * (1 + torch.erf(p / math.sqrt(2))) / 2 + torch.exp(-(p**2) / 2) / math.sqrt(2 * math.pi)


class LogSumExp(nn.Linear):
    def forward(self, x):
        return super().forward(x).logsumexp(-1)


class Lpcf(nn.Module):
    """Schaller, Bemporad and Boyd (2025), from JAX: a second network makes the weights from fixed
    parameters."""

    def __init__(self, inputs, width):
        super().__init__()
        self.shapes = (
            (width, inputs),
            (width, width),
            (width, inputs),
            (1, width),
            (inputs, inputs),
            (2, width),
        )
        self.maker, self.theta = nn.Linear(2, sum(map(math.prod, self.shapes))), torch.randn(2) / 3

    def forward(self, x):
        parts = self.maker(self.theta).split([math.prod(shape) for shape in self.shapes])
        V0, W1, V1, W2, U, omega = (
            part.view(shape) / shape[1] ** 0.5 for part, shape in zip(parts, self.shapes, strict=True)
        )
        z = F.softplus(torch.einsum("ij,bj->bi", V0, x) + omega[0])
        z = F.softplus(z @ W1.relu().T + x @ V1.T + omega[1])
        return z @ W2.relu().T + torch.linalg.norm(x @ U.triu().T, dim=1, keepdim=True) ** 2


class DeepInv(nn.Module):
    """Tan et al. (2023), on an image of two rows: convolutions, with squares of convolutions."""

    def __init__(self, inputs, width):
        super().__init__()
        filters = max(2, width // inputs)
        conv = partial(nn.Conv2d, kernel_size=3, padding=1, padding_mode="circular")
        self.squared, self.direct = (nn.ModuleList(conv(1, filters) for _ in range(2)) for _ in range(2))
        self.passed, self.inputs = nn.ModuleList([conv(filters, filters), conv(filters, 1)]), inputs

    def forward(self, x):
        z, image = 0, x.view(-1, 1, 2, self.inputs // 2)
        for squared, direct, passed in zip(self.squared, self.direct, self.passed, strict=True):
            passed.weight.data.clamp_(0)
            z = passed(F.leaky_relu(z + squared(image) ** 2 + direct(image), negative_slope=0.2))
        return F.avg_pool2d(z, z.size()[2:]).view(len(x), -1) + 0.25 * (image**2).sum(dim=[1, 2, 3])[:, None]


CLASSES = {
    "CP-Flow": CpFlow,
    "OT-ICNN": OtIcnn,
    "DenseICNN": DenseIcnn,
    "CellOT": CellOt,
    "neuromancer": Neuromancer,
    "stable dynamics": StableDynamics,
    "lpcf": Lpcf,
    "TorchCFM": TorchCfm,
    "NN-EUCLID": Euclid,
    "deepinv": DeepInv,
}
VARIANTS = {
    "CP-Flow, Gaussian softplus": (partial(CpFlow, softplus=gaussian_softplus), "'erf'.*may be convex"),
    "CP-Flow, log-sum-exp": (LogSumExp, "'logsumexp'.*It is convex, but"),
    "OT-ICNN, squared output": (partial(OtIcnn, whole=True), "'pow'.*may be negative"),
    "stable dynamics, Huber unit": (partial(StableDynamics, huber=True), "'sign'.*jumps"),
}
