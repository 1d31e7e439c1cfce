"""What ten times the input costs a batch of each of the sweep's cases, in time and memory."""

import functools
import itertools
import multiprocessing
import statistics
from pathlib import Path

import harness
import psutil
from servers import SERVE, peak_bytes
from sweep import BRIEF
from sweep_cases import CASES

import batchwire as bw

LIMIT = 13


def costs(name):
    """In a new process, so that it has no memory to recycle."""
    function, size, num_batches = CASES[name]
    process = psutil.Process()
    sides = []
    kept = []
    with harness.running(*SERVE) as (_, address):
        # The smaller input has ten times the batches, so that neither fits in the CPU's caches.
        for case, count in [
            (function(size), num_batches),
            (function(size // 10), num_batches * 10),
        ]:
            groups = case.groups(count)
            collate = functools.partial(bw.collate, strategy=case.strategy)
            kept.append(collate(groups[0]))
            Path("/proc/self/clear_refs").write_text("5")
            before = process.memory_info().rss
            kept += map(collate, groups)
            sides.append((case, groups, collate, (peak_bytes(process) - before) / count))
        kept.clear()

        def in_process(case, groups, collate, _):
            return harness.rate(map(collate, itertools.cycle(groups)), 1, id, BRIEF)

        def over_grpc(case, groups, *_):
            samples = itertools.chain.from_iterable(itertools.cycle(groups))
            spec = bw.Spec(case.strategy, case.batch_size)
            with bw.Client(address).batches(samples, spec) as batches:
                return harness.rate(batches, 1, id, BRIEF)

        large, small = sides
        times = [
            statistics.median(run(*small) / run(*large) for _ in range(harness.ROUNDS))
            for run in (in_process, over_grpc)
        ]
    return *times, large[-1] / small[-1]


@functools.cache
def fresh_processes():
    harness.print_heading("Case", "Time in process", "Time over gRPC", "Memory", "Target")
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["growth"])
    return harness.AT_EXIT.enter_context(context.Pool(1, maxtasksperchild=1))


def run(name):
    factors = fresh_processes().apply(costs, [name])
    verdict = harness.verdict(f"{LIMIT}x", max(factors) <= LIMIT)
    harness.print_row(name, *(f"{factor:.1f}x" for factor in factors), verdict)


ROWS = [(f"growth, {name}", functools.partial(run, name)) for name in CASES]
