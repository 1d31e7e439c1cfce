"""Lost connections, killed servers and draining."""

import contextlib
import itertools
import queue
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import pytest
from certificates import Authority
from faulty_job import FaultyJob, expected_numbers, plain_job
from grpc_health.v1 import health_pb2, health_pb2_grpc
from processes import Member, Server, wait_until
from relay import Relay
from support import run_python

import batchwire as bw

SPEC = bw.Spec(bw.Stack(), 2)


class Restartable:
    """A server process whose address outlasts it."""

    def __init__(self, flag, path, *flags):
        self._flags = [flag.format(path), *flags]
        self.process = Server(*self._flags)
        self.client = bw.Client(self.process.address)

    def restart(self):
        self.process.end()
        self.process = Server(*self._flags)

    def close(self):
        self.process.end()


@pytest.fixture(params=["--listen=unix:{}", "--socket={}"], ids=["grpc", "local"])
def host(request, tmp_path):
    with contextlib.closing(Restartable(request.param, tmp_path / "s", "--grace=3")) as server:
        yield server


def rows(batches, count=None):
    return [row for batch in itertools.islice(batches, count) for row in batch.data.tolist()]


@pytest.mark.parametrize("seed", range(4))
def test_job_with_faults_trains_on_each_sample_once_or_says_why_not(seed):
    job = FaultyJob(seed)
    job.run()
    assert job.faults


@pytest.mark.parametrize("options", [{}, {"shuffle_buffer": 300, "on_invalid": "skip"}])
def test_round_trip_outlasts_its_server(host, options):
    numbers = [i for i in range(6000) if not options or i % 100 != 1]
    samples = (np.full(1000, i) if not options or i % 100 != 1 else i for i in range(6000))
    batches = host.client.batches(samples, bw.Spec(bw.Stack(), 7, **options))
    received = []
    for step, batch in enumerate(batches):
        assert batch.step == step
        received += batch.data[:, -1].tolist()
        if step % 300 == 10:
            host.restart()
    assert (sorted(received) if options else received) == numbers
    assert batches.num_skipped == 6000 - len(numbers)


def test_ranks_at_different_steps_outlast_their_server(host):
    session = host.client.session("job", bw.Spec(bw.Stack(), 2, world_size=2, shuffle_buffer=9))
    ahead, behind = session.consumer(0), session.consumer(1)
    with session.producer() as producer:
        any(map(producer.send, range(20_000)))
    del producer
    received = rows(ahead, 3000) + rows(behind, 2)
    host.restart()
    received += rows(behind, 100)
    host.restart()
    with ThreadPoolExecutor(2) as pool:
        received += itertools.chain(*pool.map(rows, [ahead, behind]))
    assert sorted(received) == list(range(20_000))


def test_elastic_session_outlasts_its_server(host):
    session = host.client.session("job", bw.Spec(bw.Stack(), 2, producers=None))
    consumer, first = session.consumer(), session.producer()
    first.send_many(np.arange(3))
    assert rows(consumer, 1) == [0, 1]
    host.restart()
    with first, session.producer() as second:
        second.send(3)
    session.finish()
    assert (second.index, sorted(rows(consumer))) == (1, [2, 3])


def test_samples_that_went_with_their_process_are_data_loss(host):
    consumer = host.client.session("job", bw.Spec(bw.Stack(), 2, producers=2)).consumer()
    source = """
import sys, batchwire as bw
with bw.Client(sys.argv[1]).session("job").producer(1) as producer:
    producer.send(1)
"""
    run_python(source, host.client.address)
    other = host.client.session("job").producer(0)
    host.restart()
    other.close()
    with pytest.raises(bw.Error, match="producer 1 did not come back.*checkpoint") as failure:
        next(consumer)
    assert failure.value.code == "DATA_LOSS"


def test_deleted_session_is_not_recreated_by_its_clients(server):
    with contextlib.closing(Relay(server.address)) as relay:
        consumer = bw.Client(relay.address).session("deleted", SPEC).consumer()
        relay.stall()
        bw.Client(server.address).session("deleted").delete()
        relay.cut()
        with pytest.raises(bw.Error, match="was deleted"):
            next(consumer)


@pytest.mark.parametrize("seconds", [0, 0.3])
def test_client_gives_up_after_its_time_to_reconnect(host, seconds):
    consumer = bw.Client(host.client.address, reconnect=seconds).session("job", SPEC).consumer()
    host.close()
    with pytest.raises(bw.UnavailableError, match="again for 300ms" if seconds else None):
        next(consumer)


