"""Own linear models, and the observer that estimates their states and loads."""

import numpy as np
import pytest
from scipy import signal
from scipy.linalg import solve_discrete_are

import cvxnn
from cvxnn import control
from cvxnn.control.observer import Observer

NONE = np.zeros(0)


def random_plant(seed, states=4, inputs=2, outputs=2):
    rng = np.random.default_rng(seed)
    A = rng.normal(size=(states, states))
    A *= (0.8, 1.1)[seed % 2] / abs(np.linalg.eigvals(A)).max()
    return A, rng.normal(size=(states, inputs)), rng.normal(size=(outputs, states))


@pytest.mark.parametrize("seed", range(6))
def test_unmeasured_states_are_found_and_runs_match_scipy(seed):
    (A, B, C), rng = random_plant(seed), np.random.default_rng(seed)
    D, u = np.array([[0, 0], [seed // 3, 0]]), rng.normal(size=(30, 2))
    _, y, x = signal.dlsim((A, B, C, D, 1), u, x0=rng.normal(size=4))
    dynamics = control.Dynamics.from_state_space(A, B, C, D)
    assert dynamics.estimate_state(u[:20], y[:20])[:4] == pytest.approx(x[20], abs=1e-4)
    assert dynamics.simulate(u[20:], past_inputs=u[:20], past_outputs=y[:20]) == pytest.approx(
        y[20:], abs=1e-3
    )


def test_given_noise_gives_the_kalman_filter():
    A, B, C = random_plant(1)
    noise = control.Dynamics.from_state_space(A, B, C, process_noise=0.1, measurement_noise=[0.2, 0.3]).noise
    R = np.diag([0.04, 0.09])
    P = solve_discrete_are(A.T, C.T, 0.01 * np.eye(4), R)
    assert noise.innovation_covariance == pytest.approx(C @ P @ C.T + R, rel=1e-4)
    assert noise.gain == pytest.approx(P @ C.T @ np.linalg.inv(C @ P @ C.T + R), abs=1e-4)


def test_a_continuous_system_is_sampled():
    dynamics = control.Dynamics.from_state_space(
        signal.lti([3], [20, 1]), step_seconds=2, output_names=["level"]
    )
    response = dynamics.response()
    assert (response.gains.item(), response.time_constants.item()) == pytest.approx((3, 10))
    assert response.poles == pytest.approx([np.exp(-0.1)]) and "20 s" in str(response)


def test_a_python_control_system_keeps_its_names():
    ct = pytest.importorskip("control")
    system = ct.ss([[0.9]], [[0.5, 0.1]], [[1]], 0, dt=900, inputs=["heat", "outside"], outputs=["room"])
    dynamics = control.Dynamics.from_state_space(system, disturbance_names=["outside"])
    assert (dynamics.input_names, dynamics.output_names, dynamics.step_seconds) == (("heat",), ("room",), 900)
    assert control.Dynamics.from_state_space(
        ct.tf([2], [5, 1]), step_seconds=1
    ).response().gains == pytest.approx(2)


@pytest.mark.parametrize(
    ("parts", "words"),
    [
        ((np.eye(2), np.ones((3, 1))), "shapes do not fit"),
        ((np.eye(2),), "Give the matrices A and B"),
        ((np.diag([0.5, 1.2]), [1, 1], [1, 0]), "grows without showing"),
        ((signal.lti([1], [1, 1]),), "Give step_seconds"),
    ],
)
def test_a_bad_linear_model_is_named(parts, words):
    with pytest.raises(cvxnn.InputError, match=words):
        control.Dynamics.from_state_space(*parts)


@pytest.mark.parametrize(("inputs", "outputs"), [(1, 1), (2, 2), (3, 2), (1, 3)])
@pytest.mark.parametrize("seed", range(2))
def test_predictions_agree_with_a_plant_at_rest_whatever_pushes_it(seed, inputs, outputs):
    (A, B, C), rng = random_plant(seed, 4, inputs, outputs), np.random.default_rng(seed)
    dynamics, u, y = (
        control.Dynamics.from_state_space(A, B, C),
        rng.normal(size=inputs),
        rng.normal(size=outputs),
    )
    observer = Observer.after(dynamics, np.tile(u, (1999, 1)), np.tile(y, (2000, 1)), None, offset_gain=0.1)
    (drift, shift), x = observer.corrections(), observer.state
    assert C @ (A @ (A @ x + B @ u + drift) + B @ u + drift) + shift == pytest.approx(y, abs=1e-3)


@pytest.mark.parametrize("keep", [0.9, 1])
def test_a_load_is_rejected_quickly_after_a_calm_log_and_noise_is_not_passed_on(keep):
    rng = np.random.default_rng(0)
    flows = control.excite({"flow": (-1, 1)}, 400, settling=20)["flow"]
    levels = signal.lfilter([0, 0.1], [1, -keep], flows) + rng.normal(0, 0.01, 400)
    mpc = control.MPC(
        control.fit_dynamics(flows, levels, form="linear"), 15, (-1, 1), move_weight=0.1, set_points=0
    )
    true = [0.0]

    def plant(flow):
        true.append(keep * true[-1] + 0.1 * (flow[0] + 0.5 * (len(true) > 100)))
        return true[-1] + rng.normal(0, 0.01)

    control.run_closed_loop(mpc, plant, 160, 0, past_inputs=np.zeros(20), past_outputs=np.zeros(20))
    assert np.std(true[20:100]) < 0.006 and max(true) < 0.17 and np.abs(true[130:]).max() < 0.02


@pytest.mark.parametrize("kind", ["measured", "affine", "curved"])
def test_an_estimate_goes_on_from_its_arrays_and_the_quick_step_is_the_same(kind, heated, lag):
    dynamics = {"measured": lag, "affine": heated[2].linear, "curved": heated[2]}[kind]
    log = {"flow": np.ones(9), "level": np.ones(9)} if kind == "measured" else heated[1]
    weather = NONE if kind == "measured" else np.array([3.0, 0])
    observer = Observer.after(dynamics, log, log, log if len(weather) else None, offset_gain=0.1)
    resumed = Observer.from_arrays(dynamics, observer.to_arrays())
    for reading in log[dynamics.output_names[0]][-3:]:
        observer, resumed = (one.next(np.ones(1), weather, reading) for one in (observer, resumed))
        assert resumed.state == pytest.approx(observer.state, abs=1e-8)
    with pytest.raises(cvxnn.InputError, match="does not fit"):
        Observer.from_arrays(dynamics, observer.to_arrays() | {"screen": np.zeros(2)})
