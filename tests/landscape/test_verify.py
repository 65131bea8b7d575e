import numpy as np
import pytest
import torch
from sklearn.neural_network import MLPRegressor

from cvxnn import InputError, landscape
from tests.landscape.brute_force import teacher


@pytest.mark.parametrize(
    ("weight", "bias", "output", "verdict", "local"),
    [
        (0.6, 0, 2, "global", True),
        (4, -6, 1, "suboptimal", True),
        (2, -2, 1, "suboptimal", False),  # best in its own cell, but not in the one across the kink
        (1, 0, 1, "suboptimal", False),
        (0, -1, 1, "suboptimal", True),  # dead
        (0, 0, 0, "suboptimal", False),
        (1, 0.5, 0, "suboptimal", False),
    ],
)
def test_verdicts(weight, bias, output, verdict, local):
    found = landscape.verify([0, 1, 2], [-1, 2, 2], ([[weight]], [bias], [output]))
    assert (found.verdict, found.local_minimum) == (verdict, local)
    assert found.better is None if verdict == "global" else found.better.loss([0, 1, 2], [-1, 2, 2]) < 1.81


def test_torch_round_trip_in_float32():
    X, y = teacher(30, 2, 2, 0.2, 0)
    result = landscape.global_optimum(X, y + 3, 2, output_bias=True)
    module = result.network.to_torch()
    assert module(torch.tensor(X)).detach().numpy()[:, 0] == pytest.approx(result.network.predict(X))
    assert landscape.verify(X, y + 3, module.float()).verdict == "global"


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_scikit_learn_with_its_output_bias():
    X, y = teacher(30, 2, 2, 0.2, 0)
    model = MLPRegressor(hidden_layer_sizes=(2,), max_iter=20, random_state=0).fit(X, y)
    found = landscape.verify(X, y, model)
    assert found.value == pytest.approx(np.sum((model.predict(X) - y) ** 2))
    assert found.verdict == "suboptimal"
    assert found.optimum.value == pytest.approx(landscape.global_optimum(X, y, 2, output_bias=True).value)


def test_undecided_without_time():
    X, y = teacher(400, 5, 3, 0.1, 0)
    best = landscape.global_optimum(X, y, 3, time_limit=0.3).network
    found = landscape.verify(X, y, best, time_limit=1e-3, gap=0.1)
    assert (found.verdict, found.better) == ("undecided", None)
    assert found.gap > 0.1 * found.value


def test_a_network_too_wide_for_a_tree():
    X, y = teacher(60, 2, 2, 0.5, 0)
    rng = np.random.default_rng(0)
    found = landscape.verify(X, y, (rng.normal(size=(70, 2)), np.ones(70), np.full(70, 0.01)), time_limit=0.2)
    assert (found.verdict, found.local_minimum, found.bound) == ("suboptimal", False, 0)


def test_other_networks_are_refused():
    tanh = torch.nn.Sequential(torch.nn.Linear(1, 2), torch.nn.Tanh(), torch.nn.Linear(2, 1))
    for network, words in [
        (tanh, "does not compute"),
        (MLPRegressor(), "not been fitted"),
        ("x", "Cannot read"),
    ]:
        with pytest.raises(InputError, match=words):
            landscape.verify([0, 1], [0, 1], network)


def test_no_gradient_run_passes_the_bound():
    found = landscape.compare_descent(*teacher(30, 2, 2, 0.1, 0), 2, starts=40, steps=500)
    assert found.optimum.status == "optimal"
    assert found.runs.values.min() >= found.optimum.bound
    assert 0 < found.success_rate < 1


@pytest.mark.parametrize(
    ("weight", "words"),
    [
        (1.0, "within 11.2% of"),  # a loss of 2 is 11.11% above 1.8, so "11.1%" would be false
        (1.21, "within 0.0278% of"),
        (30.0, "at most 2,310 times"),
        (1.2, "is the best possible"),
    ],
)
def test_the_summary_is_true_as_it_stands(weight, words):
    found = landscape.verify([0, 1, 2], [-1, 2, 2], ([[weight]], [0], [1]))
    assert words in str(found) and found.to_dict()["summary"] == found.summary


def test_the_summary_gives_no_share_of_an_exact_fit():
    assert "No bound above zero" in landscape.verify([0, 1, 2], [0, 1, 2], ([[2.0]], [0], [1])).summary
