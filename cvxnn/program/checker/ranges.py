"""The range of each ReLU's p on a branch of a tree, by backward passes (CROWN; Zhang et al., 2018).

Where p lies from l < 0 to h > 0, a ReLU lies between two lines:

    a·p  ≤  max(p, leak·p)  ≤  s·p + lift,       s = (h − leak·l) / (h − l),   a = 1 if h > −l, else leak.

A pass starts from ±p of a later unit. At each earlier unit it takes the lower line if the adjoint is
positive, and the upper one if not. It ends in an affine function of x, whose least value over the box bounds
±p. The passes for all undecided units of a layer run side by side, in *lanes*.

As plain Python this also runs on fractions, so it holds no float constants.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from cvxnn._compiled.jit import inline_subroutine, lean_subroutine
from cvxnn._compiled.records import by_reference
from cvxnn._compiled.simd import span
from cvxnn._compiled.vectors import clear
from cvxnn._core.arrays import Array
from cvxnn.program.evaluate import layer_at
from cvxnn.program.products import add_rows
from cvxnn.program.program import Indices, Program

_PAD = 64  # ranges are widened by this many times the rounding error of their terms
_STEP = 1024  # sizes follow a shrinking box in steps of this factor


@by_reference
class Walk(NamedTuple):
    """The workspace of a walk down a tree. Unless said otherwise, there is an entry for each node."""

    states: Array
    """Shape (depths, 2, nodes): the least and greatest p on each branch of the present path."""
    ranged: Indices
    whole: Indices
    """1 for an integer variable."""
    rounding: Array
    """One entry: the error of a sum relative to its terms, or 0 for fractions."""
    sizes: Array
    """The most that the absolute terms of p add up to on the branch."""
    caps: Array
    """What an output's size counts for at most. Without it, sizes would pile up along a chain."""
    duals: Array
    """The branch's multipliers, in the order of `Tree.places`. NaN leaves a node's to the lines above."""
    shifts: Array
    """What a search adds to the nodes' multipliers. The checker leaves them 0."""
    losses: Array
    """What each unit took from the last bound."""
    influence: Array
    """Shape (nodes, variables): how steep each unit's last passes were. Empty in the checker."""
    lanes: Array
    constants: Array
    offsets: Array
    amounts: Array
    picks: Indices
    units: Indices
    live: Indices
    touched: Indices


