"""The rows below the header as numbers, without comments, repeated headers, footers and totals."""

import re
from collections.abc import Sequence
from itertools import takewhile

import numpy as np
import pandas as pd

from cvxnn._core.arrays import Array, fold_name
from cvxnn._core.errors import InputError
from cvxnn.tables.cells import TIME_LIKE, filled, is_number, is_text, parse_column, unguard
from cvxnn.tables.decimal_mark import find_mark
from cvxnn.tables.layout import TableLayout
from cvxnn.tables.options import MAX_COLUMNS, MAX_NUMBERS, TableOptions, check_limit
from cvxnn.tables.totals import SUMMARY, summary_rows

_RULE = re.compile(r"[\s|+:]*([-=_*~─]{3,}[\s|+:]*)+|```\w*")
_NOT_DATA = rf"^(?:[ \t]*(?:#|//|[|+:]*[-=_*~─]{{3}}|```)|{SUMMARY})"


class Body:
    """The columns `used` as `values`, where a gap is NaN and other text is infinite, and `texts` as `cells`.

    pandas reads every row. Those that may not be data are then looked at one by one.
    """

    def __init__(self, layout: TableLayout, used: list[int], texts: list[int], options: TableOptions) -> None:
        self.layout, self.used, self.options = layout, used, options
        self.mark = options.decimal or find_mark(layout, used)
        self.width = self.widest = len(layout.names)
        self.skipped = dict(layout.skipped)
        self._texts, self._last = texts, max(used + texts)
        self._dated = [
            i for i, own in enumerate(layout.sample) if own and TIME_LIKE.match(own[len(own) // 2])
        ]
        codes = [i for i in texts if i not in self._dated]  # dates stay text anyway, and pandas is quicker so
        self.values: Array = np.empty((min(layout.source.height, MAX_NUMBERS // (len(used) or 1)), len(used)))
        cells, odd, end = [], [], 0
        for frame in layout.source.frames(layout.first_line, self.width + 1, self.mark, codes):
            start, end = end, end + len(frame)
            check_limit(layout.source.label, end * len(used), MAX_NUMBERS, "numbers")
            self.values.resize((max(end, len(self.values)), len(used)), refcheck=False)
            numbers = np.array([parse_column(frame[i], self.mark, options.gap_words or ()) for i in used])
            self.values[start:end] = numbers.T
            cells.append(pd.DataFrame({i: frame[i] for i in texts}, frame.index))
            odd += frame.index[self._is_odd(frame, numbers)].tolist()
        self.values = self.values[:end]
        self.cells = pd.concat(cells or [pd.DataFrame()])
        picked = layout.source.pick(layout.first_line, set(odd))
        rows = {line: [str(cell)[:256] for cell in cells] for line, cells in picked if filled(cells)}
        self._drop([line for line in odd if line not in rows])
        if options.skip_footer:
            footer = self.lines[-options.skip_footer :]
            rows = {line: cells for line, cells in rows.items() if line < footer[0]}
            self._drop(footer.tolist())
        labels = self._sort_out(rows)
        if not len(self.lines):
            raise InputError(f"{layout.source.label} has no rows of data. Give numbers below the header.")
        totals = summary_rows(self.values, self.lines, labels, layout.source, options.skip_footer)
        self.skipped |= {line: [labels[line]] for line in totals}
        self._drop(totals)
        # Between spaces, a title of two words passes for the header above such a line.
        headless = layout.header is None or (layout.source.spaced and len(self.lines) > 10)
        shape = [str(len(self.lines) - 1), "2"]
        if options.skip_rows is None and headless and filled(next(layout.rows())[1]) == shape:
            raise InputError(
                f"{layout.source.place(self.lines[0])} is the count of rows and columns below it. "
                f"Give --skip-rows {self.lines[0]} to leave it out, or --skip-rows 0 if it is data."
            )

    @property
    def lines(self) -> np.ndarray:
        return self.cells.index.to_numpy(np.int64)

    def _drop(self, lines: Sequence[int]) -> None:
        if len(lines) and not (stays := ~np.isin(self.lines, lines)).all():
            self.values, self.cells = self.values[stays], self.cells[stays]

    def _is_odd(self, frame: pd.DataFrame, numbers: Array) -> np.ndarray:
        odd = np.zeros(len(frame), bool)
        if not numbers.size or not np.isfinite(numbers).all():
            odd |= np.isinf(numbers).any(axis=0) | np.isnan(numbers).all(axis=0)
        texts = {i: frame[i].astype("str") for i, kind in enumerate(frame.dtypes) if kind.kind == "O"}
        for column in texts.values() if odd.any() else ():
            odd[odd] = ~column[odd].str.match(TIME_LIKE.pattern).to_numpy()
        for i, column in texts.items():
            stamps = i in self._texts and "0" <= str(column.min()) <= str(column.max()) < ":"
            odd |= not stamps and column.str.contains(_NOT_DATA, case=False).to_numpy()
        # A cell too many shows beyond the last column, or as a number in a column of text.
        for i in set(range(self._last + 1, self.width)) - set(self.layout.numeric):
            odd |= (texts[i].str.fullmatch(r"[-\d.]+") if i in texts else frame[i].notna()).to_numpy()
        short = self.layout.source.spaced and frame[self.width - 1].isna().to_numpy()
        return odd | frame[self.width].notna().to_numpy() | short

    def _sort_out(self, rows: dict[int, list[str]]) -> dict[int, str]:
        """Skip those of the odd `rows` that are not data. Returns labels such as "Total", by line."""
        layout, labels, wordy = self.layout, {}, {}
        repeats = {_key(cells) for cells in [layout.header or [], *self.skipped.values()]}
        wordless = {*layout.numeric, *self._dated}  # where a word cannot be a row's own label
        for line, cells in rows.items():
            words = filled(cells)
            numbers = any(is_number(cells[i]) for i in self.used if i < len(cells))
            timed = any(map(TIME_LIKE.match, words))
            lead = takewhile(lambda cell: not (is_number(cell) or TIME_LIKE.match(cell)), cells)
            label = next((i for i, cell in enumerate(lead) if re.match(SUMMARY, cell, re.I)), None)
            rule = len(words[0]) > 2 and _RULE.fullmatch("".join(words)[:40])
            short = len(words) < self.width and not numbers
            misfit = layout.source.spaced and (len(words) != self.width or not numbers)
            comment = _is_comment(cells[0].lstrip(), numbers, 0 in wordless)
            if comment or label in wordless or (not numbers and (rule or _key(words) in repeats)):
                self.skipped[line] = cells
            elif (short or misfit) and is_text(words[0]) and not timed:
                wordy[line] = cells
            else:
                self._check_width(line, cells)
                if label is not None and (not timed or "total" in cells[label].lower()):
                    labels[line] = cells[label]
        self._drop(list(self.skipped))
        # Rows of words are a footer if no data follows them.
        end = self.lines[~np.isin(self.lines, list(wordy))].max(initial=0) or np.inf
        for line in (line for line in wordy if line < end):
            self._check_width(line, wordy[line])
        self.skipped |= (footer := {line: cells for line, cells in wordy.items() if line > end})
        self._drop(list(footer))
        return labels

    def _check_width(self, line: int, cells: list[str]) -> None:
        """Refuse a row whose numbers may have slid under other columns' names."""
        source = self.layout.source
        fact = f"{source.place(line)} has {len(cells)} cells where the table has {self.width} columns"
        if len(cells) < self.width and source.spaced:
            raise InputError(f"{fact}, and spaces do not show which are missing. Write NA in each gap.")
        if len(cells) <= self.width:
            return
        check_limit(source.label, len(cells), MAX_COLUMNS, "columns")
        self.widest = max(self.widest, len(cells) if filled(cells[self.width :]) else 0)
        # Tabs that are doubled to line up a column also push cells to the right.
        slides = source.separator == "," or source.spaced or (source.separator == "\t" and "" in cells[:-1])
        for column in range(self._last + 1, self.width + 1 if slides or self.layout.overfull else 0):
            if not is_number(cells[column]):
                return
            if column not in self.layout.numeric:
                raise InputError(
                    f"{fact}, so its numbers may be under the wrong names. Name every column, and put "
                    'quotes around cells that hold the separator, such as "1,5".'
                )

    def check_numbers(self, bad: np.ndarray) -> None:
        """Stop at the first of `values` that is marked as `bad`, and say what is wrong with its cell."""
        if not bad.any():
            return
        row, j = divmod(int(bad.argmax()), bad.shape[1])
        layout, line = self.layout, int(self.lines[row])
        cell = str(next(layout.source.pick(layout.first_line, {line}))[1][self.used[j]]).strip()[:60]
        cause = f"is not a number. Correct it, or give --gap-words {cell!r} if it means no value."
        if is_number(cell):
            cause = f"does not go with the table's decimal mark {self.mark!r}. Use one, and see --decimal."
        elif cell.lstrip("+-").lower() in ("inf", "infinity", "∞"):
            cause = "is not finite. Give a number, or leave the cell empty to drop the row."
        elif cell.startswith("=") and not layout.source.separator:
            cause = (
                "is a formula, and all on this sheet are 0 or not calculated. Recalculate, or paste values."
            )
        raise InputError(
            f"{layout.source.place(line)}, column {layout.names[self.used[j]]!r}: {cell!r} {cause}"
        )


def _is_comment(first: str, has_numbers: bool, wordless: bool) -> bool:
    """Whether a first cell makes its row a comment. #1 may be a label, and #### a number too wide to show."""
    if not first.startswith(("#", "//")) or not is_text(first) or (has_numbers and set(first) == {"#"}):
        return False
    return wordless or not has_numbers or first.startswith(("# ", "// "))


def _key(cells: Sequence[str]) -> tuple[str, ...]:
    # Files that were joined end to end keep their byte-order marks, and so the quotes after them.
    return tuple(fold_name(unguard(cell.lstrip("\ufeff").strip('"'))) for cell in filled(cells))
