"""Producers and consumers that have only generated stubs."""

import queue

import grpc
import numpy as np
import pytest

import batchwire as bw


@pytest.fixture
def stub(stock, server, request):
    """With a session named after the test, of batches of two."""
    with grpc.insecure_channel(server.address) as channel:
        stub = stock.service_pb2_grpc.BatchServiceStub(channel)
        stub.name = request.node.name
        stub.CreateSession(
            stock.session.CreateSessionRequest(name=stub.name, spec=stock.spec().spec)
        )
        stub.join = {"session": {"name": stub.name}}
        yield stub


def produce(stock, value, **options):
    request = stock.sample(np.array(value))
    return stock.session.ProduceRequest(chunk=request.chunk, buffers=request.buffers, **options)


def test_half_close_finishes_and_a_consumer_needs_no_acknowledgements(stock, stub):
    request = stock.session.ProduceRequest
    samples = [
        produce(stock, 0),
        produce(stock, 1),
        produce(stock, 2),
        request(marker="MARKER_END_EPOCH"),
        produce(stock, 3),
    ]
    (welcome,) = stub.Produce(iter([request(join=stub.join), *samples]))
    responses = list(stub.Consume(iter([stock.session.ConsumeRequest(join=stub.join)])))
    kinds = [response.WhichOneof("kind") for response in responses]
    assert kinds == ["welcome", "batch", "batch", "epoch_end", "batch", "epoch_end", "summary"]
    assert [stock.tensors(r)["x"].tolist() for r in responses if r.HasField("batch")] == [
        [0, 1],
        [2],
        [3],
    ]
    assert welcome.welcome.boot_id == responses[0].welcome.boot_id != 0


def test_disconnected_producer_is_an_error_at_once(stock, stub, server):
    requests = queue.Queue()
    call = stub.Produce(iter(requests.get, None))
    for request in (
        stock.session.ProduceRequest(join=stub.join),
        produce(stock, 7),
        stock.session.ProduceRequest(marker="MARKER_FLUSH"),
    ):
        requests.put(request)
    assert [next(call).WhichOneof("kind") for _ in range(2)] == ["welcome", "received"]
    call.cancel()
    requests.put(None)
    consumer = bw.Client(server.address).session(stub.name).consumer()
    assert next(consumer)["x"].tolist() == [7]
    with pytest.raises(bw.Error, match="producer 0 vanished"):
        next(consumer)


def test_disconnected_consumer_is_an_error_at_once(stock, stub, server):
    call = stub.Consume(iter([stock.session.ConsumeRequest(join=stub.join)]))
    next(call)
    producer = bw.Client(server.address).session(stub.name).producer()
    call.cancel()
    with pytest.raises(bw.Error, match="rank 0 vanished"):
        any(map(producer.send, range(10**9)))


def test_resends_are_dropped_and_a_gap_is_data_loss(stock, stub, server):
    samples = [produce(stock, index, position={"index": index}) for index in (0, 0, 1, 3)]
    with pytest.raises(grpc.RpcError, match="DATA_LOSS"):
        list(stub.Produce(iter([stock.session.ProduceRequest(join=stub.join), *samples])))
    consumer = bw.Client(server.address).session(stub.name).consumer()
    assert next(consumer)["x"].tolist() == [0, 1]
    with pytest.raises(bw.Error, match="lacks sample 2"):
        next(consumer)


@pytest.mark.parametrize(
    ("change", "code"),
    [
        ({"required_features": ["teleport"]}, "UNIMPLEMENTED"),
        ({"session": {"name": "nobody's"}}, "NOT_FOUND"),
        ({"index": 1}, "INVALID_ARGUMENT"),
    ],
)
def test_bad_join_is_refused_and_harms_no_session(stock, stub, change, code):
    for call, request in [
        (stub.Produce, stock.session.ProduceRequest),
        (stub.Consume, stock.session.ConsumeRequest),
    ]:
        with pytest.raises(grpc.RpcError, match=code):
            list(call(iter([request(join={**stub.join, **change})])))
    status = stub.GetSession(stock.session.GetSessionRequest(**stub.join)).session.status
    assert status.state == status.STATE_RUNNING


def test_metadata_that_generated_code_would_write_otherwise_is_read_as_it_would(
    stock, stub, server
):
    unknown_field = b"\xa0\x06\x01"
    inner = stock.data.Value.FromString(unknown_field + b"\x22\x01a")
    entry = stock.data.Value.Entry.FromString(unknown_field + b"\x12\x02\x08\x01")
    values = [{"list_value": {"values": [inner, {}]}}, {"map_value": {"entries": [entry]}}]
    samples = [produce(stock, 0, metadata=[value]) for value in values]
    list(stub.Produce(iter([stock.session.ProduceRequest(join=stub.join), *samples])))
    (batch,) = bw.Client(server.address).session(stub.name).consumer()
    assert batch.metadata == [["a", None], {None: True}]
