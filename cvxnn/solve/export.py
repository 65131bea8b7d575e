"""A program's standard form as an LP or MPS file, for any other solver."""

import re
import shutil
import tempfile
import unicodedata
from collections.abc import Sequence
from pathlib import Path

import highspy
import numpy as np
from scipy import sparse

from cvxnn._core.errors import InputError
from cvxnn._core.files import FilePath, atomic_write
from cvxnn.program.checker.verdict import TOLERANCE
from cvxnn.program.matrices import Matrices
from cvxnn.program.program import Instance, Program
from cvxnn.program.standard_form import StandardForm
from cvxnn.solve.solvers.dispatch import Dispatcher
from cvxnn.solve.solvers.external.highs import as_lp, new_highs
from cvxnn.solve.solvers.interface import Deadline
from cvxnn.solve.solvers.rescaling import narrowed

_NEGATED = b"* A maximisation, written as the minimisation of its negative. Negate the objective's value.\n"


def column_name(index: int, name: str) -> str:
    """A name that every reader takes. Its number keeps it distinct, and from being read as a keyword."""
    letters = unicodedata.normalize("NFKD", name).encode("ascii", "ignore").decode()
    return "_".join([f"u{index + 1}", *re.findall("[A-Za-z0-9]+", letters)])[:32]


def export(
    program: Program, instance: Instance, sign: int, names: Sequence[str], path: FilePath, mixed: bool = False
) -> list[str]:
    """Write the file that `path`'s ending asks for, and return the columns of the variables.

    The variables and the objective are in the user's units. They are tied to the standard form's columns `z`.
    Readers of MPS files disagree on the sign of the objective's constant, so the column `one` carries it; and
    on how to maximise, so such a file always minimises. A program that needs a tree is `mixed`, and gives a
    MILP.
    """
    suffix = Path(path).suffix.lower()
    if suffix not in (".lp", ".mps"):
        raise InputError(f"Cannot export to {path}. End the name with .lp or .mps.")
    scaled = program
    if not mixed:  # a box that is far too wide says nothing about scale, so centre the columns on a solution
        point = Dispatcher(program, TOLERANCE).solve(instance, "auto", Deadline(10)).point
        scaled = narrowed(program, instance, point)
    form = StandardForm(Matrices(scaled), instance, mixed)
    d, n, sense = len(program.lower), len(form.lower), sign if suffix == ".lp" else 1
    hessian, slopes, constant = (sense * form.scale * part for part in form.quadratic_form())
    units = form.units[:d]
    ties = 1 / np.maximum(1, np.sqrt(units)) / np.minimum(1, units)
    blocks = [
        sparse.diags_array(ties),
        sparse.diags_array(-ties * units, shape=(d, n)),
        sparse.csr_array((d, 1)),
    ]

    model = highspy.HighsModel()
    model.lp_ = as_lp(
        np.r_[np.zeros(d), slopes, constant],
        np.r_[program.lower, np.full(d, -np.inf), form.lower[d:], 1],
        np.r_[program.upper, np.full(d, np.inf), form.upper[d:], 1],
        sparse.block_array([blocks, [None, form.matrix, None]]),
        np.r_[ties * form.middles[:d], form.sides],
        np.r_[np.ones(d, bool), form.equal],
        np.r_[form.whole[:d], np.zeros(d, bool), form.whole[d:], False],
    )
    lp, columns = model.lp_, [column_name(index, name) for index, name in enumerate(names)]
    lp.sense_ = highspy.ObjSense.kMinimize if sense > 0 else highspy.ObjSense.kMaximize
    lp.col_names_ = [*columns, *(f"z{node + 1}" for node in range(n)), "one"]
    lp.row_names_ = [f"r{row + 1}" for row in range(lp.num_row_)]
    if len(program.curvatures):
        parts = sparse.csr_array((d, d)), hessian, sparse.csr_array((1, 1))
        half, entries = sparse.tril(sparse.block_diag(parts), format="csc"), model.hessian_
        entries.dim_, entries.start_ = half.shape[0], half.indptr
        entries.index_, entries.value_ = half.indices, half.data
    _write(model, path, suffix, _NEGATED * (sense != sign))
    return columns


def _write(model: highspy.HighsModel, path: FilePath, suffix: str, comment: bytes) -> None:
    writer = new_highs()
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
            stream.write(comment)
            shutil.copyfileobj(text, stream)
