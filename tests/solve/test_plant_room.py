"""Several models, discrete choices and free networks in one `Problem`, against enumeration."""

import copy
import json
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import product
from pathlib import Path

import highspy
import numpy as np
import pandas as pd
import pytest

import cvxnn
from cvxnn import ConvexModel, InputError, Limit, NotConvexError, Problem
from cvxnn.cli import main
from cvxnn.model.kinds import Kinds
from tests.reference.discrete_problems import Case, disagreement

SERVED = Limit({"q1": 1, "q2": 1, "q3": 1}, at_least="demand")


def cheapest(machines, demand, air):
    """Over loads in steps of 5 and whole degrees, among which every kink and end lies."""
    loads = [[0, *range(int(own.region.lower[0]), int(own.region.upper[0]) + 1, 5)] for own in machines]
    grid = np.array(list(product(*loads, range(4, 11))), float)
    grid = grid[grid[:, :3].sum(axis=1) >= demand]
    costs = [
        own.predict(grid[:, [k, 3]], [air])
        + np.where((grid[:, k] > 0) & (air > own.region.upper[2]), np.inf, 0)
        for k, own in enumerate(machines)
    ]
    return sum(costs).min()


@pytest.fixture(scope="module")
def room(machines):
    return Problem(machines, objective=1, limits=SERVED)


@pytest.fixture
def modal():
    """`|x − 2 − 3·[mode=b]| + 1·[mode=a] + 0.5·[mode=b] + 4·[mode=c]`."""
    names = ["x", "mode=a", "mode=b", "mode=c"]
    A = [[[1, 0, -3, 0], [-1, 0, 3, 0]], [[0, 1, 0.5, 4]]]
    model = ConvexModel.from_weights(A, [[[1, 1]]], [[-2, 2], [0]], input_names=names)
    return replace(model, kinds=Kinds(categories={"mode": ("a", "b", "c")}))


@pytest.mark.parametrize("seed", range(45))
def test_random_problems_of_every_kind_agree_with_the_reference(seed):
    result, fault = disagreement(Case(seed), exact=seed % 8 == 0)
    assert (fault, result.status in ("optimal", "infeasible")) == ("", True)


@pytest.mark.parametrize(("demand", "air"), [(0, 5), (10, 5), (130, 5), (260, 20), (260, 35), (650, 20)])
def test_staging_is_the_cheapest_of_all(room, machines, demand, air):
    result = room.minimize({"demand": demand, "air": air})
    assert (result.status, result.names) == ("optimal", ("q1", "water", "q2", "q3"))
    assert result.value == pytest.approx(cheapest(machines, demand, air), rel=1e-5)
    assert set(result.off) == {name for name in ("q1", "q2", "q3") if result.settings[name] == 0}
    assert result.to_dict().get("off", []) == list(result.off)
    assert any("'q2' is kept off" in note and "air is 35" in note for note in result.notes) == (air > 30)
    assert result.value == pytest.approx(sum(result.certificate.outputs(result.x).values()))


def test_batches_threads_copies_and_general_solvers_agree(room, machines):
    contexts = {"demand": np.array([60, 300, 480, 900]), "air": 10}
    expected = [cheapest(machines, demand, 10) for demand in (60, 300, 480)]
    with ThreadPoolExecutor(2) as pool:
        batch = copy.deepcopy(room).minimize_batch(contexts, executor=pool)
    assert batch.values[:3] == pytest.approx(expected, rel=1e-5) and batch.points.shape == (4, 4)
    assert "keeps the models of 'kw2' off" in room.minimize([35, 600]).message
    assert batch[3].status == "infeasible" and "q1 + q2 + q3 - demand >= 0" in batch[3].message
    assert cvxnn.check(batch[3], exact=True)
    general = room.minimize([10, 300], solver="HIGHS")
    assert general.value == pytest.approx(expected[1], rel=1e-5) and general.solver.startswith("HIGHS")
    curve = room.trade_off(0, [10, 300], levels=[0, 180])
    assert curve.values == pytest.approx(expected[1:], rel=1e-5)
    with pytest.raises(InputError, match="takes integers"):
        room.minimize([10, 300], solver="CLARABEL")


@pytest.mark.parametrize("suffix", ["lp", "mps"])
def test_the_exported_milp_has_the_same_optimum(room, machines, tmp_path, suffix):
    columns = room.export(path := tmp_path / f"room.{suffix}", {"demand": 130, "air": 5})
    highs = highspy.Highs()
    highs.setOptionValue("output_flag", False)
    highs.readModel(str(path))
    highs.run()
    assert list(columns) == list(room.input_names)
    assert highs.getInfo().objective_function_value == pytest.approx(cheapest(machines, 130, 5), rel=1e-4)


