"""The settings of a network or a fit, checked, and the limits on their size."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise
from typing import TYPE_CHECKING, Any

from cvxnn._core.arrays import as_choice, as_count, find_name
from cvxnn._core.categories import Categories, source_columns
from cvxnn._core.errors import InputError
from cvxnn.model.rules import CURVATURES, FREE

if TYPE_CHECKING:
    import torch

MAX_COLUMNS = 1_024
MAX_LAYERS = 64
MAX_WIDTH = 8_192
MAX_WEIGHTS = 20_000_000
MAX_STEPS = 100_000_000


def as_widths(widths: Any, label: str) -> tuple[int, ...]:
    if isinstance(widths, str) or not hasattr(widths, "__len__") or len(widths) > MAX_LAYERS:
        got = f"{len(widths):,} of them" if isinstance(widths, list | tuple) else repr(widths)
        raise InputError(f"{label} must list up to {MAX_LAYERS} layer widths, such as (64, 64); got {got}.")
    return tuple(as_count(width, f"Each width in {label}", 1, MAX_WIDTH) for width in widths)


def check_size(
    inputs: int, hidden: Sequence[int], outputs: int, contexts: int = 0, context_hidden: Sequence[int] = ()
) -> None:
    inputs, outputs = as_count(inputs, "inputs", 1, MAX_COLUMNS), as_count(outputs, "outputs", 1, MAX_COLUMNS)
    hidden, context_hidden = as_widths(hidden, "hidden"), as_widths(context_hidden, "context_hidden")
    widths = (*hidden, outputs)
    count = (inputs + 1) * sum(widths) + sum(a * b for a, b in pairwise(widths))
    if contexts:
        tuning = inputs * len(widths) + sum(hidden) + sum(widths)
        count += tuning * (contexts + sum(context_hidden[-1:]) + 1)
        count += sum((a + 1) * b for a, b in pairwise((contexts, *context_hidden)))
    if count > MAX_WEIGHTS:
        raise InputError(
            f"This network would have {count:,} weights; the limit is {MAX_WEIGHTS:,}. "
            "Use fewer or narrower hidden layers."
        )


def as_curvatures(
    curvature: Any, outputs: int, choices: Sequence[str] = (*CURVATURES, FREE)
) -> tuple[str, ...]:
    listed = isinstance(curvature, Iterable) and not isinstance(curvature, str | Mapping)
    words = list(curvature) if listed else [curvature] * outputs
    if len(words) != outputs:
        raise InputError(
            f"curvature has {len(words)} words for {outputs} outputs. Give one, or one for each."
        )
    words = [str(as_choice(word, "curvature", choices)) for word in words]
    if FREE in words and len(set(words)) > 1:
        raise InputError("The outputs of one network are all free, or none is. Fit two models.")
    return tuple(words)


def as_directions(monotone: Any, columns: Sequence[str], categories: Categories | None = None) -> list[int]:
    """For each input: 1 if the outputs rise with it, −1 if they fall, 0 if they are free. An index
    counts a category as one column."""
    directions, names = [0] * len(columns), source_columns(columns, categories or {})
    if monotone is None:
        return directions
    if not isinstance(monotone, Mapping):
        raise InputError(f"monotone must be like {{{names[0]!r}: 'increasing'}}; got {monotone!r}.")
    for key, word in monotone.items():
        if isinstance(key, str):
            index = find_name(key, names, "input")
        else:
            index = as_count(key, "An input index in monotone", 0, len(names) - 1)
        rises = as_choice(word, f"monotone[{key!r}]", ("increasing", "decreasing")) == "increasing"
        direction = 1 if rises else -1
        if names[index] not in columns:
            raise InputError(
                f"{names[index]!r} is a category, whose levels have no order. Drop it from monotone."
            )
        if directions[place := columns.index(names[index])] == -direction:
            raise InputError(f"monotone makes {names[index]!r} both increasing and decreasing. Keep one.")
        directions[place] = direction
    return directions


def as_names(names: Any, label: str, default: Sequence[str]) -> tuple[str, ...]:
    if names is None:
        return tuple(default)
    listed = tuple(names) if isinstance(names, Iterable) and not isinstance(names, str) else (names,)
    if len(listed) != len(default) or not all(isinstance(name, str) for name in listed):
        raise InputError(f"{label} must be {len(default)} names, one for each column; got {names!r}.")
    return tuple(map(str, listed))


def as_device(device: Any) -> torch.device:
    import torch

    try:
        chosen = torch.device(device)
        torch.ones(1, dtype=torch.float32, device=chosen).item()
    except (RuntimeError, AssertionError, TypeError, ImportError) as error:
        cause = str(error).split("\n")[0].split(". ")[0]
        raise InputError(f"device {device!r} cannot be used here ({cause}). Use device='cpu'.") from None
    return chosen
