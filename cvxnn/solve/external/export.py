"""A program's epigraph as an LP or MPS file, for any other solver."""

import re
import shutil
import tempfile
import unicodedata
from collections.abc import Sequence
from pathlib import Path

import highspy
import numpy as np
from scipy import sparse

from cvxnn._core.arrays import Array
from cvxnn._core.errors import InputError
from cvxnn._core.files import FilePath, atomic_write
from cvxnn.program.program import Instance, Program, layer_parts


def column_name(index: int, name: str) -> str:
    """A name that every reader takes. Its number keeps it distinct, and from being read as a keyword."""
    letters = unicodedata.normalize("NFKD", name).encode("ascii", "ignore").decode()
    return "_".join([f"u{index + 1}", *re.findall("[A-Za-z0-9]+", letters)])[:32]


def export(
    program: Program, instance: Instance, sign: int, names: Sequence[str], path: FilePath
) -> dict[str, str]:
    """Write the file that `path`'s ending asks for, and return the columns of the variables.

    The variables and the objective are in the user's units. Each node is also a column `z`, scaled to about
    1, since solvers drop small entries and their tolerances are absolute. The column `one` carries the
    objective's constant, on whose sign readers of MPS files disagree.
    """
    suffix = Path(path).suffix.lower()
    if suffix not in (".lp", ".mps"):
        raise InputError(f"Cannot export to {path}. End the name with .lp or .mps.")
    d, n, count = len(program.lower), len(program.leaks), len(program.row_scales)
    middles, radii, sizes = program.ranges.copy()
    middles[program.leaks == 0] = 0
    units = np.where(radii > 0, radii, np.where(sizes > 0, sizes, 1.0))
    matrix, lows, highs = _network_rows(program, instance.tuning, middles, units)

    entries = program.row_weights, program.row_nodes, program.row_starts
    rows = sparse.csr_array(entries, shape=(len(program.row_starts) - 1, n))
    offsets, rows = rows @ middles, rows @ sparse.diags_array(units)
    shrink = 1 / np.where(program.row_scales > 0, program.row_scales, 1.0)[1:]
    squares = sparse.diags_array(2 * program.curvatures) @ rows[count:]
    ties = 1 / np.maximum(1, np.sqrt(units[:d])) / np.minimum(1, units[:d])
    blocks = [
        [
            sparse.diags_array(ties),
            sparse.diags_array(-ties * units[:d], shape=(d, n)),
            sparse.csr_array((d, 1)),
        ],
        [None, sparse.vstack((matrix, sparse.diags_array(shrink) @ rows[1:count])), None],
    ]
    table = sparse.block_array(blocks, format="csc")

    model = highspy.HighsModel()
    lp = model.lp_
    lp.num_row_, lp.num_col_ = table.shape
    lp.sense_ = highspy.ObjSense.kMinimize if sign > 0 else highspy.ObjSense.kMaximize
    slopes = rows[[0]].toarray()[0] + squares.T @ offsets[count:]
    lp.col_cost_ = sign * np.r_[instance.cost, slopes, offsets[0] + program.curvatures @ offsets[count:] ** 2]
    lp.col_lower_ = np.r_[program.lower, np.where(program.leaks == 0, 0, -np.inf), 1]
    lp.col_upper_ = np.r_[program.upper, np.full(n, np.inf), 1]
    lp.row_lower_ = np.r_[ties * middles[:d], lows, np.full(count - 1, -np.inf)]
    lp.row_upper_ = np.r_[ties * middles[:d], highs, shrink * (instance.limits - offsets[:count])[1:]]
    lp.a_matrix_.start_, lp.a_matrix_.index_, lp.a_matrix_.value_ = table.indptr, table.indices, table.data
    columns = [column_name(index, name) for index, name in enumerate(names)]
    lp.col_names_ = [*columns, *(f"z{node + 1}" for node in range(n)), "one"]
    lp.row_names_ = [f"r{row + 1}" for row in range(table.shape[0])]
    if len(program.curvatures):
        parts = sparse.csr_array((d, d)), sign * rows[count:].T @ squares, sparse.csr_array((1, 1))
        half, hessian = sparse.tril(sparse.block_diag(parts), format="csc"), model.hessian_
        hessian.dim_, hessian.start_ = half.shape[0], half.indptr
        hessian.index_, hessian.value_ = half.indices, half.data
    _write(model, path, suffix)
    return dict(zip(names, columns, strict=True))


def _network_rows(
    program: Program, tuning: Array, middles: Array, units: Array
) -> tuple[sparse.csr_array, Array, Array]:
    """Rows over the scaled nodes, and their ends: `z ≥ p` and `z ≥ leak·p`, or `z = p` with no ReLU."""
    rows, lows, highs = [], [], []
    for layer in program.layers:
        nodes, matrix, sources, centers, factors, biases = layer_parts(program, layer)
        leak, weights = program.leaks[nodes.start], matrix.T * tuning[factors]
        constant = weights @ (middles[sources] - centers) + tuning[biases]
        slopes = sparse.coo_array(weights * units[sources] / units[nodes, None])
        shape = (len(constant), len(units))
        before = sparse.csr_array((slopes.data, (slopes.row, sources[slopes.col])), shape=shape)
        for share in {1.0, leak} - {0.0}:
            rows.append(sparse.eye_array(*shape, k=nodes.start) - share * before)
            lows.append((share * constant - middles[nodes]) / units[nodes])
            highs.append(lows[-1] if leak == 1 else np.full(len(constant), np.inf))
    return sparse.vstack(rows), np.concatenate(lows), np.concatenate(highs)


def _write(model: highspy.HighsModel, path: FilePath, suffix: str) -> None:
    writer = highspy.Highs()
    writer.setOptionValue("output_flag", False)
    writer.setOptionValue("small_matrix_value", 1e-12)
    with atomic_write(path) as stream, tempfile.TemporaryDirectory() as folder:
        draft = Path(folder, f"problem{suffix}")
        if highspy.HighsStatus.kError in (writer.passModel(model), writer.writeModel(str(draft))):
            raise InputError(
                f"Cannot export to {path}: some number is too large. Rescale the inputs or costs."
            )
        with draft.open("rb") as text:
            text.seek(max(0, draft.stat().st_size - 16))
            if not text.read().endswith((b"\nend\n", b"\nENDATA\n", b"\nend\r\n", b"\nENDATA\r\n")):
                # HiGHS does not notice a full disk.
                raise InputError(f"Cannot write {path}: {tempfile.gettempdir()} is full. Make room there.")
            text.seek(0)
            shutil.copyfileobj(text, stream)
