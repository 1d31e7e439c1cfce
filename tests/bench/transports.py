"""The Python client's round trips, each way of connecting against the plainest."""

import contextlib
import functools
import itertools
import sys

import delay
from harness import compare, rate, running
from in_process import METHODS, STACK, expected_checksum, torch_pool
from servers import batchwire_servers
from workloads import WORKLOADS, checksum

import batchwire as bw

# What each kind of row measures, and its peer.
CLIENTS = {
    "local": ("local", "batchwire over gRPC"),
    "TLS": ("TLS", "batchwire over gRPC"),
    "2 ms each way": ("delayed", "the proxy, no delay"),
    "reconnect, gRPC": ("batchwire over gRPC", "gRPC, reconnect=0"),
    "reconnect, local": ("local", "local, reconnect=0"),
}


@contextlib.contextmanager
def proxy(address, seconds):
    with running(sys.executable, delay.__file__, address, str(seconds)) as (_, near):
        yield near


def run(row, kind, name):
    spec = bw.Spec(METHODS.get(name, STACK)[0], batch_size=WORKLOADS[name].batch_size)
    pool = torch_pool(name)
    expected = expected_checksum(name)

    def through(client):
        assert checksum(next(client.batches(pool, spec)).data) == expected
        with client.batches(itertools.chain.from_iterable(itertools.repeat(pool)), spec) as batches:
            return rate((batch.data for batch in batches), spec.batch_size)

    with (
        batchwire_servers() as servers,
        proxy(servers.plain, 0.002) as delayed,
        proxy(servers.plain, 0) as undelayed,
    ):
        clients = {
            "batchwire over gRPC": bw.Client(servers.plain),
            "TLS": bw.Client(servers.secure, tls=servers.authority),
            "local": bw.Client(servers.local),
            "delayed": bw.Client(delayed),
            "the proxy, no delay": bw.Client(undelayed),
            "gRPC, reconnect=0": bw.Client(servers.plain, reconnect=0),
            "local, reconnect=0": bw.Client(servers.local, reconnect=0),
        }
        ours, peer = (functools.partial(through, clients[each]) for each in CLIENTS[kind])
        compare(row, ours, CLIENTS[kind][1], [peer])


ROWS = [
    (row := f"{kind}, {name}", functools.partial(run, row, kind, name))
    for kind in CLIENTS
    for name in ("image", "tokens", "tabular")
    if not (kind.startswith("reconnect") and name == "tabular")
]
