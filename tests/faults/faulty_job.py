"""One seeded training job, with real processes, and faults on the way."""

import collections
import contextlib
import itertools
import random
import signal
import tempfile
import threading
import time

from member import number_of
from processes import Member, Server, wait_until
from relay import Relay

import batchwire as bw

GRACE = 10
FAULTS = {
    "cut": 4,
    "stall": 2,
    "stop_server": 1,
    "stop_producer": 1,
    "stop_rank": 1,
    "kill_server": 6,
    "replace_producer": 2,
    "kill_producer": 0.3,
    "kill_rank": 0.3,
    "kill_job": 1,
}


def plain_job(**options):
    """What member.py is to do. `options` are the spec's."""
    return {
        "packs": False,
        "options": {"producers": 1} | options,
        "epochs": 1,
        "samples": 3000 // options.get("producers", 1),
        "producer_pause": 0,
        "rank_pause": 0.005,
        "client": {},
        "state": {},
        "replaces": False,
    }


def choose_job(dice):
    packs = dice.random() < 0.4
    options = {
        "producers": dice.randint(1, 3),
        "world_size": dice.randint(1, 3),
        "shuffle_buffer": dice.choice([20, 300, 1500]),
        "seed": dice.randrange(100),
        "order": dice.choice(["arrival", "deterministic"]),
        "tail": dice.choice(["keep", "fill"]),
        "max_buffer_bytes": dice.choice([None, 12_000_000]),
    }
    if packs:
        options["batch_size"] = 8
    else:
        options |= {"max_tokens": 4000, "buckets": dice.choice(["auto", [16, 64, 200]])}
    return plain_job(**options) | {
        "packs": packs,
        "epochs": 2,
        "producer_pause": dice.choice([0, 0.005, 0.02]),
        "rank_pause": dice.choice([0.002, 0.006]) * options["world_size"],
    }


def expected_numbers(job):
    counts = job["options"]["producers"], job["epochs"], job["samples"]
    return collections.Counter(itertools.starmap(number_of, itertools.product(*map(range, counts))))