def test_a_saved_result_is_checked_and_a_changed_one_is_not(room, machines, tmp_path):
    cvxnn.save_result(room.minimize([20, 260]), tmp_path / "best")
    result = cvxnn.load_result(tmp_path / "best", machines[::-1])
    assert cvxnn.check(result).status == cvxnn.check(result, exact=True).status == "optimal"
    assert "q1 = kw1 = 0, or 20 <= q1 <= 100" in result.certificate.describe()
    under_its_least = np.array([10, 8, 0, 250.0])
    for change in ({"value": result.value - 1}, {"point": under_its_least}, {"point": result.x[:2]}):
        assert not cvxnn.check(replace(result, **change))
    assert not cvxnn.check(replace(result, certificate=result.certificate._replace(tree=None)))


def test_bounds_keep_a_machine_on_or_off_and_convex_problems_stay_convex(machines):
    def solve(bounds, **options):
        return cvxnn.minimize(machines, bounds, context=[5, 30], objective=1, limits=SERVED, **options)

    assert solve({"q1": (0, 500)}).off == ("q2", "q3") and solve({"q1": 0}).off == ("q1", "q3")
    assert solve({"q1": (0, 10)}).settings["q2"] == 50
    assert solve({"q3": (150, 300)}).settings["q3"] == 150
    assert solve({"q3": (150, 300)}, switchable="q3").off == ("q2", "q3")
    running = solve(None, continuous=True)
    assert running.certificate.tree is None and running.gap < 1e-6
    assert running.x.tolist() == pytest.approx([20, 8, 50, 100])


def test_many_convex_models_stay_on_the_convex_solvers():
    curves = [
        ConvexModel.from_max_affine(
            [1 + k / 20, 3 + k], [0, -2 - 0.95 * k], input_names=[f"q{k}"], output_names=[f"kw{k}"]
        )
        for k in range(16)
    ]
    served = Limit({f"q{k}": 1 for k in range(16)}, at_least=10.5)
    result = cvxnn.minimize(curves, (0, 2), objective=1, limits=served, solver="native")
    assert result.certificate.tree is None and result.x == pytest.approx([1] * 10 + [0.5] + [0] * 5, abs=1e-6)


def test_a_full_quadratic_cost_is_checked_in_fractions(machines):
    squares = np.zeros((4, 4))
    squares[np.ix_([0, 2], [0, 2])] = [[0.01, -0.01], [-0.01, 0.011]]
    result = cvxnn.minimize(
        machines, {"q3": 0}, context=[5, 130], objective=1, limits=SERVED, quadratic_cost=squares
    )
    q1 = np.linspace(20, 80, 60_001)
    costs = 46 + q1 / 2 + np.maximum(q1 - 50, 0) / 2 + (130 - q1) / 2 + np.maximum(30 - q1, 0) / 2
    costs += 0.01 * (2 * q1 - 130) ** 2 + 0.001 * (130 - q1) ** 2
    assert (
        result.value == pytest.approx(costs.min(), rel=2e-5)
        and cvxnn.check(result, exact=True).status == "optimal"
    )


def test_which_models_go_off(vee):
    def solve(switchable, bounds=(0.5, 3), model=vee):
        return cvxnn.minimize(model, {"a": bounds, "b": (-3, -1)}, switchable=switchable)

    assert solve("a").value == 0 and solve({"a": None}, (2.5, 3)).value == 4
    assert solve(["a", "b"], (2.5, 3)).value == pytest.approx(4)
    assert solve({"a": "y", "b": None}).value == solve({"a": vee, "b": True}).value == 0
    flagged = replace(vee, kinds=Kinds(("b",), {"b": (1, 1)}))
    assert cvxnn.minimize(flagged, {"a": (2, 3)}, switchable="a").value == 0
    logged = replace(vee, kinds=Kinds(running={"a": (2.5, 3)}))
    assert solve((), (0, 3), logged).value == pytest.approx(4)
    # With a minimum load of zero, a machine that pays for running is not reported as off.
    paying = replace(vee, biases=(vee.biases[0], np.array([-9.0])))
    idling = cvxnn.minimize(paying, {"a": (0, 3), "b": -2}, switchable="a", linear_cost={"a": 2})
    assert idling.off == () and idling.value == pytest.approx(-8) and cvxnn.check(idling)


