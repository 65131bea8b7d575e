"""Opening an ONNX file safely, and checking the copy of its network."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from cvxnn._core.arrays import Array
from cvxnn._core.errors import CvxnnError, InputError
from cvxnn.model import ConvexModel
from cvxnn.nn.importing.blocks import named_as, to_model
from cvxnn.nn.importing.probing import difference, verified

_PICKLES = (".pkl", ".pickle", ".joblib", ".pt", ".pth", ".ckpt", ".sav")


def read_onnx(source: Any) -> ConvexModel:
    """The model of an ONNX file or `ModelProto`. Its inputs and outputs are the graph's, side by side."""
    is_file = isinstance(source, str | os.PathLike)
    if is_file:
        _check_name(Path(source))
    try:
        import onnx
    except ImportError:
        raise InputError("Reading ONNX needs the package onnx. Install it with: pip install onnx") from None
    from cvxnn.nn.importing.onnx_graph import Graph

    try:
        proto = onnx.load(source, "protobuf", load_external_data=False) if is_file else source
        graph = Graph(_self_contained(proto, Path(source).parent if is_file else None))
        with np.errstate(all="ignore"):
            return _copy(graph)
    except (CvxnnError, MemoryError):
        raise
    except Exception as error:  # protobuf, onnx and NumPy each have errors of their own for a bad graph
        raise InputError(
            f"{source if is_file else 'The model'} is damaged, or is not ONNX ({error}). Export it again."
        ) from error


def _check_name(path: Path) -> None:
    if not path.is_file():
        raise InputError(f"There is no file {path}. Check the name and the folder.")
    if path.suffix.lower() in _PICKLES:
        raise InputError(
            f"{path} is named like a pickle, which can run any code, so it is not opened. Export the network "
            "to ONNX; or, if you trust the file, load it in Python and pass the network to import_network."
        )
    if path.suffix.lower() in (".keras", ".h5"):
        raise InputError("Save the Keras model with model.export(path, format='onnx'), and import that file.")


def _self_contained(proto: Any, folder: Path | None) -> Any:
    """The model with its functions written out, and with weights that lie in files of their own read in."""
    from onnx import external_data_helper, inliner

    if proto.functions:
        proto = inliner.inline_local_functions(proto)
    fixed = [
        tensor for node in proto.graph.node for item in node.attribute for tensor in (item.t, *item.tensors)
    ]
    for tensor in filter(external_data_helper.uses_external_data, (*proto.graph.initializer, *fixed)):
        if folder is None:
            raise InputError("This model's weights are in another file. Give the path of the ONNX file.")
        name = external_data_helper.ExternalDataInfo(tensor).location
        if not (folder / name).resolve().is_relative_to(folder.resolve()):
            raise InputError(
                f"The weights are said to be in {name!r}, which is outside the file's folder, so they are "
                "not "
                "read. Export the network again, with its weights in the file or beside it."
            )
        if not (folder / name).is_file():
            raise InputError(f"The weights are in {name!r}, which is missing. Put it beside the ONNX file.")
        external_data_helper.load_external_data_for_tensor(tensor, str(folder))
        tensor.ClearField("data_location")  # or an older onnx looks for the file again
    return proto


def _copy(graph: Any) -> ConvexModel:
    model = to_model(graph.blocks())
    if graph.sigmoid is None:
        model = verified(model, lambda rows: np.hstack(graph.run(rows, graph.outputs)))
        return named_as(model, graph.input_names, graph.output_names(model.n_outputs))
    model = replace(model, link="logit")

    def probabilities(rows: Array) -> Array:
        """A classifier's last output holds them. It may have the label before it, and 1 − p beside p."""
        return graph.run(rows, graph.outputs[-1:])[0][:, -model.n_outputs :]

    if graph.numeric_outputs > 1 or difference(model, probabilities):
        graph.refuse(graph.sigmoid)
    return named_as(model, graph.input_names, None)