def new_walk(program: Program, rounding: float, influence: bool = False) -> Walk:
    count, d, kind = len(program.leaks), len(program.lower), program.leaks.dtype
    widest = int(program.layers[:, [2, 4]].max())
    depths = min(200 + 40 * d + count, max(2**24 // count, 200))
    whole = np.zeros(count, np.int64)
    whole[program.integers] = 1
    return Walk(
        states=np.empty((depths, 2, count), kind),
        ranged=np.zeros(count, np.int64),
        whole=whole,
        rounding=np.array([rounding], kind),
        sizes=np.zeros(count, kind),
        caps=np.zeros(count, kind),
        duals=np.zeros(count + len(program.row_starts) - 1, kind),
        shifts=np.zeros(count, kind),
        losses=np.zeros(count, kind),
        influence=np.empty((count * influence, d), kind),
        lanes=np.empty(2 * count * int(program.layers[:, 4].max()), kind),
        constants=np.zeros(2 * widest, kind),
        offsets=np.zeros(widest, kind),
        amounts=np.zeros(widest, kind),
        picks=np.zeros(widest, np.int64),
        units=np.zeros(widest + 1, np.int64),
        live=np.zeros(widest + 1, np.int64),
        touched=np.zeros(count, np.int64),
    )


@partial(inline_subroutine, body=lambda number: number)
def rounded(number: float) -> float:
    """The nearest float, in the number's own type. It keeps fractions short where any value would do."""
    return type(number)(float(number))


@inline_subroutine
def lines(low: float, high: float, leak: float) -> tuple[float, float]:
    """The slopes a and s. The test for a avoids ties, which rounding would break at random."""
    one = 1 + 0 * leak
    if low >= 0:
        return one, one
    if high <= 0:
        return leak, leak
    return one if 1000 * high > -1001 * low else leak, rounded((high - leak * low) / (high - low))


@lean_subroutine
def range_upstream(program: Program, ranged: Indices) -> None:
    """Mark every layer that holds or feeds a marked node."""
    for index in range(len(program.layers) - 1, -1, -1):
        _, source, sources, node, width, _ = layer_at(program, index)
        marked = False
        for j in range(node, node + width):
            marked |= ranged[j] != 0
        if marked:
            for j in range(node, node + width):
                ranged[j] = 1
            for s in range(source, source + sources):
                ranged[program.sources[s]] = 1


@lean_subroutine
def measure_sizes(program: Program, tuning: Array, low: Array, high: Array, walk: Walk) -> None:
    """Fill `walk.sizes`, unless they are those of a box of about this size already."""
    sizes, changed = walk.sizes, False
    for i in range(len(program.lower)):
        size = max(-program.lower[i], program.upper[i])
        while size > _STEP * max(-low[i], high[i], _STEP):
            size /= _STEP
        changed |= size != sizes[i]
        sizes[i] = size
    for index in range(len(program.layers) * changed):
        weight, source, sources, node, width, tune = layer_at(program, index)
        for s in range(sources):
            origin = program.sources[source + s]
            size = min(sizes[origin], walk.caps[origin]) + abs(program.centers[source + s])
            walk.amounts[s], walk.picks[s] = abs(tuning[tune + s]) * size, s
        out = span(sizes, node, width)
        for j in range(width):
            out[j] = abs(tuning[tune + sources + j])
        matrix = span(program.weights, weight, sources * width)
        add_rows(out, walk.amounts, span(walk.picks, 0, sources), matrix, True)


@inline_subroutine
def _touch(walk: Walk, node: int, count: int) -> int:
    """Where a node's `count` lanes begin. They start from zero."""
    if not walk.touched[node]:
        walk.touched[node] = 1
        clear(span(walk.lanes, node * count, count))
    return node * count


@inline_subroutine
def is_dead(program: Program, high: Array, node: int) -> bool:
    """Whether a node is 0 all over the branch."""
    return (program.leaks[node] == 0) & (high[node] <= 0)


@lean_subroutine
def _seed(program: Program, tuning: Array, index: int, half: int, high: Array, walk: Walk) -> None:
    """Start the lanes from p and −p of the first `half` of `walk.units`."""
    weight, source, sources, _, width, tune = layer_at(program, index)
    units, constants, amounts = span(walk.units, 0, half), span(walk.constants, 0, half), walk.amounts
    for c in range(half):
        constants[c] = tuning[tune + sources + units[c]]
    for s in range(sources):
        origin, factor, center = program.sources[source + s], tuning[tune + s], program.centers[source + s]
        if center == 0 and is_dead(program, high, origin):
            continue
        row, used = span(program.weights, weight + s * width, width), False
        for c in range(half):
            amounts[c] = factor * row[np.uint64(units[c])]
            used |= amounts[c] != 0
        if used:
            plus = span(walk.lanes, _touch(walk, origin, 2 * half), 2 * half)
            minus = span(plus, half, half)
            for c in range(half):
                plus[c] += amounts[c]
                minus[c] -= amounts[c]
                constants[c] -= amounts[c] * center
    for c in range(half):
        walk.constants[half + c] = -constants[c]


@lean_subroutine
def _pull_back(
    program: Program, tuning: Array, index: int, count: int, low: Array, high: Array, walk: Walk
) -> None:
    """Pass `count` lanes through one layer."""
    weight, source, sources, node, width, tune = layer_at(program, index)
    constants, leak, live = span(walk.constants, 0, count), program.leaks[node], 0
    for j in range(width):
        if not walk.touched[node + j]:
            continue
        walk.touched[node + j] = 0
        if leak < 1 and low[node + j] < 0:
            least, most, lanes = low[node + j], high[node + j], span(walk.lanes, (node + j) * count, count)
            under, over = lines(least, most, leak)
            lift = max((1 - over) * most, (leak - over) * least) if most > 0 else 0 * leak
            for c in range(count):
                falling = min(lanes[c], 0 * lift)
                constants[c] += falling * lift
                lanes[c] = under * lanes[c] + (over - under) * falling
        elif leak == 1:  # an output's rounding counts by its adjoint, since sizes past it are capped
            pad, lanes = (
                _PAD * walk.rounding[0] * walk.sizes[node + j],
                span(walk.lanes, (node + j) * count, count),
            )
            for c in range(count):
                constants[c] -= pad * abs(lanes[c])
        walk.live[live], walk.offsets[live] = j, tuning[tune + sources + j]
        live += 1
    if not live:
        return
    matrix, amounts, picks = span(walk.lanes, node * count, width * count), walk.amounts, walk.picks
    units, offsets = span(walk.live, 0, live), walk.offsets
    for s in range(sources):
        origin, factor, center = program.sources[source + s], tuning[tune + s], program.centers[source + s]
        if center == 0 and is_dead(program, high, origin):
            continue
        row, used = span(program.weights, weight + s * width, width), 0
        for k in range(live):
            amount = factor * row[np.uint64(units[k])]
            offsets[k] -= amount * center
            amounts[np.uint64(used)], picks[np.uint64(used)] = amount, units[k]
            used += amount != 0
        if used:
            add_rows(
                span(walk.lanes, _touch(walk, origin, count), count),
                amounts,
                span(picks, 0, used),
                matrix,
                False,
            )
    add_rows(constants, offsets, units, matrix, False)


@lean_subroutine
def tighten(program: Program, tuning: Array, low: Array, high: Array, walk: Walk) -> bool:
    """Narrow the range of each undecided unit that is `ranged`. False if some range is left empty."""
    d = len(program.lower)
    for index in range(len(program.layers)):
        _, _, _, node, width, _ = layer_at(program, index)
        if program.leaks[node] == 1 or not walk.ranged[node]:
            continue
        half = 0 * width  # not a Python int, for which numba would compile callees again
        for j in range(width):
            walk.units[half] = j
            half += (low[node + j] < 0) & (high[node + j] > 0)
        if not half:
            continue
        _seed(program, tuning, index, half, high, walk)
        for earlier in range(index - 1, -1, -1):
            _pull_back(program, tuning, earlier, 2 * half, low, high, walk)
        constants = span(walk.constants, 0, 2 * half)
        for i in range(d):
            lanes, least, most = span(walk.lanes, _touch(walk, i, 2 * half), 2 * half), low[i], high[i]
            walk.touched[i] = 0
            for c in range(2 * half):
                constants[c] += min(lanes[c] * least, lanes[c] * most)
            for c in range(half if len(walk.influence) else 0):
                walk.influence[node + walk.units[c], i] = abs(lanes[c]) + abs(lanes[half + c])
        for c in range(half):
            unit = node + walk.units[c]
            pad = _PAD * walk.rounding[0] * walk.sizes[unit]
            if constants[c] - pad > low[unit]:
                low[unit] = constants[c] - pad
            if pad - constants[half + c] < high[unit]:
                high[unit] = pad - constants[half + c]
            if low[unit] > high[unit]:
                return False
    return True
