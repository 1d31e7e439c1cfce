"""Each limit refuses quickly, under a cap on memory, while another session flows."""

import contextlib
import itertools
import resource
import threading
import time

import numpy as np
import pytest
from processes import wait_until
from support import peak_bytes, serving

import batchwire as bw

MIB = 2**20
SPEC = bw.Spec(bw.Stack(), 1)


@contextlib.contextmanager
def capped_server(*flags):
    """Gives a client of a server on which a session flows throughout."""
    steps = []

    def produce():
        with contextlib.suppress(bw.Error):
            any(map(producer.send, itertools.count()))

    def consume():
        with contextlib.suppress(bw.Error):
            for batch in consumer:
                steps.append(batch.step)
                time.sleep(0.001)

    with serving("--max-memory", "128MiB", *flags) as server:
        # Threads' stacks count too.
        resource.prlimit(server.pid, resource.RLIMIT_DATA, (768 * MIB, 768 * MIB))
        client = bw.Client(server.address)
        session = client.session("other", bw.Spec(bw.Stack(), 1, max_buffer_bytes=100_000))
        producer, consumer = session.producer(), session.consumer()
        threads = [threading.Thread(target=work, daemon=True) for work in (produce, consume)]
        for thread in threads:
            thread.start()
        wait_until(lambda: steps)
        yield client
        before = session.status()["position"]["index"]
        wait_until(lambda: steps[-1] > before + 10)
        assert steps[: before + 10] == list(range(before + 10))
        assert peak_bytes(server) < 192 * MIB
        session.delete()
        for thread in threads:
            thread.join()


@contextlib.contextmanager
def quick_refusal(message):
    start = time.monotonic()
    with pytest.raises(bw.Error, match=message):
        yield
    assert time.monotonic() - start < 1


def nested(depth):
    return 1 if depth == 0 else {"in": nested(depth - 1)}


SAMPLES = {
    "max-sample": (1000, lambda size: np.zeros(size, np.uint8)),
    "max-fields": (5, lambda size: {f"field {i}": i for i in range(size)}),
    "max-rank": (3, lambda size: np.zeros([1] * size)),
    "max-nesting": (4, nested),
}


@pytest.mark.parametrize("flag", SAMPLES)
def test_sample_at_a_limit_passes_and_one_over_it_is_refused(flag):
    limit, make = SAMPLES[flag]
    with capped_server(f"--{flag}={limit}") as client:
        assert len(list(client.batches([make(limit)], SPEC))) == 1
        with quick_refusal(f"sample 0.* --{flag} is {limit}"):
            list(client.batches([make(limit + 1)], SPEC))


def test_large_metadata_is_refused():
    with capped_server("--max-metadata=1000") as client:
        batches = client.batches([bw.Sample(1, "x" * size) for size in (900, 1001)], SPEC)
        assert next(batches).metadata == ["x" * 900]
        with quick_refusal("sample 1.* --max-metadata"):
            next(batches)


@pytest.mark.parametrize(("size", "message"), [(2**40, "--max-sample"), (2**30, "--max-memory")])
def test_huge_sample_is_refused_when_it_is_announced(stock, size, message):
    announcement = stock.Request(fragments={"sizes": [10, size]})
    with capped_server() as client:
        _, code, details = stock.exchange(client.address, [stock.spec(), announcement], timeout=1)
    assert (code, message in details) == ("RESOURCE_EXHAUSTED", True)


def test_large_message_is_refused(stock):
    requests = [stock.spec(), stock.sample(np.zeros(3 * MIB, np.uint8))]
    with capped_server("--max-message=2MiB") as client:
        _, code, details = stock.exchange(client.address, requests, timeout=1)
    assert (code, "--max-message" in details) == ("RESOURCE_EXHAUSTED", True)


@pytest.mark.parametrize(
    ("flags", "size", "message"),
    [
        (["--max-batch=1MiB"], 2**17 + 1, "--max-batch"),
        ([], 2**36, "--max-batch"),
        ([], 2**28, "--max-memory"),
    ],
)
def test_padding_counts_before_it_is_allocated(flags, size, message):
    with capped_server(*flags) as client:
        assert next(client.batches([[1]], bw.Spec(bw.Pad(size=2**17), 1))).data.nbytes == MIB
        with quick_refusal(message):
            next(client.batches([[1]], bw.Spec(bw.Pad(size=size), 1)))


def test_long_name_is_refused():
    with capped_server("--max-name=8") as client:
        client.session("x" * 8, SPEC)
        with quick_refusal("--max-name"):
            client.session("x" * 9, SPEC)


def test_session_too_many_is_refused_until_one_is_deleted():
    with capped_server("--max-sessions=2") as client:
        second = client.session("second", SPEC)
        with quick_refusal("--max-sessions"):
            client.session("third", SPEC)
        second.delete()
        client.session("third", SPEC)


def test_stream_too_many_is_refused():
    with capped_server("--max-streams=3") as client:
        third = client.session("third", SPEC).consumer()
        with quick_refusal("--max-streams"):
            next(client.batches([1], SPEC))
        third.close()


def test_idle_session_is_ended():
    with capped_server("--max-idle=2") as client:
        consumer = client.session("idle", SPEC).consumer()
        with pytest.raises(bw.DeadlineError):
            next(client.session("idle too", SPEC).consumer(timeout=1.5))
        time.sleep(0.5)
        with quick_refusal("--max-idle"):
            next(consumer)
