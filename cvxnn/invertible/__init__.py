"""Residual networks that are invertible by construction (docs/invertible.md)."""

from cvxnn._core.errors import InputError
from cvxnn._core.files import FilePath, archive_kind
from cvxnn.invertible.classifier import InvertibleClassifier, fit_classifier
from cvxnn.invertible.density import Density, DensityReport
from cvxnn.invertible.fitting import fit_density
from cvxnn.invertible.inverse import Inverse
from cvxnn.invertible.layers import ActNorm, ResidualBlock, Squeeze
from cvxnn.invertible.logdet import Estimate
from cvxnn.invertible.network import InvertibleResNet
from cvxnn.invertible.spectral import SpectralConv2d, SpectralLinear

__all__ = [
    "ActNorm",
    "Density",
    "DensityReport",
    "Estimate",
    "Inverse",
    "InvertibleClassifier",
    "InvertibleResNet",
    "ResidualBlock",
    "SpectralConv2d",
    "SpectralLinear",
    "Squeeze",
    "fit_classifier",
    "fit_density",
    "load",
]


def load(path: FilePath) -> InvertibleResNet | Density | InvertibleClassifier:
    """Read a saved network, density or classifier onto the CPU. No code in the file is ever run."""
    kind = archive_kind(path)
    if kind == "flow":
        return InvertibleResNet.load(path)
    if kind == "density":
        return Density.load(path)
    if kind == "classifier":
        return InvertibleClassifier.load(path)
    raise InputError(f"{path} holds a cvxnn {kind}, but an invertible network is needed here.")