class FaultyJob:
    """After a failure it restarts from a checkpoint, on any number of ranks."""

    def __init__(self, seed):
        self._dice = random.Random(seed)
        self._job = choose_job(self._dice)
        self._is_local = self._dice.random() < 0.25
        self._expected = expected_numbers(self._job)
        kinds = {k: v for k, v in FAULTS.items() if not self._is_local or k not in ("cut", "stall")}
        count = self._dice.randint(1, 6)
        # Each comes when so many samples have been trained on.
        self._plan = sorted(
            (self._dice.randrange(self._expected.total()), kind)
            for kind in self._dice.choices(list(kinds), list(kinds.values()), k=count)
        )
        self._trained = collections.Counter()
        self._relays, self._producers, self._ranks = [], [], []
        self.faults, self.errors = [], []

    def run(self):
        """Raises AssertionError if a promise is broken."""
        with tempfile.TemporaryDirectory() as self._directory:
            self._start_server()
            try:
                while not self._attempt():
                    self._go_back_to_a_checkpoint()
            finally:
                self._end_members()
                self._server.end()
        self._count_steps(len(self._ranks[0].steps))
        lost, repeated = self._expected - self._trained, self._trained - self._expected
        assert not lost, f"{lost.total()} samples were lost: {self._describe()}"
        assert not repeated, f"{repeated.total()} samples were repeated: {self._describe()}"

    def _describe(self):
        members = [(m.name, m.outcome, len(m.steps)) for m in self._producers + self._ranks]
        return f"{self._job | {'state': ...}}, local {self._is_local}, {self.faults}, {members}"

    def _start_server(self):
        where = f"--socket={self._directory}/socket" if self._is_local else "--listen=127.0.0.1:0"
        self._server = Server(where, f"--grace={GRACE}")
        for relay in self._relays:
            relay.target = self._server.address

    def _start(self, role, index, **changes):
        address = self._server.address
        if not self._is_local:
            self._relays.append(Relay(address))
            address = self._relays[-1].address
        return Member(role, index, address, self._job | changes)

    def _attempt(self):
        """Returns whether all ranks came to the end."""
        options = self._job["options"]
        self._producers = [self._start("producer", i) for i in range(options["producers"])]
        self._ranks = [self._start("rank", i) for i in range(options["world_size"])]
        # What has happened that the promises allow an error for.
        self._causes = set()
        members = self._producers + self._ranks
        wait_until(lambda: all(m.has_joined or m.outcome for m in members), self._describe)
        while self._plan and not self._causes & {"job killed", "member gone"}:
            wait_until(
                lambda: self._is_over() or self._progress() >= self._plan[0][0], self._describe
            )
            if self._is_over():
                break
            self.faults.append(self._plan.pop(0)[1])
            getattr(self, "_" + self.faults[-1])()
        wait_until(self._is_over, self._describe)
        return self._judge()

    def _is_over(self):
        return all(rank.outcome for rank in self._ranks)

    def _progress(self):
        steps = itertools.chain.from_iterable(rank.steps for rank in self._ranks)
        return self._trained.total() + sum(len(step["numbers"]) for step in steps)

    def _judge(self):
        allowed = {"OK", "KILLED"}
        if "member gone" in self._causes:
            allowed.add("ABORTED")
        if "server killed" in self._causes and self._causes & {"member gone", "samples gone"}:
            allowed.add("DATA_LOSS")
        for member in self._ranks + self._producers:
            assert not member.outcome or member.outcome[0] in allowed, self._describe()
        ends = {rank.outcome[0] for rank in self._ranks}
        self.errors += sorted(ends - {"OK", "KILLED"})
        if ends == {"OK"}:
            assert len({len(rank.steps) for rank in self._ranks}) == 1, self._describe()
        return ends == {"OK"}

    def _count_steps(self, count):
        for steps in zip(*(rank.steps[:count] for rank in self._ranks), strict=True):
            assert len({tuple(step["step"]) for step in steps}) == 1, self._describe()
            for step in steps:
                self._trained.update(step["numbers"])

    def _end_members(self):
        for member in self._ranks + self._producers:
            member.end()
        while self._relays:
            self._relays.pop().close()

    def _go_back_to_a_checkpoint(self):
        self._end_members()
        count = max(min(len(rank.steps) for rank in self._ranks) - self._dice.randrange(10), 0)
        self._count_steps(count)
        if count > 0:
            self._job["state"] = self._ranks[0].steps[count - 1]["state"]
        # The few samples that may be left need not suffice for all ranks.
        self._job["options"] |= {"world_size": self._dice.randint(1, 3), "tail": "fill"}
        with contextlib.suppress(bw.DeadlineError):
            session = bw.Client(self._server.address).session("job", timeout=0)
            wait_until(lambda: session.status()["consumers"] == 0, self._describe)

    def _for_a_while(self, begin, end):
        """Other faults may come meanwhile."""
        begin()
        timer = threading.Timer(self._dice.uniform(0.05, 1), end)
        timer.daemon = True
        timer.start()

    def _pause(self, process):
        send = process.send_signal
        self._for_a_while(lambda: send(signal.SIGSTOP), lambda: send(signal.SIGCONT))

    def _cut(self):
        for relay in self._dice.sample(self._relays, self._dice.randint(1, len(self._relays))):
            relay.cut()

    def _stall(self):
        relay = self._dice.choice(self._relays)
        self._for_a_while(relay.stall, self._dice.choice([relay.resume, relay.cut]))

    def _stop_server(self):
        self._pause(self._server)

    def _stop_producer(self):
        self._pause(self._dice.choice(self._producers))

    def _stop_rank(self):
        self._pause(self._dice.choice(self._ranks))

    def _kill_server(self):
        self._server.end()
        self._causes.add("server killed")
        time.sleep(self._dice.choice([0, 0.05, 0.3]))
        if any(rank.outcome for rank in self._ranks):
            self._causes.add("samples gone")
        self._start_server()

    def _replace_producer(self):
        index = self._dice.randrange(len(self._producers))
        self._producers[index].end()
        self._causes.add("samples gone")
        self._producers[index] = self._start("producer", index, replaces=True)

    def _kill_producer(self):
        self._dice.choice(self._producers).end()
        self._causes.add("member gone")

    def _kill_rank(self):
        self._dice.choice(self._ranks).end()
        self._causes.add("member gone")

    def _kill_job(self):
        self._end_members()
        self._causes.add("job killed")
