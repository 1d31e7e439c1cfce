"""Client.batches, on the embedded server and over gRPC."""

import concurrent.futures
import itertools
import pickle
import queue
import socket
import threading

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import ROOT, run_python, serving

import batchwire as bw


def spec(batch_size=None, **options):
    return bw.Spec(bw.Stack(), batch_size, **options)


def values(batches):
    return [batch.data.tolist() for batch in batches]


def until_error(batches, error, match):
    received = []
    with pytest.raises(error, match=match):
        received.extend(batch.data.tolist() for batch in batches)
    return received


@given(st.lists(st.integers(0, 30), max_size=60), st.integers(1, 9), st.integers(270, 2000))
def test_batches_are_the_longest_runs_within_both_limits(client, lengths, batch_size, max_bytes):
    expected = []
    for length in lengths:
        longer = [*expected[-1], length] if expected else []
        if longer and len(longer) <= batch_size and len(longer) * max(longer) * 9 <= max_bytes:
            expected[-1] = longer
        else:
            expected.append([length])
    samples = (bw.Sample(np.ones(length), i) for i, length in enumerate(lengths))
    batches = list(
        client.batches(samples, bw.Spec(bw.Pad(mask="mask"), batch_size, max_bytes=max_bytes))
    )
    assert [batch["mask"].sum(1).tolist() for batch in batches] == expected
    assert [i for batch in batches for i in batch.metadata] == list(range(len(lengths)))
    assert [id.sequence for batch in batches for id in batch.sample_ids] == list(
        range(len(lengths))
    )
    assert [batch.step for batch in batches] == list(range(len(batches)))


def test_tail_is_kept_dropped_or_filled(client):
    assert values(client.batches(range(7), spec(5))) == [[0, 1, 2, 3, 4], [5, 6]]
    dropping = client.batches(range(7), spec(5, tail="drop"))
    assert (values(dropping), dropping.num_dropped) == ([[0, 1, 2, 3, 4]], 2)
    _, filled = client.batches(range(7), spec(5, tail="fill"))
    assert filled.data.tolist() == [5, 6, 5, 6, 5]
    assert filled.sample_mask.tolist() == [True, True, False, False, False]


@pytest.mark.parametrize(
    "options", [{"batch_size": 1}, {"batch_size": 100, "max_wait": 0.01}, {"max_bytes": 8}]
)
def test_batch_arrives_while_the_source_is_waiting(client, options):
    source = queue.Queue()
    with client.batches(iter(source.get, None), spec(**options), timeout=30) as batches:
        for i in range(3):
            source.put(i)
            assert next(batches).data.tolist() == [i]
        source.put(None)


@pytest.mark.parametrize(
    "bad", [np.ones(2), object(), bw.Sample(3, object())], ids=["shape", "type", "metadata"]
)
def test_bad_sample_ends_the_stream_after_those_before_it_or_is_skipped(client, bad):
    samples = [0, 1, 2, bad, 4, 5]
    assert until_error(client.batches(samples, spec(2)), bw.CollateError, "sample 3") == [
        [0, 1],
        [2],
    ]
    batches = client.batches(samples, spec(2, on_invalid="skip"))
    assert values(batches) == [[0, 1], [2, 4], [5]]
    assert [(s.sequence, s.reason[:8]) for s in batches.skipped] == [(3, "sample 3")]


def test_thousands_of_skipped_samples_are_all_counted(client):
    samples = (i if i % 3 == 0 else [i] for i in range(9000))
    batches = client.batches(samples, spec(3000, on_invalid="skip"))
    assert values(batches) == [list(range(0, 9000, 3))]
    assert (batches.num_skipped, len(batches.skipped)) == (6000, 1000)


def test_error_stops_an_endless_source(client):
    samples = itertools.chain([np.ones(9000)] * 500, itertools.repeat(np.ones(9001)))
    received = until_error(client.batches(samples, spec(100)), bw.CollateError, "sample 500")
    assert len(received) == 5


def test_sample_over_max_bytes_is_an_error(client):
    batches = client.batches([[1], [1, 2, 3]], bw.Spec(bw.Pad(), max_bytes=16))
    assert until_error(batches, bw.CollateError, "sample 1.*max_bytes is 16") == [[[1]]]


def test_exception_in_the_source_comes_after_its_samples(client):
    def source():
        yield from range(3)
        raise KeyError("lost")

    assert until_error(client.batches(source(), spec(2)), KeyError, "lost") == [[0, 1], [2]]


@pytest.mark.parametrize("size", [1, 1_000_000])
def test_source_may_reuse_its_array(client, size):
    def source():
        reused = np.empty(size)
        for i in range(6):
            reused[:] = i
            yield reused

    data = np.concatenate([batch.data for batch in client.batches(source(), spec(4))])
    assert (data == np.arange(6)[:, None]).all()