def test_inputs_that_stopped_with_a_machine_stop_with_it(machines):
    kinds = Kinds(running={"q1": (20, 100), "water": (4, 10)}, switch="q1")
    problem = Problem(replace(machines[0], kinds=kinds), limits=Limit("q1", at_least="demand"))
    assert problem.minimize([5, 0], {"water": -1}).settings == {"q1": 0, "water": 0}
    assert problem.minimize([5, 30]).settings == pytest.approx({"q1": 30, "water": 7})


def test_a_status_and_its_load_are_off_together(vee):
    kinds = Kinds(("a",), {"a": (1, 1), "b": (-3, -1)}, off_with={"a": "b"})

    def solve(bounds):
        return cvxnn.minimize(replace(vee, kinds=kinds), bounds, linear_cost={"a": 6}).x.tolist()

    assert solve(None) == [0, 0] and solve({"b": (-3, -1)}) == solve({"a": 1}) == pytest.approx([1, -2])
    assert solve({"a": 0}) == solve({"b": 0}) == [0, 0]


@pytest.mark.parametrize("other", ["a", "c"])
def test_ties_from_several_logs_all_hold(other):
    def logged(follower, leader, output, slopes):
        model = ConvexModel.from_weights(
            [[slopes]], [], [[0]], input_names=[follower, leader], output_names=[output]
        )
        return replace(
            model, kinds=Kinds(running={follower: (1, 2), leader: (1, 2)}, off_with={follower: leader})
        )

    models = [logged("a", "b", "y", [-1, 3]), logged("b", other, "z", [0, 0])]
    assert not Problem(models, objective={"y": 1, "z": 1}).minimize().x.any()


def test_check_rejects_a_load_in_the_gap_however_wide_the_range():
    model = ConvexModel.from_weights([[[1]]], [], [[0]], input_names=["q"])
    result = cvxnn.minimize(model, (1, 1e13), switchable={"q": None}, limits=Limit("q", at_least=0.1))
    assert result.x == 1 and cvxnn.check(result)
    assert not cvxnn.check(replace(result, point=np.array([0.2]), value=0.2, bound=0.2))


def test_categories_and_whole_numbers(modal):
    assert cvxnn.minimize(modal, (0, 6)).settings == {"x": 5, "mode": "b"}
    assert cvxnn.minimize(modal, {"x": (0, 4)}).settings == {"x": 2, "mode": "a"}
    assert cvxnn.minimize(modal, {"x": (0, 4), "mode": ["B", "c"]}).value == pytest.approx(1.5)
    fixed = cvxnn.minimize(modal, {"x": (0, 4), "mode": "c"})
    assert (fixed.value, fixed.certificate.tree) == (pytest.approx(4), None)
    whole = cvxnn.minimize(modal, {"x": (0, 4.9)}, integers="x", quadratic_cost={"x": 0.35})
    assert whole.settings == {"x": 1, "mode": "a"} and type(whole.settings["x"]) is int


def test_advice_takes_no_part_of_a_discrete_step(room, machines):
    today = {"q1": [60, 0.01, 0], "q2": [70, 130, 0], "q3": [0, 0, 130], "water": 8}
    advice = room.advise({"demand": 130, "air": 5}, current=today)
    best = cheapest(machines, 130, 5)
    assert advice.today - advice.savings == pytest.approx([best] * 3, rel=1e-5)
    assert advice.changed.tolist() == [True, False, True] and advice.today[2] == 60 + 5 + 65 + 1


def test_the_global_method_answers_what_is_otherwise_refused(vee):
    with pytest.raises(NotConvexError, match='method="global"'):
        cvxnn.maximize(vee, (-3, 2))
    with pytest.raises(NotConvexError, match='method="global"'):
        Problem(vee, (-3, 2), limits=Limit(at_least=6))
    assert cvxnn.maximize(vee, (-3, 2), method="global").x.tolist() == [-3, 2]
    floor = cvxnn.minimize(vee, (-3, 2), limits=Limit(at_least=6), method="global")
    assert (floor.status, floor.value) == ("optimal", pytest.approx(6))


