import csv
import datetime as dt
import gc
import io
import subprocess
import sys

import numpy as np
import openpyxl
import pytest

from cvxnn._core.errors import InputError
from cvxnn.tables import read_table, write_table
from cvxnn.tables.write import _write_workbook

NAMES = ["=cost", "a:b", "$x$", "-dp", "@x", "'=y", "温度", 'a, "b"; c', "# runs", "<r>x</r>", "x", "X"]


def cells(path, separator=","):
    with open(path, encoding="utf-8-sig", newline="") as stream:
        return list(csv.reader(stream, delimiter=separator))


@pytest.mark.parametrize("suffix", [".csv", ".tsv", ".XLSX"])
def test_names_and_floats_read_back(tmp_path, suffix):
    rng = np.random.default_rng(0)
    values = rng.normal(size=(20, len(NAMES))) * 10.0 ** rng.integers(-200, 200, size=len(NAMES))
    path = tmp_path / f"out{suffix}"
    write_table(path, dict(zip(NAMES, values.T, strict=True)))
    for table in (read_table(path, NAMES), read_table(path)):
        assert list(table.names) == NAMES
        assert np.array_equal(table.values, values)
    for name in NAMES:
        write_table(path, {name: [1.125, -2.375]})
        assert read_table(path, [name]).values.tolist() == [[1.125], [-2.375]]


def test_text_is_never_a_formula(save, tmp_path):
    table = read_table(save("=a,note,id\n-1.5,=1+1,007\n2,-x,12345678901234567\n"), ["=a"])
    write_table(tmp_path / "out.csv", {"+y": [-3.0, 4.0], "s": ["@b", None]}, beside=table)
    assert cells(tmp_path / "out.csv") == [
        ["'=a", "note", "id", "'+y", "s"],
        ["-1.5", "'=1+1", "007", "-3.0", "'@b"],
        ["2", "'-x", "12345678901234567", "4.0", ""],
    ]
    write_table(tmp_path / "out.xlsx", {"+y": [-3.0, np.nan]}, beside=table)
    sheet = openpyxl.load_workbook(tmp_path / "out.xlsx").active
    assert list(sheet.values) == [
        ("=a", "note", "id", "+y"),
        (-1.5, "=1+1", "007", -3),
        (2, "-x", "12345678901234567", None),
    ]
    assert not any(cell.data_type == "f" for row in sheet for cell in row)


def test_beside_keeps_every_cell_and_the_users_dialect(save, tmp_path):
    path = save('Title\nflow;Cost;note\n1,50;2;"a\nb"\n;3;gap\n\n4;5;x;extra\nTotal;10\n')
    table = read_table(path, ["flow"])
    assert write_table(tmp_path / "out.csv", {"cost": [0.5, 0.25]}, beside=table) == ("cost (2)",)
    assert cells(tmp_path / "out.csv", ";") == [
        ["flow", "Cost", "note", "", "cost (2)"],
        ["1,50", "2", "a\nb", "", "0,5"],
        ["", "3", "gap", "", ""],
        ["4", "5", "x", "extra", "0,25"],
    ]
    again = read_table(tmp_path / "out.csv", ["cost", "cost (2)"])
    assert again.values.tolist() == [[2, 0.5], [5, 0.25]]


def test_beside_a_table_without_a_header(save, tmp_path):
    table = read_table(save("4 53\n5 63\n"))
    write_table(tmp_path / "out.csv", {"cluster": np.array([1, 0]), "p": [0.5, 0.25]}, beside=table)
    again = read_table(tmp_path / "out.csv")
    assert again.names == (*table.names, "cluster", "p")
    assert again.values.tolist() == np.column_stack([table.values, [1, 0], [0.5, 0.25]]).tolist()


def test_beside_a_workbook(save_book, tmp_path):
    row = (dt.datetime(2024, 1, 2, 3, 4), "12", True, 1.5, 3)
    table = read_table(save_book(log=[["t", "code", "on", "x", "n"], row]), ["x"])
    write_table(tmp_path / "out.xlsx", {"y": [2.5]}, beside=table)
    assert list(openpyxl.load_workbook(tmp_path / "out.xlsx").active.values)[1] == (*row, 2.5)
    write_table(tmp_path / "out.csv", {"y": [2.5]}, beside=table)
    assert cells(tmp_path / "out.csv")[1] == ["2024-01-02 03:04:00", "12", "True", "1.5", "3", "2.5"]


