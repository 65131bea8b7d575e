import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from scipy.optimize import linprog, minimize

import cvxnn
from cvxnn.nn import train
from cvxnn.nn.fitting.linear import linear_fit


def noisy_plane(rows=200):
    random = np.random.default_rng(0)
    X = random.normal(size=(rows, 3))
    return X, np.c_[X, np.ones(rows)], X @ [1.0, -2.0, 0.5] + 1 + random.laplace(size=rows)


def zeroed(inputs):
    module = torch.nn.Linear(inputs, 1).double()
    for parameter in module.parameters():
        parameter.data.zero_()
    return module


def test_any_module_reaches_least_squares():
    X, design, y = noisy_plane()
    module, X, y = zeroed(3), torch.tensor(X), torch.tensor(y)
    train(
        module, lambda i: (module(X[i])[:, 0] - y[i]).square().mean(), len(y), steps=600, learning_rate=0.05
    )
    found = torch.cat((module.weight[0], module.bias)).detach()
    np.testing.assert_allclose(found, np.linalg.lstsq(design, y.numpy())[0], atol=1e-3)
    assert module.weight.untyped_storage().data_ptr() != module.bias.untyped_storage().data_ptr()


def test_weights_of_the_best_check_are_kept_and_training_stops():
    module = zeroed(1)
    history = train(
        module,
        lambda _: (module.bias[0] - 10) ** 2,
        1,
        held_out_loss=lambda: 0.1 + (module.bias[0] - 0.3) ** 2,
        steps=500,
    )
    assert history.kept_step < history.steps[-1] < 500
    assert 0.1 + (module.bias.item() - 0.3) ** 2 == pytest.approx(min(history.held_out_loss), rel=0.03)


def test_frozen_parameters_stay_and_bad_batches_are_skipped():
    module = zeroed(1)
    module.weight.requires_grad = False
    targets = torch.tensor([1.0, 1.0, float("nan")])
    one = torch.ones(1, dtype=torch.float64)
    train(module, lambda i: (module(one) - targets[i]).square().mean(), 3, batch_size=1, steps=500)
    assert module.weight.item() == 0
    assert module.bias.item() == pytest.approx(1, abs=0.01)
    with pytest.raises(cvxnn.NoSolutionError, match="finite"):
        train(module, lambda _: module.bias[0] * targets[2], 1, steps=3)


def test_least_absolute_baseline_matches_a_linear_program():
    X, design, y = noisy_plane()
    dual = linprog(-y, A_eq=design.T, b_eq=np.zeros(4), bounds=(-1, 1))
    found = linear_fit(X, y[:, None], "absolute")[:, 0]
    assert abs(design @ found - y).sum() == pytest.approx(-dual.fun, rel=1e-4)


def test_logistic_baseline_matches_a_general_optimiser():
    X, design, y = noisy_plane()
    labels = (y > 1).astype(float)

    def loss(coefficients):
        return np.logaddexp(0, design @ coefficients * (1 - 2 * labels)).mean()

    found = linear_fit(X, labels[:, None], "logistic")[:, 0]
    assert loss(found) == pytest.approx(minimize(loss, np.zeros(4)).fun, rel=1e-3)


def test_small_fits_take_one_thread_and_leave_every_setting_alone(monkeypatch):
    def in_new_thread():
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(torch.get_num_threads).result()

    def spy(*arguments, **options):
        both.wait(30)
        during.append((torch.get_num_threads(), in_new_thread()))
        both.wait(30)
        return train(*arguments, **options)

    def fit(_):
        cvxnn.fit(np.arange(50.0), np.arange(50.0) ** 2, hidden=(4,), steps=2, curvature="auto")
        return torch.get_num_threads()

    both, during, before = threading.Barrier(2), [], torch.get_num_threads()
    monkeypatch.setattr("cvxnn.nn.fitting.regression.train", spy)
    torch.set_num_threads(3)
    try:
        with ThreadPoolExecutor(2) as pool:
            assert [*pool.map(fit, range(2)), in_new_thread(), torch.get_num_threads()] == [3] * 4
    finally:
        torch.set_num_threads(before)
    assert set(during) == {(1, 3)}
