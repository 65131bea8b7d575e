import numpy as np
import pandas as pd
import pytest

from cvxnn import InputError
from cvxnn.tables import TableOptions, read_table, write_table

MODES = ["dry", "wet", "none", "", "max", "wet"] * 4
FRAME = pd.DataFrame({"mode": MODES, "flow": np.arange(24.0) + 0.5})


@pytest.mark.parametrize("suffix", [".csv", ".xlsx", ".parquet"])
def test_words_are_read_as_text_and_numbers_as_numbers(tmp_path, suffix):
    path = tmp_path / f"log{suffix}"
    FRAME.to_parquet(path) if suffix == ".parquet" else write_table(path, FRAME.to_dict("list"))
    cells = read_table(path, ["MODE", "flow"], gaps=True, maybe_text=["MODE", "flow"]).by_name()
    assert (cells["mode"].tolist(), cells["flow"].tolist()) == (MODES, FRAME.flow.tolist())
    assert read_table(path, ["flow", "mode"], text=["mode"]).dropped == 4
    with pytest.raises(InputError, match="'dry' is not a number"):
        read_table(path, ["mode"])


def test_all_rows_decide_and_not_the_first(tmp_path):
    late = ["off"] * 400 + ["heat", "cool"]
    write_table(
        path := tmp_path / "log.csv", {"mode": late, "flow": ["Shut"] * 350 + list(range(52)), "n": [1] * 402}
    )
    assert read_table(path, ["mode", "n"], maybe_text=["mode"]).by_name()["mode"].tolist() == late
    with pytest.raises(InputError, match="line 2, column 'flow': 'Shut' is not a number"):
        read_table(path, ["flow", "n"], maybe_text=["flow"])
    options = TableOptions(gap_words=["shut"])
    assert read_table(path, ["flow", "n"], maybe_text=["flow"], options=options).dropped == 350


def test_files_share_their_levels_and_resampling_never_blends_them(tmp_path):
    first, second = ["off", "off", "off", "off"], ["heat", "cool", "off", "cool"]
    for k, modes in enumerate((first, second)):
        write_table(
            tmp_path / f"{k}.csv", {"time": 60 * (np.arange(4) + 4 * k), "mode": modes, "n": range(4)}
        )
    read = {"columns": ["mode", "n"], "maybe_text": ["mode"]}
    assert read_table(tmp_path / "*.csv", **read).by_name()["mode"].tolist() == first + second
    table = read_table(tmp_path / "*.csv", **read, options=TableOptions(resample=120))
    write_table(tmp_path / "out.tsv", {}, beside=table)
    assert pd.read_csv(tmp_path / "out.tsv", sep="\t")["mode"].tolist() == (first + second)[::2]


def test_a_table_may_hold_nothing_but_text(tmp_path):
    (path := tmp_path / "modes.csv").write_text("mode\ndry\nwet\n2\n")
    assert read_table(path, ["mode"], text=["mode"]).by_name()["mode"].tolist() == ["dry", "wet", "2"]
