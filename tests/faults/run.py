"""Runs seeded jobs with faults, and counts how they end."""

import argparse
import collections
import sys
import traceback
from concurrent.futures import ProcessPoolExecutor

from faulty_job import FaultyJob


def run(seed):
    job = FaultyJob(seed)
    try:
        job.run()
    except AssertionError:
        print(f"seed {seed}:", traceback.format_exc(), file=sys.stderr)
        return "BROKEN PROMISE", job.faults
    if job.errors:
        return f"{' and '.join(sorted(set(job.errors)))}, then exactly once", job.faults
    return "exactly once", job.faults


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--runs", type=int, default=200)
    parser.add_argument("--parallel", type=int, default=3)
    arguments = parser.parse_args()
    ends, faults = collections.Counter(), collections.Counter()
    with ProcessPoolExecutor(arguments.parallel) as pool:
        for end, kinds in pool.map(run, range(arguments.first, arguments.first + arguments.runs)):
            ends[end] += 1
            faults.update(kinds)
    for name, count in [*faults.most_common(), *ends.most_common()]:
        print(f"{count:5} {name}")
    return "BROKEN PROMISE" in ends


if __name__ == "__main__":
    sys.exit(main())
