import argparse
import datetime as dt
import gzip
import subprocess
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import openpyxl
import pytest
import xlsxwriter

import cvxnn
from cvxnn._core.errors import InputError
from cvxnn.cli.shared.table_options import add_table_options, load_table
from cvxnn.tables import TableOptions, read_table
from cvxnn.tables.sources import Sheet

GAPPY = "Flow,note,Cost\n1,x,2\n,y,3\n4,,5\n6,z,#N/A\nNaN,,NA\n7\n"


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
    for bad in (
        {"decimal": ";"},
        {"encoding": "hex"},
        {"separator": "ab"},
        {"skip_rows": -1},
        {"time_zone": "Mars/Olympus"},
        {"resample": "often"},
        {"max_gap": 0},
        {"long": ["tag"]},
    ):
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
    with pytest.raises(InputError, match="10,000 columns"):
        read_table(tmp_path / "far.xlsx")
    with gzip.open(tmp_path / "packed.csv.gz", "wb", 1) as stream:
        stream.write(b"1\n" * 10_000_001)
    with pytest.raises(InputError, match="10,000,000 lines"):
        read_table(tmp_path / "packed.csv.gz")
    book = openpyxl.Workbook()
    for row in range(1, 2502):
        book.active.cell(row, 10_000, 1)
    book.save(tmp_path / "wide.xlsx")
    with pytest.raises(InputError, match="25,000,000 cells"):
        list(Sheet(str(tmp_path / "wide.xlsx"), "wide", name="Sheet").rows(3000, peek=True))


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
        "print({'openpyxl', 'xlsxwriter', 'scipy', 'torch'} & set(sys.modules))"
    )
    command = [sys.executable, "-c", script, save("a,b\n1,2\n")]
    root = Path(cvxnn.__file__).parents[1]
    assert subprocess.run(command, cwd=root, capture_output=True, text=True).stdout == "set()\n"


def test_switches_and_gap_words(save):
    path = save("on,x\nOn,I/O Timeout\nOFF,Frozen\non,-1\noff,2\n")
    with pytest.raises(InputError, match=r"line 3.*--gap-words 'Frozen'"):
        read_table(path, ["on", "x"])
    table = read_table(path, ["on", "x"], gaps=True, options=TableOptions(gap_words=["frozen", "-1"]))
    np.testing.assert_equal(table.values.T, [[1, 0, 1, 0], [np.nan, np.nan, np.nan, 2]])


def test_a_group_tells_equal_names_apart(save):
    path = save("AHU1,,AHU2,\nflow,temp,flow,temp\n1,2,3,4\n")
    assert read_table(path, ["AHU2 temp", "ahu1 flow"]).values.tolist() == [[4, 1]]


def test_a_last_row_called_max_is_not_dropped_unasked(save):
    text = "mode,flow\nlow,1\nhigh,3\neco,2\nmax,3\n"
    with pytest.raises(InputError, match=r"line 5 is the max .*--skip-footer 0"):
        read_table(save(text))
    assert len(read_table(save(text), options=TableOptions(skip_footer=0)).values) == 4
    assert len(read_table(save(text.replace("max,3", "max,2"))).values) == 4
    dated = "mode,day,flow\nlow,2024-01-01,1\nhigh,2024-01-02,3\nmax,2024-01-03,3\n"
    assert len(read_table(save(dated)).values) == 3


@pytest.mark.parametrize(
    ("name", "encoding"), [("m³/h", "cp1252"), ("Débit", "cp1252"), ("Расход воды", "cp1251")]
)
def test_a_code_page_that_no_name_confirms_is_remarked_on(save, name, encoding):
    table = read_table(save(f"{name},b\n" + "1.5,2\n" * 500, encoding))
    assert table.names == (name, "b")
    assert "--encoding" in table.notes[0]


def test_formulas_count_only_once_calculated(tmp_path):
    def book(results):
        with xlsxwriter.Workbook(tmp_path / "f.xlsx") as file:
            sheet = file.add_worksheet()
            sheet.write_row(0, 0, ["a", "b"])
            for i, result in enumerate(results, 1):
                sheet.write(i, 0, i)
                sheet.write_formula(i, 1, f"=A{i + 1}-1", None, result)
        return tmp_path / "f.xlsx"

    assert read_table(book([0, 1]), ["b"]).values.tolist() == [[0], [1]]
    assert read_table(book([0, 0]), ["a"]).values.tolist() == [[1], [2]]
    with pytest.raises(InputError, match="row 2, column 'b': '=A2-1' is a formula"):
        read_table(book([0, 0]), ["b"])


def test_a_repeated_long_note_takes_its_memory_once(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "notes.xlsx") as book:
        sheet, note = book.add_worksheet(), "word " * 6000
        sheet.write_column(0, 0, ["x", *range(2000)])
        sheet.write_column(0, 1, ["note", *[note] * 2000])
    tracemalloc.start()
    count = len(read_table(tmp_path / "notes.xlsx", ["x"]).values)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert count == 2000 and peak < 2000 * len(note) / 3


def test_chunks_do_not_change_the_table(save, monkeypatch):
    rows = [f'{i},"a\nb",{i / 4}' if i % 7 else "x,note,y" for i in range(40)]
    path = save("\n".join([*rows, "", "# end", "41,c", "42,d,1,and,more", "Total,,"]))
    whole = read_table(path, ["x", "y"])
    monkeypatch.setattr("cvxnn.tables.sources._CHUNK_CELLS", 9)
    parts = read_table(path, ["x", "y"])
    assert parts.values.tolist() == [[i, i / 4] for i in range(40) if i % 7] + [[42, 1]]
    assert (parts.lines.tolist(), parts.notes) == (whole.lines.tolist(), whole.notes)
    assert parts.lines[-1] == 78
