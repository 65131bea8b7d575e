"""`cvxnn predict`: a model's outputs for the rows of a table."""

import argparse

from cvxnn._core.errors import InputError
from cvxnn.cli.shared.output import Commands, check_outputs, picture, print_json, remark
from cvxnn.cli.shared.table_options import add_table_options, load_table


def register(commands: Commands) -> None:
    summary = "predict the rows of a table"
    parser = commands.add_parser("predict", help=summary, description=f"{summary.capitalize()}.")
    add = parser.add_argument
    add("model", metavar="MODEL", help="a file from cvxnn fit")
    add("file", metavar="FILE", help="a table with the model's inputs and context")
    add("--out", metavar="TABLE", help="write the rows with their predictions here (default: print them)")
    add(
        "--plot",
        type=picture,
        metavar="PICTURE",
        help="draw predicted against measured, if the table has the targets",
    )
    add("--json", action="store_true", help="print the predictions as JSON")
    add_table_options(parser)
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> int:
    import numpy as np

    from cvxnn._core.categories import as_columns, source_columns
    from cvxnn.model import load
    from cvxnn.tables import write_table

    check_outputs([arguments.out, arguments.plot], [arguments.model, arguments.file])
    model = load(arguments.model)
    names, categories = model.input_names + model.context_names, model.kinds.categories
    needed = source_columns(names, categories)
    wanted = needed + model.output_names * bool(arguments.plot)
    table = load_table(arguments, arguments.file, wanted, gaps=True, text=list(categories))
    cells = table.by_name()
    given = {name: cells[own] for name, own in zip(needed, table.names, strict=False)}
    points = as_columns(given, table.label, names, categories, gaps=True)
    whole = ~np.isnan(points).any(axis=1)
    if not whole.any():
        raise InputError(
            f"Every row of {arguments.file} has a gap in a column that the model needs. Fill them."
        )
    X, C = np.hsplit(points[whole], [model.n_inputs])
    predict, prefix = (
        (model.predict_proba, "probability of") if model.link == "logit" else (model.predict, "predicted")
    )
    predicted = np.full((len(points), model.n_outputs), np.nan)
    predicted[whole] = predict(X, C).reshape(len(X), -1)
    running = ~model.kinds.stopped(X, model.input_names)
    outside = int((running & ~model.region.contains(points[whole])).sum()) if model.region else 0
    if not whole.all():
        remark(f"Rows left blank for gaps: {int((~whole).sum()):,}.")
    if outside:
        remark(
            f"Rows outside the training data, where the model is only guessing: {outside:,} of {len(X):,}."
        )

    if arguments.out or not arguments.json:
        headings = [f"{prefix} {name}" for name in model.output_names]
        write_table(arguments.out, zip(headings, predicted.T, strict=True), beside=table)
    if arguments.json:
        columns = dict(zip(model.output_names, predicted.T.tolist(), strict=True))
        print_json({"predicted": columns, "dropped_rows": int((~whole).sum()), "rows_outside_data": outside})
    if arguments.plot:
        from cvxnn.plots.canvas import save_figure
        from cvxnn.plots.model import plot_fit

        save_figure(plot_fit(model, X, table.values[whole, len(needed) :], C), arguments.plot)
    return 0
