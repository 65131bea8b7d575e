"""`import_network`: one way in for networks from scikit-learn, torch and ONNX."""

import os
from collections.abc import Sequence

from cvxnn._core.errors import InputError
from cvxnn.model import ConvexModel
from cvxnn.nn.importing.blocks import named_as


def import_network(
    source: object,
    *,
    n_inputs: int | None = None,
    input_names: Sequence[str] | None = None,
    output_names: Sequence[str] | None = None,
) -> ConvexModel:
    """A float64 copy of a trained ReLU network, with its scalers, checked against it on sample rows.

    The network need not be convex. Its curvature is "convex" or "concave" where the weights' signs prove
    that, and otherwise "free". Where it ends in a sigmoid, as a binary classifier does, the model gives the
    log odds of the second class.

    Args:
        source: A scikit-learn `MLPRegressor` or binary `MLPClassifier`, alone or in a `Pipeline`, a
            `TransformedTargetRegressor` or a fitted search; a torch module; or an ONNX model or its file.
        n_inputs: Needed only for a torch module whose weights do not tell it.
        input_names: By default, the names that the source knows, or x1, x2, ...

    Raises:
        InputError: Names the operation that cannot be imported, and says why.

    >>> from sklearn.neural_network import MLPRegressor
    >>> network = MLPRegressor(hidden_layer_sizes=(8,), solver="lbfgs", random_state=0)
    >>> _ = network.fit([[0], [1], [2], [3]], [0, 1, 0, 1])
    >>> import_network(network, input_names=["speed"])
    ConvexModel(inputs=['speed'], outputs={'y': 'free'}, hidden=(8,))
    """
    libraries = {kind.__module__.partition(".")[0] for kind in type(source).__mro__}
    if "keras" in libraries or "tensorflow" in libraries:
        raise InputError("Save the Keras model with model.export(path, format='onnx'), and import that file.")
    if "torch" in libraries:
        from cvxnn.nn.importing.torch_modules import read_torch

        named = len(input_names) if isinstance(input_names, list | tuple) else None
        model = read_torch(source, named if n_inputs is None else n_inputs, convex=False)
    elif "sklearn" in libraries:
        from cvxnn.nn.importing.scikit_learn import read_scikit_learn

        model = read_scikit_learn(source)
    elif isinstance(source, str | os.PathLike) or type(source).__name__ == "ModelProto":
        from cvxnn.nn.importing.onnx_files import read_onnx

        model = read_onnx(source)
    else:
        raise InputError(
            f"Cannot import an object of type {type(source).__name__}. Give a scikit-learn MLP, a torch "
            "module (not its "
            "state_dict), or an ONNX file."
        )
    if n_inputs is not None and n_inputs != model.n_inputs:
        raise InputError(f"n_inputs is {n_inputs}, but the network takes {model.n_inputs}. Leave it out.")
    return named_as(model, input_names, output_names)
