"""Pictures of a fitted model: predicted against measured, and the objective around an optimum."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from cvxnn._core.arrays import Array, Columns, Mask, as_matrix
from cvxnn._core.categories import as_columns
from cvxnn._core.marks import find_marks
from cvxnn._core.result import Result
from cvxnn.model import ConvexModel
from cvxnn.plots.canvas import BLUE, GREY, ORANGE, RED, panels, plain

_MOST_POINTS = 5000
_MOST_PANELS = 12
_VAST = 1e6  # a bound this many times further off than the optimum is large is not drawn


def plot_fit(
    model: ConvexModel,
    X: Columns,
    y: Columns,
    context: Columns | None = None,
    held_out: ArrayLike | None = None,
) -> Figure:
    """Predicted against measured, a panel for each output. `held_out` marks rows that were not trained on."""
    figure, axes = panels(min(model.n_outputs, _MOST_PANELS), size=(4.6, 4.2))
    _draw_fit(axes, model, X, y, context, held_out)
    return figure


def plot_optimum(result: Result) -> Figure:
    """The objective along each free input through the optimum, after a map if there are just two.

    Of many inputs, the twelve that move the objective most are drawn.
    """
    free = _free_inputs(result)
    figure, axes = panels(len(free) + (len(free) == 2), columns=3 if len(free) in (2, 5, 6, 9) else 4)
    _draw_optimum(axes, result, free)
    return figure


def plot_overview(
    result: Result, X: Columns, y: Columns, context: Columns | None = None, held_out: ArrayLike | None = None
) -> Figure:
    """The first output's fit beside the panels of `plot_optimum`."""
    free = _free_inputs(result)
    figure, axes = panels(
        1 + len(free) + (len(free) == 2), columns=2 if len(free) < 4 else 4, size=(4.8, 3.7)
    )
    _draw_fit(axes[:1], result.certificate.statement.columns.models[0], X, y, context, held_out)
    _draw_optimum(axes[1:], result, free)
    return figure


def _draw_fit(
    axes: list[Axes],
    model: ConvexModel,
    X: Columns,
    y: Columns,
    context: Columns | None,
    held_out: ArrayLike | None,
) -> None:
    categories, measured = model.kinds.categories, as_matrix(y, "y", gaps=True)
    inputs = as_columns(X, "X", model.input_names, categories, gaps=True)
    contexts = inputs[:, :0]
    if model.n_context:
        contexts = as_columns(context, "context", model.context_names, categories, gaps=True)
    table = np.hstack((inputs, contexts, measured))
    rows = np.flatnonzero(~(np.isnan(table) | find_marks(table, ordered=False)).any(axis=1))
    later = model.report is not None and model.report.later_rows
    labels = ("earlier rows", "later rows") if later else ("trained on", "held out")
    rows = np.random.default_rng(0).permutation(rows)[:_MOST_POINTS]
    predict = model.predict_proba if model.link == "logit" else model.predict
    predicted, measured = (
        predict(inputs[rows], contexts[rows]).reshape(len(rows), model.n_outputs),
        measured[rows],
    )
    held = np.zeros(len(rows), bool) if held_out is None else np.asarray(held_out)[rows]
    off = model.kinds.stopped(inputs[rows], model.input_names)
    groups = [(~held & ~off, BLUE, labels[0]), (held, ORANGE, labels[1]), (off, GREY, "off")]
    for k, panel in enumerate(axes):
        name = plain(model.output_names[k])
        for chosen, colour, label in groups[: 3 if off.any() else 2]:
            panel.scatter(
                measured[chosen, k], predicted[chosen, k], s=7, c=colour, alpha=0.55, lw=0, label=label
            )
        panel.axline((float(predicted[:, k].sum()) / max(len(rows), 1),) * 2, slope=1, color=GREY, lw=1)
        panel.set(
            xlabel=f"measured {name}", ylabel="probability of 1" if model.link == "logit" else "predicted"
        )
        if held.any() and (report := model.report):
            errors = f"{report.held_out_error[k]:.3g} (linear fit {report.linear_error[k]:.3g})"
            panel.set_title(f"Held-out {report.metric} {errors}", fontsize=11)
            panel.legend(frameon=False, markerscale=2, loc="upper left")


