"""What each input may be, from the user's bounds and declarations and from what the models' logs showed."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from cvxnn._core.arrays import Array, Mask, as_list, find_name, fold_name, list_names
from cvxnn._core.categories import level_columns, one_hot
from cvxnn._core.errors import InputError
from cvxnn._core.schedules import Bounds, as_bounds
from cvxnn.model import ConvexModel
from cvxnn.model.columns import ProblemColumns
from cvxnn.model.domains import Domains

Names: TypeAlias = str | Sequence[str] | None
Switchable: TypeAlias = Names | Mapping[str, Names | ConvexModel | Sequence[ConvexModel] | bool]
"""Inputs by name; or for each, the models that go off with it, as such or by one of their outputs. True
leaves that to the usual rule."""


class InputRanges(NamedTuple):
    """The columns with their switches, the user's own bounds (NaN where open), the box, and the domains."""

    columns: ProblemColumns
    ends: Array
    lower: Array
    upper: Array
    domains: Domains | None


def input_ranges(
    columns: ProblemColumns,
    bounds: Bounds | None,
    within_data: bool,
    switchable: Switchable,
    integers: Names,
    continuous: Names | bool,
) -> InputRanges:
    """Check those arguments of `Problem`."""
    ends = _given_ends(columns, bounds)
    plain = not any(model.kinds for model in columns.models) and all(
        type(given) in (tuple, list, dict) and not given for given in (switchable, integers)
    )
    if plain and not as_list(continuous):
        if not any(model.region for model in columns.models) and not np.isnan(ends).any():
            return InputRanges(columns, ends, ends[0], ends[1], None)
        box = _box(columns, ends, _data_ranges(columns, within_data), within_data)
        return InputRanges(columns, ends, *box, None)

    whole, declared = _mask(columns, integers, "integers"), _mask(columns, switchable, "switchable")
    heeded = ~_mask(columns, continuous, "continuous")
    logged = np.full(ends.shape, np.nan)  # the running ranges
    for model, inputs in zip(columns.models, columns.inputs_of, strict=True):
        for name, i in zip(model.input_names, inputs, strict=True):
            whole[i] |= heeded[i] and name in model.kinds.integers
            if heeded[i] and name in model.kinds.running:
                low, high = model.kinds.running[name]
                logged[:, i] = np.fmax(logged[0, i], low), np.fmin(logged[1, i], high)
    for places in columns.choices.values():
        whole[places] = True
    # Bounds that leave zero out keep a machine on, unless the user calls it switchable.
    switched = declared | (~np.isnan(logged[0]) & ~(ends[0] > 0) & ~(ends[1] < 0))
    pairs = [list(pair) for pair in columns.off_with if heeded[list(pair)].all()]
    for pair in pairs * len(pairs):
        switched[pair] = switched[pair].all() | declared[pair]  # if one must run, so must the other
    loads = declared | (switched & (logged[0] < logged[1]))
    columns = replace(columns, switches=_switches(columns, switched, loads, switchable))
    for k, (model, switch) in enumerate(zip(columns.models, columns.switches, strict=True)):
        if (
            switch is None and model.kinds.switch is not None
        ):  # it must run, and so must all that stops with it
            switched[columns.companions(k)] = declared[columns.companions(k)]
    columns = replace(
        columns,
        switches=tuple(own if own is not None and switched[own] else None for own in columns.switches),
    )
    data = _data_ranges(columns, within_data, logged)
    # An end at zero stands for "off", and leaves the minimum load to the log.
    facing = np.array((~(ends[0] > 0) & (data[0] > 0), ~(ends[1] < 0) & (data[1] < 0)))
    facing &= switched & ~(ends[0] > ends[1])
    idle = (facing[0] & (ends[1] < data[0])) | (facing[1] & (ends[0] > data[1]))
    lower, upper = _box(columns, np.where(facing | idle, data, ends), data, within_data)
    lower, upper = _whole_ends(columns, whole, switched, lower, upper)
    idle |= switched & (lower > upper) & ~(ends[0] > ends[1])
    lower, upper = _one_level(columns, np.where(idle, 0.0, lower), np.where(idle, 0.0, upper))
    if not (whole | switched).any():
        return InputRanges(columns, ends, lower, upper, None)
    domains = Domains(whole, switched & (lower <= upper), np.array((lower, upper)))
    return InputRanges(columns, ends, domains.box[0], domains.box[1], domains)


