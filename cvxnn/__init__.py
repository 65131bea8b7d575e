"""Neural networks that can be solved exactly. Public names are imported on first use."""

from typing import TYPE_CHECKING

from cvxnn._core.lazy import on_first_use

__version__ = "0.1.0"

_HOMES = {
    "ConvexModel": "model",
    "CvxnnError": "_core.errors",
    "InputError": "_core.errors",
    "NoSolutionError": "_core.errors",
    "NotConvexError": "_core.errors",
    "Result": "_core.result",
    "Status": "_core.result",
    "Limit": "solve",
    "Problem": "solve",
    "check": "entry",
    "compile_kernels": "compiling",
    "fit": "nn",
    "from_torch": "nn",
    "import_network": "nn",
    "load": "entry",
    "load_result": "entry",
    "maximize": "solve",
    "minimize": "solve",
    "save_result": "entry",
    "to_cvxpy": "solve.expression",
}
_PACKAGES = ("advice", "cluster", "compare", "control", "invertible", "landscape", "nn", "plots", "tables")
__all__ = list(_HOMES)

if TYPE_CHECKING:
    from cvxnn import advice as advice
    from cvxnn import cluster as cluster
    from cvxnn import compare as compare
    from cvxnn import control as control
    from cvxnn import invertible as invertible
    from cvxnn import landscape as landscape
    from cvxnn import nn as nn
    from cvxnn import plots as plots
    from cvxnn import tables as tables
    from cvxnn._core.errors import CvxnnError as CvxnnError
    from cvxnn._core.errors import InputError as InputError
    from cvxnn._core.errors import NoSolutionError as NoSolutionError
    from cvxnn._core.errors import NotConvexError as NotConvexError
    from cvxnn._core.result import Result as Result
    from cvxnn._core.result import Status as Status
    from cvxnn.compiling import compile_kernels as compile_kernels
    from cvxnn.entry import check as check
    from cvxnn.entry import load as load
    from cvxnn.entry import load_result as load_result
    from cvxnn.entry import save_result as save_result
    from cvxnn.model import ConvexModel as ConvexModel
    from cvxnn.nn import fit as fit
    from cvxnn.nn import from_torch as from_torch
    from cvxnn.nn import import_network as import_network
    from cvxnn.solve import Limit as Limit
    from cvxnn.solve import Problem as Problem
    from cvxnn.solve import maximize as maximize
    from cvxnn.solve import minimize as minimize
    from cvxnn.solve.expression import to_cvxpy as to_cvxpy
else:  # hidden from type checkers, which would take a misspelt name for Any
    __getattr__, __dir__ = on_first_use(globals(), _HOMES, _PACKAGES)
