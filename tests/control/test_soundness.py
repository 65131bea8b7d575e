"""Default fits find simulated plants whose true answers are known, or refuse the log."""

import numpy as np
import pytest
from scipy.signal import lfilter

import cvxnn
from cvxnn import control


def held(rng, rows, hold=10):
    return rng.uniform(-1, 1, rows).repeat(rng.integers(2, hold + 1, rows))[:rows]


def room(rule, rows=600, seed=0, drift=0.02):
    """next room = 0.9 room + 0.1 outside + 0.5 heat + a wandering load, with `heat = rule(k, true,
    read, outside)`."""
    rng = np.random.default_rng(seed)
    outside = 5 + 4 * np.sin(np.arange(rows) / 15) + rng.normal(0, 0.2, rows)
    load, log, true = lfilter([drift], [1, -0.95], rng.normal(size=rows)), np.empty((rows, 2)), 20.0
    for k in range(rows):
        read = round(true + rng.normal(0, 0.02), 2)
        log[k] = np.clip(rule(k, true, read, outside[k]), 0, 6), read
        true = 0.9 * true + 0.1 * outside[k] + 0.5 * log[k, 0] + load[k]
    return {"heat": log[:, 0]}, {"room": log[:, 1]}, {"outside": outside}


def pi_loop(aim):
    integral = [3.0]

    def rule(k, true, read, outside):
        integral[0] += 0.1 * (aim(k) - read)
        return integral[0] + 0.8 * (aim(k) - read)

    return rule


def moved(seed):
    aims = 20 + control.excite({"aim": (-1, 1)}, 600, settling=40, seed=seed)["aim"]
    return room(pi_loop(aims.__getitem__), seed=seed)


@pytest.mark.parametrize("seed", range(4))
def test_a_log_under_feedback_gives_the_plant_within_its_stated_error(seed):
    dynamics = control.fit_dynamics(*moved(seed), form="linear")
    response = dynamics.response()
    assert dynamics.report.feedback and not dynamics.same_row and response.kind == "stable"
    assert (abs(response.gains - [5, 1]) < 3 * response.gain_errors).all() and response.gain_errors[
        0, 0
    ] < 0.5
    assert response.steps[1, 0, 0] == pytest.approx(0.5, rel=0.05)
    assert response.time_constants[0, 0] == pytest.approx(-1 / np.log(0.9), rel=0.25)


