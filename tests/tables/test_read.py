import argparse
import datetime as dt
import subprocess
import sys
from pathlib import Path

import numpy as np
import openpyxl
import pytest

import cvxnn
from cvxnn._core.errors import InputError
from cvxnn.cli.shared.table_options import add_table_options, load_table
from cvxnn.tables import TableOptions, read_table

GAPPY = "Flow,note,Cost\n1,x,2\n,y,3\n4,,5\n6,z,#N/A\nNaN,w,NA\n7\n"


def test_gaps_are_dropped_and_counted(save):
    table = read_table(save(GAPPY), ["cost", "flow"])
    assert table.names == ("Cost", "Flow")
    assert table.values.tolist() == [[2, 1], [5, 4]]
    assert table.kept.tolist() == [True, False, True, False, False, False]
    assert (table.dropped, table.lines.tolist()) == (4, [2, 4])
    assert table.place(1).endswith("table.csv, line 4")
    assert table.take(["FLOW"]).tolist() == [[1], [4]]
    assert table.notes == ("Dropped 4 of 6 rows for gaps in 'Cost', 'Flow': lines 3, 5, 6, 7.",)


def test_gaps_can_be_kept_and_columns_optional(save):
    table = read_table(save(GAPPY), ["flow"], optional=["dew", "cost"], gaps=True)
    assert (table.names, table.dropped) == (("Flow", "Cost"), 0)
    assert np.isnan(table.values).sum(axis=0).tolist() == [2, 3]


def test_without_names_columns_left_out_are_named(save):
    table = read_table(save("site,a,rare,b,\nx,1,4,2,\ny,3,,4,\nz,5,,7,\n"))
    assert (table.names, table.left_out) == (("a", "b"), ("site", "rare"))
    assert "'site', 'rare'" in table.notes[0]


def test_positions_name_the_columns_without_a_header(save):
    assert read_table(save("1 2 3\n4 5 6\n"), ["3", "1"]).values.tolist() == [[3, 1], [6, 4]]
    assert read_table(save("a,2019\nx,5\n"), ["2019"], options=TableOptions(header=True)).values.tolist() == [
        [5]
    ]


@pytest.mark.parametrize(
    ("text", "names", "message"),
    [
        ("flow,cost\n1,2\n", ["flow", "cots"], "no column 'cots'. Did you mean 'cost'"),
        ("Report\nflow;cost\n1,5;2\n", ["flwo"], "Did you mean 'flow'"),
        ("1.5,2\n3,4\n", ["flow"], "No header was found"),
        ("a,a,b\n1,2,3\n", ["a"], "More than one column"),
        ('a,n,b\n1,"x\ny",2\n3,z,oops\n', ["b"], "line 4, column 'b': 'oops' is not a number"),
        ("a,b\n1,oops\n2,3\n4,5\n", None, "line 2, column 'b': 'oops'"),
        ("a,b\nx,oops\ny,3\nz,5\n", ["b"], "line 2, column 'b': 'oops'"),
        ("a\noops\n3\n5\n", ["a"], "line 2, column 'a': 'oops'"),
        ("a\n3\n5\noops\n", ["a"], "line 4, column 'a': 'oops'"),
        ("a,b\n1,2\noops\n3,4\n", ["a"], "line 3, column 'a': 'oops'"),
        ("1.5,oops\n2,3\n4,5\n", None, "line 1 .* could be column names or data"),
        ("1,oops\n2,3\n4,5\n", None, "could be column names or data"),
        ("a\tb\tc\n1\t2\t3\n1\t\t2\t3\n4\t5\t6\n", ["c"], "line 3 has 4 cells"),
        ("Heater 1 (%), Heater 2 (%)\n", None, "no rows of data"),
        ("a,b\n1,-inf\n", ["b"], "line 2, column 'b': '-inf' is not finite"),
        ("a,b\n1,1e999\n", ["b"], "line 2, column 'b'"),
        ("a,b\n1,1_0\n", ["b"], "'1_0' is not a number"),
        ("a,b\n1,45%\n", ["b"], "'45%' is not a number"),
        ("a;b\n1.5;1\n2.5;1\n3,5;1\n", ["a"], "line 4.*decimal mark '.'"),
        ("a,b\n1,5,2,5\n3,5,4,5\n", ["a", "b"], "line 2 has 4 cells"),
        ("a,b,note\n1,2,x\n1,234.5,7,x\n3,4,x\n", ["a", "b"], "line 3 has 4 cells"),
        ("a b c\n1 2 3\n4 6\n7 8 9\n", ["a", "b"], "line 3 has 2 cells"),
        ("a b\n1 5 6\n2 7 8\n", ["a"], "no column 'a'"),
        ('a,note\n1,"open\n2,x\n3,y\n', ["a"], "line 2: a quote"),
        ("a,b\n1,\n2,\n", ["a", "b"], "Every row .* gap in 'b'"),
        ("a,b\n", ["a"], "no rows of data"),
        ("a,b\nx,y\nz,w\n", None, "no column of numbers"),
        ("", None, "is empty"),
        ("\ufeff\n \n", None, "is empty"),
        (bytes(range(256)) * 9, None, "not a table"),
        (b"PK\x03\x04 cut short", None, "damaged"),
        (b"\xd0\xcf\x11\xe0", None, "old xls"),
    ],
)
def test_faults_are_named(save, text, names, message):
    with pytest.raises(InputError, match=message):
        read_table(save(text), names)


