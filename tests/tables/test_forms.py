"""One small table as people save it: each form gives the clean result, or a message."""

import csv
import io
import random

import numpy as np
import pytest

from cvxnn._core.errors import InputError
from cvxnn.tables import TableOptions, read_table

CLEAN = [[1.5, 1200.0], [-2.25, 30.0], [4.0, 7.5]]
ROWS = "1.5,1200\n-2.25,30\n4,7.5\n"
DATED = "day,flow,cost\n2024-01-01,1.5,1200\n2024-01-02,-2.25,30\n2024-01-03,4,7.5\n"
NAMED = "site,flow,cost\na,1.5,1200\nb,-2.25,30\nc,4,7.5\n"
FORMS = {
    "plain": "flow,cost\n" + ROWS,
    "tabs": "flow\tcost\n" + ROWS.replace(",", "\t"),
    "decimal commas": "flow;cost\n1,5;1200\n-2,25;30\n4;7,5\n",
    "quoted decimal commas": 'flow,cost\n"1,5",1200\n"-2,25",30\n4,"7,5"\n',
    "thousands points": "flow;cost\n1,5;1.200\n-2,25;30\n4;7,5\n",
    "thousands commas": 'flow,cost\n1.5,"1,200"\n-2.25,30\n4,7.5\n',
    "thousands spaces": "flow;cost\n1,5;1\u00a0200,0\n-2,25;30\n4;7,5\n",
    "thousands apostrophes": "flow;cost\n1.5;1'200\n-2.25;30\n4;7.5\n",
    "pipes": "flow|cost\n" + ROWS.replace(",", "|"),
    "markdown": "| flow | cost |\n|---|--:|\n| 1.5 | 1200 |\n| -2.25 | 30 |\n| 4 | 7.5 |\n",
    "spaces": "  flow  cost\n   1.5  1200\n -2.25    30\n     4   7.5\n",
    "spaces and decimal commas": "flow cost\n1,5 1200\n-2,25 30\n4 7,5\n",
    "spaces and quotes": '"site name" "flow" "cost"\n"a b" 1.5 1200\n"c" -2.25 30\n"d" 4 7.5\n',
    "aligned": "site name  flow  cost\nnorth 1    1.5   1200\nsouth 2  -2.25   30\nwest 3     4   7.5\n",
    "aligned with a footer": "site name  flow  cost\na 1  1.5  1200\nb 2  -2.25  30\nc 3  4  7.5\nEnd\n",
    "row numbers": ",flow,cost\n0,1.5,1200\n1,-2.25,30\n2,4,7.5\n",
    "savetxt": "# flow cost\n" + ROWS.replace(",", " "),
    "separator line": "sep=;\nflow;cost\n" + ROWS.replace(",", ";"),
    "title": "Plant report, March\n\nflow,cost\n" + ROWS,
    "details": "Serial,12345\nTarget,cost\n" + DATED,
    "comments": "# made by a logger\nflow,cost\n1.5,1200\n#9,9\n-2.25,30\n# pause\n4,7.5\n",
    "units": "flow,cost\nL/s,EUR\n" + ROWS,
    "units in brackets": "flow,cost\n[1],(kWh)\n" + ROWS,
    "groups": "inputs,outputs\nflow,cost\n" + ROWS,
    "repeated header": "flow,cost\n1.5,1200\n\ufeffflow,cost\n-2.25,30\n4,7.5\n",
    "repeated units": "flow,cost\nL/s,EUR\n1.5,1200\nflow,cost\nL/s,EUR\n-2.25,30\n4,7.5\n",
    "empty rows": "\nflow,cost\n\n1.5,1200\n,\n   \n-2.25,30\n4,7.5\n,\n\n",
    "empty columns": ",flow,cost,,\n,1.5,1200,,\n,-2.25,30,,\n,4,7.5,,\n",
    "trailing separators": "flow,cost\n" + ROWS.replace("\n", ",\n"),
    "footer": "flow,cost\n" + ROWS + "End of report\n",
    "footer between spaces": "flow cost\n" + ROWS.replace(",", " ") + "End of report\n",
    "total under dates": DATED + "Total,3.25,1237.5\n",
    "average under dates": DATED + "Daily averages,1.1,412\n",
    "labels that hold a total": NAMED.replace("c,4", "Total Energies,4"),
    "total under labels": NAMED + "Grand total:,3.25,1237.5\n",
    "total under numbers": "flow,cost\n" + ROWS + "Total,1237.5\n",
    "statistics": NAMED + "Mean,1.083,412.5\nMax,4,1200\n",
    "subtotal": "site,flow,cost\na,1.5,1200\nb,-2.25,30\nSubtotal,-0.75,1230\nc,4,7.5\n",
    "labels that only sound like totals": "case,flow,cost\nmin,1.5,1200\naverage,-2.25,30\nmax,4,7.5\n",
    "labels with a hash": "id,flow,cost\n#1,1.5,1200\n#2,-2.25,30\n#3,4,7.5\n",
    "carriage returns": ("flow,cost\n" + ROWS).replace("\n", "\r"),
    "windows": "\ufeff" + ("flow,cost\n" + ROWS).replace("\n", "\r\n") + "\x1a",
    "letter case": " FLOW , Cost\n" + ROWS,
    "typography": "flow,cost\n１.５,1.2E3\n−2.25,+30\n4.,7.5\n",
    "messy notes": 'flow,cost,note\n1.5,1200,"two\nlines; a, b"\n-2.25,30,5" pipe, bent,3\n4,7.5\n',
}