def _mask(columns: ProblemColumns, given: Any, label: str) -> Mask:
    """The inputs that an argument names."""
    mask = np.full(len(columns.input_names), given is True and label == "continuous")
    if not (names := as_list(given)) and (given is not True or mask.all()):
        return mask
    if given is True or not all(isinstance(name, str) for name in names):
        raise InputError(f"{label} takes the names of inputs, such as [{columns.input_names[0]!r}].")
    levels = {int(i) for places in columns.choices.values() for i in places}
    for name in names:
        category = fold_name(name) in map(fold_name, columns.choices)
        if category or (i := find_name(name, columns.input_names, f"input for {label} called")) in levels:
            raise InputError(f"{name!r} is a category, and always takes one level. Leave it out of {label}.")
        mask[i] = True
    return mask


def _given_ends(columns: ProblemColumns, bounds: Any) -> Array:
    """The user's bounds, with a category's levels as bounds on its 0/1 columns."""
    names = columns.input_names
    if columns.choices and isinstance(bounds, Mapping):
        bounds = dict(bounds)
        for name in columns.choices:
            for key in [key for key in bounds if fold_name(str(key)) == fold_name(name)]:
                levels = columns.categories[name]
                allowed = one_hot(as_list(bounds.pop(key)), levels, f"The bound on {name!r}").sum(axis=0) > 0
                bounds |= {
                    own: (0, 1 * ok) for own, ok in zip(level_columns(name, levels), allowed, strict=True)
                }
    ends = np.vstack(as_bounds(bounds, "bounds", names))
    for places in columns.choices.values():
        if not isinstance(bounds, Mapping | None) and all(np.ndim(end) == 0 for end in bounds):
            ends[:, places] = np.nan  # one range for all inputs is not meant for these
        ends[:, places] = np.fmax(ends[0, places], 0), np.fmin(ends[1, places], 1)
    return ends


def _switches(
    columns: ProblemColumns, switched: Mask, loads: Mask, switchable: Switchable
) -> tuple[int | None, ...]:
    """For each model, the input with which it goes off. `loads` are the switched inputs but for 0/1
    columns."""
    outputs = [(name, k) for k, model in enumerate(columns.models) for name in model.output_names]
    chosen, settled = dict[int, int](), set[int]()
    for name, machines in switchable.items() if isinstance(switchable, Mapping) else ():
        i = find_name(name, columns.input_names)
        settled |= set() if machines is True else {i}
        for machine in as_list(machines):
            if machine in columns.models:
                k = columns.models.index(machine)
            else:
                k = outputs[
                    find_name(str(machine), [own for own, _ in outputs], "output for switchable called")
                ][1]
            what = f"The model of {list_names(columns.models[k].output_names)} cannot go off with {name!r}"
            if i not in columns.inputs_of[k]:
                raise InputError(f"{what}, which is not one of its inputs. Name one that is.")
            if chosen.setdefault(k, i) != i:
                raise InputError(f"{what} and with {columns.names[chosen[k]]!r} too. Choose one.")
    for k, (model, inputs) in enumerate(zip(columns.models, columns.inputs_of, strict=True)):
        own = np.flatnonzero((loads if model.kinds.switch is None else switched)[inputs]).tolist()
        if model.kinds.switch is not None:
            own = [j for j in own if model.input_names[j] == model.kinds.switch]
        elif len(own) == 1 and _runs_at_zero(model, own[0]):
            continue
        if len(own) == 1 and inputs[own[0]] not in settled:
            chosen.setdefault(k, int(inputs[own[0]]))
    return tuple(map(chosen.get, range(len(columns.models))))


def _runs_at_zero(model: ConvexModel, j: int) -> bool:
    region = model.region
    return model.input_names[j] in model.kinds.running or bool(
        region and region.lower[j] <= 0 <= region.upper[j]
    )