def loaded_lag(seed, rows=500):
    """A lag of 10 steps with a gain of 2, after 2 of dead time, under PI control against a wandering load."""
    rng, keep = np.random.default_rng(seed), np.exp(-0.1)
    aims, load = (
        rng.uniform(-0.5, 0.5, 4).repeat(rows // 4),
        lfilter([0.06], [1, -0.98], rng.normal(size=rows)),
    )
    u, y, true, integral = np.zeros(rows), rng.normal(0, 0.02, rows), 0.0, 0.0
    for k in range(rows):
        y[k] += true
        integral += 0.08 * (aims[k] - y[k])
        u[k] = integral + 0.8 * (aims[k] - y[k])
        true = keep * true + 2 * (1 - keep) * (u[k - 2] + load[k])
    return u, y


def test_of_models_that_fit_about_as_well_the_one_with_a_weak_early_answer_is_passed_over():
    """This log also fits a longer dead time with an answer that is 40% too weak."""
    response = control.fit_dynamics(*loaded_lag(114), form="linear").response()
    true = 2 * (1 - np.exp(-0.4))  # four steps after the dead time
    assert response.dead_times.item() == 2
    assert abs(response.steps[6].item() - true) < min(0.25 * true, 2 * response.errors[6].item())


@pytest.mark.parametrize(
    ("rule", "leader"),
    [
        (lambda: pi_loop(lambda k: 20), "room"),
        (lambda: pi_loop(lambda k: 9), "room"),
        (lambda: lambda k, true, read, outside: 33 - 1.5 * read, "room"),
        (lambda: lambda k, true, read, outside: 33 - 1.5 * true, "room"),
        (lambda: lambda k, true, read, outside: 4 - 0.2 * outside, "outside"),
        (lambda: lambda k, true, read, outside: round(max(4 - 0.4 * outside, 1.5), 1), "outside"),
    ],
)
def test_an_input_that_only_follows_is_refused(rule, leader):
    for seed in range(3):
        with pytest.raises(
            cvxnn.InputError, match=f"what 'heat' does: it only follows .*'{leader}'.*cvxnn excite"
        ):
            control.fit_dynamics(*room(rule(), seed=seed), form="linear")


def test_inputs_that_move_together_are_refused_unless_the_check_is_off():
    u = held(np.random.default_rng(0), 200)
    log = {"a": u, "b": 2 * u}, lfilter([0, 0.2], [1, -0.8], u)
    with pytest.raises(cvxnn.InputError, match="'a' does: it only follows 'b'"):
        control.fit_dynamics(*log)
    gains = control.fit_dynamics(*log, form="linear", order=1, check_excitation=False).response().gains
    assert gains @ [1, 2] == pytest.approx(1, rel=1e-3)


@pytest.mark.parametrize(("pole", "kind"), [(1.15, "unstable"), (1, "integrating")])
def test_a_plant_that_needs_its_controller_is_found(pole, kind):
    rng = np.random.default_rng(0)
    log, state = rng.normal(size=(500, 2)) * [0.3, 0.01], 0.0
    for row in log:
        row[1] += state
        row[0] -= 2 * row[1]
        state = pole * state + 0.2 * row[0] + rng.normal(0, 0.003)
    dynamics = control.fit_dynamics(log[:, 0], log[:, 1])
    response = dynamics.response()
    assert (dynamics.report.chosen, response.kind, response.gains.item()) == ("linear", kind, np.inf)
    assert response.poles == pytest.approx([pole], abs=0.005)
    assert "and growing" in str(response)


def test_each_path_gets_its_own_dead_time_and_the_model_stays_linear():
    rng = np.random.default_rng(0)
    u = np.column_stack([held(rng, 900, 30) for _ in range(2)])

    def path(j, gain, delay):
        return lfilter([0] * (delay + 1) + [0.15 * gain], [1, -0.85], u[:, j])

    y = np.column_stack((path(0, 2, 50) + path(1, -1, 0), path(0, 1, 12))) + rng.normal(0, 0.02, (900, 2))
    dynamics = control.fit_dynamics(u[:700], y[:700], order=2)
    response = dynamics.response()
    assert dynamics.report.chosen == "linear" and response.dead_times.ravel()[:3].tolist() == [50, 0, 12]
    assert response.gains == pytest.approx(np.array([[2, -1], [1, 0]]), abs=0.02)
    assert dynamics.simulate(u[700:], past_inputs=u[:700], past_outputs=y[:700]) == pytest.approx(
        y[700:], abs=0.09
    )


def test_an_output_that_answers_within_its_row_keeps_that_meaning():
    rng = np.random.default_rng(0)
    u = held(rng, 300)
    y = np.column_stack((lfilter([0, 0.2], [1, -0.8], u), lfilter([1], [1, -0.5], u))) + rng.normal(
        0, 0.01, (300, 2)
    )
    dynamics = control.fit_dynamics(u[:250], y[:250], form="linear")
    assert dynamics.same_row == ("y2",) and "stamped at their end" in str(dynamics.report)
    assert dynamics.simulate(u[250:], past_inputs=u[:250], past_outputs=y[:250]) == pytest.approx(
        y[250:], abs=0.04
    )


@pytest.mark.parametrize("where", ["input", "output"])
def test_a_curve_that_bends_both_ways_is_followed_and_saved(where, tmp_path):
    rng = np.random.default_rng(1)
    u, lag = held(rng, 700, 20), ([0, 0.3], [1, -0.7])
    y = lfilter(*lag, np.tanh(3 * u)) if where == "input" else np.tanh(3 * lfilter(*lag, u))
    control.fit_dynamics(u[:600], y[:600] + rng.normal(0, 0.01, 600)).save(tmp_path / "d")
    dynamics = control.load_dynamics(tmp_path / "d")
    assert (dynamics.report.chosen, dynamics.curvature) == ("general", {"y": "neither"})
    run, straight = (
        one.simulate(u[600:], past_inputs=u[:600], past_outputs=y[:601])
        for one in (dynamics, dynamics.linear)
    )
    assert np.std(run[:, 0] - y[600:]) < min(0.03, np.std(straight[:, 0] - y[600:]) / 3)
    assert dynamics.output_range.upper == pytest.approx(y[:600].max(), abs=0.04)


def test_an_imposed_sign_holds_and_is_reported_if_the_log_disagrees():
    rng = np.random.default_rng(0)
    u = np.column_stack([held(rng, 300) for _ in range(2)])
    y = lfilter([0, 0.2], [1, -0.8], u @ [1, -0.1]) + rng.normal(0, 0.02, 300)
    agreed, forced = (control.fit_dynamics(u, y, signs={"y": {"u1": 1, "u2": s}}, order=1) for s in (-1, 1))
    assert agreed.response().gains[0] == pytest.approx([1, -0.1], abs=0.02) and "sign" not in str(
        agreed.report
    )
    assert 0 < forced.response().gains[0, 1] < 0.02 and "does not bear out the sign" in str(forced.report)
    with pytest.raises(cvxnn.InputError, match="signs must be like"):
        control.fit_dynamics(u, y, signs={"y": 1})


@pytest.mark.parametrize("seed", range(10))
def test_a_step_test_keeps_its_limits_and_moves_its_inputs_apart(seed):
    test = control.excite({"a": (0, 10), "b": (-1, 1)}, start={"a": 3}, rate_limits={"a": 0.5}, seed=seed)
    a, b = test.values()
    assert len(a) == 480 and a.min() >= 0 and 7 < a.max() <= 10 and abs(b).max() <= 1 and np.ptp(b) > 1.8
    assert abs(np.diff(a, prepend=3)).max() <= 0.5 + 1e-12 and (a[-1], b[-1]) == pytest.approx((3, 0))
    assert abs(np.corrcoef(a, b)[0, 1]) < 0.1 and abs(b.cumsum()).max() < 40
    assert set(control.excite({"pump": (0, 1)}, levels=2, seed=seed)["pump"]) == {0, 1}


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"bounds": {"a": (1, 1)}}, "highest one above"),
        ({"start": 2}, "outside its bounds"),
        ({"steps": 50}, "too few"),
        ({"levels": 2, "rate_limits": 0.1}, "not both"),
    ],
)
def test_an_impossible_step_test_is_named(options, words):
    with pytest.raises(cvxnn.InputError, match=words):
        control.excite(**{"bounds": {"a": (0, 1)}} | options)