@pytest.mark.parametrize("names", [["flow", "cost"], None])
@pytest.mark.parametrize("form", FORMS)
def test_form_gives_the_clean_result(save, form, names):
    table = read_table(save(FORMS[form]), names)
    assert table.values.tolist() == CLEAN
    assert [name.lower() for name in table.names] == ["flow", "cost"]
    assert table.dropped == 0


@pytest.mark.parametrize(
    ("encoding", "names"),
    [
        ("utf-8", ["温度", "°C"]),
        ("utf-16", ["温度", "cost"]),
        ("utf-16-le", ["flow", "cost"]),
        ("cp1252", ["Température extérieure", "Débit"]),
        ("cp1251", ["Температура", "Расход"]),
        ("gbk", ["冷冻水流量", "能耗"]),
    ],
)
def test_encodings(save, encoding, names):
    table = read_table(save(",".join(names) + "\n" + ROWS * 100, encoding), names)
    assert table.values.tolist() == CLEAN * 100


def test_a_late_accent_and_a_stated_encoding(save):
    text = "flow,note\n" + "1,a\n" * 60_000 + "2,café\n"
    assert read_table(save(text), ["flow"]).values[-1, 0] == 2
    path = save("Θερμοκρασία,b\n1,2\n", "cp1253")
    assert read_table(path, ["Θερμοκρασία"], options=TableOptions(encoding="cp1253")).values.tolist() == [[1]]
    with pytest.raises(InputError, match="--encoding"):
        read_table(path, ["Θερμοκρασία"])


