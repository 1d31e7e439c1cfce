"""Checks that a server's memory, threads and descriptors stay flat while clients come and go."""

import argparse
import contextlib
import itertools
import random
import statistics
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
from faulty_job import choose_job
from processes import Member, Server, wait_until
from relay import Relay

import batchwire as bw

# From the second quarter of the run to the last.
TOLERATED_GROWTH = {"MiB": 24, "threads": 4, "descriptors": 8}


class Visitors:
    """Each method is one visit, which returns how many batches it got."""

    def __init__(self, server, socket, seed):
        self._addresses = [server.address, f"local:{socket}"]
        self._dice = random.Random(seed)
        self._names = (f"visit {seed} {i}" for i in itertools.count())

    def _client(self):
        return bw.Client(self._dice.choice(self._addresses))

    def _samples(self):
        return [np.ones(self._dice.choice([3, 500, 40_000]), np.int32)] * 64

    def round_trip(self):
        batches = self._client().batches(self._samples(), bw.Spec(bw.Pad(), 8))
        return len(list(itertools.islice(batches, self._dice.randint(1, 12))))

    def bad_sample(self):
        with contextlib.suppress(bw.CollateError):
            list(self._client().batches([1, [2]], bw.Spec(bw.Stack(), 2)))
        return 0

    def session(self):
        """One that is cut, resumed, deleted, or left to expire."""
        with contextlib.closing(Relay(self._addresses[0])) as relay:
            client = self._dice.choice([bw.Client(relay.address), self._client()])
            session = client.session(next(self._names), bw.Spec(bw.Pad(), 4, shuffle_buffer=9))
            with session.consumer() as consumer:
                with session.producer() as producer:
                    any(map(producer.send, self._samples()))
                    relay.cut()
                count = len(list(itertools.islice(consumer, self._dice.randint(1, 30))))
            if self._dice.random() < 0.7:
                session.delete()
        return count

    def killed_job(self):
        job = choose_job(self._dice)
        job["options"] |= {"producers": 1, "world_size": 1}
        address = self._dice.choice(self._addresses)
        members = [Member(role, 0, address, job) for role in ("producer", "rank")]
        wait_until(lambda: len(members[1].steps) > 5)
        for member in members:
            member.end()
        bw.Client(address).session("job").delete()
        return len(members[1].steps)


def visit(visitors, kinds, deadline):
    num_visits = num_batches = 0
    while time.monotonic() < deadline:
        for kind, pause in kinds.items():
            num_batches += getattr(visitors, kind)()
            num_visits += 1
            time.sleep(pause)
    return num_visits, num_batches


def measure(process):
    return process.memory_info().rss / 2**20, process.num_threads(), process.num_fds()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=20)
    seconds = parser.parse_args().minutes * 60
    deadline = time.monotonic() + seconds
    mixes = [{"round_trip": 0.05, "bad_sample": 0.05}, {"session": 0.1}, {"killed_job": 5}]
    with tempfile.TemporaryDirectory() as directory, ThreadPoolExecutor(len(mixes)) as pool:
        socket = f"{directory}/socket"
        server = Server("--listen=127.0.0.1:0", f"--socket={socket}", "--grace=3", "--expiry=2")
        try:
            work = [
                pool.submit(visit, Visitors(server, socket, seed), kinds, deadline)
                for seed, kinds in enumerate(mixes)
            ]
            readings = []
            while time.monotonic() < deadline:
                readings.append(measure(psutil.Process(server.pid)))
                time.sleep(0.25)
            num_visits, num_batches = np.sum([each.result() for each in work], axis=0)
        finally:
            server.end()
    print(f"{num_visits} visits got {num_batches} batches. Medians of each quarter:")
    has_grown = False
    for (name, tolerated), values in zip(
        TOLERATED_GROWTH.items(), np.transpose(readings), strict=True
    ):
        quarters = [statistics.median(quarter) for quarter in np.array_split(values, 4)]
        print(f"{name:>12}", *(f"{value:6.0f}" for value in quarters))
        has_grown |= bool(quarters[3] > quarters[1] + tolerated)
    return has_grown


if __name__ == "__main__":
    sys.exit(main())