@pytest.mark.parametrize("seed", range(3))
def test_a_flat_end_never_slopes_back_but_a_true_peak_stays(seed):
    rng = np.random.default_rng(seed)
    u, peaked = held(rng, 300, 20), seed == 2
    y = lfilter([0, 0.3], [1, -0.7], u - 1.2 * u**2 if peaked else u.clip(-0.5, 0.5)) + rng.normal(
        0, 0.03, 300
    )
    dynamics = control.fit_dynamics(u, y, form="general", order=1)
    ends = [
        dynamics.simulate(np.full(40, level), state=dynamics.noise.mean)[-1, 0]
        for level in np.linspace(-1, 1, 21)
    ]
    assert np.argmax(ends) in (13, 14, 15) if peaked else np.diff(ends).min() > 0


def metered(log, share, seed=0):
    heat = log[0]["heat"]
    return {"heat": heat + share * heat.std() * np.random.default_rng(seed + 9).normal(size=len(heat))}, *log[
        1:
    ]


@pytest.mark.parametrize("share", [0.1, 0.5, 1.5])
def test_a_meters_noise_does_not_pass_for_a_test(share):
    for seed in range(3):
        with pytest.raises(cvxnn.InputError, match=r"cannot show what 'heat' does.*cvxnn excite"):
            control.fit_dynamics(*metered(room(pi_loop(lambda k: 20), seed=seed), share, seed), form="linear")


def test_a_noisy_reading_of_a_moved_loop_is_cleaned_or_refused():
    dynamics = control.fit_dynamics(*metered(moved(0), 0.15), form="linear")
    response = dynamics.response()
    assert "taken as a meter's" in str(dynamics.report)
    assert response.steps[1, 0, 0] == pytest.approx(0.5, rel=0.07)
    assert abs(response.gains[0, 0] - 5) < min(0.5, 3 * response.gain_errors[0, 0])
    with pytest.raises(cvxnn.InputError, match="of its spread is noise"):
        control.fit_dynamics(*metered(moved(0), 1), form="linear")


def test_dither_that_was_applied_is_kept():
    rule, dither = pi_loop(lambda k: 20), np.random.default_rng(1).normal(0, 0.3, 600)
    dynamics = control.fit_dynamics(*room(lambda k, *seen: rule(k, *seen) + dither[k]), form="linear")
    assert "meter" not in str(dynamics.report)
    assert dynamics.response().steps[1, 0, 0] == pytest.approx(0.5, rel=0.05)


def delayed_loop(seed, delay, keep, aims, load=0.06):
    """A lag with a gain of 2 under PI control, against a wandering load on its input."""
    rng, rate = np.random.default_rng(seed), 0.8 / (1 + delay)
    loads, (u, y) = lfilter([load], [1, -0.98], rng.normal(size=500)), rng.normal(0, 0.02, (2, 500))
    state = integral = 0.0
    for k, aim in enumerate(np.repeat(aims, 500 // len(aims))):
        y[k] += state
        integral += rate / 4 * (aim - y[k])
        u[k] = integral + rate / 4 / (1 - keep) * (aim - y[k])
        state = keep * state + 2 * (1 - keep) * (u[k - delay] * (k >= delay) + loads[k])
    return u, y


@pytest.mark.parametrize("seed", range(3))
def test_a_few_moves_against_a_load_give_the_dead_time_and_the_gain(seed):
    response = control.fit_dynamics(
        *delayed_loop(seed, 2, 0.9, [0, 0.5, -0.3, 0.3]), form="linear"
    ).response()
    assert response.dead_times.item() == 2 and response.steps[3].item() == pytest.approx(0.2, rel=0.3)
    assert abs(response.gains - 2) < 2.5 * response.gain_errors


@pytest.mark.parametrize("noise", [0.02, 0.3])
def test_applied_jitter_that_shows_within_its_row_is_no_meters(noise):
    rng = np.random.default_rng(0)
    u = rng.normal(size=500) + 3 * held(rng, 500, 40)
    y = lfilter([0.2], [1, -0.8], u) + rng.normal(0, noise, 500)
    dynamics = control.fit_dynamics(u, y, form="linear", order=1)
    assert dynamics.same_row == ("y",) and dynamics.response().gains.item() == pytest.approx(1, abs=0.02)
