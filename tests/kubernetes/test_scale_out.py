"""Real servers, which agree through a real API server."""

import collections
import itertools
import os
import random
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from cluster import DEPLOY, Pod
from processes import wait_until

import batchwire as bw

SPEC = bw.Spec(bw.Stack(), 1)
NUM_RACERS = 50


@pytest.fixture
def start_pods(namespace):
    def start(count, **flags):
        if not pods:
            namespace.helm("install", flags=flags)
        pods.extend(Pod(namespace) for _ in range(count))
        return pods[-count:]

    pods = []
    yield start
    for pod in pods:
        pod.kill()


def values(consumer, count=None):
    return [batch.data.item() for batch in itertools.islice(consumer, count)]


def test_racing_clients_agree_while_a_replica_joins_and_another_restarts(namespace, start_pods):
    pods = start_pods(3)
    # Each round's names are new. The clients that share one must all meet in one session.
    num_names, num_rounds = 5, 6
    spec = bw.Spec(bw.Stack(), 1, producers=NUM_RACERS // num_names)
    starting = threading.Barrier(NUM_RACERS + 1)

    def race(racer):
        dice, producers = random.Random(racer), []
        index, group = divmod(racer, num_names)
        for number in range(num_rounds):
            starting.wait(60)
            while len(producers) == number:
                try:
                    producers.append(
                        dice.choice(pods).client.session(f"{number} {group}", spec).producer(index)
                    )
                except bw.UnavailableError:
                    time.sleep(0.05)
            producers[-1].send(racer)
            producers[-1].close()
        return producers

    with ThreadPoolExecutor(NUM_RACERS) as pool:
        racing = pool.map(race, range(NUM_RACERS))
        consumers = {}
        for number in range(num_rounds):
            starting.wait(60)
            if number == 1:
                pods += start_pods(1)
            for group in range(num_names):
                consumers[number, group] = pods[1].client.session(f"{number} {group}").consumer()
            # Between rounds, or a name could be created anew, which is an error for its clients.
            if number == 3:
                wait_until(lambda: starting.n_waiting == NUM_RACERS)
                pods[0].kill()
                pods[0].start()
        producers = list(racing)

    for (_, group), consumer in consumers.items():
        assert sorted(values(consumer)) == list(range(group, NUM_RACERS, num_names))
    holders = [pod.address for pod in pods for _ in pod.sessions()]
    names = [name for pod in pods for name in pod.sessions()]
    assert len(names) == len(set(names)) == num_names * num_rounds
    assert collections.Counter(holders) == collections.Counter(namespace.session_holders())
    assert len(set(holders)) >= 3
    assert len(producers) == NUM_RACERS


def test_sessions_flow_and_recover_while_the_api_server_is_down(cluster, start_pods):
    owner, other = start_pods(2)
    owner.client.session("live", SPEC)
    session = other.client.session("live")
    consumer = session.consumer()
    cluster.stop_api()
    try:
        with session.producer() as producer:
            any(map(producer.send, range(3)))
            assert values(consumer, 2) == [0, 1]
            owner.kill()
            owner.start()
            producer.send(3)
        assert values(consumer) == [2, 3]
        assert values(other.client.batches([7], SPEC)) == [7]
        with pytest.raises(bw.UnavailableError, match="Kubernetes API"):
            other.client.session("new", SPEC)
    finally:
        cluster.start_api()
    assert other.client.session("new", SPEC).status()["state"] == "running"


def test_stale_leases_are_removed_and_live_ones_kept(namespace, start_pods):
    first, second = start_pods(2, grace=4)
    first.client.session("kept", SPEC)
    first.client.session("deleted", SPEC).delete()
    second.client.session("orphaned", SPEC)
    wait_until(
        lambda: sorted(namespace.session_holders()) == sorted([first.address, second.address]),
        pause=0.3,
    )
    second.kill()
    with pytest.raises(bw.UnavailableError):
        first.client.session("orphaned", SPEC)
    # Its own heartbeat, and the one session.
    wait_until(lambda: len(namespace.get("leases")["items"]) == 2, pause=0.3)
    first.client.session("orphaned", SPEC)
    assert first.sessions() == ["kept", "orphaned"]

    namespace.run("kubectl", "delete", "leases", "--all")
    wait_until(lambda: namespace.session_holders() == [first.address] * 2, pause=0.3)


def test_training_jobs_programs_meet_through_different_replicas(start_pods):
    first, second = start_pods(2)
    examples = DEPLOY.parent / "client/examples"
    env = os.environ | {"SECRETS": str(first.secrets)}
    torchrun = """-m torch.distributed.run --rdzv-backend=c10d --rdzv-endpoint=127.0.0.1:0
        --local-addr=127.0.0.1"""
    commands = [
        [*torchrun.split(), examples / "lines_trainer.py", first.address],
        *([examples / "lines_producer.py", second.address, index] for index in "01"),
    ]
    processes = [subprocess.Popen([sys.executable, *command], env=env) for command in commands]
    assert [process.wait(100) for process in processes] == [0, 0, 0]
    assert (first.sessions(), second.sessions()) == (["lines"], [])
