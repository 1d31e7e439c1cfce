"""Clients that have only generated stubs and default channel options."""

import itertools
import threading

import grpc
import numpy as np
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import (
    ProtoReflectionDescriptorDatabase,
)
from hypothesis import given
from hypothesis import strategies as st
from support import assert_same, serving

ONE = np.arange(3, dtype=np.int32)


def test_round_trip_returns_tensors_metadata_and_a_summary(stock, server):
    spec = stock.spec(strategy={"pad": {"int_value": -1, "mask": "mask"}})
    samples = [stock.sample(ONE[:n], [{"int_value": 2**53 + n}]) for n in (1, 3, 2)]
    (first, second, last), code, _ = stock.exchange(server.address, [spec, *samples])
    expected = {
        "x": np.array([[0, -1, -1], [0, 1, 2]], np.int32),
        "mask": np.array([[1, 0, 0], [1, 1, 1]], bool),
    }
    assert_same(stock.tensors(first), expected)
    assert [value.int_value - 2**53 for value in (*first.metadata, *second.metadata)] == [1, 3, 2]
    assert (last.summary.delivered, code) == (3, "OK")


@pytest.mark.parametrize("fragment_size", [None, 1_000_003])
def test_20_mb_batch_arrives(stock, server, fragment_size):
    arrays = np.random.default_rng(0).random((2, 1_250_000))
    requests = [stock.sample(array, [{"bool_value": True}]) for array in arrays]
    if fragment_size:
        requests = [
            piece for request in requests for piece in stock.in_fragments(request, fragment_size)
        ]
    (batch, _), code, _ = stock.exchange(server.address, [stock.spec(), *requests])
    assert_same(stock.tensors(batch)["x"], arrays)
    assert (len(batch.metadata), code) == (2, "OK")


BAD_SAMPLES = {
    "has 12 bytes, but int32 of shape [4] needs 16": lambda s: s.sample(ONE, shape=[4]),
    "has 12 bytes, but int32 of shape [0] needs 0": lambda s: s.sample(ONE, shape=[0]),
    "negative extent": lambda s: s.sample(ONE, shape=[-1, -3]),
    "overflows": lambda s: s.sample(ONE, shape=[2**62, 4]),
    "unknown dtype 99": lambda s: s.sample(ONE, dtype=99),
    "unknown dtype 0": lambda s: s.sample(ONE, dtype=0),
    "buffer 1 is not in the message": lambda s: s.sample(ONE, buffer=1),
    "2 ranks": lambda s: s.sample(ONE, ranks=[1, 0]),
    "nested over the limit": lambda s: s.sample(ONE, path=[{"name": "x"}] * 33),
    "2 metadata values": lambda s: s.sample(ONE, [{}, {}]),
    "got shape [2]": lambda s: s.sample(ONE[:2]),
    'field "x": missing': lambda s: s.sample(ONE, path=[{"name": "y"}]),
}


@pytest.mark.parametrize("cause", BAD_SAMPLES)
def test_bad_sample_is_named_after_earlier_batches_or_skipped(stock, server, cause):
    samples = [stock.sample(ONE), stock.sample(ONE), BAD_SAMPLES[cause](stock), stock.sample(ONE)]
    (batch, _), code, message = stock.exchange(server.address, [stock.spec(), *samples])
    assert (batch.batch.num_samples, code) == (2, "INVALID_ARGUMENT")
    assert message.startswith("sample 2")
    assert cause in message

    received, code, _ = stock.exchange(
        server.address, [stock.spec(on_invalid="ON_INVALID_SKIP"), *samples]
    )
    assert [(r.skipped.sequence, r.skipped.reason) for r in received if r.HasField("skipped")] == [
        (2, message)
    ]
    assert (received[-1].summary.delivered, code) == (3, "OK")


def with_unknown_strategy(stock):
    request = stock.spec(strategy={})
    request.spec.strategy.MergeFromString(b"\x7a\x00")
    return [request]


