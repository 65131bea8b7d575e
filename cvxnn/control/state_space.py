"""A user's linear model, from matrices or a python-control or SciPy system, as the parts of `Dynamics`."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import ArrayLike

from cvxnn._core.arrays import Array, as_array, list_names
from cvxnn._core.errors import InputError
from cvxnn.control.observer import Noise
from cvxnn.model.convex import default_names

MOST_STATES = 500
_SETTLING = 30
"""The steps in which the default filter takes up a change of the state."""
_PRECISION = 1e-3
"""The sensors' default noise, as a share of the outputs' size. The observer copes with more."""


class System(Protocol):
    """A linear system of python-control or SciPy."""

    @property
    def dt(self) -> Any: ...


class StateSpace(NamedTuple):
    """`next x = A x + B v` and `y = C x + D v`, or in continuous time `dx/dt = A x + B v`."""

    A: Array
    B: Array
    C: Array
    D: Array

    @classmethod
    def read(
        cls, A: ArrayLike, B: ArrayLike | None, C: ArrayLike | None, D: ArrayLike | None
    ) -> "StateSpace":
        """A vector B is one input, and a vector C one output. Without C every state is measured."""
        if B is None:
            raise InputError("Give the matrices A and B, or else one system of python-control or SciPy.")
        moves, drives = np.atleast_2d(as_array(A, "A")), as_array(B, "B")
        nx = len(moves)
        drives = drives.reshape((-1, 1) if nx > 1 else (1, -1)) if drives.ndim < 2 else drives
        readout = np.eye(nx) if C is None else np.atleast_2d(as_array(C, "C"))
        shape, direct = (len(readout), drives.shape[1]), as_array(0 if D is None else D, "D")
        direct = np.atleast_2d(direct) if direct.any() else np.zeros(shape)
        found = cls(moves, drives, readout, direct)
        if [part.shape for part in found] != [
            (nx, nx),
            (nx, shape[1]),
            (shape[0], nx),
            shape,
        ] or not direct.size:
            shapes = ", ".join(f"{name} {part.shape}" for name, part in found._asdict().items())
            raise InputError(
                f"The shapes do not fit: {shapes}. With n states they must be (n, n), (n, inputs), "
                "(outputs, n) and (outputs, inputs)."
            )
        if not 0 < nx <= MOST_STATES:
            raise InputError(f"The model has {nx:,} states; give 1 to {MOST_STATES}.")
        return found

    def sampled(self, step: float) -> "StateSpace":
        """A continuous model whose inputs are held over each step."""
        from scipy.linalg import expm

        nx = len(self.A)
        both = expm(np.pad(np.hstack((self.A, self.B)), ((0, self.B.shape[1]), (0, 0))) * step)
        return self._replace(A=both[:nx, :nx], B=both[:nx, nx:])

    def without_feedthrough(self) -> "StateSpace":
        """An output with a row in D gets a state, which holds the value that it had during the last step."""
        direct = np.asarray(self.D.any(axis=1))
        count = int(direct.sum())
        readout = np.hstack((self.C * ~direct[:, None], np.eye(len(direct))[:, direct]))
        moves = np.pad(np.vstack((self.A, self.C[direct])), ((0, 0), (0, count)))
        return StateSpace(moves, np.vstack((self.B, self.D[direct])), readout, 0 * self.D)


def read_model(
    A: Any, B: ArrayLike | None, C: ArrayLike | None, D: ArrayLike | None, step_seconds: float | None
) -> tuple[StateSpace, float | None]:
    """In discrete time, and its step. `A` may be a whole system."""
    if step_seconds is not None:
        if np.ndim(step_seconds) or not as_array(step_seconds, "step_seconds") > 0:
            raise InputError(f"step_seconds must be a positive number; got {step_seconds!r}.")
        step_seconds = float(step_seconds)
    if not hasattr(A, "dt") or hasattr(A, "__array__"):
        return StateSpace.read(A, B, C, D), step_seconds
    if not B is C is D is None:
        raise InputError("A system holds its own B, C and D. Leave those out, and name step_seconds.")
    state_space = A if hasattr(A, "A") else A.to_ss()
    matrices, own = StateSpace.read(state_space.A, state_space.B, state_space.C, state_space.D), A.dt
    if own is True:
        return matrices, step_seconds
    if own:
        if step_seconds and not np.isclose(own, step_seconds):
            raise InputError(
                f"The system steps by {own:g}, but step_seconds is {step_seconds:g}. Give only one."
            )
        return matrices, float(own)
    if step_seconds is None:
        raise InputError("The system is in continuous time. Give step_seconds, the time between two plans.")
    return matrices.sampled(step_seconds), step_seconds


def read_names(
    system: object,
    matrices: StateSpace,
    inputs: Sequence[str] | None,
    disturbances: Sequence[str],
    outputs: Sequence[str] | None,
) -> tuple[tuple[str, ...], tuple[str, ...], tuple[str, ...]]:
    """The given names, or else those that a python-control system was given, or else numbered ones."""

    def names(given: Sequence[str] | None, role: str, stem: str, count: int) -> tuple[str, ...]:
        if given is None:
            own = [name for name in getattr(system, f"{role}_labels", ()) if name[:2] != f"{stem}["]
            return tuple(own[:count]) if len(own) >= count else default_names(stem, count)
        if len(given := _as_tuple(given)) != count:
            raise InputError(f"The matrices need {count} {role}_names; got {list_names(given)}.")
        return given

    weather, columns = _as_tuple(disturbances), matrices.B.shape[1]
    if columns <= len(weather):
        raise InputError(f"B has {columns} columns, too few for an input and {list_names(weather)}.")
    inputs, outputs = (
        names(inputs, "input", "u", columns - len(weather)),
        names(outputs, "output", "y", len(matrices.C)),
    )
    if len(set(every := inputs + weather + outputs)) < len(every):
        raise InputError(f"Give each column its own name; got {list_names(every)}.")
    return inputs, weather, outputs


def _as_tuple(names: Sequence[str]) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else tuple(map(str, names))


def state_names(count: int, taken: Sequence[str]) -> tuple[str, ...]:
    """Names that clash with none of the user's."""
    stem = "state"
    while any(name.startswith((stem, "next " + stem)) for name in taken):
        stem = "_" + stem
    return tuple(f"{stem} {i + 1}" for i in range(count))


