"""Noticing the inputs that are 0 or 1, or off for part of the log."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import combinations

import numpy as np

from cvxnn._core.arrays import Array, Mask, find_inputs, list_names
from cvxnn._core.categories import source_columns
from cvxnn._core.errors import InputError
from cvxnn._core.holdout import row_groups
from cvxnn._core.switching import running_range
from cvxnn.model.kinds import METER_ZERO, Kinds
from cvxnn.nn.fitting.data import MIN_ROWS, Rows

_STANDBY = 0.05
"""An output is about 0 under this share of its mean size when running. Its noise may reach twice as far."""
_LEAST_LOAD = 0.1
"""Where the outputs do not stop with it, an input must keep above this share of its highest value. An
ingredient that is often left out is seldom used in traces, but it can be."""
_FEW_ROWS = 5
_STARTS = 0.03
"""The share of rows in which two inputs that stop together may disagree, having caught a start or a stop."""
_NOISE = 0.02
"""How far from 0 a meter may read while its machine stands, as a share of its highest reading."""


def with_kinds(
    rows: Rows, integers: Sequence[str] | str, continuous: Sequence[str] | str | bool, loss: str
) -> Rows:
    """The rows with their `kinds` and a note on each. If there is a switch, only the running rows stay.

    The other arguments are as for `fit`. Log odds of 0 do not mean "off", so a logistic fit has no switch.
    """
    names, categories = rows.input_names, rows.kinds.categories
    numeric = [name for name in source_columns(names, categories) if name not in categories]
    whole = _named(integers, "integers", numeric)
    exempt = numeric if continuous is True else _named(continuous, "continuous", numeric)
    if continuous is not True and (both := [name for name in whole if name in exempt]):
        raise InputError(f"{list_names(both)} cannot be both whole and continuous. Keep one.")
    columns = {name: _zeroed(rows.points[:, names.index(name)]) for name in numeric if name not in exempt}
    ranges = {name: ends for name, own in columns.items() if (ends := running_range(own))}
    off = {name: abs(columns[name]) <= METER_ZERO * low for name, (low, _) in ranges.items()}
    stops = [
        name
        for name in ranges
        if loss != "logistic" and _stops_outputs(rows, off[name], columns[name] >= ranges[name][0])
    ]
    running = {
        name: ends for name, ends in ranges.items() if name in stops or ends[0] >= _LEAST_LOAD * ends[1]
    }
    # Loads lead and flags follow, since limits bear on the load.
    ranked = sorted(running, key=lambda name: (running[name][0] == running[name][1], name not in stops))
    off_with = _followers({name: off[name] for name in ranked})
    switch = max(
        (name for name in ranked if name in stops and name not in off_with),
        key=lambda name: off[name].sum(),
        default=None,
    )
    also_stops = []
    if switch is not None:
        others = {
            name: rows.points[:, names.index(name)] for name in columns if name not in (switch, *off_with)
        }
        for name, low, high in _at_rest(others, off[switch], columns[switch] >= running[switch][0]):
            if low <= 0 <= high:
                also_stops.append(name)
            else:
                running[name], off[name] = (low, high), off[switch]
                off_with = {own: switch if leader == name else leader for own, leader in off_with.items()}
                off_with[name] = switch
    whole = [name for name in numeric if name in whole or running.get(name) == (1, 1)]
    kinds = Kinds(tuple(whole), running, switch, categories, off_with, tuple(also_stops))
    rows = replace(rows, kinds=kinds, notes=(*rows.notes, *_notes(rows, kinds, off)))
    if not running:
        return rows
    points = rows.points.copy()
    for name in running:
        points[:, names.index(name)] = columns[name]
    if switch is None:
        return replace(rows, points=points)
    kept, used = columns[switch] >= running[switch][0], rows.used.copy()
    used[used] = kept
    weights = rows.weights[kept] / rows.weights[kept].mean()
    return replace(rows, points=points[kept], targets=rows.targets[kept], weights=weights, used=used)


def _named(given: object, label: str, names: Sequence[str]) -> list[str]:
    return [names[i] for i in find_inputs(given, label, names, "numeric input")]


def _zeroed(column: Array) -> Array:
    """The column, with 0 for readings that scatter about 0 or just above it. A few set levels are no
    meter's."""
    near = abs(column) <= _NOISE * column.max()
    if (
        near.sum() < _FEW_ROWS
        or column[near].min() > column[near].std()
        or len(np.unique(column[~near])) < MIN_ROWS
    ):
        return column
    return np.where(near, 0.0, column)