@pytest.mark.parametrize(
    ("text", "message", "answer", "expected"),
    [
        ("a;b\n1,234;5\n", r"line 2, column 'a': '1,234'.*--decimal", {"decimal": ","}, [[1.234, 5]]),
        ("a;b\n1.234;5\n", r"line 2, column 'a': '1.234'.*--decimal", {"decimal": ","}, [[1234, 5]]),
        ('a,b\n"1,234",5\n', "--decimal", {"decimal": "."}, [[1234, 5]]),
        ("1,12\n3,5\n", "--separator , for two", {"decimal": ","}, [[1.12], [3.5]]),
        ("1,12\n3,5\n", "--decimal , for one", {"separator": ","}, [[1, 12], [3, 5]]),
        ("3 2\n4 53\n5 63\n10 59\n", "--skip-rows 1", {"skip_rows": 1}, [[4, 53], [5, 63], [10, 59]]),
        ("Some points\n12 2\n" + "4 5\n" * 12, "--skip-rows 2", {"skip_rows": 2}, [[4, 5]] * 12),
        ("1 2\n4 53\n", "--skip-rows 0", {"skip_rows": 0}, [[1, 2], [4, 53]]),
        ("0,1\n0.5,0.25\n2.5,1.5\n", "--header", {"header": True}, [[0.5, 0.25], [2.5, 1.5]]),
        ("site,2023,2024\na,1,2\nb,3,5\n", "--header", {"header": True}, [[1, 2], [3, 5]]),
        ("a,b\n1,2\n3,4\n5,7\n9,13\n", "line 5 is the sum", {"skip_footer": 1}, [[1, 2], [3, 4], [5, 7]]),
    ],
)
def test_ambiguity_names_the_option_that_settles_it(save, text, message, answer, expected):
    with pytest.raises(InputError, match=message):
        read_table(save(text))
    assert read_table(save(text), options=TableOptions(**answer)).values.tolist() == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("x\n1,12\n3\n4,5\n", [[1.12], [3], [4.5]]),
        ("outside temperature\n1.5\n2\n", [[1.5], [2]]),
        ("7\n8\n9.5\n", [[7], [8], [9.5]]),
        ("a,b\n1.234,5\n", [[1.234, 5]]),
        ("a,b\n1,12\n", [[1, 12]]),
        ("1,2\n1.5,1.8\n5,8\n", [[1, 2], [1.5, 1.8], [5, 8]]),
        ("1,5;2,5\n3;4,25\n", [[1.5, 2.5], [3, 4.25]]),
        ("Points\n1 5\n3 4\n", [[1, 5], [3, 4]]),
        ("5.1,3.5,setosa\n4.9,3,setosa\n", [[5.1, 3.5], [4.9, 3]]),
        ("room,x\nHall 1234,5\nHall 1235,7\n", [[5], [7]]),
        ("a,on\n1,TRUE\n2,false\n", [[1, 1], [2, 0]]),
    ],
)
def test_one_column_and_no_header(save, text, expected):
    assert read_table(save(text)).values.tolist() == expected


def test_the_decimal_mark_may_show_only_far_down(save):
    values = read_table(save("a;b\n" + "1.234;5\n" * 12_000 + "0,5;6\n")).values
    assert values[:, 0].tolist() == [1234] * 12_000 + [0.5]


@pytest.mark.parametrize("seed", range(30))
def test_random_tables_in_random_dress(save, seed):
    pick = random.Random(seed)
    rows, width = pick.choice([2, 5, 30, 400]), pick.randint(2, 6)
    values = (np.random.default_rng(seed).normal(size=(rows, width)) * 10.0 ** pick.randint(-1, 5)).round(4)
    separator, mark = pick.choice(",;\t|"), pick.choice(".,")
    grouping = pick.choice(["", ","])
    swap = str.maketrans(".,", ",." if mark == "," else ".,")
    names = [f"Größe {i} (m³)" for i in range(width)]
    lines = [["Monthly report"], []] * pick.randint(0, 1) + [["note", *names]]
    for row in values:
        note = pick.choice(["ok", "", "a, b; c", 'said "no"', "two\nlines", "1st"])
        lines += [[note, *(f"{value:{grouping}.4f}".translate(swap) for value in row)]]
        lines += [[]] * (pick.random() < 0.1)
    text = io.StringIO()
    csv.writer(text, delimiter=separator, quoting=pick.choice([csv.QUOTE_ALL, csv.QUOTE_MINIMAL])).writerows(
        lines
    )
    path = save(text.getvalue(), pick.choice(["utf-8", "utf-8-sig", "utf-16"]))
    order = pick.sample(range(width), pick.randint(1, width))
    assert np.array_equal(read_table(path, [names[i].upper() for i in order]).values, values[:, order])
    assert np.array_equal(read_table(path).values, values)