def test_missing_files_and_bad_options(tmp_path):
    with pytest.raises(InputError, match="no file"):
        read_table(tmp_path / "none.csv")
    with pytest.raises(InputError, match="folder"):
        read_table(tmp_path)
    for bad in ({"decimal": ";"}, {"encoding": "hex"}, {"separator": "ab"}, {"skip_rows": -1}):
        with pytest.raises(InputError):
            TableOptions(**bad)


@pytest.mark.parametrize("seed", range(3))
def test_damage_never_crashes(save, save_book, seed):
    rng = np.random.default_rng(seed)
    book = save_book(log=[["t", "a"], [dt.datetime(2024, 1, 1), 2.5]]).read_bytes()
    text = b'Report\nt;a;n\n1.2.2024 10:00;1,5;"x"\n13.2.2024 11:00;2;y\nTotal;3,5;\n'
    outcomes = set()
    for clean in [book] * 10 + [text] * 40:
        data = bytearray(clean)
        for spot in rng.integers(len(data), size=2):
            data[spot] = rng.choice(list(b'\0\n"#;, -:9ax'))
        try:
            outcomes.add(np.isfinite(read_table(save(bytes(data)), time="t").values).all())
        except InputError:
            outcomes.add("refused")
    assert outcomes == {True, "refused"}


def test_limits(save, tmp_path):
    for content, what in [
        (b"1\n" * 10_000_001, "10,000,000 lines"),
        (b"1," * 10_001 + b"1\n", "10,000 columns"),
        (b"1" * 5_000_000, "bytes on one line"),
    ]:
        with pytest.raises(InputError, match=what):
            read_table(save(content))
    with open(tmp_path / "huge.csv", "wb") as stream:
        stream.truncate(2**31 + 1)
    with pytest.raises(InputError, match="bytes, the limit"):
        read_table(tmp_path / "huge.csv")
    book = openpyxl.Workbook()
    book.active["A1"] = book.active["XFD1048576"] = 1
    book.save(tmp_path / "far.xlsx")
    with pytest.raises(InputError, match="25,000,000 cells"):
        read_table(tmp_path / "far.xlsx")


def test_the_sheet_is_found_by_its_names(save_book):
    rows = [[], [None, "Report"], [None, "a", "b"], [None, 1.234, 2], [None, "#N/A", 3], [None, 5, "6"]]
    path = save_book(notes=[["Read me"]], other=[["c", "d"], [1, 2]], log=rows)
    table = read_table(path, ["a", "b"])
    assert (table.values.tolist(), table.lines.tolist(), table.dropped) == ([[1.234, 2], [5, 6]], [4, 6], 1)
    with pytest.raises(InputError, match=r"'other', 'log'. Choose with --sheet"):
        read_table(path)
    for sheet in ("OTHER", "2"):
        assert read_table(path, options=TableOptions(sheet=sheet)).names == ("c", "d")
    with pytest.raises(InputError, match="Did you mean 'other'"):
        read_table(path, options=TableOptions(sheet="othr"))


def test_stored_numbers_say_nothing_about_typed_marks(save_book):
    path = save_book(log=[["a"], [1.5], ["1,234"]])
    with pytest.raises(InputError, match=r"row 3.*--decimal"):
        read_table(path, ["a"])
    assert read_table(path, ["a"], options=TableOptions(decimal=",")).values.tolist() == [[1.5], [1.234]]


def test_command_line_options(save, capsys):
    parser = argparse.ArgumentParser()
    add_table_options(parser, dates=True)
    arguments = parser.parse_args(["--decimal", ",", "--separator", "tab", "--day-first"])
    table = load_table(arguments, save("t\ta\n02/01/1970\t1.234\n03/01/1970\t\n"), ["a"], time="t")
    assert (table.values.tolist(), table.times.tolist()) == ([[1234]], [86400])
    assert "Dropped 1 of 2 rows" in capsys.readouterr().err
    assert "--skip-rows" in parser.format_help()


def test_a_csv_needs_no_heavy_imports(save):
    script = (
        "import sys, cvxnn.cli.shared.table_options; assert 'numpy' not in sys.modules\n"
        "from cvxnn.tables import read_table; read_table(sys.argv[1])\n"
        "print({'pandas', 'python_calamine', 'xlsxwriter', 'dateutil', 'scipy', 'torch'} & set(sys.modules))"
    )
    command = [sys.executable, "-c", script, save("a,b\n1,2\n")]
    root = Path(cvxnn.__file__).parents[1]
    assert subprocess.run(command, cwd=root, capture_output=True, text=True).stdout == "set()\n"
