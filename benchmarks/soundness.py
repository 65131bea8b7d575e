"""Disguised problems and plans against an independent reference: false claims, the share proven, and the
slowest. See `tests/reference/disguises.py`."""

import argparse
from collections import Counter

import numpy as np

import cvxnn
from tests.reference.disguises import ROUGH, plan_trial, static_trial


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--problems", type=int, default=100_000)
    parser.add_argument("--plans", type=int, default=10_000)
    parser.add_argument("--first", type=int, default=1_000_000, help="the first seed")
    parser.add_argument("--show", action="store_true", help="list the unproven ones too")
    parser.add_argument(
        "--exact", type=int, default=100, help="also check every so many results in fractions"
    )
    arguments = parser.parse_args()
    for name, run, count in (
        ("problems", static_trial, arguments.problems),
        ("plans", plan_trial, arguments.plans),
    ):
        for seed in range(20 * bool(count)):  # compiles and imports
            run(seed)
        outcomes, seconds, faults, proven = Counter(), [], 0, 0
        for seed in range(arguments.first, arguments.first + count):
            result, expected, fault, spent, disguise = run(seed)
            if (
                not seed % arguments.exact
                and result.status != "failed"
                and not cvxnn.check(result, exact=True)
            ):
                outcomes["not confirmed in fractions"] += 1
                print(f"{seed}: not confirmed in fractions; {disguise}")
            shown = result.status in ("optimal", "infeasible", "unbounded")
            outcomes[f"{result.status}{'' if expected else ' (reference unsure)'}"] += 1
            outcomes["rough"] += fault.endswith(ROUGH)
            faults, proven = faults + bool(fault and not fault.endswith(ROUGH)), proven + shown
            seconds.append(spent)
            if fault or spent > 1 or (arguments.show and not shown):
                print(
                    f"{seed}: {result.status} ({expected}) in {spent:.2f} s; {disguise}. {fault}", flush=True
                )
        if count:
            print(f"{count:,} {name}: {faults} false claims, {proven / count:.2%} proven. {dict(outcomes)}")
            print(
                f"  CPU ms: median {1e3 * np.median(seconds):.2f}, mean {1e3 * np.mean(seconds):.2f}, most "
                f"{1e3 * max(seconds):.0f}"
            )


if __name__ == "__main__":
    main()
