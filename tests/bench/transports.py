"""The Python client's round trips, each way of connecting against the plainest."""

import functools
import itertools
import subprocess
import tempfile

from harness import compare, rate, running
from in_process import METHODS, STACK, torch_pool
from workloads import WORKLOADS, checksum

import batchwire as bw

SERVE = ("batchwire", "serve", "--listen", "127.0.0.1:0")
SELF_SIGN = (
    "openssl req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN=bench "
    "-addext subjectAltName=IP:127.0.0.1 -out cert -keyout key"
)
# What each kind of row measures, and its peer.
CLIENTS = {
    "local": ("local", "batchwire over gRPC"),
    "TLS": ("TLS", "batchwire over gRPC"),
    "reconnect, gRPC": ("batchwire over gRPC", "gRPC, reconnect=0"),
    "reconnect, local": ("local", "local, reconnect=0"),
}


def run(row, kind, name):
    strategy, reference, _ = METHODS.get(name, STACK)
    spec = bw.Spec(strategy, batch_size=WORKLOADS[name].batch_size)
    pool = torch_pool(name)
    expected = checksum(reference(pool[: spec.batch_size]))

    def through(client):
        assert checksum(next(client.batches(pool, spec)).data) == expected
        with client.batches(itertools.chain.from_iterable(itertools.repeat(pool)), spec) as batches:
            return rate((batch.data for batch in batches), spec.batch_size)

    with tempfile.TemporaryDirectory() as directory:
        subprocess.run(SELF_SIGN.split(), cwd=directory, check=True, capture_output=True)
        socket, cert, key = (f"{directory}/{file}" for file in ("socket", "cert", "key"))
        with (
            running(*SERVE, "--socket", socket) as (_, plain),
            running(*SERVE, "--tls-cert", cert, "--tls-key", key) as (_, secure),
        ):
            clients = {
                "batchwire over gRPC": bw.Client(plain),
                "TLS": bw.Client(secure, tls=cert),
                "local": bw.Client(f"local:{socket}"),
                "gRPC, reconnect=0": bw.Client(plain, reconnect=0),
                "local, reconnect=0": bw.Client(f"local:{socket}", reconnect=0),
            }
            ours, peer = (functools.partial(through, clients[each]) for each in CLIENTS[kind])
            compare(row, ours, CLIENTS[kind][1], [peer])


ROWS = [
    (row := f"{kind}, {name}", functools.partial(run, row, kind, name))
    for kind in CLIENTS
    for name in ("image", "tokens", "tabular")
]
