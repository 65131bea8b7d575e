"""What makes a model well formed: its shapes, the signs that keep it convex, and parts that agree."""

from __future__ import annotations

from numbers import Real
from typing import TYPE_CHECKING

import numpy as np

from cvxnn._core.arrays import as_choice, list_names
from cvxnn._core.categories import fold_level
from cvxnn._core.errors import InputError, NotConvexError
from cvxnn.model.curves import ELU, RELU

if TYPE_CHECKING:
    from cvxnn.model.convex import ConvexModel

CURVATURES = ("convex", "concave")
FREE = "free"


def as_leak(leak: float) -> float:
    """The checked slope left of zero."""
    if not isinstance(leak, Real) or not 0 <= float(leak) < 1:
        raise NotConvexError(f"leak, the slope left of zero, must be in [0, 1); got {leak!r}.")
    return float(leak)


def check_model(model: ConvexModel) -> None:
    """Raise an error that names the first broken rule, if any."""
    _check_shapes(model)
    _check_signs(model)
    _check_parts(model)
    _check_kinds(model)


def _check_shapes(model: ConvexModel) -> None:
    depth = len(model.input_weights)
    if not depth or len(model.biases) != depth or len(model.hidden_weights) != depth - 1:
        raise InputError(
            "A network of k layers needs k input_weights, k biases and k − 1 hidden_weights; got "
            f"{depth}, {len(model.biases)} and {len(model.hidden_weights)}."
        )
    widths = [bias.size for bias in model.biases]
    if not model.n_inputs or not all(widths):
        raise InputError("A network needs at least one input, and at least one unit in every layer.")
    expected: dict[str, list[tuple[int, ...]]] = {
        "biases": [(width,) for width in widths],
        "input_weights": [(width, model.n_inputs) for width in widths],
        "hidden_weights": list(zip(widths[1:], widths, strict=False)),
    }
    for name, shapes in expected.items():
        for k, (array, shape) in enumerate(zip(getattr(model, name), shapes, strict=True)):
            if array.shape != shape:
                raise InputError(
                    f"{name}[{k}] has shape {array.shape}, but {model.n_inputs} inputs and layers of "
                    f"{widths} units need {shape}. Each row belongs to one unit."
                )
    if len(model.curvature) != widths[-1] or model.n_outputs != widths[-1]:
        raise InputError(f"Give one name and one curvature for each of the {widths[-1]} outputs.")


def _check_signs(model: ConvexModel) -> None:
    as_leak(model.leak)
    if set(model.curvature) == {FREE}:
        if model.curves:
            raise NotConvexError("Smooth units are solved only in a convex or concave network. Use ReLUs.")
        return
    if FREE in model.curvature:
        raise InputError("The outputs of one network are all free, or none is. Use two models.")
    signs = [1 if as_choice(word, "curvature", CURVATURES) == "convex" else -1 for word in model.curvature]
    for k, weights in enumerate(model.hidden_weights):
        signed = weights * np.array(signs)[:, None] if k == len(model.hidden_weights) - 1 else weights
        if signed.min() < 0:
            row, column = np.unravel_index(signed.argmin(), signed.shape)
            raise NotConvexError(
                f"hidden_weights[{k}][{row}, {column}] is {weights[row, column]:g}. Hidden weights "
                "must be non-negative (non-positive into a concave output), or the network is not "
                "convex. Clamp them during training, or pass curvature='concave' for a concave output, or "
                "'free'."
            )


def _check_parts(model: ConvexModel) -> None:
    names = (*model.input_names, *model.context_names, *model.output_names)
    if not all(isinstance(name, str) for name in names) or len(set(names)) < len(names):
        raise InputError(f"Inputs, context and outputs need distinct names; got {list_names(names)}.")
    as_choice(model.link, "link", ("identity", "logit"))
    path, scale, report = model.context_path, model.output_scale, model.report
    known, rule = model.uncertainty, model.region and model.region.rule
    agree = {
        "list of curves": not model.curves
        or (
            [codes.shape for codes in model.curves] == [(width,) for width in model.hidden]
            and np.isin(np.concatenate(model.curves), range(RELU, ELU + 1)).all()
        ),
        "input_center": model.input_center.shape == (model.n_inputs,),
        "context_path": (path.center.size, path.biases[-1].size) == (model.n_context, model.base_tuning.size)
        if path
        else not model.n_context,
        "output_scale": scale is None or (scale.shape == (model.n_outputs,) and (scale >= 0).all()),
        "region": model.region is None or model.region.center.size == model.n_inputs + model.n_context,
        "report": report is None
        or (
            len(report.held_out_error) == len(report.linear_error) == model.n_outputs
            and len(report.quadratic_error) in (0, model.n_outputs)
        ),
        "uncertainty": known is None
        or (
            len(known.follows_rule) == model.n_inputs
            and [(own.center.size, own.effects.shape) for own in known.posteriors]
            == [(model.n_inputs + model.n_context, (model.n_inputs,))] * model.n_outputs
        ),
        "region's rule": rule is None or rule.center.size == model.n_context > 0,
    }
    for name, fits in agree.items():
        if not fits:
            raise InputError(f"The model's {name} does not fit its inputs, context and outputs.")


def _check_kinds(model: ConvexModel) -> None:
    kinds = model.kinds
    if unknown := [
        name for name in (*kinds.integers, *kinds.running, *kinds.also_stops) if name not in model.input_names
    ]:
        raise InputError(
            f"The model's kinds name {list_names(unknown)}, but its inputs are "
            f"{list_names(model.input_names)}."
        )
    for name, (low, high) in kinds.running.items():
        if not (0 < low <= high < np.inf or -np.inf < low <= high < 0):
            raise InputError(
                f"The running range of {name!r} is {low:g} to {high:g}. Give finite ends on one side of 0, "
                "the lower first."
            )
    if kinds.switch is not None and kinds.switch not in kinds.running:
        raise InputError(f"The switch {kinds.switch!r} has no running range. Add it to the kinds' running.")
    for name, leader in kinds.off_with.items():
        if not {name, leader} <= {*kinds.running} or leader in kinds.off_with:
            raise InputError(
                f"{name!r} cannot go off with {leader!r}. Both need a running range, and the second may "
                "follow no other."
            )
    names = (*model.input_names, *model.context_names, *model.output_names)
    for name, levels in kinds.categories.items():
        if name in names or not levels or len(set(map(fold_level, levels))) < len(levels):
            raise InputError(f"The category {name!r} needs distinct levels, and a name that no column has.")
        columns = kinds.level_columns(name)
        if not any({*columns} <= {*group} for group in (model.input_names, model.context_names)):
            raise InputError(
                f"The category {name!r} needs the columns {list_names(columns)}, all as inputs or all as "
                "context."
            )