def _objective(result: Result, moved: dict[int, Array]) -> tuple[Array, Mask]:
    """The objective and feasibility with some inputs moved away from the optimum."""
    certificate, shape = result.certificate, next(iter(moved.values())).shape
    points = np.tile(result.x, (int(np.prod(shape)), 1))
    for index, values in moved.items():
        points[:, index] = values.ravel()
    contexts = np.tile(certificate.context, (len(points), 1))
    value, allowed = certificate.statement.evaluate(
        certificate.sign, points, contexts, certificate.cost, certificate.margins
    )
    return value.reshape(shape), allowed.reshape(shape)


def _sweep(result: Result, index: int, count: int) -> Array:
    statement = result.certificate.statement
    ends, reach = np.array([statement.lower[index], statement.upper[index]]), max(abs(result.x[index]), 1)
    low, high = np.where(
        abs(ends - result.x[index]) > _VAST * reach, result.x[index] + np.sign(ends) * reach, ends
    )
    values = np.linspace(low, high, count)
    if domains := statement.domains:
        values = np.round(values) if domains.integers[index] else np.append(values, domains.running[:, index])
        values = np.append(values, [0.0] * int(domains.switchable[index]))
    return np.union1d(values, result.x[index])


def _free_inputs(result: Result) -> list[int]:
    statement = result.certificate.statement
    levels = {i for places in statement.columns.choices.values() for i in places.tolist()}
    free = [i for i in np.flatnonzero(statement.lower < statement.upper).tolist() if i not in levels] or [0]
    free.sort(key=lambda index: -np.ptp(_objective(result, {index: _sweep(result, index, 3)})[0]))
    return sorted(free[:_MOST_PANELS])


def _draw_optimum(axes: list[Axes], result: Result, free: list[int]) -> None:
    certificate = result.certificate
    name, columns, domains = (
        plain(certificate.objective_name),
        certificate.statement.columns,
        certificate.statement.domains,
    )
    reports = [
        model.report for model in columns.models[: columns.count] if model.report and model.link != "logit"
    ]
    barred = "outside the data or a limit" if certificate.statement.within_data else "breaks a limit"
    mark = "optimum" if result.status == "optimal" else "best found"
    if len(free) == 2:
        panel, *axes = axes
        grid = np.meshgrid(*(_sweep(result, index, 160) for index in free))
        value, allowed = _objective(result, dict(zip(free, grid, strict=True)))
        filled = panel.contourf(
            *grid, value, levels=14, cmap="viridis_r" if certificate.sign > 0 else "viridis"
        )
        panel.figure.colorbar(filled, ax=panel)
        if not allowed.all():
            panel.contourf(*grid, ~allowed, levels=[0.5, 1.5], colors="white", alpha=0.7)
        panel.plot(*result.x[free], "*", color=RED, markersize=14, markeredgecolor="white", clip_on=False)
        panel.set(xlabel=plain(result.names[free[0]]), ylabel=plain(result.names[free[1]]))
        panel.set_title(f"{name}\n(pale: {barred})" if not allowed.all() else name, fontsize=11)
    for panel, index in zip(axes, free, strict=True):
        sweep = _sweep(result, index, 300)
        value, allowed = _objective(result, {index: sweep})
        if domains:  # there is nothing to draw between off and the minimum load
            low, high = domains.running[:, index]
            value[(sweep != 0) & ((sweep < low) | (sweep > high))] = np.nan
            panel.locator_params("x", integer=bool(domains.integers[index]))
        panel.plot(
            sweep,
            value,
            ":",
            color=GREY,
            label=barred if certificate.statement.rows[1].size or domains else None,
        )
        panel.plot(
            sweep,
            np.where(allowed, value, np.nan),
            color=BLUE,
            lw=0 if domains and domains.integers[index] else 2,
            label="model",
        )
        if domains:  # a value that stands alone makes no line
            alone = allowed & (domains.integers[index] | (domains.switchable[index] & (sweep == 0)))
            panel.plot(sweep[alone], value[alone], "o", color=BLUE, markersize=5)
        if len(reports) == columns.count:
            weights = abs(certificate.statement.objective) * np.repeat(
                columns.running(result.x[None])[0, : columns.count],
                [len(own.held_out_error) for own in reports],
            )
            error = weights @ np.concatenate([own.held_out_error for own in reports])
            label = f"± held-out {reports[0].metric}"
            panel.fill_between(
                sweep, value - error, value + error, allowed, color=BLUE, alpha=0.15, lw=0, label=label
            )
        panel.plot(result.x[index], result.value, "*", color=RED, markersize=13, clip_on=False, label=mark)
        panel.set(xlabel=plain(result.names[index]), ylabel=name)
    axes[0].legend(frameon=False, fontsize=8)