def test_line_breaks_in_cells_survive(save, tmp_path):
    table = read_table(save('a,note\n1,"x\ry"\n2,"x\r\ny"\n'), ["a"])
    write_table(tmp_path / "out.csv", {"y": [3, 4]}, beside=table)
    assert cells(tmp_path / "out.csv")[1:] == [["1", "x\ry", "3"], ["2", "x\r\ny", "4"]]


def test_standard_output_and_repeated_names(capsys):
    write_table(None, [("a", [1, 2]), ("a", np.array([0.1, np.nan])), ("status", ["optimal", "limit"])])
    assert capsys.readouterr().out == "a,a (2),status\n1,0.1,optimal\n2,,limit\n"


def test_a_failure_leaves_the_earlier_file_whole(save, tmp_path):
    path, out = save("a\n1\n"), save("earlier", name="out.csv")
    table = read_table(path)
    path.write_text("a\n1\n2\n")
    with pytest.raises(InputError, match="changed since"):
        write_table(out, {"y": [1.0]}, beside=table)
    with pytest.raises(InputError, match="one value for each row"):
        write_table(out, {"y": [1.0, 2.0]}, beside=table)
    with pytest.raises(InputError, match=r"End its name in \.csv"):
        write_table(tmp_path / "out.json", {"y": [1.0]})
    with pytest.raises(InputError, match="A sheet holds"):
        write_table(tmp_path / "out.xlsx", {"y": np.zeros(1_048_576)})
    assert out.read_text() == "earlier"
    assert sorted(file.name for file in tmp_path.iterdir()) == ["out.csv", "table.csv"]


def test_a_workbook_that_does_not_fit_gives_one_message(tmp_path):
    pytest.importorskip("resource")
    program = f"""
import resource
from cvxnn import InputError
from cvxnn.tables import write_table
resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
try:
    write_table({str(tmp_path / "out.xlsx")!r}, dict(y=[1.0]))
except InputError as error:
    print(error)
"""
    ended = subprocess.run([sys.executable, "-B", "-c", program], capture_output=True, text=True)
    assert "Cannot write" in ended.stdout and not ended.stderr
    assert not list(tmp_path.iterdir())


def test_a_full_disk_leaves_no_zip_file_to_complain_later(monkeypatch):
    class Full(io.BytesIO):
        def write(self, _):
            raise OSError(28, "No space left on device")

    monkeypatch.setattr(sys, "unraisablehook", (complaints := []).append)
    with pytest.raises(OSError, match="No space"), Full() as stream:
        _write_workbook(stream, [["y"], [1.0]], 1, 1)
    gc.collect()
    assert not complaints


def test_written_cells_come_back(tmp_path):
    texts = ["plain", "a,b", 'say "x"', "two\nlines", "two\rlines", "", " a "]
    for columns in {"a": texts}, {"a": texts, "b": texts[::-1]}:
        write_table(tmp_path / "out.csv", columns)
        assert cells(tmp_path / "out.csv")[1:] == list(map(list, zip(*columns.values(), strict=True)))


def test_numpy_dates_are_written_as_dates(tmp_path):
    column = {"t": np.array(["2024-01-31T08:30", "NaT"], "datetime64[ns]"), "x": [1, 2]}
    write_table(tmp_path / "out.csv", column)
    assert cells(tmp_path / "out.csv")[1:] == [["2024-01-31 08:30:00", "1"], ["", "2"]]
    write_table(tmp_path / "out.xlsx", column)
    assert openpyxl.load_workbook(tmp_path / "out.xlsx").active["A2"].value == dt.datetime(2024, 1, 31, 8, 30)


def test_a_long_column_reads_back_to_the_last_digit(tmp_path):
    rng = np.random.default_rng(0)
    values = rng.normal(size=20_000) * 10.0 ** rng.integers(-20, 20, 20_000)
    values[:5] = 3, 1.234, np.nan, -np.inf, 1e-7
    write_table(tmp_path / "long.csv", {"a": values, "b": np.arange(len(values))})
    cells = [row[0] for row in csv.reader((tmp_path / "long.csv").read_text().splitlines()[1:])]
    assert cells[:3] == ["3.0", "1.2340", ""]
    np.testing.assert_array_equal([float(cell or "nan") for cell in cells], values)