def _followers(off: dict[str, Mask]) -> dict[str, str]:
    """For each column that is off in the same rows as an earlier one, that one."""
    followers: dict[str, str] = {}
    for leader, name in combinations(off, 2):
        rarer = min(off[name].sum(), (~off[name]).sum())
        if (
            not {leader, name} & {*followers}
            and rarer >= _FEW_ROWS
            and (off[name] != off[leader]).sum() <= _STARTS * rarer
        ):
            followers[name] = leader
    return followers


def _at_rest(columns: dict[str, Array], off: Mask, on: Mask) -> Iterator[tuple[str, float, float]]:
    """The columns that are about 0 whenever a machine is off, with their ranges while it is on."""
    for name, own in columns.items():
        if own[on].any() and (abs(own[off]) > _NOISE * abs(own).max()).mean() <= _STARTS:
            yield name, float(own[on].min()), float(own[on].max())


def _stops_outputs(rows: Rows, off: Mask, on: Mask) -> bool:
    """Whether all outputs are about 0 in the `off` rows, and the `on` rows are enough to fit."""
    if on.sum() < MIN_ROWS or not row_groups(rows.points[on]).any():
        return False
    idle, sizes = rows.targets[off], _STANDBY * abs(rows.targets[on]).mean(axis=0)
    small = (abs(np.median(idle, axis=0)) <= sizes) & (np.quantile(abs(idle), 0.95, axis=0) <= 2 * sizes)
    # A small second machine shows as outputs that still follow another input.
    inputs, idle = (part - part.mean(axis=0) for part in (rows.points[off, : len(rows.input_names)], idle))
    lengths = np.outer(np.linalg.norm(inputs, axis=0), np.linalg.norm(idle, axis=0))
    follows = abs(inputs.T @ idle) > max(0.5, 4 / np.sqrt(len(idle))) * lengths
    varies = np.ptp(inputs, axis=0) > 4 * METER_ZERO * np.ptp(rows.points[:, : inputs.shape[1]], axis=0)
    return bool(small.all() and sizes.any() and not follows[varies][:, np.ptp(idle, axis=0) > 0].any())


def _notes(rows: Rows, kinds: Kinds, off: dict[str, Mask]) -> Iterator[str]:
    for name, (low, high) in kinds.running.items():
        state = f"{low:.4g}" if low == high else f"from {low:.4g} to {high:.4g}"
        fact = f"{name!r} is taken as on/off: 0 in {off[name].sum():,} rows, and otherwise {state}."
        if name in kinds.off_with:
            fact += f" It starts and stops with {kinds.off_with[name]!r}."
        if name == kinds.switch:
            means = zip(rows.output_names, rows.targets[off[name]].mean(axis=0), strict=True)
            idle = ", ".join(f"{output!r} averages {mean:.3g}" for output, mean in means)
            fact += f" While it is off {idle}, which the model takes as 0. Only the running rows were fitted."
            fact += f" It also stops {list_names(kinds.also_stops)}." if kinds.also_stops else ""
        yield fact
    if kinds.running:
        yield "If an input can also take the values in between, fit with continuous= (--continuous)."
    names = (*rows.input_names, *rows.context_names)
    for name, levels in kinds.categories.items():
        counts = [rows.points[:, names.index(own)].sum() for own in kinds.level_columns(name)]
        rare = [level for level, count in zip(levels, counts, strict=True) if count < _FEW_ROWS]
        yield f"{name!r} is a category: {list_names(levels)}." + (
            f" Under {_FEW_ROWS} rows show {list_names(rare)}: check the spelling, or log more." * bool(rare)
        )
