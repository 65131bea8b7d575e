"""Users' tables in, result tables out (docs/tables.md). Every fault in a file is an `InputError`.

table = read_table("points.txt")                     # every numeric column
table = read_table("2024-*.csv", ["flow", "cost"])   # some columns of several files
log = read_log("plant.csv", inputs=["heat"], outputs=["room"])  # in order of time, at one step
write_table("out.xlsx", {"predicted": y}, beside=table)         # after the user's own cells
"""

from cvxnn.tables.options import TableOptions
from cvxnn.tables.read import read_log, read_table
from cvxnn.tables.table import Table
from cvxnn.tables.write import check_table_path, write_table

__all__ = ["Table", "TableOptions", "check_table_path", "read_log", "read_table", "write_table"]
