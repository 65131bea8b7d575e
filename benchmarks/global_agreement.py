"""Does the global search agree with an independent reference on small random problems of every kind?

python -m benchmarks.global_agreement [--count 2000] [--first-seed 100000] [--exact 50]
"""

import argparse
import time
from collections import Counter

from tests.reference.discrete_problems import Case, disagreement


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=2000)
    parser.add_argument("--first-seed", type=int, default=100_000)
    parser.add_argument("--exact", type=int, default=50, help="check every so many results in fractions")
    parser.add_argument("--solver", default="auto")
    arguments = parser.parse_args()
    statuses, faults, start = Counter(), Counter(), time.process_time()
    for seed in range(arguments.first_seed, arguments.first_seed + arguments.count):
        case = Case(seed)
        result, fault = disagreement(case, arguments.solver, exact=seed % arguments.exact == 0)
        statuses[str(result.status)] += 1
        if fault:
            faults[fault] += 1
            print(
                f"seed {seed} ({case.kind}, {case.disguise}): {fault}; {result.status}. {result.message[:80]}"
            )
    print(f"statuses: {dict(statuses)}")
    print(f"false claims: {sum(count for fault, count in faults.items() if fault.startswith('false'))}")
    print(f"disagreements: {dict(faults) or 'none'}")
    print(f"CPU time, with the reference: {time.process_time() - start:.0f} s")


if __name__ == "__main__":
    main()
