"""What every invertible module can do: run forwards and backwards, and measure its change of volume."""

import math
from collections.abc import Iterable, Sequence
from numbers import Real

import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from cvxnn._core.arrays import as_array, as_choice, as_count
from cvxnn._core.errors import InputError, NoSolutionError
from cvxnn.invertible import logdet
from cvxnn.invertible.inverse import DEFAULT_TOLERANCE, LOCAL_SIZE, MAX_ITERATIONS, Inverse, invert
from cvxnn.invertible.logdet import Estimate
from cvxnn.invertible.spectral import SpectralLayer
from cvxnn.invertible.steps import Residual, Step, swap_layout
from cvxnn.nn.options import MAX_WIDTH

MAX_DRAWS = 10**8  # random numbers in a set of samples, or estimates in a set of probes
MAX_JACOBIAN = 2**29  # entries of one sample's Jacobian at a block's widest layer
_CPU_CHUNK, _DEVICE_CHUNK = 2**19, 2**25  # entries in the largest temporary: the cache, or a GPU's fill


def as_shape(shape: int | Sequence[int]) -> tuple[int, ...]:
    """The checked shape of one sample."""
    sides = tuple(shape) if isinstance(shape, Iterable) else (shape,)
    if len(sides) not in (1, 3):
        raise InputError(
            f"Give the number of features, or an image's (channels, height, width); got {shape!r}."
        )
    return tuple(as_count(side, "Each dimension of a sample", 1, MAX_WIDTH) for side in sides)


