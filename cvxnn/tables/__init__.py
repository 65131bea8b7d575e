"""Users' tables in, result tables out (docs/tables.md).

    table = read_table("log.csv", ["flow", "cost"], time="Date")
    table.values              # (n, 2) float64, in the order asked for; rows with gaps are dropped
    table.names               # the header's own spelling of those names
    table.take(["cost"])      # (n, 1): some of the columns, by name
    table.times               # (n,) seconds
    table.place(i)            # "log.csv, line 12", to begin a message about row i
    table.kept, table.dropped # a mask over the file's data rows, and the count with gaps
    table.notes               # sentences for the user: rows dropped or skipped, columns left out

    read_table("points.txt")                            # no names: every numeric column
    read_table("today.csv", ["load"], optional=["dew"]) # "dew" is read only if the file has it
    read_table("log.csv", ["flow"], gaps=True)          # keep rows with gaps, as NaN
    read_table("log.csv", options=TableOptions(decimal=","))

    write_table("out.xlsx", {"predicted": y}, beside=table)  # after the user's own cells; y has n rows
    write_table(None, {"flow": x, "status": words})          # CSV on standard output

Every fault in a file is an `InputError`. Commands use `cvxnn.cli.shared.table_options`.
"""

from cvxnn.tables.options import TableOptions
from cvxnn.tables.read import read_table
from cvxnn.tables.table import Table
from cvxnn.tables.write import check_table_path, write_table

__all__ = ["Table", "TableOptions", "check_table_path", "read_table", "write_table"]