@pytest.mark.slow
def test_keepalive_finds_a_connection_that_carries_nothing(server):
    with contextlib.closing(Relay(server.address)) as relay:
        session = bw.Client(relay.address).session("stalled", SPEC)
        consumer = session.consumer()
        with session.producer() as producer:
            producer.send(1)
            relay.stall()
            producer.send(2)
        assert rows(consumer) == [1, 2]


def test_draining_server_takes_nothing_new_and_lets_live_sessions_finish():
    server, source = Server("--listen=127.0.0.1:0", "--drain=60"), queue.Queue()
    with contextlib.ExitStack() as stack:
        stack.callback(server.end)
        stub = health_pb2_grpc.HealthStub(
            stack.enter_context(grpc.insecure_channel(server.address))
        )
        client = bw.Client(server.address)
        session = client.session("live", SPEC)
        producer = session.producer()
        batches = client.batches(itertools.chain([1, 2], iter(source.get, None)), SPEC)
        assert rows(batches, 1) == [1, 2]

        server.send_signal(signal.SIGTERM)
        not_serving = health_pb2.HealthCheckResponse.NOT_SERVING
        wait_until(lambda: stub.Check(health_pb2.HealthCheckRequest()).status == not_serving)
        for attempt in (
            lambda: client.session("new", SPEC),
            lambda: next(client.batches([1], SPEC)),
        ):
            with pytest.raises(bw.UnavailableError, match="no new sessions"):
                attempt()
        any(map(source.put, [3, None]))
        with producer:
            producer.send(4)
        assert (rows(batches), rows(client.session("live", SPEC).consumer())) == ([3], [4])
        assert server.wait(30) == 0


@pytest.mark.parametrize("flag", ["--listen=unix:{}", "--socket={}"])
def test_session_that_outlasts_the_drain_moves_to_the_next_server(flag, tmp_path):
    with contextlib.closing(Restartable(flag, tmp_path / "s", "--drain=0.2")) as host:
        session = host.client.session("job", SPEC)
        consumer = session.consumer()
        with session.producer() as producer:
            producer.send_many(np.arange(3))
            assert rows(consumer, 1) == [0, 1]
            host.process.terminate()
            assert host.process.wait(30) == 0
            producer.send(3)
            host.restart()
        assert rows(consumer) == [2, 3]


@contextlib.contextmanager
def namespaces():
    """Gives the command prefixes of three new network namespaces. The first, which has 10.9.0.1, is
    joined to the others."""
    # The outer one is also a user namespace, so that this needs no privileges.
    holder = ["sh", "-c", "echo; read _"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with contextlib.ExitStack() as stack:

        def create(*command):
            process = stack.enter_context(subprocess.Popen([*command, *holder], **pipes))
            assert process.stdout.readline()
            return process.pid, [
                "nsenter",
                "-U",
                "-n",
                "--preserve-credentials",
                f"-t{process.pid}",
            ]

        def configure(prefix, commands):
            subprocess.run([*prefix, "ip", "-batch", "-"], input=commands, text=True, check=True)

        _, hub = create("unshare", "-Urn")
        configure(hub, "link set lo up\naddress add 10.9.0.1/32 dev lo")
        prefixes = [hub]
        for i in (1, 2):
            pid, prefix = create(*hub, "unshare", "-n")
            configure(hub, f"link add v{i} type veth peer name eth0 netns {pid}")
            configure(hub, f"address add 10.9.{i}.1/24 dev v{i}\nlink set v{i} up")
            configure(prefix, f"address add 10.9.{i}.2/24 dev eth0\nlink set eth0 up")
            configure(prefix, f"route add default via 10.9.{i}.1")
            prefixes.append(prefix)
        yield prefixes


@pytest.mark.slow
def test_producer_server_and_rank_in_their_own_networks_complete_an_epoch_over_tls(tmp_path):
    authority, token = Authority(tmp_path, "authority"), "token-" * 5
    (tmp_path / "tokens").write_text(token)
    flags = [*authority.server_flags("10.9.0.1"), "--token-file", tmp_path / "tokens"]
    job = plain_job(batch_size=16) | {"client": {"token": token, "tls": str(authority.cert)}}
    with namespaces() as (hub, left, right), contextlib.ExitStack() as stack:
        server = Server("--listen=10.9.0.1:50051", *flags, prefix=hub)
        producer = Member("producer", 0, server.address, job, left)
        rank = Member("rank", 0, server.address, job, right)
        for process in (server, producer, rank):
            stack.callback(process.end)
        wait_until(lambda: producer.outcome and rank.outcome)
    assert (producer.outcome[0], rank.outcome[0]) == ("OK", "OK")
    assert [n for step in rank.steps for n in step["numbers"]] == list(expected_numbers(job))
