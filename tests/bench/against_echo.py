"""Latency and stub clients, against grpcio talking to a relay that only echoes."""

import contextlib
import functools
import itertools
import queue
import time

import grpc
import numpy as np
from harness import compare, rate, running
from over_grpc import RELAY
from servers import SERVE, stock_client
from workloads import WORKLOADS

import batchwire as bw


@contextlib.contextmanager
def servers():
    with (
        running(*SERVE) as (_, ours),
        running(RELAY, "serve", "slices", "grpc") as (_, echo),
    ):
        yield stock_client(), ours, echo


def inverse_p99(start, item, count, pause):
    """Round trips a second, if each took as long as the slowest in a hundred."""
    source = queue.SimpleQueue()
    replies = start(iter(source.get, None))
    seconds = []
    for i in range(100 + count):
        if pause and i >= 100:
            time.sleep(pause)
        before = time.perf_counter()
        source.put(item)
        next(replies)
        seconds.append(time.perf_counter() - before)
    source.put(None)
    list(replies)
    return 1 / np.percentile(seconds[100:], 99)


def latency(row, count, pause):
    values = np.ones(13, np.float32)
    with servers() as (_, ours, echo), grpc.insecure_channel(echo) as channel:
        batches = functools.partial(bw.Client(ours).batches, spec=bw.Spec(bw.Stack(), 1))
        echoes = channel.stream_stream("/relay/Echo")
        run_ours = functools.partial(inverse_p99, batches, {"x": values}, count, pause)
        run_peer = functools.partial(inverse_p99, echoes, values.tobytes(), count, pause)
        compare(row, run_ours, "grpcio echo", [run_peer], 0.5)


def stubs(row, name, field):
    size = WORKLOADS[name].batch_size
    arrays = [sample[field] for sample in WORKLOADS[name].pool()]
    with servers() as (stock, ours, echo):

        def run(address):
            spec = [stock.spec(batch_size=size)] if address == ours else []
            requests = itertools.chain(spec, map(stock.sample, itertools.cycle(arrays)))
            with grpc.insecure_channel(address) as channel:
                call = stock.start(channel, requests)
                if address == ours:
                    return rate(map(stock.tensors, stock.responses(call)), size)
                return rate(({"x": np.frombuffer(r.buffers[0], np.uint8)} for r in call), 1)

        compare(row, functools.partial(run, ours), "grpcio echo", [functools.partial(run, echo)])


ROWS = [
    (row, functools.partial(run, row, *arguments))
    for row, run, *arguments in [
        ("one small batch, 1/p99", latency, 3000, 0),
        ("one small batch, after 5 s idle", latency, 1, 5),
        ("stubs, image", stubs, "image", "image"),
        ("stubs, 52-byte samples", stubs, "tabular", "dense"),
    ]
]