def test_a_search_that_is_cut_short_keeps_its_point_and_bound():
    rng, widths = np.random.default_rng(0), (14, 64, 64, 1)
    model = ConvexModel.from_weights(
        [rng.normal(size=(width, 14)) * (k == 0) for k, width in enumerate(widths[1:])],
        [rng.normal(size=pair) / 8 for pair in ((64, 64), (1, 64))],
        [rng.normal(size=width) for width in widths[1:]],
        curvature="free",
    )
    result = cvxnn.minimize(model, (-1, 1), time_limit=0.1, threads=1)
    assert result.status == "limit" and result.message.startswith("The time limit ended the search with a")
    assert result.bound < result.value == pytest.approx(model.predict(result.x)[0]) and cvxnn.check(result)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"bounds": (0, np.inf), "integers": "a"}, "finite bounds. Give them for 'a', 'b'"),
        ({"bounds": (1, np.inf), "switchable": "a"}, "finite bounds"),
        ({"bounds": (0.2, 0.8), "integers": "a"}, "none from 0.2 to 0.8"),
        ({"bounds": (3, 1), "switchable": "a"}, "cross"),
        ({"integers": [0]}, "names of inputs"),
        ({"switchable": True}, "names of inputs"),
        ({"switchable": "c"}, "no input for switchable called 'c'"),
        ({"switchable": {"a": "y", "b": "y"}}, "Choose one"),
        ({"method": "best"}, "method must be one of"),
        ({"integers": "a", "method": "convex"}, "convex solvers cannot"),
    ],
)
def test_bad_declarations_are_refused(vee, options, message):
    with pytest.raises((InputError, NotConvexError), match=message):
        Problem(vee, **{"bounds": (1, 3)} | options)


def test_models_need_outputs_of_their_own(vee):
    with pytest.raises(InputError, match="'y' is an output of one model and of another"):
        Problem([vee, replace(vee)], (0, 1), objective=1)


def test_the_command_line(machines, modal, tmp_path, monkeypatch, capsys):
    def run(*arguments):
        assert main(list(arguments)) == 0
        return capsys.readouterr().out

    monkeypatch.chdir(tmp_path)
    for name, model in zip("abcm", (*machines, modal), strict=True):
        model.save(name)
    room = ["solve", *"abc", "--objective", "kw1 + kw2 + kw3", "--limit", "q1 + q2 + q3 >= demand"]
    answer = json.loads(run(*room, "--set", "air=5", "--set", "demand=130", "--save", "best", "--json"))
    assert answer["off"] == ["q1", "q3"] and answer["value"] == pytest.approx(cheapest(machines, 130, 5))
    assert "Valid: optimal" in run("check", "best", *"cba", "--exact")
    Path("day.csv").write_text("air,demand,q1,q2,q3,water\n5,130,60,70,0,8\n20,260,0,0,260,9\n")
    run(*room, "--contexts", "day.csv", "--out", "answers.csv")
    table = pd.read_csv("answers.csv")
    assert table["predicted objective"][1] == pytest.approx(cheapest(machines, 260, 20), rel=1e-5)
    assert table["advised q1"][0] == 0
    text = run(
        "solve",
        "m",
        "--bound",
        "x=0:4.5",
        "--integers",
        "x",
        "--bound",
        "mode=b,c",
        "--current",
        "x=1",
        "--current",
        "mode=c",
    )
    assert ["mode", "c", "->", "b"] in [line.split() for line in text.splitlines()] and "y: 1.5" in text


@pytest.mark.parametrize("least", [-5, 0.5])
def test_a_machine_that_is_off_serves_no_load(least, tmp_path):
    rng = np.random.default_rng(0)
    status = 1.0 * (rng.random(300) < 0.7)
    load = status * rng.uniform(least, 100, 300).clip(0)
    power = status * (20 + 0.4 * load) * rng.normal(1, 0.01, 300)
    cvxnn.fit({"status": status, "q": load}, {"kw": power}, steps=50, uncertainty=False).save(
        tmp_path / "model"
    )
    problem = Problem(cvxnn.load(tmp_path / "model"), limits=Limit("q", at_least="demand"))
    idle, busy = problem.minimize([0]), problem.minimize([50])
    assert idle.settings == {"status": 0, "q": 0} and busy.settings == pytest.approx({"status": 1, "q": 50})
    assert busy.value == pytest.approx(40, rel=0.05) and cvxnn.check(busy, exact=True)


@pytest.mark.parametrize("exact", [False, True])
def test_a_tree_saved_in_version_2_still_proves_its_result(exact):
    folder = Path(__file__).parent / "saved"
    models = [cvxnn.load(folder / f"{name}-2.cvxnn") for name in ("free", "convex")]
    found = cvxnn.check(cvxnn.load_result(folder / "tree-2.cvxnn", *models), exact=exact)
    assert found.valid and found.status == "optimal" and found.value == pytest.approx(1.20557905)
