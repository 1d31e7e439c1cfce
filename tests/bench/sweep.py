"""Each of the sweep's cases through each interface, as a multiple of its peer's rate."""

import contextlib
import functools
import gc
import itertools
import statistics
import sys
import zlib
from collections.abc import Mapping
from pathlib import Path

import grpc
import harness
import native
import numpy as np
import scipy.sparse
import sweep_peer
import torch
from harness import Endless, best_of, rate, running, with_threads
from servers import batchwire_servers, stock_client
from sweep_cases import CASES

import batchwire as bw

# Each column, and the peer that it is divided by.
COLUMNS = {
    "Python": "reference",
    "C++": "reference",
    "Python, local": "DataLoader",
    "C++, local": "DataLoader",
    "Python, gRPC": "grpcio",
    "C++, gRPC": "grpcio",
    "Python, TLS": "grpcio, TLS",
    "Stubs": "grpcio, pickled before",
}
# A share of the usual time, as there are many contenders.
BRIEF = 0.2


def digest(value):
    """What is equal for equal batches, whichever library's arrays they are made of."""
    if scipy.sparse.issparse(value):
        return value.shape, digest(scipy.sparse.find(value))
    if isinstance(value, torch.Tensor) and value.is_sparse:
        return value.shape, digest([value.coalesce().indices(), value.coalesce().values()])
    if isinstance(value, torch.Tensor | np.ndarray):
        plain = torch.as_tensor(value).contiguous()
        is_index = plain.dtype in (torch.int32, torch.int64)
        plain = plain.long() if is_index else plain
        return plain.shape, plain.dtype, zlib.crc32(plain.flatten().view(torch.uint8).numpy())
    if hasattr(value, "to_dict"):
        return digest(value.to_dict())
    if isinstance(value, Mapping):
        return {key: digest(item) for key, item in value.items()}
    return [digest(item) for item in value] if isinstance(value, list | tuple) else value


def buffers_of(call):
    """Each batch's bytes, with fragments joined."""
    for response in call:
        buffers, missing = list(response.buffers), sum(response.fragments.sizes)
        while missing > 0:
            buffers += next(call).buffers
            missing -= len(buffers[-1])
        yield b"".join(buffers) if response.HasField("fragments") else buffers


def our_contenders(case, groups, servers, stack):
    spec = bw.Spec(case.strategy, case.batch_size)
    pool = list(itertools.chain(*groups))
    has_metadata = isinstance(pool[0], bw.Sample)
    expected = digest(case.reference(groups[0]))
    stock = stock_client()
    requests = native.requests_for(pool, spec)
    program = stack.enter_context(native.driving(requests))

    def contents(batch):
        return (batch.data, batch.metadata) if has_metadata else batch.data

    def timed(batches):
        return rate(batches, case.batch_size, id, BRIEF)

    def collate(group):
        return contents(bw.collate(group, case.strategy))

    def streamed(client):
        def run():
            with client.batches(itertools.chain.from_iterable(itertools.repeat(pool)), spec) as all:
                return timed(map(contents, all))

        assert digest(contents(next(client.batches(groups[0], spec)))) == expected
        return run

    def stubs():
        opening = stock.Request.FromString(requests[0])
        opening.follows_recipes = False
        with grpc.insecure_channel(servers.plain) as channel:
            method = channel.stream_stream(
                native.COLLATE, response_deserializer=stock.service.CollateResponse.FromString
            )
            messages = [opening.SerializeToString()], itertools.cycle(requests[1:])
            return timed(buffers_of(method(itertools.chain(*messages))))

    assert digest(collate(groups[0])) == expected
    return {
        "Python": lambda: timed(map(collate, itertools.cycle(groups))),
        "C++": functools.partial(program, "", BRIEF),
        "Python, local": streamed(bw.Client(servers.local)),
        "C++, local": functools.partial(program, servers.local, BRIEF),
        "Python, gRPC": streamed(bw.Client(servers.plain)),
        "C++, gRPC": functools.partial(program, servers.plain, BRIEF),
        "Python, TLS": streamed(bw.Client(servers.secure, tls=servers.authority)),
        "Stubs": stubs,
    }


def peer_contenders(name, case, groups, plain, secure, authority):
    pickled = list(map(sweep_peer.dumps, groups))
    credentials = grpc.ssl_channel_credentials(authority.read_bytes())

    def timed(batches):
        return rate(batches, case.batch_size, id, BRIEF)

    def in_process():
        return timed(map(case.reference, itertools.cycle(groups)))

    def loader(workers):
        options = {"num_workers": workers, "collate_fn": case.reference}
        batches = iter(torch.utils.data.DataLoader(Endless(groups), None, **options))
        return functools.partial(timed, batches)

    def remote(connect, messages=lambda: map(sweep_peer.dumps, itertools.cycle(groups))):
        with connect(options=sweep_peer.UNLIMITED) as channel:
            return timed(sweep_peer.batches(channel, name, messages()))

    open_plain = functools.partial(grpc.insecure_channel, plain)
    return {
        "reference": best_of(with_threads(in_process)),
        "DataLoader": best_of([loader(1), loader(2)], tries=1),
        "grpcio": functools.partial(remote, open_plain),
        "grpcio, TLS": lambda: remote(functools.partial(grpc.secure_channel, secure, credentials)),
        "grpcio, pickled before": lambda: remote(open_plain, lambda: itertools.cycle(pickled)),
    }


@functools.cache
def lasting_servers():
    """They serve all the cases, as the peer is slow to start."""
    servers = harness.AT_EXIT.enter_context(batchwire_servers())
    script = Path(sweep_peer.__file__)
    _, addresses = harness.AT_EXIT.enter_context(running(sys.executable, script, *servers.pair))
    harness.print_heading("Case", "Reference, samples/s", *COLUMNS)
    return servers, *addresses.split(",")


def run(name):
    function, size, num_batches = CASES[name]
    case = function(size)
    groups = case.groups(num_batches)
    servers, plain, secure = lasting_servers()
    with contextlib.ExitStack() as stack:
        # Otherwise both sides would spend much of their time collecting garbage among the pool.
        gc.freeze()
        stack.callback(gc.unfreeze)
        contenders = our_contenders(case, groups, servers, stack)
        contenders |= peer_contenders(name, case, groups, plain, secure, servers.authority)
        runs = [[run() for run in contenders.values()] for _ in range(harness.ROUNDS)]
    rates = dict(zip(contenders, map(statistics.median, zip(*runs, strict=True)), strict=True))
    ratios = (f"{rates[ours] / rates[peer]:.2f}x" for ours, peer in COLUMNS.items())
    harness.print_row(name, f"{rates['reference']:,.0f}", *ratios)


ROWS = [(f"sweep, {name}", functools.partial(run, name)) for name in CASES]
