"""Times contenders against each other. A contender is a function that returns samples a second."""

import contextlib
import functools
import itertools
import os
import statistics
import subprocess
import time
from pathlib import Path

from workloads import read

SECONDS = float(os.environ.get("BENCH_SECONDS", 1))
ROUNDS = 5
BUILD = Path(__file__).parent.parent.parent / "build"
PROGRAMS = BUILD / "release/bin"
# For what several rows share. The main program closes it.
AT_EXIT = contextlib.ExitStack()


class Endless:
    """A dataset that repeats a pool."""

    def __init__(self, pool, transform=None):
        self.pool, self.transform, self.length = pool, transform, 2**40

    def __len__(self):
        return self.length

    def __getitem__(self, index):
        sample = self.pool[index % len(self.pool)]
        return self.transform(sample) if self.transform else sample


def rate(batches, batch_size, read=read, share=1):
    """Of an endless iterator, once it is flowing, over this share of the usual time."""

    def rate_for(seconds):
        count = 0
        start = time.perf_counter()
        while (elapsed := time.perf_counter() - start) < seconds:
            read(next(batches))
            count += 1
        return count * batch_size / elapsed

    read(next(batches))
    rate_for(share * SECONDS / 5)
    return rate_for(share * SECONDS)


def best_of(settings, tries=2):
    """The fastest of a peer's settings."""
    if len(settings) == 1:
        return settings[0]
    return max(settings, key=lambda run: max(run() for _ in range(tries)))


def with_threads(contender):
    """Its settings with one of torch's threads, and with all."""
    import torch

    most = torch.get_num_threads()

    def run(threads):
        torch.set_num_threads(threads)
        try:
            return contender()
        finally:
            torch.set_num_threads(most)

    return [functools.partial(run, threads) for threads in {1, most}]


def compare(name, ours, peer_name, peer_settings, target=None, rounds=ROUNDS):
    """Prints a row of the table, from the medians of alternating runs."""
    peer = best_of(peer_settings)
    runs = [(ours(), peer()) for _ in range(rounds)]
    rates = [statistics.median(side) for side in zip(*runs, strict=True)]
    ratio = rates[0] / rates[1]
    our_rate, peer_rate = (f"{each:,.{0 if each >= 100 else 1}f}" for each in rates)
    outcome = "" if target is None else verdict(f"{target}x", ratio >= target)
    print_row(name, our_rate, peer_name, peer_rate, f"{ratio:.2f}x", outcome)


def compare_calls(name, batch_size, ours, peer_name, peer, target, read=id):
    """Each side is a function and the inputs that it takes in turn."""

    def contender(function, inputs):
        return lambda: rate(map(function, itertools.cycle(inputs)), batch_size, read)

    compare(name, contender(*ours), peer_name, with_threads(contender(*peer)), target)


def verdict(target, is_met):
    return f"{target}, {'met' if is_met else 'MISSED'}"


def print_row(*cells):
    print("|", " | ".join(cells), "|", flush=True)


def print_heading(*cells):
    print()
    print_row(*cells)
    print_row(*["---"] * len(cells))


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


def ask(process, *words):
    """Gives a running process a line, and returns the number that it answers with."""
    print(*words, file=process.stdin, flush=True)
    return float(process.stdout.readline())
