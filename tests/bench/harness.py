"""Times contenders against each other. A contender is a function that returns samples a second."""

import contextlib
import functools
import itertools
import os
import statistics
import subprocess
import time

from workloads import read

SECONDS = 1.0
ROUNDS = 5


def rate(batches, batch_size, read=read):
    """Of an endless iterator, once it is flowing."""
    start = time.perf_counter()
    while time.perf_counter() < start + SECONDS / 5:
        read(next(batches))
    count = 0
    start = time.perf_counter()
    while (elapsed := time.perf_counter() - start) < SECONDS:
        read(next(batches))
        count += 1
    return count * batch_size / elapsed


def best_of(settings):
    """The fastest of a peer's settings."""
    return max(settings, key=lambda run: max(run(), run())) if len(settings) > 1 else settings[0]


def compare(name, ours, peer_name, peer_settings, target=None):
    """Prints a row of the table, from the medians of alternating runs."""
    peer = best_of(peer_settings)
    runs = [(ours(), peer()) for _ in range(ROUNDS)]
    our_rate, peer_rate = map(statistics.median, zip(*runs, strict=True))
    ratio = our_rate / peer_rate
    verdict = "" if target is None else f"{target}x, {'met' if ratio >= target else 'MISSED'}"
    print_row(name, f"{our_rate:,.0f}", peer_name, f"{peer_rate:,.0f}", f"{ratio:.2f}x", verdict)


def compare_calls(name, batch_size, ours, peer_name, peer, target):
    """Each side is a function and the inputs that it takes in turn. Its results aren't read."""
    import torch

    most_threads = torch.get_num_threads()

    def run(function, inputs, threads=most_threads):
        torch.set_num_threads(threads)
        return rate(map(function, itertools.cycle(inputs)), batch_size, read=id)

    settings = [functools.partial(run, *peer, threads) for threads in {1, most_threads}]
    compare(name, functools.partial(run, *ours), peer_name, settings, target)
    torch.set_num_threads(most_threads)


def print_row(*cells):
    print("| {:<31} | {:>10} | {:<22} | {:>10} | {:>7} | {:<13} |".format(*cells), flush=True)


@contextlib.contextmanager
def running(*command):
    """A process that is killed on leaving, with the last word of its first line of output."""
    with subprocess.Popen(
        command,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        env=os.environ | {"BATCHWIRE_LOG_LEVEL": "error"},
    ) as process:
        try:
            yield process, process.stdout.readline().split()[-1]
        finally:
            process.kill()
