"""Has the C++ client collate the very samples that Python has."""

import contextlib
import tempfile
from concurrent.futures import ThreadPoolExecutor

import grpc
import harness

import batchwire as bw

COLLATE = "/batchwire.v1.BatchService/Collate"


def requests_for(samples, spec):
    """The serialized messages that the Python client sends, caught by a server that is silent."""
    requests = []

    def record(messages, context):
        requests.extend(messages)
        yield from ()

    _, service, method = COLLATE.split("/")
    handlers = {method: grpc.stream_stream_rpc_method_handler(record)}
    server = grpc.server(
        ThreadPoolExecutor(), [grpc.method_handlers_generic_handler(service, handlers)]
    )
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    assert list(bw.Client(f"127.0.0.1:{port}", reconnect=0).batches(samples, spec)) == []
    server.stop(0)
    return requests


@contextlib.contextmanager
def driving(requests):
    """Gives a function from an address, or "" for in process, to samples a second."""
    with tempfile.NamedTemporaryFile() as file:
        for request in requests:
            file.writelines([len(request).to_bytes(4, "little"), request])
        file.flush()
        with harness.running(harness.PROGRAMS / "native_bench", file.name) as (program, _):
            yield lambda address, share=1: harness.ask(program, share * harness.SECONDS, address)
