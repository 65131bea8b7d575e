from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch

import cvxnn
from cvxnn.model import Kinds
from cvxnn.model.off_columns import OffColumns
from cvxnn.nn import ICNN, PICNN, held_out_rows
from cvxnn.nn.fitting.data import read_rows
from cvxnn.nn.fitting.jumps import with_own_off_columns
from cvxnn.nn.fitting.kinds import with_kinds
from cvxnn.nn.options import as_directions

RANDOM = np.random.default_rng(0)
ON, OTHER, NOISE = RANDOM.random(400) < 0.6, RANDOM.uniform(1, 2, 400), RANDOM.normal(size=400)
LOAD = np.r_[30, 100, RANDOM.uniform(30, 100, 398)] * (ON := np.r_[True, True, ON[2:]])
SWITCH = Kinds(running={"x": (30, 100)}, switch="x")


def noticed(x, y, integers=(), continuous=False):
    return with_kinds(read_rows({"x": x, "other": OTHER}, y, None), integers, continuous, "squared")


@pytest.mark.parametrize(
    ("x", "y", "kinds"),
    [
        (LOAD, LOAD + 1 + NOISE, SWITCH),
        (np.where(ON, LOAD, 0.3 * NOISE), LOAD, SWITCH),
        (np.where(ON, LOAD, abs(0.3 * NOISE)), LOAD + 20, replace(SWITCH, switch=None)),
        (np.where(ON, LOAD, 1), LOAD, Kinds()),
        (np.resize([0, 1, 10, 100], 400), np.resize([0, 1, 10, 100], 400), Kinds()),
        (LOAD, LOAD + 20, replace(SWITCH, switch=None)),
        (LOAD, LOAD + OTHER, replace(SWITCH, switch=None)),
        (LOAD, np.c_[LOAD, OTHER], replace(SWITCH, switch=None)),
        (ON, OTHER, Kinds(("x",), {"x": (1, 1)})),
        (np.where(ON, "On", "off"), ON * OTHER, Kinds(("x",), {"x": (1, 1)}, "x")),
        (np.where(ON, "On", "Bad"), OTHER, None),
        (np.where(ON, LOAD - 25, 0), OTHER, Kinds()),
        (np.maximum(NOISE, 0), np.maximum(NOISE, 0), Kinds()),
        (np.arange(400) % 3, OTHER, Kinds()),
        (2 * ON - 1, OTHER, Kinds()),
    ],
)
def test_what_is_noticed(x, y, kinds):
    if kinds is None:
        with pytest.raises(cvxnn.InputError, match="'Bad'"):
            noticed(x, y)
        return
    rows = noticed(x, y)
    assert (rows.kinds, rows.dropped) == (kinds, 0)
    assert rows.used.tolist() == (ON if kinds.switch else np.ones(400, bool)).tolist()
    assert noticed(x, y, continuous=True).kinds == noticed(x, y, continuous=["X"]).kinds == Kinds()


def test_a_status_goes_off_with_its_load():
    X = {"status": ON, "x": LOAD, "spare": LOAD[::-1]}
    for y, switch in ((LOAD, "x"), (LOAD + LOAD[::-1], None)):
        kinds = with_kinds(read_rows(X, y, None), (), False, "squared").kinds
        assert (kinds.off_with, kinds.switch) == ({"status": "x"}, switch)


def test_the_rows_in_which_all_is_off_are_never_all_held_out():
    load = np.where(np.arange(400) % 16, 30 * OTHER, 0)
    assert not any(held_out_rows(load, load + 20, seed=seed)[load == 0].mean() > 0.5 for seed in range(20))


def test_other_whole_numbers_must_be_declared():
    assert noticed(np.arange(400) % 3, OTHER, integers="x").kinds == Kinds(integers=("x",))
    with pytest.raises(cvxnn.InputError, match="Did you mean 'other'"):
        noticed(ON, OTHER, integers=["otter"])


def test_monotone_counts_a_category_as_one_column():
    names, categories = ("m=a", "m=b", "x"), {"m": ("a", "b")}
    assert as_directions({1: "decreasing"}, names, categories) == [0, 0, -1]
    with pytest.raises(cvxnn.InputError, match="'m' is a category"):
        as_directions({"m": "increasing"}, names, categories)


