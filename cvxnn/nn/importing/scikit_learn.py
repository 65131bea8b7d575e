"""Reading scikit-learn's MLPs, with the affine steps before and after them."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn import preprocessing
from sklearn.compose import ColumnTransformer, TransformedTargetRegressor
from sklearn.decomposition import PCA, TruncatedSVD
from sklearn.exceptions import NotFittedError
from sklearn.feature_selection import SelectorMixin
from sklearn.frozen import FrozenEstimator
from sklearn.impute import KNNImputer, SimpleImputer
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from cvxnn._core.arrays import Array, as_count
from cvxnn._core.errors import InputError
from cvxnn.model import ConvexModel
from cvxnn.nn.importing import refusals
from cvxnn.nn.importing.blocks import Block, named_as, to_model
from cvxnn.nn.importing.probing import FAR, verified
from cvxnn.nn.options import MAX_COLUMNS

_SCALERS = (
    preprocessing.StandardScaler,
    preprocessing.MinMaxScaler,
    preprocessing.MaxAbsScaler,
    preprocessing.RobustScaler,
)
# An imputer leaves a complete row as it is.
_AFFINE = (*_SCALERS, PCA, TruncatedSVD, SelectorMixin, SimpleImputer, KNNImputer)


def read_scikit_learn(estimator: Any) -> ConvexModel:
    """The model of a fitted estimator, whose inputs are those of the estimator's `predict`."""
    before, network, after = _parts(estimator)
    first = next(step for step in (*before, network) if hasattr(step, "n_features_in_"))
    names, count = (
        getattr(first, "feature_names_in_", None),
        as_count(first.n_features_in_, "inputs", 1, MAX_COLUMNS),
    )
    classifies = isinstance(network, MLPClassifier)
    _check_units(network)

    def table(rows: Array) -> Any:
        return rows if names is None else pd.DataFrame(rows, columns=names)

    try:
        matrix, shift = _affine_map([table, *(step.transform for step in before)], count)
    except (ValueError, TypeError) as error:
        raise InputError(
            f"The steps before the network do not run on a table of numbers ({error}). Convert its columns "
            "to numbers before the pipeline, and fit again."
        ) from error
    blocks, source = [Block.inputs(count)], 0
    for weights, bias in zip(network.coefs_, network.intercepts_, strict=True):
        matrix, shift = weights.T @ matrix, weights.T @ shift + bias
        if network.activation == "relu" and len(blocks) < len(network.coefs_):
            blocks.append(Block.of({source: matrix}, shift, 0.0))
            matrix, shift, source = np.eye(len(shift)), np.zeros(len(shift)), source + 1
    scale, offset = _affine_map([step.inverse_transform for step in after], len(shift))
    blocks.append(Block.of({source: scale @ matrix}, scale @ shift + offset))
    model = replace(to_model(blocks), link="logit" if classifies else "identity")

    def predict(rows: Array) -> Array:
        if classifies:
            return estimator.predict_proba(table(rows))[:, -model.n_outputs :]
        return estimator.predict(table(rows))

    return named_as(verified(model, predict), None if names is None else list(names), None)


def _parts(estimator: Any) -> tuple[list[Any], Any, list[Any]]:
    """The steps that the inputs pass, the MLP, and the steps whose inverses its outputs pass, in order."""
    try:
        check_is_fitted(estimator)
    except NotFittedError:
        raise InputError(f"This {type(estimator).__name__} is not fitted. Call its fit first.") from None
    except TypeError:  # not an estimator, as the end of a pipeline may be
        pass
    if isinstance(estimator, MLPRegressor | MLPClassifier):
        return [], estimator, []
    if isinstance(estimator, Pipeline):
        before, network, after = _parts(estimator[-1])
        return [*_affine_steps(estimator[:-1]), *before], network, after
    if isinstance(estimator, TransformedTargetRegressor):
        before, network, after = _parts(estimator.regressor_)
        return before, network, [*after, *reversed(list(_affine_steps(estimator.transformer_)))]
    if isinstance(estimator, FrozenEstimator):
        return _parts(estimator.estimator)
    if hasattr(estimator, "best_estimator_"):
        return _parts(estimator.best_estimator_)
    raise InputError(
        f"Cannot import a {type(estimator).__name__}. Of scikit-learn's estimators, MLPRegressor and "
        "MLPClassifier are read, alone or at the end of a Pipeline."
    )


def _affine_steps(step: Any) -> Iterator[Any]:
    """A transformer as a flat sequence of steps, each known by its class to be affine."""
    if isinstance(step, Pipeline):
        for _, inner in step.steps:
            yield from _affine_steps(inner)
    elif isinstance(step, FrozenEstimator):
        yield from _affine_steps(step.estimator)
    elif isinstance(step, ColumnTransformer):
        for _, inner, _ in step.transformers_:
            list(_affine_steps(inner))
        yield step
    elif getattr(step, "clip", False):
        raise InputError(f"Cannot import {type(step).__name__}(clip=True): it is not affine. Set clip=False.")
    elif not pd.isna(getattr(step, "missing_values", None)):
        raise InputError(
            f"Cannot import an imputer that replaces {step.missing_values!r}, since it jumps there. Mark "
            "gaps as NaN."
        )
    elif isinstance(step, _AFFINE) or (
        isinstance(step, preprocessing.FunctionTransformer)
        and step.func is None
        and step.inverse_func is None
    ):
        yield step
    elif step not in (None, "passthrough", "drop"):
        raise InputError(
            f"Cannot import the step {type(step).__name__}: it is not known to be affine, as scalers and PCA "
            "are. Import the MLP alone, and solve in the units that it sees; or fit again without that step."
        )


def _check_units(network: Any) -> None:
    if network.activation not in ("relu", "identity"):
        raise InputError(
            f"Cannot import activation={network.activation!r}. {refusals.reason(network.activation)} "
            "Fit again with activation='relu'."
        )
    if network.out_activation_ == "softmax":
        raise InputError(
            f"This classifier has {len(network.classes_)} classes, whose softmax is not piecewise linear. "
            "Fit the class of interest against the rest."
        )
    if network.out_activation_ not in ("identity", "logistic"):
        raise InputError(
            f"The output passes through {network.out_activation_}, which is not piecewise linear. Fit again "
            "with loss='squared_error'."
        )


def _affine_map(steps: list[Callable[[Any], Any]], count: int) -> tuple[Array, Array]:
    """The matrix and the shift of affine steps that are applied in turn to rows of `count` numbers."""
    rows = np.vstack((np.zeros(count), FAR * np.eye(count)))
    for step in steps:
        rows = step(rows)
    rows = np.asarray(rows, dtype=float).reshape(count + 1, -1)
    return (rows[1:] - rows[0]).T / FAR, rows[0]
