"""The Python client and a server process on loopback, against other ways to move batches."""

import contextlib
import functools
import itertools
import subprocess

import native
import peers
from harness import PROGRAMS, SECONDS, compare, rate, running
from in_process import METHODS, STACK, expected_checksum, torch_pool
from servers import SERVE
from workloads import WORKLOADS, checksum

import batchwire as bw

RELAY = PROGRAMS / "relay"


def relay(mode, stack, name, expected):
    def run(tuning, address, samples_per_message):
        command = [RELAY, "drive", mode, tuning, address, str(samples_per_message), str(SECONDS)]
        return float(subprocess.check_output(command))

    settings = []
    for tuning in ("grpc", "ours"):
        _, address = stack.enter_context(running(RELAY, "serve", mode, tuning))
        settings += [functools.partial(run, tuning, address, count) for count in (2, 6, 16)]
    return settings


START_PEER = {
    "slice-forwarding relay": functools.partial(relay, "slices"),
    "copying relay": functools.partial(relay, "copies"),
    "Arrow Flight": functools.partial(peers.start, "flight", (1, 8, 32)),
    "tf.data service": functools.partial(peers.start, "tf_data", (1, 4, 16)),
    "Reverb": functools.partial(peers.start, "reverb_queue", (1, 16, 64)),
}


def run(row, name, framework, peer_name, target):
    spec = bw.Spec(METHODS.get(name, STACK)[0], batch_size=WORKLOADS[name].batch_size)
    pool = torch_pool(name)
    expected = expected_checksum(name)
    if framework == "numpy":
        pool = WORKLOADS[name].pool()

    with contextlib.ExitStack() as stack:
        _, address = stack.enter_context(running(*SERVE))
        client = bw.Client(address)
        assert checksum(next(client.batches(pool, spec)).data) == expected

        def from_python():
            with client.batches(
                itertools.chain.from_iterable(itertools.repeat(pool)), spec
            ) as batches:
                return rate((batch.data for batch in batches), spec.batch_size)

        ours = from_python
        if framework == "C++":
            program = stack.enter_context(native.driving(native.requests_for(pool, spec)))
            ours = functools.partial(program, address)
        compare(row, ours, peer_name, START_PEER[peer_name](stack, name, expected), target)


ROWS = [
    (f"{row}, {arguments[2]}", functools.partial(run, row, *arguments))
    for row, *arguments in [
        ("gRPC, image", "image", "torch", "slice-forwarding relay", 0.85),
        ("gRPC, image", "image", "torch", "copying relay", 2),
        ("gRPC, image", "image", "torch", "Arrow Flight", 1.5),
        ("gRPC, tabular", "tabular", "torch", "tf.data service", 2),
        ("gRPC, tabular from NumPy", "tabular", "numpy", "tf.data service", 2),
        ("gRPC, tokens", "tokens", "torch", "tf.data service", 2),
        *((f"gRPC, {name}", name, "torch", "Reverb", 2) for name in ("image", "tabular", "tokens")),
        ("gRPC, C++ client, image", "image", "C++", "slice-forwarding relay", None),
        ("gRPC, C++ client, tabular", "tabular", "C++", "tf.data service", None),
    ]
]
