"""One page to hand over: the advice, its saving, the limits and the model, in a self-contained HTML file."""

import base64
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from html import escape

import numpy as np
from matplotlib.figure import Figure

from cvxnn._core.errors import InputError
from cvxnn._core.files import FilePath, atomic_write
from cvxnn.advice import Advice
from cvxnn.model import ConvexModel
from cvxnn.plots.advice import plot_advice, plot_trade_off
from cvxnn.plots.canvas import render
from cvxnn.plots.model import plot_optimum
from cvxnn.solve import Results, TradeOff
from cvxnn.solve.certificate import Certificate
from cvxnn.solve.spelling import spell_ranges

_MOST_ROWS = 24
_HEAD = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<style>
body { font: 15px/1.5 system-ui, sans-serif; color: #222; max-width: 62rem; margin: 2rem auto; padding: 0 1rem
} h2 { border-bottom: 1px solid #ccc; margin-top: 2rem }
.lead { font-size: 1.25rem }
.note { border-left: 4px solid #e69f00; background: #fdf6e7; padding: .4rem .8rem }
.table { overflow-x: auto }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: .2rem .7rem; border-bottom: 1px solid #e4e4e4; text-align: left }
img { max-width: 100%; max-height: 44rem }
</style>"""


def write_page(
    path: FilePath, results: Results, advice: Advice | None = None, trade_off: TradeOff | None = None
) -> None:
    """`results` is a batch of solves, and `advice` its `advise`. The page loads nothing and runs nothing."""
    if not len(results) or (advice is not None and len(advice.points) != len(results)):
        raise InputError("A page needs a batch of one row or more, and the advice on that same batch.")
    solved = np.flatnonzero(~np.isnan(results.values))
    example = results[int(solved[0]) if len(solved) else 0]
    certificate: Certificate = example.certificate
    title = f"Advice on {certificate.objective_name}"
    parts = [_HEAD, _tag("title", title), _tag("h1", title), *_summary(results, advice)]
    parts += [_tag("h2", "Settings"), *_settings(results, advice)]
    if advice is not None and len(results) > 1:
        parts.append(_picture(plot_advice(advice), "The saving and the settings of each row"))
    if len(solved):
        parts.append(_tag("p", f"The model round the optimum of row {solved[0] + 1}:"))
        parts.append(_picture(plot_optimum(example), "The objective round one optimum"))
    parts += [_tag("h2", "Limits"), *_limits(results, certificate)]
    if trade_off is not None:
        parts.append(
            _picture(plot_trade_off(trade_off, certificate.objective_name), "The trade-off with one limit")
        )
    parts.append(_tag("h2", "Model"))
    for model in certificate.statement.columns.models:
        parts += _quality(model)
    with atomic_write(path) as stream:
        stream.write("\n".join([*parts, "</html>\n"]).encode(errors="replace"))


def _summary(results: Results, advice: Advice | None) -> Iterator[str]:
    if advice is None:
        yield _tag("p", "Today's settings were not given, so there is no saving to show.")
    else:
        yield _tag("p", advice.summary, "lead")
    counts = ", ".join(f"{count:,} {status}" for status, count in Counter(results.statuses).items())
    yield _tag("p", f"Solves of the model: {counts}. A checker has proven each optimum, for the model.")
    yield from (_tag("p", note, "note") for note in (results if advice is None else advice).notes)


def _settings(results: Results, advice: Advice | None) -> Iterator[str]:
    columns, shown = results.decision.columns, range(min(len(results), _MOST_ROWS))
    contexts = columns.by_name(results.decision.contexts, columns.context_names)
    header = ["row", *contexts, *results.settings]
    given = [[k + 1, *(column[k] for column in contexts.values())] for k in shown]
    if advice is None:
        points, values, statuses = results.settings.values(), results.values, results.statuses
        rows = ([*given[k], *(x[k] for x in points), values[k], statuses[k]] for k in shown)
        yield _table([*header, "predicted", "status"], rows)
    else:
        yield _table(
            ["rows", "advice"], ([count, why] for why, count in Counter(advice.reasons).most_common())
        )
        yield _tag("p", "Each setting reads: today → advised.")
        pairs = list(
            zip(columns.by_name(advice.current, advice.names).values(), advice.settings.values(), strict=True)
        )
        moves = [
            [_cell(old[k]) + f" → {_cell(new[k])}" * int(new[k] != old[k]) for old, new in pairs]
            for k in shown
        ]
        rows = ([*given[k], *moves[k], advice.savings[k], advice.low[k], advice.high[k]] for k in shown)
        yield _table([*header, "saving", "low", "high"], rows)
    if len(results) > len(shown):
        yield _tag("p", f"These are the first {len(shown)} of {len(results):,} rows.")


def _limits(results: Results, certificate: Certificate) -> Iterator[str]:
    statement = certificate.statement
    if summaries := results.limits.summaries(statement):
        header = ["limit", "confidence", "binds in", "margin", "shadow price", "cost of caution"]
        yield _table(
            header,
            (
                [
                    own.limit,
                    f"{own.confidence:.4g}" if own.confidence else "none",
                    f"{own.binding:,} of {len(results):,}",
                    own.margin,
                    own.price,
                    own.cost_of_caution,
                ]
                for own in summaries
            ),
        )
        yield _tag(
            "p",
            "The margin keeps a limit on the plant, whatever the model's error. The shadow price is what the "
            "objective gains for each unit by which the limit is eased. Figures are means over the rows.",
        )
    yield _table(["range of each input"], ([line] for line in spell_ranges(statement).values()))
    if statement.within_data:
        yield _tag("p", "Within these ranges, the search also stayed where the log has evidence.")


def _quality(model: ConvexModel) -> Iterator[str]:
    if (report := model.report) is None:
        yield _tag(
            "p", f"The model of {', '.join(model.output_names)} was not fitted here, so its error is unknown."
        )
        return
    yield _tag("p", f"{report.heading}:")
    quadratic = report.quadratic_error or [np.nan] * model.n_outputs
    rows = zip(
        model.output_names,
        model.curvature,
        report.held_out_error,
        report.linear_error,
        quadratic,
        strict=True,
    )
    yield _table(["output", "shape", "model", "linear fit", "quadratic fit"], rows)
    yield from (_tag("p", note, "note") for note in report.notes)


def _tag(name: str, text: str, style: str = "") -> str:
    """All text reaches the page through here, escaped."""
    return f"<{name}{f' class={style}' if style else ''}>{escape(text)}</{name}>"


def _cell(value: object) -> str:
    return ("" if np.isnan(value) else f"{value:.5g}") if isinstance(value, float) else str(value)


def _table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = ["".join(_tag("th", name) for name in header)]
    lines += ["".join(_tag("td", _cell(value)) for value in row) for row in rows]
    return "<div class=table><table>\n" + "".join(f"<tr>{line}</tr>\n" for line in lines) + "</table></div>"


def _picture(figure: Figure, description: str) -> str:
    data = base64.b64encode(render(figure, "png")).decode()
    return f'<p><img alt="{escape(description)}" src="data:image/png;base64,{data}"></p>'
