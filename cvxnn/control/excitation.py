"""The moves of a test that makes a plant's log worth fitting."""

from collections.abc import Mapping

import numpy as np

from cvxnn._core.arrays import Array, Columns, as_array, as_count, list_names
from cvxnn._core.errors import InputError
from cvxnn._core.schedules import as_row

MOST_STEPS, MOST_INPUTS = 1_000_000, 32
_SETTLINGS = 12
"""How long a test is by default, for one input."""
_DRAWS = 20


def excite(
    bounds: Mapping[str, tuple[float, float]],
    steps: int | None = None,
    *,
    settling: int = 30,
    start: Columns | None = None,
    rate_limits: Columns | None = None,
    levels: int | None = None,
    min_hold: int = 1,
    seed: int = 0,
) -> dict[str, Array]:
    """A step test: a column for each input, or for each set point if a controller has to stay in charge.

    The levels cover the range, so that curves show, and are held for short and long times, so that both dead
    times and gains do. The inputs move independently. Each is as much above its start as below, as far as its
    range allows, so that a level which integrates it does not run away. The test ends where it began.

    Args:
        bounds: `{name: (lowest, highest)}`, which no move leaves.
        steps: The length. By default 12 settling times, and 4 more for each further input.
        settling: About how many steps the plant takes to settle after a change, dead time included.
        start: Where each input stands. By default the middle of its range.
        rate_limits: The largest change of each input in a step.
        levels: Use only this many evenly spaced levels, such as 2 for on and off.
        min_hold: The fewest steps between two moves, such as a compressor's least run and rest time.

    >>> test = excite({"heat": (1, 4)}, 200, rate_limits=0.5)["heat"]
    >>> bool(1 <= test.min() < test.max() <= 4 and abs(np.diff(test)).max() <= 0.5 + 1e-12)
    True
    """
    if not isinstance(bounds, Mapping) or not 0 < len(bounds) <= MOST_INPUTS:
        raise InputError(f"bounds must be {{name: (lowest, highest)}}, for 1 to {MOST_INPUTS} inputs.")
    names, settling = list(map(str, bounds)), as_count(settling, "settling", 1, 5_000)
    ends = [as_array(pair, f"bounds[{name!r}]") for name, pair in bounds.items()]
    if wrong := [
        name for name, pair in zip(names, ends, strict=True) if pair.shape != (2,) or pair[0] >= pair[1]
    ]:
        raise InputError(f"Give {list_names(wrong)} a lowest value, and a highest one above it.")
    lower, upper = np.array(ends).T
    usual = max(100, (_SETTLINGS + 4 * (len(names) - 1)) * settling)
    steps = as_count(usual if steps is None else steps, "steps", 10, MOST_STEPS)
    if steps < 3 * settling:
        raise InputError(
            f"{steps} steps are too few for a plant that settles in {settling}. Give {3 * settling} or more."
        )
    rates, first = as_row(rate_limits, "rate_limits", names, np.inf), as_row(start, "start", names, np.inf)
    first = np.where(np.isinf(first), (lower + upper) / 2, first)
    if (outside := (first < lower) | (first > upper)).any():
        raise InputError(
            f"The start of {names[int(outside.argmax())]!r} lies outside its bounds. Change one of them."
        )
    if not (rates > 0).all():
        raise InputError("A rate limit must be above 0. Leave out an input that may not move.")
    if levels is not None and np.isfinite(rates).any():
        raise InputError(
            "A rate limit needs the values between the levels. Give levels or rate_limits, not both."
        )
    count = None if levels is None else as_count(levels, "levels", 2, 1_000)
    holds = as_count(min_hold, "min_hold", 1, steps // 3), settling
    random, widths = np.random.default_rng(as_count(seed, "seed", 0, 2**63 - 1)), upper - lower
    columns: list[Array] = []
    for middle, rate in zip((first - lower) / widths, rates / widths, strict=True):
        tries = _DRAWS if columns and steps < 20_000 else 1
        draws = [_shares(steps, holds, middle, count, random) for _ in range(tries)]
        draws = draws if count else [_ramped(draw, middle, rate) for draw in draws]
        columns.append(
            min(draws, key=lambda draw: max((abs(np.cov(draw, one)[0, 1]) for one in columns), default=0))
        )
    table = lower + widths * np.column_stack(columns)
    table = np.char.mod("%.14g", table).astype(float).clip(lower, upper)  # 20.4, and not 20.400000000000002
    return dict(zip(names, table.T.copy(), strict=True))


def _shares(
    steps: int, holds: tuple[int, int], middle: float, levels: int | None, random: np.random.Generator
) -> Array:
    """One input as a share of its range. `holds` are the shortest one and the settling time."""
    shares, done, surplus, pivot = np.empty(steps), 0, 0.0, float(np.clip(middle, 0.25, 0.75))
    size, (shortest, settling) = random.random(), holds
    while done < steps:
        hold = shortest - 1 + max(1, round(settling * 8 ** random.uniform(-0.9, 0.1)))
        hold += shortest * (shortest > 1 and steps - done - hold <= shortest)
        size = (size + 0.618) % 1  # by the golden ratio, which leaves no wide gaps
        level = round(pivot + (0.15 + 0.85 * min(1.2 * size, 1)) * (int(surplus <= 0) - pivot), 2)
        if levels:
            level = int(surplus <= 0) if levels == 2 else round(level * (levels - 1)) / (levels - 1)
        shares[done : done + hold] = level
        done, surplus = done + hold, surplus + hold * (level - pivot)
    if levels:
        shares[-1] = round(middle * (levels - 1)) / (levels - 1)
    return shares


def _ramped(shares: Array, first: float, rate: float) -> Array:
    """Within the rate limit, from `first` and back to it."""
    reach, values = min(rate, 1) * np.arange(len(shares))[::-1], [first]
    for aim in shares.clip(first - reach, first + reach).tolist():
        values.append(min(max(aim, values[-1] - rate), values[-1] + rate))
    return np.array(values[1:])