class Bijection(nn.Module):
    """An invertible map from samples of `shape` to samples of `output_shape`.

    Methods take any number of leading batch axes, and act alike in training and evaluation mode.
    """

    def __init__(self, shape: tuple[int, ...], output_shape: tuple[int, ...] | None = None) -> None:
        super().__init__()
        self.shape, self.output_shape = shape, output_shape or shape

    def steps(self) -> list[Step]:
        """The map as it stands, with its weights normalised."""
        raise NotImplementedError

    @property
    def certified(self) -> bool:
        """Whether invertibility is proven: every layer is normalised by a true upper bound."""
        return all(layer.certified for layer in self.modules() if isinstance(layer, SpectralLayer))

    def lipschitz_bounds(self) -> list[float]:
        """The bound L on each residual branch's Lipschitz constant; an estimate unless `certified`."""
        with torch.no_grad():
            return [step.lipschitz for step in self.steps() if isinstance(step, Residual)]

    def forward(self, x: Tensor) -> Tensor:
        batch, lead = self.as_batch(x)
        steps, outputs = self.steps(), []
        for part in _chunks(steps, batch):
            for step in steps:
                part = step.forward(part)
            outputs.append(part)
        return _join(outputs, lead)

    def inverse(
        self, z: Tensor, *, tolerance: float | None = None, max_iterations: int = MAX_ITERATIONS
    ) -> Tensor:
        """The `x` that maps to `z`, differentiable in `z` and the weights. Raises if it is not found.

        By default the iteration ends when the error bound is 5e-6 (5e-11 in float64) or only rounding is
        left. A `tolerance` is a demand: if the bound cannot be brought within it, this raises.
        """
        if tolerance is not None:
            return self.solve_inverse(z, tolerance=tolerance, max_iterations=max_iterations).x
        return self._invert(z, None, max_iterations, measure=False)[0]

    def solve_inverse(
        self, z: Tensor, *, tolerance: float | None = None, max_iterations: int = MAX_ITERATIONS
    ) -> Inverse:
        """`inverse`, with the error bound and the residual of each sample."""
        if tolerance is not None and not (isinstance(tolerance, Real) and 0 < tolerance < math.inf):
            raise InputError(f"tolerance must be a positive number; got {tolerance!r}.")
        x, bound, iterations = self._invert(z, tolerance, max_iterations, measure=True)
        if tolerance is not None and not (bound <= tolerance).all():
            remedy = "" if x.dtype == torch.float64 else ", or convert the network with .double()"
            raise NoSolutionError(
                f"Rounding in {x.dtype} keeps the inverse's error bound at {float(bound.max()):.2g}, above "
                f"the tolerance of {tolerance:g}. Ask for less{remedy}."
            )
        with torch.no_grad():
            target = self.as_batch(z, self.output_shape)[0]
            residual = (self(x).reshape(target.shape) - target).flatten(1).norm(dim=1)
        return Inverse(x, bound, residual.view(bound.shape), iterations, self.certified)

    def _invert(
        self, z: Tensor, tolerance: float | None, max_iterations: int, measure: bool
    ) -> tuple[Tensor, Tensor, int]:
        batch, lead = self.as_batch(z, self.output_shape)
        max_iterations = as_count(max_iterations, "max_iterations", 1, 10**6)
        # Half of a demanded tolerance is left for rounding.
        aim = DEFAULT_TOLERANCE[batch.dtype] if tolerance is None else tolerance / 2
        steps = self.steps()
        parts = _chunks(steps, batch, batch.shape[1] if measure and self.shape[0] <= LOCAL_SIZE else 1)
        x, bounds, counts = zip(
            *(invert(steps, part, aim, max_iterations, measure=measure) for part in parts), strict=True
        )
        return _join(x, lead), torch.cat(bounds).view(lead), max(counts)

    def forward_with_log_det(
        self,
        x: Tensor,
        *,
        method: str = "auto",
        terms: int | None = None,
        probes: int = 8,
        generator: torch.Generator | None = None,
    ) -> tuple[Tensor, Estimate]:
        """The output, and `log |det ∂output/∂x|` for each sample with its standard error and bias bound.

        `method` is "exact" (the full Jacobian), "series" (the first `terms` terms, by default 10),
        "unbiased" (`terms` terms, by default 3, then a random number more), or "auto": exact up to 32
        entries a sample or for few samples, and otherwise unbiased. Estimates average `probes` draws.
        """
        batch, lead = self.as_batch(x)
        entries = math.prod(self.shape)
        if as_choice(method, "method", logdet.METHODS) == "auto":
            method = logdet.choose_method(len(batch), entries)
        terms = logdet.DEFAULT_TERMS[method] if terms is None else as_count(terms, "terms", 1, 10**4)
        probes = as_count(probes, "probes", 1, 10**5)
        if method != "exact" and probes > 1 and probes * len(batch) > MAX_DRAWS:
            raise InputError(
                f"probes × samples is {probes * len(batch):,}; the limit is {MAX_DRAWS:,}. Use fewer."
            )
        steps = self.steps()
        if method == "exact" and (size := round(entries**2 * _widest(steps))) > MAX_JACOBIAN:
            raise InputError(
                f"The exact log-determinant of one sample takes {size:,} numbers; the limit is "
                f"{MAX_JACOBIAN:,}. Use method='unbiased'."
            )
        outputs, draws = zip(
            *(
                logdet.forward_with_log_det(steps, part, method, terms, probes, generator)
                for part in _chunks(steps, batch, entries if method == "exact" else 1)
            ),
            strict=True,
        )
        each = torch.cat(draws, 1)
        value = each.mean(0)
        if method == "exact":
            error = torch.zeros_like(value)
        else:
            error = ((each - value).detach().square().sum(0) / (probes * (probes - 1))).sqrt()
        bias = logdet.bias_bound(steps, entries, terms) if method == "series" else 0.0
        return _join(outputs, lead), Estimate(
            value.view(lead), error.view(lead), bias, method, self.certified
        )

    def as_batch(self, x: ArrayLike, shape: tuple[int, ...] | None = None) -> tuple[Tensor, torch.Size]:
        """Samples as (n, *shape) in the module's precision and on its device, and their leading axes."""
        shape = shape or self.shape
        x = x if isinstance(x, Tensor) else torch.tensor(as_array(x, "The input").copy())
        if x.shape[-len(shape) :] != shape or x.is_complex():
            raise InputError(
                f"The input must be real numbers of shape (n, {', '.join(map(str, shape))}); "
                f"got {x.dtype} of shape {tuple(x.shape)}."
            )
        x = x.to(next(self.parameters(), x))
        if x.dtype not in DEFAULT_TOLERANCE or torch.is_autocast_enabled(x.device.type):
            raise InputError(
                "Invertible layers need float32 or float64 to keep their bounds. Call .float() on the "
                "module, and leave autocast off around it."
            )
        lead = x.shape[: -len(shape)]
        return x.reshape(lead.numel(), *shape), lead


def _widest(steps: Sequence[Step]) -> float:
    """The size of the widest layer, as a multiple of a sample's; 0 if there is none."""
    return max(
        (len(w) / len(s.weights[-1]) for s in steps if isinstance(s, Residual) for w in s.weights), default=0
    )


def _chunks(steps: Sequence[Step], batch: Tensor, copies: int = 1) -> Iterable[Tensor]:
    """The batch in the steps' layout, in parts small enough that memory does not grow with its length."""
    entries = batch.shape[1:].numel()
    budget = _CPU_CHUNK if batch.is_cpu else _DEVICE_CHUNK
    rows = max(1, int(budget * math.sqrt(copies) / (copies * entries * (_widest(steps) or 1))))
    return map(swap_layout, batch.tensor_split(-(-len(batch) // rows)) if len(batch) > rows else [batch])


def _join(parts: Sequence[Tensor], lead: torch.Size) -> Tensor:
    joined = torch.cat([swap_layout(part) for part in parts]) if len(parts) > 1 else swap_layout(parts[0])
    return joined.reshape(lead + joined.shape[1:])
