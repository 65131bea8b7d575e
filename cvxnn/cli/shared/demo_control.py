"""`cvxnn demo control`: identify a simulated building, and heat it at least cost."""

from pathlib import Path

from cvxnn.cli.shared.output import announce_compiling, print_json, print_rows, remark
from cvxnn.cli.shared.warm_up import compiling_meanwhile

_DAYS = 4


def run_demo(folder: Path, as_json: bool) -> int:
    from cvxnn import control
    from cvxnn.control.building import STEPS_A_DAY, thermostat
    from cvxnn.plots.canvas import save_figure
    from cvxnn.plots.control import plot_closed_loop, plot_dynamics
    from cvxnn.tables import write_table

    log_file, forecast_file, saved, picture = (
        folder / name for name in ("log.csv", "forecast.csv", "building.cvxnn", "control.png")
    )
    remark("Identifying a simulated building from three weeks of its log, then heating it for four days.")
    building, steps = control.Building(), (_DAYS + 1) * STEPS_A_DAY
    log, weather = building.log(), building.weather(steps)
    prices, comfort = building.prices(steps), building.comfort(steps)
    write_table(log_file, log)
    write_table(
        forecast_file,
        {
            name: column[:STEPS_A_DAY]
            for name, column in (weather | {"price": prices, "comfort": comfort}).items()
        },
    )
    with announce_compiling():
        with compiling_meanwhile("plan"):
            dynamics = control.fit_dynamics(
                {"power": log["power"]},
                {"room": log["room"]},
                {name: log[name] for name in weather},
                times=log["time"],
                curvature="concave",
            )
            dynamics.save(saved)
        mpc = control.MPC(
            dynamics, STEPS_A_DAY, building.input_bounds, soft_limits=(17, None), violation_cost=2
        )
        policies = {"MPC": None, "PI thermostat": thermostat()}
        loops = {name: building.heat(mpc, weather, _DAYS, log, policy) for name, policy in policies.items()}
    save_figure(plot_closed_loop(loops["MPC"]), picture)
    save_figure(plot_dynamics(dynamics), folder / "model.png")

    summaries = {name: loop.summary() for name, loop in loops.items()}
    if as_json:
        print_json({"curvature": dynamics.curvature, "controllers": summaries, "folder": str(folder)})
        return 0
    print(f"{dynamics.report}\n\n{dynamics.response()}\n\n{mpc.explain()}\n")
    rows = [
        [
            name,
            f"{one['cost']:.2f}",
            f"{one['outputs']['room']['violation_sum'] / 2:.2f}",
            f"{1e3 * one['median_seconds']:.2f}",
            ", ".join(f"{count} {status}" for status, count in one["statuses"].items()),
        ]
        for name, one in summaries.items()
    ]
    print_rows([["controller", "cost", "too cold (K·h)", "ms a step", "steps"], *rows])
    print(
        f"\nSaved the log, a forecast, the dynamics and {picture}. The same by hand:\n"
        f"  cvxnn identify {log_file} --inputs power --outputs room --disturbances outside sun "
        f"--curvature concave --out {saved}\n"
        f"  cvxnn plan {saved} --history {log_file} --forecast {forecast_file} --price "
        "power=price --soft-limit room=comfort: --violation-cost 2"
    )
    return 0
