"""Sizes that are refused before anything is allocated, and use from several threads."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from cvxnn import InputError
from cvxnn.invertible import InvertibleClassifier, InvertibleResNet, ResidualBlock, SpectralConv2d, spectral
from cvxnn.invertible.layers import block_weights
from cvxnn.invertible.seeding import seeded


@pytest.mark.parametrize(
    "build",
    [
        lambda: InvertibleResNet(8192, blocks=1000),
        lambda: InvertibleResNet((8192, 4, 4), blocks=2, hidden=(8192,)),
        lambda: InvertibleResNet((3, 64, 64), blocks=(1,) * 6, hidden=(8192,)),
        lambda: ResidualBlock(8192, (8192,) * 64),
        lambda: SpectralConv2d(8192, 8192, 31, (8, 8)),
        lambda: InvertibleClassifier((3, 1024, 1024), 10_000, hidden=(2,)),
    ],
)
def test_too_many_weights(build):
    with pytest.raises(InputError, match="weights; the limit is 268,435,456"):
        build()


@pytest.mark.parametrize("shape", [(5,), (2, 4, 4)])
def test_weights_are_counted_as_built(shape):
    layers = ResidualBlock(shape, (7, 3)).layers
    assert block_weights(shape, (7, 3)) == sum(layer.raw_weight.numel() for layer in layers)


def test_too_large_a_call():
    flow, images = InvertibleResNet(2, 1), InvertibleResNet((3, 128, 128), 1, (2,))
    with pytest.raises(InputError, match="from 0 to 50,000,000"):
        flow.sample(10**9)
    with pytest.raises(InputError, match="probes × samples"):
        flow.log_prob(torch.zeros(10**4, 2), method="series", probes=10**5)
    with pytest.raises(InputError, match="method='unbiased'"):
        images.log_prob(torch.zeros(1, 3, 128, 128), method="exact")


def test_a_spectrum_in_parts_gives_the_norm_of_the_whole(monkeypatch):
    kernels = torch.randn(3, 4, 2, 3, 3, dtype=torch.float64, requires_grad=True)
    spectra = torch.fft.fft2(kernels, (7, 10)).permute(0, 3, 4, 1, 2)
    expected = torch.linalg.matrix_norm(spectra, 2).flatten(1).max(1).values
    monkeypatch.setattr(spectral, "_CHUNK_ENTRIES", 100)
    norms, gradients = spectral.operator_norms(kernels.detach(), (6, 9))
    torch.testing.assert_close(norms, expected)
    torch.testing.assert_close(gradients, torch.autograd.grad(expected.sum(), kernels)[0])


def test_a_seed_gives_the_same_network_among_threads():
    def weights(seed):
        with seeded(seed):
            return torch.nn.utils.parameters_to_vector(InvertibleResNet(16, 8, (128, 128)).parameters())

    before = torch.get_rng_state()
    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(weights, range(8)))
    assert all(found.equal(weights(seed)) for seed, found in enumerate(together))
    assert torch.get_rng_state().equal(before)