BAD_STREAMS = {
    "empty": (lambda s: [], "FAILED_PRECONDITION", "no spec"),
    "no spec": (lambda s: [s.sample(ONE)], "FAILED_PRECONDITION", "no spec"),
    "two specs": (lambda s: [s.spec(), s.spec()], "FAILED_PRECONDITION", "a spec already"),
    "no strategy": (lambda s: [s.spec(strategy={})], "INVALID_ARGUMENT", "no strategy"),
    "unknown strategy": (with_unknown_strategy, "UNIMPLEMENTED", "unknown strategy"),
    "unknown tail": (lambda s: [s.spec(tail=9)], "UNIMPLEMENTED", "unknown tail"),
    "no limit": (lambda s: [s.spec(batch_size=0)], "INVALID_ARGUMENT", "batch_size"),
    "empty message": (lambda s: [s.spec(), s.Request()], "INVALID_ARGUMENT", "no chunk"),
    "cut short": (
        lambda s: [s.spec(), *s.in_fragments(s.sample(ONE), 5)][:-1],
        "INVALID_ARGUMENT",
        "ended before",
    ),
    "huge promise": (
        lambda s: [s.spec(), s.Request(fragments={"sizes": [9, 2**40]})],
        "RESOURCE_EXHAUSTED",
        "--max-sample",
    ),
    "huge padding": (
        lambda s: [s.spec(strategy={"pad": {"size": {"first": 2**40}}}), s.sample(ONE)],
        "RESOURCE_EXHAUSTED",
        "--max-batch",
    ),
}


@pytest.mark.parametrize("case", BAD_STREAMS)
def test_bad_stream_gets_its_code_and_cause(stock, server, case):
    make, expected_code, cause = BAD_STREAMS[case]
    _, code, message = stock.exchange(server.address, make(stock))
    assert code == expected_code
    assert cause in message


@given(st.lists(st.tuples(st.integers(0, 999), st.integers(0, 255)), min_size=1, max_size=4))
def test_corrupted_message_ends_only_its_own_stream(stock, server, changes):
    good = stock.sample(ONE, [{"list_value": {"values": [{"string_value": "a"}]}}], ranks=[1])
    corrupted = bytearray(good.SerializeToString())
    for place, byte in changes:
        corrupted[place % len(corrupted)] = byte
    messages = [
        stock.spec(batch_size=1).SerializeToString(),
        good.SerializeToString(),
        bytes(corrupted),
    ]
    with grpc.insecure_channel(server.address) as channel:
        parse = stock.service.CollateResponse.FromString
        call = channel.stream_stream("/batchwire.v1.BatchService/Collate", None, parse)(
            iter(messages)
        )
        assert_same(stock.tensors(next(call))["x"], ONE[None])
        try:
            list(call)
        except grpc.RpcError:
            assert call.code() == grpc.StatusCode.INVALID_ARGUMENT


def test_message_over_the_limit_names_the_flag_and_loses_no_batch(stock):
    with serving("--max-message", "1MiB") as server:
        requests = [stock.spec(), stock.sample(ONE), stock.sample(np.ones(200_000))]
        (batch, _), code, message = stock.exchange(server.address, requests)
    assert (batch.batch.num_samples, code) == (1, "RESOURCE_EXHAUSTED")
    assert "--max-message" in message


def test_compression_is_refused(stock, server):
    requests = [stock.spec(), stock.sample(np.zeros(9999))]
    _, code, _ = stock.exchange(server.address, requests, compression=grpc.Compression.Gzip)
    assert code == "UNIMPLEMENTED"


def test_client_that_writes_without_reading_gets_its_batches_and_the_remedy(stock):
    written = threading.Event()

    def requests():
        yield stock.spec()
        yield from itertools.repeat(stock.sample(np.ones(100_000)), 300)
        written.set()

    with (
        serving("--max-memory", "32MiB", "--grace", "0.5") as server,
        grpc.insecure_channel(server.address) as channel,
    ):
        call = stock.start(channel, requests())
        assert written.wait(60)
        assert next(call).batch.num_samples == 2
        with pytest.raises(grpc.RpcError, match="read batches while you write"):
            list(call)


def test_health_and_reflection_know_the_service(server):
    name = "batchwire.v1.BatchService"
    with grpc.insecure_channel(server.address) as channel:
        check = health_pb2_grpc.HealthStub(channel).Check
        for service in ("", name):
            assert (
                check(health_pb2.HealthCheckRequest(service=service)).status
                == health_pb2.HealthCheckResponse.SERVING
            )
        with pytest.raises(grpc.RpcError, match="NOT_FOUND"):
            check(health_pb2.HealthCheckRequest(service="other"))
        assert name in ProtoReflectionDescriptorDatabase(channel).get_services()