def test_stream_much_larger_than_its_buffer_flows(client):
    samples = (np.full(1000, i) for i in range(2000))
    batches = client.batches(samples, spec(10, max_buffer_bytes=300_000))
    assert [i for batch in batches for i in batch.data[:, -1]] == list(range(2000))


def test_batch_larger_than_its_buffer_names_the_limit_or_leaves_early(client):
    samples = [np.ones(1000)] * 100
    with pytest.raises(bw.Error, match="max_buffer_bytes is 300000") as error:
        list(client.batches(samples, spec(100, max_buffer_bytes=300_000)))
    assert error.value.code == "RESOURCE_EXHAUSTED"
    batches = client.batches(samples, spec(100, max_wait=1000, max_buffer_bytes=300_000))
    assert sum(batch.num_samples for batch in batches) == 100


def test_timeout_leaves_the_stream_usable(client):
    source = queue.Queue()
    batches = client.batches(iter(source.get, None), spec(1), timeout=0.3)
    with pytest.raises(TimeoutError, match="300ms"):
        next(batches)
    source.put(7)
    source.put(None)
    assert values(batches) == [[7]]


def test_leaving_the_loop_stops_the_source(client):
    closed = threading.Event()

    def source():
        try:
            yield from itertools.count()
        finally:
            closed.set()

    for _ in client.batches(source(), spec(2)):
        break
    assert closed.wait(30)


def test_streams_on_many_threads_stay_apart(client):
    def total(key):
        return sum(batch.data.sum() for batch in client.batches([np.full(500, key)] * 200, spec(7)))

    with concurrent.futures.ThreadPoolExecutor(16) as pool:
        assert list(pool.map(total, range(32))) == [100_000 * key for key in range(32)]


def test_client_and_spec_can_be_pickled(client):
    copy, spec_copy = pickle.loads(pickle.dumps((client, spec(2))))
    assert values(copy.batches([1, 2], spec_copy)) == [[1, 2]]


def test_ctrl_c_interrupts_a_wait_and_open_streams_do_not_block_exit(client):
    source = """
import itertools, os, signal, sys, threading, time
import batchwire as bw
client, spec = bw.Client(sys.argv[1] or None), bw.Spec(bw.Stack(), 2)
busy = client.batches(itertools.count(), spec)
threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
try:
    next(client.batches(map(time.sleep, [1000]), spec))
except KeyboardInterrupt:
    print("interrupted")
"""
    assert run_python(source, client.address or "") == "interrupted\n"


def test_forked_child_is_refused_grpc_and_inherited_streams_but_can_embed(server):
    source = """
import os, sys, warnings
import numpy as np, batchwire as bw
warnings.simplefilter("ignore", DeprecationWarning)
spec, large = bw.Spec(bw.Stack(), 2), [np.ones(1_000_000)] * 2
bw.collate(large)
batches = bw.Client(sys.argv[1]).batches(range(4), spec)
next(batches)
if os.fork() == 0:
    for attempt in (lambda: next(batches), lambda: bw.Client(sys.argv[1]).batches([1], spec)):
        try:
            attempt()
        except bw.Error as error:
            print(error.code, "fork" in str(error))
    print(next(bw.Client().batches(large, spec)).data.sum())
    sys.exit()
print(os.wait()[1], next(batches).data)
"""
    lines = run_python(source, server.address).splitlines()
    assert lines == ["FAILED_PRECONDITION True"] * 2 + ["2000000.0", "0 [2 3]"]


def test_missing_server_is_named_and_can_be_retried():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        client = bw.Client(f"127.0.0.1:{unused.getsockname()[1]}")
        with pytest.raises(bw.UnavailableError, match=f"{client.address}.*batchwire serve"):
            list(client.batches([1], spec(1)))
    with bw.Server(client.address):
        assert values(client.batches([1], spec(1))) == [[1]]


def test_killed_server_is_an_error_not_an_end():
    with serving("--grace", "0.3") as server:
        batches = bw.Client(server.address).batches(itertools.count(), spec(2))
        next(batches)
        server.kill()
        with pytest.raises(bw.UnavailableError):
            list(batches)


def test_proxy_variables_are_ignored(server, monkeypatch):
    monkeypatch.setenv("grpc_proxy", "http://127.0.0.1:1")
    monkeypatch.setenv("no_proxy", "")
    assert values(bw.Client(server.address).batches([1], spec(1))) == [[1]]


@pytest.mark.parametrize(
    "imports", ["batchwire as bw, grpc_tools.protoc", "grpc_tools.protoc, batchwire as bw"]
)
def test_another_protobuf_can_share_the_process(tmp_path, imports):
    source = f"""
import sys, {imports}
bw.Pad()
arguments = ["", "-I.", "--python_out=" + sys.argv[1], "grpc/health/v1/health.proto"]
print(grpc_tools.protoc.main(arguments))
print(next(bw.Client().batches([1], bw.Spec(bw.Stack(), 1))).data)
"""
    assert run_python(source, tmp_path, cwd=ROOT / "proto") == "0\n[1]\n"
