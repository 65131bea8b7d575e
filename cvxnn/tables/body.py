"""The rows below the header as numbers, without comments, repeated headers, footers and totals."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from cvxnn._core.arrays import Array, fold_name
from cvxnn._core.errors import InputError
from cvxnn.tables.cells import TIME_LIKE, filled, is_number, is_text, parse_column, unguard
from cvxnn.tables.decimal_mark import find_mark
from cvxnn.tables.layout import Layout
from cvxnn.tables.options import MAX_COLUMNS, MAX_NUMBERS, TableOptions, check_limit
from cvxnn.tables.totals import SUMMARY, summary_rows

_RULE = re.compile(r"[\s|+:]*([-=_*~─]{3,}[\s|+:]*)+|```\w*")
_NOT_DATA = rf"^(?:[ \t]*(?:#|//|[|+:]*[-=_*~─]{{3}}|```)|{SUMMARY})"


class Body:
    """The columns `used` as `values`, where a gap is NaN and other text is infinite, and `texts` as `cells`.

    pandas reads every row. Those that may not be data are then looked at one by one.
    """

    def __init__(self, layout: Layout, used: list[int], texts: list[int], options: TableOptions) -> None:
        self.layout, self.used, self.options = layout, used, options
        self.mark = options.decimal or find_mark(layout, used)
        self.width = self.widest = len(layout.names)
        self.skipped = dict(layout.skipped)
        self._texts, self._last = texts, max(used + texts)
        self.values: Array = np.empty((0, len(used)))
        cells, odd = [], []
        for frame in layout.source.frames(layout.first_line, self.width + 1, self.mark, texts):
            if frame[0].hasnans:
                frame = frame.dropna(how="all")
            start = len(self.values)
            check_limit(layout.source.label, (start + len(frame)) * len(used), MAX_NUMBERS, "numbers")
            self.values.resize((start + len(frame), len(used)), refcheck=False)
            numbers = np.array([parse_column(frame[i], self.mark, options.gap_words or ()) for i in used])
            self.values[start:] = numbers.T
            cells.append(pd.DataFrame({i: frame[i] for i in texts}, frame.index))
            odd += frame.index[self._is_odd(frame, numbers)].tolist()
        self.cells = pd.concat(cells or [pd.DataFrame()])
        if options.skip_footer:
            self._drop(self.lines[-options.skip_footer :].tolist())
        labels = self._sort_out(set(odd) & set(self.lines.tolist()) if odd else set())
        if not len(self.lines):
            raise InputError(f"{layout.source.label} has no rows of data. Give numbers below the header.")
        totals = summary_rows(self.values, self.lines, labels, layout.source, options.skip_footer)
        self.skipped |= {line: [labels[line]] for line in totals}
        self._drop(totals)
        headless = options.skip_rows is None and layout.header is None and self.width == 2
        if headless and filled(next(layout.rows())[1]) == [str(len(self.lines) - 1), "2"]:
            raise InputError(
                f"{layout.source.place(self.lines[0])} is the count of rows and columns below it. "
                f"Give --skip-rows {self.lines[0]} to leave it out, or --skip-rows 0 if it is data."
            )

    @property
    def lines(self) -> np.ndarray:
        return self.cells.index.to_numpy(np.int64)

    def _drop(self, lines: Sequence[int]) -> None:
        if len(lines):
            stays = ~np.isin(self.lines, lines)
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

    def _sort_out(self, odd: set[int]) -> dict[int, str]:
        """Skip the odd rows that are not data. Returns the lines that have a label such as "Total"."""
        layout, labels, wordy, blank = self.layout, dict[int, str](), {}, []
        repeats = {_key(cells) for cells in [layout.header or [], *self.skipped.values()]}
        dated = {
            i
            for i, own in enumerate(layout.sample)
            if 2 * sum(map(bool, map(TIME_LIKE.match, own))) > len(own)
        }
        wordless, last = {*layout.numeric, *dated}, max(odd, default=0)
        for line, row in layout.rows() if odd else ():
            if line > last:
                break
            if line not in odd:
                continue
            cells = [str(cell)[:256] for cell in row]
            if not (words := filled(cells)):
                blank.append(line)
                continue
            numbers = any(is_number(cells[i]) for i in self.used if i < len(cells))
            timed = any(map(TIME_LIKE.match, words))
            first = cells[0].lstrip()
            comment = (
                first.startswith(("#", "//")) and is_text(first) and not (numbers and set(first) == {"#"})
            )
            comment = comment and (0 in wordless or not numbers or first.startswith(("# ", "// ")))
            rule = _RULE.fullmatch("".join(words)[:40]) and len(words[0]) > 2
            lead = next((i for i, c in enumerate(cells) if is_number(c) or TIME_LIKE.match(c)), self.width)
            label = next((i for i, c in enumerate(cells[:lead]) if re.match(SUMMARY, c, re.IGNORECASE)), None)
            misfit = layout.source.spaced and (len(words) != self.width or not numbers)
            if comment or label in wordless or (not numbers and (rule or _key(words) in repeats)):
                self.skipped[line] = cells
            elif (misfit or (len(words) < self.width and not numbers)) and is_text(words[0]) and not timed:
                wordy[line] = cells
            else:
                self._check_width(line, cells)
                labels |= (
                    {}
                    if label is None or (timed and "total" not in cells[label].lower())
                    else {line: cells[label]}
                )
        self._drop([*self.skipped, *blank])
        # Rows of words are a footer if no data follows them.
        end = self.lines[~np.isin(self.lines, list(wordy))].max(initial=0) or np.inf
        for line, cells in wordy.items():
            if line < end:
                self._check_width(line, cells)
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
        cell = str(next(cells for n, cells in layout.rows() if n == line)[self.used[j]]).strip()[:60]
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


def _key(cells: Sequence[str]) -> tuple[str, ...]:
    # Files that were joined end to end keep their byte-order marks, and so the quotes after them.
    return tuple(fold_name(unguard(cell.lstrip("\ufeff").strip('"'))) for cell in filled(cells))