def settled_gain(moves: Array, readout: Array, process: Array, noise: Array) -> Array:
    """A Kalman filter's gain, by its Riccati recursion. That also ends for states which the outputs
    do not show."""
    covariance, gain = 1e3 * process, np.zeros(readout.T.shape)
    for step in range(2_000):
        shared, before = covariance @ readout.T, gain
        gain = np.linalg.solve(readout @ shared + noise, shared.T).T.astype(float)
        covariance = moves @ (covariance - gain @ shared.T) @ moves.T + process
        covariance = (covariance + covariance.T) / 2
        arrived = step > len(moves)  # noise can take that long to reach an output
        if (arrived and abs(gain - before).max() <= 1e-9 * abs(gain).max()) or not abs(
            covariance
        ).max() < 1e100:
            break
    return gain


def noise_model(
    matrices: StateSpace, states: int, process_noise: ArrayLike | None, measurement_noise: ArrayLike | None
) -> Noise:
    """A filter from the standard deviations of the noise on the first `states` and on the outputs, or else
    a calm one."""
    A, B, C, _ = matrices
    nx, ny, radius = len(A), len(C), max(abs(np.linalg.eigvals(A)).max(), 1.0)
    # How far random inputs of size 1 move the states, with any growth taken out.
    reach, push = np.zeros((nx, nx)), B
    for _ in range(_SETTLING + nx):
        reach, push = reach + push @ push.T, A @ push / radius
    sizes = reach.diagonal()
    reach = reach + np.diag(np.where(sizes > 1e-20 * sizes.max(), sizes, sizes.max() or 1.0))
    outputs = np.sqrt(np.diag(C @ reach @ C.T))
    if not outputs.all():
        raise InputError(f"Row {np.argmin(outputs)} of C is all zeros. Leave that output out.")
    noise = (
        _PRECISION * outputs
        if measurement_noise is None
        else _sizes(measurement_noise, "measurement_noise", ny)
    )
    if not noise.all():
        raise InputError("measurement_noise must be above 0. Give a small number for an exact sensor.")
    ratio = np.exp(np.log(noise / outputs).mean())
    process = reach * (ratio / _SETTLING) ** 2
    if process_noise is not None:
        process = 1e-6 * process + np.diag(
            np.pad(_sizes(process_noise, "process_noise", states), (0, nx - states)) ** 2
        )
    gain = settled_gain(A, C, process, np.diag(noise**2))
    if abs(np.linalg.eigvals(A - A @ gain @ C)).max() > 1 + 1e-6:
        raise InputError(
            "A state grows without showing in the outputs, so it cannot be estimated. Measure it too."
        )
    innovations = np.linalg.solve(np.eye(ny) - C @ gain, np.diag(noise**2))
    return Noise(gain, (innovations + innovations.T) / 2, np.zeros(nx), reach * (1e4 * ratio) ** 2)


def _sizes(data: ArrayLike, label: str, count: int) -> Array:
    sizes = as_array(data, label)
    if sizes.shape not in ((), (count,)) or (sizes < 0).any():
        raise InputError(f"{label} must be one standard deviation, or {count} of them, and none below 0.")
    return sizes * np.ones(count)