def _data_ranges(columns: ProblemColumns, within_data: bool, running: Array | None = None) -> Array:
    """For each input, the range that the logs of all models that must run have in common; failing those, the
    range that any machine's log has. NaN where no log speaks."""
    shared, either = np.full((2, 2, len(columns.input_names)), np.nan)
    for model, inputs, switch in zip(
        columns.models[: columns.count], columns.inputs_of, columns.switches, strict=False
    ):
        if model.region:
            low, high = model.region.lower[: len(inputs)], model.region.upper[: len(inputs)]
            either[:, inputs] = np.fmin(either[0, inputs], low), np.fmax(either[1, inputs], high)
            if switch is not None:
                low, high = np.where(inputs == switch, (low, high), np.nan)
            shared[:, inputs] = np.fmax(shared[0, inputs], low), np.fmin(shared[1, inputs], high)
    if running is not None:
        shared = np.array((np.fmax(shared[0], running[0]), np.fmin(shared[1], running[1])))
        either = np.where(np.isnan(either), running, either)
    for i in np.flatnonzero(shared[0] > shared[1]) if within_data else ():
        raise InputError(
            f"The models' logs have no range of {columns.names[i]!r} in common: one ends at "
            f"{shared[1, i]:g}, "
            f"and another begins at {shared[0, i]:g}. Inputs of one name are one setting, so if these are "
            "not, fit each model with a name of its own."
        )
    np.copyto(either, shared, where=shared[0] <= shared[1])
    return either


def _box(columns: ProblemColumns, ends: Array, data: Array, within_data: bool) -> tuple[Array, Array]:
    """The bounds, with the data's range at each open end; and with `within_data`, narrowed to that range."""
    names, open_ends, (low, high) = columns.input_names, np.isnan(ends), data
    if unbounded := [names[i] for i in np.flatnonzero(open_ends.any(axis=0) & np.isnan(low))]:
        raise InputError(
            f"This model holds no data region, so {list_names(unbounded)} need bounds. Give "
            "bounds=(lower, upper), or --bound NAME=LOW:HIGH. For a convex problem, either may be infinite."
        )
    beyond = (ends[0] > high) | (ends[1] < low)
    for i in np.flatnonzero(beyond & open_ends.any(axis=0)):
        raise InputError(
            f"The bound on {names[i]!r} lies beyond the data ({low[i]:g} to {high[i]:g}), so the data cannot "
            "give its other end. Give both."
        )
    # Bounds that cross, or miss the data, stay as they are for the message that will name them.
    narrowed = within_data & ~beyond & ~(ends[0] > ends[1])
    lower = np.where(open_ends[0] | (narrowed & (ends[0] < low)), low, ends[0])
    return lower, np.where(open_ends[1] | (narrowed & (ends[1] > high)), high, ends[1])


def _whole_ends(
    columns: ProblemColumns, whole: Mask, switched: Mask, lower: Array, upper: Array
) -> tuple[Array, Array]:
    """The box with the ends of whole numbers moved in. A machine that counts in them runs from 1."""
    rounded = whole & (lower <= upper)
    low, high = np.where(rounded, (np.ceil(lower), np.floor(upper)), (lower, upper)) + 0.0
    for i in np.flatnonzero(rounded & (low > high) & ~switched):
        raise InputError(
            f"{columns.names[i]!r} takes whole numbers, but there is none from {lower[i]:g} to {upper[i]:g}. "
            "Widen its bounds, or name it as continuous."
        )
    switches = np.isin(np.arange(len(low)), [own for own in columns.switches if own is not None])
    for i in np.flatnonzero(switches & whole & (low <= 0) & (high >= 0)):
        if low[i] < 0 < high[i]:
            raise InputError(
                f"{columns.names[i]!r} takes whole numbers on both sides of 0, so a model cannot go off "
                "with it. "
                "Bound it to one side."
            )
        low[i], high[i] = (1, high[i]) if low[i] == 0 else (low[i], -1)
    return low, high


def _one_level(columns: ProblemColumns, lower: Array, upper: Array) -> tuple[Array, Array]:
    """The box without the levels that a model which must run does not know, and with a lone level fixed."""
    for name, places in columns.choices.items():
        for inputs, switch in zip(columns.inputs_of, columns.switches, strict=True):
            if switch is None and (known := np.isin(places, inputs)).any():
                upper[places[~known]] = 0
        if (forced := lower[places] > 0).any():
            upper[places[~forced]] = 0
        if forced.sum() > 1 or not upper[places].any() or (lower > upper)[places].any():
            raise InputError(
                f"The bounds and the models leave {name!r} no single level. Allow one that all know."
            )
        if upper[places].sum() == 1:
            lower[places] = upper[places]
    return lower, upper
