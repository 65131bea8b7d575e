"""Plain blocks of lines take a quicker way than the rest. Both ways must give the same table or message."""

import csv
import random

import numpy as np
import pytest

from cvxnn._core.errors import InputError
from cvxnn.tables import body, layout, read_table, times, write_table
from cvxnn.tables.source import Block

ODD_CELLS = [
    *[
        "",
        "",
        "",
        " ",
        "NA",
        "nan",
        "+nAn",
        "inf",
        "1e999",
        "1_0",
        "0x1",
        "1d3",
        "1.5",
        "1,5",
        "1.200",
        "1 200",
    ],
    *[
        " 7",
        "7 ",
        "7\0",
        "7\x001",
        "\x1f7",
        "7\x0c",
        "\u00a07",
        "７",
        "−7",
        "7\u20281",
        "TRUE",
        "Total",
        "# x",
    ],
    *["---", '"7"', '"a\nb"', '"a\r\n\nb"', '5"', "a", "é"],
]


def messy_table(rng):
    separator, mark = rng.choice([",.", ";,", ";.", "\t.", "\t,", "|.", " .", " ,"])
    names = rng.choice(["a", "a b", "day clock a b", "site a b other", "a b day clock"]).split()
    digits, rate, end = rng.choice([0, 2]), rng.choice([0, 0.01, 0.04]), rng.choice(["\n", "\r\n", "\r"])
    gap = separator + rng.choice(["", "", " "])
    rows = [names]
    for i in range(30):
        usual = {"day": f"{13 + i // 10}.01.2024", "clock": f"08:{i:02}:00{mark}5", "site": "north"}
        row = [usual.get(name, f"{rng.uniform(-99, 99):.{digits}f}".replace(".", mark)) for name in names]
        row = [rng.choice(ODD_CELLS) if rng.random() < rate else cell for cell in row]
        odd_rows = [[], [""] * len(row), names, row[:-1], [*row, "1"], [*row, ""]]
        rows.append(rng.choice(odd_rows) if rng.random() < rate else row)
    text = end.join(map(gap.join, rows)) + rng.choice(["", end, end * 9])
    columns = rng.choice([None, ["a"], [name for name in "bab" if name in names]])
    return text, {"columns": columns, "time": ["day", "clock"] if "day" in names else None, "gaps": True}


def outcome(path, request):
    try:
        table = read_table(path, **request)
    except InputError as error:
        return str(error)
    return table.names, table.values, table.times, table.lines, table.notes, table.origin.decimal


def test_both_ways_agree(save, monkeypatch):
    rng, quick, convert = random.Random(0), [], body.Body._convert_plain
    monkeypatch.setattr(body, "_CHUNK_CELLS", 10)
    monkeypatch.setattr(
        body.Body, "_convert_plain", lambda *given: quick.append(convert(*given)) or quick[-1]
    )
    for _ in range(300):
        text, request = messy_table(rng)
        path = save(text)
        found = outcome(path, request)
        with monkeypatch.context() as patch:
            patch.setattr(layout.Layout, "blocks", lambda self, _: [Block([row]) for row in self.rows()])
            np.testing.assert_equal(found, outcome(path, request), repr(text))
    assert sum(part is not None for part in quick) > 1000


def test_a_long_cell_is_refused_in_a_late_block(save):
    with pytest.raises(InputError, match=r"line 20002: .* more than 131,072 characters"):
        read_table(save("a,note\n" + "1.5,x\n" * 20_000 + "2," + "x" * 140_000 + "\n"), ["a"])


@pytest.mark.parametrize(
    "last", ["2024-02-29T23:59:59", "1969-12-31 00:01", "2024-01-31 24:00", "2024-03-01 00:00:60"]
)
def test_iso_times_agree_with_other_spellings(last):
    cells = ["2024-01-31 08:00", last]
    other = [cell.replace("-", "/") for cell in cells]
    np.testing.assert_equal(times.parse_times(cells, None, str), times.parse_times(other, None, str))


def test_written_cells_come_back(tmp_path):
    cells = ["plain", "a,b", 'say "x"', "two\nlines", "two\rlines", "", " a "]
    for columns in {"a": cells}, {"a": cells, "b": cells[::-1]}:
        write_table(tmp_path / "out.csv", columns)
        with open(tmp_path / "out.csv", newline="") as stream:
            assert list(csv.reader(stream))[1:] == list(map(list, zip(*columns.values(), strict=True)))