def test_text_is_a_category_in_every_form():
    modes = np.array(["wet", " Dry", "none", "dry.", "n/a"] * 80, object)
    frame, expected = pd.DataFrame({"x1": OTHER, "x2": modes}), np.eye(3)[[2, 0, 1, 0] * 80]
    for X in (
        frame,
        frame.astype({"x2": "category"}),
        frame.to_dict("list"),
        frame.to_numpy(),
        frame.to_numpy().tolist(),
    ):
        rows = read_rows(X, NOISE, None)
        assert (rows.input_names, rows.dropped) == (("x1", "x2=Dry", "x2=none", "x2=wet"), 80)
        np.testing.assert_array_equal(rows.points, np.c_[OTHER[modes != "n/a"], expected])
    labelled = read_rows(OTHER, NOISE, np.arange(400) % 2 + 7.0, categories="c1")
    assert labelled.kinds.categories == {"c1": ("7", "8")}
    assert read_rows(["1A", "1B"] * 200, NOISE, None).input_names == ("x1=1A", "x1=1B")


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["Bad", "Shutdown"] * 150 + list(OTHER[:100]), "holds 'Bad'"),
        (["10%", "20%"] * 200, "holds '10%'"),
        (["2024-01-01", "2024-01-02"] * 200, "holds '2024-01-01'"),
        ([f"batch {i}" for i in range(400)], "400 levels .* takes 1 to 32"),
    ],
)
def test_what_is_no_category(cells, message):
    with pytest.raises(cvxnn.InputError, match=message):
        read_rows({"x": cells}, NOISE, None)


@pytest.mark.parametrize("hidden", [(), (4,), (5, 3)])
@pytest.mark.parametrize(("contexts", "leak"), [(0, 0.0), (0, 0.2), (2, 0.0), (2, 0.1)])
def test_a_network_can_compute_its_own_off_columns(hidden, contexts, leak):
    torch.manual_seed(len(hidden))
    network = PICNN(5, contexts, hidden, 2, leak=leak) if contexts else ICNN(5, hidden, 2, leak=leak)
    for parameter in network.parameters():
        parameter.data += 0.3 * torch.randn(parameter.shape)
    wide = replace(network.freeze(), input_center=np.array([1.0, -2, 3, 0, 0]))
    u, c = np.hsplit(np.random.default_rng(0).uniform(0, 3, (50, 3 + contexts)), [3])
    off = np.maximum(1 - u[:, [0, 2]] / [1, 2], 0)
    folded = with_own_off_columns(wide, OffColumns(np.array([1.0, 0, 2])))
    np.testing.assert_allclose(folded.predict(u, c), wide.predict(np.c_[u, off], c), atol=1e-12)


def power(loads):
    """Simulated machines with a fixed cost, which no convex function of their loads can match."""
    return np.where(loads > 0, 30 + 0.006 * loads**2, 0).sum(axis=1)


def test_a_whole_plant_is_accurate_both_off_and_on(tmp_path):
    random = np.random.default_rng(1)
    loads, fresh = random.uniform(30, 100, (2, 500, 2)) * (random.random((2, 500, 2)) < 0.6)
    model = cvxnn.fit(loads, power(loads) + random.normal(0, 0.5, 500), hidden=(16,), steps=600)
    model.save(tmp_path / "plant")
    model = cvxnn.load(tmp_path / "plant")
    assert (list(model.kinds.running), model.kinds.switch, model.n_inputs) == (["x1", "x2"], None, 2)
    assert abs(model.predict(fresh) - power(fresh)).max() < 2
    means, variances = model.uncertainty.posteriors[0].level(fresh)
    assert (abs(means - power(fresh)) < 4 * variances**0.5).all() and variances.max() < 1
    for demand, best in ((60, [0, 60]), (150, [75, 75])):
        result = cvxnn.minimize(model, limits=cvxnn.Limit({"x1": 1, "x2": 1}, at_least=demand))
        assert result.status == "optimal" and power(result.x[None]) < 1.01 * power(np.array([best]))


def test_one_machine_is_fitted_on_its_running_rows_with_its_categories():
    fuel, mode = np.array(["gas", "oil"] * 200), np.array(["eco", "eco", "eco", "fast", "fast"] * 80)
    truth = ON * (power(LOAD[:, None]) + 8 * (fuel == "oil") + (mode == "fast") * (LOAD - 60) / 4)
    X, C, y = {"x": LOAD, "mode": mode}, {"fuel": fuel}, truth + 1 + 0.3 * NOISE
    model = cvxnn.fit(X, y, C, hidden=(16,), steps=600)
    assert model.kinds == replace(SWITCH, categories={"mode": ("eco", "fast"), "fuel": ("gas", "oil")})
    assert (model.region.lower[0], model.report.rows, model.report.dropped_rows) == (30, ON.sum(), 0)
    assert abs(model.predict(X, C) - truth - ON).max() < 1.5
    assert "which the model takes as 0" in model.report.notes[0]
    assert (held := held_out_rows(X, y, C)).sum() == model.report.held_out_rows and ON[held].all()
