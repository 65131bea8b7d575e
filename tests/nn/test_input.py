import numpy as np
import pandas as pd
import pytest

import cvxnn
from cvxnn.nn import held_out_rows

X = np.random.default_rng(0).normal(size=(40, 2))
y = (X**2).sum(axis=1)
FRAME = pd.DataFrame({"flow": X[:, 0], "heat": X[:, 1], "cost": y})


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"X": X[:9], "y": y[:9]}, "at least 10 complete rows; got 9"),
        ({"X": [], "y": []}, "at least 10 complete rows; got 0"),
        ({"context": np.full(40, np.nan)}, "'c1' has 40 gaps"),
        ({"X": np.tile(X[:4], (10, 1)), "y": np.tile(y[:4], 10)}, "repeat only 4"),
        ({"X": np.ones((40, 2))}, "same inputs"),
        ({"y": np.r_[y[:-1], np.inf]}, "inf at index 39"),
        ({"y": y * 1e200}, "Change its unit"),
        ({"y": y[:-1]}, "X has 40 rows but y has 39"),
        ({"y": None}, "both X"),
        ({"X": X.T}, "X has 2 rows"),
        ({"X": X[:, :0]}, "no columns"),
        ({"X": X[:, :, None]}, "rows, columns"),
        ({"X": FRAME.assign(state=["Err", *range(39)])}, "'Err' at row 0, column 'state'"),
        ({"X": FRAME, "y": FRAME["cost"]}, "called 'cost'"),
        ({"X": FRAME[["flow"]], "y": FRAME["cost"][::-1]}, "different orders"),
        ({"X": FRAME[["flow", "heat"]], "input_names": ["heat", "flow"]}, "by position"),
        ({"X": np.broadcast_to(0.0, (10**9, 2))}, "up to 50,000,000 rows"),
        ({"X": np.broadcast_to(0.0, (40, 10**5))}, "1,024 columns"),
        ({"X": np.broadcast_to(0.0, (10**7, 100))}, "limit is 500,000,000"),
        ({"hidden": (8000, 8000)}, "limit is 20,000,000"),
        ({"hidden": (4,) * 100}, "up to 64 layer"),
        ({"hidden": (0,)}, "width in hidden"),
        ({"loss": "logistic"}, "labels 0 and 1"),
        ({"loss": "logistic", "y": np.zeros(40)}, "both classes"),
        ({"loss": "huber"}, "'squared', 'absolute', 'logistic'"),
        ({"curvature": "linear"}, "'convex', 'concave', 'auto'"),
        ({"curvature": ["convex", "concave"]}, "2 words for 1 outputs"),
        ({"X": FRAME[["flow"]], "monotone": {"flwo": "increasing"}}, "Did you mean 'flow'"),
        ({"monotone": {2: "increasing"}}, "from 0 to 1"),
        ({"monotone": {0: "up"}}, "'increasing', 'decreasing'"),
        ({"monotone": {0: "increasing", "x1": "decreasing"}}, "both"),
        ({"input_names": ["a"]}, "2 names"),
        ({"weights": -np.ones(40)}, "Give 0 or more"),
        ({"weights": np.ones(39)}, "each of the 40 rows"),
        ({"weights": np.zeros(40)}, "a positive weight"),
        ({"time_series": "yes"}, "True, False or None"),
        ({"leak": 1}, "leak"),
        ({"steps": 0}, "steps"),
        ({"seed": -1}, "seed"),
        ({"validation": 0}, "share of rows"),
        ({"validation": [1, 2]}, "True or False for each"),
        ({"validation": np.ones(40, dtype=bool)}, "to train on"),
        ({"device": "cuda:99"}, "Use device='cpu'"),
        ({"device": "meta"}, "Use device='cpu'"),
        ({"device": "gpu"}, "Use device='cpu'"),
    ],
)
def test_bad_input_names_its_cause(changes, message):
    with pytest.raises(cvxnn.InputError, match=message):
        cvxnn.fit(**{"X": X, "y": y} | changes)


@pytest.mark.parametrize("seed", range(10))
def test_copies_of_a_row_stay_together(seed):
    random = np.random.default_rng(seed)
    source = random.integers(0, 40, size=300)
    held = held_out_rows(X[source], y[source], seed=seed, validation=0.25)
    assert not set(source[held]) & set(source[~held])
    assert 0.15 < held.mean() < 0.35


def test_an_idle_setting_never_fills_the_held_out_part():
    source = np.r_[np.arange(40), np.zeros(400, dtype=int)]
    for seed in range(10):
        held = held_out_rows(X[source], y[source], seed=seed)
        assert held.any()
        assert not held[source == 0].any()


def test_no_level_of_a_replicated_design_is_lost():
    level = np.arange(200) % 4
    held = held_out_rows(level, level + np.random.default_rng(0).normal(size=200))
    assert set(level[held]) == set(level[~held]) == {0, 1, 2, 3}


def test_a_rare_class_is_on_both_sides():
    labels = np.arange(200) < 10
    for seed in range(10):
        assert labels[held_out_rows(np.arange(200), labels, seed=seed)].sum() == 2


def test_fewest_rows_fit_with_a_warning():
    report = cvxnn.fit(X[:10], y[:10], hidden=(4,), steps=5).report
    assert report.held_out_rows == 3
    assert "only 3 held out" in report.notes[-1]
