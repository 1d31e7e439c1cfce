"""The server's memory, and batches of several gibibytes."""

import collections
import contextlib
import itertools
import time
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import psutil
import pytest
from support import peak_bytes, serving

import batchwire as bw

MIB = 2**20


class Counted:
    """An endless source that can tell when it is no longer being read."""

    def __init__(self, item):
        self.item = item
        self.count = 0

    def __iter__(self):
        while True:
            self.count += 1
            yield self.item


def wait_for_stall(sources):
    before = None
    while (now := [source.count for source in sources]) != before:
        before = now
        time.sleep(0.5)


@pytest.mark.parametrize(("sample_bytes", "batch_size"), [(8, 100), (150_000, 16), (3 * MIB, 1)])
def test_stalled_readers_keep_the_server_within_its_memory(stock, sample_bytes, batch_size):
    sample = np.ones(sample_bytes, np.uint8)
    native, generated = [Counted(sample) for _ in range(2)], Counted(stock.sample(sample))
    spec = bw.Spec(bw.Pad(mask="mask"), batch_size)
    with (
        serving("--max-memory", "64MiB") as server,
        grpc.insecure_channel(server.address) as channel,
    ):
        client = bw.Client(server.address)
        streams = [client.batches(source, spec) for source in native]
        requests = itertools.chain([stock.spec(batch_size=batch_size)], generated)
        call = stock.start(channel, requests if sample_bytes > 8 else [])
        wait_for_stall([*native, generated])

        assert peak_bytes(server) <= 1.1 * 64 * MIB + 64 * MIB
        assert next(client.batches([[1]], spec)).data.tolist() == [[1]]
        for stream in streams:
            assert all(next(stream).data.shape == (batch_size, sample_bytes) for _ in range(30))
        call.cancel()


@pytest.mark.parametrize("sample_bytes", [200, 150_000, 3 * MIB])
def test_stalled_rank_keeps_the_server_within_its_memory(sample_bytes):
    sources = [Counted(np.ones(sample_bytes, np.uint8)) for _ in range(4)]
    spec = bw.Spec(bw.Pad(mask="mask"), 2, producers=len(sources), world_size=2)

    def produce(index):
        with contextlib.suppress(bw.Error), session.producer(index) as producer:
            any(map(producer.send, sources[index]))

    def consume():
        with contextlib.suppress(bw.Error):
            collections.deque(session.consumer(0), maxlen=0)

    with ThreadPoolExecutor(5) as pool, serving("--max-memory", "128MiB") as server:
        session = bw.Client(server.address).session("stalled", spec)
        stalled = session.consumer(1)
        jobs = [pool.submit(consume), *(pool.submit(produce, i) for i in range(len(sources)))]
        wait_for_stall(sources)

        assert peak_bytes(server) <= 1.1 * 128 * MIB + 64 * MIB
        assert all(next(stalled).data.shape == (2, sample_bytes) for _ in range(30))
        session.delete()
        assert [job.result() for job in jobs] == [None] * 5


@pytest.mark.slow
def test_many_producers_with_wide_windows_keep_the_server_within_its_memory(stock):
    count, sample = 100, np.ones(150_000, np.uint8)
    message = stock.sample(sample)
    request = stock.session.ProduceRequest(chunk=message.chunk, buffers=message.buffers)
    sources = [Counted(request if index % 2 else {"x": sample}) for index in range(count)]

    def produce_natively(index):
        with contextlib.suppress(bw.Error), session.producer(index) as producer:
            any(map(producer.send, sources[index]))

    def produce_with_stubs(index):
        join = stock.session.ProduceRequest(join={"session": {"name": "wide"}, "index": index})
        own_connection = [("grpc.use_local_subchannel_pool", 1)]
        with (
            grpc.insecure_channel(server.address, own_connection) as channel,
            contextlib.suppress(grpc.RpcError),
        ):
            stub = stock.service_pb2_grpc.BatchServiceStub(channel)
            list(stub.Produce(itertools.chain([join], sources[index])))

    with ThreadPoolExecutor(count) as pool, serving("--max-memory", "1GiB") as server:
        spec = bw.Spec(bw.Stack(), 8, producers=count)
        session = bw.Client(server.address).session("wide", spec)
        jobs = [
            pool.submit(produce_with_stubs if i % 2 else produce_natively, i) for i in range(count)
        ]
        # This gives gRPC's probing the time to widen their windows.
        consumer, end = session.consumer(), time.monotonic() + 15
        while time.monotonic() < end:
            next(consumer)
        wait_for_stall(sources)
        peak = peak_bytes(server)
        session.delete()
        assert [job.result() for job in jobs] == [None] * count
    assert peak <= 1.1 * 1024 * MIB + 64 * MIB


def test_abandoned_sessions_give_back_memory_threads_and_descriptors():
    samples = itertools.repeat(np.ones(MIB, np.uint8))
    with serving("--max-memory", "64MiB") as server:
        for _ in range(100):
            assert (
                next(bw.Client(server.address).batches(samples, bw.Spec(bw.Stack(), 4))).num_samples
                == 4
            )
        process = psutil.Process(server.pid)
        assert process.num_threads() < 40
        assert process.num_fds() < 40
        assert peak_bytes(server) <= 1.1 * 64 * MIB + 64 * MIB


@pytest.mark.slow
@pytest.mark.parametrize("count", [1, 48])
def test_3_gib_batch_round_trips(count):
    values = np.arange(3 * 2**30 // 8).reshape(count, -1)
    with serving() as server:
        (batch,) = bw.Client(server.address).batches(values, bw.Spec(bw.Stack(), count))
    assert batch.data.shape == values.shape
    assert np.array_equal(batch.data, values)
